import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conv, convBackwardData, convBackwardFilter, convTranspose, openDevice } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { sampleLayer } from "../support/conv-gradients.js";
import { spatialAxes, squareAxes } from "../support/convolution.js";
import { onMostDevices } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertRejects,
  assertThrows,
  checkProperty,
  placed,
  placement,
  realDType,
  seed,
  size,
  upTo,
} from "../support/tensors.js";

const LAST = "channels-last";

const anyLayer = {
  seed,
  dtype: realDType,
  axes: spatialAxes,
  images: size(3),
  groups: fc.constantFrom(1, 1, 2, 3),
  inputs: size(16),
  outputs: size(16),
  places: fc.oneof(fc.constant([LAST, LAST, LAST]), fc.tuple(placement, placement, placement)),
  out: maybe(placement),
};
const depthwiseLayer = { ...anyLayer, groups: size(48), inputs: fc.constant(1), outputs: fc.constantFrom(1, 1, 1, 2) };
const tilingAxes = fc.array(
  fc
    .tuple(upTo(1, 4), upTo(1, 3))
    .map(([count, taps]) => ({ input: count * taps, taps, stride: taps, dilation: 1, before: 0, after: 0 })),
  { minLength: 1, maxLength: 3 },
);
const plain = { dtype: "f32", images: 1, groups: 1 };
const line = (input, taps, stride = 1) => [{ input, taps, stride, dilation: 1, before: 1, after: 1 }];

onMostDevices("convolution gradients", (device) => {
  const outFor = ({ out, dtype }, { shape }) => out && placed(device, shape, dtype, out);
  const checkBoth = (algorithm) => (layer) => {
    const { data, filter, gradX, gradWeight } = sampleLayer(device, layer);
    assertClose(data({ out: outFor(layer, gradX) }), gradX);
    assertClose(filter({ out: outFor(layer, gradWeight), algorithm }), gradWeight);
  };

  // Tracing and emulating a GPU kernel is the slow part, and a strided case takes several.
  const runs = device.kind === "cpu" ? 12 : 4;

  test("any geometry and layout", () => checkProperty(device, runs, anyLayer, checkBoth()));

  test("depthwise, with any multiplier", () => checkProperty(device, runs, depthwiseLayer, checkBoth("direct")));

  test("convTranspose, with output padding and bias", () => {
    const axes = fc.oneof(spatialAxes, tilingAxes);
    checkProperty(device, runs, { ...anyLayer, axes, hasBias: fc.boolean() }, (layer) => {
      const { sample, geometry, y, weight, gradX } = sampleLayer(device, layer);
      const outputPadding = layer.axes.map(
        (it) => (it.input + it.before + it.after - (it.taps - 1) * it.dilation - 1) % it.stride,
      );
      const bias = layer.hasBias ? sample([gradX.shape[1]], "f32", "offset") : undefined;
      const options = { ...geometry, outputPadding, bias: bias?.tensor, out: outFor(layer, gradX) };
      assertClose(
        convTranspose(y.tensor, weight.tensor, options),
        gradX.map((sum, index) => sum + (bias?.dense.values[index[1]] ?? 0)),
      );
    });
  });

  test("the three passes are adjoint", () => {
    checkProperty(device, runs / 2, { ...anyLayer, dtype: fc.constant("f64") }, (layer) => {
      const { geometry, x, weight, y, data, filter } = sampleLayer(device, layer);
      const inner = (tensor, { dense }) => tensor.readSync().reduce((sum, it, i) => sum + it * dense.values[i], 0);
      const forward = inner(conv(x.tensor, weight.tensor, geometry), y);
      for (const backward of [inner(data(), x), inner(filter(), weight)])
        assert.ok(Math.abs(backward - forward) <= 1e-10, `${backward} is not ${forward}`);
    });
  });

  for (const [name, layer] of Object.entries({
    "implicit-gemm": { ...plain, dtype: "f16", inputs: 8, outputs: 24, axes: line(33013, 2) },
    direct: { ...plain, groups: 8, inputs: 1, outputs: 1, axes: line(33013, 3) },
  })) {
    test(`${name} splits a long reduction of prime length, as far as the workspace allows`, async () => {
      const { filter, gradWeight } = sampleLayer(
        device,
        device.kind === "cpu" ? layer : { ...layer, axes: line(4099, 2) },
      );
      const run = async (options) => {
        const out = placed(device, gradWeight.shape, "f32", LAST);
        const launches = await device.record(() => filter({ algorithm: name, out, ...options }));
        assertClose(out, gradWeight, 2e-5);
        return { values: out.readSync(), launches: launches.length };
      };
      const split = await run();
      assert.equal(split.launches, 2);
      assert.deepEqual(await run({ workspace: device.alloc(2 ** 20) }), split);
      assert.equal((await run({ maxWorkspaceBytes: 0 })).launches, 1);
    });
  }

  test("forced algorithms run under their own names", async () => {
    for (const [algorithm, taps, tolerance] of [
      ["winograd", 3, 1e-4],
      ["direct", 1, 1e-5],
    ]) {
      const layer = sampleLayer(device, { ...plain, groups: 2, inputs: 8, outputs: 4, axes: squareAxes(6, taps) });
      for (const [run, want] of [
        [layer.data, layer.gradX],
        [layer.filter, layer.gradWeight],
      ]) {
        const launches = await device.record(() => assertClose(run({ algorithm }), want, tolerance));
        assert.equal(launches.at(-1).algorithm, algorithm);
      }
    }
  });

  test("a depthwise filter with more taps than one block holds", () => {
    const { filter, gradWeight } = sampleLayer(device, {
      ...plain,
      groups: 12,
      inputs: 1,
      outputs: 1,
      axes: squareAxes(11, 11),
    });
    assertClose(filter({ algorithm: "direct" }), gradWeight);
  });

  test("a grouped weight that was written is read afresh", () => {
    const layer = { ...plain, groups: 2, inputs: 3, outputs: 4, axes: line(9, 3, 2) };
    const { data, weight, gradX } = sampleLayer(device, layer);
    assertClose(data(), gradX);
    weight.tensor.write(weight.dense.values.map((value) => -value));
    assertClose(
      data(),
      gradX.map((value) => -value),
    );
  });

  test("a strided gradient multiplies no inserted zeros, and results keep the layout", () => {
    const gradient = device.tensor([1, 2, 3, 4], { shape: [1, 2, 2], layout: LAST });
    const weight = device.tensor([Infinity, 1, 0, 2, 0, 0, 0, 0], { shape: [2, 2, 2] });
    const result = convBackwardData(gradient, weight, { inputShape: [1, 2, 5], stride: 3 });
    assertClose(result, new Dense([1, 2, 5], [Infinity, 1, 0, Infinity, 2, 0, 2, 0, 0, 4]));
    assert.equal(result.strides[1], 1);
  });

  test('convTranspose with "same", and with an output padding that only the dilation allows', () => {
    const [x, weight] = [
      [1, 2],
      [1, 10, 100],
    ].map((values) => device.tensor(values, { shape: [1, 1, values.length] }));
    assertClose(convTranspose(x, weight, { stride: 2, padding: "same" }), new Dense([1, 1, 4], [1, 10, 102, 20]));
    assertClose(
      convTranspose(x, weight, { dilation: 2, outputPadding: 1 }),
      new Dense([1, 1, 7], [1, 2, 10, 20, 100, 200, 0]),
    );
  });

  test("empty sums are zeros", () => {
    for (const empty of [{ images: 0 }, { outputs: 0 }, { inputs: 0 }, { images: 0, inputs: 1, groups: 8 }])
      checkBoth()({ ...plain, inputs: 2, outputs: 3, axes: squareAxes(4, 3), out: "offset", ...empty });
  });

  test("bad input is refused by name", () => {
    const t = (...shape) => device.zeros({ shape });
    const x = t(1, 4, 5, 5);
    const weight = t(2, 4, 3, 3);
    const y = t(1, 2, 3, 3);
    const data = (options) => () => convBackwardData(y, weight, { inputShape: x.shape, ...options });
    const filter = (options) => () => convBackwardFilter(x, y, { filterShape: weight.shape, ...options });
    const transpose = (options) => () => convTranspose(y, weight, options);
    const half = device.zeros({ shape: y.shape, dtype: "f16" });
    for (const [call, code, pattern] of [
      [data({ padding: 1 }), "INVALID_SHAPE", /^convBackwardData: gradOutput must be \[1, 2, 5, 5\]/],
      [filter({ stride: 2 }), "INVALID_SHAPE", /^convBackwardFilter: gradOutput must be \[1, 2, 2, 2\]/],
      [data({ inputShape: undefined }), "INVALID_ARGUMENT", /inputShape is required/],
      [filter({ filterShape: [2, 4, 3] }), "INVALID_SHAPE", /filterShape must have 4 axes/],
      [data({ bias: t(4) }), "INVALID_ARGUMENT", /unknown key "bias"/],
      [data({ out: y }), "INVALID_SHAPE", /out must be/],
      [filter({ algorithm: "direct" }), "UNSUPPORTED", /"direct" cannot/],
      [data({ algorithm: "winograd", dilation: 2, padding: 1 }), "UNSUPPORTED", /"winograd" cannot/],
      ...[data, filter, transpose].map((call) => [call({ algorithm: null }), "INVALID_ARGUMENT", /algorithm must be/]),
      [filter({ maxWorkspaceBytes: -1 }), "INVALID_ARGUMENT", /maxWorkspaceBytes/],
      [() => convBackwardFilter(x, half, { filterShape: weight.shape }), "INVALID_ARGUMENT", /gradOutput is f16/],
      [() => convTranspose(x, weight), "INVALID_SHAPE", /weight must be \[C, K/],
      [transpose({ stride: 2, outputPadding: 2 }), "INVALID_ARGUMENT", /outputPadding must be less/],
      [transpose({ stride: 2, outputPadding: 1, padding: "same" }), "INVALID_ARGUMENT", /must be 0/],
      [transpose({ padding: 3 }), "INVALID_SHAPE", /padding must leave/],
      [transpose({ bias: t(2) }), "INVALID_SHAPE", /bias must be \[4\]/],
    ])
      assertThrows(call, code, pattern);
  });
});

/** The launches of both gradients of a channels-last 3×3 layer, on a GPU that runs nothing. */
async function recordGradients(
  [images, channels, side],
  stride,
  { dtype = "bf16", weightLayout = LAST, ...options } = {},
) {
  const device = openDevice("emulator", { target: "sm_80", execute: false });
  const pixels = (count) => device.empty({ shape: [images, channels, count, count], dtype, layout: LAST });
  const x = pixels(side);
  const y = pixels(side / stride);
  const geometry = { stride, padding: 1, ...options };
  const weight = device.empty({ shape: [channels, channels, 3, 3], dtype, layout: weightLayout });
  try {
    return {
      data: await device.record(() => convBackwardData(y, weight, { inputShape: x.shape, ...geometry })),
      filter: await device.record(() => convBackwardFilter(x, y, { filterShape: weight.shape, ...geometry })),
    };
  } finally {
    device.dispose();
  }
}

test("channels-last gradients feed tensor cores by 16-byte copies, whatever the weight's layout", async () => {
  for (const weightLayout of [LAST, "contiguous"]) {
    const { data, filter } = await recordGradients([32, 128, 56], 2, { weightLayout });
    const products = [...data, ...filter].filter(({ name }) => name.startsWith("product_mma"));
    assert.equal(products.length, 5);
    for (const { ptx, grid } of products) {
      assert.ok(grid[0] >= 96, `only ${grid[0]} blocks`);
      assert.match(ptx, /cp\.async\.cg/);
      assert.doesNotMatch(ptx, /ld\.global|cp\.async\.ca/);
    }
  }
});

test("f32 reaches tensor cores only with precision tf32", async () => {
  for (const precision of ["f32", "tf32"]) {
    const passes = await recordGradients([8, 64, 16], 1, { dtype: "f32", precision, algorithm: "implicit-gemm" });
    for (const [{ ptx }] of Object.values(passes)) assert.equal(ptx.includes("mma.sync"), precision === "tf32");
  }
});

test("the workspace that a refusal names is enough for every phase", () => {
  const within = (maxWorkspaceBytes) => {
    const device = openDevice("cpu", { threads: 1 });
    try {
      const layer = { ...plain, inputs: 16, outputs: 16, axes: squareAxes(12, 3, 2) };
      const { data, gradX } = sampleLayer(device, layer);
      assertClose(data({ algorithm: "im2col", maxWorkspaceBytes }), gradX);
    } finally {
      device.dispose();
    }
  };
  assert.throws(
    () => within(0),
    ({ code, bytes }) => {
      within(bytes);
      return code === "WORKSPACE_REQUIRED";
    },
  );
});

test("more than 65,535 images and 2³¹ elements are planned, and too many pixels refused", async () => {
  const { data, filter } = await recordGradients([70000, 64, 32], 1);
  for (const { grid } of [...data, ...filter]) assert.deepEqual(grid.slice(1), [1, 1]);
  await assertRejects(recordGradients([2 ** 21, 8, 32], 1), "UNSUPPORTED", /split the batch/);
});
