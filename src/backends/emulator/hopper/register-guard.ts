// Catches instructions that touch the registers of a `wgmma` in flight. The registers of each operand share a few
// words of the thread's frame, which compiled code looks at once in each basic block that uses them.

import { forEachRead, forEachWrite } from "../../../compiler/ptx/analysis.js";
import type { Instruction, Operand, Register } from "../../../compiler/ptx/model.js";
import type { Code } from "../../../compiler/wasm/code.js";
import { remember } from "../../../core/collections.js";
import type { Emitter } from "../emitter.js";
import { HEADER } from "../frame.js";
import { Fault } from "../memory.js";
import { FRAME, loadWord, type Slots, storeWord } from "../registers.js";

export interface Fragment {
  /** Compilers move accumulators in flight, and ptxas gives both names one register. So a `copy` is in flight too. */
  readonly role: "accumulator" | "A operand" | "copy";
  /** The frame's word for when the last wgmma with it was issued. The next says if it was touched since a fence. */
  readonly word: number;
  /** The PTX line of a wgmma that uses the fragment. */
  readonly line: number | undefined;
}

const registersOf = (operand: Operand | undefined): Register[] =>
  operand?.kind === "vector" ? operand.items.filter((item) => item.kind === "register") : [];
const isWgmma = ({ opcode }: Instruction): boolean => opcode.startsWith("wgmma.mma_async");

export class RegisterGuard {
  readonly fragments: Fragment[] = [];
  private readonly byOperand = new Map<Operand, Fragment>();
  private readonly byRegister = new Map<Register, Fragment[]>();
  /** What the current basic block has already checked. Only a meeting, which ends a block, puts registers in flight. */
  private checked = new Set<Fragment>();
  private block: Emitter | undefined;

  constructor(
    instructions: readonly Instruction[],
    private readonly slots: Slots,
  ) {
    const known = new Map<string, Fragment>();
    const ids = new Map<Register, number>();
    for (const { operands, line } of instructions.filter(isWgmma)) {
      for (const [i, role] of (["accumulator", "A operand"] as const).entries()) {
        const registers = registersOf(operands[i]);
        const key = `${role} ${registers.map((register) => remember(ids, register, () => ids.size))}`;
        if (registers.length === 0) continue;
        const fragment = remember(known, key, () => this.add(role, registers, line));
        this.byOperand.set(operands[i], fragment);
      }
    }
    for (let count = 0; count < this.fragments.length; ) {
      count = this.fragments.length;
      for (const instruction of instructions) {
        const [source] = this.movedBy(instruction);
        const to = instruction.operands[0] as Register;
        if (source && !this.byRegister.has(to)) this.add("copy", [to], source.line);
      }
    }
  }

  /** The register operands among a wgmma's first two. */
  fragmentsOf({ operands }: Instruction): Fragment[] {
    return operands.slice(0, 2).flatMap((operand) => this.byOperand.get(operand) ?? []);
  }

  /** Compiles the checks that go in front of an instruction. */
  before(instruction: Instruction, emit: Emitter): void {
    if (this.fragments.length === 0) return;
    const moved = this.movedBy(instruction);
    if (this.block !== emit || instruction.guard || moved.length > 0) this.checked = new Set();
    this.block = instruction.guard ? undefined : emit;
    const read = (register: Register): void => {
      for (const fragment of this.resultsIn(register)) this.touch(fragment, register, "read", emit);
    };
    if (moved.length > 0) this.move(moved, instruction.operands[0] as Register, emit);
    else if (isWgmma(instruction)) registersOf(instruction.operands[1]).forEach(read);
    else {
      forEachRead(instruction, read);
      forEachWrite(instruction, (register) => {
        for (const fragment of this.byRegister.get(register) ?? []) {
          if (fragment.role === "copy") storeWord(emit.code.get(FRAME).i32(0), fragment.word);
          else this.touch(fragment, register, "written", emit);
        }
      });
    }
  }

  private add(role: Fragment["role"], registers: readonly Register[], line: number | undefined): Fragment {
    const fragment = { role, line, word: this.slots.reserve(2) };
    for (const register of registers) remember(this.byRegister, register, () => []).push(fragment);
    this.fragments.push(fragment);
    return fragment;
  }

  private resultsIn(register: Register): Fragment[] {
    return this.byRegister.get(register)?.filter(({ role }) => role !== "A operand") ?? [];
  }

  /** The fragments of the source, if the instruction only gives a result another name. */
  private movedBy({ opcode, operands: [to, from] }: Instruction): Fragment[] {
    if (!opcode.startsWith("mov.") || to?.kind !== "register" || from?.kind !== "register") return [];
    return this.byRegister.get(to)?.some(({ role }) => role === "A operand") ? [] : this.resultsIn(from);
  }

  private move(sources: readonly Fragment[], to: Register, emit: Emitter): void {
    const { code } = emit;
    const issued = code.i32(0).keep("i32");
    for (const { word } of sources) pushLater(code, issued, word).set(issued);
    for (const fragment of this.resultsIn(to)) {
      if (fragment.role === "copy") {
        storeWord(code.get(FRAME, issued), fragment.word);
        continue;
      }
      loadWord(code.get(issued), HEADER.wgmmaDone).op("i32.gt_s").open("if");
      storeWord(pushLater(code.get(FRAME), issued, fragment.word), fragment.word).op("else");
      this.touch(fragment, to, "written", emit);
      code.op("end");
    }
    this.checked.clear();
  }

  private touch(fragment: Fragment, { name }: Register, access: string, emit: Emitter): void {
    if (this.checked.has(fragment)) return;
    this.checked.add(fragment);
    const { word, role, line } = fragment;
    loadWord(loadWord(emit.code, word), HEADER.wgmmaDone).op("i32.gt_s").open("if");
    emit.perform((_context, _box, thread) => {
      const what = `${role === "A operand" ? "the A operand" : "an accumulator"} of the wgmma at PTX line ${line}`;
      throw new Fault(
        "race",
        thread,
        `${name} is ${access} while it is ${what}, with no wgmma.wait_group that covers it`,
      );
    });
    storeWord(emit.code.op("end").get(FRAME).i32(1), word + 1);
  }
}

/** The later of two times: one in a local, and one in the frame. */
function pushLater(code: Code, local: number, word: number): Code {
  loadWord(code.get(local), word);
  return loadWord(code.get(local), word).op("i32.gt_s").op("select");
}
