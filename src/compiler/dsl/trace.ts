// The record of one run of a kernel's body: instructions, registers and nested blocks.
import { fail } from "../../core/errors.js";
import { roundUp } from "../../core/integers.js";
import type { Instruction, Operand, Register, Statement, Variable } from "../ptx/model.js";
import { printOperand } from "../ptx/printer.js";
import { requirementOf } from "../ptx/requirements.js";
import { LIMITS, type Target } from "../ptx/targets.js";
import { type CallSite, captureCallSite } from "./call-site.js";

const REGISTER_PREFIXES: Readonly<Record<string, string>> = {
  pred: "%p",
  b16: "%h",
  b32: "%r",
  b64: "%rd",
  f32: "%f",
  f64: "%fd",
};

/** The body of a kernel, loop or branch. A value is usable while the block that made it is open. */
export class Block {
  open = true;
  /** The common subexpressions that were first computed in this block. They are forgotten at its end. */
  readonly expressions: string[] = [];

  constructor(readonly inLoop: boolean) {}
}

interface EmitOptions {
  readonly guard?: Instruction["guard"];
  /** The instruction may be dropped if nothing uses its result. */
  readonly removable?: boolean;
  readonly pragma?: string;
}

export class Trace {
  readonly body: Statement[] = [];
  readonly removable = new Set<Statement>();
  readonly variables: Variable[] = [];
  readonly callSites = new Map<Statement, CallSite>();
  readonly dynamicShared = { name: "dynamic_shared", bytes: 0, align: 16 };
  staticSharedBytes = 0;
  namedBarriers = 0;
  block = new Block(false);
  private readonly computed = new Map<string, Register>();
  private readonly counters = new Map<string, number>();

  constructor(
    readonly target: Target,
    readonly threads: readonly number[],
    readonly clusterSize: number,
    private readonly keepsCallSites: boolean,
  ) {}

  uniqueName(prefix: string): string {
    const count = this.counters.get(prefix) ?? 0;
    this.counters.set(prefix, count + 1);
    return prefix + count;
  }

  register(type: string): Register {
    return { kind: "register", name: this.uniqueName(REGISTER_PREFIXES[type]), type };
  }

  emit(opcode: string, operands: readonly Operand[], { guard, removable, pragma }: EmitOptions = {}): void {
    const { arch, onlyOn } = requirementOf(opcode);
    if (onlyOn && onlyOn !== this.target.name)
      fail("UNSUPPORTED", `${opcode} needs ${onlyOn}, not ${this.target.name}`);
    if (arch > this.target.arch) fail("UNSUPPORTED", `${opcode} needs sm_${arch} or later, not ${this.target.name}`);
    const instruction: Instruction = { kind: "instruction", opcode, operands, guard, pragma };
    this.body.push(instruction);
    if (removable) this.removable.add(instruction);
    // A stack trace is slow, so only instructions that can fault or earn a warning get one.
    if (this.keepsCallSites && (!removable || /^(ld|div|rem)/.test(opcode)))
      this.callSites.set(instruction, captureCallSite());
  }

  /** Copies into a register that may be written again, so the copy is no common subexpression. */
  move(to: Register, from: Operand): Register {
    this.emit(`mov.${to.type}`, [to, from], { removable: true });
    return to;
  }

  /** The result of a pure instruction. Values are immutable, so an earlier, equal one can be reused. */
  compute(opcode: string, registerType: string, sources: readonly Operand[]): Register {
    let expression = `${registerType} ${opcode}`;
    for (const source of sources) expression += ` ${printOperand(source)}`;
    const earlier = this.computed.get(expression);
    if (earlier) return earlier;
    const result = this.register(registerType);
    this.emit(opcode, [result, ...sources], { removable: true });
    this.computed.set(expression, result);
    this.block.expressions.push(expression);
    return result;
  }

  nested(isLoop: boolean, body: () => void): void {
    const outer = this.block;
    const inner = new Block(isLoop || outer.inLoop);
    this.block = inner;
    try {
      const result: unknown = body();
      if (result instanceof Promise) {
        result.catch(() => {});
        fail("INVALID_ARGUMENT", "the body of a kernel, loop or branch must not be async");
      }
    } finally {
      inner.open = false;
      for (const expression of inner.expressions) this.computed.delete(expression);
      this.block = outer;
    }
  }

  /** Reserves shared memory: static while that fits, since the emulator then knows each array's bounds. */
  reserveShared(bytes: number, align: number): { name: string; offset: number } {
    const staticEnd = roundUp(this.staticSharedBytes, align) + bytes;
    if (staticEnd <= LIMITS.staticSharedBytes) {
      const name = this.uniqueName("shared");
      this.variables.push({ name, space: "shared", type: "b8", align, count: bytes });
      this.staticSharedBytes = staticEnd;
      return { name, offset: 0 };
    }
    const pool = this.dynamicShared;
    const offset = roundUp(pool.bytes, align);
    pool.bytes = offset + bytes;
    pool.align = Math.max(pool.align, align);
    return { name: pool.name, offset };
  }
}

let active: Trace | undefined;

export function trace(): Trace {
  return active ?? fail("INVALID_ARGUMENT", "GPU values can be used only while a kernel's body is running");
}

export function currentBlock(): Block | undefined {
  return active?.block;
}

export function runTrace(next: Trace, body: () => void): void {
  const outer = active;
  active = next;
  try {
    next.nested(false, body);
  } finally {
    active = outer;
  }
}
