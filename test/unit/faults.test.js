// What happens when memory runs out, a thread or a process dies, or kernels keep coming.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { add, openDevice } from "warpsmith";
import { Pool, sharedHeap } from "#internal/backends";
import { RecentMap } from "#internal/core";
import { buildTestDriver } from "../driver/build.js";
import { guardedDevice, whyNotGuarded } from "../support/guarded.js";
import { runModule, temporaryFolder } from "../support/process.js";
import { entry } from "../support/ptx.js";
import { assertThrows } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

test("the CPU names its largest tensors when it runs out of memory", () => {
  for (const emitter of ["auto", "wasm"]) {
    const device = openDevice("cpu", { threads: 1, emitter });
    const x = device.zeros({ shape: [256, 1024] });
    for (let i = 0; i < 3; i++) add(x, x);
    device.empty({ shape: [2 ** 20], dtype: "f16" });
    device.empty({ shape: [2 ** 23] }).dispose();
    const listed = /live tensors.*\n +4 MiB in 4 × f32\[256, 1024\]\n +2 MiB in 1 × f16\[1048576\]/;
    assertThrows(() => device.empty({ shape: [2 ** 46] }), "OUT_OF_MEMORY", listed);
    device.dispose();
  }
});

/** `main(params, scratch, chunk)` adds one to the word at `params`, and then spins while the word at `scratch` is set. */
function spinner() {
  const section = (id, ...bytes) => [id, bytes.length, ...bytes];
  const name = (text) => [text.length, ...Buffer.from(text)];
  const I32 = 0x7f;
  const GET = 0x20;
  const CONST = 0x41;
  const DROP = 0x1a;
  const LOOP = 0x03;
  const BRANCH_IF = 0x0d;
  const END = 0x0b;
  const atomic = (opcode) => [0xfe, opcode, 2, 0];
  const body = [
    0,
    GET,
    0,
    CONST,
    1,
    ...atomic(0x1e),
    DROP,
    LOOP,
    0x40,
    GET,
    1,
    ...atomic(0x10),
    BRANCH_IF,
    0,
    END,
    END,
  ];
  return new WebAssembly.Module(
    Uint8Array.from([
      ...Buffer.from("\0asm\x01\0\0\0"),
      ...section(1, 1, 0x60, 3, I32, I32, I32, 0),
      ...section(2, 1, ...name("env"), ...name("memory"), 2, 3, 1, 0x80, 0x80, 4),
      ...section(3, 1, 0),
      ...section(7, 1, ...name("main"), 0, 0),
      ...section(10, 1, body.length, ...body),
    ]),
  );
}

test("a worker that dies in a launch is an error, and the pool goes on without it", () => {
  const heap = sharedHeap();
  const params = heap.allocate(12);
  const words = new Int32Array(heap.arena.buffer(), params, 3);
  const pool = new Pool(heap.arena.wasmMemory(), 2);
  const kernel = spinner();
  const job = { kernel: pool.add(kernel, kernel), chunks: 2, params, scratch: params + 4, scratchStride: 4 };
  words.set([0, 0, 1]);
  // This thread's chunk waits until the worker spins in the other one, and then ends it.
  const { kernelOf } = pool;
  pool.kernelOf = () => () => {
    while (Atomics.load(words, 0) === 0) Atomics.wait(words, 0, 0, 5);
    pool.workers[0].worker.terminate();
  };
  assert.match(pool.run(job), /a worker thread ended/);
  pool.kernelOf = kernelOf;
  assert.deepEqual([pool.run(job), words[0], pool.workerError], [undefined, 3, "a worker thread has ended"]);
  pool.dispose();
});

test("a process that is killed while it saves leaves the old file whole", () => {
  const path = join(temporaryFolder(), "model.safetensors");
  writeFileSync(path, "the old file");
  const input = `import { openDevice } from "warpsmith"; import { saveSafetensors } from "warpsmith/io";
    const device = openDevice("cpu");
    const [a, b] = [device.zeros({ shape: [9] }), device.zeros({ shape: [9] })];
    b.readBytes = () => process.kill(process.pid, "SIGKILL");
    await saveSafetensors(${JSON.stringify(path)}, { a, b });`;
  const { status, stderr } = spawnSync(process.execPath, ["--input-type=module"], {
    input,
    cwd: ROOT,
    encoding: "utf8",
  });
  assert.deepEqual([status === 0, stderr, readFileSync(path, "utf8")], [false, "", "the old file"]);
});

test("the guarded device catches a step to either side of a tensor", { skip: whyNotGuarded }, () => {
  for (const offset of [-4, 12]) {
    const device = guardedDevice({ threads: 1 });
    const stray = device.loadPtx(entry(`st.global.u32 [%rd1+${offset}], 1;`)).kernel("test");
    const caught = new Set();
    for (let i = 0; i < 12; i++) {
      const run = () => device.scope(() => stray.launch({ grid: 1, block: 1 }, [device.zeros({ shape: [3] })]));
      assert.throws(run, (error) => Boolean(caught.add(error.code)));
    }
    assert.deepEqual([...caught].sort(), ["ERR_ASSERTION", "KERNEL_FAULT"]);
    device.dispose();
  }
});

test("a map of recent keys keeps what is in use, and drops the rest", () => {
  const recent = new RecentMap(4);
  for (let i = 0; i < 100; i++) {
    recent.set(i, `${i}`);
    assert.equal(recent.get(0), "0");
  }
  assert.deepEqual([recent.get(99), recent.get(90)], ["99", undefined]);
});

test("a GPU unloads the modules that nothing can launch, and keeps the others", { skip: buildTestDriver() }, () => {
  const source = `import { openDevice } from "warpsmith"; import { installTestDriver } from "./test/driver/index.js";
    import { setTimeout } from "node:timers/promises";
    const [driver, device] = [installTestDriver(), openDevice("cuda")];
    const x = device.zeros({ shape: [1], dtype: "u32" });
    const launch = () => device.loadPtx(${JSON.stringify(entry("red.global.add.u32 [%rd1], 1;"))}).kernel("test").launch({ grid: 1, block: 1 }, [x]);
    const graph = device.capture(launch);
    await x.read();
    const before = driver.liveObjects();
    for (let i = 0; i < 40; i++) launch();
    const loaded = driver.liveObjects() - before;
    for (let i = 0; i < 100 && driver.liveObjects() > before; i++) await setTimeout(1).then(() => gc());
    graph.replay();
    const [count] = await x.read();
    device.dispose();
    console.log(loaded, count, driver.liveObjects(), driver.misuse());`;
  assert.equal(runModule(source, { NODE_OPTIONS: "--expose-gc" }), "40 41 0");
});
