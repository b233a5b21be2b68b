// The tuner and its file. Time is counted in launches here, so no test depends on a clock.
import assert from "node:assert/strict";
import { execFile, spawnSync } from "node:child_process";
import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { add, conv, convAlgorithms, convBackwardFilter, openDevice, planConv } from "warpsmith";
import { callsOfSuite, parseProblem, SUITES } from "#internal/cli";
import { saveRecord, tuningFile } from "#internal/runtime";
import { installTestDriver } from "../driver/index.js";
import { temporaryFolder } from "../support/process.js";
import { assertRejects, assertThrows } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";
import { countingLaunches, doubler, launchCount, WAYS } from "../support/tunable.js";

const folder = temporaryFolder();
const driver = installTestDriver();
const double = doubler();
const USUAL = 4;
const QUICK = 2;

let files = 0;
const newFile = () => join(folder, `${files++}`, "tuning.json");
const readJson = (file) => JSON.parse(readFileSync(file, "utf8"));
const vector = (device, length = 3) => device.zeros({ shape: [length] });

function write(file, text) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, text);
  return file;
}

function cpu(t, tuning, threads = 1) {
  const device = countingLaunches(openDevice("cpu", { threads, tuning }));
  t.after(() => device.dispose());
  return device;
}

const tuneDouble = (device, length) => device.tune(() => double(vector(device, length)));
// Scoped, or the collector might free these tensors while a test counts what the tuner frees.
const launchesOf = (device, call = double, length = 3) =>
  launchCount(device, () => device.scope(() => void call(vector(device, length))));

for (const name of ["cpu", "cuda"]) {
  test(`on ${name}, the fastest right candidate wins, and the caller's tensors are left alone`, {
    skip: name === "cuda" && driver.skip,
  }, async (t) => {
    const tuning = newFile();
    const device = countingLaunches(openDevice(name, { tuning }));
    const x = device.tensor([1, 2, 3], { shape: [3] });
    const out = device.tensor([7, 7, 7], { shape: [3] });
    assert.equal(await launchesOf(device), USUAL);
    const [allocate, free] = ["allocate", "free"].map((method) => t.mock.method(device.backend, method));
    const seen = new Set();
    const report = await device.tune(() => [double(x), double(x, { out }), add(x, x, { out: x })], {
      onProgress: (progress) => seen.add(JSON.stringify(progress)),
    });
    assert.equal(free.mock.callCount(), allocate.mock.callCount(), "memory was leaked");
    const choices = [{ what: "way", choice: WAYS[3] }];
    const problem = "double(f32[3])";
    const result = {
      problem,
      milliseconds: QUICK,
      untunedMilliseconds: USUAL,
      choices,
      timed: 5,
      rejected: 2,
      untried: 0,
    };
    assert.deepEqual(report, { tuned: [result], skipped: [], file: tuning });
    assert.deepEqual([...seen], [JSON.stringify({ problem, done: 0, total: 1 })]);
    assert.deepEqual([...x.readSync(), ...out.readSync(), ...double(x).readSync()], [1, 2, 3, 7, 7, 7, 2, 4, 6]);

    const later = openDevice(name, { tuning });
    assert.deepEqual(
      [await launchesOf(device), await launchesOf(later), await launchesOf(later, double, 4)],
      [QUICK, QUICK, USUAL],
    );
    for (const each of [device, later]) each.dispose();
    if (name === "cuda") assert.deepEqual([driver.misuse(), driver.liveObjects()], ["", 0]);
  });
}

test("a candidate that leaves part of `out` unwritten is caught too", async (t) => {
  const device = cpu(t, false);
  const report = await device.tune(() => double(vector(device), { out: vector(device) }));
  assert.deepEqual([report.tuned[0].rejected, report.file, await launchesOf(device)], [2, undefined, QUICK]);
});

test("a winner stays within the caller's workspace", async (t) => {
  const device = cpu(t, false);
  for (const options of [{ workspace: device.alloc(1024) }, { maxWorkspaceBytes: 8 }]) {
    const { tuned } = await device.tune(() => double(vector(device), options));
    assert.deepEqual(tuned[0].choices, []);
  }
});

test("without time nothing is tried, and bad calls are refused", async (t) => {
  const tuning = newFile();
  const device = cpu(t, tuning);
  const { tuned, skipped } = await device.tune(() => double(vector(device)), { seconds: 0 });
  assert.deepEqual(
    [tuned, skipped, existsSync(tuning)],
    [[], [{ problem: "double(f32[3])", reason: "the time ran out" }], false],
  );
  await assertRejects(
    device.tune(() => {}, { seconds: -1 }),
    "INVALID_ARGUMENT",
    /^tune: seconds/,
  );
  await assertRejects(
    device.tune(() => {}, { budget: 1 }),
    "INVALID_ARGUMENT",
    /unknown key "budget"/,
  );
  await assertRejects(
    device.tune(async () => {}),
    "INVALID_ARGUMENT",
    /must not be async/,
  );
  await assertRejects(
    device.tune(() => vector(device).readSync()),
    "INVALID_ARGUMENT",
    /part of device.tune/,
  );
  await assertRejects(
    openDevice("emulator").tune(() => {}),
    "UNSUPPORTED",
    /emulator/,
  );
  assertThrows(() => openDevice("cpu", { tuning: true }), "INVALID_ARGUMENT", /tuning must be the path/);
});

test("a record holds for its own device, and only while it names a legal configuration", async (t) => {
  const tuning = newFile();
  await tuneDouble(cpu(t, tuning));
  assert.equal(await launchesOf(cpu(t, tuning, 2)), USUAL);
  const device = cpu(t, tuning);
  assert.equal(await launchesOf(device, doubler([WAYS[1], WAYS[3], WAYS[0]])), QUICK);
  assert.equal(await launchesOf(device, doubler(WAYS.with(3, { ...WAYS[3], stages: 3 }))), USUAL);
  write(tuning, readFileSync(tuning, "utf8").replace(/"driver":"[^"]*"/, '"driver":"another"'));
  assert.equal(await launchesOf(cpu(t, tuning)), USUAL);
});

test("a record chooses among the algorithms that a call allows", async (t) => {
  const tuning = newFile();
  const operands = (device) =>
    [
      [1, 8, 8, 8],
      [8, 8, 3, 3],
    ].map((shape) => device.zeros({ shape }));
  const first = cpu(t, tuning);
  const [x, weight] = operands(first);
  const other = convAlgorithms(x, weight, { padding: 1 }).find(
    (it, rank) => rank > 0 && it.workspaceBytes > 0,
  ).algorithm;
  const variants = [{}, { algorithm: "implicit-gemm" }, { maxWorkspaceBytes: 0 }];
  await first.tune(() => variants.map((options) => conv(x, weight, { padding: 1, ...options })));
  const contents = readJson(tuning);
  assert.equal(contents.records[0].problem, "conv(f32[1, 8, 8, 8], f32[8, 8, 3, 3], { padding: 1 })");
  for (const record of contents.records) record.choices = [{ what: "algorithm", choice: other }];
  const device = cpu(t, write(tuning, JSON.stringify(contents)));
  const same = { activation: "relu", stride: 1, padding: [1, 1] };
  const chosen = variants.map((options) => planConv(...operands(device), { ...same, ...options }).algorithm);
  assert.deepEqual(
    chosen.map((name) => name === other),
    [true, false, false],
  );
});

test("the first release's records keep their meaning, but lead no automatic call to FFT or F(4×4)", async (t) => {
  const warn = t.mock.method(process, "emitWarning");
  const contents = readJson(join(ROOT, "test/fixtures/tuning-convolutions.json"));
  const open = (tuning) => openDevice("cpu", { threads: 1, emitter: "wasm", tuning });
  const own = newFile();
  const untuned = open(own);
  await untuned.tuning.add({ problem: "none", choices: [], milliseconds: 1, untunedMilliseconds: 1 });
  const [{ device: name, driver }] = readJson(own).records;
  contents.records = contents.records.map((record) => ({ ...record, device: name, driver }));
  const tuned = open(write(newFile(), JSON.stringify(contents)));

  async function outcomesOn(device) {
    const zeros = (...shape) => device.zeros({ shape, layout: "channels-last" });
    const taken = async (call) => (await device.record(call)).at(-1).algorithm;
    const spoilt = zeros(1, 32, 26, 26);
    spoilt.write(new Float32Array(32 * 26 * 26).with(6 * 26 + 6, Number.NaN));
    const spread = (options) =>
      conv(spoilt, zeros(32, 32, 3, 3), options)
        .readSync()
        .filter(Number.isNaN).length / 32;
    const outcomes = {
      fft: await taken(() => conv(zeros(1, 8, 24, 24), zeros(8, 8, 7, 7))),
      namesake: await taken(() => conv(zeros(1, 8, 24, 24), zeros(8, 8, 5, 5))),
      gradient: await taken(() =>
        convBackwardFilter(zeros(1, 16, 10, 10), zeros(1, 16, 8, 8), { filterShape: [16, 16, 3, 3] }),
      ),
      automaticTile: spread({}),
      namedTile: spread({ algorithm: "winograd" }),
    };
    device.dispose();
    return outcomes;
  }
  const plain = { fft: "implicit-gemm", namesake: "implicit-gemm", gradient: "implicit-gemm", automaticTile: 9 };
  assert.deepEqual(await outcomesOn(untuned), { ...plain, namedTile: 16 });
  assert.deepEqual(await outcomesOn(tuned), { ...plain, namesake: "direct", namedTile: 9 });
  assert.equal(warn.mock.callCount(), 0);
});

test("records survive another tool's rewrite, and unknown fields survive ours", async (t) => {
  const tuning = newFile();
  await tuneDouble(cpu(t, tuning));
  const reversed = (_, value) =>
    value?.constructor === Object ? Object.fromEntries(Object.entries(value).reverse()) : value;
  const contents = { ...readJson(tuning), note: "kept" };
  contents.records[0].source = "kept too";
  write(tuning, `\uFEFF${JSON.stringify(contents, reversed, "\t").replaceAll("\n", "\r\n")}`);
  chmodSync(tuning, 0o600);
  const link = join(dirname(tuning), "link.json");
  symlinkSync(tuning, link);
  const device = cpu(t, link);
  assert.equal(await launchesOf(device), QUICK);
  for (let i = 0; i < 2; i++) await tuneDouble(device, 5);
  const { records, ...rest } = readJson(tuning);
  assert.deepEqual([rest, records[0], records.length], [{ format: 1, note: "kept" }, contents.records[0], 2]);
  assert.deepEqual([lstatSync(link).isSymbolicLink(), statSync(tuning).mode & 0o777], [true, 0o600]);
});

test("a file that is damaged or newer is left as it is, with one warning", async (t) => {
  const warn = t.mock.method(process, "emitWarning", () => {});
  for (const [text, pattern] of [
    ['{"format":1,"records":[{"dev', /damaged/],
    ["null", /damaged \(format must be 1/],
    ['{"format":1}', /records must be an array/],
    ['{"format":1,"records":[{"problem":"x","choices":[]}]}', /record 0 lacks/],
    ['{"format":2,"entries":{}}', /format 2, from a newer/],
  ]) {
    warn.mock.resetCalls();
    const tuning = write(newFile(), text);
    const device = cpu(t, tuning);
    assert.deepEqual([(await tuneDouble(device)).file, await launchesOf(device)], [undefined, QUICK]);
    assert.deepEqual(
      [readFileSync(tuning, "utf8"), readdirSync(dirname(tuning)), warn.mock.callCount()],
      [text, ["tuning.json"], 1],
    );
    assert.match(warn.mock.calls[0].arguments[0], pattern);
  }
  assert.equal((await tuneDouble(cpu(t, folder))).file, undefined);
  assert.match(warn.mock.calls.at(-1).arguments[0], /not a regular file/);
});

test("processes that write at once lose nothing, and a dead one's lock is broken", async () => {
  const tuning = write(newFile(), "");
  utimesSync(write(`${tuning}.lock`, ""), 0, 0);
  const source = `import { saveRecord } from "#internal/runtime";
    const [file, device] = process.argv.slice(1);
    for (let i = 0; i < 25; i++) await saveRecord(file, { device, driver: "", problem: String(i), choices: [] });`;
  const run = (name) =>
    promisify(execFile)(process.execPath, ["--input-type=module", "-e", source, tuning, name], { cwd: ROOT });
  const outputs = await Promise.all(["a", "b", "c"].map(run));
  assert.deepEqual(
    outputs.map(({ stderr }) => stderr),
    ["", "", ""],
  );
  assert.deepEqual([readJson(tuning).records.length, readdirSync(dirname(tuning))], [75, ["tuning.json"]]);
});

test("a writer that found a dead one's lock spares the lock that another has taken since", async () => {
  const tuning = write(newFile(), "");
  const [lock, breaking] = [`${tuning}.lock`, `${tuning}.lock.lock`].map((path) => write(path, ""));
  utimesSync(lock, 0, 0);
  const saving = saveRecord(tuning, { device: "a", driver: "", problem: "", choices: [] });
  write(lock, "the other's");
  rmSync(breaking);
  await setTimeout(50);
  assert.deepEqual([readFileSync(lock, "utf8"), readFileSync(tuning, "utf8")], ["the other's", ""]);

  // The other dies too, and so does a third while it breaks that lock.
  for (const path of [write(breaking, ""), lock]) utimesSync(path, 0, 0);
  assert.equal(await saving, true);
  assert.deepEqual([readJson(tuning).records.length, readdirSync(dirname(tuning))], [1, ["tuning.json"]]);
});

test("the option names the file, else the environment, else the cache folder", (t) => {
  const { env } = process;
  t.after(() => {
    process.env = env;
  });
  assert.equal(tuningFile(undefined), undefined);
  process.env = { XDG_CACHE_HOME: folder };
  assert.equal(tuningFile(undefined), join(folder, "warpsmith", "tuning.json"));
  process.env.WARPSMITH_TUNING = join(folder, "a.json");
  assert.deepEqual([undefined, join(folder, "b.json"), false].map(tuningFile), [
    join(folder, "a.json"),
    join(folder, "b.json"),
    undefined,
  ]);
});

test("warpsmith tune saves its records, and fails at once where it cannot", () => {
  const tuning = newFile();
  const tune = (...args) =>
    spawnSync(
      process.execPath,
      [join(ROOT, "dist/cli/main.js"), "tune", "-d", "cpu", "--threads", "1", "--file", tuning, ...args],
      { encoding: "utf8" },
    );
  const { status, stdout, stderr } = tune("matmul", "32x64", "64x48");
  assert.equal(status, 0, stderr);
  assert.match(stdout, /\nmatmul\(f32\[32, 64\], f32\[64, 48\]\) .*×/);
  assert.match(stderr, /░.* 0\/1 done.*\nSaved 1 record/);
  assert.equal(readJson(tuning).records.length, 1);
  write(tuning, "{");
  for (const [file, cause] of [
    [tuning, /it is damaged/],
    [dirname(tuning), /it is not a regular file/],
    [join(tuning, "below.json"), /ENOTDIR|EEXIST/],
  ]) {
    // The second call has nothing to tune, and so would never have tried to save.
    for (const call of ["matmul 32x64 64x48", "add 8 8"]) {
      const failed = tune("--file", file, ...call.split(" "));
      assert.deepEqual([failed.status, failed.stdout], [1, ""]);
      assert.match(failed.stderr, /^warpsmith: no record can be saved in .*\n$/);
      assert.match(failed.stderr, cause);
    }
  }
  assert.equal(readFileSync(tuning, "utf8"), "{");
});

test("the built-in suites are valid calls", () => {
  const device = openDevice("emulator", { execute: false });
  assert.deepEqual(SUITES, ["mobilenet", "products", "resnet50", "resnet50-gradients"]);
  for (const suite of SUITES)
    for (const line of callsOfSuite(suite, "gpu").filter((_, i) => i % 5 === 0))
      parseProblem(line.split(" ")).prepare(device).run();
  assert.deepEqual(
    ["resnet50", "mobilenet"].map((suite) => new Set(callsOfSuite(suite, "cpu")).size),
    [23, 9],
  );
});
