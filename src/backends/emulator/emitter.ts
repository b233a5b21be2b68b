import { forEachRead, forEachWrite } from "../../compiler/ptx/analysis.js";
import {
  type FloatLiteral,
  type IntegerLiteral,
  type Name,
  numberOf,
  type Operand,
  type Register,
} from "../../compiler/ptx/model.js";
import { Code, type ScalarType } from "../../compiler/wasm/code.js";
import { product } from "../../core/integers.js";
import { RANK_SHIFT } from "./cluster.js";
import { bits, type Decoded, isIntegral, isSigned } from "./decoder.js";
import { HEADER, MAILBOX } from "./frame.js";
import type { RegisterGuard } from "./hopper/register-guard.js";
import { FRAME, kindOf, loadWord, RegisterLocals, reinterpret, type Slots, storeWord } from "./registers.js";
import type { Meeting, Site, ThreadAction } from "./sites.js";
import { MISSING_SPECIAL_REGISTER, SPECIAL_REGISTERS } from "./special-registers.js";
import type { Symbols } from "./symbols.js";

/** What all blocks of one entry share while they are compiled. */
export interface Unit {
  readonly checked: boolean;
  readonly symbols: Symbols;
  readonly slots: Slots;
  readonly sites: Site[];
  readonly guard: RegisterGuard;
  /** The registers that some instruction reads. */
  readonly used: ReadonlySet<Register>;
}

/**
 * Compiles one instruction. A collective instruction ends the basic block, and returns a function that fetches its
 * results.
 */
export type Handler = (op: Decoded, emit: Emitter) => void | ((after: Emitter) => void);

/** The imported function that runs a site's action. */
const SERVE = 0;

const wordsOf = (type: string): number => Math.ceil(bits(type) / 32);

/** Writes the Wasm function of one basic block, for one thread. */
export class Emitter {
  readonly code = new Code(["i32"], ["i32"]);
  readonly registers: RegisterLocals;
  /** The instruction being compiled. */
  op!: Decoded;
  private guarded = false;

  constructor(readonly unit: Unit) {
    this.registers = new RegisterLocals(this.code, unit.slots);
  }

  /** Compiles `body` so that it runs only where the instruction's guard holds. */
  underGuard(body: () => void): void {
    const { instruction } = this.op;
    if (!instruction.guard) {
      body();
      return;
    }
    // A register that was first fetched inside the `if` would be missing after it.
    forEachRead(instruction, (register) => this.registers.fetch(register));
    forEachWrite(instruction, (register) => this.registers.fetch(register));
    this.push(instruction.guard, "pred").open("if");
    this.guarded = true;
    body();
    this.guarded = false;
    this.code.op("end");
  }

  /** Puts an operand on the stack. Integers narrower than 32 bits are extended by their sign. */
  push(operand: Operand, type: string): Code {
    const kind = kindOf(type);
    if (operand.kind === "vector" && operand.items.length === 1) return this.push(operand.items[0], type);
    if (operand.kind === "not") return this.push(operand.register, "pred").op("i32.eqz");
    if (operand.kind === "integer" || operand.kind === "float") this.pushLiteral(operand, type);
    else if (operand.kind === "name") this.pushName(operand, kind);
    else if (operand.kind !== "register") this.op.invalid(`needs a scalar operand, got ${operand.kind}`);
    else if (this.isWider(operand, type)) {
      this.registers.push(operand, "i64");
      reinterpret(this.code.op("i32.wrap_i64"), "i32", kind);
    } else this.registers.push(operand, kind);
    return this.extend(type);
  }

  pushAll(operands: readonly Operand[], type: string): Code {
    for (const operand of operands) this.push(operand, type);
    return this.code;
  }

  /** Puts an operand in a new local. */
  hold(operand: Operand, type: string): number {
    return this.push(operand, type).keep(kindOf(type));
  }

  /** Pops the stack into a destination. */
  assign(operand: Operand, type: string): void {
    if (operand.kind === "vector" && operand.items.length === 1) this.assign(operand.items[0], type);
    else if (operand.kind === "name" && operand.name === "_") this.code.op("drop");
    else if (operand.kind === "name") this.op.invalid(`writes to ${operand.name}, which is not a declared register`);
    else if (operand.kind !== "register") this.op.invalid("needs a register as its destination");
    else if (this.isWider(operand, type)) {
      reinterpret(this.extend(type), kindOf(type), "i32");
      this.code.op(isSigned(type) ? "i64.extend_i32_s" : "i64.extend_i32_u");
      this.registers.pop(operand, "i64", this.guarded);
    } else {
      this.extend(type);
      this.registers.pop(operand, kindOf(type), this.guarded);
    }
  }

  /** Pushes an address operand as an i64. */
  pushAddress(operand: Operand): Code {
    if (operand.kind !== "address" || operand.rest) return this.op.invalid("needs an address in brackets");
    const { base, offset } = operand;
    const width = base.kind === "register" ? Math.min(bits(base.type), 64) : 64;
    const code = this.push(base, `u${width}`);
    if (width < 64) return code.opWith("i32.add", offset).op("i64.extend_i32_u");
    return offset === 0 ? code : code.opWith("i64.add", offset);
  }

  /** Stores an operand in the mailbox, at a word index. */
  send(word: number, operand: Operand, type: string): void {
    this.code.get(FRAME);
    this.push(operand, type).access(`${kindOf(type)}.store`, 4 * (MAILBOX + word));
  }

  /** Stores operands one after another. */
  sendAll(word: number, operands: readonly Operand[], type: string): void {
    for (const [i, operand] of operands.entries()) this.send(word + i * wordsOf(type), operand, type);
  }

  /** Stores an address in two words of the mailbox. */
  sendAddress(word: number, operand: Operand): void {
    this.code.get(FRAME);
    this.pushAddress(operand).access("i64.store", 4 * (MAILBOX + word));
  }

  receive(word: number, operand: Operand, type: string): void {
    this.code.get(FRAME).access(`${kindOf(type)}.load`, 4 * (MAILBOX + word));
    this.assign(operand, type);
  }

  receiveAll(word: number, operands: readonly Operand[], type: string): void {
    for (const [i, operand] of operands.entries()) this.receive(word + i * wordsOf(type), operand, type);
  }

  /** For an instruction that exists only as a part of the checks. */
  needChecks(): void {
    if (!this.unit.checked) this.op.unsupported(`${this.op.instruction.opcode} for the cpu device`);
  }

  /** Calls into JavaScript. */
  perform(action: ThreadAction): void {
    const site = this.unit.sites.push({ instruction: this.op.instruction, action }) - 1;
    this.code.i32(site).get(FRAME).op("call", SERVE);
  }

  /** Parks the thread at the end of this block, until the others arrive. */
  meet(meeting: Meeting): void {
    this.setState(this.unit.sites.push({ instruction: this.op.instruction, meeting }));
  }

  setState(state: number): void {
    storeWord(this.code.get(FRAME).i32(state), HEADER.state);
  }

  /** Whether a 64-bit register stands for a narrower type, as loads, stores and `cvt` allow. */
  private isWider(register: Register, type: string): boolean {
    const held = bits(register.type);
    const needed = bits(type);
    if (held > 64) this.op.unsupported("128-bit registers");
    const mayBeWider = needed > 1 && /^(ld|ldu|st|cvt)$/.test(this.op.name);
    if (held < needed || (held > needed && !mayBeWider)) {
      this.op.invalid(`needs a .${type} operand, but ${register.name} is .${register.type}`);
    }
    return held === 64 && needed < 64;
  }

  private extend(type: string): Code {
    const width = bits(type);
    if (width >= 32 || width === 1) return this.code;
    return isSigned(type) ? this.code.op(`i32.extend${width}_s`) : this.code.opWith("i32.and", 2 ** width - 1);
  }

  private pushLiteral(literal: IntegerLiteral | FloatLiteral, type: string): void {
    const kind = kindOf(type);
    const pattern = literal.kind === "integer" ? literal.value : literal.bits;
    const isPattern = literal.kind === "float" ? literal.width === bits(type) : kind === "i32" || kind === "i64";
    if (type === "pred") this.code.i32(pattern === 0n ? 0 : 1);
    else if (isPattern && bits(type) === 64) reinterpret(this.code.constant("i64", pattern), "i64", kind);
    else if (isPattern) reinterpret(this.code.i32(Number(BigInt.asIntN(32, pattern))), "i32", kind);
    else if (isIntegral(type) || kind === "i32" || kind === "i64") {
      // ptxas accepts such a register as an element of a vector, and the ISA does not say what it means there.
      if (this.op.instruction.operands.some((it) => it.kind === "vector" && it.items.includes(literal)))
        this.op.unsupported(`a float constant of another width in a vector of .${type}`);
      this.op.invalid(`needs a .${type}, got a float constant`);
    } else this.code.constant(kind, numberOf(literal));
  }

  private pushName({ name, offset = 0 }: Name, kind: ScalarType): void {
    const symbol = this.unit.symbols.addresses.get(name);
    const special = SPECIAL_REGISTERS.get(name);
    if (name === "_") this.op.unsupported(`a sink among the sources of ${this.op.instruction.opcode}`);
    else if (kind === "f32" || kind === "f64") this.op.invalid(`needs a float, but ${name} is not a declared register`);
    else if (symbol?.variable.space === "shared" && product(this.unit.symbols.cluster) > 1) {
      loadWord(this.code, HEADER.rank).opWith("i32.shl", RANK_SHIFT);
      this.code.opWith("i32.add", symbol.address + offset);
      if (kind === "i64") this.code.op("i64.extend_i32_u");
    } else if (symbol) this.code.constant(kind, symbol.address + offset);
    else if (special) {
      special(this.code, this.unit.symbols.cluster);
      if (kind === "i64") this.code.op("i64.extend_i32_u");
    } else if (MISSING_SPECIAL_REGISTER.test(name)) this.op.unsupported(name);
    else if (this.unit.symbols.functions.has(name)) this.op.unsupported(`the address of the function ${name}`);
    else this.op.invalid(`uses ${name}, which is not declared`);
  }
}
