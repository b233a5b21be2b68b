// Instructions and comparisons on the general registers.
import { isPowerOfTwo } from "../../../core/integers.js";
import type { InstructionOf, IntOperand, Register, Test } from "../program.js";
import { type Assembler, MASK, type RegisterOrMemory, type Vex } from "./assembler.js";
import { MOV_LOAD, MOV_STORE, PARAMS, type Places, SPARE, SPARE_ADDRESS } from "./places.js";

/** x86 condition codes. Flipping the lowest bit negates one. */
const CONDITIONS = { eq: 0x4, ne: 0x5, lt: 0xc, le: 0xe, gt: 0xf } as const;
/** The opcode extension of each instruction's immediate form. Its register form has the opcode 8 × extension + 3. */
const ARITHMETIC = { add: 0, and: 4, sub: 5, cmp: 7 } as const;
const LEA = [0x8d];
const IMUL = [0x0f, 0xaf];
const IMUL_IMMEDIATE = [0x69];
const MOVSXD = [0x63];
const SHIFT = [0xc1];
const DIVIDE = [0xf7];
const MOVZX_BYTE = [0x0f, 0xb6];
const SHL = 4;
const SHR = 5;
const BZHI: Vex = { prefix: 0, map: 0x38, opcode: 0xf5, short: true };
const KMOVW: Vex = { prefix: 0, map: 0x0f, opcode: 0x92, short: true };

/** Just before its parameters, a kernel finds what to add to a device address to make it a native one. */
export const ADDRESS_BIAS_OFFSET = -8;

export class IntegerEmitter {
  constructor(
    private readonly asm: Assembler,
    private readonly places: Places,
  ) {}

  /** Has `write` fill the destination's register. If it has none, or shares it with `avoid`, the spare one stands in. */
  into(to: Register, write: (register: number) => void, avoid?: IntOperand): void {
    const place = this.places.of(to);
    const direct = typeof place === "number" && (typeof avoid !== "object" || this.places.of(avoid) !== place);
    write(direct ? place : SPARE);
    if (!direct) this.asm.op(MOV_STORE, SPARE, place);
  }

  operation({ operation, to, sources: [a, b] }: InstructionOf<"int">): void {
    const { asm } = this;
    const shift = typeof b === "number" && isPowerOfTwo(b) ? Math.log2(b) : undefined;
    if ((operation === "div" || operation === "rem") && shift === undefined) {
      this.divide(to, a, b, operation === "div" ? SPARE : SPARE_ADDRESS);
      return;
    }
    const write = (result: number): void => {
      this.load(result, a);
      if (operation === "add" || operation === "sub") this.arithmetic(operation, result, b);
      else if (operation === "min" || operation === "max") {
        const other = this.operand(b);
        asm.op([8 * ARITHMETIC.cmp + 3], result, other);
        asm.op([0x0f, 0x40 | CONDITIONS[operation === "min" ? "gt" : "lt"]], result, other);
      } else if (operation === "rem") this.arithmetic("and", result, (b as number) - 1);
      else if (shift !== undefined) {
        asm.op(SHIFT, operation === "mul" ? SHL : SHR, result);
        asm.bytes(shift);
      } else if (typeof b === "number") {
        asm.op(IMUL_IMMEDIATE, result, result);
        asm.int32(b);
      } else if (operation === "mul") asm.op(IMUL, result, this.places.of(b));
    };
    this.into(to, write, b);
  }

  loadInt({ type, to, at }: InstructionOf<"loadInt">): void {
    this.into(to, (result) => {
      const opcode = type === "i32" ? MOVSXD : type === "u8" ? MOVZX_BYTE : MOV_LOAD;
      this.asm.op(opcode, result, this.places.memory(at), type !== "u8" && type !== "u32");
      if (type === "pointer")
        this.asm.op([8 * ARITHMETIC.add + 3], result, { base: PARAMS, offset: ADDRESS_BIAS_OFFSET });
    });
  }

  storeInt({ bytes, at, sources: [value] }: InstructionOf<"storeInt">): void {
    this.load(SPARE, value);
    this.asm.op(MOV_STORE, SPARE, this.places.memory(at), bytes === 8);
  }

  addressOf({ to, at }: InstructionOf<"addressOf">): void {
    this.into(to, (result) => this.asm.op(LEA, result, this.places.memory(at)));
  }

  copy({ bytes, at, from }: InstructionOf<"copy">): void {
    const { asm, places } = this;
    asm.op(bytes < 4 ? [0x0f, 0xb5 + bytes] : MOV_LOAD, SPARE, places.memory(from), bytes === 8);
    const destination = places.memory(at);
    if (bytes === 2) asm.bytes(0x66);
    asm.op(bytes === 1 ? [0x88] : MOV_STORE, SPARE, destination, bytes === 8);
  }

  /** Sets AVX-512's mask to the first `count` lanes. A count below zero gives none. */
  maskLanes(count: IntOperand): void {
    this.load(SPARE_ADDRESS, count);
    this.arithmetic("cmp", SPARE_ADDRESS, 0);
    this.asm.op([0x0f, 0x40 | CONDITIONS.lt], SPARE_ADDRESS, this.operand(0));
    this.load(SPARE, -1);
    this.asm.vex(BZHI, SPARE, SPARE_ADDRESS, SPARE);
    this.asm.vex(KMOVW, MASK, 0, SPARE);
  }

  /** Sets the flags, and gives the condition code that means the test holds. */
  compare({ test, sources: [a, b] }: Test): number {
    const place = typeof a === "number" ? undefined : this.places.of(a);
    if (typeof place !== "number") this.load(SPARE, a);
    this.arithmetic("cmp", typeof place === "number" ? place : SPARE, b);
    return CONDITIONS[test];
  }

  private load(register: number, source: IntOperand): void {
    if (typeof source === "number") {
      this.asm.op([0xc7], 0, register);
      this.asm.int32(source);
    } else if (this.places.of(source) !== register) this.asm.op(MOV_LOAD, register, this.places.of(source));
  }

  operand(source: IntOperand): RegisterOrMemory {
    if (typeof source !== "number") return this.places.of(source);
    return { bytes: new Uint8Array(BigInt64Array.of(BigInt(source)).buffer) };
  }

  private arithmetic(name: keyof typeof ARITHMETIC, register: number, source: IntOperand): void {
    if (typeof source !== "number") this.asm.op([8 * ARITHMETIC[name] + 3], register, this.places.of(source));
    else {
      this.asm.op([0x81], ARITHMETIC[name], register);
      this.asm.int32(source);
    }
  }

  private divide(to: Register, a: IntOperand, b: IntOperand, result: number): void {
    this.load(SPARE, a);
    this.load(SPARE_ADDRESS, 0);
    this.asm.op(DIVIDE, 6, this.operand(b));
    this.asm.op(MOV_STORE, result, this.places.of(to));
  }
}
