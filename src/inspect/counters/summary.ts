// Turns a launch's tally into totals by operand and by source line.
import type { Allocation } from "../../backends/backend.js";
import type { Pipe } from "../../compiler/ptx/gpus.js";
import type { Instruction } from "../../compiler/ptx/model.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { lastOf, mapValues } from "../../core/collections.js";
import type { Block, Loop } from "../flow.js";
import { flopsOf, kindOf, listingOf } from "../opcodes.js";
import type { Locate } from "../places.js";
import type { Counters, LineCounters, OperandTraffic, Traffic } from "../report.js";
import { sumOf } from "../totals.js";
import type { Footprint } from "./footprint.js";
import { AccessTally, type Tally } from "./tally.js";

const MAIN_LOOP_SHARE = 0.25;
const PRODUCT = /^(mma|wgmma\.mma)/;
const ASYNC_LOAD = /^cp\.async.*\.shared.*\.global/;

export interface Operand extends Allocation {
  readonly name: string;
  readonly scratch: boolean;
}

type Counts = Partial<Record<"requests" | "usedBytes" | "movedBytes" | "bankConflicts" | "divergent", number>>;

const has = (blocks: Iterable<Block>, pattern: RegExp): boolean =>
  [...blocks].some(({ instructions }) => instructions.some(({ opcode }) => pattern.test(opcode)));

/** A loop is judged without the loops inside it, so a persistent kernel's epilogue is in no main loop. */
function mainLoopsOf({ program: { flow }, blocks, costs, work }: Tally): Loop[] {
  return flow.loops.filter((loop) => {
    const own = [...loop.blocks].filter(({ loops }) => loops.length === loop.header.loops.length);
    const isProducer = has(own, ASYNC_LOAD) && !has(loop.blocks, PRODUCT);
    const done = sumOf(own, ({ index }) => costs[index] * blocks[index].threads);
    return has(own, PRODUCT) || isProducer || done >= MAIN_LOOP_SHARE * work;
  });
}

function linesOf(tally: Tally, scale: number, locate: Locate): LineCounters[] {
  const { program, accesses, blocks } = tally;
  const mainLoops = mainLoopsOf(tally);
  const lines = new Map<string, LineCounters>();
  const add = (instruction: Instruction, kind: string, inMainLoop: boolean, counts: Counts, width?: number): void => {
    if (!counts.requests) return;
    const place = locate(instruction);
    const key = [place.source ?? place.ptxLine, kind, width, inMainLoop].join();
    const line: LineCounters = lines.get(key) ?? { ...place, kind, requests: 0, inMainLoop, width };
    const sums = mapValues(counts as Required<Counts>, (count, name) => (line[name] ?? 0) + Math.round(count * scale));
    lines.set(key, { ...line, ...sums });
  };
  for (const { index, instructions, loops } of program.flow.blocks) {
    const inMainLoop = loops.some((loop) => mainLoops.includes(loop));
    for (const number of program.accessesIn[index]) {
      const { instruction, action, bytes } = program.accesses[number];
      const { requests, usedBytes, movedBytes, bankConflicts } = accesses[number];
      add(instruction, `global ${action}`, inMainLoop, { requests: requests.global, usedBytes, movedBytes }, bytes);
      add(instruction, `shared ${action}`, inMainLoop, { requests: requests.shared, bankConflicts }, bytes);
      add(instruction, `local ${action}`, inMainLoop, { requests: requests.local }, bytes);
    }
    for (const instruction of instructions.filter(({ opcode }) => kindOf(opcode) === "TMA")) {
      const { requests, usedBytes, movedBytes } = tally.copies.get(instruction.line) ?? new AccessTally();
      const kind = instruction.opcode.includes("bulk_group") ? "TMA store" : "TMA load";
      add(instruction, kind, inMainLoop, { requests: requests.global, usedBytes, movedBytes });
    }
    const { warps: requests, divergent } = blocks[index];
    if (divergent > 0) add(lastOf(instructions), "branch", inMainLoop, { requests, divergent });
  }
  return [...lines.values()];
}

function operandsOf({ footprints }: Tally, scale: number, operands: readonly Operand[]): OperandTraffic[] {
  return operands.flatMap(({ name, address, bytes, scratch }) => {
    const own = [...footprints].filter(([window]) => window * 2 ** 32 >= address && window * 2 ** 32 < address + bytes);
    const traffic = (parts: readonly Footprint[]): Traffic => {
      const total = (field: keyof Traffic): number => Math.round(scale * parts.reduce((sum, it) => sum + it[field], 0));
      return {
        usedBytes: total("usedBytes"),
        movedBytes: total("movedBytes"),
        pastL1Bytes: total("pastL1Bytes"),
        distinctBytes: Math.min(total("distinctBytes"), bytes),
      };
    };
    const read = traffic(own.map(([, it]) => it.read));
    const written = traffic(own.map(([, it]) => it.written));
    return own.length > 0 ? [{ name, bytes, scratch, read, written }] : [];
  });
}

export function summarize(tally: Tally, blocks: number, operands: readonly Operand[], locate: Locate): Counters {
  const scale = blocks / tally.blocksRun;
  const runs = tally.program.flow.blocks.flatMap(({ index, instructions }) =>
    instructions.map(({ opcode }) => ({ opcode, ...tally.blocks[index] })),
  );
  const flops: Partial<Record<Pipe, number>> = {};
  for (const { opcode, threads } of runs) {
    const [pipe, count = 0] = flopsOf(opcode) ?? [];
    if (pipe && threads > 0) flops[pipe] = (flops[pipe] ?? 0) + Math.round(count * threads * scale);
  }
  const total = (field: "warps" | "threads"): number => runs.reduce((sum, run) => sum + run[field], 0);
  return {
    blocks,
    blocksRun: tally.blocksRun,
    executed: listingOf(runs.map(({ opcode, warps }) => [kindOf(opcode), warps * scale])),
    activeLanes: total("threads") / (WARP_SIZE * total("warps")),
    flops,
    operands: operandsOf(tally, scale, operands),
    lines: linesOf(tally, scale, locate),
  };
}
