// Groups of values near either end of a dtype's range, and float64 references that work on them over a power of two.
import assert from "node:assert/strict";
import {
  batchNormBackward,
  batchNormTraining,
  groupNorm,
  groupNormBackward,
  instanceNorm,
  instanceNormBackward,
  layerNorm,
  layerNormBackward,
  powerNorm,
  powerNormBackward,
  rmsNorm,
  rmsNormBackward,
  scaleNorm,
  scaleNormBackward,
} from "warpsmith";
import { countOf, forEachIndex } from "./arrays.js";
import { placed, randomSource, TOLERANCES } from "./tensors.js";

export const WIDE_DTYPES = ["f32", "bf16", "f64"];
export const LARGEST = { f32: (2 - 2 ** -23) * 2 ** 127, bf16: (2 - 2 ** -7) * 2 ** 127, f64: Number.MAX_VALUE };
const SMALLEST = { f32: 2 ** -149, bf16: 2 ** -133, f64: Number.MIN_VALUE };
const NARROW = [127, -100, 0, 64, -70, 126, -130, 0, 52];
const EXPONENTS = { f32: NARROW, bf16: NARROW, f64: [1023, -800, 0, 512, -530, 1022, -1040, 0, 490] };

/** From a number in ±1 to one under 2: around zero, off to one side, and all alike. */
const SPREADS = [(u) => 1.99 * u, (u) => 1.5 + 0.4 * u, (u) => 1.99 * u, () => -1.7];

/** The flat indices of each group, where `groupOf` numbers the group of an index. */
function groupsOf(shape, groupOf) {
  const groups = [];
  forEachIndex(shape, (index, flat) => {
    groups[groupOf(index)] ??= [];
    groups[groupOf(index)].push(flat);
  });
  return groups;
}

/** Numbers the groups that remain when `axes` are reduced. */
export const over = (shape, axes) => (index) =>
  shape.reduce((group, size, axis) => (axes.includes(axis) ? group : group * size + index[axis]), 0);

/** A tensor whose groups each have a `unit` of their own. A group's `values` are those stored, over that unit. */
export function extremeGroups(device, { shape, dtype, where, seed, exponents = EXPONENTS[dtype] }, groupOf) {
  const random = randomSource(seed);
  const all = new Array(countOf(shape));
  const groups = groupsOf(shape, groupOf).map((places, i) => {
    const turn = i + Math.abs(seed % 36);
    const unit = 2 ** exponents[turn % exponents.length];
    for (const place of places) all[place] = SPREADS[turn % SPREADS.length](random()) * unit;
    return { places, unit };
  });
  const tensor = placed(device, shape, dtype, where);
  tensor.write(all);
  const stored = tensor.readSync();
  return { tensor, groups: groups.map((it) => ({ ...it, values: it.places.map((place) => stored[place] / it.unit) })) };
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
/** Equal values have exactly their own mean. */
export const meanOf = (values) => values[0] + sum(values.map((value) => value - values[0])) / values.length;

/** `got` may be off by the dtype's tolerance of `size`. Within that of the largest float, it may be infinite or not. */
export function assertNear(got, want, dtype, size = 0, what = "the result") {
  const slack = TOLERANCES[dtype] * Math.abs(want) + TOLERANCES[dtype] * size + 2 * SMALLEST[dtype];
  const overflows = Math.abs(want) + slack > LARGEST[dtype] && got === Math.sign(want) * Infinity;
  const isNear = Number.isFinite(want) ? overflows || Math.abs(got - want) <= slack : Object.is(got, want);
  assert.ok(isNear, `${what} is ${got}, and should be ${want}`);
}

const squaresOf = (values, centre = 0) => sum(values.map((value) => (value - centre) ** 2));
const varianceOf = (values, correction) => squaresOf(values, meanOf(values)) / (values.length - correction);

/** Each gives its result and the size that errors are measured by, from values and their unit. */
export const REDUCTIONS = {
  sum: (values, unit) => [sum(values) * unit, Math.sqrt(values.length) * unit],
  mean: (values, unit) => [meanOf(values) * unit, unit],
  norm: (values, unit) => [Math.sqrt(squaresOf(values)) * unit],
  variance: (values, unit) => [varianceOf(values, 1) * unit * unit, unit > 1e150 ? 0 : unit * unit],
  std: (values, unit) => [Math.sqrt(varianceOf(values, 1)) * unit, unit / 4],
  logSumExp(values, unit) {
    const peak = values.reduce((a, b) => Math.max(a, b));
    return [peak * unit + Math.log(sum(values.map((value) => Math.exp((value - peak) * unit)))), 1];
  },
};

const NORMS = {
  layer: { forward: layerNorm, backward: layerNormBackward },
  rms: { forward: rmsNorm, backward: rmsNormBackward },
  scale: { forward: scaleNorm, backward: scaleNormBackward },
  power: { forward: powerNorm, backward: powerNormBackward },
  group: { forward: groupNorm, backward: groupNormBackward },
  instance: { forward: instanceNorm, backward: instanceNormBackward },
  batch: { forward: batchNormTraining, backward: batchNormBackward },
};

/** x̂ of one group, and the gradient of x from that of x̂, with the size that its errors are measured by. */
export function normalise({ values, unit }, kind, eps, gradient) {
  const centre = kind === "layer" ? meanOf(values) : 0;
  const share = kind === "scale" ? 1 : 1 / values.length;
  const spread = Math.sqrt(squaresOf(values, centre) * share);
  const floor = kind === "power" ? eps : Math.sqrt(eps);
  // The larger of the two units keeps every number in range.
  const outer = Math.max(spread > 0 ? unit : 0, floor);
  const a = spread && spread * (unit / outer);
  const b = floor / outer;
  const deviation = kind === "power" ? a + b : Math.hypot(a, b);
  const hat = values.map((value) => (value - centre && (value - centre) * (unit / outer)) / deviation);
  const stretch = sum(hat.map((it, i) => it * gradient[i])) * share;
  const shift = kind === "layer" ? meanOf(gradient) : 0;
  const direction = kind === "power" ? values.map((value) => value && value / spread) : hat;
  const gradInput = gradient.map((it, i) => (it - shift - direction[i] * stretch) / deviation / outer);
  return { hat, gradInput, size: 4 / deviation / outer };
}

/** Runs a norm of `x`, and its backward pass, with a gain of one. A group norm has two groups. */
export function checkNorm(it, kind, x, gradOutput) {
  const { forward, backward } = NORMS[kind];
  const isOverRows = ["layer", "rms", "scale", "power"].includes(kind);
  const options = { eps: it.eps, ...(kind === "group" && { groups: 2 }) };
  const { output, ...statistics } =
    kind === "batch" ? forward(x.tensor, options) : { output: forward(x.tensor, options) };
  const gradients = backward(x.tensor, gradOutput.tensor, { ...options, ...statistics });
  const [y, gradInput, gradWeight] = [output, gradients.gradInput, gradients.gradWeight].map((t) => t.readSync());
  const channelOf = (place) => Math.floor(place / (isOverRows ? 1 : it.shape[2])) % gradWeight.length;
  const want = Array.from(gradWeight, () => ({ total: 0, count: 0 }));
  for (const group of x.groups) {
    const gradient = group.places.map((place) => gradOutput.dense.values[place]);
    const exact = normalise(group, isOverRows ? kind : "layer", it.eps, gradient);
    for (const [i, place] of group.places.entries()) {
      const where = `${place}, in a unit of ${group.unit},`;
      assertNear(y[place], exact.hat[i], it.dtype, 2, `output ${where}`);
      if (Math.abs(exact.size) < LARGEST[it.dtype] || Number.isNaN(exact.size))
        assertNear(gradInput[place], exact.gradInput[i], it.dtype, exact.size, `gradInput ${where}`);
      want[channelOf(place)].total += gradient[i] * exact.hat[i];
      want[channelOf(place)].count++;
    }
  }
  for (const [i, { total, count }] of want.entries())
    assertNear(gradWeight[i], total, it.dtype, 2 * Math.sqrt(count), `gradWeight ${i}`);
}
