import { remember } from "../../../core/collections.js";
import { range } from "../../../core/integers.js";
import type { Location, Program, Register } from "../program.js";
import { allocate } from "../register-allocator.js";
import { type Assembler, GENERAL, type Memory, type RegisterOrMemory } from "./assembler.js";

const { rax, rdx, rbx, rcx, rbp, rsi, rdi } = GENERAL;
export const MOV_LOAD = [0x8b];
export const MOV_STORE = [0x89];
/** The System V convention puts the first three arguments here. */
export const PARAMS = rdi;
const SCRATCH = rsi;
export const CHUNK = rdx;
/** Kept free for operands that live in memory. `div` needs these two general registers anyway. */
export const SPARE = rax;
export const SPARE_ADDRESS = rdx;
export const SPARE_VECTOR = 15;
export const CALLEE_SAVED = [rbx, rbp, 12, 13, 14, 15];

/** Where each value lives: in a register, or in scratch memory after what the kernel itself reserved. */
export class Places {
  scratchBytes: number;
  readonly vectorBytes: number;
  private readonly registers: Map<Register, number>;
  private readonly spills = new Map<unknown, Memory>();

  constructor(
    private readonly asm: Assembler,
    { instructions, scratchBytes, target }: Program,
  ) {
    this.scratchBytes = scratchBytes;
    this.vectorBytes = target.vectorBytes;
    const vector = range(target.vectorRegisters).filter((it) => it !== SPARE_VECTOR);
    this.registers = allocate(instructions, { int: [rcx, 8, 9, 10, 11, ...CALLEE_SAVED], vector });
  }

  of(register: Register): RegisterOrMemory {
    return this.registers.get(register) ?? this.slot(register);
  }

  /** A vector's worth of scratch memory that belongs to `owner`. */
  slot(owner: unknown): Memory {
    return remember(this.spills, owner, () => {
      this.scratchBytes += this.vectorBytes;
      return { base: SCRATCH, offset: this.scratchBytes - this.vectorBytes };
    });
  }

  /** A memory operand, valid until the next one is asked for. */
  memory({ base, offset }: Location): Memory {
    const place = base === "params" ? PARAMS : base === "scratch" ? SCRATCH : this.of(base);
    if (typeof place === "number") return { base: place, offset };
    this.asm.op(MOV_LOAD, SPARE_ADDRESS, place);
    return { base: SPARE_ADDRESS, offset };
  }
}
