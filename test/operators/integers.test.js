// Integer arithmetic and conversions, exactly, against BigInts. On the CPU none of it may run emulated.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as W from "warpsmith";
import { DTYPES, range, sizeOf } from "#internal/core";
import { onMostDevices } from "../support/devices.js";
import { assertRejects } from "../support/tensors.js";

const INTEGERS = ["i64", "i32", "u32", "i8", "u8"];
const isInteger = (dtype) => dtype === "bool" || INTEGERS.includes(dtype);
const wrap = (dtype, value) =>
  dtype === "bool" ? BigInt(value !== 0n) : BigInt[dtype[0] === "i" ? "asIntN" : "asUintN"](8 * sizeOf(dtype), value);
const clamp = (value, low, high) => (value < low ? low : value > high ? high : value);

const POWERS = [0n, 1n, 3n, 5n, 7n, 8n, 24n, 31n, 32n, 53n, 63n].map((bit) => 2n ** bit);
/** Beside a tie of bf16, f32 and f64, where rounding twice would go wrong. */
const NEAR_TIES = [
  2n ** 30n + 2n ** 22n + 1n,
  2n ** 62n + 2n ** 54n + 1n,
  2n ** 62n + 2n ** 38n + 1n,
  2n ** 62n + 513n,
];
const WHOLE = [...POWERS.flatMap((it) => [it - 1n, it, it + 1n]), ...NEAR_TIES].flatMap((it) => [it, -it]);
const FLOATS = [
  ...[0, 0.5, 0.99, 2.5, 300.7, 448, 465, 57344, 61440, 65519, 65520, 1e-3, 6e-8, 1e-40, 1e30, 1e300, Infinity],
  ...[2 ** 31 - 128, 2 ** 31 - 0.5, 2 ** 32 - 256, 2 ** 32 - 0.5, 2 ** 63 - 1024, 1 + 2 ** -11 + 2 ** -40],
  ...WHOLE.filter((it) => it > 0n).map(Number),
].flatMap((it) => [it, -it]);
const edgesOf = (dtype) => [...new Set(WHOLE.map((it) => wrap(dtype, it)))];

/** As the manual has it: truncated, stopped at the end of the range, and for one byte the low bits of an i32. */
function truncate(value, from, to) {
  if (to === "bool") return BigInt(value !== 0);
  const wide = sizeOf(to) === 1 ? "i32" : to;
  const span = 2n ** BigInt(8 * sizeOf(wide));
  // The manual leaves NaN open, but all devices give what NVIDIA's `cvt` does.
  if (Number.isNaN(value)) return from === "f64" || to === "i64" ? wrap(to, span / 2n) : 0n;
  const lowest = wide === "u32" ? 0n : -span / 2n;
  return wrap(to, clamp(BigInt(Math.trunc(clamp(value, -1e20, 1e20))), lowest, lowest + span - 1n));
}

const floorDiv = (a, b) => a / b - BigInt(a % b !== 0n && a < 0n !== b < 0n);
const countOf = (b) => (b < 0n || b > 64n ? 64n : b);
function power(a, b) {
  if (b < 0n) return a * a === 1n ? a ** (b & 1n) : 0n;
  return b === 0n ? 1n : wrap("i64", power(wrap("i64", a * a), b / 2n) * a ** (b & 1n));
}
const BINARY = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  floorDiv,
  remainder: (a, b) => a - b * floorDiv(a, b),
  pow: power,
  maximum: (a, b) => (a > b ? a : b),
  minimum: (a, b) => (a < b ? a : b),
  bitwiseXor: (a, b) => a ^ b,
  shiftLeft: (a, b) => a << countOf(b),
  shiftRight: (a, b) => a >> countOf(b),
};
const COMPARISONS = { eq: (a, b) => a === b, lt: (a, b) => a < b, ge: (a, b) => a >= b };
const UNARY = { neg: (a) => -a, abs: (a) => (a < 0n ? -a : a), sign: (a) => clamp(a, -1n, 1n), bitwiseNot: (a) => ~a };

onMostDevices("integers", (device) => {
  const tensorOf = (values, dtype, shape = [values.length]) => device.tensor(values, { shape, dtype });
  const valuesOf = (tensor) => Array.from(tensor.readSync(), isInteger(tensor.dtype) ? BigInt : Number);
  /** Every second element of a tensor that is twice as long. */
  const spaced = (x) =>
    W.copy(x.reshape([-1, 1]), { out: device.empty({ shape: [x.shape[0], 2], dtype: x.dtype }) }).slice(1, 1, 2);
  const check = (title, tensor, want) => {
    const got = valuesOf(tensor);
    const wrong = want.findIndex((value, i) => !Object.is(value, got[i]));
    assert.equal(wrong, -1, `${title}: element ${wrong} is ${got[wrong]}, and should be ${want[wrong]}`);
    assert.equal(got.length, want.length);
  };
  const natively = (title, body) =>
    test(title, async () => {
      if (device.kind !== "cpu") return device.scope(body);
      const kernels = await device.profile(() => device.scope(body));
      assert.deepEqual(
        kernels.filter(({ emulated }) => emulated),
        [],
      );
    });

  for (const from of DTYPES) {
    natively(`copy converts ${from} to every dtype`, () => {
      const x = tensorOf(isInteger(from) ? WHOLE.map((it) => wrap(from, it)) : [...FLOATS, NaN], from);
      const values = valuesOf(x);
      const apart = spaced(x);
      for (const to of DTYPES) {
        // Making a tensor rounds once. `copy` goes by way of f32, except from i64.
        const isDirect = to === "f64" || from === "i64";
        const want = isInteger(to)
          ? values.map((it) => (isInteger(from) ? wrap(to, it) : truncate(it, from, to)))
          : valuesOf(tensorOf(isDirect ? values : valuesOf(tensorOf(values, "f32")), to));
        check(`to ${to}`, W.copy(x, { dtype: to }), want);
        if (device.kind === "cpu")
          check(
            `to ${to}, with strides`,
            W.copy(apart, { out: spaced(device.empty({ shape: x.shape, dtype: to })) }),
            want,
          );
      }
    });
  }

  natively("a transposition keeps every bit, and converts", () => {
    const values = range(37 * 19).map((i) => WHOLE[i % WHOLE.length]);
    const transposed = range(37 * 19).map((i) => values[(i % 37) * 19 + Math.floor(i / 37)]);
    for (const [from, to] of [
      ["i64", "i64"],
      ["i64", "u8"],
      ["u32", "i64"],
      ["i8", "i8"],
      ["i32", "f64"],
    ]) {
      const x = tensorOf(
        values.map((it) => wrap(from, it)),
        from,
        [37, 19],
      );
      const want = transposed.map((it) => (to === "f64" ? Number(wrap(from, it)) : wrap(to, wrap(from, it))));
      check(`${from} to ${to}`, W.copy(x.permute([1, 0]), { dtype: to }), want);
    }
  });

  for (const dtype of ["i64", "i32", "u32", "i8"]) {
    natively(`arithmetic on ${dtype} wraps`, () => {
      const edges = edgesOf(dtype);
      const column = tensorOf(edges, dtype, [edges.length, 1]);
      const table = (row, apply) => edges.flatMap((a) => row.map((b) => apply(a, b)));
      for (const [name, apply] of Object.entries(BINARY)) {
        const row = edges.filter((it) => it !== 0n || (name !== "floorDiv" && name !== "remainder"));
        check(
          name,
          W.binary(column, tensorOf(row, dtype), name),
          table(row, (a, b) => wrap(dtype, apply(a, b))),
        );
      }
      for (const [name, holds] of Object.entries(COMPARISONS))
        check(
          name,
          W.compare(column, tensorOf(edges, dtype), name),
          table(edges, (a, b) => BigInt(holds(a, b))),
        );
      for (const [name, apply] of Object.entries(UNARY))
        check(
          name,
          W.unary(column, name),
          edges.map((a) => wrap(dtype, apply(a))),
        );
      check(
        "a large number",
        W.add(column, -(2 ** 40) - 3),
        edges.map((a) => wrap(dtype, a - 2n ** 40n - 3n)),
      );
    });
  }

  natively("operands and results of different widths", () => {
    const edges = edgesOf("i64");
    const large = tensorOf(edges, "i64");
    const words = edges.map((it) => wrap("i32", it));
    const small = tensorOf(words, "i32");
    const into = (dtype) => ({ out: device.empty({ shape: large.shape, dtype }) });
    const doubled = words.map((it) => wrap("i32", 2n * it));
    check(
      "i64 with i32",
      W.sub(large, small),
      edges.map((it, i) => wrap("i64", it - words[i])),
    );
    check(
      "i32 into i64",
      W.add(small, small, into("i64")),
      words.map((it) => 2n * it),
    );
    check("i32 into f64", W.add(small, small, into("f64")), doubled.map(Number));
    const nearest = valuesOf(tensorOf(edges, "f32"));
    check(
      "f32 with i64",
      W.mul(tensorOf([2], "f32"), large),
      nearest.map((it) => 2 * it),
    );
    check(
      "f64 with f16",
      W.add(tensorOf([2 ** -40], "f64"), tensorOf([1, 2, 3], "f16")),
      [1, 2, 3].map((it) => it + 2 ** -40),
    );
    check(
      "a formula",
      W.map(
        [small],
        W.formula((x) => x.add(1)),
        into("i64"),
      ),
      words.map((it) => it + 1n),
    );
    check(
      "select",
      W.select(W.compare(large, 0, "lt"), large, 2 ** 40),
      edges.map((it) => (it < 0n ? it : 2n ** 40n)),
    );
  });

  const mixed = (count, dtype) => range(count).map((i) => wrap(dtype, (0x9e3779b97f4a7c15n * BigInt(i + 1)) >> 7n));
  /** The lines of a matrix along `axis`. */
  const linesOf = (values, shape, axis) =>
    range(shape[1 - axis]).map((i) =>
      range(shape[axis]).map((j) => values[axis ? i * shape[1] + j : j * shape[1] + i]),
    );
  const runningSums = (line) => {
    let sum = 0n;
    return line.map((it) => {
      sum = wrap("i64", sum + it);
      return sum;
    });
  };

  for (const dtype of ["i64", "i32", "u32", "u8", "bool"]) {
    natively(`reductions and running sums of ${dtype} are exact`, () => {
      for (const [shape, axis] of [
        [[11, 67], 1],
        [[11, 107], 0],
        [[1, 9001], 1],
      ]) {
        const values = mixed(shape[0] * shape[1], dtype).map((it, i) => (dtype === "bool" ? BigInt(i % 3 === 0) : it));
        const x = tensorOf(values, dtype, shape);
        const lines = linesOf(values, shape, axis);
        const reduced = (combine) => lines.map((line) => line.reduce((a, b) => wrap("i64", combine(a, b))));
        const wide = (size) => device.empty({ shape: size, dtype: "i64" });
        check("max", W.reduce(x, "max", { axes: axis }), reduced(BINARY.maximum));
        check("min", W.reduce(x, "min", { axes: axis }), reduced(BINARY.minimum));
        check("sum", W.reduce(x, "sum", { axes: axis, out: wide([lines.length]) }), reduced(BINARY.add));
        const sums = W.cumsum(x, { axis, out: sizeOf(dtype) === 4 ? wide(shape) : undefined });
        assert.deepEqual(linesOf(valuesOf(sums), shape, axis), lines.map(runningSums));
      }
    });
  }

  natively("the extremes of i64 are their own maximum and minimum, and its products wrap", () => {
    for (const value of [-(2n ** 63n), 2n ** 63n - 1n])
      for (const name of ["max", "min"]) check(name, W.reduce(tensorOf([value, value, value], "i64"), name), [value]);
    const factors = mixed(21, "i64").map((it) => it | 1n);
    check("prod", W.reduce(tensorOf(factors, "i64"), "prod"), [wrap("i64", factors.reduce(BINARY.mul))]);
  });

  test("a running sum is refused if it leaves the range anywhere, and the CPU then writes nothing", async () => {
    for (const [shape, axis] of [
      [[5, 70], 1],
      [[70, 101], 0],
      [[1, 5000], 1],
    ]) {
      for (const [dtype, limit, step] of [
        ["i32", 2 ** 31 - 1, 1],
        ["i32", -(2 ** 31), -1],
        ["u32", 2 ** 32 - 1, 1],
      ]) {
        const count = shape[0] * shape[1];
        const along = axis ? 1 : shape[1];
        for (const at of [count - 1 - along, count - 1 - 60 * along]) {
          const values = new Array(count).fill(0).with(at - 3 * along, limit);
          const sums = valuesOf(W.cumsum(tensorOf(values, dtype, shape), { axis }));
          assert.equal(sums[count - 1], BigInt(limit));
          // In i32 the sum comes back into range one step later.
          const tooFar = values.with(at, step).with(at + along, dtype === "i32" ? -step : 0);
          const x = tensorOf(tooFar, dtype, shape);
          await assertRejects(async () => W.cumsum(x, { axis, out: x }).read(), "INVALID_ARGUMENT", /does not fit/);
          if (device.kind === "cpu") check("the input", x, tooFar.map(BigInt));
        }
      }
    }
  });

  natively("dropout drops the same elements in f64 as in f32, in any layout", () => {
    const dropped = (dtype, view) =>
      valuesOf(W.dropout(view(tensorOf(range(703).fill(1), dtype, [19, 37])), { seed: 5 }));
    const want = dropped("f32", (x) => x);
    assert.deepEqual(new Set(want), new Set([0, 2]));
    assert.deepEqual(
      dropped("f64", (x) => x),
      want,
    );
    const out = device.empty({ shape: [37, 19], dtype: "f64" }).permute([1, 0]);
    check("transposed", W.dropout(tensorOf(range(703).fill(1), "f64", [19, 37]), { seed: 5, out }), want);
  });
});
