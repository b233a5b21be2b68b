import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { openDevice, separableConv } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { prefer } from "../support/choices.js";
import { spatialAxes, squareAxes } from "../support/convolution.js";
import { onMostDevices, smallGpu } from "../support/devices.js";
import { maybe, stage } from "../support/epilogue.js";
import { checkSeparable, LAST } from "../support/separable.js";
import { assertClose, assertThrows, checkProperty, placement, realDType, seed, size } from "../support/tensors.js";

onMostDevices("separableConv", (device) => {
  test("any geometry, multiplier, layout and fused options", () => {
    const shapes = { axes: spatialAxes, images: size(2), channels: size(40), filters: size(40) };
    const places = {
      x: fc.oneof(placement, fc.constant(LAST)),
      depthwiseWeight: placement,
      pointwiseWeight: placement,
      out: maybe(placement),
    };
    const options = {
      multiplier: fc.constantFrom(1, 1, 2, 3),
      depthwise: stage,
      pointwise: stage,
      fused: fc.constantFrom(true, true, true, false),
    };
    checkProperty(device, 10, { seed, dtype: realDType, ...shapes, ...places, ...options }, (it) =>
      checkSeparable(device, it),
    );
  });

  for (const [name, it] of Object.entries({
    "several blocks of channels and of filters": { dtype: "f16", channels: 600, filters: 264, axes: squareAxes(3, 3) },
    "more channels than shared memory holds": { dtype: "f32", channels: 1400, filters: 8, axes: squareAxes(2, 1) },
    "many contiguous pixels": { dtype: "bf16", channels: 8, filters: 8, x: "contiguous", axes: squareAxes(24, 3) },
    "no images": { dtype: "f32", images: 0, channels: 8, filters: 8, axes: squareAxes(4, 3) },
  })) {
    test(name, () => device.scope(() => checkSeparable(device, it)));
  }

  const t = (...shape) => device.zeros({ shape });

  test("fused is one launch and needs no workspace; unfused is two, and needs the intermediate's", async () => {
    const args = [t(1, 8, 6, 6), t(8, 1, 3, 3), t(4, 8, 1, 1)];
    const workspace = device.alloc(16);
    const launches = async (options) => {
      const first = await device.record(() => separableConv(...args, options));
      // The CPU packs the weights on the first call.
      return (device.kind === "cpu" ? await device.record(() => separableConv(...args, options)) : first).length;
    };
    assert.equal(await launches({ fused: true, workspace }), 1);
    assert.equal(await launches({ fused: false, workspace: device.alloc(8 * 4 * 4 * 4) }), 2);
    assertThrows(() => separableConv(...args, { fused: false, workspace }), "WORKSPACE_REQUIRED", /needs 512/);
  });

  test("an infinity in the last channel does not turn into NaN", () => {
    const x = [1, 2, Infinity];
    const one = [1, 1, 1];
    const args = [
      [x, [1, 3, 1]],
      [one, [3, 1, 1]],
      [one, [1, 3, 1]],
    ].map(([values, shape]) => device.tensor(values, { shape }));
    assertClose(separableConv(...args, { fused: true }), new Dense([1, 1, 1], [Infinity]));
  });

  test("bad input is refused by name", () => {
    const x = t(1, 4, 5, 5);
    const first = t(8, 1, 3, 3);
    const second = t(2, 8, 1, 1);
    const refuses = (options, code, pattern) =>
      assertThrows(() => separableConv(x, first, second, options), code, pattern);
    assertThrows(() => separableConv(x, t(6, 1, 3, 3), second), "INVALID_SHAPE", /^separableConv: depthwiseWeight/);
    assertThrows(
      () => separableConv(x, first, t(2, 4, 1, 1)),
      "INVALID_SHAPE",
      /pointwiseWeight must be \[K, 8, 1, 1\]/,
    );
    assertThrows(() => separableConv(x, first, t(2, 8, 3, 3)), "INVALID_SHAPE", /pointwiseWeight/);
    assertThrows(() => separableConv(x, first), "INVALID_ARGUMENT", /pointwiseWeight must be a tensor/);
    refuses({ groups: 2 }, "INVALID_ARGUMENT", /unknown key "groups"/);
    refuses({ fused: "yes" }, "INVALID_ARGUMENT", /fused/);
    refuses({ depthwise: null }, "INVALID_ARGUMENT", /depthwise/);
    refuses({ depthwise: { bias: t(4) } }, "INVALID_SHAPE", /depthwise.bias must be \[8\]/);
    refuses({ pointwise: { residual: x } }, "INVALID_ARGUMENT", /unknown key "residual"/);
    refuses({ out: t(1, 2, 5, 5) }, "INVALID_SHAPE", /out must be/);
  });
});

test("on a full GPU, blocks take large tiles and several tiles of filters each", async () => {
  const device = smallGpu("sm_80");
  prefer(device, { algorithm: "separable/tiles" });
  const cases = [
    { dtype: "bf16", channels: 64, filters: 256, axes: squareAxes(11, 3) },
    { dtype: "f16", channels: 32, filters: 136, axes: squareAxes(22, 3, 2) },
    { dtype: "f16", channels: 64, filters: 128, x: "contiguous", axes: squareAxes(8, 3) },
    { dtype: "f32", channels: 32, filters: 128, precision: "tf32", axes: squareAxes(4, 5) },
  ];
  const launches = await device.record(() => {
    for (const it of cases) checkSeparable(device, it);
  });
  assert.ok(launches.every(({ name }) => name.startsWith("separable_mma")));
  assert.ok(new Set(launches.map(({ name }) => name.match(/\d+x\d+/)[0])).size >= 3);
  device.dispose();
});

test("a MobileNet block is fused without being asked", async () => {
  for (const device of [openDevice("emulator", { execute: false }), openDevice("cpu", { threads: 1 })]) {
    const dtype = device.kind === "cpu" ? "f32" : "bf16";
    const shapes = [
      [4, 32, 56, 56],
      [32, 1, 3, 3],
      [64, 32, 1, 1],
    ];
    const args = shapes.map((shape) => device.empty({ shape, dtype, layout: LAST }));
    assert.equal((await device.record(() => separableConv(...args, { padding: 1 }))).at(-1).algorithm, "fused");
    device.dispose();
  }
});
