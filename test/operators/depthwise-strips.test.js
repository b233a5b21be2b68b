// The depthwise GPU kernel that walks down strips.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import fc from "fast-check";
import { conv } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { sampleLayer } from "../support/conv-gradients.js";
import { squareAxes } from "../support/convolution.js";
import { onMostDevices, smallGpu } from "../support/devices.js";
import { checkDirect } from "../support/direct.js";
import { maybe, stage } from "../support/epilogue.js";
import { LAST } from "../support/separable.js";
import { axis, eights, launchesWith, PADDED, skipOn } from "../support/strips.js";
import { assertClose, checkProperty, placement, seed, size, upTo } from "../support/tensors.js";

const STRIPS = { algorithm: "conv/strips", "algorithm within direct": "conv/strips" };
const isStrips = ({ name }) => name.startsWith("depthwise_strips");

function checkStrips(device, { configuration = {}, ...it }) {
  const [launch] = launchesWith(device, { ...STRIPS, "depthwise strips": configuration }, () =>
    checkDirect(device, { x: LAST, ...it }),
  );
  assert.ok(isStrips(launch), launch.name);
  return launch;
}

function checkAnyStrips(device, runs) {
  const problem = {
    seed,
    dtype: fc.constantFrom("f16", "bf16", "f32"),
    // One tap in all is a matrix product.
    axes: fc.tuple(axis(11), axis(21)).filter((axes) => axes.some(({ taps }) => taps > 1)),
    images: size(2),
    groups: eights(80),
    x: fc.constantFrom(LAST, PADDED),
    weight: placement,
    out: maybe(fc.constant(PADDED)),
    stage,
    configuration: fc.record({
      lanes: fc.constantFrom(4, 8),
      run: upTo(1, 2),
      rows: fc.constantFrom(1, 2, 4),
      stages: upTo(2, 4),
      stretches: fc.constantFrom(2, 4),
    }),
  };
  checkProperty(device, runs, problem, (it) => checkStrips(device, it));
}

onMostDevices("depthwise strips", (device) => {
  const skip = skipOn(device);
  test("any window, padding, view and fused options", { skip }, () => checkAnyStrips(device, 4));

  for (const [name, axes] of Object.entries({
    "": squareAxes(9, 3),
    ", in phases": squareAxes(9, 3, 2),
    ", where the padding outgrows the filter": squareAxes(5, 3).map((it) => ({ ...it, before: 4 })),
  })) {
    test(`a data gradient${name}`, { skip }, () => {
      const layer = { seed: 5, dtype: "f32", axes, images: 2, groups: 16, inputs: 1, outputs: 1 };
      const { data, gradX } = sampleLayer(device, { ...layer, places: [LAST, "contiguous", LAST] });
      const launches = launchesWith(device, STRIPS, () => assertClose(data({ algorithm: "direct" }), gradX));
      assert.ok(launches.some(isStrips));
    });
  }
});

describe("depthwise strips on three multiprocessors, where a block's steps cross strips and images", () => {
  const device = smallGpu("sm_90a", 3);
  after(() => device.dispose());

  test("any window, padding, view and fused options", () => checkAnyStrips(device, 8));

  for (const [tile, blocks, configuration, it] of [
    [
      "f16_2x64x32",
      6,
      { lanes: 4, run: 2, rows: 2, stages: 3, stretches: 3 },
      { groups: 40, axes: [5, 67], images: 2 },
    ],
    ["bf16_4x8x128", 8, { lanes: 16, run: 1, rows: 4, stages: 2, stretches: 4 }, { groups: 136, axes: [9, 17] }],
    [
      "f32_1x32x16",
      6,
      { lanes: 4, run: 1, rows: 1, stages: 4, stretches: 6 },
      { groups: 12, axes: [9, 70], stride: 2 },
    ],
    ["f32_2x32x32", 9, { lanes: 8, run: 2, rows: 2, stages: 2, stretches: 9 }, { groups: 32, axes: [3, 7], images: 7 }],
  ]) {
    test(`steps of ${tile}`, () => {
      const axes = it.axes.map((input) => squareAxes(input, 3, it.stride)[0]);
      const { name, grid } = checkStrips(device, { ...it, dtype: tile.split("_")[0], axes, configuration });
      assert.deepEqual([name, grid[0]], [`depthwise_strips_${tile}`, blocks]);
    });
  }

  test("a NaN reaches only the windows that hold it, and no later strip", () => {
    const shape = [3, 8, 4, 3];
    const weight = device.tensor(new Array(72).fill(1), { shape: [8, 1, 3, 3] });
    const filled = (isSpoilt) => Dense.from(shape, (place) => (isSpoilt(...place) ? Number.NaN : 0));
    const x = device.tensor(filled((image, _, row) => image === 0 && row === 3).values, {
      shape,
      dtype: "f32",
      layout: LAST,
    });
    const configuration = { lanes: 4, run: 1, rows: 2, stages: 2, stretches: 6 };
    const launches = launchesWith(device, { ...STRIPS, "depthwise strips": configuration }, () => {
      const y = conv(x, weight, { groups: 8, padding: 1 });
      assert.deepEqual([...y.readSync()], [...filled((image, _, row) => image === 0 && row >= 2).values]);
    });
    assert.ok(launches.some(isStrips));
  });
});
