// i64 in the operators that move values, as a scalar operand, and in a user's kernel. integers.test.js has the arithmetic.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as W from "warpsmith";
import { i64, input, kernel, output, thread } from "warpsmith/kernel";
import { onEachDevice } from "../support/devices.js";
import { assertThrows } from "../support/tensors.js";

/** The first integer that f64 cannot hold. */
const ODD = 2n ** 53n + 1n;
const HIGHEST = 2n ** 63n - 1n;

onEachDevice("i64", (device) => {
  const vector = (values, dtype = "i64") => device.tensor(values, { shape: [values.length], dtype });
  const check = (tensor, ...values) => assert.deepEqual(tensor.readSync(), BigInt64Array.from(values));
  const big = vector([ODD, -5n, 7n]);
  const mask = vector([1, 0, 1], "bool");

  test("values past 2^53 stay exact", () => {
    check(W.add(big, big), 2n ** 54n + 2n, -10n, 14n);
    check(W.cumsum(big, { axis: 0 }), ODD, ODD - 5n, ODD + 2n);
    check(W.reduce(big, "sum"), ODD + 2n);
    assert.deepEqual(W.copy(big.slice(0, 1, 3), { dtype: "f32" }).readSync(), Float32Array.of(-5, 7));
  });

  test("bigints are operands with all their bits", () => {
    check(W.sub(big, ODD), 0n, -5n - ODD, 7n - ODD);
    check(W.binary(big, ODD + 1n, "floorDiv"), 0n, -1n, 0n);
    check(W.clamp(big, { min: 0n, max: ODD - 1n }), ODD - 1n, 0n, 7n);
    check(W.select(mask, big, HIGHEST), ODD, HIGHEST, 7n);
    check(W.select(mask, ODD, 0n), ODD, 0n, ODD);
    check(W.mul(mask, ODD), ODD, 0n, ODD);
    check(W.add(big, 2 ** 60), ODD + 2n ** 60n, 2n ** 60n - 5n, 2n ** 60n + 7n);
    assert.deepEqual(W.compare(big, ODD - 1n, "gt").readSync(), Uint8Array.of(1, 0, 0));
  });

  test("beside other dtypes a bigint is a whole number, and beside a fraction i64 gives f32", () => {
    assert.deepEqual(W.add(vector([1], "i32"), 2n).readSync(), Int32Array.of(3));
    assert.deepEqual(W.binary(vector([3], "f32"), 2n, "pow").readSync(), Float32Array.of(9));
    assert.deepEqual(W.mul(vector([0.5], "f32"), 2n ** 60n).readSync(), Float32Array.of(2 ** 59));
    assert.deepEqual(W.mul(big, 0.5).readSync(), Float32Array.of(2 ** 52, -2.5, 3.5));
  });

  test("an i64 out holds what would wrap in 32 bits", () => {
    const x = device.tensor([2 ** 30, -(2 ** 31)], { shape: [2], dtype: "i32" });
    const out = device.empty({ shape: [2], dtype: "i64" });
    assert.deepEqual([...W.mul(x, x, { out }).readSync()], [2n ** 60n, 2n ** 62n]);
    assert.deepEqual([...W.mul(x, 8n, { out }).readSync()], [2n ** 33n, -(2n ** 34n)]);
    assert.deepEqual([...W.mul(x, 8).readSync()], [0, 0]);
  });

  test("a bigint that does not fit is refused", () => {
    for (const [call, pattern] of [
      [() => W.add(big, HIGHEST + 1n), /b must be a number that i64 can hold, got 9223372036854775808n/],
      [() => W.select(mask, vector([1], "i32"), 2n ** 31n), /ifFalse must be a number that i32 can hold/],
      [() => W.clamp(vector([1], "u8"), { min: 256n }), /min must be a number that u8 can hold/],
      [() => W.pad(big, { padding: [1], value: 2n ** 64n }), /value must be a number that i64 can hold/],
      [() => W.binary(big, 0n, "remainder"), /cannot be divided by zero/],
    ])
      assertThrows(call, "INVALID_ARGUMENT", pattern);
  });

  test("a divisor is zero only if all its bits are", () => {
    check(W.binary(big, vector([2n ** 32n, -(2n ** 63n), 2n]), "floorDiv"), 2n ** 21n, 0n, 3n);
    assertThrows(() => W.binary(big, vector([1, 0, 1]), "floorDiv").readSync(), "INVALID_ARGUMENT", /zero, got 0$/);
  });

  test("concat, pad and gather move every bit", () => {
    const mixed = W.concat([vector([2 ** 32 - 1], "u32"), big.slice(0, 0, 1), vector([-1], "i8")]);
    check(mixed, 2n ** 32n - 1n, ODD, -1n);
    check(W.pad(big, { padding: [[1, -1]], value: HIGHEST }), HIGHEST, ODD, -5n);
    check(W.pad(big, { padding: [[0, 2]], mode: "reflect" }), ODD, -5n, 7n, -5n, ODD);
    check(W.gather(big, vector([2, 0, 3]), { outOfRange: "zero" }), 7n, ODD, 0n);
    // These rows are copied as whole vectors, and a rest.
    const rows = Array.from({ length: 22 }, (_, i) => ODD * BigInt(i - 9));
    check(W.gather(vector(rows).reshape([2, 11]), vector([1, 0])), ...rows.slice(11), ...rows.slice(0, 11));
  });

  test("a user's kernel takes i64 pointers", () => {
    const scale = kernel({ name: "scale", threads: 3, params: { x: input(i64), y: output(i64), factor: i64 } }, (p) =>
      p.y.store(thread.x, p.x.load(thread.x).mul(p.factor)),
    );
    const y = vector([0, 0, 0]);
    device.launch(scale, { grid: 1 }, { x: big, y, factor: -3n });
    check(y, -3n * ODD, 15n, -21n);
  });
});
