import assert from "node:assert/strict";
import { after, test } from "node:test";
import { inspect } from "node:util";
import { openDevice } from "warpsmith";

const device = openDevice("cpu", { threads: 1 });
after(() => device.dispose());
const vector = (values, dtype) => device.tensor(values, { shape: [values.length], dtype });

test("i64 keeps every bit of bigints, and takes numbers as the other integers do", async () => {
  const values = [-(2n ** 63n), 2n ** 63n - 1n, 2n ** 53n + 1n];
  const tensor = vector(BigInt64Array.from(values), "i64");
  assert.deepEqual(await tensor.read(), BigInt64Array.from(values));
  assert.match(inspect(tensor), /\[-9223372036854775808, 9223372036854775807, 9007199254740993\]/);
  tensor.slice(0, 0, 3, 2).write([-1.9, true]);
  assert.deepEqual(tensor.readSync(), BigInt64Array.of(-1n, values[1], 1n));
});

test("bigints fill any dtype, and are rounded once", () => {
  assert.deepEqual(vector(BigInt64Array.of(-5n, 7n), "i32").readSync(), Int32Array.of(-5, 7));
  assert.deepEqual(vector([0n, 2n ** 32n], "bool").readSync(), Uint8Array.of(0, 1));
  // Just past a tie of f32, by less than f64 can tell.
  const pastTie = 2n ** 60n + 2n ** 36n + 1n;
  const rounded = 2 ** 60 + 2 ** 37;
  assert.deepEqual(vector([pastTie, -pastTie], "f32").readSync(), Float32Array.of(rounded, -rounded));
  assert.deepEqual(vector([2n ** 53n + 1n], "f64").readSync(), Float64Array.of(2 ** 53));
});

test("a value that an integer dtype cannot hold is refused", () => {
  const misfits = { i64: [2n ** 63n, -(2n ** 63n) - 1n, 2 ** 63, NaN, Infinity], i32: [2n ** 32n + 1n], u8: [-1n] };
  for (const [dtype, values] of Object.entries(misfits)) {
    const error = { code: "INVALID_ARGUMENT", message: new RegExp(`values\\[1\\] is .*, which ${dtype} cannot hold`) };
    for (const value of values) assert.throws(() => vector([0, value], dtype), error);
  }
});
