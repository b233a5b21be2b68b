// Convolutions, norms and windows whose result has another precision than their inputs.
import assert from "node:assert/strict";
import { test } from "node:test";
import {
  conv,
  convBackwardData,
  convBackwardFilter,
  copy,
  layerNorm,
  maxPoolBackward,
  resize,
  separableConv,
} from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { assertClose, sampler, TOLERANCES } from "../support/tensors.js";

const X = [2, 19, 5, 7];
const DEPTHWISE = [19, 1, 3, 3];
const SAME = { groups: 19, padding: 1 };

/** `[operator, shapes, options]`: a call for each kernel that stores a result. */
const CALLS = [
  ...["direct", "winograd", "fft"].map((algorithm) => [conv, [X, DEPTHWISE], { ...SAME, algorithm }]),
  [conv, [X, [2, 19, 1, 2]], { algorithm: "direct" }],
  [convBackwardData, [X, DEPTHWISE], { ...SAME, inputShape: X, algorithm: "direct" }],
  [convBackwardFilter, [X, X], { ...SAME, filterShape: DEPTHWISE, algorithm: "direct" }],
  [separableConv, [X, DEPTHWISE, [5, 19, 1, 1]], { fused: true }],
  [layerNorm, [[3, 37]], {}],
  [maxPoolBackward, [X, [2, 19, 2, 3]], { size: 3, stride: 2 }],
  [resize, [X], { size: [7, 4], mode: "bilinear" }],
];

// The other suites hold the f64 results, which are the reference here, to plain JavaScript.
onEachDevice("mixed dtypes", (device) => {
  if (device.kind !== "cpu") return;
  for (const [operator, shapes, options] of CALLS) {
    test(`${operator.name} ${JSON.stringify(options)} takes host kernels between f16 and f64`, async () => {
      const sample = sampler(device, 1);
      const halves = shapes.map(
        (shape) => sample(shape, "f16", shape.length > 2 ? "channels-last" : "contiguous").tensor,
      );
      const doubles = halves.map((tensor) => copy(tensor, { dtype: "f64" }));
      const launches = await device.record(() => {
        const exact = operator(...doubles, options);
        const want = new Dense(exact.shape, exact.readSync());
        const into = (dtype, inputs) =>
          operator(...inputs, { ...options, out: device.empty({ shape: exact.shape, dtype }) });
        assertClose(into("f16", doubles), want);
        assertClose(into("f64", halves), want, TOLERANCES.f32);
      });
      assert.deepEqual(
        launches.filter(({ ptx }) => ptx).map(({ name }) => name),
        [],
      );
    });
  }
});
