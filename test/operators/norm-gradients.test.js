// Every norm with its backward, on any view. layers-pytorch.test.js holds the same operators to PyTorch.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  add,
  addLayerNorm,
  batchNorm,
  batchNormBackward,
  batchNormTraining,
  groupNorm,
  groupNormBackward,
  instanceNorm,
  instanceNormBackward,
  layerNorm,
  layerNormBackward,
  powerNorm,
  powerNormBackward,
  rmsNorm,
  rmsNormBackward,
  scaleNorm,
  scaleNormBackward,
} from "warpsmith";
import { countOf, Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";
import { takingTurns } from "../support/turns.js";

const EPS = 0.1;
const total = (values) => values.reduce((a, b) => a + b, 0);
const mean = (values) => total(values) / values.length;

/** Each measures the values that share statistics: x̂ = (x − centre) / spread, and `slope` is the spread's derivative. */
function rootOf(values, centre, count) {
  const spread = Math.sqrt(total(values.map((x) => (x - centre) ** 2)) / count + EPS);
  return { centre, spread, slope: (x) => (x - centre) / (spread * count) };
}
const centred = (values) => ({ ...rootOf(values, mean(values), values.length), isCentred: true });
const powerOf = (p) => (values) => {
  const root = mean(values.map((x) => Math.abs(x) ** p)) ** (1 / p);
  return {
    centre: 0,
    spread: root + EPS,
    slope: (x) => (Math.sign(x) * (Math.abs(x) / root) ** (p - 1)) / values.length,
  };
};

/** `setOf` and `parameterOf` number an element's statistics and its weight, from its flat index. */
function reference({ x, upstream, weight, bias, hasTanh }, { measure, setOf, parameterOf, parameters }) {
  const output = x.map(() => 0);
  const gradInput = x.map(() => 0);
  const [gradWeight, gradBias] = [0, 1].map(() => Dense.from([parameters], () => 0));
  const sets = [];
  for (const i of x.values.keys()) {
    sets[setOf(i)] ??= [];
    sets[setOf(i)].push(i);
  }
  for (const places of sets) {
    const { centre, spread, slope, isCentred } = measure(places.map((i) => x.values[i]));
    const unit = (i) => (x.values[i] - centre) / spread;
    const gradients = places.map((i) => {
      const k = parameterOf(i);
      const gain = weight?.values[parameterOf(i)] ?? 1;
      const y = unit(i) * gain + (bias?.values[k] ?? 0);
      const gradient = upstream.values[i] * (hasTanh ? 1 - Math.tanh(y) ** 2 : 1);
      output.values[i] = hasTanh ? Math.tanh(y) : y;
      gradWeight.values[k] += gradient * unit(i);
      gradBias.values[k] += gradient;
      return gradient * gain;
    });
    const shift = isCentred ? mean(gradients) : 0;
    const stretch = total(places.map((i, j) => gradients[j] * unit(i)));
    for (const [j, i] of places.entries())
      gradInput.values[i] = (gradients[j] - shift - stretch * slope(x.values[i])) / spread;
  }
  return { output, gradInput, gradWeight, gradBias };
}

const ROW_NORMS = {
  layer: { operators: [layerNorm, layerNormBackward], measure: centred },
  rms: {
    operators: [rmsNorm, rmsNormBackward],
    measure: (values) => rootOf(values, 0, values.length),
    lacksBias: true,
  },
  scale: { operators: [scaleNorm, scaleNormBackward], measure: (values) => rootOf(values, 0, 1), lacksBias: true },
  ...Object.fromEntries(
    [1, 2, 3.5].map((p) => [p, { operators: [powerNorm, powerNormBackward], measure: powerOf(p), options: { p } }]),
  ),
};

function rowNorm(kind, shape) {
  const length = shape.at(-1);
  const parameters = kind === "scale" ? 1 : length;
  return {
    ...ROW_NORMS[kind],
    shape,
    parameters,
    setOf: (i) => Math.floor(i / length),
    parameterOf: (i) => i % parameters,
  };
}

/** Batch norm's two calls, in the shape of the other norms'. */
const TRAINING = [
  (x, { out, ...options }) => batchNormTraining(x, { ...options, out: { output: out } }).output,
  (x, upstream, options) => {
    const statistics = batchNormTraining(x);
    return batchNormBackward(x, upstream, { ...options, mean: statistics.mean, variance: statistics.variance });
  },
];

function channelNorm(kind, [images, groups, perGroup, ...spatial]) {
  const channels = groups * perGroup;
  const cells = countOf(spatial);
  const parameterOf = (i) => Math.floor(i / cells) % channels;
  const specific = {
    group: {
      operators: [groupNorm, groupNormBackward],
      options: { groups },
      setOf: (i) => Math.floor(i / cells / perGroup),
    },
    instance: { operators: [instanceNorm, instanceNormBackward], setOf: (i) => Math.floor(i / cells) },
    batch: { operators: TRAINING, setOf: parameterOf },
  }[kind];
  return { ...specific, shape: [images, channels, ...spatial], measure: centred, parameters: channels, parameterOf };
}

const tensors = {
  seed,
  dtype: realDType,
  x: placement,
  upstream: fc.oneof(fc.constant("x"), placement),
  out: maybe(placement),
  weight: maybe(placement),
  bias: maybe(placement),
  isF32: fc.boolean(),
  hasTanh: fc.boolean(),
};

function checkNorm(device, it, norm) {
  const { shape, operators, parameters } = norm;
  const sample = sampler(device, it.seed);
  const x = sample(shape, it.dtype, it.x);
  const upstream = sample(shape, it.dtype, it.upstream === "x" ? it.x : it.upstream);
  const [weight, bias] = [it.weight, norm.lacksBias ? undefined : it.bias].map(
    (where) => where && sample([parameters], it.isF32 ? "f32" : it.dtype, where),
  );
  const want = reference(
    { x: x.dense, upstream: upstream.dense, weight: weight?.dense, bias: bias?.dense, hasTanh: it.hasTanh },
    norm,
  );
  const options = {
    ...norm.options,
    eps: EPS,
    weight: weight?.tensor,
    ...(bias && { bias: bias.tensor }),
    activation: it.hasTanh ? "tanh" : undefined,
  };
  const gradients = operators[1](x.tensor, upstream.tensor, {
    ...options,
    out: { gradInput: it.out && placed(device, shape, it.dtype, it.out) },
  });
  for (const [key, got] of Object.entries(gradients)) {
    // Scale norm's one gain is `[]` unless it is given. Being a single sum, it may cancel with nothing to compare it to.
    if (got.shape.length > 0) assertClose(got, want[key], TOLERANCES[got.dtype] * (countOf(got.shape) === 1 ? 10 : 1));
  }
  assertClose(
    operators[0](x.tensor, { ...options, out: it.out ? placed(device, shape, it.dtype, it.out) : x.tensor }),
    want.output,
  );
}

const nextDevice = takingTurns();

onEachDevice("norms and their gradients", (device) => {
  const testInTurn = nextDevice();

  test("over the last axis", () => {
    const shape = fc.oneof(
      fc.tuple(size(4, 0), size(12), size(12, 3)),
      fc.tuple(size(70), size(100, 3)),
      fc.tuple(size(3), size(3000, 3)),
    );
    const kind = fc.constantFrom(...Object.keys(ROW_NORMS));
    checkProperty(device, 3, { ...tensors, shape, kind }, (it) => checkNorm(device, it, rowNorm(it.kind, it.shape)));
  });

  test("over channels", () => {
    const spatial = fc.oneof(fc.array(size(8, 2), { maxLength: 3 }), fc.tuple(size(300, 2)));
    const drawn = {
      ...tensors,
      kind: fc.constantFrom("group", "instance", "batch"),
      leading: fc.tuple(size(4, 3), size(3), size(8)),
      spatial,
    };
    checkProperty(device, 2, drawn, (it) =>
      checkNorm(device, it, channelNorm(it.kind, [...it.leading, ...it.spatial])),
    );
  });

  testInTurn("statistics over more values than one block takes, far from zero", () => {
    for (const where of ["contiguous", "channels-last"]) {
      const x = sampler(device, 1)([2, 4, 8200], "f32", where, (uniform) => 4096 + uniform);
      const channels = [0, 1, 2, 3].map((c) => x.dense.values.filter((_, i) => Math.floor(i / 8200) % 4 === c));
      const got = batchNormTraining(x.tensor);
      assertClose(got.mean, new Dense([4], channels.map(mean)), 2e-7);
      assertClose(
        got.variance,
        new Dense(
          [4],
          channels.map((values) => centred(values).spread ** 2 - EPS),
        ),
        1e-4,
      );
    }
  });

  testInTurn("equal values give exactly the bias, and huge ones do not overflow a power", () => {
    const x = device.tensor(new Array(2 * 3 * 37).fill(12345.678), { shape: [2, 3, 37] });
    for (const y of [layerNorm(x), groupNorm(x, { groups: 1 }), batchNormTraining(x).output])
      assert.ok(y.readSync().every((value) => Math.abs(value) < 1e-6));
    const huge = device.tensor([1e30, -1e30, 0, 0], { shape: [2, 2] });
    assertClose(powerNorm(huge, { p: 3 }), new Dense([2, 2], [1, -1, 0, 0]));
  });

  testInTurn("addLayerNorm is add and layerNorm, in one launch", async () => {
    const sample = sampler(device, 2);
    const [x, residual, bias] = [[3, 40], [3, 40], [40]].map((shape) => sample(shape, "bf16").tensor);
    const sum = add(x, residual);
    const launches = await device.record(() => addLayerNorm(x, residual, { bias, out: { output: x, sum: residual } }));
    assert.equal(launches.length, 1);
    assert.deepEqual([residual.readSync(), x.readSync()], [sum.readSync(), layerNorm(sum, { bias }).readSync()]);
  });

  testInTurn("an empty batch has gradients of zero", () => {
    const x = device.zeros({ shape: [0, 2, 2] });
    const out = { gradWeight: placed(device, [2], "f32") };
    assertClose(groupNormBackward(x, x, { groups: 1, out }).gradWeight, new Dense([2], [0, 0]), 0);
  });

  testInTurn("bad input is refused by name", () => {
    const [x, channels] = [[2, 4, 3], [4]].map((shape) => device.zeros({ shape }));
    const statistics = { mean: channels, variance: channels };
    assertThrows(() => groupNorm(x, { groups: 3 }), "INVALID_SHAPE", /groups \(3\) must divide the 4 channels/);
    assertThrows(() => instanceNorm(channels), "INVALID_SHAPE", /x must be \[N, C/);
    assertThrows(() => batchNorm(x, { mean: channels }), "INVALID_ARGUMENT", /variance must be a tensor/);
    assertThrows(() => batchNormTraining(channels.reshape([1, 4])), "INVALID_SHAPE", /two or more values/);
    assertThrows(() => batchNormTraining(x, { runningMean: channels }), "INVALID_ARGUMENT", /runningVariance must be/);
    assertThrows(
      () => batchNormTraining(x, { runningMean: channels, runningVariance: channels }),
      "INVALID_ARGUMENT",
      /overlaps/,
    );
    assertThrows(() => batchNormTraining(x, { momentum: 2 }), "INVALID_ARGUMENT", /momentum must be from 0 to 1/);
    assertThrows(() => batchNormBackward(x, channels, statistics), "INVALID_SHAPE", /gradOutput must be \[2, 4, 3\]/);
    assertThrows(() => layerNormBackward(x, x, { out: { gradInput: x } }), "INVALID_ARGUMENT", /overlaps/);
    assertThrows(() => rmsNormBackward(x, x, { out: { gradBias: x } }), "INVALID_ARGUMENT", /unknown key "gradBias"/);
    assertThrows(() => powerNorm(x, { p: 0 }), "INVALID_ARGUMENT", /p must be positive/);
  });
});
