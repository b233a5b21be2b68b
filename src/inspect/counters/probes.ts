// Puts probes among an entry's instructions: one where each basic block starts, and one before each access.
import type { Handler } from "../../backends/emulator/emitter.js";
import { spaceOf } from "../../backends/emulator/instructions/memory.js";
import { WINDOWS } from "../../backends/emulator/memory.js";
import type { Probe } from "../../backends/emulator/observer.js";
import type { Entry, Instruction, Operand } from "../../compiler/ptx/model.js";
import { type Block, Flow, type Loop } from "../flow.js";
import { type Access, accessesOf } from "../opcodes.js";
import { ACCESS_WORDS, type Traces } from "./traces.js";

/** A loop that only waits on an mbarrier. Its count of iterations is an accident of the emulator's schedule. */
function isPolling({ blocks }: Loop): boolean {
  const opcodes = [...blocks].flatMap(({ instructions }) => instructions.map(({ opcode }) => opcode));
  const waits = (opcode: string): boolean => /^mbarrier\.(try|test)_wait/.test(opcode);
  return opcodes.some(waits) && opcodes.every((it) => waits(it) || !/^(ld|st|cp|atom|red|bar|mbar|mma|wgmma)/.test(it));
}

function probe({ line }: Instruction, compile: Handler, guard?: Probe["guard"], operands: Operand[] = []): Probe {
  return { kind: "instruction", opcode: "probe", operands, guard, line, compile };
}

export class Instrumented {
  readonly flow: Flow;
  readonly entry: Entry;
  readonly accesses: Access[] = [];
  /** For each block, the numbers of its accesses. */
  readonly accessesIn: number[][] = [];

  constructor(
    plain: Entry,
    /** Where the probes report. Each launch has its own. */
    private readonly traces: () => Traces,
  ) {
    this.flow = new Flow(plain);
    const polling = this.flow.loops.filter(isPolling);
    const probes = new Map<unknown, Probe[]>();
    for (const block of this.flow.blocks) {
      const numbers: number[] = [];
      this.accessesIn.push(numbers);
      for (const [i, instruction] of block.instructions.entries()) {
        const before = i > 0 ? [] : [this.blockProbe(block, polling)];
        for (const access of accessesOf(instruction)) {
          numbers.push(this.accesses.length);
          before.push(this.accessProbe(access, this.accesses.push(access) - 1));
        }
        probes.set(instruction, before);
      }
    }
    this.entry = { ...plain, body: plain.body.flatMap((it) => [...(probes.get(it) ?? []), it]) };
  }

  private blockProbe(block: Block, polling: readonly Loop[]): Probe {
    const loop = polling.findIndex(({ blocks }) => blocks.has(block));
    const isHeader = polling[loop]?.header === block;
    return probe(block.instructions[0], (_, emit) =>
      emit.perform((context, _box, thread) => {
        const trace = this.traces().of(context, thread);
        if (isHeader && trace.polling === loop) trace.length = trace.pollStart;
        else if (isHeader) trace.pollStart = trace.length;
        trace.polling = loop;
        const at = trace.extend(1);
        trace.words[at] = ~block.index;
      }),
    );
  }

  private accessProbe({ instruction, operand, bytes, lanes, space }: Access, number: number): Probe {
    const address = instruction.operands[operand];
    // A `cp.async` may read fewer bytes than it writes, or with a predicate set none.
    const [extent] = instruction.opcode.startsWith("cp") && space === "global" ? instruction.operands.slice(3) : [];
    const hasExtent = extent !== undefined && !(extent.kind === "register" && extent.type.endsWith("64"));
    const isSwitch = extent?.kind === "register" && extent.type === "pred";
    const compile: Handler = (op, emit) => {
      // A generic access may still name a variable, whose address is then one of its own space.
      const known = space === "generic" ? spaceOf(op, emit, address) : space;
      const window = known === "shared" || known === "local" ? WINDOWS[known] : undefined;
      emit.sendAddress(0, address);
      if (hasExtent) emit.send(2, extent, isSwitch ? "pred" : "u32");
      emit.perform((context, box, thread) => {
        const { i32 } = context.views;
        const trace = this.traces().of(context, thread);
        const size = !hasExtent ? bytes : isSwitch ? (1 - i32[box + 2]) * bytes : i32[box + 2];
        if (size === 0 || (trace.thread & 31) >= lanes) return;
        const at = trace.extend(ACCESS_WORDS);
        const { words } = trace;
        words[at] = number;
        words[at + 1] = i32[box];
        words[at + 2] = window ?? i32[box + 1];
        words[at + 3] = size;
      });
    };
    return probe(instruction, compile, instruction.guard, hasExtent ? [address, extent] : [address]);
  }
}
