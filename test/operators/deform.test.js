import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conv, deformConv, deformConvBackward } from "warpsmith";
import { Dense, forEachIndex } from "../support/arrays.js";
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

const flat = ({ shape }, index) => index.reduce((sum, i, axis) => sum * shape[axis] + i, 0);

/** The result and all the gradients, corner by corner. */
function reference({ x, offsets, weight, mask, upstream }, { stride, padding, dilation, groups }) {
  const [output, gradInput, gradOffsets, gradWeight, gradMask] = [upstream, x, offsets, weight, mask].map((it) =>
    it?.map(() => 0),
  );
  const [filters, perGroup, rows, columns] = weight.shape;
  const [images, channels, ...sizes] = x.shape;
  const perOffsetGroup = (channels * 2 * rows * columns) / offsets.shape[1];
  forEachIndex([images, channels, ...upstream.shape.slice(2), rows, columns, 2, 2], ([n, c, i, j, r, s, ...sides]) => {
    const tap = (Math.floor(c / perOffsetGroup) * rows + r) * columns + s;
    const offsetAt = (axis) => flat(offsets, [n, 2 * tap + axis, i, j]);
    const maskAt = mask && flat(mask, [n, tap, i, j]);
    const place = [0, 1].map(
      (axis) =>
        [i, j][axis] * stride[axis] - padding[axis] + [r, s][axis] * dilation[axis] + offsets.values[offsetAt(axis)],
    );
    const cell = place.map((it, axis) => Math.floor(it) + sides[axis]);
    if (cell.some((it, axis) => it < 0 || it >= sizes[axis])) return;
    const shares = place.map((it, axis) => 1 - Math.abs(it - cell[axis]));
    const from = flat(x, [n, c, ...cell]);
    const scale = mask?.values[maskAt] ?? 1;
    const first = (Math.floor(c / perGroup) * filters) / groups;
    const value = x.values[from];
    const blend = shares[0] * shares[1];
    for (let k = first; k < first + filters / groups; k++) {
      const to = flat(output, [n, k, i, j]);
      const at = flat(weight, [k, c % perGroup, r, s]);
      const gradient = upstream.values[to] * weight.values[at];
      output.values[to] += weight.values[at] * value * blend * scale;
      gradWeight.values[at] += upstream.values[to] * value * blend * scale;
      gradInput.values[from] += gradient * blend * scale;
      if (mask) gradMask.values[maskAt] += gradient * value * blend;
      for (const axis of [0, 1])
        gradOffsets.values[offsetAt(axis)] += gradient * value * scale * shares[1 - axis] * (2 * sides[axis] - 1);
    }
  });
  return { output, gradInput, gradOffsets, gradWeight, gradMask };
}

const axis = fc.record({ outputs: size(4), taps: size(3), stride: size(2), padding: fc.nat(1), dilation: size(2) });

const nextDevice = takingTurns();

onEachDevice("deformable convolution", (device) => {
  const testInTurn = nextDevice();

  test("of any views, with its four gradients", () => {
    const counts = { images: size(2, 0), groups: size(2), offsetGroups: size(2), unit: size(12), filters: size(5) };
    const places = { x: placement, others: placement, mask: maybe(placement), out: maybe(placement) };
    checkProperty(device, 1, { seed, dtype: realDType, ...counts, ...places, axes: fc.tuple(axis, axis) }, (it) => {
      const sample = sampler(device, it.seed);
      const of = (key) => it.axes.map((each) => each[key]);
      const { images, groups, dtype } = it;
      const sizes = it.axes.map((a) =>
        Math.max((a.outputs - 1) * a.stride + (a.taps - 1) * a.dilation + 1 - 2 * a.padding, 1),
      );
      const pixels = it.axes.map(
        (a, i) => Math.floor((sizes[i] + 2 * a.padding - (a.taps - 1) * a.dilation - 1) / a.stride) + 1,
      );
      const perGroup = it.unit * it.offsetGroups;
      const taps = it.offsetGroups * of("taps")[0] * of("taps")[1];
      const inputs = {
        x: sample([images, groups * perGroup, ...sizes], dtype, it.x),
        offsets: sample([images, 2 * taps, ...pixels], dtype, it.others, (uniform) => 2 * uniform),
        weight: sample([groups * it.filters, perGroup, ...of("taps")], dtype, it.others),
        upstream: sample([images, groups * it.filters, ...pixels], dtype, it.x),
        ...(it.mask && { mask: sample([images, taps, ...pixels], dtype, it.mask) }),
      };
      const options = {
        stride: of("stride"),
        padding: of("padding"),
        dilation: of("dilation"),
        groups,
        mask: inputs.mask?.tensor,
      };
      const want = reference(
        Object.fromEntries(Object.entries(inputs).map(([key, { dense }]) => [key, dense])),
        options,
      );
      const [x, offsets, weight, upstream] = Object.values(inputs).map(({ tensor }) => tensor);
      const outFor = ({ shape }) => it.out && placed(device, shape, dtype, it.out);
      // The columns are rounded to the dtype before they are multiplied, which is a second rounding.
      assertClose(
        deformConv(x, offsets, weight, { ...options, out: outFor(upstream) }),
        want.output,
        2 * TOLERANCES[dtype],
      );
      const out = { gradInput: outFor(x), gradOffsets: outFor(offsets), gradWeight: outFor(weight) };
      for (const [key, got] of Object.entries(deformConvBackward(x, offsets, weight, upstream, { ...options, out })))
        assertClose(got, want[key], (key === "gradWeight" ? 2 : 1) * TOLERANCES[dtype]);
    });
  });

  testInTurn("with no offsets it is conv, fused options and all", () => {
    const sample = sampler(device, 1);
    const [x, weight, bias, scale] = [[1, 2, 3, 3], [2, 2, 2, 2], [2], [2]].map((shape) => sample(shape, "f32").tensor);
    const options = { padding: "same", bias, batchNorm: { scale, shift: bias }, activation: "tanh" };
    const want = new Dense([1, 2, 3, 3], conv(x, weight, options).readSync());
    assertClose(deformConv(x, device.zeros({ shape: [1, 8, 3, 3] }), weight, options), want);
  });

  testInTurn("samples that all fall on one pixel are added in their own order, and far ones read zero", () => {
    const upstream = sampler(device, 1)([1, 1, 1, 300], "f32", "contiguous", (uniform) => Math.exp(8 * uniform));
    const moves = Array.from({ length: 300 }, (_, i) => [1e30, -Infinity][i] ?? -i);
    const offsets = device.tensor([...moves.map(() => 0), ...moves], { shape: [1, 2, 1, 300] });
    const weight = device.tensor([1], { shape: [1, 1, 1, 1] });
    const { gradInput } = deformConvBackward(upstream.tensor, offsets, weight, upstream.tensor);
    const sum = upstream.dense.values.slice(2).reduce((a, b) => Math.fround(a + b));
    assertClose(
      gradInput,
      upstream.dense.map((_, index) => (index[3] === 0 ? sum : 0)),
      0,
    );
  });

  test("a NaN offset spoils only its own output, and the CPU emulates no kernel", async () => {
    const x = device.tensor([10, 20, 40], { shape: [1, 1, 1, 3] });
    const weight = device.tensor([1], { shape: [1, 1, 1, 1] });
    const offsets = device.tensor([0, 0, 0, 0.25, Number.NaN, -1.5], { shape: [1, 2, 1, 3] });
    const launches = await device.record(() => {
      assert.deepEqual([...deformConv(x, offsets, weight).readSync()], [12.5, Number.NaN, 15]);
      const [, , , ...across] = deformConvBackward(x, offsets, weight, x).gradOffsets.readSync();
      assert.deepEqual([across[0], across[2]], [100, 400]);
    });
    assert.ok(launches.every(({ ptx }) => Boolean(ptx) === (device.kind !== "cpu")));
  });

  testInTurn("bad input is refused by name", () => {
    const zeros = (...shape) => device.zeros({ shape });
    const x = zeros(1, 3, 4, 4);
    const offsets = zeros(1, 18, 2, 2);
    const weight = zeros(2, 3, 3, 3);
    assertThrows(() => deformConv(zeros(1, 3, 4), offsets, weight), "INVALID_SHAPE", /x must be \[N, C, H, W\]/);
    assertThrows(
      () => deformConv(x, zeros(1, 18, 4, 4), weight),
      "INVALID_SHAPE",
      /offsets must be \[1, 18 × offsetGroups, 2, 2\]/,
    );
    assertThrows(() => deformConv(x, zeros(1, 36, 2, 2), weight), "INVALID_SHAPE", /divide the 3 channels/);
    assertThrows(
      () => deformConv(x, offsets, weight, { mask: offsets }),
      "INVALID_SHAPE",
      /mask must be \[1, 9, 2, 2\]/,
    );
    assertThrows(() => deformConvBackward(x, offsets, weight, x), "INVALID_SHAPE", /gradOutput must be \[1, 2, 2, 2\]/);
    assert.equal("gradMask" in deformConvBackward(x, offsets, weight, zeros(1, 2, 2, 2)), false);
  });
});
