// How much memory a device holds, when it gives it back, and what it does at the system's limits.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { cpuQuota, Residency } from "#internal/backends";
import { installTestDriver } from "../driver/index.js";
import { whyNotEmitter } from "../support/emitters.js";
import { runModule, temporaryFolder } from "../support/process.js";
import { entry } from "../support/ptx.js";
import { assertThrows } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

const MIB = 2 ** 20;
const driver = installTestDriver({ memoryBytes: 128 * MIB });

for (const [name, options, skip] of [
  ["cpu", { threads: 1 }],
  ["cpu", { threads: 1, emitter: "wasm" }],
  ["emulator", {}],
  ["emulator", { execute: false }],
  ["cuda", {}, driver.skip],
]) {
  test(`the statistics follow the allocations of ${name} ${JSON.stringify(options)}`, { skip }, () => {
    const device = openDevice(name, options);
    const counts = () => {
      const { liveBytes, peakBytes, liveAllocations } = device.backend.memory();
      return [liveBytes, peakBytes, liveAllocations];
    };
    assert.deepEqual(counts(), [0, 0, 0]);
    const kept = device.zeros({ shape: [250] });
    const buffer = device.alloc(MIB);
    kept.slice(0, 1).dispose();
    assert.deepEqual(counts(), [MIB + 1000, MIB + 1000, 2]);
    const { reservedBytes, limitBytes } = device.backend.memory();
    assert.ok(options.execute === false ? reservedBytes === 0 : reservedBytes >= MIB + 1000);
    assert.ok(name === "emulator" ? limitBytes === undefined : limitBytes > reservedBytes);
    buffer.dispose();
    assert.deepEqual(counts(), [1000, MIB + 1000, 1]);
    device.dispose();
    kept.dispose();
    assert.deepEqual(counts(), [0, MIB + 1000, 0]);
  });
}

test("a GPU's pool counts as reserved until it is given back", { skip: driver.skip }, () => {
  const device = openDevice("cuda");
  device.alloc(MIB).dispose();
  const statistics = { liveBytes: 0, peakBytes: MIB, liveAllocations: 0, reservedBytes: MIB, limitBytes: 128 * MIB };
  assert.deepEqual(device.backend.memory(), statistics);
  device.dispose();
  assert.equal(device.backend.memory().reservedBytes, 0);
});

const onLinux = { skip: process.platform !== "linux" && "it needs Linux" };

test("disposed memory leaves the process, and what is still live keeps its values", onLinux, () => {
  const source = `import { openDevice } from "warpsmith";
    const resident = () => process.memoryUsage.rss() / 2 ** 20;
    for (const [name, options] of [["cpu", {}], ["cpu", { emitter: "wasm" }], ["emulator", {}]]) {
      const device = openDevice(name, options);
      const before = resident();
      const neighbours = [device.tensor([1], { shape: [1] })];
      const large = device.zeros({ shape: [75 * 2 ** 20] });
      neighbours.push(device.tensor([2], { shape: [1] }));
      const peak = resident() - before;
      large.dispose();
      const pooled = resident() - before;
      const values = neighbours.map((it) => it.readSync()).join();
      device.dispose();
      console.log(peak > 270, pooled < 160, resident() - before < 32, values);
    }`;
  assert.deepEqual(runModule(source).split("\n"), new Array(3).fill("true true true 1,2"));
});

test("the pool grows to what a loop needs, and shrinks when the loop has ended", (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const discarded = [];
  const residency = new Residency(1024 * MIB, (_, bytes) => discarded.push(bytes / MIB) > 0);
  const round = () => {
    const added = residency.claim(0, 600 * MIB);
    residency.release(0, 600 * MIB);
    t.mock.timers.tick(300);
    return added / MIB;
  };
  assert.deepEqual([round(), round(), round(), round(), round()], [600, 472, 0, 0, 0]);
  for (let i = 0; i < 3; i++) t.mock.timers.tick(400);
  assert.deepEqual([discarded, residency.bytes / MIB], [[472, 472], 128]);
  residency.reset(0);
  assert.equal(residency.bytes, 0);
});

test("a container's limit counts the tensors of all CPU devices, and the pool gives way", (t) => {
  const limit = 2 ** 31 + 200 * MIB;
  t.mock.method(process, "constrainedMemory", () => limit);
  const devices = [openDevice("cpu"), openDevice("cpu", { emitter: "wasm" }), openDevice("cpu")];
  const first = devices[0].alloc(2 ** 30);
  devices[1].alloc(2 ** 30);
  for (const device of devices) {
    assert.equal(device.backend.memory().limitBytes, limit);
    assertThrows(
      () => device.alloc(256 * MIB),
      "OUT_OF_MEMORY",
      /2(\.0+)? GiB of the container's 2\.2\d* GiB is in use/,
    );
  }
  first.dispose();
  devices[2].alloc(2 ** 30 + 190 * MIB);
  assert.ok(devices[2].backend.memory().reservedBytes <= limit);
  for (const device of devices) device.dispose();
});

test("the CPU quota is the least along the cgroup's path, in both versions", () => {
  const folder = temporaryFolder();
  const v1 = (path, quota) => ({ [`cpu${path}/cpu.cfs_quota_us`]: quota, [`cpu${path}/cpu.cfs_period_us`]: "100000" });
  const cases = [
    ["0::/", { "cpu.max": "150000 100000" }, 1.5],
    ["0::/", { "cpu.max": "max 100000" }, Infinity],
    ["0::/a/b", { "a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000" }, 2],
    ["0::/a/b", { "a/cpu.max": "400000 100000", "a/b/cpu.max": "25000 50000" }, 0.5],
    ["5:cpuset:/x\n4:cpu,cpuacct:/docker/1\n0::/", v1("", "300000"), 3],
    ["4:cpu:/job", { ...v1("", "-1"), ...v1("/job", "800000") }, 8],
    ["4:cpuacct,cpu:/job", v1("/job", "-1"), Infinity],
    ["", {}, Infinity],
  ];
  for (const [i, [membership, settings, cores]] of cases.entries()) {
    const files = Object.entries(settings).map(([name, text]) => [`sys/fs/cgroup/${name}`, text]);
    for (const [name, text] of [["proc/self/cgroup", membership], ...files]) {
      const path = join(folder, `${i}`, name);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, `${text}\n`);
    }
    assert.equal(cpuQuota(join(folder, `${i}`)), cores, membership);
  }
});

const runUnderUlimit = (input) =>
  spawnSync("sh", ["-c", 'ulimit -v 3670016; exec "$0" --input-type=module', process.execPath], {
    input,
    cwd: ROOT,
    encoding: "utf8",
  });

test("tensors that use up ulimit -v leave room for JavaScript", { skip: onLinux.skip || whyNotEmitter("avx2") }, () => {
  const { stdout, stderr } = runUnderUlimit(`import { openDevice } from "warpsmith";
    const device = openDevice("cpu", { threads: 1 });
    const kept = [];
    try { for (;;) kept.push(device.alloc(2 ** 22)); } catch (error) { console.log(error.code); }
    console.log(new Array(2 ** 22).fill(0).length);`);
  assert.equal(stdout, `OUT_OF_MEMORY\n${2 ** 22}\n`, stderr);
});

test("under ulimit -v native kernels run, and the rest names the cure", {
  skip: onLinux.skip || whyNotEmitter("avx2"),
}, () => {
  const input = `import { add, openDevice } from "warpsmith";
    const attempt = (action) => { try { action(); } catch (error) { console.log(error.code, error.message.split("\\n")[0]); } };
    const device = openDevice("cpu", { threads: 64 });
    const x = device.zeros({ shape: [2 ** 24] });
    console.log(add(x, 1).readSync().at(-1), device.info.workerError);
    attempt(() => device.loadPtx(${JSON.stringify(entry(""))}).kernel("test").launch({ grid: 1, block: 1 }, [0]));
    attempt(() => openDevice("cpu", { emitter: "wasm" }));
    attempt(() => openDevice("emulator"));
    attempt(() => device.alloc(4 * 2 ** 30));
    attempt(() => device.empty({ shape: [2 ** 28] }).readSync());`;
  const { stdout, stderr } = runUnderUlimit(input);
  const [sum, ...errors] = stdout.trim().split("\n");
  assert.match(sum, /^1 there is no room for another thread/, stderr);
  assert.equal(errors.length, 5, stdout + stderr);
  for (const line of errors) assert.match(line, /^OUT_OF_MEMORY .*"ulimit -v" leaves/);
  for (const line of errors.slice(0, 3)) assert.match(line, /--disable-wasm-trap-handler/);
});
