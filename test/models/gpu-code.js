// Judges the headline workloads' GPU code without a GPU, and prints the table of docs/inspecting.md.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { callSubject, parseProblem, WORKLOADS } from "#internal/cli";
import { TARGETS } from "#internal/compiler";
import { inspect, percent, sumOf, tensorShare, totalsOf } from "#internal/inspect";
import { earlierProblem } from "../support/assembly.js";
import { earlierAssemblers, nvidiaTool } from "../support/tools.js";

const has = ({ machineCode }, pattern) => Object.keys(machineCode.mix).some((name) => pattern.test(name));
const blocksOf = ({ grid: [x, y, z] }) => x * y * z;
const atMost = (value, limit, what) => assert.ok(value <= limit, `${what} is ${value.toFixed(3)}, over ${limit}`);

/** `main` is the kernel that moves the most, and `totals` are the whole call's. */
const RULES = {
  "tensor-cores": ({ main }) => assert.ok(has(main, /^HG?MMA/), "no tensor-core instruction"),
  "async-copies"({ main, target }) {
    for (const pattern of target.arch === 90 ? [/^HGMMA/, /^UTMALDG/] : [/^HMMA/, /^LDGSTS/])
      assert.ok(has(main, pattern), `no ${pattern}`);
  },
  "dense-main-loop": ({ main, target }) =>
    assert.ok(target.arch === 90 || tensorShare(main.machineCode.mainLoop) >= 0.5),
  "wide-accesses"({ main, target, totals }) {
    const narrow = sumOf(main.counters.lines, ({ width = 16, usedBytes }) => (width < 16 ? usedBytes : 0));
    atMost(narrow / sumOf(main.counters.lines, (it) => it.usedBytes), 0.05, "the share of bytes in narrow accesses");
    assert.ok(has(main, /^LDG.*\.128|^UTMALDG|^UBLKCP/), "no 16-byte load in the machine code");
    assert.ok(blocksOf(main) >= target.multiprocessors, `only ${blocksOf(main)} blocks`);
    atMost(1 - totals.sectorUse, 0.05, "the unused share of the sectors");
  },
  "fewest-bytes": ({ totals }) => atMost(totals.movedBytes / totals.fewestBytes, 1.05, "bytes moved over the fewest"),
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
    rules.includes("fewest-bytes") ? `${(totals.movedBytes / totals.fewestBytes).toFixed(2)}×` : "",
    percent(totals.sectorUse),
    conflicts,
  ];
}

const HEADINGS = ["Workload", "Target", "Blocks", "Registers", "Main loop", "Bytes moved", "Sector use", "Conflicts"];
const rows = [];
const skip = nvidiaTool("ptxas").skip ?? nvidiaTool("nvdisasm").skip;
const skipEarlier = earlierAssemblers().find((it) => it.skip)?.skip;
const folder = mkdtempSync(join(tmpdir(), "warpsmith-"));

for (const { call, code } of WORKLOADS.filter((it) => it.code)) {
  const { title: name, rules, sampling } = code;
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
