import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { argmax, sample } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

/** The first word of Philox4x32-10, as a share of 2³². */
function uniform(seedValue, row, draw) {
  const word = (value) => value & 0xffffffffn;
  let [a, b, c, d, low, high] = [draw, row, 0, 0, seedValue % 2 ** 32, Math.floor(seedValue / 2 ** 32)].map(BigInt);
  for (let round = 0; round < 10; round++) {
    const first = a * 0xd2511f53n;
    const second = c * 0xcd9e8d57n;
    [a, b, c, d] = [(second >> 32n) ^ b ^ low, word(second), (first >> 32n) ^ d ^ high, word(first)];
    [low, high] = [word(low + 0x9e3779b9n), word(high + 0xbb67ae85n)];
  }
  return Number(a) / 2 ** 32;
}

/** The probabilities after temperature, top-k and top-p, by sorting. */
function distribution(logits, { temperature = 1, topK = Infinity, topP = 1 }) {
  const sorted = logits.toSorted((a, b) => b - a);
  const above = (least) => {
    const odds = logits.map((logit) => (logit >= least ? Math.exp((logit - sorted[0]) / temperature) : 0));
    const total = odds.reduce((a, b) => a + b);
    return { total, shares: odds.map((it) => it / total) };
  };
  const kth = sorted[Math.min(topK, sorted.length) - 1];
  let left = topP * above(kth).total;
  const nucleus = sorted.find((logit) => {
    left -= Math.exp((logit - sorted[0]) / temperature);
    return left <= 0;
  });
  return above(Math.max(kth, nucleus ?? kth)).shares;
}

function assertDrawn(token, shares, at) {
  const before = shares.slice(0, token).reduce((a, b) => a + b, 0);
  assert.ok(shares[token] > 0, `token ${token} should have been cut`);
  assert.ok(before - 1e-5 <= at && at <= before + shares[token] + 1e-5, `token ${token} does not cover ${at}`);
}

test("the reference generator gives Random123's known answer", () => {
  assert.equal(uniform(0, 0, 0) * 2 ** 32, 0x6627e8d5);
});

onMostDevices("argmax and sample", (device) => {
  test("argmax along any axis of any view, with ties to the first", () => {
    const shape = fc.oneof(fc.array(size(12), { minLength: 1, maxLength: 4 }), fc.tuple(size(3), size(3000)));
    checkProperty(device, 6, { seed, shape, dtype: realDType, axis: fc.nat(), x: placement }, (it) => {
      const x = sampler(device, it.seed)(it.shape, it.dtype, it.x, (u) => Math.round(30 * u) - 15);
      const axis = it.axis % it.shape.length;
      const want = Dense.from(it.shape.toSpliced(axis, 1), (index) => {
        const row = Array.from({ length: it.shape[axis] }, (_, i) => x.dense.at(index.toSpliced(axis, 0, i)));
        return row.indexOf(Math.max(...row));
      });
      assertClose(argmax(x.tensor, { axis }), want, 0);
    });
  });

  test("argmax with NaN, infinities, both zeros and differences that only f64 holds", () => {
    const row = (fill, changes) => Object.assign(new Array(19).fill(fill), changes);
    const rows = [
      row(1, { 3: Infinity, 9: NaN, 17: NaN, 10: NaN }),
      row(-Infinity),
      row(-1, { 2: -0, 5: 0 }),
      row(1, { 18: 1 + 1e-12 }),
    ];
    const of = (dtype) => [...argmax(device.tensor(rows.flat(), { shape: [4, 19], dtype })).readSync()];
    assert.deepEqual(
      [of("f32"), of("f64")],
      [
        [9, 0, 2, 0],
        [9, 0, 2, 18],
      ],
    );
  });

  test("each draw is the one that its seed, row and counter name", () => {
    const arbitraries = {
      seed,
      key: fc.maxSafeNat(),
      rows: size(3),
      vocabulary: fc.oneof(size(40), size(1500)),
      dtype: realDType,
      where: placement,
      temperature: maybe(fc.constantFrom(0.3, 2.5)),
      topK: maybe(size(50)),
      topP: maybe(fc.constantFrom(0, 0.31, 0.93)),
    };
    checkProperty(device, device.kind === "cpu" ? 4 : 1, arbitraries, (it) => {
      const { rows, vocabulary, temperature, topK, topP } = it;
      const logits = sampler(device, it.seed)([rows, vocabulary], it.dtype, it.where, (u) => 4 * u - 3);
      const counter = device.tensor(new Array(rows).fill(41), { shape: [rows], dtype: "u32" });
      for (const draw of [41, 42]) {
        const tokens = sample(logits.tensor, { temperature, topK, topP, seed: it.key, counter }).readSync();
        for (const [row, token] of tokens.entries()) {
          const values = Array.from(logits.dense.values.subarray(row * vocabulary, (row + 1) * vocabulary));
          assertDrawn(token, distribution(values, it), uniform(it.key, row, draw));
        }
      }
      assert.deepEqual([...counter.readSync()], new Array(rows).fill(43));
    });
  });

  test("a long row, where top-k and top-p both cut", () => {
    const logits = sampler(device, 5)([8200], "bf16", "contiguous", (u) => 9 * u);
    const options = { topK: 700, topP: 0.6 };
    const [token] = sample(logits.tensor, options).readSync();
    assertDrawn(token, distribution(Array.from(logits.dense.values), options), uniform(0, 0, 0));
  });

  test("NaN and −∞ are never drawn, +∞ always, and temperature 0 takes the largest", () => {
    const rows = [
      [NaN, -Infinity, -900, NaN],
      [3, Infinity, 1e30, 0],
    ];
    const logits = device.tensor(rows.flat(), { shape: [2, 4] });
    for (const options of [{}, { topK: 3, topP: 0.5, temperature: 1e-60 }])
      assert.deepEqual([...sample(logits, options).readSync()], [2, 1]);
    const out = device.zeros({ shape: [2], dtype: "i32" });
    sample(device.tensor([0, 0.01, 0], { shape: [1, 3] }), { temperature: 0, out: out.slice(0, 1) });
    assert.deepEqual([...out.readSync()], [0, 1]);
  });

  test("f64 logits may lie past the range of f32, or differ only in digits that it lacks", () => {
    const draws = (row, options) => {
      const logits = device.tensor(new Array(24).fill(row).flat(), { shape: [24, row.length], dtype: "f64" });
      return [...sample(logits, options).readSync()];
    };
    const expected = draws([0, 1, 3]);
    assert.ok(new Set(expected).size > 1);
    assert.deepEqual(draws([1e15, 1e15 + 1, 1e15 + 3]), expected);
    for (const [row, options] of [
      [[1e39, 2e39, Number.NaN]],
      [[-2e39, -1e39, -Infinity]],
      [[1e300, Infinity, 0]],
      [[1, 1 + 2 ** -40, 0], { topK: 1 }],
    ])
      assert.deepEqual(new Set(draws(row, options)), new Set([1]));
    assertThrows(() => draws([-Infinity, Number.NaN]), "INVALID_ARGUMENT", /no token to draw/);
  });

  test("bad arguments are refused", () => {
    const logits = device.zeros({ shape: [2, 5] });
    assertThrows(() => argmax(logits.slice(1, 0, 0)), "INVALID_SHAPE", /^argmax: x has nothing to pick from/);
    assertThrows(() => argmax(logits, { out: device.zeros({ shape: [2] }) }), "INVALID_ARGUMENT", /out is f32/);
    assertThrows(() => sample(logits, { temperature: -1 }), "INVALID_ARGUMENT", /^sample: temperature/);
    assertThrows(() => sample(logits, { topK: 0 }), "INVALID_ARGUMENT", /topK/);
    assertThrows(() => sample(logits, { topP: 1.5 }), "INVALID_ARGUMENT", /topP must be from 0 to 1/);
    assertThrows(() => sample(logits, { seed: 0.5 }), "INVALID_ARGUMENT", /seed/);
    const counter = device.zeros({ shape: [1], dtype: "u32" });
    assertThrows(() => sample(logits, { counter }), "INVALID_SHAPE", /counter must be \[2\]/);
    assert.deepEqual(sample(logits.slice(0, 0, 0)).shape, [0]);
  });
});
