// Random tensors in awkward places, and comparisons with float64 references.
import assert from "node:assert/strict";
import fc from "fast-check";
import { WarpsmithError } from "warpsmith";
import { countOf, Dense } from "./arrays.js";
import "./no-tuning.js";

export const REAL_DTYPES = ["f64", "f32", "f16", "bf16"];
/** An element may be off by this much of its own size plus the root mean square of all. */
export const TOLERANCES = { f64: 1e-12, f32: 1e-5, f16: 1e-3, bf16: 8e-3 };

/** Numbers in ±1, from a seed. */
export function randomSource(seed) {
  let state = seed | 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.imul(state, 0x9e3779b1) / 2 ** 31;
  };
}

/**
 * Where a tensor lies: densely in either layout, with its axes in reverse order, or as a slice of a larger tensor of
 * NaN that starts one element in (`offset`) or 16 (`padded`, which keeps wide accesses possible).
 */
export const PLACEMENTS = ["contiguous", "channels-last", "reversed", "offset", "padded", "padded-channels-last"];
export const placement = fc.constantFrom(...PLACEMENTS);
export const realDType = fc.constantFrom(...REAL_DTYPES);
export const seed = fc.integer();
export const upTo = (min, max) => fc.integer({ min, max });

/** Often a multiple of 8, which is what takes the vectorised paths. */
export const size = (max, min = 1) =>
  max < 8
    ? fc.integer({ min, max })
    : fc.oneof(
        fc.integer({ min, max }),
        fc.integer({ min: 1, max: max >> 3 }).map((n) => 8 * n),
      );

const parents = new WeakMap();

/** A tensor of NaN. */
export function placed(device, shape, dtype, where = "contiguous") {
  const nan = (spec) => device.tensor(new Float32Array(countOf(spec.shape)).fill(Number.NaN), { dtype, ...spec });
  const layout = where.endsWith("channels-last") && shape.length >= 3 ? "channels-last" : "contiguous";
  if (where === "reversed")
    return nan({ shape: shape.toReversed() }).permute(shape.map((_, axis) => shape.length - 1 - axis));
  if (shape.length === 0 || !/offset|padded/.test(where)) return nan({ shape, layout });
  const axis = layout === "contiguous" ? shape.length - 1 : 1;
  const margin = where === "offset" ? 1 : 16;
  const parent = nan({ shape: shape.with(axis, shape[axis] + 2 * margin), layout });
  const view = parent.slice(axis, margin, margin + shape[axis]);
  parents.set(view, [parent.slice(axis, 0, margin), parent.slice(axis, margin + shape[axis])]);
  return view;
}

/** Makes inputs for one test case. Each is `{ tensor, dense }`, where `dense` holds the values after rounding. */
export function sampler(device, seedValue) {
  const random = randomSource(seedValue);
  return (shape, dtype, where, draw = (uniform) => uniform) => {
    const tensor = placed(device, shape, dtype, where);
    tensor.write(Array.from({ length: countOf(shape) }, () => draw(random())));
    return { tensor, dense: new Dense(shape, tensor.readSync()) };
  };
}

export function assertValuesClose(got, want, tolerance) {
  assert.equal(got.length, want.length);
  const finite = Array.from(want).filter(Number.isFinite);
  const typical = Math.sqrt(finite.reduce((sum, value) => sum + value * value, 0) / finite.length);
  for (let i = 0; i < want.length; i++) {
    const matches = Number.isFinite(want[i])
      ? Math.abs(got[i] - want[i]) <= tolerance * (Math.abs(want[i]) + typical)
      : Object.is(got[i], want[i]);
    if (!matches) assert.fail(`element ${i} is ${got[i]}, and should be ${want[i]}`);
  }
}

/** Also checks that nothing was written around a view from `placed`. */
export function assertClose(tensor, want, tolerance = TOLERANCES[tensor.dtype]) {
  assert.deepEqual(tensor.shape, want.shape);
  assertValuesClose(tensor.readSync(), want.values, tolerance);
  for (const margin of parents.get(tensor) ?? [])
    assert.ok(margin.readSync().every(Number.isNaN), "the kernel wrote outside its output");
}

/** WARPSMITH_TEST_SCALE multiplies the number of cases, and WARPSMITH_TEST_SEED draws others. */
export function checkProperty(device, runs, arbitraries, body) {
  const numRuns = Math.ceil(runs * Number(process.env.WARPSMITH_TEST_SCALE ?? 1));
  // Each device gets cases of its own, so together they cover more.
  const offset =
    [...`${device.kind}${device.info.target}${device.info.emitter}`].reduce(
      (sum, letter) => 31 * sum + letter.charCodeAt(0),
      0,
    ) % 1e6;
  const property = fc.property(fc.record(arbitraries), (drawn) => void device.scope(() => void body(drawn)));
  fc.assert(property, {
    numRuns,
    seed: Number(process.env.WARPSMITH_TEST_SEED ?? 1) + offset,
    endOnFailure: true,
    unbiased: true,
    includeErrorInReport: true,
  });
}

const failsWith = (code, pattern) => (error) => {
  assert.ok(error instanceof WarpsmithError, error);
  assert.equal(error.code, code, error.message);
  assert.match(error.message, pattern);
  return true;
};

export const assertThrows = (action, code, pattern) => assert.throws(action, failsWith(code, pattern));
export const assertRejects = (action, code, pattern) => assert.rejects(action, failsWith(code, pattern));
