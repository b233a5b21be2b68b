// The CUDA device's own code, over the test driver.
import assert from "node:assert/strict";
import { createHook } from "node:async_hooks";
import { afterEach, describe, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { add, matmul, openDevice } from "warpsmith";
import { kernel, output, shared, thread, u32 } from "warpsmith/kernel";
import { libraryNames } from "#internal/backends";
import { isaOfCuda } from "#internal/compiler";
import { installTestDriver } from "../driver/index.js";
import { runModule } from "../support/process.js";
import { entry } from "../support/ptx.js";
import { assertRejects, assertThrows } from "../support/tensors.js";

const MIB = 2 ** 20;

test("the driver is looked for where each system keeps it", () => {
  const source = `import { libraryNames } from "#internal/backends"; console.log(JSON.stringify(["linux", "win32", "darwin"].map(libraryNames)))`;
  assert.deepEqual(JSON.parse(runModule(source, { WARPSMITH_CUDA_LIBRARY: "" })), [
    ["libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"],
    ["nvcuda.dll"],
    [],
  ]);
});

const driver = installTestDriver({ count: 2, memoryBytes: 128 * MIB, version: 12050, newestIsa: 85 });

/** Runs `body` in a process of its own, with a driver of its own, and gives the error that it throws. */
function failureWith(gpu, body) {
  const source = `import * as ws from "warpsmith"; import { installTestDriver } from "./test/driver/index.js";
    installTestDriver(${JSON.stringify(gpu)});
    try { ${body} } catch (error) { console.log(error.code, error.kind, error.message); }`;
  return runModule(source, { WARPSMITH_DEVICE: "" });
}

describe("the CUDA device", { skip: driver.skip }, () => {
  afterEach(() => {
    assert.equal(driver.misuse(), "");
    assert.equal(driver.liveObjects(), 0, "handles were leaked");
  });

  const withDevice = (title, body) =>
    test(title, async () => {
      const device = openDevice("cuda:1");
      await body(device).finally(() => device.dispose());
    });

  withDevice("reports what the driver says", async ({ info }) => {
    assert.deepEqual(
      [info.kind, info.target, info.capability, info.multiprocessors, info.memoryBytes],
      ["cuda", "sm_90a", "9.0", 132, 128 * MIB],
    );
    assert.deepEqual(libraryNames(), [process.env.WARPSMITH_CUDA_LIBRARY]);
    assertThrows(() => openDevice("cuda:2"), "NO_DEVICE", /no GPU 2: the driver sees 2/);
  });

  withDevice("a read leaves the event loop free", async (device) => {
    const x = device.tensor([1], { shape: [1] });
    let turns = 0;
    setImmediate().then(() => turns++);
    assert.deepEqual([...(await add(x, x).read())], [2]);
    assert.equal(turns, 1);
    assert.ok((await device.time(() => add(x, x))) > 0);
  });

  async function readSlowly(x) {
    driver.stayBusy(50);
    assert.deepEqual([...(await x.read())], [1]);
  }

  /** Has the thread that sleeps on events start. */
  async function startWaiter(x, { blocks = false } = {}) {
    x.device.backend.stream.waiter.blocks = blocks;
    while (x.device.backend.stream.waiter.state !== "ready") await readSlowly(x);
  }

  for (const manner of ["naps", "blocks"]) {
    const blocks = manner === "blocks";

    withDevice(`a long wait is left to a thread that ${manner}, with no timer or query on this one`, async (device) => {
      const x = device.tensor([1], { shape: [1] });
      await startWaiter(x, { blocks });
      const made = [];
      const hook = createHook({ init: (_, type) => made.push(type) }).enable();
      driver.stayBusy(60_000);
      const reads = [x.read(), x.read()];
      while (device.backend.stream.waiter.sleepers.length < 2) await setImmediate();
      const before = driver.queries();
      driver.stayBusy(100);
      assert.deepEqual((await Promise.all(reads)).map(String), ["1", "1"]);
      hook.disable();
      assert.deepEqual([driver.queries() - before, made.includes("Timeout")], [2, false]);
      assert.equal(device.info.workerError, undefined);
    });

    withDevice(
      `disposal during a long wait delivers the data, and destroys no event under a thread that ${manner}`,
      async (device) => {
        const x = device.tensor([1], { shape: [1] });
        await startWaiter(x, { blocks });
        driver.stayBusy(60_000);
        const pending = x.read();
        while (device.backend.stream.waiter.sleepers.length === 0) await setImmediate();
        driver.stayBusy(50);
        device.dispose();
        assert.deepEqual([...(await pending)], [1]);
      },
    );
  }

  withDevice("reads go on, and the device says why, if the other thread cannot wait", async (device) => {
    const x = device.tensor([1], { shape: [1] });
    await startWaiter(x, { blocks: true });
    driver.failNext("cuEventSynchronize", 201);
    while (!device.info.workerError) await readSlowly(x);
    assert.match(device.info.workerError, /another thread failed with error 201/);
    await readSlowly(x);
  });

  test("a long wait keeps the process alive, and an idle waiter does not", () => {
    const body = `const x = ws.openDevice("cuda").tensor([1], { shape: [1] });
      for (let reads = 0; reads < 2; reads += x.device.backend.stream.waiter.state === "ready") {
        installTestDriver().stayBusy(50);
        await x.read();
      }
      console.log("done");`;
    assert.equal(failureWith({}, body), "done");
  });

  test("a process can exit while it waits for a kernel that hangs", { skip: process.platform === "win32" }, () => {
    const body = `const x = ws.openDevice("cuda").tensor([1], { shape: [1] });
      installTestDriver().stayBusy(2 ** 30);
      x.read();
      const { waiter } = x.device.backend.stream;
      while (waiter.sleepers.length === 0 || Atomics.load(waiter.threads.gate, 1) === 0) await new Promise(setImmediate);
      console.log("leaving");
      process.exit();`;
    assert.equal(failureWith({}, body), "leaving");
  });

  withDevice("transfers larger than the pinned blocks arrive whole", async (device) => {
    const buffer = device.alloc(81 * MIB);
    const bytes = Buffer.alloc(81 * MIB, "seven!!");
    buffer.write(bytes);
    assert.ok(bytes.equals(await buffer.read()));
    buffer.dispose();
    assert.equal(
      device
        .tensorFromBytes(bytes, { shape: [bytes.length], dtype: "u8" })
        .readSync()
        .at(-1),
      bytes.at(-1),
    );
  });

  withDevice("the pieces of a view share their pinned memory", async (device) => {
    const image = device.zeros({ shape: [1, 4, 64, 64], layout: "channels-last" });
    image.slice(1, 0, 3).write(new Float32Array(3 * 64 * 64).fill(1));
    assert.ok(driver.liveObjects() < 10);
    assert.equal((await image.read()).lastIndexOf(1), 3 * 64 * 64 - 1);
  });

  withDevice("freed memory is reused, and given back when the GPU runs out", async (device) => {
    const x = device.zeros({ shape: [256] });
    const churn = () => device.scope(() => void add(x, x));
    churn();
    const handles = driver.liveObjects();
    for (let i = 0; i < 50; i++) churn();
    assert.equal(driver.liveObjects(), handles);
    device.alloc(30 * MIB).dispose();
    device.empty({ shape: [100, MIB], dtype: "u8" });
    for (let i = 0; i < 3; i++) add(x, x);
    assertThrows(
      () => device.alloc(64 * MIB),
      "OUT_OF_MEMORY",
      /64 MiB was asked for; this device holds 100 MiB of the GPU's 128 MiB\n.*\n +100 MiB in 1 × u8\[100, 1048576\]\n +4 KiB in 4 × f32\[256\]$/,
    );
    assert.equal(add(x, x).readSync()[0], 0);
  });

  withDevice("shared memory past 48 KiB is opted into", async (device) => {
    const large = kernel({ name: "large", threads: 1, params: { x: output(u32) } }, ({ x }) => {
      const first = shared(u32, 10_000);
      const second = shared(u32, 10_000);
      first.store(9999, 3);
      second.store(thread.x.add(9999), 4);
      x.store(0, first.load(9999).add(second.load(9999)));
    });
    const x = device.empty({ shape: [1], dtype: "u32" });
    device.launch(large, { grid: 1 }, { x });
    assert.equal(x.readSync()[0], 7);
  });

  withDevice("one launcher of an entry does not lower another's shared memory", async (device) => {
    const lookup = device.backend.load(entry(""));
    const large = lookup("test");
    const small = lookup("test");
    const launch = (launcher, kibibytes) =>
      launcher({ grid: [1, 1, 1], block: [1, 1, 1], sharedBytes: 1024 * kibibytes }, new Uint8Array(8));
    launch(large, 100);
    launch(small, 1);
    assert.doesNotThrow(() => launch(large, 100));
    await device.synchronize();
  });

  withDevice("another library's context does not disturb it", async (device) => {
    const x = device.tensor([2], { shape: [1, 1] });
    driver.setCurrent(0);
    assert.equal(matmul(x, x).readSync()[0], 4);
  });

  withDevice("failures carry the driver's words, and leave the device usable", async (device) => {
    assertThrows(
      () => device.loadPtx(entry("add.s32 %r1;")),
      "INVALID_PTX",
      /CUDA_ERROR_INVALID_PTX \(218\)\nptxas fatal: line 7/,
    );
    assertThrows(() => device.loadPtx(entry("").replace("7.8", "8.7")), "UNSUPPORTED", /\(222\).*update the driver/);
    const x = device.tensor([2], { shape: [1] });
    driver.failNext("cuLaunchKernel", 1);
    assertThrows(() => add(x, x), "DRIVER", /^add: cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE \(1\)/);
    assert.equal(add(x, x).readSync()[0], 4);
  });

  withDevice("a refused launch throws in a profile, rejects a timing, and keeps no event", async (device) => {
    const x = device.tensor([2], { shape: [1] });
    const double = () => void add(x, x, { out: x });
    const refused = () => {
      driver.failNext("cuLaunchKernel", 1);
      double();
    };
    await device.time(double);
    const handles = driver.liveObjects();
    await device.profile(() => assertThrows(refused, "DRIVER", /^add: cuLaunchKernel failed/));
    await assertRejects(device.time(refused), "DRIVER", /^add: cuLaunchKernel failed/);
    await device.time(double);
    assert.deepEqual([driver.liveObjects(), x.readSync()[0]], [handles, 8]);
  });

  withDevice(
    "a replay is one call of the driver, and a capture that fails leaves the stream usable",
    async (device) => {
      const x = device.tensor([2], { shape: [1] });
      const work = () => add(add(x, x), device.zeros({ shape: [1] }));
      for (const call of ["cuLaunchKernel", "cuGraphInstantiateWithFlags"]) {
        driver.failNext(call, 1);
        assertThrows(() => device.capture(work), "DRIVER", new RegExp(`^capture: ${call} failed`));
      }
      const graph = device.capture(work);
      const before = driver.graphLaunches();
      driver.failNext("cuLaunchKernel", 1);
      assert.deepEqual([graph.replay().readSync()[0], driver.graphLaunches()], [4, before + 1]);
      assertThrows(work, "DRIVER", /cuLaunchKernel/);
      device.dispose();
      assertThrows(() => graph.replay(), "DISPOSED", /device has been disposed/);
      graph.dispose();
    },
  );

  withDevice("one plan's tensor maps follow its tensors, in calls and in graphs", async (device) => {
    const filled = (value) =>
      device.tensor(new Float32Array(128 * 128).fill(value), { shape: [128, 128], dtype: "f16" });
    const one = filled(1);
    const two = filled(2);
    const products = () => [matmul(one, one), matmul(two, one), matmul(one, one), matmul(two, two)];
    const corners = (results) => results.map((result) => result.readSync().at(-1));
    const graph = device.capture(products);
    assert.deepEqual(corners(products()), [128, 256, 128, 512]);
    const launches = await device.record(() => graph.replay());
    assert.deepEqual([launches[0].algorithm, corners(graph.result)], ["wgmma", [128, 256, 128, 512]]);
  });

  test("a read that is pending when the device is disposed still gets its data", async () => {
    const device = openDevice("cuda");
    const pending = device.tensor([5], { shape: [1] }).read();
    device.dispose();
    assert.deepEqual([...(await pending)], [5]);
  });

  test("a fault poisons the context, and says so", () => {
    const body = `const device = ws.openDevice("cuda");
      device.loadPtx(${JSON.stringify(entry("st.global.u32 [%rd1], 1;"))}).kernel("test").launch({ grid: 1, block: 1 }, [0]);
      await device.synchronize().finally(() => device.dispose());`;
    assert.match(failureWith({}, body), /^KERNEL_FAULT out-of-bounds .*CUDA_ERROR_ILLEGAL_ADDRESS \(700\).*unusable/);
  });

  test("after a fault every call says that the context is ruined, and disposing is quiet", () => {
    const body = `const device = ws.openDevice("cuda");
      const x = device.zeros({ shape: [1] });
      device.loadPtx(${JSON.stringify(entry("trap;"))}).kernel("test").launch({ grid: 1, block: 1 }, [0]);
      const uses = [() => x.read(), () => x.readSync(), () => ws.add(x, x), () => device.alloc(2 ** 20), () => device.synchronize()];
      for (const use of uses) try { await use(); } catch (error) { console.log(error.code, /unusable/.test(error.message)); }
      x.dispose();
      device.dispose();`;
    assert.deepEqual(failureWith({}, body).split("\n"), new Array(5).fill("KERNEL_FAULT true"));
  });

  test("a driver gets nothing newer than its PTX: fp8 goes through f16 where it must", () => {
    const body = `const device = ws.openDevice("cuda");
      const a = device.tensor(new Array(16 * 40).fill(1.5), { shape: [16, 40], dtype: "e4m3" });
      const b = device.tensor(new Array(40 * 8).fill(-2), { shape: [40, 8], dtype: "e5m2" });
      const square = device.tensor(new Array(128 * 128).fill(1), { shape: [128, 128], dtype: "e4m3" });
      let y;
      const launches = await device.record(() => { y = ws.scaledMatmul(a, b, { scaleA: 0.5 }); });
      launches.push(...(await device.record(() => ws.scaledMatmul(square, square))));
      const instructions = new Set(launches.flatMap(({ ptx }) => ptx.match(/\\b(wg)?mma(?=\\.\\S*e4m3)/g) ?? []));
      console.log(device.info.target, [...instructions].join() || "f16", ...new Set(y.readSync()));`;
    for (const [gpu, printed] of [
      [{ arch: 89, version: 12020, newestIsa: 82 }, "sm_89 f16 -60"],
      [{ arch: 90, version: 12020, newestIsa: 82 }, "sm_90a wgmma -60"],
      [{ arch: 89, version: 12040, newestIsa: 84 }, "sm_89 mma -60"],
      [{ arch: 90, version: 11080, newestIsa: 78 }, "sm_89 f16 -60"],
    ])
      assert.equal(failureWith(gpu, body), printed);
    const versions = [11040, 12000, 12050, 12060, 12070, 12080, 12090, 13000];
    assert.deepEqual(versions.map(isaOfCuda), [74, 80, 85, 85, 86, 87, 88, 90]);
  });

  test("the corpus runs on an older driver, and skips what that is too old for", () => {
    const body = `const { CASES, forDriver, runCase } = await import("./test/support/corpus.js");
      const device = ws.openDevice("cuda");
      const take = (name) => forDriver(CASES.find((it) => it.name === name), device.backend.hardware.target.newestIsa);
      await runCase(device, take("axpy_tail"));
      console.log(take("mma_fp8").skip);`;
    assert.equal(failureWith({ version: 12020, newestIsa: 82 }, body), "it needs PTX 8.4, and the driver takes 8.2");
    assert.equal(failureWith({}, body), "undefined");
  });

  test('"auto" says why it passed a GPU over, and "cuda" never falls back', () => {
    const body = 'const { info } = ws.openDevice(); console.log(info.kind, info.whyNotCuda); ws.openDevice("cuda");';
    assert.match(failureWith({ arch: 61 }, body), /^cpu .*6\.1; 7\.5 or later is needed\nNO_DEVICE/);
    assert.match(failureWith({ count: 0 }, body), /^cpu .*CUDA_ERROR_NO_DEVICE.*\nNO_DEVICE/);
    assert.equal(failureWith({ arch: 103 }, "console.log(ws.openDevice().info.target)"), "sm_100");
  });
});
