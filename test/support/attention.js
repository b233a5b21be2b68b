// Attention and its gradients in float64, straight from their definitions, and random problems to try them on.
import assert from "node:assert/strict";
import fc from "fast-check";
import { attention, attentionBackward } from "warpsmith";
import { LOWEST } from "#internal/core";
import { countOf, Dense, forEachIndex } from "./arrays.js";
import { maybe } from "./epilogue.js";
import { assertClose, placed, randomSource, sampler, seed, TOLERANCES } from "./tensors.js";

/** Tensor cores round the weights to the dtype before they multiply the values, so the error is that of two roundings. */
const ATTENTION_TOLERANCES = { f64: 1e-12, f32: 1e-5, f16: 2e-3, bf16: 16e-3 };
/**
 * A gradient is a sum that cancels, to exactly zero where a query sees one key. Its error is therefore measured against
 * the sum of the sizes of its terms.
 */
const GRADIENT_TOLERANCES = { f64: 1e-13, f32: 1e-5, f16: 1e-3, bf16: 8e-3 };

const rowOf = ({ shape, values }, index) => {
  const start = index.reduce((flat, coordinate, axis) => flat * shape[axis] + coordinate, 0) * shape[3];
  return values.subarray(start, start + shape[3]);
};
const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
const addScaled = (to, factor, from) => {
  for (let i = 0; i < to.length; i++) to[i] += factor * from[i];
};
const blank = (shape) => new Dense(shape, new Float64Array(countOf(shape)));

/** Calls `visit` for each query with the keys that it sees, their weights and its log-sum-exp. */
function forEachQuery(
  q,
  k,
  { scale = q.shape[3] ** -0.5, softcap, causal, window, mask, lengths, blockMask, blockSize },
  visit,
) {
  const [left, right] = window ?? [Infinity, Infinity];
  forEachIndex(q.shape.slice(0, 3), ([b, h, i], flat) => {
    const length = lengths?.[b] ?? k.shape[2];
    const diagonal = causal === "top-left" ? i : i + length - q.shape[2];
    const scaled = rowOf(q, [b, h, i]).map((x) => x * scale);
    const seen = [];
    for (let j = Math.max(diagonal - left, 0); j < length && j <= diagonal + (causal ? 0 : right); j++) {
      const key = [b, Math.floor((h * k.shape[1]) / q.shape[1]), j];
      const bias = mask?.at([b, h, i, j]) ?? 0;
      if (blockMask?.at([b, h, Math.floor(i / blockSize[0]), Math.floor(j / blockSize[1])]) === 0) continue;
      const score = dot(scaled, rowOf(k, key));
      const share = softcap ? Math.tanh(score / softcap) : 0;
      if (bias !== -Infinity) seen.push({ key, score: (softcap ? softcap * share : score) + bias, bend: share ** 2 });
    }
    const peak = seen.reduce((most, { score }) => Math.max(most, score), -Infinity);
    const total = seen.reduce((sum, { score }) => sum + Math.exp(score - peak), 0);
    const weights = seen.map(({ key, score, bend }) => ({ key, bend, weight: Math.exp(score - peak) / total }));
    visit({ query: [b, h, i], flat, weights, scale, logSumExp: peak + Math.log(total) });
  });
}

export function referenceAttention(q, k, v, pattern = {}) {
  const output = blank(q.shape.with(3, v.shape[3]));
  const logSumExp = blank(q.shape.slice(0, 3));
  forEachQuery(q, k, pattern, (row) => {
    for (const { key, weight } of row.weights) addScaled(rowOf(output, row.query), weight, rowOf(v, key));
    logSumExp.values[row.flat] = row.logSumExp;
  });
  return { output, logSumExp };
}

/** Each gradient also has `errors`: the same sum with every term positive. */
function referenceGradients(gradOutput, q, k, v, pattern = {}) {
  const sum = (size, sign) => {
    const [gradQuery, gradKey, gradValue] = [q, k, v].map(({ shape }) => blank(shape));
    const [upstream, queries, keys, values] = [gradOutput, q, k, v].map((dense) => dense.map(size));
    forEachQuery(q, k, pattern, ({ query, weights, scale }) => {
      const slopes = weights.map(({ key }) => dot(rowOf(upstream, query), rowOf(values, key)));
      const mean = weights.reduce((total, { weight }, j) => total + weight * slopes[j], 0);
      for (const [j, { key, weight, bend }] of weights.entries()) {
        const change = size(scale) * weight * (slopes[j] + sign * mean) * (1 + sign * bend);
        addScaled(rowOf(gradValue, key), weight, rowOf(upstream, query));
        addScaled(rowOf(gradQuery, query), change, rowOf(keys, key));
        addScaled(rowOf(gradKey, key), change, rowOf(queries, query));
      }
    });
    return { gradQuery, gradKey, gradValue };
  };
  const gradients = sum((x) => x, -1);
  const errors = sum(Math.abs, 1);
  for (const [name, gradient] of Object.entries(gradients)) gradient.errors = errors[name];
  return gradients;
}

const side = fc.oneof(fc.nat(70), fc.constant(Infinity));
const blockSide = fc.constantFrom(5, 16, 64, 128);
const place = fc.constantFrom("contiguous", "contiguous", "padded", "padded", "offset", "reversed", "channels-last");
const rarely = (arbitrary) => fc.oneof({ arbitrary: fc.constant(undefined), weight: 2 }, { arbitrary, weight: 1 });

/** The arbitraries of a problem, for `checkProperty`. */
export const attentionCase = {
  seed,
  dtype: fc.constantFrom("f64", "f32", "f16", "f16", "bf16"),
  narrow: rarely(fc.constantFrom("f16", "bf16", "f32", "e4m3", "e5m2")),
  batch: fc.integer({ min: 1, max: 2 }),
  keyHeads: fc.integer({ min: 1, max: 2 }),
  sharers: fc.constantFrom(1, 1, 2, 3, 5),
  queries: fc.oneof(fc.integer({ min: 1, max: 3 }), fc.integer({ min: 1, max: 45 })),
  keys: fc.integer({ min: 1, max: 150 }),
  dim: fc.constantFrom(7, 16, 24, 32),
  valueDim: rarely(fc.constantFrom(1, 10, 16, 40)),
  places: fc.tuple(place, place, place),
  scale: rarely(fc.constantFrom(0.7, -0.4, 0)),
  softcap: rarely(fc.constantFrom(0.8, 5, 50)),
  keyScale: rarely(fc.constantFrom(0.3, 1.5)),
  valueScale: rarely(fc.constantFrom(0.7, 40)),
  causal: maybe(fc.constantFrom(true, "top-left")),
  window: rarely(fc.tuple(side, side)),
  mask: rarely(fc.record({ dtype: fc.constantFrom("bool", "f32", "same"), repeats: fc.nat(15), where: place })),
  blockSize: rarely(fc.tuple(blockSide, blockSide)),
  hasLengths: fc.boolean(),
};

const BYTES = { f64: 8, f32: 4, f16: 2, bf16: 2, e4m3: 1, e5m2: 1 };

/** Scatters a cache over a pool of pages. Unused slots hold NaN, and unused table entries wild numbers. */
function paged(device, caches, lengths, pageSize, random) {
  const [batch, heads, keys] = caches[0].dense.shape;
  const perSequence = Math.ceil(keys / pageSize);
  const order = Array.from({ length: batch * perSequence + 1 }, (_, page) => [page, random()]).sort(
    (a, b) => a[1] - b[1],
  );
  const table = Dense.from([batch, perSequence], ([b, i], flat) =>
    i * pageSize < lengths[b] ? order[flat][0] : 2 ** 30 * random(),
  );
  const pools = caches.map(({ dense, tensor }) => {
    const pool = Dense.from([order.length, heads, pageSize, dense.shape[3]], () => Number.NaN);
    forEachIndex([batch, heads, keys], ([b, h, j]) => {
      if (j < lengths[b])
        rowOf(pool, [table.at([b, Math.floor(j / pageSize)]), h, j % pageSize]).set(rowOf(dense, [b, h, j]));
    });
    return device.tensor(pool.values, { shape: pool.shape, dtype: tensor.dtype });
  });
  return { pools, blockTable: device.tensor(table.values.map(Math.trunc), { shape: table.shape, dtype: "i32" }) };
}

/** The tensors and options of a case, with the arrays and the pattern that the references take. `edits` map the random inputs. */
export function makeAttention(device, it) {
  const { dtype = "f32", batch = 1, keyHeads = 1, sharers = 1, queries, keys, dim = 16, places = [], blockSize } = it;
  const sample = sampler(device, it.seed ?? 1);
  const random = randomSource((it.seed ?? 1) + 2);
  const edit = (input, change) => {
    if (!change) return;
    input.tensor.write(input.dense.map(change).values);
    input.dense.values.set(input.tensor.readSync());
  };
  const keyDType = BYTES[it.narrow] < BYTES[dtype] ? it.narrow : dtype;
  const q = sample([batch, keyHeads * sharers, queries, dim], dtype, places[0], (u) => 3 * u);
  const [k, v] = [dim, it.valueDim ?? dim].map((size, i) =>
    sample([batch, keyHeads, keys, size], keyDType, places[i + 1]),
  );
  for (const [name, input] of Object.entries({ q, k, v })) edit(input, it.edits?.[name]);
  const { scale, softcap, keyScale, valueScale, causal, window } = it;
  const options = { scale, softcap, keyScale, valueScale, causal, window, blockSize };
  const pattern = { ...options };
  const tensors = [q, k, v].map(({ tensor }) => tensor);

  if (it.hasLengths || it.lengths || it.pageSize) {
    pattern.lengths =
      it.lengths ?? Array.from({ length: batch }, () => Math.round(keys * Math.min(Math.abs(1.2 * random()), 1)));
    options.kvLengths = device.tensor(pattern.lengths, { shape: [batch], dtype: "i32" });
    for (const { tensor, dense } of [k, v])
      tensor.write(dense.map((value, [b, , j]) => (j < pattern.lengths[b] ? value : Number.NaN)).values);
  }
  if (it.pageSize) {
    const { pools, blockTable } = paged(device, [k, v], pattern.lengths, it.pageSize, random);
    tensors.splice(1, 2, ...pools);
    options.blockTable = blockTable;
  }

  const scores = [batch, keyHeads * sharers, queries, it.pageSize ? it.pageSize * Math.ceil(keys / it.pageSize) : keys];
  const repeating = (shape, repeats = 0) => shape.map((size, axis) => (repeats & (1 << axis) ? 1 : size));
  if (it.mask) {
    const maskDType = it.mask.dtype === "same" ? dtype : it.mask.dtype;
    const draw = maskDType === "bool" ? (u) => u > -0.4 : (u) => (u > -0.6 ? 2 * u : -Infinity);
    const { tensor, dense } = sample(
      repeating(scores, it.mask.repeats),
      maskDType,
      maskDType === "bool" && it.mask.where !== "reversed" ? undefined : it.mask.where,
      draw,
    );
    edit({ tensor, dense }, it.edits?.mask);
    options.mask = tensor;
    pattern.mask = maskDType === "bool" ? dense.map(Math.log) : dense;
  }
  if (blockSize) {
    const shape = scores.map((size, axis) => Math.ceil(size / (blockSize[axis - 2] ?? 1)));
    const { tensor, dense } = sample(
      repeating(shape, it.blockRepeats ?? it.seed & 3),
      "bool",
      undefined,
      (u) => u > -0.2,
    );
    [options.blockMask, pattern.blockMask] = [tensor, dense];
  }
  const arrays = [q.dense, k.dense.map((x) => x * (keyScale ?? 1)), v.dense.map((x) => x * (valueScale ?? 1))];
  return { tensors, options, arrays, pattern, sample };
}

/** A finite log-sum-exp beyond f32 is given as the nearest f32. */
const saturated = (logSumExp, dtype) =>
  logSumExp.map((x) => (dtype !== "f64" && Number.isFinite(x) ? Math.max(Math.min(x, -LOWEST.f32), LOWEST.f32) : x));

export function assertResults({ output, logSumExp }, want, dtype) {
  assertClose(output, want.output, ATTENTION_TOLERANCES[dtype]);
  if (logSumExp) assertClose(logSumExp, saturated(want.logSumExp, dtype), TOLERANCES[logSumExp.dtype]);
}

export function checkForward(device, it) {
  const { tensors, options, arrays, pattern } = makeAttention(device, it);
  const want = referenceAttention(...arrays, pattern);
  const output = it.out && placed(device, want.output.shape, tensors[0].dtype, it.out);
  const got = it.returnLogSumExp
    ? attention(...tensors, { ...options, returnLogSumExp: true, out: { output } })
    : { output: attention(...tensors, { ...options, out: output }) };
  assertResults(got, want, tensors[0].dtype);
}

/** The forward pass's results come from the reference, so that only the backward pass is on trial. */
export function checkGradients(device, it) {
  const { tensors, options, arrays, pattern, sample } = makeAttention(device, it);
  const { dtype } = tensors[0];
  const forward = referenceAttention(...arrays, pattern);
  const precision = dtype === "f64" ? "f64" : "f32";
  const [output, logSumExp] = [forward.output, saturated(forward.logSumExp, dtype)].map(({ shape, values }, i) =>
    device.tensor(values, { shape, dtype: i === 0 ? dtype : precision }),
  );
  const gradOutput = sample(output.shape, dtype, it.gradient);
  const want = referenceGradients(gradOutput.dense, ...arrays, pattern);
  const out = Object.fromEntries(
    Object.entries(want).map(([name, { shape }]) => [name, it.out && placed(device, shape, dtype, it.out)]),
  );
  const got = attentionBackward(...tensors, gradOutput.tensor, { ...options, output, logSumExp, out });
  for (const [name, { values, errors }] of Object.entries(want)) {
    assert.deepEqual(got[name].shape, want[name].shape);
    for (const [i, value] of got[name].readSync().entries()) {
      const bound =
        GRADIENT_TOLERANCES[dtype] * errors.values[i] + (dtype === "f16" && errors.values[i] ? 2 ** -21 : 0);
      if (!(Math.abs(value - values[i]) <= bound || Object.is(value, values[i])))
        assert.fail(`${name}[${i}] is ${value}, and should be ${values[i]} ± ${bound}`);
    }
  }
}
