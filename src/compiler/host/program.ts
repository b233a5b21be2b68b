// A host kernel as a list of simple instructions on unlimited registers. Every emitter translates this list.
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
 * for false.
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
  | "trunc"
  | "atLeast"
  | "atMost"
  | "lt"
  | "eq"
  | "select"
  | "and"
  | "or"
  | "xor"
  | Unzip
  | IntegerOperation
  | PackedOperation
  | Conversion;

/**
 * These treat lanes as signed integers, except that shifts bring in zeros. Some emitters lack some of them, and
 * `HostWords` makes up for that. `mulLowHalves` multiplies the unsigned low halves of 64-bit lanes.
 */
type IntegerOperation =
  | "addBits"
  | "subBits"
  | "mulBits"
  | "minBits"
  | "maxBits"
  | "ltBits"
  | "eqBits"
  | "shl"
  | "shr"
  | "shlByLane"
  | "shrByLane"
  | "mulLowHalves";

/**
 * These work on the parts of 32-bit lanes; see `HostWords`. `addDotBytes` needs VNNI. `mulFirstPair` and
 * `mulSecondPair` multiply two lanes of each 128 bits by a constant, in 64 bits.
 */
type PackedOperation =
  | "addShorts"
  | "shlShorts"
  | "sarShorts"
  | "lookUpBytes"
  | "dotBytes"
  | "dotShorts"
  | "addDotBytes"
  | "mulFirstPair"
  | "mulSecondPair";

/**
 * `toFloat` and `toInteger` convert between signed integers and floats. The others convert between a lane and a float in its low half:
 * f64 and f32 for `promote` and `demote`, and f32 and f16 for `widenHalf` and `narrowHalf`, which Wasm lacks.
 */
type Conversion = "toFloat" | "toInteger" | "promote" | "demote" | "widenHalf" | "narrowHalf";

/**
 * `evens` and `odds` take alternate lanes of the first operand, then of the second, within each block of 128 bits.
 * `evenPairs` and `oddPairs` do the same with 64 bits at a time, and `evenBlocks` and `oddBlocks` with whole blocks,
 * where a vector has several.
 */
export type Unzip = "evens" | "odds" | "evenPairs" | "oddPairs" | "evenBlocks" | "oddBlocks";

/**
 * How lanes lie in memory. `u8`, `u16` and `u32` move the low bits of each lane: a load clears the other bits, and a
 * store of `u8` or `u16` needs them clear. `f32` converts f64 lanes, and `f16`, which Wasm lacks, converts f32 lanes.
 */
export type Packing = "lanes" | "u8" | "u16" | "u32" | "f16" | "f32";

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
  /** Sets the width of the lanes for the instructions that follow in the list. */
  | { readonly op: "precision"; readonly precision: Precision }
  /** `fromInt` puts an integer's value in every lane, and `toInt` truncates the first lane to an integer. */
  | { readonly op: "fromInt"; readonly to: Register; readonly sources: readonly [IntOperand] }
  | { readonly op: "toInt"; readonly to: Register; readonly sources: readonly [VectorOperand] }
  /** Zero if a mask holds in no lane. */
  | { readonly op: "anyLane"; readonly to: Register; readonly sources: readonly [VectorOperand] }
  | { readonly op: "chunk"; readonly to: Register }
  /**
   * A `pointer` is a device address, which becomes one that the kernel can use. Where integers have 32 bits, an `i64`
   * gives its low half, and a `clamped` i64 stops at the ends of their range.
   */
  | {
      readonly op: "loadInt";
      readonly type: "u8" | "i32" | "u32" | "i64" | "clamped" | "pointer";
      readonly to: Register;
      readonly at: Location;
    }
  | { readonly op: "storeInt"; readonly bytes: 4 | 8; readonly at: Location; readonly sources: readonly [IntOperand] }
  | { readonly op: "addressOf"; readonly to: Register; readonly at: Location }
  /** `lanes` limits a load or a store to that many lanes, on the targets that have masks. */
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

export type InstructionOf<Op extends Instruction["op"]> = Extract<Instruction, { op: Op }>;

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
  const writes = new Map<Register, number>();
  for (const instruction of instructions) {
    count(instruction, 1);
    if ("to" in instruction) writes.set(instruction.to, (writes.get(instruction.to) ?? 0) + 1);
  }
  const isOnlyMovedBy = (register: Register, next?: Instruction): next is InstructionOf<"int" | "vector"> => {
    const isMove = next !== undefined && "operation" in next && next.operation === "move";
    return isMove && next.sources[0] === register && reads.get(register) === 1 && writes.get(register) === 1;
  };

  const kept: Instruction[] = [];
  for (const instruction of instructions.toReversed()) {
    const next = kept.at(-1);
    if (!("to" in instruction)) kept.push(instruction);
    else if (!reads.get(instruction.to)) count(instruction, -1);
    else if (isOnlyMovedBy(instruction.to, next)) kept[kept.length - 1] = { ...instruction, to: next.to };
    else kept.push(instruction);
  }
  return kept.reverse();
}
