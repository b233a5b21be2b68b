import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conv, convBackwardData } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { referenceConv, spatialAxes, squareAxes } from "../support/convolution.js";
import { onMostDevices } from "../support/devices.js";
import { checkDirect, PLAIN } from "../support/direct.js";
import { maybe, stage } from "../support/epilogue.js";
import { assertClose, checkProperty, placement, realDType, sampler, seed, size } from "../support/tensors.js";

onMostDevices("direct convolution", (device) => {
  const common = {
    seed,
    dtype: realDType,
    stage,
    axes: spatialAxes,
    images: size(2),
    x: fc.oneof(placement, fc.constant("channels-last")),
    weight: placement,
    residual: maybe(placement),
    out: maybe(placement),
    inPlace: fc.boolean(),
  };

  test("depthwise, with any multiplier, geometry, layout and fused options", () => {
    const channels = { groups: size(48), outputs: fc.constantFrom(1, 1, 1, 2, 3, 4) };
    checkProperty(device, 12, { ...common, ...channels }, (it) => checkDirect(device, it));
  });

  test("any other convolution", () => {
    const channels = { groups: size(3), inputs: size(6), outputs: size(8) };
    checkProperty(device, 6, { ...common, ...channels }, (it) => checkDirect(device, it));
  });

  const line = { input: 600, taps: 3, stride: 1, dilation: 40, before: 40, after: 3 };
  for (const [name, it] of Object.entries({
    "aligned rows": { dtype: "f16", groups: 3, axes: squareAxes(16, 3) },
    "aligned rows at stride two": { dtype: "f32", groups: 2, axes: squareAxes(16, 5, 2) },
    "more rows than a band holds": { dtype: "f32", groups: 1, axes: squareAxes(50, 3) },
    "a long row with taps far apart": { dtype: "f32", groups: 2, axes: [line] },
    "a long channels-last row": { dtype: "f32", groups: 8, x: "channels-last", axes: [line] },
    "many channels": { dtype: "bf16", groups: 600, x: "channels-last", axes: squareAxes(3, 3) },
    "a large filter": { dtype: "f32", groups: 32, x: "channels-last", axes: squareAxes(3, 13) },
    "one tap": { dtype: "f16", groups: 1, inputs: 40, outputs: 24, x: "channels-last", axes: squareAxes(6, 1, 2) },
    "more than 65,535 images": { dtype: "f32", groups: 1, images: 66000, axes: squareAxes(1, 2).slice(1) },
    "a stride too long to sum through": { dtype: "f32", groups: 2, axes: squareAxes(20, 3, 5) },
    "no images": { dtype: "f32", groups: 8, images: 0, axes: squareAxes(4, 3) },
    "no input channels": {
      dtype: "f32",
      groups: 1,
      inputs: 0,
      axes: squareAxes(4, 3),
      stage: { ...PLAIN, bias: true },
    },
  })) {
    test(name, () => device.scope(() => checkDirect(device, it)));
  }

  test("a depthwise data gradient runs on it, with the filters read backwards", async () => {
    for (const layout of ["contiguous", "channels-last"]) {
      const sample = sampler(device, 5);
      const gradient = sample([1, 16, 7, 7], "f32", layout);
      const weight = sample([16, 1, 3, 3], "f32");
      const flipped = Dense.from([16, 1, 3, 3], ([c, , r, s]) => weight.dense.at([c, 0, 2 - r, 2 - s]));
      const options = { inputShape: [1, 16, 7, 7], padding: 1, groups: 16 };
      const launches = await device.record(() =>
        assertClose(
          convBackwardData(gradient.tensor, weight.tensor, options),
          referenceConv(gradient.dense, flipped, squareAxes(7, 3), 16),
        ),
      );
      assert.match(launches.at(-2).name, /^(depthwise|direct)/);
      assert.equal(launches.at(-1).name, "redo_data_gradient");
    }
  });

  test("it is the automatic choice for a depthwise convolution", async () => {
    for (const layout of ["contiguous", "channels-last"]) {
      const x = device.zeros({ shape: [1, 32, 14, 14], layout });
      const weight = device.zeros({ shape: [32, 1, 3, 3] });
      const launches = await device.record(() => conv(x, weight, { padding: 1, groups: 32 }));
      assert.equal(launches.at(-1).algorithm, "direct");
    }
  });
});
