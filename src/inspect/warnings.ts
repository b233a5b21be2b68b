// Warnings for a kernel's author, from the PTX, from the assembler's figures and from the counters.

import type { Instruction } from "../compiler/ptx/model.js";
import type { Target } from "../compiler/ptx/targets.js";
import { formatBytes, product } from "../core/integers.js";
import type { Flow } from "./flow.js";
import { count, percent, placeName } from "./format.js";
import { accessesOf } from "./opcodes.js";
import type { Locate } from "./places.js";
import type { Counters, KernelReport, LineCounters, Place, Rule, Warning } from "./report.js";
import { skippedBarriers } from "./static/barriers.js";
import { sumOf } from "./totals.js";

const WIDEST = 16;
/** A line that has less than this share of a kernel's bytes, passes or instructions is not worth a warning. */
const NOTABLE = 0.05;

/** Warnings from the PTX alone. Access widths are left to the counters, if any, which know the accesses that matter. */
export function staticWarnings(flow: Flow, locate: Locate, isCounted: boolean): Warning[] {
  const instructions = flow.blocks.flatMap((block) => block.instructions);
  const accesses = instructions.flatMap(accessesOf);
  const warnings = skippedBarriers(flow).map(({ barrier, cause }): Warning => {
    const what = cause === barrier ? "its guard" : `the branch at ${placeName(locate(cause))}`;
    const message = `Some threads may skip this barrier, since ${what} depends on the thread. That can hang a GPU.`;
    return { rule: "barrier", message, at: locate(barrier) };
  });
  const first = (rule: Rule, instruction: Instruction | undefined, message: string): void => {
    if (instruction) warnings.push({ rule, message, at: locate(instruction) });
  };
  first(
    "local-memory",
    accesses.find(({ space }) => space === "local")?.instruction,
    "Local memory is as slow as global memory. An array stays in registers only if every index is a constant.",
  );
  const innermost = flow.loops.filter((loop) =>
    [...loop.blocks].every((it) => it.loops.length === loop.header.loops.length),
  );
  const looped = innermost.flatMap(({ blocks }) => [...blocks].flatMap((block) => block.instructions));
  first(
    "division",
    looped.find(({ opcode, operands }) => /^(div|rem)\.[su]/.test(opcode) && operands[2]?.kind === "register"),
    "An integer division in an inner loop takes about 20 instructions. A divisor parameter takes a few.",
  );
  const global = accesses.filter(({ space }) => space === "global");
  const widest = global.reduce((most, { bytes }) => Math.max(most, bytes), 0);
  if (!isCounted && widest < WIDEST && !instructions.some(({ opcode }) => opcode.includes(".bulk")))
    first(
      "narrow-access",
      global[0]?.instruction,
      `No global access moves more than ${widest} of 16 bytes per thread.`,
    );
  return warnings;
}

export function resourceWarnings({ resources, grid }: Omit<KernelReport, "warnings">, target: Target): Warning[] {
  const { spillBytes, stackBytes, occupancy, source } = resources;
  const blocks = product(grid);
  const warnings: Warning[] = [];
  const warn = (rule: Rule, message: string): unknown => warnings.push({ rule, message });
  if (spillBytes) warn("spills", `ptxas spills ${spillBytes} bytes of registers per thread.`);
  else if (stackBytes > 0) warn("local-memory", `Each thread has a stack frame of ${formatBytes(stackBytes)}.`);
  if (occupancy.blocks === 0 && source === "ptxas")
    warn("occupancy", `A block needs more ${occupancy.limitedBy} than a multiprocessor has.`);
  if (blocks < 0.9 * target.multiprocessors)
    warn("few-blocks", `The grid has work for only ${blocks} of the ${target.multiprocessors} multiprocessors.`);
  return warnings;
}

const placeOf = ({ ptxLine, source, code }: Place): Place => ({ ptxLine, source, code });

export function counterWarnings({ lines, executed, activeLanes }: Counters): Warning[] {
  const warnings: Warning[] = [];
  /**
   * One warning for the lines that share a fault, placed at the worst. Foreign PTX has a line for each unrolled copy.
   */
  const warn = (
    rule: Rule,
    harm: (line: LineCounters) => number | undefined,
    whole: number,
    describe: (worst: LineCounters, total: number) => string,
  ): void => {
    const harmed = lines.filter((line) => harm(line)).sort((a, b) => (harm(b) ?? 0) - (harm(a) ?? 0));
    const total = sumOf(harmed, harm);
    if (total === 0 || total < NOTABLE * whole) return;
    const others = harmed.length > 1 ? ` This is the worst of ${harmed.length} lines.` : "";
    warnings.push({ rule, message: describe(harmed[0], total) + others, at: placeOf(harmed[0]) });
  };
  const used = sumOf(lines, (it) => it.usedBytes);
  const moved = sumOf(lines, (it) => it.movedBytes);
  warn(
    "sectors",
    ({ usedBytes = 0, movedBytes = 0 }) => movedBytes - usedBytes,
    moved,
    ({ kind, usedBytes = 0, movedBytes = 1 }) =>
      `This ${kind} uses ${percent(usedBytes / movedBytes)} of the sectors that it moves. Let neighbouring threads access neighbouring bytes.`,
  );
  warn(
    "narrow-access",
    ({ width = WIDEST, usedBytes, kind }) => (width < WIDEST && !kind.endsWith("atomic") ? usedBytes : 0),
    4 * used,
    ({ width }, total) =>
      `${percent(total / used)} of the global bytes move in accesses narrower than 16 bytes per thread, here ${width}.`,
  );
  warn(
    "bank-conflicts",
    (line) => line.bankConflicts,
    sumOf(lines, ({ kind, requests, width = 0 }) => (kind.startsWith("shared") ? requests * Math.ceil(width / 4) : 0)),
    ({ kind, bankConflicts = 0, requests }) =>
      `Bank conflicts add ${count(bankConflicts / requests)} passes to each ${kind} here. Pad or swizzle the rows.`,
  );
  warn(
    "divergence",
    (line) => (activeLanes < 0.75 && executed.instructions > 0 ? line.divergent : 0),
    0,
    ({ divergent = 0, requests }) =>
      `Only ${percent(activeLanes)} of the lanes are active on average. This branch splits ${percent(divergent / requests)} of its warps.`,
  );
  return warnings;
}
