import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { add, linear, matmul, openDevice } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { activated, activation, maybe } from "../support/epilogue.js";
import { referenceProduct } from "../support/product.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  REAL_DTYPES,
  realDType,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";

onEachDevice("matmul and linear", (device) => {
  test("matmul of any views, batches and fused options", () => {
    const batches = fc.constantFrom([[], []], [[2], []], [[], [3]], [[2, 1], [3]], [[2], [2]]);
    const fused = {
      bias: fc.boolean(),
      alpha: maybe(fc.constant(-0.75)),
      addend: maybe(placement),
      beta: maybe(fc.constant(1.5)),
      activation,
    };
    const drawn = {
      seed,
      dtype: realDType,
      m: size(80),
      n: size(80),
      k: size(72),
      batches,
      a: placement,
      b: placement,
      out: maybe(placement),
      ...fused,
    };
    checkProperty(device, 24, drawn, ({ dtype, m, n, k, batches: [left, right], alpha, beta, ...it }) => {
      const sample = sampler(device, it.seed);
      const a = sample([...left, m, k], dtype, it.a);
      const b = sample([...right, k, n], dtype, it.b);
      const bias = it.bias ? sample([n], dtype, "offset") : undefined;
      const addend = it.addend && sample([m, n], dtype, it.addend);
      const want = referenceProduct(a.dense, b.dense).map((sum, index) =>
        activated(
          it.activation,
          (alpha ?? 1) * sum + (addend ? (beta ?? 1) * addend.dense.at(index) : 0) + (bias?.dense.at(index) ?? 0),
        ),
      );
      const out = it.out && placed(device, want.shape, dtype, it.out);
      const options = {
        alpha,
        beta: addend && beta,
        addend: addend?.tensor,
        bias: bias?.tensor,
        activation: it.activation,
        out,
      };
      assertClose(matmul(a.tensor, b.tensor, options), want);
    });
  });

  test("linear with weights of the same or a narrower dtype", () => {
    const dtypes = fc.constantFrom(
      ...REAL_DTYPES.map((it) => [it, it]),
      ["f32", "f16"],
      ["f32", "bf16"],
      ["f16", "e4m3"],
      ["bf16", "e5m2"],
      ["f64", "f32"],
      ["f64", "f16"],
    );
    const rows = fc.array(size(9), { maxLength: 2 });
    checkProperty(
      device,
      14,
      { seed, dtypes, rows, n: size(70), k: size(70), x: placement, weight: placement, activation },
      (it) => {
        const sample = sampler(device, it.seed);
        const x = sample([...it.rows, it.k], it.dtypes[0], it.x);
        const weight = sample([it.k, it.n], it.dtypes[1], it.weight);
        const bias = sample([it.n], "f32");
        const sums = referenceProduct(new Dense([x.dense.values.length / it.k, it.k], x.dense.values), weight.dense);
        const want = new Dense([...it.rows, it.n], sums.values).map((sum, index) =>
          activated(it.activation, sum + bias.dense.at(index)),
        );
        assertClose(
          linear(x.tensor, weight.tensor.permute([1, 0]), { bias: bias.tensor, activation: it.activation }),
          want,
        );
      },
    );
  });

  test("a long sum is kept in f32, and its result may be f32 too", () => {
    const sample = sampler(device, 1);
    for (const dtype of ["f16", "bf16"]) {
      const a = sample([3, 2500], dtype, undefined, Math.abs);
      const b = sample([2500, 20], dtype, undefined, Math.abs);
      assertClose(
        matmul(a.tensor, b.tensor, { out: placed(device, [3, 20], "f32") }),
        referenceProduct(a.dense, b.dense),
      );
    }
  });

  test("tf32 is used only when asked for, in every orientation", async () => {
    const sample = sampler(device, 2);
    const hasTf32 = device.kind !== "cpu" && device.info.target !== "sm_75";
    for (const [left, right] of [
      ["contiguous", "reversed"],
      ["reversed", "contiguous"],
    ]) {
      const a = sample([40, 56], "f32", left);
      const b = sample([56, 24], "f32", right);
      const want = referenceProduct(a.dense, b.dense);
      assertClose(matmul(a.tensor, b.tensor), want);
      const [launch] = await device.record(() =>
        assertClose(matmul(a.tensor, b.tensor, { precision: "tf32" }), want, hasTf32 ? 2e-3 : TOLERANCES.f32),
      );
      assert.equal(["tensor-core", "wgmma"].includes(launch.algorithm), hasTf32);
    }
  });

  test("vectors lose their axis, as in PyTorch", () => {
    const matrix = device.tensor([1, 2, 3, 4, 5, 6], { shape: [2, 3] });
    const vector = device.tensor([1, 0, -1], { shape: [3] });
    assertClose(matmul(matrix, vector), new Dense([2], [-2, -2]));
    assertClose(matmul(vector, matrix.permute([1, 0])), new Dense([2], [-2, -2]));
    assertClose(matmul(vector, vector), new Dense([], [2]));
  });

  test("with beta 0 the addend is not read, and it may be the output", () => {
    const a = device.tensor([1, 2, 3, 4], { shape: [2, 2] });
    assertClose(matmul(a, a, { beta: 0, addend: placed(device, [2, 2], "f32") }), new Dense([2, 2], [7, 10, 15, 22]));
    const sum = device.tensor([1, 1, 1, 1], { shape: [2, 2] });
    assert.equal(matmul(a, a, { addend: sum, out: sum }), sum);
    assertClose(sum, new Dense([2, 2], [8, 11, 16, 23]));
  });

  test("empty operands launch nothing, and an empty sum leaves the bias", async () => {
    const empty = (...shape) => device.empty({ shape });
    assert.deepEqual(await device.record(() => assert.deepEqual(matmul(empty(0, 4), empty(4, 3)).shape, [0, 3])), []);
    const bias = device.tensor([1, 2, 3], { shape: [3] });
    for (const result of [matmul(empty(2, 0), empty(0, 3), { bias }), linear(empty(2, 0), empty(3, 0), { bias })]) {
      assertClose(result, new Dense([2, 3], [1, 2, 3, 1, 2, 3]));
    }
  });

  test("weights that are written afterwards are packed afresh", () => {
    const x = device.tensor(new Array(40).fill([1, 2]).flat(), { shape: [40, 2] });
    const weight = device.tensor([1, 0, 0, 1], { shape: [2, 2] });
    const firstRow = (of) => [...linear(x, of).readSync().slice(0, of.shape[0])];
    assert.deepEqual(firstRow(weight), [1, 2]);
    assert.deepEqual([firstRow(weight.slice(0, 0, 1)), firstRow(weight.slice(0, 1, 2))], [[1], [2]]);
    weight.slice(0, 1, 2).write([3, 3]);
    assert.deepEqual(firstRow(weight), [1, 9]);
    add(weight, weight, { out: weight });
    assert.deepEqual(firstRow(weight), [2, 18]);
  });

  test("bad input is refused by name", () => {
    const t = (shape, dtype) => device.zeros({ shape, dtype });
    const a = t([4, 4]);
    assertThrows(() => matmul(t([2, 3]), t([4, 2])), "INVALID_SHAPE", /^matmul: .*\[2, 3\] and \[4, 2\]/);
    assertThrows(() => matmul(t([2, 1, 1]), t([3, 1, 1])), "INVALID_SHAPE", /batch axes/);
    assertThrows(() => matmul(a, t([4, 4], "f16")), "INVALID_ARGUMENT", /b is f16, and must be f32/);
    assertThrows(() => matmul(t([1, 1], "i32"), t([1, 1], "i32")), "UNSUPPORTED", /a is i32/);
    assertThrows(() => matmul(a, a, { bias: t([3]) }), "INVALID_SHAPE", /bias must be \[4\]/);
    assertThrows(() => matmul(a, a, { addend: t([2, 4, 4]) }), "INVALID_SHAPE", /addend/);
    assertThrows(() => matmul(a, a, { beta: 2 }), "INVALID_ARGUMENT", /no addend/);
    assertThrows(() => matmul(a, a, { alpha: "2" }), "INVALID_ARGUMENT", /alpha/);
    assertThrows(() => matmul(a, a, { transpose: true }), "INVALID_ARGUMENT", /unknown key "transpose"/);
    assertThrows(() => matmul(a, t([4, 4]), { out: a }), "INVALID_ARGUMENT", /out overlaps a/);
    assertThrows(() => linear(t([4], "f16"), a), "INVALID_ARGUMENT", /weight is f32/);
    assertThrows(() => linear(t([3]), a), "INVALID_SHAPE", /agree on in/);
  });
});

test("tf32 takes tensor cores also where their peak is no higher than that of f32", async () => {
  for (const target of ["sm_89", "sm_120"]) {
    const device = openDevice("emulator", { target, execute: false });
    for (const size of [48, 1024, 4096]) {
      const square = device.empty({ shape: [size, size] });
      const [{ algorithm }] = await device.record(() => matmul(square, square, { precision: "tf32" }));
      assert.match(algorithm, /^tensor-core/, `${size} on ${target}`);
    }
    device.dispose();
  }
});
