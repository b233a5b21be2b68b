// `warpsmith inspect`, `ptx` and `doctor`, as a user runs them.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { openDevice } from "warpsmith";
import { check, DEFINITIONS, hasPassed, parseProblem, ptxSubject } from "#internal/cli";
import { buildTestDriver } from "../driver/build.js";
import { temporaryFolder } from "../support/process.js";
import { nvidiaTool, ROOT } from "../support/tools.js";

const folder = temporaryFolder();
const urlOf = (path) => pathToFileURL(join(ROOT, path)).href;
const WITHOUT_TOOLS = { WARPSMITH_CUDA_TOOLS: folder };

function warpsmith(args, env = WITHOUT_TOOLS, nodeFlags = []) {
  return spawnSync(process.execPath, [...nodeFlags, join(ROOT, "dist/cli/main.js"), ...args], {
    cwd: folder,
    env: { ...process.env, WARPSMITH_DEVICE: "", ...env },
    encoding: "utf8",
  });
}

function succeeds(...args) {
  const { status, stdout, stderr } = warpsmith(...args);
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}

function save(name, contents) {
  writeFileSync(join(folder, name), contents);
  return name;
}

/** Each thread copies a word from every eighth, through a generic address. */
const GATHER = `.version 7.0
.target sm_80
.address_size 64
// Größe: any
.visible .entry gather(.param .u64 from, .param .u64 to)
{
  .reg .b32 %r<2>; .reg .b64 %rd<4>;
  ld.param.u64 %rd0, [from]; ld.param.u64 %rd1, [to]; mov.u32 %r0, %tid.x;
  mad.wide.u32 %rd2, %r0, 32, %rd0; mad.wide.u32 %rd3, %r0, 4, %rd1;
  ld.u32 %r1, [%rd2];
  st.global.u32 [%rd3], %r1;
  ret;
}
`;

test("a PTX file is counted by its own lines, however it was saved", async () => {
  const file = save("gather.ptx", `\uFEFF${GATHER.replaceAll("\n", "\r\n")}`);
  const { kernels, notes } = JSON.parse(succeeds(["inspect", file, "@512", "--block", "64", "--json"]));
  const [{ ptxLine, kind, requests, usedBytes, movedBytes }] = kernels[0].counters.lines;
  assert.deepEqual([ptxLine, kind, requests, usedBytes, movedBytes], [10, "global load", 2, 256, 2048]);
  assert.equal(kernels[0].resources.source, "estimate");
  assert.match(notes.join("\n"), /Guessed for gather.*--grid 1; 256 MiB of zeros for to\.\nptxas was not found/);

  save("wide.ptx", Buffer.from(`\uFEFF${GATHER}`, "utf16le"));
  assert.equal(ptxSubject(join(folder, "wide.ptx"), [], {}).target.name, "sm_80");
  const { status, stdout } = warpsmith(["inspect", file, "@511", "@65", "--grid", "1", "--block", "65"]);
  assert.deepEqual([status, /\[fault\] out-of-bounds/.test(stdout)], [1, true]);
});

test("a kernel that the emulator cannot run still gets its static report", () => {
  assert.match(succeeds(["inspect", save("gather.ptx", GATHER), "@8"]), /No counters: the guessed arguments/);
  const text = succeeds(["inspect", save("odd.ptx", GATHER.replace("ret;", "brkpt;\n  ret;"))]);
  assert.match(text, /Registers +~\d+ +spills unknown \(estimate\)[\s\S]*No counters: line 12: .* brkpt/);
});

test("a module's kernel is counted by source line, and its text stays text", {
  skip: process.platform === "win32",
}, () => {
  const file = save(
    "<img src=x>\x1b[31m.mjs",
    `import { f32, kernel, output, thread, u32 } from "${urlOf("dist/kernel.js")}";
    export const fill = kernel({ name: "fill", threads: 32, params: { y: output(f32), step: u32 } }, (p) => {
      p.y.store(thread.x.mul(p.step), thread.x.to(f32).mul(2)); // <script>\x1b]0;x\x07
    });`,
  );
  const text = succeeds(["inspect", file, "y=@64", "step=2", "--grid", "1", "--html", "report.html"]);
  assert.match(text, /\.mjs:3 +global store +1 +4 B +256 bytes +50%/);
  const page = readFileSync(join(folder, "report.html"), "utf8");
  assert.match(page, /<svg[\s\S]*&#60;script&#62;/);
  assert.doesNotMatch(page, /<img|<script|https?:|NaN|undefined/);
  assert.ok(!(text + page).includes("\x1b"));
});

test("a module's default function makes its own launches, and names their operands", () => {
  const file = save(
    "calls.mjs",
    `import { add } from "${urlOf("dist/index.js")}";
    export default (device) => {
      const x = device.zeros({ shape: [4096] });
      return { x, sum: add(x, x) };
    };`,
  );
  const [{ counters }] = JSON.parse(succeeds(["inspect", file, "--json"])).kernels;
  const bytes = counters.operands.flatMap(({ name, read, written }) => [name, read.movedBytes, written.movedBytes]);
  assert.deepEqual(bytes, ["x", 32768, 0, "sum", 0, 16384]);
});

test("ptx prints what inspect assembles", { skip: nvidiaTool("ptxas").skip }, async () => {
  const call = ["softmax", "64x256"];
  const planner = openDevice("emulator", { target: "sm_89", execute: false });
  const [{ ptx }] = await planner.record(parseProblem(call, "f16").prepare(planner).run);
  const text = succeeds(["ptx", ...call, "--target", "sm_89", "--dtype", "f16"]);
  assert.equal(text.slice(text.indexOf("\n") + 1), ptx);
  const report = JSON.parse(succeeds(["inspect", save("softmax.ptx", text), "--blocks", "0", "--json"], {}));
  const [{ resources, machineCode }] = report.kernels;
  assert.deepEqual([report.target, resources.source, resources.spillBytes], ["sm_89", "ptxas", 0]);
  assert.ok(resources.registers > 8 && machineCode.mix["LDG.128"] > 0);
});

test("the command line takes sm_90 for sm_90a, and no other unknown target", () => {
  assert.match(succeeds(["ptx", "softmax", "4x8", "--target", "sm_90"]), /^\.target sm_90a$/m);
  const report = succeeds(["inspect", "softmax", "4x8", "--target", "sm_90", "--blocks", "0", "--json"]);
  assert.equal(JSON.parse(report).target, "sm_90a");
  assert.match(succeeds(["doctor", "--device", "emulator:sm_90", "--match", "dropout"]), /sm_90a/);
  const { status, stderr } = warpsmith(["ptx", "softmax", "4x8", "--target", "sm_91"]);
  assert.equal(status, 1);
  assert.match(stderr, /target must be one of .*"sm_90a".*, got "sm_91"/);
});

test("operators lists each with its parameters and options, and gives calls that work", () => {
  const lines = succeeds(["operators"]).trimEnd().split("\n");
  assert.equal(lines.length, DEFINITIONS.length);
  assert.ok(lines.includes("softmax(x, { axis, out })"));
  assert.match(succeeds(["operators", "softmax"]), /^softmax\(x, .*\n {2}softmax 16384x4096\n {2}softmax 37x200\n/);
});

test("a wrong command is refused in a line", () => {
  for (const [args, message] of [
    [["missing.ptx"], /there is no file missing.ptx/],
    [[save("bad.ptx", GATHER.replace("ret;", "ret"))], /bad.ptx: line 13/],
    [[save("none.mjs", "export const a = 1;")], /exports no kernel/],
    [["add", "--html", "kernel.ptx"], /ends in .html/],
  ]) {
    const { status, stderr } = warpsmith(["inspect", ...args]);
    assert.deepEqual([status, stderr.trimEnd().split("\n").length], [1, 1], stderr);
    assert.match(stderr, message);
  }
});

test("doctor without a driver says so, and checks the CPU", () => {
  const text = succeeds(["doctor", "--match", "softmax"], { WARPSMITH_CUDA_LIBRARY: join(folder, "absent") });
  assert.match(text, /Driver +no NVIDIA driver[\s\S]*Default +the CPU, since no NVIDIA[\s\S]*Every check passed/);
  assert.deepEqual(text.match(/^\w+(?= +ok \()/gm), ["logSoftmax", "logSoftmaxBackward", "softmax", "softmaxBackward"]);
});

test("doctor tells a sound GPU from none, an old one and an old driver", { skip: buildTestDriver() }, () => {
  for (const [gpu, expected, pattern] of [
    [{}, 0, /GPU 0 +Test driver.*sm_90a[\s\S]*softmax( +ok \(\S+\)){3} +row/],
    [{ count: 0 }, 0, /GPU +none[\s\S]*Default +the CPU, since/],
    [{ arch: 61 }, 0, /GPU 0 +passed over: .* capability 6\.1; 7\.5 or later/],
    [{ newestIsa: 70 }, 1, /FAILED[\s\S]*update the driver[\s\S]*6 of the checks failed/],
  ]) {
    const setUp = `import { installTestDriver } from "${urlOf("test/driver/index.js")}"; installTestDriver(${JSON.stringify(gpu)});`;
    const flags = ["--import", pathToFileURL(join(folder, save("driver.mjs", setUp))).href];
    const { status, stdout, stderr } = warpsmith(["doctor", "--match", "softmax 37"], {}, flags);
    assert.equal(status, expected, stdout + stderr);
    assert.match(stdout, pattern);
  }
});

test("doctor also checks the kernels that only large calls would pick, and names one that is wrong", async () => {
  const device = openDevice("emulator", { target: "sm_80" });
  const reference = openDevice("cpu", { threads: 1 });
  const { kernels } = device;
  const launch = kernels.launch.bind(kernels);
  for (const [call, label] of [
    ["conv 2x16x12x12:channels-last 16x1x3x3 groups=16 padding=1", "conv/strips"],
    ["separableConv 2x16x12x12:channels-last 16x1x3x3 32x16x1x1 padding=1 fused=true", "separable/strips"],
  ]) {
    kernels.launch = launch;
    assert.deepEqual((await check(device, reference, call, "f16")).wrong, []);
    kernels.launch = (kernel, ...rest) => {
      if (!kernel.name.includes("_strips_")) launch(kernel, ...rest);
    };
    assert.deepEqual((await check(device, reference, call, "f16")).wrong, [label]);
  }
  reference.dispose();
});

test("doctor's check fails on a device that gets one element wrong", async () => {
  const device = openDevice("emulator");
  const reference = openDevice("cpu", { threads: 1 });
  assert.equal(hasPassed(await check(device, reference, "softmax 4x8", "f32")), true);
  const { backend } = device;
  const read = backend.readSync.bind(backend);
  for (const spoil of [(value) => value * 1.01, () => Number.NaN]) {
    backend.readSync = (...range) => {
      const values = new Float32Array(read(...range).buffer);
      return new Uint8Array(values.with(5, spoil(values[5])).buffer);
    };
    assert.equal(hasPassed(await check(device, reference, "softmax 4x8", "f32")), false);
  }
  reference.dispose();
});
