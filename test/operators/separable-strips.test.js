// The fused GPU kernel that walks down strips.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import fc from "fast-check";
import { separableConv } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { squareAxes } from "../support/convolution.js";
import { onMostDevices, smallGpu } from "../support/devices.js";
import { maybe, stage } from "../support/epilogue.js";
import { checkSeparable, LAST } from "../support/separable.js";
import { axis, eights, launchesWith, PADDED, skipOn } from "../support/strips.js";
import { assertClose, checkProperty, seed, size, upTo } from "../support/tensors.js";

const STRIPS = "separable/strips";

/** Runs `action` on the strip kernel, in the configuration given where that is legal, and gives the launch. */
function onStrips(device, configuration, action) {
  const launches = launchesWith(device, { algorithm: STRIPS, "separable strips": configuration }, action);
  const launch = launches.find(({ algorithm }) => algorithm === "fused");
  assert.match(launch.name, /^separable_strips/);
  return launch;
}

function checkAnyStrips(device, runs, mostChannels) {
  const problem = {
    seed,
    dtype: fc.constantFrom("f16", "f16", "bf16"),
    axes: fc.tuple(axis(11), axis(21)),
    images: size(2),
    channels: eights(mostChannels),
    filters: eights(64),
    x: fc.constantFrom(LAST, PADDED),
    pointwiseWeight: fc.constantFrom("contiguous", "reversed"),
    out: maybe(fc.constant(PADDED)),
    depthwise: stage,
    pointwise: stage,
  };
  const configuration = fc.record({ run: fc.constantFrom(2, 4), rows: fc.constantFrom(1, 2, 4), stages: upTo(2, 4) });
  checkProperty(device, runs, { ...problem, configuration }, (it) =>
    onStrips(device, it.configuration, () => checkSeparable(device, { ...it, roundsIntermediate: true })),
  );
}

onMostDevices("separable strips", (device) => {
  const skip = skipOn(device);
  test("any window, padding, view and fused options", { skip }, () => checkAnyStrips(device, 3, 64));

  test("an infinity in the last channel does not turn into NaN", { skip }, () => {
    const ones = (...shape) => device.tensor(new Array(shape[0] * shape[1]).fill(1), { shape, dtype: "f16" });
    const x = device.zeros({ shape: [1, 8, 2, 2], dtype: "f16", layout: LAST });
    const bias = device.tensor([0, 0, 0, 0, 0, 0, 0, Infinity], { shape: [8] });
    const first = ones(8, 1, 1, 1);
    const second = ones(8, 8, 1, 1);
    onStrips(device, {}, () => {
      const y = separableConv(x, first, second, { depthwise: { bias }, fused: true });
      assertClose(y, new Dense(y.shape, new Array(32).fill(Infinity)));
    });
  });
});

describe("separable strips on three multiprocessors, where a block's steps cross strips and images", () => {
  const device = smallGpu("sm_90a", 3);
  after(() => device.dispose());

  test("any window, padding, view and fused options", () => checkAnyStrips(device, 6, 128));

  for (const [tile, configuration, it] of [
    ["4x32x128x128", { run: 4, rows: 4, stages: 3 }, { channels: 128, filters: 72, axes: [9, 35] }],
    ["2x8x256x256", { run: 2, rows: 2, stages: 2 }, { channels: 256, filters: 136, axes: [5, 17] }],
    ["1x64x32x64", { run: 2, rows: 1, stages: 4 }, { channels: 24, filters: 16, axes: [9, 131], stride: 2, images: 2 }],
    ["2x64x32x64", { run: 2, rows: 2, stages: 2 }, { channels: 8, filters: 8, axes: [3, 7], images: 4 }],
  ]) {
    test(`steps of ${tile}`, () => {
      const axes = it.axes.map((input) => squareAxes(input, 3, it.stride)[0]);
      const { name, grid } = onStrips(device, configuration, () =>
        checkSeparable(device, { ...it, dtype: "f16", axes }),
      );
      assert.deepEqual([name, grid[0]], [`separable_strips_f16_${tile}`, 3]);
    });
  }
});
