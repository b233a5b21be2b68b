// Sorting and scattering, against plain JavaScript. WARPSMITH_TEST_SCALE draws more cases.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { logSoftmax, logSoftmaxBackward, scatter, sort, topK } from "warpsmith";
import { countOf, Dense, forEachIndex, sumOver } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { scaled } from "../support/fuzz.js";
import {
  assertClose,
  assertThrows,
  assertValuesClose,
  checkProperty,
  placement,
  randomSource,
  realDType,
  sampler,
  seed,
  upTo,
} from "../support/tensors.js";

const dtype = fc.constantFrom("f32", "f32", "f64", "f16", "bf16", "i32", "i64", "u32", "i8", "u8", "bool");
const FLOAT_EDGES = [Number.NaN, -Number.NaN, 0, -0, Infinity, -Infinity];
const INTEGERS = {
  i32: (u) => Math.round(u * 4) * 2 ** 28 + Math.round((u * 999) % 3),
  i64: (u) => BigInt(Math.round(u * 4)) * 2n ** 60n + BigInt(Math.round((u * 999) % 3)),
  u32: (u) => Math.floor(Math.abs(u) * 15) * 2 ** 28 + Math.round(Math.abs(u * 999) % 3),
  i8: (u) => Math.round(u * 127),
  u8: (u) => Math.round(Math.abs(u) * 255),
  bool: (u) => Number(u > 0),
};
const withEdges = (u) => FLOAT_EDGES[Math.floor(Math.abs(u) * 1e6) % 300] ?? Math.round(u * 999) / 7;

/** A dense tensor, or with `reversed` a view whose axes lie in the opposite order. */
function draw(device, random, shape, dtype, reversed, element) {
  const values = Array.from({ length: countOf(shape) }, () => element(random()));
  const tensor = device.tensor(values, { shape: reversed ? shape.toReversed() : shape, dtype });
  return reversed ? tensor.permute(shape.map((_, axis) => shape.length - 1 - axis)) : tensor;
}

const flatOf = (shape, index) => index.reduce((flat, at, axis) => flat * shape[axis] + at, 0);
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : Number.isNaN(a) - Number.isNaN(b));

function assertSorted({ values, indices }, x, axis, k, descending) {
  const elements = x.readSync();
  const shape = x.shape.with(axis, k);
  const want = { values: [], indices: [] };
  forEachIndex(x.shape.with(axis, 1), (index) => {
    const row = Array.from({ length: x.shape[axis] }, (_, i) => [elements[flatOf(x.shape, index.with(axis, i))], i]);
    row.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)));
    for (let rank = 0; rank < k; rank++) {
      const flat = flatOf(shape, index.with(axis, rank));
      [want.values[flat], want.indices[flat]] = row[rank];
    }
  });
  assert.deepEqual([values.shape, indices.shape], [shape, shape]);
  assert.deepEqual({ values: [...values.readSync()], indices: Array.from(indices.readSync(), Number) }, want);
}

const COMBINE = {
  add: (a, b) => a + b,
  mul: (a, b) => a * b,
  min: (a, b) => (Number.isNaN(b) || b < a ? b : a),
  max: (a, b) => (Number.isNaN(b) || b > a ? b : a),
};

onEachDevice("indexing", (device) => {
  test("sort and topK of any dtype, along any axis", () => {
    const shape = fc.oneof(fc.array(upTo(0, 9), { minLength: 1, maxLength: 3 }), fc.tuple(upTo(1, 2), upTo(30, 1300)));
    const flags = { reversed: fc.boolean(), descending: fc.boolean(), isWhole: fc.boolean() };
    checkProperty(device, 4, { seed, shape, dtype, axis: fc.nat(), k: fc.nat(), ...flags }, (it) => {
      const x = draw(device, randomSource(it.seed), it.shape, it.dtype, it.reversed, INTEGERS[it.dtype] ?? withEdges);
      const axis = it.axis % it.shape.length;
      const length = it.shape[axis];
      const k = it.isWhole ? length : (it.k % (length + 1)) >> (it.seed & 7);
      const { descending } = it;
      const sorted = it.isWhole ? sort(x, { axis, descending }) : topK(x, { axis, k, largest: descending });
      assertSorted(sorted, x, axis, k, descending);
    });
  });

  test("topK of a long row in which each element beats those before it, into i64", () => {
    const x = device.tensor(
      Array.from({ length: 2101 }, (_, i) => i >> 1),
      { shape: [2101] },
    );
    const indices = device.empty({ shape: [3], dtype: "i64" });
    assertSorted(topK(x, { k: 3, out: { indices } }), x, 0, 3, true);
    assertThrows(() => topK(x, { k: 2102 }), "INVALID_ARGUMENT", /^topK: k must be an integer from 0 to 2101/);
  });

  test("rows that take several merges, and a vocabulary's logSoftmax", {
    skip: scaled(1) === 1 && "only in a sweep",
  }, () => {
    const x = draw(device, randomSource(5), [2, 20001], "f32", false, withEdges);
    assertSorted(sort(x), x, 1, 20001, false);
    for (const k of [1, 50, 3000]) assertSorted(topK(x, { k }), x, 1, k, true);
    const logits = sampler(device, 5)([1, 20001], "f32");
    const logSum = Math.log(sumOver([20001], (index) => Math.exp(logits.dense.at([0, ...index]))));
    assertClose(
      logSoftmax(logits.tensor),
      logits.dense.map((value) => value - logSum),
    );
  });

  test("scatter of elements and of slices, with duplicates", () => {
    const shape = fc.array(fc.oneof(upTo(1, 4), upTo(1, 19)), { minLength: 1, maxLength: 3 });
    const reduction = fc.constantFrom(undefined, undefined, ...Object.keys(COMBINE));
    const flags = { isList: fc.boolean(), reversed: fc.tuple(fc.boolean(), fc.boolean()), inPlace: fc.boolean() };
    checkProperty(device, 4, { seed, shape, dtype, reduction, axis: fc.nat(), count: upTo(0, 9), ...flags }, (it) => {
      const random = randomSource(it.seed);
      const axis = it.axis % it.shape.length;
      const moved = it.shape.map((size) => (it.isList ? size : Math.ceil(size * 0.7))).with(axis, it.count);
      const small = (u) => (/^[ub][^f]/.test(it.dtype) ? Number(u > 0) : Math.round(u * 2) || 1);
      const x = draw(device, random, it.shape, it.dtype, it.reversed[0], small);
      const updates = draw(device, random, moved, it.dtype, it.reversed[1], small);
      const place = (u) => Math.floor(Math.abs(u) * 999) % it.shape[axis];
      const indices = draw(device, random, it.isList ? [it.count] : moved, it.seed % 2 ? "i32" : "i64", false, place);
      const [want, at, values] = [x, indices, updates].map((tensor) => Array.from(tensor.readSync(), Number));
      forEachIndex(moved, (index, flat) => {
        const to = flatOf(it.shape, index.with(axis, at[it.isList ? index[axis] : flat]));
        want[to] = it.reduction ? COMBINE[it.reduction](want[to], values[flat]) : values[flat];
      });
      const y = scatter(x, indices, updates, { axis, reduction: it.reduction, out: it.inPlace ? x : undefined });
      const wrap = { bool: (value) => Number(value !== 0), i8: (value) => (value << 24) >> 24 }[it.dtype] ?? Number;
      assert.deepEqual(Array.from(y.readSync(), Number), want.map(wrap));
    });
  });

  test("scatter passes a NaN on, and refuses an index out of range", () => {
    const vector = (values, dtype) => device.tensor(values, { shape: [values.length], dtype });
    const x = vector([1, Number.NaN, 3]);
    const y = scatter(x, vector([0, 0, 1], "i32"), vector([Number.NaN, 5, 7]), { reduction: "max" });
    assert.deepEqual([...y.readSync()], [Number.NaN, Number.NaN, 3]);
    const outside = () => scatter(x, vector([0, 3], "i32"), vector([1, 2])).readSync();
    assertThrows(outside, "INVALID_ARGUMENT", /scatter: each element of indices .* from 0 to 2, got 3/);
  });

  test("logSoftmax and its gradient", () => {
    const shape = fc.array(upTo(1, 12), { minLength: 1, maxLength: 3 });
    checkProperty(device, 2, { seed, shape, dtype: realDType, axis: fc.nat(), where: placement }, (it) => {
      const sample = sampler(device, it.seed);
      const axis = it.axis % it.shape.length;
      const total = (dense, index, f) => sumOver([it.shape[axis]], ([i]) => f(dense.at(index.with(axis, i))));
      const x = sample(it.shape, it.dtype, it.where, (u) => 9 * u);
      const y = logSoftmax(x.tensor, { axis });
      const logarithms = x.dense.map((value, index) => value - Math.log(total(x.dense, index, Math.exp)));
      if (it.shape[axis] > 1) assertClose(y, logarithms);
      else assert.ok(y.readSync().every((value) => value === 0));
      const gradient = sample(it.shape, it.dtype, it.where);
      const rounded = new Dense(it.shape, y.readSync());
      assertClose(
        logSoftmaxBackward(y, gradient.tensor, { axis }),
        gradient.dense.map(
          (value, index) => value - Math.exp(rounded.at(index)) * total(gradient.dense, index, Number),
        ),
      );
    });
    const [nearOne] = logSoftmax(device.tensor([0, -30], { shape: [2] })).readSync();
    assertValuesClose([nearOne], [-Math.exp(-30)], 1e-6);
    const large = device.tensor([1e30, 1e30, -Infinity, 0], { shape: [4] });
    assert.deepEqual([...logSoftmax(large).readSync()], [-Math.LN2, -Math.LN2, -Infinity, -1e30].map(Math.fround));
  });
});
