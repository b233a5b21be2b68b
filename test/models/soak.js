// 100,000 mixed calls, with ever new shapes, options and formulas, and some that fail, leave nothing growing.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { add, formula, map, matmul, openDevice, rmsNorm, softmax } from "warpsmith";
import { installTestDriver } from "../driver/index.js";
import "../support/no-tuning.js";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");
const driver = installTestDriver();
const CALLS_PER_STEP = 10;
const markers = new FinalizationRegistry((marker) => {
  marker.isReached = true;
});

/**
 * Returns once the garbage has been collected and its finalizers have run, however long that takes. V8 serves the
 * registries in the order in which they got work, so a marker that dies in a later collection comes last.
 */
async function finalizeGarbage() {
  collect();
  const marker = { isReached: false };
  markers.register({}, marker);
  collect();
  while (!marker.isReached) await setImmediate();
}

function step(device, i) {
  const x = device.zeros({ shape: [1 + (i % 3), 1 + (i % 61)] });
  const turned = x.permute([1, 0]);
  add(x, i);
  softmax(x);
  rmsNorm(x, { eps: 1 / (1 + i) });
  matmul(x, turned, { alpha: i });
  assert.throws(() => add(x, x, { [`option${i}`]: 1 }), { code: "INVALID_ARGUMENT" });
  const graph = device.capture(() => add(x, x));
  graph.replay();
  graph.dispose();
  const constant = i - (i % 3);
  const shifted = formula((value) => value.add(constant));
  assert.equal(map([x], shifted).readSync()[0], constant);
}

/** Gives the most that each measure came to in each half of the run. */
async function soak(device, calls, measures) {
  const steps = calls / CALLS_PER_STEP;
  const halves = [{}, {}];
  for (let i = 0; i < steps; i++) {
    device.scope(() => step(device, i));
    if (i % 250 !== 249) continue;
    // What a finalizer lets go of is garbage for the next pass.
    for (let pass = 0; pass < 2; pass++) await finalizeGarbage();
    const half = halves[Math.floor((2 * i) / steps)];
    for (const [name, value] of Object.entries(measures())) half[name] = Math.max(half[name] ?? 0, value);
  }
  device.dispose();
  return halves;
}

function assertLevel(t, [first, second]) {
  t.diagnostic(JSON.stringify([first, second]));
  for (const name in first)
    assert.ok(second[name] <= 1.2 * first[name], `${name}: ${first[name]}, then ${second[name]}`);
}

test("on the CPU", async (t) => {
  const device = openDevice("cpu", { threads: 2 });
  const { allocator, pool } = device.backend;
  const measures = () => ({
    heap: process.memoryUsage().heapUsed,
    memory: allocator.heap.used,
    kernels: pool.kernels.size,
    resident: process.memoryUsage.rss(),
  });
  assertLevel(t, await soak(device, 100_000, measures));
});

// The test driver emulates each launch, and keeps every module in this heap: so fewer calls, and only its handles count.
test("on the test driver", { skip: driver.skip }, async (t) => {
  assertLevel(t, await soak(openDevice("cuda"), 40_000, () => ({ handles: driver.liveObjects() })));
  assert.deepEqual([driver.liveObjects(), driver.misuse()], [0, ""]);
});
