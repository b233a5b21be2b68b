// A host kernel as a list of simple instructions on unlimited registers. Every emitter reads this.
import type { Precision } from "../../core/dtypes.js";
import type { HostTarget } from "./targets.js";

export interface Register {
  readonly bank: "int" | "vector";
}

/** The bytes of a whole vector. */
export interface Constant {
  readonly bytes: Uint8Array;
}

export type IntOperand = Register | number;
export type VectorOperand = Register | Constant;

export interface Location {
  /** An address in a register, the kernel's parameters, or the running thread's scratch memory. */
  readonly base: Register | "params" | "scratch";
  readonly offset: number;
}

export interface Test {
  readonly test: "lt" | "le" | "eq" | "ne";
  readonly sources: readonly [IntOperand, IntOperand];
}

export type IntOperation = "move" | "add" | "sub" | "mul" | "div" | "rem" | "min" | "max";

/**
 * `atLeast` and `atMost` keep a NaN in their first operand. `select` takes a mask, then the lanes for true and
 * for false. `addBits`, `shl` and `shr` treat lanes as unsigned integers.
 */
export type VectorOperation =
  | "move"
  | "add"
  | "sub"
  | "mul"
  | "div"
  | "fma"
  | "sqrt"
  | "round"
  | "atLeast"
  | "atMost"
  | "lt"
  | "eq"
  | "select"
  | "and"
  | "or"
  | "xor"
  | "addBits"
  | "shl"
  | "shr"
  | Unzip
  | PackedOperation;

/**
 * See `HostWords`. `widenHalf` is only for the emitters that convert in hardware, and `addDotBytes` for
 * targets with VNNI. `mulFirstPair` and `mulSecondPair` multiply two lanes of each 128 bits by a constant, in 64 bits.
 */
export type PackedOperation =
  | "mulWords"
  | "addShorts"
  | "shlShorts"
  | "sarShorts"
  | "lookUpBytes"
  | "dotBytes"
  | "dotShorts"
  | "addDotBytes"
  | "mulFirstPair"
  | "mulSecondPair"
  | "toFloat"
  | "widenHalf";

/**
 * `evens` and `odds` take alternate lanes of the first operand, then of the second, within each block of 128 bits.
 * `evenPairs` and `oddPairs` do the same with 64 bits at a time, and `evenBlocks` and `oddBlocks` with whole blocks,
 * where a vector has several.
 */
export type Unzip = "evens" | "odds" | "evenPairs" | "oddPairs" | "evenBlocks" | "oddBlocks";

/**
 * How lanes lie in memory. `u8` and `u16` move the low bits of each 32-bit lane. `f32` is for f64 lanes, and `f16`
 * for the emitters that convert in hardware.
 */
export type Packing = "lanes" | "u8" | "u16" | "f16" | "f32";

/** Loads that repeat one lane, 64 bits or 128 bits. */
export type Splat = "splat" | "splatPair" | "splatBlock";

export type Instruction =
  | {
      readonly op: "int";
      readonly operation: IntOperation;
      readonly to: Register;
      readonly sources: readonly IntOperand[];
    }
  | {
      readonly op: "vector";
      readonly operation: VectorOperation;
      readonly to: Register;
      readonly sources: readonly VectorOperand[];
      readonly count?: number;
    }
  /** An integer's value in every lane, and the first lane truncated to an integer. */
  | { readonly op: "fromInt"; readonly to: Register; readonly sources: readonly [IntOperand] }
  | { readonly op: "toInt"; readonly to: Register; readonly sources: readonly [VectorOperand] }
  /** Zero if a mask holds in no lane. */
  | { readonly op: "anyLane"; readonly to: Register; readonly sources: readonly [VectorOperand] }
  | { readonly op: "chunk"; readonly to: Register }
  /** A `pointer` is a device address, which becomes one that the kernel can use. */
  | {
      readonly op: "loadInt";
      readonly type: "u8" | "i32" | "u32" | "i64" | "pointer";
      readonly to: Register;
      readonly at: Location;
    }
  /** Stores the low 32 bits. */
  | { readonly op: "storeInt"; readonly at: Location; readonly sources: readonly [IntOperand] }
  | { readonly op: "addressOf"; readonly to: Register; readonly at: Location }
  /** `lanes` limits a load or a store to so many, on the targets that have masks. */
  | {
      readonly op: "load";
      readonly packing: Packing | Splat;
      readonly to: Register;
      readonly at: Location;
      readonly lanes?: IntOperand;
    }
  /** Sixteen bytes from each place, where a vector has several such blocks. */
  | { readonly op: "loadBlocks"; readonly to: Register; readonly places: readonly Location[] }
  | {
      readonly op: "store";
      readonly packing: Packing;
      readonly at: Location;
      readonly sources: readonly [VectorOperand];
      readonly lanes?: IntOperand;
    }
  /** Copies one element of 1, 2, 4 or 8 bytes. */
  | { readonly op: "copy"; readonly bytes: number; readonly at: Location; readonly from: Location }
  | { readonly op: "prefetch"; readonly at: Location }
  /** `isRare` marks the `if` of a slow path. */
  | ({ readonly op: "if" | "while"; readonly isRare?: boolean } & Test)
  /** `do` opens the loop that `while` closes. */
  | { readonly op: "else" | "end" | "do" };

export interface Program {
  readonly target: HostTarget;
  readonly precision: Precision;
  readonly instructions: readonly Instruction[];
  readonly scratchBytes: number;
}

export function isRegister(operand: unknown): operand is Register {
  return typeof operand === "object" && operand !== null && "bank" in operand;
}

export function readsOf(instruction: Instruction): Register[] {
  const operands: unknown[] = "sources" in instruction ? [...instruction.sources] : [];
  if ("at" in instruction) operands.push(instruction.at.base);
  if ("from" in instruction) operands.push(instruction.from.base);
  if ("places" in instruction) operands.push(...instruction.places.map(({ base }) => base));
  if ("lanes" in instruction) operands.push(instruction.lanes);
  return operands.filter(isRegister);
}

/** Drops what nothing reads, and lets an instruction write straight to the variable that its result is moved to. */
export function simplify(instructions: readonly Instruction[]): Instruction[] {
  const reads = new Map<Register, number>();
  const count = (instruction: Instruction, change: number): void => {
    for (const register of readsOf(instruction)) reads.set(register, (reads.get(register) ?? 0) + change);
  };
  for (const instruction of instructions) count(instruction, 1);
  const writes = new Map<Register, number>();
  for (const instruction of instructions)
    if ("to" in instruction) writes.set(instruction.to, (writes.get(instruction.to) ?? 0) + 1);

  const kept: Instruction[] = [];
  for (const instruction of instructions.toReversed()) {
    const next = kept.at(-1);
    if (!("to" in instruction)) kept.push(instruction);
    else if (!reads.get(instruction.to)) count(instruction, -1);
    else if (
      next &&
      "operation" in next &&
      next.operation === "move" &&
      next.sources[0] === instruction.to &&
      reads.get(instruction.to) === 1 &&
      writes.get(instruction.to) === 1
    ) {
      kept[kept.length - 1] = { ...instruction, to: next.to };
    } else kept.push(instruction);
  }
  return kept.reverse();
}
