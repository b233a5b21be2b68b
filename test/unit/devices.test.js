import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import fc from "fast-check";
import { add, linear, lstm, matmul, openDevice, softmax } from "warpsmith";
import { kernel, output, u32 } from "warpsmith/kernel";
import { Heap } from "#internal/backends";
import { overlaps, RecentMap } from "#internal/core";
import { Choices, PlanCache } from "#internal/runtime";
import { forEachIndex } from "../support/arrays.js";
import { runModule } from "../support/process.js";
import { assertRejects, assertThrows } from "../support/tensors.js";

test('"auto" follows WARPSMITH_DEVICE, prints nothing, and lets the process end', () => {
  const source = `import { matmul, openDevice } from "warpsmith";
    const device = openDevice("auto", { threads: 2 });
    const x = device.zeros({ shape: device.kind === "cpu" ? [256, 256] : [1, 1] });
    matmul(x, x);
    console.log(device.kind, device.info.target, device.info.whyNotCuda);`;
  assert.match(
    runModule(source, { WARPSMITH_DEVICE: "", WARPSMITH_CUDA_LIBRARY: "no-such-library.so" }),
    /^cpu sm_80 no NVIDIA driver was found \(.*\)$/,
  );
  assert.equal(
    runModule(source, { WARPSMITH_DEVICE: "emulator:sm_89" }),
    'emulator sm_89 WARPSMITH_DEVICE is "emulator:sm_89"',
  );
});

test("bad names and options are refused", () => {
  assertThrows(() => openDevice("gpu"), "INVALID_ARGUMENT", /^openDevice: name must be "auto"/);
  assertThrows(() => openDevice("cpu", { threads: 0 }), "INVALID_ARGUMENT", /threads/);
  assertThrows(() => openDevice("cpu", { target: "sm_80" }), "INVALID_ARGUMENT", /unknown key "target"/);
  assertThrows(() => openDevice("emulator", { target: "sm_70" }), "INVALID_ARGUMENT", /target must be one of/);
});

test("a disposed device refuses everything", async () => {
  const device = openDevice("cpu");
  const x = device.zeros({ shape: [1] });
  add(x, x);
  device.dispose();
  device.dispose();
  for (const use of [() => add(x, x), () => x.readSync(), () => device.zeros({ shape: [1] })])
    assertThrows(use, "DISPOSED", /cpu device has been disposed/);
  await assertRejects(device.synchronize(), "DISPOSED", /synchronize/);
  x.dispose();
});

test("execute: false plans any size, and holds nothing", async () => {
  const device = openDevice("emulator", { target: "sm_90a", execute: false });
  const x = device.empty({ shape: [2 ** 17, 2 ** 17], dtype: "bf16" });
  const [launch, ...others] = await device.record(() => linear(x, x));
  assert.deepEqual([Object.keys(launch), others], [["name", "algorithm", "ptx", "grid", "block", "sharedBytes"], []]);
  assert.match(launch.ptx, /\.target sm_90a/);
  await assertRejects(x.read(), "UNSUPPORTED", /execute: false/);
});

test("record follows an async function, and nothing after a plain one", async () => {
  const device = openDevice("cpu");
  const x = device.zeros({ shape: [4] });
  const plain = device.record(() => add(x, x));
  softmax(x);
  assert.deepEqual(
    (await plain).map(({ name, ptx }) => [name, ptx]),
    [["add", undefined]],
  );
  assert.equal((await device.record(async () => softmax(await add(x, x)))).length, 2);
});

test("the plan cache tells all different arguments apart, keeps what is in use, and is bounded", () => {
  const cache = new PlanCache({ plans: 16, bytes: Infinity }, () => 1);
  let made = 0;
  const make = () => made++;
  const plan = (...args) => cache.get(make, args, []);
  const distinct = [
    [1],
    ["1"],
    [[1]],
    [[1], 2],
    [[1, 2]],
    [{ a: 1 }],
    ["a", 1],
    [{ a: { b: 1 } }],
    [{ a: {}, b: 1 }],
    [null],
    [undefined],
    [Number.NaN],
    [],
  ];
  for (let pass = 0; pass < 2; pass++)
    assert.deepEqual(
      distinct.map((args) => plan(...structuredClone(args))),
      [...distinct.keys()],
    );
  for (let i = 2; i < 100; i++) assert.deepEqual([plan(i) > 0, plan(1)], [true, 0]);
  assert.equal(plan("1"), made - 1);
});

test("the collector frees tensors and graphs that were forgotten", () => {
  const source = `import { add, openDevice } from "warpsmith"; import { setTimeout } from "node:timers/promises";
    const device = openDevice("cpu", { threads: 1 });
    const x = device.zeros({ shape: [4] });
    add(x, x).dispose();
    const held = () => device.backend.allocator.heap.used / 256;
    const before = held();
    (() => {
      for (let i = 0; i < 300; i++) add(x, x);
      device.capture(() => device.scope(() => add(add(x, x), device.empty({ shape: [4] }))));
    })();
    const forgotten = held() - before;
    for (let i = 0; i < 100 && held() > before; i++) await setTimeout(1).then(() => gc());
    console.log(forgotten, held() - before);`;
  assert.equal(runModule(source, { NODE_OPTIONS: "--expose-gc" }), "303 0");
});

test("calls that differ only in an option, or in alignment, get plans of their own", () => {
  const device = openDevice("emulator");
  const x = device.tensor([1, 2, 3, 4, 5], { shape: [1, 5] });
  assert.deepEqual(
    [1, 2, 1].map((alpha) => matmul(x, x.permute([1, 0]), { alpha }).readSync()[0]),
    [55, 110, 55],
  );
  const flat = x.reshape([5]);
  assert.deepEqual(
    [0, 1].map((start) => add(flat.slice(0, start, start + 4), flat.slice(0, 0, 4)).readSync()[3]),
    [8, 9],
  );
  const loop = {};
  loop.out = loop;
  assertThrows(() => add(x, x, loop), "INVALID_ARGUMENT", /nested too deeply/);
});

test("two views overlap exactly when they share an element", () => {
  const view = fc
    .record({
      offset: fc.nat(12),
      axes: fc.array(fc.tuple(fc.nat(4), fc.integer({ min: 1, max: 12 })), { maxLength: 3 }),
    })
    .map(({ offset, axes }) => ({
      offset,
      shape: axes.map(([size]) => size),
      strides: axes.map(([, stride]) => stride),
    }));
  const elements = ({ offset, shape, strides }) => {
    const all = [];
    forEachIndex(shape, (index) => all.push(index.reduce((sum, i, axis) => sum + i * strides[axis], offset)));
    return all;
  };
  fc.assert(
    fc.property(view, view, (a, b) => overlaps(a, b) === elements(a).some((element) => elements(b).includes(element))),
    { seed: 1, numRuns: 1000 },
  );
});

test("the CPU's heap never hands a byte out twice, and joins what is freed", () => {
  const heap = new Heap();
  const property = fc.property(fc.array(fc.tuple(fc.nat(5000), fc.nat()), { size: "medium" }), (steps) => {
    const live = [];
    for (const [bytes, pick] of steps) {
      if (pick % 3 === 0 && live.length > 0) heap.free(...live.splice(pick % live.length, 1)[0]);
      const start = heap.allocate(bytes);
      assert.ok(
        start % 256 === 0 &&
          live.every(([other, size]) => start + bytes <= other || other + Math.max(size, 1) <= start),
      );
      live.push([start, bytes]);
    }
    for (const block of live) heap.free(...block);
    assert.equal(heap.allocate(2 ** 20), 256);
    heap.free(256, 2 ** 20);
  });
  fc.assert(property, { seed: 1 });
});

test("WARPSMITH_PROFILE prints a table when the program ends", () => {
  const program =
    'import { add, openDevice } from "warpsmith"; const x = openDevice("emulator").zeros({ shape: [2] }); add(x, x);';
  const env = { ...process.env, WARPSMITH_PROFILE: "1" };
  const { stderr } = spawnSync(process.execPath, ["--input-type=module", "-e", program], { env, encoding: "utf8" });
  assert.match(stderr, /\n\S*add\S* .* 1 .*100\.0% +emulated/);
});

test("the caches are bounded by size too", () => {
  const cache = new PlanCache({ plans: 1000, bytes: 100 }, () => 40);
  let made = 0;
  const make = () => ++made;
  for (const key of [0, 1, 2, 3, 4, 5, 6, 4, 0]) cache.get(make, [key], []);
  assert.equal(made, 8);

  const recent = new RecentMap(1000, 100);
  for (const letter of "abcde") recent.set(letter.repeat(50), letter);
  assert.deepEqual([recent.get("a".repeat(50)), recent.get("e".repeat(50))], [undefined, "e"]);
});

test("a recurrent layer's plan is as large for any length", () => {
  const device = openDevice("emulator", { execute: false });
  const weights = { weight_ih_l0: device.zeros({ shape: [8, 2] }), weight_hh_l0: device.zeros({ shape: [8, 2] }) };
  const sizes = [5, 500].map((steps) => {
    const [capture] = device.divert("test", () => lstm(device.zeros({ shape: [steps, 20, 2] }), weights));
    const [call] = capture.calls.keys();
    return call.plan(new Choices()).steps.flatMap((step) => step.steps ?? step).length;
  });
  assert.deepEqual(sizes, [sizes[0], sizes[0]]);
  assert.ok(sizes[0] < 12);
});

test("a loop that awaits the device lets the event loop turn", async () => {
  const device = openDevice("cpu", { threads: 1 });
  const x = device.zeros({ shape: [1] });
  const buffer = device.alloc(4);
  for (const wait of [() => x.read(), () => buffer.read(), () => device.synchronize(), () => device.time(() => {})]) {
    let hasFired = false;
    setTimeout(() => {
      hasFired = true;
    });
    for (let i = 0; i < 1e6 && !hasFired; i++) await wait();
    assert.ok(hasFired);
  }
});

test("a kernel's body sees the multiprocessors of the device that it runs on", () => {
  const count = kernel({ name: "count", threads: 1, params: { y: output(u32) } }, ({ y }, target) =>
    y.store(0, target.multiprocessors),
  );
  // The CPU traces kernels for sm_80 too, but with one multiprocessor.
  assert.match(count.ptx("sm_80"), /\b108\b/);
  const device = openDevice("cpu", { threads: 1 });
  const y = device.empty({ shape: [1], dtype: "u32" });
  device.launch(count, { grid: 1 }, { y });
  assert.deepEqual([...y.readSync()], [1]);
});
