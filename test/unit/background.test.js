// Work in the background: its order with other calls, its errors, and the end of its thread or its device.
import assert from "node:assert/strict";
import { once } from "node:events";
import { after, describe, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { add, embedding, jit, linear, openDevice } from "warpsmith";
import { inBackground, prepareBackground, uninterrupted } from "#internal/runtime";
import { onEachDevice } from "../support/devices.js";
import { runModule } from "../support/process.js";
import { entry } from "../support/ptx.js";
import { assertRejects, assertThrows } from "../support/tensors.js";

const storagesOf = (tensors) => tensors.map(({ storage }) => storage);
const run = (device, work, { reads = [], writes = [], signal } = {}) =>
  inBackground(device, work, { reads: storagesOf(reads), writes: storagesOf(writes), signal });
const filled = (device, value) => device.tensor([value, value], { shape: [2] });
const idsOf = (device, ...ids) => device.tensor(ids, { shape: [ids.length], dtype: "i32" });
const first = (tensor) => tensor.readSync()[0];
const double = (x) => add(x, x, { out: x });

/** Keeps lists from the leader until `release`, or until the calling thread has to wait for one, which it notes. */
function hold({ backend: { pool, background } }) {
  const { queue } = background;
  const lists = [];
  const held = {
    hasBlocked: false,
    release() {
      delete pool.send;
      delete queue.waitFor;
      for (const list of lists.splice(0)) pool.send(list);
    },
  };
  pool.send = (list) => lists.push(list);
  queue.waitFor = (number) => {
    if (number <= queue.finished) return;
    held.hasBlocked = true;
    held.release();
    queue.waitFor(number);
  };
  return held;
}

onEachDevice("background work", (device) => {
  const table = device.tensor([1, 2, 3, 4], { shape: [2, 2] });

  test("runs keep their order with eager calls, reads and writes", async () => {
    const x = filled(device, 1);
    const twice = () => run(device, () => double(x), { writes: [x] }).done;
    const runs = [twice()];
    const early = x.read();
    runs.push(twice());
    double(x);
    runs.push(twice());
    assert.equal(first(x), 16);
    const sum = run(device, () => add(x, add(x, filled(device, 1))), { reads: [x] });
    x.write([0, 0]);
    await Promise.all([...runs, sum.done]);
    assert.deepEqual([(await early)[0], first(sum.result), first(x)], [2, 33, 0]);
  });

  test("a range check fails its own run, and no neighbour or read", async () => {
    const lookUp = (id) => run(device, () => embedding(table, idsOf(device, id)), { reads: [table] });
    const [before, bad, after, worse] = [0, 7, 1, 9].map(lookUp);
    const unrelated = table.read();
    await assertRejects(bad.done, "INVALID_ARGUMENT", /^embedding: .*7/);
    await assertRejects(worse.done, "INVALID_ARGUMENT", /^embedding: .*9/);
    await Promise.all([before.done, after.done, unrelated, device.synchronize()]);
    assert.deepEqual([first(before.result), first(after.result)], [1, 3]);
  });

  test("an earlier call's range check stays for the next read", { skip: device.kind === "cpu" }, async () => {
    embedding(table, idsOf(device, 5));
    await run(device, () => embedding(table, idsOf(device, 1))).done;
    await assertRejects(table.read(), "INVALID_ARGUMENT", /an earlier call failed: embedding: .*5/);
  });

  test("an abort rejects with its reason, and a run inside a run is part of it", async () => {
    const controller = new AbortController();
    const x = filled(device, 1);
    const { result: inner, done } = run(device, () => run(device, () => add(x, x)), { signal: controller.signal });
    controller.abort("enough");
    for (const it of [done, inner.done]) await assert.rejects(it, (reason) => reason === "enough");
    await device.synchronize();
  });

  test("record and profile see the launches", async () => {
    const x = filled(device, 1);
    const twice = () => run(device, () => double(double(x)), { writes: [x] }).done;
    assert.equal((await device.record(twice)).length, 2);
    assert.equal((await device.profile(twice))[0].launches, 2);
    assert.equal(first(x), 16);
  });

  if (device.kind !== "cpu") return;

  test("only what touches a pending run's memory waits for it", async () => {
    const x = filled(device, 1);
    const finished = run(device, () => add(x, x), { reads: [x] });
    await finished.done;
    const held = hold(device);
    const { result, done } = run(device, () => add(x, filled(device, 4)), { reads: [x] });
    const waits = [done, result.read(), device.synchronize()];
    let settled = 0;
    for (const it of waits) it.then(() => settled++);
    assert.deepEqual([first(filled(device, 3)), first(device.zeros({ shape: [1] })), first(x)], [3, 0, 1]);
    assert.equal((await finished.result.read())[0], 2);
    await setImmediate();
    assert.deepEqual([settled, held.hasBlocked], [0, false]);
    x.write([9, 9]);
    assert.deepEqual([held.hasBlocked, (await waits[1])[0]], [true, 5]);
  });

  test("a compiled function folds its constants behind a pending run, even if it is aborted", async () => {
    const x = filled(device, 1);
    const compiled = jit((y) => add(y, add(x, x)));
    const controller = new AbortController();
    const held = hold(device);
    run(device, () => add(x, x), { reads: [x] });
    const runs = [controller.signal, undefined].map((signal) => compiled.runAsync([x], { signal }));
    controller.abort("stop");
    await assert.rejects(runs[0], (reason) => reason === "stop");
    assert.equal(held.hasBlocked, false);
    held.release();
    assert.equal(first(await runs[1]), 3);
    compiled.dispose();
  });

  test("freed memory serves later steps, and the host only when they are done", async () => {
    const blocks = device.backend.allocator.insideHeap;
    const x = filled(device, 1);
    const before = blocks.size;
    const held = hold(device);
    const runs = Array.from({ length: 10 }, (_, i) =>
      run(device, () => device.scope(() => add(x, add(x, filled(device, i)))), { reads: [x] }),
    );
    const bystanders = [filled(device, -1), filled(device, -1)];
    const added = blocks.size - before;
    held.release();
    // Without reuse each run would take three.
    assert.ok(added < 20);
    await device.synchronize();
    const results = [...runs.map(({ result }) => result), ...bystanders];
    assert.deepEqual(results.map(first), [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, -1, -1]);
    for (const result of results) result.dispose();
    assert.equal(blocks.size, before);
  });

  test("an abort, a failed check and a throw spare uninterrupted steps", async () => {
    const [skipped, kept] = [filled(device, 1), filled(device, 1)];
    const both = () => [double(skipped), uninterrupted(device, () => double(kept))];
    const writes = [skipped, kept];
    const controller = new AbortController();
    const held = hold(device);
    const { done } = run(device, both, { writes, signal: controller.signal });
    controller.abort();
    await assert.rejects(done, { name: "AbortError" });
    held.release();
    const failing = run(device, () => [embedding(table, idsOf(device, 2)), both()], { writes });
    await assertRejects(failing.done, "INVALID_ARGUMENT", /embedding/);
    assert.throws(
      () => run(device, () => [both(), assert.fail("mine")], { writes, signal: controller.signal }),
      /mine/,
    );
    assert.deepEqual(writes.map(first), [1, 8]);
  });

  test("weights that an aborted run packed serve later calls, with the same bits", async () => {
    const waves = (shape) =>
      device.tensor(
        Array.from({ length: shape[0] * shape[1] }, (_, i) => Math.sin(i)),
        { shape },
      );
    const [x, weight, twin] = [waves([48, 96]), waves([80, 96]), waves([80, 96])];
    await assert.rejects(run(device, () => linear(x, weight), { signal: AbortSignal.abort() }).done);
    const { result } = run(device, () => linear(x, weight));
    assert.deepEqual(await result.read(), linear(x, twin).readSync());
  });

  test("a read in the middle of a run sees its steps, or its failed check", async () => {
    const x = filled(device, 1);
    const { result, done } = run(device, () => [first(double(x)), double(x).read(), double(x)], { writes: [x] });
    await done;
    assert.deepEqual([result[0], (await result[1])[0], first(x)], [2, 4, 8]);
    const lookUp = () => embedding(table, idsOf(device, 2));
    assertThrows(() => run(device, () => lookUp().peek()), "INVALID_ARGUMENT", /embedding/);
    assertThrows(() => run(device, () => uninterrupted(device, lookUp)), "INVALID_ARGUMENT", /embedding/);
    await run(device, () => embedding(table, idsOf(device, 0))).done;
  });

  test("a PTX kernel runs in its turn", async () => {
    const setOne = device.loadPtx(entry("st.global.u32 [%rd1], 0x3f800000;")).kernel("test");
    const x = filled(device, 3);
    await run(device, () => [double(x), setOne.launch({ grid: 1, block: 1 }, [x]), double(x)], { writes: [x] }).done;
    assert.deepEqual([...x.readSync()], [2, 12]);
  });
});

describe("the background thread", () => {
  const devices = [];
  const open = () => devices[devices.push(openDevice("cpu", { threads: 1 })) - 1];
  after(() => {
    for (const device of devices) device.dispose();
  });

  test("an abort stops a launch between its chunks", () => {
    const device = open();
    const { pool, background } = device.backend;
    const { queue } = background;
    const batch = queue.open();
    const chunks = [];
    pool.kernelOf = () => (_params, _scratch, chunk) => chunks.push(chunk) === 3 && queue.cancel(batch);
    batch.list.launch({ kernel: 0, chunks: 100, scratch: 0, scratchStride: 0 }, new Uint8Array(4));
    queue.performHere(batch);
    assert.deepEqual(chunks, [0, 1, 2]);
  });

  test("disposing of the device rejects what is pending", async () => {
    const device = open();
    const x = filled(device, 1);
    hold(device);
    const pending = [run(device, () => double(x), { writes: [x] }).done, x.read()];
    device.dispose();
    for (const it of pending) await assertRejects(it, "DISPOSED", /disposed/);
  });

  for (const isBlocked of [false, true])
    test(`its end fails the pending runs, seen from ${isBlocked ? "a blocking read" : "the event loop"}`, async () => {
      const device = open();
      const [skipped, kept] = [filled(device, 1), filled(device, 1)];
      const writes = [skipped, kept];
      const both = () => run(device, () => [double(skipped), uninterrupted(device, () => double(kept))], { writes });
      await both().done;
      device.backend.pool.send = () => device.backend.pool.leader.worker.terminate();
      const { done } = both();
      if (isBlocked) first(kept);
      await assertRejects(done, "KERNEL_FAULT", /background thread has ended/);
      await both().done;
      assert.deepEqual([...writes.map(first), device.info.workerError], [4, 8, "the background thread has ended"]);
    });

  test("if it cannot start, runs are done on the calling thread", async () => {
    const device = open();
    device.backend.pool.group.entry = "missing";
    prepareBackground(device);
    const failed = once(device.backend.pool.leader.worker, "error");
    const x = filled(device, 1);
    await Promise.all([run(device, () => double(x), { writes: [x] }).done, failed]);
    assert.equal(first(x), 2);
    assert.match(device.info.workerError, /missing/);
  });

  test("it keeps the process alive only while a run is pending", () => {
    const source = `import { add, openDevice } from "warpsmith"; import { inBackground } from "#internal/runtime";
      const device = openDevice("cpu", { threads: 1 });
      const x = device.tensor([2], { shape: [1] });
      const { result, done } = inBackground(device, () => add(x, x), { reads: [], writes: [] });
      done.then(() => console.log(result.readSync()[0]));`;
    assert.equal(runModule(source), "4");
  });
});
