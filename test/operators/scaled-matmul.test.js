import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { scaledMatmul } from "warpsmith";
import { countOf, Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { activated, activation, maybe } from "../support/epilogue.js";
import { referenceProduct } from "../support/product.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  randomSource,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";

/** A byte matrix that is dense, transposed, or a slice that starts one element in. */
function bytes(device, random, shape, dtype, where) {
  const rank = shape.length;
  const swapped = shape.map((_, axis) => (axis < rank - 2 ? axis : 2 * rank - 3 - axis));
  const tensor = {
    dense: () => device.zeros({ shape, dtype }),
    transposed: () => device.zeros({ shape: swapped.map((axis) => shape[axis]), dtype }).permute(swapped),
    offset: () => device.zeros({ shape: shape.with(-1, shape.at(-1) + 1), dtype }).slice(rank - 1, 1),
  }[where]();
  tensor.write(
    Array.from({ length: countOf(shape) }, () => (dtype === "i8" ? Math.floor(128 * random()) : 4 * random())),
  );
  return { tensor, dense: new Dense(shape, tensor.readSync()) };
}

/** A GPU keeps about 14 bits while it adds up the products of one fp8 stage. */
const toleranceOf = (device, operand, dtype) =>
  Math.max(TOLERANCES[dtype], TOLERANCES.f32, operand !== "i8" && device.kind === "cuda" ? 2 ** -10 : 0);

onEachDevice("scaledMatmul", (device) => {
  test("int8 and fp8 in any layout, with each kind of scale", () => {
    const where = fc.constantFrom("dense", "transposed", "transposed", "offset");
    const scale = fc.constantFrom("none", "number", "one", "vector", "vector", "full");
    const drawn = {
      seed,
      dtypes: fc.constantFrom(
        ["i8", "i8"],
        ["i8", "i8"],
        ["e4m3", "e4m3"],
        ["e4m3", "e5m2"],
        ["e5m2", "e4m3"],
        ["e5m2", "e5m2"],
      ),
      dtype: fc.constantFrom("f32", "f32", "bf16", "f16", "f64"),
      m: size(72),
      n: size(72),
      k: fc.oneof(size(150), fc.constantFrom(32, 144)),
      batches: fc.constantFrom([[], []], [[], []], [[2], []], [[2], [2]]),
      a: where,
      b: where,
      scaleA: scale,
      scaleB: scale,
      bias: fc.boolean(),
      activation,
      out: maybe(placement),
    };
    checkProperty(device, 10, drawn, ({ dtypes, dtype, m, n, k, batches: [left, right], ...it }) => {
      const random = randomSource(it.seed);
      const sample = sampler(device, it.seed);
      const a = bytes(device, random, [...left, m, k], dtypes[0], it.a);
      const b = bytes(device, random, [...right, k, n], dtypes[1], it.b);
      const unit = dtypes[0] === "i8" ? 1 / 128 : 1 / 4;
      const scaleOf = (kind, full, line) => {
        if (kind === "none" && dtype !== "f16") return { option: undefined, at: () => 1 };
        if (kind === "none" || kind === "number") return { option: unit, at: () => unit };
        const shape = { one: [1], vector: [full.at(line)], full }[kind];
        const { tensor, dense } = sample(shape, "f32", "offset", (uniform) => unit * (1 + uniform / 2));
        return { option: tensor, at: (index) => dense.at(kind === "full" ? index : [index.at(line)]) };
      };
      const scaleA = scaleOf(it.scaleA, [...left, m, 1], -2);
      const scaleB = scaleOf(it.scaleB, [...right, 1, n], -1);
      const bias = it.bias ? sample([n], "f32") : undefined;
      const want = referenceProduct(a.dense, b.dense).map((sum, index) =>
        activated(it.activation, sum * scaleA.at(index) * scaleB.at(index) + (bias?.dense.at(index) ?? 0)),
      );
      const result = scaledMatmul(a.tensor, b.tensor, {
        scaleA: scaleA.option,
        scaleB: scaleB.option,
        bias: bias?.tensor,
        activation: it.activation,
        ...(it.out ? { out: placed(device, want.shape, dtype, it.out) } : { dtype }),
      });
      assert.equal(result.dtype, dtype);
      assertClose(result, want, toleranceOf(device, dtypes[0], dtype));
    });
  });

  test("the extremes of int8 are exact, and a rewritten b is seen", () => {
    const a = device.tensor(new Array(2 * 512).fill(-128), { shape: [2, 512], dtype: "i8" });
    const b = device.tensor(new Array(512 * 3).fill(-128), { shape: [512, 3], dtype: "i8" });
    assert.deepEqual([...scaledMatmul(a, b).readSync()], new Array(6).fill(2 ** 23));
    b.write(new Array(512 * 3).fill(127));
    assert.deepEqual([...scaledMatmul(a, b).readSync()], new Array(6).fill(-127 * 2 ** 16));
  });

  test("terms that cancel do so exactly, whatever the scale of their row", () => {
    const a = device.tensor([127, 126, 1, 90, 45, 45], { shape: [2, 3], dtype: "i8" });
    const b = device.tensor([127, -127, -127], { shape: [3, 1], dtype: "i8" });
    const scaleA = device.tensor([0.1, 0.7], { shape: [2] });
    assert.deepEqual([...scaledMatmul(a, b, { scaleA }).readSync()], [0, 0]);
  });

  test("empty sides, and bad input", () => {
    const t = (shape, dtype = "i8") => device.zeros({ shape, dtype });
    assert.deepEqual([...scaledMatmul(t([2, 0]), t([0, 2])).readSync()], [0, 0, 0, 0]);
    assert.deepEqual(scaledMatmul(t([0, 4]), t([4, 2])).shape, [0, 2]);
    assertThrows(() => scaledMatmul(t([2, 4], "f16"), t([4, 2])), "INVALID_ARGUMENT", /a is f16/);
    assertThrows(() => scaledMatmul(t([2, 4]), t([4, 2], "e4m3")), "INVALID_ARGUMENT", /b is e4m3, and must be i8/);
    assertThrows(() => scaledMatmul(t([2, 4]), t([5, 2])), "INVALID_SHAPE", /agree on k/);
    assertThrows(() => scaledMatmul(t([2, 4]), t([4, 3]), { scaleA: t([3], "f32") }), "INVALID_SHAPE", /scaleA/);
    assertThrows(
      () => scaledMatmul(t([2, 4]), t([4, 3]), { scaleB: t([3], "f16") }),
      "INVALID_ARGUMENT",
      /scaleB is f16/,
    );
    assertThrows(() => scaledMatmul(t([2, 4]), t([4, 3]), { dtype: "i8" }), "INVALID_ARGUMENT", /dtype/);
  });
});
