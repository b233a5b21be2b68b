// Random programs with more live values than there are registers, against the same arithmetic in JavaScript.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import koffi from "koffi";
import { openDevice } from "warpsmith";
import { elementType, input, output, range, u32 } from "warpsmith/kernel";
import { addressOf, install } from "#internal/backends";
import {
  allocate,
  HostInt,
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
import { hostOf } from "#internal/engines";
import { operator } from "#internal/runtime";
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

function runOnHost(device, dtype, values, body) {
  const x = device.tensor(values, { shape: [values.length], dtype });
  const run = operator(`program${programs++}`, ["x"], (planner, view) => {
    const params = { x: input(elementType(dtype)), y: output(elementType(dtype)), rounds: u32 };
    const y = planner.result(view, undefined);
    planner.launchHost(
      hostKernel({ name: "program", target: hostOf(planner.hardware).target, precision: dtype, params }, body),
      1,
      { x: view, y, rounds: 2 },
    );
    return y;
  });
  return [...run(x).readSync()].map((value) => value + 0);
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
