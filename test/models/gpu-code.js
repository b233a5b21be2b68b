// Judges the headline workloads' GPU code without a GPU, and prints the table of docs/inspecting.md.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { callSubject, parseProblem } from "#internal/cli";
import { TARGETS } from "#internal/compiler";
import { inspect, percent, sumOf, tensorShare, totalsOf } from "#internal/inspect";
import { earlierProblem } from "../support/assembly.js";
import { earlierAssemblers, nvidiaTool } from "../support/tools.js";

const KEYS = "1x8x32768x128";
/** `[inputs, outputs, stride, side]` of the MobileNet blocks that move the most bytes. */
const SEPARABLE = [
  [32, 64, 1, 112],
  [64, 128, 2, 112],
  [128, 128, 1, 56],
  [128, 256, 2, 56],
];

/** `[channels, stride, side]` of MobileNet's depthwise layers, but for the two that give 7×7. */
const DEPTHWISE = [
  ...SEPARABLE.map(([inputs, , stride, side]) => [inputs, stride, side]),
  [256, 1, 28],
  [256, 2, 28],
  [512, 1, 14],
];

/** `[name, call, rules]`. A call without tensors is the operator's example. Where blocks differ, more are sampled. */
const WORKLOADS = [
  ["Matmul 4096³", "linear", ["matrix", "denseLoop"]],
  ["Convolution 3×3", "conv", ["matrix"]],
  ["Its data gradient", "convBackwardData", ["tensorCores"]],
  ["Its filter gradient", "convBackwardFilter", ["tensorCores"]],
  ...SEPARABLE.map(([inputs, outputs, stride, side]) => [
    `Separable ${inputs}→${outputs}${stride > 1 ? ", stride 2" : ""}`,
    `separableConv 32x${inputs}x${side}x${side}:channels-last ${inputs}x1x3x3 ${outputs}x${inputs}x1x1 padding=1 stride=${stride}`,
    ["tensorCores", "wide", "frugal"],
    // The third is so close to the limit that a sample could pass by chance.
    { sampling: inputs === outputs ? "all" : 16 },
  ]),
  ...DEPTHWISE.map(([channels, stride, side]) => [
    `Depthwise ${channels}${stride > 1 ? ", stride 2" : ""}`,
    `conv 32x${channels}x${side}x${side}:channels-last ${channels}x1x3x3 groups=${channels} padding=1 stride=${stride}`,
    ["wide", "frugal"],
    { sampling: "all" },
  ]),
  ["Attention, causal", "attention", ["matrix"]],
  ["Attention, decoding", `attention 1x32x1x128 ${KEYS} ${KEYS}`, ["wide", "frugal"], { sampling: 64 }],
  ["Matmul 16×4096×4096", "linear 16x4096 4096x4096", ["tensorCores", "wide", "frugal"]],
  ["GEMV", "gemv", ["wide", "frugal"]],
  ["GEMV, transposed", "gemv transpose=true", ["wide", "frugal"]],
  ["q4_k `linear`", "linear 1x4096 14336x4096:q4_k", ["wide", "frugal"]],
  ["Add", "add", ["wide", "frugal"]],
  ["Softmax", "softmax", ["wide", "frugal"]],
  ["Add + RMSNorm", "addRmsNorm", ["wide", "frugal"]],
  ["Layer norm", "layerNorm", ["wide", "frugal"]],
  ["Cross-entropy", "crossEntropy", ["wide", "frugal"]],
];

const has = ({ machineCode }, pattern) => Object.keys(machineCode.mix).some((name) => pattern.test(name));
const blocksOf = ({ grid: [x, y, z] }) => x * y * z;
const atMost = (value, limit, what) => assert.ok(value <= limit, `${what} is ${value.toFixed(3)}, over ${limit}`);

/** `main` is the kernel that moves the most, and `totals` are the whole call's. */
const RULES = {
  tensorCores: ({ main }) => assert.ok(has(main, /^HG?MMA/), "no tensor-core instruction"),
  matrix({ main, target }) {
    for (const pattern of target.arch === 90 ? [/^HGMMA/, /^UTMALDG/] : [/^HMMA/, /^LDGSTS/])
      assert.ok(has(main, pattern), `no ${pattern}`);
  },
  denseLoop: ({ main, target }) => assert.ok(target.arch === 90 || tensorShare(main.machineCode.mainLoop) >= 0.5),
  wide({ main, target, totals }) {
    const narrow = sumOf(main.counters.lines, ({ width = 16, usedBytes }) => (width < 16 ? usedBytes : 0));
    atMost(narrow / sumOf(main.counters.lines, (it) => it.usedBytes), 0.05, "the share of bytes in narrow accesses");
    assert.ok(has(main, /^LDG.*\.128|^UTMALDG|^UBLKCP/), "no 16-byte load in the machine code");
    assert.ok(blocksOf(main) >= target.multiprocessors, `only ${blocksOf(main)} blocks`);
    atMost(1 - totals.sectorUse, 0.05, "the unused share of the sectors");
  },
  frugal: ({ totals }) => atMost(totals.movedBytes / totals.fewestBytes, 1.05, "bytes moved over the fewest"),
};

function rowOf(name, { main, target, totals, conflicts }, rules) {
  const { resources, machineCode } = main;
  const unit = Object.keys(machineCode.mainLoop?.mix ?? {}).find((it) => /MMA/.test(it));
  return [
    name,
    target.name,
    blocksOf(main),
    resources.registers,
    unit === "HMMA" ? `HMMA, ${percent(tensorShare(machineCode.mainLoop))}` : (unit ?? ""),
    rules.includes("wide") ? `${(totals.movedBytes / totals.fewestBytes).toFixed(2)}×` : "",
    percent(totals.sectorUse),
    conflicts,
  ];
}

const HEADINGS = ["Workload", "Target", "Blocks", "Registers", "Main loop", "Bytes moved", "Sector use", "Conflicts"];
const rows = [];
const skip = nvidiaTool("ptxas").skip ?? nvidiaTool("nvdisasm").skip;
const skipEarlier = earlierAssemblers().find((it) => it.skip)?.skip;
const folder = mkdtempSync(join(tmpdir(), "warpsmith-"));

for (const [name, call, rules, { sampling } = {}] of WORKLOADS) {
  for (const target of [TARGETS.sm_80, TARGETS.sm_90a]) {
    test(`${name} on ${target.name}`, { skip }, async () => {
      const { kernels } = await inspect(callSubject(parseProblem(call.split(" "))), { target, sampling });
      for (const { name, resources, warnings, counters, whyNotCounted } of kernels) {
        assert.deepEqual([resources.source, resources.spillBytes, resources.stackBytes], ["ptxas", 0, 0], name);
        // Serialised wgmma is among the assembler's remarks.
        assert.deepEqual(
          warnings.filter(({ rule }) => ["fault", "assembler", "barrier"].includes(rule)),
          [],
        );
        assert.ok(counters, whyNotCounted);
      }
      const [main] = kernels.toSorted((a, b) => totalsOf(b.counters).movedBytes - totalsOf(a.counters).movedBytes);
      const lines = kernels.flatMap(({ counters }) => counters.lines);
      const conflicts = sumOf(lines, (line) => (line.inMainLoop ? line.bankConflicts : 0));
      const found = { main, target, conflicts, totals: totalsOf(...kernels.map(({ counters }) => counters)) };
      rows.push(rowOf(name, found, rules));
      assert.equal(conflicts, 0, "bank conflicts in a main loop");
      for (const rule of rules) RULES[rule](found);
    });

    test(`${name} on ${target.name}, as earlier drivers compile it`, { skip: skipEarlier }, async () => {
      const device = openDevice("emulator", { target: target.name, execute: false });
      const launches = await device.record(() => callSubject(parseProblem(call.split(" "))).run(device, () => {}));
      assert.ok(launches.length > 0);
      for (const { name, ptx } of launches) {
        const file = join(folder, "kernel.ptx");
        writeFileSync(file, ptx);
        assert.equal(await earlierProblem(file, ptx), undefined, name);
      }
    });
  }
}

after(() => {
  rmSync(folder, { recursive: true });
  const table = [HEADINGS, HEADINGS.map(() => "-"), ...rows];
  const widths = HEADINGS.map((_, i) => Math.max(...table.map((row) => String(row[i]).length)));
  for (const [index, row] of table.entries())
    console.log(`| ${row.map((cell, i) => String(cell).padEnd(widths[i], index === 1 ? "-" : " ")).join(" | ")} |`);
});
