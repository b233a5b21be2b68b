// Random programs with more live values than there are registers, against the same arithmetic in JavaScript.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import koffi from "koffi";
import { openDevice } from "warpsmith";
import { elementType, i64, input, output, range, u32 } from "warpsmith/kernel";
import { addressOf, install } from "#internal/backends";
import {
  allocate,
  HostInt,
  HostWords,
  hostKernel,
  IntVariable,
  loop,
  queryStub,
  scratch,
  sumEach,
  sweep,
  transpose,
  VectorVariable,
  when,
  withWindowsEntry,
} from "#internal/compiler";
import { hostNoise, hostOf } from "#internal/engines";
import { defineOperator } from "#internal/runtime";
import { EMITTERS, whyNotEmitter } from "../support/emitters.js";
import { addRedZones } from "../support/red-zones.js";
import "../support/no-tuning.js";

const LIVE = 40;
const LENGTH = 19;
const index = fc.nat(LIVE - 1);
let programs = 0;

// Small integers throughout, so that fused and unfused arithmetic agree.
const VECTOR_STEPS = [
  [(a, b, c) => a.fma(b, c), (a, b, c) => a * b + c],
  [(a) => a.fma(2, -3), (a) => 2 * a - 3],
  [(a, b) => a.sub(b).abs(), (a, b) => Math.abs(a - b)],
  [(a, b, c) => a.lt(b).select(c, a), (a, b, c) => (a < b ? c : a)],
  [(a, b) => a.eq(b).select(4, -5), (a, b) => (a === b ? 4 : -5)],
  [(a, b) => a.mul(a).sqrt().add(b.div(2).mul(2).round()), (a, b) => Math.abs(a) + b],
];
const INT_STEPS = [
  [(a, b) => a.add(b), (a, b) => a + b],
  [(a, b) => a.mul(b).mul(3), (a, b) => 3 * a * b],
  [(a, b) => a.sub(b).max(0), (a, b) => Math.max(a - b, 0)],
  [(a, b) => HostInt.of(900).div(b.add(1)).min(a), (a, b) => Math.min(Math.floor(900 / (b + 1)), a)],
  [(a, b) => a.mul(8).div(4).add(b.rem(4)), (a, b) => 2 * a + (b % 4)],
];

// Each step is the same on lanes and on BigInts, which the caller wraps. A count is unsigned.
const countOf = (b, bits) => (b < 0n || b > bits ? BigInt(bits) : b);
const WORD_STEPS = [
  ...Object.entries({
    add: (a, b) => a + b,
    sub: (a, b) => a - b,
    mul: (a, b) => a * b,
    min: (a, b) => (a < b ? a : b),
    max: (a, b) => (a > b ? a : b),
    and: (a, b) => a & b,
    or: (a, b) => a | b,
    xor: (a, b) => a ^ b,
    not: (a) => ~a,
    neg: (a) => -a,
    abs: (a) => (a < 0n ? -a : a),
    eq: (a, b) => -BigInt(a === b),
    ne: (a, b) => -BigInt(a !== b),
    lt: (a, b) => -BigInt(a < b),
    le: (a, b) => -BigInt(a <= b),
    gt: (a, b) => -BigInt(a > b),
    ge: (a, b) => -BigInt(a >= b),
    below: (a, b, bits) => -BigInt(BigInt.asUintN(bits, a) < BigInt.asUintN(bits, b)),
    shl: (a, b, bits) => a << countOf(b, bits),
    shr: (a, b, bits) => BigInt.asUintN(bits, a) >> countOf(b, bits),
    sar: (a, b, bits) => a >> countOf(b, bits),
  }).map(([name, reference]) => [(a, b) => a[name](b), reference]),
  [(a, b) => a.div(b.eq(0).select(7, b)), (a, b) => a / (b || 7n)],
  [(a, b) => a.shl(5).xor(b.sar(9)).mul(-3), (a, b) => -3n * ((a << 5n) ^ (b >> 9n))],
];

const WIDTHS = { bool: 8, u8: 8, i8: 8, u32: 32, i32: 32, i64: 64 };
const wrap = (dtype, value) =>
  dtype === "bool" ? BigInt(value !== 0n) : BigInt[dtype[0] === "i" ? "asIntN" : "asUintN"](WIDTHS[dtype], value);

/** Numbers beside the powers of two where something changes, and some without a pattern. */
function edgesOf(bits) {
  const near = [0, 5, 6, 7, 8, 24, 31, 32, 53, 63].flatMap((bit) => [-1n, 0n, 1n].map((by) => 2n ** BigInt(bit) + by));
  const mixed = range(12).map(
    (i) => BigInt.asIntN(bits, 0x9e3779b97f4a7c15n * BigInt(i + 1)) >> BigInt((i * bits) >> 4),
  );
  return [...new Set([...near, ...mixed].flatMap((it) => [it, -it]).map((it) => BigInt.asIntN(bits, it)))];
}

/** Runs one chunk of a kernel that reads `x` and writes `y`, which starts as zeros. */
function launch(x, y, precision, body) {
  const pointers = { x: input(elementType(x.dtype)), y: output(elementType(y.dtype)) };
  const run = defineOperator({
    name: `program${programs++}`,
    parameters: ["x", "y"],
    infer: (results, source, out) => ({ source, result: results.add(out, out) }),
    plan(planner, { source, result }) {
      const { target } = hostOf(planner.hardware);
      const params = { ...pointers, rounds: u32, large: i64 };
      const kernel = hostKernel({ name: "program", target, precision, params }, body);
      planner.launchHost(kernel, 1, { x: source, y: result, rounds: 2, large: -(2n ** 60n) - 5n });
    },
    examples: [],
  });
  return [...run(x, x.device.zeros(y)).readSync()];
}

const tensorOf = (device, dtype, values) => device.tensor(values, { shape: [values.length], dtype });

function runOnHost(device, dtype, values, body) {
  return launch(tensorOf(device, dtype, values), { shape: [values.length], dtype }, dtype, body).map((it) => it + 0);
}

for (const emitter of EMITTERS) {
  const skip = whyNotEmitter(emitter);
  const stepsOf = (table) =>
    fc.array(fc.tuple(fc.constantFrom(...table), index, index, index, index), { minLength: 30, maxLength: 60 });

  test(`${emitter}: vectors that spill`, { skip }, () => {
    const device = openDevice("cpu", { emitter });
    const values = range(LIVE * LENGTH).map((i) => ((i * 7) % 19) - 9);
    const property = fc.property(
      stepsOf(VECTOR_STEPS),
      fc.constantFrom("f32", "f64"),
      fc.boolean(),
      (steps, dtype, clampsEach) => {
        const isClamped = (i) => clampsEach || i % 2 === 0;
        const bounded = steps.filter(([step], i) => isClamped(i) || step !== VECTOR_STEPS[0] || i === 1);
        const got = runOnHost(device, dtype, values, (p) =>
          sweep(LENGTH, (at, count) => {
            const live = range(LIVE).map((i) => new VectorVariable(p.x.at(at.add(i * LENGTH)).load({ count })));
            loop(p.rounds, () => {
              for (const [i, [[step], to, ...from]] of bounded.entries()) {
                const value = step(...from.map((n) => live[n]));
                live[to].set(isClamped(i) ? value.atLeast(-9).atMost(9) : value);
              }
              for (const value of live) value.set(value.atLeast(-9).atMost(9));
            });
            for (const [i, value] of live.entries()) p.y.at(at.add(i * LENGTH)).store(value, { count });
          }),
        );
        const clamp = (value) => Math.min(Math.max(value, -9), 9) + 0;
        let want = [...values];
        for (const _ of range(2)) {
          for (const [i, [[, step], to, ...from]] of bounded.entries()) {
            for (const lane of range(LENGTH)) {
              const value = step(...from.map((n) => want[n * LENGTH + lane]));
              want[to * LENGTH + lane] = isClamped(i) ? clamp(value) : value;
            }
          }
          want = want.map(clamp);
        }
        assert.deepEqual(got, want);
      },
    );
    fc.assert(property, { seed: 1, numRuns: 30 });
  });

  test(`${emitter}: transposing, and summing the lanes of several vectors`, { skip }, () => {
    const device = openDevice("cpu", { emitter });
    for (const dtype of ["f32", "f64"]) {
      const lanes = { avx512: 16, avx2: 8, wasm: 4 }[emitter] / (dtype === "f32" ? 1 : 2);
      const got = runOnHost(device, dtype, range(lanes * (lanes + 1)), (p) => {
        const rows = range(lanes).map((row) => p.x.at(row * lanes).load());
        for (const [i, vector] of [...transpose(rows), sumEach(rows)].entries()) p.y.at(i * lanes).store(vector);
      });
      const columns = range(lanes).flatMap((column) => range(lanes).map((row) => row * lanes + column));
      const sums = range(lanes).map((row) => row * lanes * lanes + (lanes * (lanes - 1)) / 2);
      assert.deepEqual(got, [...columns, ...sums]);
    }
  });

  for (const [precision, dtype] of [
    ["f32", "i32"],
    ["f64", "i64"],
  ]) {
    const bits = WIDTHS[dtype];

    test(`${emitter}: each operation on ${dtype} lanes, with its operands in registers and in memory`, { skip }, () => {
      const edges = edgesOf(bits);
      const pairs = edges.flatMap((a) => edges.map((b) => [a, b]));
      const { length } = pairs;
      const x = tensorOf(
        openDevice("cpu", { emitter }),
        dtype,
        [0, 1].flatMap((i) => pairs.map((pair) => pair[i])),
      );
      const want = WORD_STEPS.flatMap(([, step]) => pairs.map(([a, b]) => wrap(dtype, step(a, b, bits))));
      for (const crowd of [0, LIVE]) {
        const got = launch(x, { shape: [want.length], dtype }, precision, (p) =>
          sweep(length, (at, count) => {
            const [a, b] = [0, length].map((first) => p.x.at(at.add(first)).loadWords({ count }));
            const others = range(crowd).map(() => new VectorVariable(0));
            const results = WORD_STEPS.map(([step]) => step(a, b));
            // The variables of this inner loop take all the registers.
            loop(p.rounds, () => {
              for (const other of others) other.set(other.add(1));
            });
            for (const [i, result] of results.entries()) p.y.at(at.add(i * length)).storeWords(result, { count });
          }),
        );
        const wrong = got.findIndex((value, i) => BigInt(value) !== want[i]);
        assert.equal(wrong, -1, `step ${Math.floor(wrong / length)} of ${pairs[wrong % length]} gave ${got[wrong]}`);
      }
    });

    test(`${emitter}: ${dtype} lanes and ${precision} lanes load and store every integer dtype`, { skip }, () => {
      const device = openDevice("cpu", { emitter });
      const edges = edgesOf(64).slice(0, -1);
      for (const [stored, stride] of Object.keys(WIDTHS).flatMap((it) => [undefined, 3].map((step) => [it, step]))) {
        const sweepOver = (from, to, values, move) => {
          const spread = (list, filler) => list.flatMap((it) => [it, ...(stride ? [filler, filler] : [])]);
          const x = tensorOf(device, from, spread(values, 1));
          const got = launch(x, { shape: x.shape, dtype: to }, precision, (p) =>
            sweep(values.length, (at, count) => {
              const offset = at.mul(stride ?? 1);
              move(p.x.as(from).at(offset), p.y.as(to).at(offset), { count, stride });
            }),
          );
          return (want) => assert.deepEqual(got.map(BigInt), spread(want, 0n), `${from} to ${to}, stride ${stride}`);
        };
        const asWords = (from, to, lanes) => to.storeWords(from.loadWords(lanes), lanes);
        const scratchCopy = (from, to, lanes) => to.store(from.load(lanes), lanes);
        const elements = edges.map((it) => wrap(stored, it));
        const words = edges.map((it) => wrap(dtype, it));
        sweepOver(stored, dtype, elements, asWords)(elements.map((it) => wrap(dtype, it)));
        sweepOver(dtype, stored, words, asWords)(words.map((it) => wrap(stored, it)));
        // A tensor rounds a BigInt once.
        const nearest = [...tensorOf(device, precision, elements).readSync()];
        sweepOver(stored, "f64", elements, scratchCopy)(nearest.map(BigInt));
        const inRange = nearest.filter((it) => wrap(stored, BigInt(it)) === BigInt(it));
        sweepOver("f64", stored, inRange, scratchCopy)(inRange.map(BigInt));
      }
    });
  }

  test(`${emitter}: an i64 as a scalar, and in every lane`, { skip }, () => {
    const x = tensorOf(openDevice("cpu", { emitter }), "i64", [-7n, 2n ** 32n + 1n, -(2n ** 40n)]);
    const got = launch(x, { shape: [6], dtype: "i64" }, "f64", (p) => {
      for (const i of range(3))
        p.y.at(i).storeInt(
          p.x
            .at(i)
            .loadInt()
            .min(2 ** 31 - 1)
            .max(-(2 ** 31)),
        );
      p.y.at(3).storeWords(HostWords.fromInt(p.large), { count: 1 });
      p.y.at(4).storeWords(HostWords.fromInt(p.x.loadInt().mul(2)), { count: 1 });
      p.y.at(5).storeWords(new HostWords(p.x.at(1).as("i64", "integers").splat()), { count: 1 });
    });
    assert.deepEqual(got, [-7n, 2n ** 31n - 1n, -(2n ** 31n), -(2n ** 60n) - 5n, -14n, 2n ** 32n + 1n]);
  });

  test(`${emitter}: integers that spill`, { skip }, () => {
    const device = openDevice("cpu", { emitter });
    const property = fc.property(stepsOf(INT_STEPS), (steps) => {
      const got = runOnHost(device, "f32", range(97), (p) => {
        const live = range(LIVE).map((i) => new IntVariable(i));
        loop(p.rounds, () => {
          for (const [[step], to, a, b, c] of steps)
            when(
              live[c].le(live[a]),
              () => live[to].set(step(live[a], live[b]).rem(97)),
              () => live[to].set(live[b]),
            );
        });
        p.x.prefetch();
        for (const [i, value] of live.entries()) p.y.at(i).copyFrom(p.x.at(value));
      });
      const want = range(LIVE);
      for (const [[, step], to, a, b, c] of [...steps, ...steps])
        want[to] = want[c] <= want[a] ? step(want[a], want[b]) % 97 : want[b];
      assert.deepEqual(got.slice(0, LIVE), want);
    });
    fc.assert(property, { seed: 1, numRuns: 30 });
  });
}

/** Philox4x32-10, with the key (1, 2), the counter 3 and the stream 1. */
function uniformAt(index) {
  let words = [(index >> 2n) % 2n ** 32n, index >> 34n, 3n, 1n];
  for (let round = 0n; round < 10n; round++) {
    const [first, second] = [words[0] * 0xd2511f53n, words[2] * 0xcd9e8d57n];
    words = [
      (second >> 32n) ^ words[1] ^ (1n + round * 0x9e3779b9n),
      second,
      (first >> 32n) ^ words[3] ^ (2n + round * 0xbb67ae85n),
      first,
    ].map((word) => BigInt.asUintN(32, word));
  }
  return Number(words[index % 4n] >> 8n) / 2 ** 24;
}

// No tensor in Wasm is that long.
for (const emitter of ["avx512", "avx2"]) {
  test(`${emitter}: random numbers for indices past 32 bits`, { skip: whyNotEmitter(emitter) }, () => {
    const device = openDevice("cpu", { emitter });
    const { target } = hostOf(device.backend.hardware);
    for (const first of [2n ** 32n - 21n, 2n ** 34n - 21n]) {
      for (const [step, spacing, dtype] of [
        [1, "contiguous", "f32"],
        [3, "strided", "f64"],
      ]) {
        const got = launch(tensorOf(device, "i64", [first]), { shape: [50], dtype }, dtype, (p) => {
          const [start, count, length, ...key] = [0, 3, 50, 1, 2].map(HostInt.of);
          const draw = hostNoise({ key, count, first: p.x.loadInt() }, target, dtype, true);
          const load = draw({ start, step: HostInt.of(step), spacing, length, maxLength: 50 });
          sweep(50, (at, partial) => p.y.at(at).store(load(at), { count: partial }));
        });
        assert.deepEqual(
          got,
          range(50).map((i) => uniformAt(first + BigInt(i * step))),
        );
      }
    }
  });
}

test("red zones catch a store that runs past a piece of scratch memory", () => {
  const device = openDevice("cpu");
  addRedZones(device);
  const storeInto = (count) => runOnHost(device, "f32", range(16), (p) => scratch("f32", count).store(p.x.load()));
  storeInto(16);
  assert.throws(() => storeInto(3), /wrote past a piece of its scratch memory/);
  device.dispose();
});

test("the Windows entry takes its arguments from rcx, rdx and r8", {
  skip: process.platform !== "linux" || whyNotEmitter("avx2"),
}, () => {
  // System V passes its fourth, third and fifth arguments in those registers.
  const call = (code, count) =>
    koffi.decode(BigInt(install(code)), koffi.proto("void", new Array(count).fill("uintptr_t")));
  const direct = new Uint32Array(4);
  const wrapped = new Uint32Array(4);
  call(queryStub("cpuid"), 3)(addressOf(direct), 0, 0x80000002);
  call(withWindowsEntry(queryStub("cpuid")), 5)(0, 0, 0, addressOf(wrapped), 0x80000002);
  assert.notEqual(direct[0], 0);
  assert.deepEqual(wrapped, direct);
});

test("what comes into a slow path takes no register from the usual path, however deep its loops", () => {
  const carried = { bank: "vector" };
  const hot = { bank: "vector" };
  const define = (to) => ({ op: "load", packing: "lanes", to, at: { base: "scratch", offset: 0 } });
  const use = (value) => ({ op: "store", packing: "lanes", sources: [value], at: { base: "scratch", offset: 0 } });
  const condition = { test: "lt", sources: [0, 1] };
  const looped = (...body) => [{ op: "do" }, ...body, { op: "while", ...condition }];
  const winner = (isRare) => {
    const branch = [{ op: "if", isRare, ...condition }, ...looped(...looped(use(carried))), { op: "end" }];
    const [only] = allocate([define(carried), ...looped(define(hot), use(hot)), ...branch], { vector: [0] }).keys();
    return only;
  };
  assert.equal(winner(false), carried);
  assert.equal(winner(true), hot);
});
