import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { gru, gruCell, lstm, lstmCell } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { ACTIVATIONS, maybe } from "../support/epilogue.js";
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

const { sigmoid, tanh } = ACTIVATIONS;
const listOf = (length, item) => Array.from({ length }, (_, i) => item(i));
const rowOf = (dense, ...index) => listOf(dense.shape.at(-1), (i) => dense.at([...index, i]));
const affine = (weight, bias, x) =>
  listOf(weight.shape[0], (row) =>
    x.reduce((sum, value, i) => sum + value * weight.values[row * x.length + i], bias?.values[row] ?? 0),
  );

function step(of, x, [hidden, cell], linearBeforeReset) {
  const a = affine(of("weight_ih"), of("bias_ih"), x);
  const b = affine(of("weight_hh"), of("bias_hh"), hidden);
  const n = hidden.length;
  const gate = (k, i) => sigmoid(a[k * n + i] + b[k * n + i]);
  if (!cell) {
    const ofReset = affine(
      of("weight_hh"),
      of("bias_hh"),
      hidden.map((h, i) => gate(0, i) * h),
    );
    const candidate = (i) => tanh(a[2 * n + i] + (linearBeforeReset ? gate(0, i) * b[2 * n + i] : ofReset[2 * n + i]));
    return [hidden.map((h, i) => gate(1, i) * h + (1 - gate(1, i)) * candidate(i))];
  }
  const next = cell.map((c, i) => gate(1, i) * c + gate(0, i) * tanh(a[2 * n + i] + b[2 * n + i]));
  return [next.map((c, i) => gate(3, i) * tanh(c)), next];
}

/** One sequence, on its own. `states` has the first state of each layer and direction, and gets the last. */
function sequence(weights, inputs, states, { directions, linearBeforeReset }) {
  let flow = inputs;
  for (let layer = 0; layer < states.length / directions; layer++) {
    const outputs = flow.map(() => []);
    for (let direction = 0; direction < directions; direction++) {
      const index = layer * directions + direction;
      const times = [...flow.keys()];
      for (const time of direction ? times.toReversed() : times) {
        states[index] = step(
          (stem) => weights[`${stem}_l${layer}${direction ? "_reverse" : ""}`]?.dense,
          flow[time],
          states[index],
          linearBeforeReset,
        );
        outputs[time].push(...states[index][0]);
      }
    }
    flow = outputs;
  }
  return flow;
}

const nextDevice = takingTurns();

onEachDevice("recurrent layers", (device) => {
  const testInTurn = nextDevice();

  test("LSTM and GRU of any views, each sequence as if it were alone", () => {
    const counts = {
      steps: size(5, 0),
      batch: size(18),
      features: size(17),
      units: size(17),
      layers: size(3),
      directions: size(2),
    };
    const flags = {
      isLstm: fc.boolean(),
      hasBias: fc.boolean(),
      hasLengths: fc.boolean(),
      inPlace: fc.boolean(),
      linearBeforeReset: fc.boolean(),
    };
    checkProperty(
      device,
      1,
      { seed, dtype: realDType, ...counts, ...flags, where: placement, out: maybe(placement) },
      (it) => {
        const sample = sampler(device, it.seed);
        const { steps, batch, units, directions, dtype, where } = it;
        const rows = (it.isLstm ? 4 : 3) * units;
        const keys = it.isLstm ? ["hidden", "cell"] : ["hidden"];
        const weights = {};
        for (let index = 0; index < it.layers * directions; index++) {
          const features = index < directions ? it.features : directions * units;
          const shapes = {
            weight_ih: [rows, features],
            weight_hh: [rows, units],
            ...(it.hasBias && { bias_ih: [rows], bias_hh: [rows] }),
          };
          for (const [stem, shape] of Object.entries(shapes))
            weights[`${stem}_l${Math.floor(index / directions)}${index % directions ? "_reverse" : ""}`] = sample(
              shape,
              dtype,
              where,
              (uniform) => uniform / 4,
            );
        }
        const lengths = listOf(batch, (b) => (it.hasLengths ? (b + 1) % (steps + 1) : steps));
        const x = sample([steps, batch, it.features], dtype, where);
        const first = keys.map(() => sample([it.layers * directions, batch, units], dtype, where));
        x.tensor.write(x.dense.map((value, [time, b]) => (time < lengths[b] ? value : Number.NaN)).values);
        const states = listOf(batch, (b) =>
          listOf(it.layers * directions, (index) => first.map(({ dense }) => rowOf(dense, index, b))),
        );
        const outputs = lengths.map((length, b) =>
          sequence(
            weights,
            listOf(length, (time) => rowOf(x.dense, time, b)),
            states[b],
            it,
          ),
        );

        const shape = [steps, batch, directions * units];
        const given = Object.fromEntries(keys.map((key, i) => [key, first[i].tensor]));
        const got = (it.isLstm ? lstm : gru)(
          x.tensor,
          new Map(Object.entries(weights).map(([name, { tensor }]) => [name, tensor])),
          {
            ...given,
            ...(!it.isLstm && { linearBeforeReset: it.linearBeforeReset }),
            lengths: it.hasLengths ? device.tensor(lengths, { shape: [batch], dtype: "i32" }) : undefined,
            out: { output: it.out && placed(device, shape, dtype, it.out), ...(it.inPlace && given) },
          },
        );
        // The hidden state is rounded at each step of each layer.
        const tolerance = 2 * TOLERANCES[dtype];
        assertClose(
          got.output,
          Dense.from(shape, ([time, b, i]) => outputs[b][time]?.[i] ?? 0),
          tolerance,
        );
        for (const [k, key] of keys.entries())
          assertClose(
            got[key],
            first[k].dense.map((_, [index, b, i]) => states[b][index][k][i]),
            tolerance,
          );
      },
    );
  });

  testInTurn("cells that update their state in place follow the sequence", () => {
    const sample = sampler(device, 1);
    const [x, weight_ih, weight_hh] = [
      [2, 1, 2],
      [8, 2],
      [8, 2],
    ].map((shape) => sample(shape, "f32").tensor);
    const state = { hidden: device.zeros({ shape: [1, 2] }), cell: device.zeros({ shape: [1, 2] }) };
    for (const time of [0, 1])
      lstmCell(x.slice(0, time, time + 1).reshape([1, 2]), { weight_ih, weight_hh }, { ...state, out: state });
    const want = lstm(x, { weight_ih_l0: weight_ih, weight_hh_l0: weight_hh });
    for (const key of ["hidden", "cell"]) assertClose(state[key], new Dense([1, 2], want[key].readSync()));
  });

  testInTurn("a GRU's cell can reset its state before the product", () => {
    const sample = sampler(device, 1);
    const [x, hidden] = [sample([1, 2], "f32"), sample([1, 3], "f32")];
    const weights = { weight_ih: sample([9, 2], "f32"), weight_hh: sample([9, 3], "f32"), bias_hh: sample([9], "f32") };
    const [want] = step((stem) => weights[stem]?.dense, rowOf(x.dense, 0), [rowOf(hidden.dense, 0)], false);
    const tensors = new Map(Object.entries(weights).map(([name, { tensor }]) => [name, tensor]));
    const options = { hidden: hidden.tensor, out: hidden.tensor, linearBeforeReset: false };
    assertClose(gruCell(x.tensor, tensors, options), new Dense([1, 3], want));
  });

  testInTurn("an LSTM can round each hidden state to bytes for its product", () => {
    const sample = sampler(device, 1);
    const x = sample([3, 2], "f32");
    const states = [
      [-0.5, 0.3, 0.01],
      [0.2, 0.9, 0.41],
      [0, 0, 0],
    ];
    // The steps are 0.8/255 with zero at 159, and 0.9/255.
    const rounded = [
      [-159, 96, 3].map((it) => (it * 0.8) / 255),
      [57, 255, 116].map((it) => (it * 0.9) / 255),
      [0, 0, 0],
    ];
    const weights = { weight_ih: sample([12, 2], "f32"), weight_hh: sample([12, 3], "f32") };
    const want = rounded.flatMap(
      (state, i) => step((stem) => weights[stem]?.dense, rowOf(x.dense, i), [state, [0, 0, 0]])[0],
    );
    const tensors = new Map(Object.entries(weights).map(([name, { tensor }]) => [name, tensor]));
    const options = { hidden: device.tensor(states.flat(), { shape: [3, 3] }), quantizeHidden: true };
    assertClose(lstmCell(x.tensor, tensors, options).hidden, new Dense([3, 3], want));
  });

  testInTurn("bad input is refused by name", () => {
    const zeros = (...shape) => device.zeros({ shape });
    const x = zeros(5, 2, 3);
    const weights = { weight_ih_l0: zeros(8, 3), weight_hh_l0: zeros(8, 2) };
    assertThrows(() => lstm(zeros(5, 3), weights), "INVALID_SHAPE", /x must be \[time, batch, features\]/);
    assertThrows(() => lstm(x, [weights]), "INVALID_ARGUMENT", /weights must be an object or a Map/);
    assertThrows(() => lstm(zeros(5, 2, 4), weights), "INVALID_SHAPE", /weight_ih_l0 must be \[8, 4\]/);
    assertThrows(() => lstm(x, { ...weights, weight_ih_l2: x }), "INVALID_ARGUMENT", /unknown key "weight_ih_l2"/);
    assertThrows(
      () => lstm(x, { ...weights, weight_ih_l0_reverse: zeros(8, 3) }),
      "INVALID_ARGUMENT",
      /weight_hh_l0_reverse must be/,
    );
    assertThrows(() => lstm(x, weights, { cell: zeros(2, 2) }), "INVALID_SHAPE", /cell must be \[1, 2, 2\]/);
    assertThrows(() => lstm(x, weights, { lengths: zeros(2) }), "INVALID_ARGUMENT", /lengths is f32/);
    assertThrows(() => gru(x, weights), "INVALID_SHAPE", /weight_hh_l0 must be \[3 × hidden, hidden\]/);
    assertThrows(() => gruCell(zeros(2, 3), weights), "INVALID_ARGUMENT", /unknown key "weight_ih_l0"/);
    assert.deepEqual(lstm(zeros(5, 0, 3), weights).output.shape, [5, 0, 2]);
  });
});
