// The functions that only call other operators, against plain JavaScript. WARPSMITH_TEST_SCALE draws more cases.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { dft, einsum, gridSample, nonMaxSuppression, stft, trace } from "warpsmith";
import { Dense, sumOver } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { assertClose, assertThrows, checkProperty, placement, sampler, seed, upTo } from "../support/tensors.js";

const dtype = fc.constantFrom("f32", "f32", "f64", "f16");

/** Bin k of `length` samples, where `sample(j)` is `[real, imaginary]`. */
function bin(sample, length, k, part, sign) {
  let sum = 0;
  for (let j = 0; j < length; j++) {
    const [a, b] = sample(j);
    const angle = (sign * 2 * Math.PI * ((j * k) % length)) / length;
    sum += part === 0 ? a * Math.cos(angle) - b * Math.sin(angle) : a * Math.sin(angle) + b * Math.cos(angle);
  }
  return sum;
}

function referenceDft(x, { axis, length, inverse, oneSided }) {
  const toReal = inverse && oneSided;
  const shape = x.shape.with(axis, oneSided && !inverse ? (length >> 1) + 1 : length).with(-1, toReal ? 1 : 2);
  const lines = {};
  return Dense.from(shape, (index) => {
    const first = index.with(axis, 0).with(-1, 0);
    lines[first] ??= Array.from({ length }, (_, j) => {
      const from = toReal && 2 * j > length ? length - j : j;
      const at = (part) =>
        from < x.shape[axis] && part < x.shape.at(-1) ? x.at(first.with(axis, from).with(-1, part)) : 0;
      return [at(0), from === j ? at(1) : -at(1)];
    });
    const line = lines[first];
    return bin((j) => line[j], length, index[axis], index.at(-1), inverse ? 1 : -1) / (inverse ? length : 1);
  });
}

function checkDft(device, { shape, dtype = "f32", seed = 1, where, ...options }) {
  const parts = options.oneSided ? 1 + Number(options.inverse) : 1 + (seed & 1);
  const x = sampler(device, seed)([...shape, parts], dtype, where);
  assertClose(dft(x.tensor, options), referenceDft(x.dense, options));
}

const cubic = (d) => (d <= 1 ? 1.25 * d ** 3 - 2.25 * d ** 2 + 1 : -0.75 * d ** 3 + 3.75 * d ** 2 - 6 * d + 3);

/** The `[pixel, weight]` of each tap along one axis. */
function tapsAt(coordinate, size, { mode, padding, alignCorners }) {
  const at = alignCorners ? ((coordinate + 1) * (size - 1)) / 2 : ((coordinate + 1) * size - 1) / 2;
  const inside = (i) => {
    if (i >= 0 && i < size) return i;
    if (padding === "zeros") return undefined;
    if (padding === "border" || size === 1) return i < 0 ? 0 : size - 1;
    const edge = alignCorners ? 0 : 1;
    return inside(i < 0 ? -i - edge : 2 * (size - 1) + edge - i);
  };
  if (mode === "nearest") return [[inside(Math.round(at)), 1]];
  const places = (mode === "bicubic" ? [-1, 0, 1, 2] : [0, 1]).map((i) => Math.floor(at) + i);
  return places.map((i) => [inside(i), mode === "bicubic" ? cubic(Math.abs(at - i)) : 1 - Math.abs(at - i)]);
}

onEachDevice("composite functions", (device) => {
  // They have no kernels of their own, so a GPU gets only a few cases.
  const runs = device.kind === "cpu" ? 15 : 3;

  test("einsum of one to three operands, with diagonals and broadcasting", () => {
    const term = fc.array(fc.constantFrom(..."abcD"), { maxLength: 3 });
    const terms = fc.array(term, { minLength: 1, maxLength: 3 });
    const sizes = fc.record(Object.fromEntries([..."abcD"].map((label) => [label, upTo(0, 5)])));
    const kept = fc.shuffledSubarray([..."abcD"]);
    checkProperty(device, runs, { seed, terms, sizes, kept, isInteger: fc.boolean(), where: placement }, (it) => {
      const sample = sampler(device, it.seed);
      const labels = [...new Set(it.terms.flat())];
      const output = it.kept.filter((label) => labels.includes(label));
      const hidden = labels.filter((label) => !output.includes(label));
      const repeats = (label, i) => i === 1 && label === "a" && it.terms[0].includes("a");
      const operands = it.terms.map((term, i) => {
        const shape = term.map((label) => (repeats(label, i) ? 1 : it.sizes[label]));
        const { tensor, dense } = sample(shape, "f32", it.where, (u) => Math.round(5 * u));
        return { dense, tensor: it.isInteger ? device.tensor(dense.values, { shape, dtype: "i32" }) : tensor };
      });
      const shapeOf = (some) => some.map((label) => it.sizes[label]);
      const want = Dense.from(shapeOf(output), (outer) =>
        sumOver(shapeOf(hidden), (inner) => {
          const placeOf = (label) => [...outer, ...inner][[...output, ...hidden].indexOf(label)];
          return operands.reduce((product, { dense }, i) => product * dense.at(it.terms[i].map(placeOf)), 1);
        }),
      );
      const equation = `${it.terms.map((term) => term.join(""))}->${output.join("")}`;
      assertClose(
        einsum(
          operands.map(({ tensor }) => tensor),
          equation,
        ),
        want,
        0,
      );
    });
  });

  test("einsum's ellipsis and implied result, and what it refuses", () => {
    const sample = sampler(device, 1);
    const [a, b] = [
      [2, 1, 3, 4],
      [5, 4, 2],
    ].map((shape) => sample(shape, "f32"));
    const want = Dense.from([2, 5, 2, 3], ([p, q, Z, i]) =>
      sumOver([4], ([j]) => a.dense.at([p, q, i, j]) * b.dense.at([q, j, Z])),
    );
    assertClose(einsum([a.tensor, b.tensor], "...ij, ...jZ"), want);
    for (const [equation, code, pattern] of [
      ["ijk->i->j", "INVALID_ARGUMENT", /^einsum: equation must be like/],
      ["ij", "INVALID_SHAPE", /does not fit "ij"/],
      ["iij", "INVALID_SHAPE", /"i" has the size 4/],
      ["ijk->l", "INVALID_ARGUMENT", /"l" must be in an input/],
    ])
      assertThrows(() => einsum([b.tensor], equation), code, pattern);
  });

  test("dft along any axis, cut or padded, in either direction", () => {
    const shape = fc.array(upTo(1, 7), { minLength: 1, maxLength: 3 });
    const options = { axis: fc.nat(), length: upTo(1, 12), inverse: fc.boolean(), oneSided: fc.boolean() };
    checkProperty(device, runs, { seed, shape, dtype, where: placement, ...options }, (it) =>
      checkDft(device, { ...it, axis: it.axis % it.shape.length }),
    );
  });

  test("dft of lengths that are split, and of primes", () => {
    checkDft(device, { shape: [2, 510], axis: 1, length: 513, inverse: false, oneSided: false });
    if (device.kind !== "cpu") return;
    for (const [i, length] of [521, 1024, 521, 2 * 523].entries())
      checkDft(device, { shape: [2, length - 3], axis: 1, length, inverse: i % 2 === 1, oneSided: i > 1 });
  });

  test("stft, which can be traced and frees its temporaries", () => {
    const sample = sampler(device, 2);
    const x = sample([2, 23, 1], "f32", "offset");
    const window = sample([6], "f32");
    const want = Dense.from([2, 4, 4, 2], ([row, frame, k, part]) =>
      bin((j) => [x.dense.at([row, 5 * frame + j, 0]) * window.dense.at([j]), 0], 6, k, part, -1),
    );
    const call = () => stft(x.tensor, { hop: 5, window: window.tensor });
    assertClose(trace(call).run(), want);
    const { liveBytes } = device.memory();
    call().dispose();
    assert.equal(device.memory().liveBytes, liveBytes);
  });

  test("gridSample in each mode, in one to three axes", () => {
    const sizes = fc.array(upTo(1, 5), { minLength: 1, maxLength: 3 });
    const options = fc.record({
      mode: fc.constantFrom("nearest", "bilinear", "bicubic"),
      padding: fc.constantFrom("zeros", "border", "reflection"),
      alignCorners: fc.boolean(),
    });
    checkProperty(device, runs, { seed, sizes, dtype, options, where: placement }, (it) => {
      const sample = sampler(device, it.seed);
      const channels = it.seed % 2 === 0 && it.sizes.length < 3 ? 17 : 3;
      const x = sample([2, channels, ...it.sizes], it.dtype, it.where);
      const grid = sample([2, ...it.sizes.map(() => 3), it.sizes.length], "f32", it.where, (u) => 3 * u);
      const want = Dense.from([2, channels, ...grid.dense.shape.slice(1, -1)], ([image, channel, ...point]) => {
        const taps = it.sizes.map((size, axis) =>
          tapsAt(grid.dense.at([image, ...point, it.sizes.length - 1 - axis]), size, it.options),
        );
        return sumOver(
          taps.map(({ length }) => length),
          (choice) => {
            const chosen = choice.map((tap, axis) => taps[axis][tap]);
            const pixel = chosen.map(([place]) => place);
            if (pixel.includes(undefined)) return 0;
            return chosen.reduce((value, [, weight]) => value * weight, x.dense.at([image, channel, ...pixel]));
          },
        );
      });
      assertClose(gridSample(x.tensor, grid.tensor, it.options), want);
    });
  });

  test("nonMaxSuppression: a dropped box drops no other, and each option counts", async () => {
    const boxes = device.tensor([0, 0, 4, 1, 5, 1, 1, 0, 2, 0, 6, 1, 9, 9, 9, 9], { shape: [4, 4] });
    const scores = device.tensor([0.9, 0.8, 0.3, 0.9], { shape: [4] });
    const kept = async (options) => [...(await nonMaxSuppression(boxes, scores, { iouThreshold: 0.5, ...options }))];
    assert.deepEqual(await kept({}), [0, 3, 2]);
    assert.deepEqual(await kept({ iouThreshold: 0.6 }), [0, 3, 1, 2]);
    assert.deepEqual(await kept({ scoreThreshold: 0.3 }), [0, 3]);
    assert.deepEqual(await kept({ limit: 1 }), [0]);
  });
});
