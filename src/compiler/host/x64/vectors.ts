// The vector instructions that AVX2 and AVX-512 both have.
import type { Precision } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { type InstructionOf, isRegister, type Register, type VectorOperand, type VectorOperation } from "../program.js";
import type { Assembler, Memory, RegisterOrMemory, Vex } from "./assembler.js";
import { type Places, SPARE_VECTOR } from "./places.js";

export const plain = (opcode: number, extra?: Partial<Vex>): Vex => ({ prefix: 0, map: 0x0f, opcode, ...extra });
export const with66 = (map: Vex["map"], opcode: number, extra?: Partial<Vex>): Vex => ({
  prefix: 0x66,
  map,
  opcode,
  ...extra,
});

/** In AVX-512, operands in memory that are half a vector and a quarter of one. */
export const HALF = { memoryBytes: 32 } as const;
const QUARTER = { memoryBytes: 16 } as const;
const DOUBLE = { double: true } as const;
const MOVE_LOAD = 0x10;
const MOVE_STORE = 0x11;
const VMOVUPS_LOAD = plain(MOVE_LOAD);
export const VMOVUPS_STORE = plain(MOVE_STORE);
const VCVTPD2PS = with66(0x0f, 0x5a, DOUBLE);
const VCVTPS2PD = plain(0x5a, HALF);
const VCVTPH2PS = with66(0x38, 0x13, HALF);
const VCVTPS2PH = with66(0x3a, 0x1d, HALF);
const VINSERTF128 = with66(0x3a, 0x18, QUARTER);
const SHIFTS = [with66(0x0f, 0x72), with66(0x0f, 0x73, DOUBLE)];
const SHIFT_SHORTS = with66(0x0f, 0x71);
const VSHUF = 0xc6;
const VPSHUFD = with66(0x0f, 0x70);
const VPMULUDQ = with66(0x0f, 0xf4, DOUBLE);
const VBROADCASTSD = with66(0x38, 0x19, { double: true, memoryBytes: 8 });
export const VBROADCASTF128 = with66(0x38, 0x1a, QUARTER);
/** The forms that are the same for lanes of either width. */
const PACKED: Partial<Record<VectorOperation, Vex>> = {
  lookUpBytes: with66(0x38, 0x00),
  mulLowHalves: VPMULUDQ,
  addShorts: with66(0x0f, 0xfd),
  dotBytes: with66(0x38, 0x04),
  dotShorts: with66(0x0f, 0xf5),
};
/** The forms for lanes of 32 bits and of 64. `ltBits` is x86's "greater than", whose operands must be swapped. */
const INTEGERS: Partial<Record<VectorOperation, readonly Vex[]>> = {
  addBits: [with66(0x0f, 0xfe), with66(0x0f, 0xd4, DOUBLE)],
  subBits: [with66(0x0f, 0xfa), with66(0x0f, 0xfb, DOUBLE)],
  mulBits: [with66(0x38, 0x40), with66(0x38, 0x40, DOUBLE)],
  minBits: [with66(0x38, 0x39), with66(0x38, 0x39, DOUBLE)],
  maxBits: [with66(0x38, 0x3d), with66(0x38, 0x3d, DOUBLE)],
  ltBits: [with66(0x0f, 0x66), with66(0x38, 0x37, DOUBLE)],
  eqBits: [with66(0x0f, 0x76), with66(0x38, 0x29, DOUBLE)],
  toFloat: [plain(0x5b), plain(0xe6, { prefix: 0xf3, ...DOUBLE })],
  toInteger: [plain(0x5b, { prefix: 0xf3 }), with66(0x0f, 0x7a, DOUBLE)],
  shlByLane: [with66(0x38, 0x47), with66(0x38, 0x47, { w: true })],
  shrByLane: [with66(0x38, 0x45), with66(0x38, 0x45, { w: true })],
};
const VPDPBUSD = with66(0x38, 0x50);
const VCVTSI2S = 0x2a;
const VCVTTS2SI = 0x2c;
const ARITHMETIC: Partial<Record<VectorOperation, number>> = {
  sqrt: 0x51,
  and: 0x54,
  or: 0x56,
  xor: 0x57,
  add: 0x58,
  mul: 0x59,
  sub: 0x5c,
  atMost: 0x5d,
  div: 0x5e,
  atLeast: 0x5f,
};
const COMMUTATIVE = new Set<VectorOperation>(["and", "or", "xor", "addBits", "addShorts", "dotShorts"]);
const VCMP = 0xc2;
const COMPARISONS = { eq: 0x00, lt: 0x11 } as const;
const ROUNDINGS = { round: 8, trunc: 11 } as const;

export type Narrowing = "u8" | "u16" | "u32";

/** `vpmovzx`, which extends elements to lanes with zeros. With the prefix F3 it is AVX-512's `vpmov`, the reverse. */
export function resizing(packing: Narrowing, double: boolean): Vex {
  const opcode = { u8: 0x31, u16: 0x33, u32: 0x34 }[packing] + (double ? 1 : 0);
  return with66(0x38, opcode, { memoryBytes: { u8: 16, u16: 32, u32: 64 }[packing] / (double ? 2 : 1) });
}

export abstract class VectorEmitter {
  /** While one instruction is emitted: the registers it may not borrow, and those it has. */
  private busy: RegisterOrMemory[] = [];
  private borrowed: number[] = [];

  constructor(
    protected readonly asm: Assembler,
    private readonly places: Places,
    public precision: Precision,
  ) {}

  protected get double(): boolean {
    return this.precision === "f64";
  }

  protected abstract emit(form: Vex, register: number, second: number, operand: RegisterOrMemory, byte?: number): void;
  /** Gives all ones in the lanes where the comparison holds. `test` is the predicate of a comparison of floats. */
  protected abstract compare(form: Vex, result: number, a: number, b: RegisterOrMemory, test?: number): void;
  protected abstract select(result: number, mask: number, ifTrue: RegisterOrMemory, ifFalse: number): void;
  protected abstract unzipBlocks(result: number, a: number, b: RegisterOrMemory, isOdd: boolean): void;
  /** Gathers the top bit of every 32 bits into a general register. */
  protected abstract signBits(result: number, value: number): void;
  /** Brings the low halves of the lanes together, in the low half of `result`. */
  protected abstract packHalves(result: number, value: number): void;
  protected abstract storeLowHalf(value: number, to: Memory, masking: Vex["masking"]): void;
  protected abstract storeNarrowed(packing: Narrowing, value: number, to: Memory, masking: Vex["masking"]): void;

  operation({ operation, to, sources, count }: InstructionOf<"vector">): void {
    const { double } = this;
    const places = sources.map((source) => this.place(source));
    // Only the second operand can be in memory.
    const isSwapped = COMMUTATIVE.has(operation) && typeof places[0] !== "number" && typeof places[1] === "number";
    const [a, b, c] = isSwapped ? places.toReversed() : places;
    this.into(to, [a, b, c], (result) => {
      const form =
        INTEGERS[operation]?.[Number(double)] ?? PACKED[operation] ?? this.ofLanes(ARITHMETIC[operation] ?? 0);
      switch (operation) {
        case "move":
          return this.move(result, a);
        case "fma":
          return this.multiplyAdd(result, a, b, c);
        case "sqrt":
        case "toFloat":
        case "toInteger":
          return this.emit(form, result, 0, a);
        case "round":
        case "trunc":
          return this.emit(with66(0x3a, double ? 0x09 : 0x08, { double }), result, 0, a, ROUNDINGS[operation]);
        case "lt":
        case "eq":
          return this.compare(this.ofLanes(VCMP), result, this.inRegister(a), b, COMPARISONS[operation]);
        case "select": {
          const ifFalse = this.inRegister(c);
          return this.select(result, this.inRegister(a), b, ifFalse);
        }
        case "shl":
        case "shr":
          return this.emit(SHIFTS[Number(double)], operation === "shl" ? 6 : 2, result, this.inRegister(a), count);
        case "evens":
        case "odds": {
          const [ofFloats, ofDoubles] = operation === "evens" ? [0x88, 0x00] : [0xdd, 0xff];
          return this.emit(this.ofLanes(VSHUF), result, this.inRegister(a), b, double ? ofDoubles : ofFloats);
        }
        case "evenPairs":
        case "oddPairs":
          return this.emit(plain(VSHUF), result, this.inRegister(a), b, operation === "evenPairs" ? 0x44 : 0xee);
        case "evenBlocks":
        case "oddBlocks":
          return this.unzipBlocks(result, this.inRegister(a), b, operation === "oddBlocks");
        case "addDotBytes":
          return this.addDotBytes(result, a, b, c);
        case "mulFirstPair":
        case "mulSecondPair":
          // The multiplication reads the even lanes.
          this.emit(VPSHUFD, result, 0, a, operation === "mulFirstPair" ? 0x50 : 0xfa);
          return this.emit(VPMULUDQ, result, result, b);
        case "shlShorts":
        case "sarShorts":
          return this.emit(SHIFT_SHORTS, operation === "shlShorts" ? 6 : 4, result, this.inRegister(a), count);
        case "promote":
        case "widenHalf":
          this.packHalves(result, this.inRegister(a));
          return this.emit(double ? VCVTPS2PD : VCVTPH2PS, result, 0, result);
        case "demote":
          this.emit(VCVTPD2PS, result, 0, a);
          return this.emit(resizing("u32", true), result, 0, result);
        case "narrowHalf":
          this.emit(VCVTPS2PH, this.inRegister(a), 0, result, 0);
          return this.emit(resizing("u16", false), result, 0, result);
        case "ltBits":
          return this.compare(form, result, this.inRegister(b), a);
        case "eqBits":
          return this.compare(form, result, this.inRegister(a), b);
        // With a NaN on either side, these instructions give their second operand.
        case "atLeast":
        case "atMost":
          return this.emit(form, result, this.inRegister(b), a);
        default:
          return this.emit(form, result, this.inRegister(a), b);
      }
    });
  }

  load({ packing, to, at, lanes }: InstructionOf<"load">): void {
    const forms = {
      lanes: this.ofLanes(MOVE_LOAD),
      splat: this.broadcast,
      splatPair: VBROADCASTSD,
      splatBlock: VBROADCASTF128,
      f16: VCVTPH2PS,
      f32: VCVTPS2PD,
    };
    const unmasked =
      packing === "u8" || packing === "u16" || packing === "u32" ? resizing(packing, this.double) : forms[packing];
    const form: Vex = { ...unmasked, masking: lanes === undefined ? undefined : "clear" };
    this.into(to, [], (result) => this.emit(form, result, 0, this.places.memory(at)));
  }

  loadBlocks({ to, places }: InstructionOf<"loadBlocks">): void {
    this.into(to, [], (result) => {
      for (const [block, place] of places.entries()) {
        const memory = this.places.memory(place);
        if (block === 0) this.emit({ ...VMOVUPS_LOAD, short: true }, result, 0, memory);
        else this.insertBlock(result, memory, block);
      }
    });
  }

  protected insertBlock(result: number, from: Memory, block: number): void {
    this.emit(VINSERTF128, result, result, from, block);
  }

  store({ packing, at, sources, lanes }: InstructionOf<"store">): void {
    this.busy = [];
    const value = this.inRegister(this.place(sources[0]));
    const memory = this.places.memory(at);
    const masking = lanes === undefined ? undefined : "keep";
    if (packing === "lanes") this.emit({ ...this.ofLanes(MOVE_STORE), masking }, value, 0, memory);
    else if (packing === "f16") this.emit({ ...VCVTPS2PH, masking }, value, 0, memory, 0);
    else if (packing === "f32") {
      this.emit(VCVTPD2PS, SPARE_VECTOR, 0, value);
      this.storeLowHalf(SPARE_VECTOR, memory, masking);
    } else this.storeNarrowed(packing, value, memory, masking);
  }

  fromInt(to: Register, source: RegisterOrMemory): void {
    this.into(to, [], (result) => {
      // The conversion keeps the register's other lanes, so clearing it spares a wait for whatever wrote them.
      this.clear(result);
      this.emit(this.scalar(VCVTSI2S, 8), result, result, source);
      this.emit(this.broadcast, result, 0, result);
    });
  }

  toInt(result: number, source: VectorOperand): void {
    this.emit(this.scalar(VCVTTS2SI, this.laneBytes), result, 0, this.place(source));
  }

  anyLane(result: number, mask: VectorOperand): void {
    this.busy = [];
    this.signBits(result, this.inRegister(this.place(mask)));
  }

  private get laneBytes(): number {
    return this.double ? 8 : 4;
  }

  private get broadcast(): Vex {
    return with66(0x38, this.double ? 0x19 : 0x18, { double: this.double, memoryBytes: this.laneBytes });
  }

  /** The form of a float instruction for these lanes. The prefix 66 selects f64. */
  private ofLanes(opcode: number): Vex {
    return { prefix: this.double ? 0x66 : 0, map: 0x0f, opcode, double: this.double };
  }

  /** A conversion between the first lane and a 64-bit integer. */
  private scalar(opcode: number, memoryBytes: number): Vex {
    return { prefix: this.double ? 0xf2 : 0xf3, map: 0x0f, opcode, w: true, short: true, memoryBytes };
  }

  private place(operand: VectorOperand): RegisterOrMemory {
    return isRegister(operand) ? this.places.of(operand) : operand;
  }

  private into(to: Register, sources: RegisterOrMemory[], write: (result: number) => void): void {
    const place = this.places.of(to);
    [this.busy, this.borrowed] = [[...sources, place], []];
    write(typeof place === "number" ? place : SPARE_VECTOR);
    if (typeof place !== "number") this.emit(VMOVUPS_STORE, SPARE_VECTOR, 0, place);
    for (const register of this.borrowed) this.move(register, this.places.slot(register));
  }

  /** The spare register, or another that is saved and restored around the instruction. */
  private spare(): number {
    const register = range(SPARE_VECTOR + 1).findLast((candidate) => !this.busy.includes(candidate)) as number;
    this.busy.push(register);
    if (register !== SPARE_VECTOR) {
      this.emit(VMOVUPS_STORE, register, 0, this.places.slot(register));
      this.borrowed.push(register);
    }
    return register;
  }

  private inRegister(operand: RegisterOrMemory): number {
    if (typeof operand === "number") return operand;
    const register = this.spare();
    this.move(register, operand);
    return register;
  }

  private move(to: number, from: RegisterOrMemory): void {
    const isZero = typeof from !== "number" && "bytes" in from && from.bytes.every((byte) => byte === 0);
    if (isZero) this.clear(to);
    else if (to !== from) this.emit(VMOVUPS_LOAD, to, 0, from);
  }

  private clear(register: number): void {
    this.emit(plain(ARITHMETIC.xor as number), register, register, register);
  }

  /** The instruction adds to its first operand, which must therefore be neither factor. */
  private addDotBytes(result: number, a: RegisterOrMemory, b: RegisterOrMemory, sum: RegisterOrMemory): void {
    this.busy.push(result);
    const isFree = result === sum || (result !== a && result !== b);
    const total = isFree ? result : this.spare();
    this.move(total, sum);
    // It has no VEX encoding, so on eight lanes it takes the EVEX one too.
    this.asm.evex({ ...VPDPBUSD, half: this.places.vectorBytes === 32 }, total, this.inRegister(a), b);
    this.move(result, total);
  }

  /** FMA overwrites one of its three operands, and its opcode says which. */
  private multiplyAdd(result: number, a: RegisterOrMemory, b: RegisterOrMemory, c: RegisterOrMemory): void {
    const form = (opcode: number): Vex => with66(0x38, opcode, { w: this.double });
    const vfmadd132 = form(0x98);
    const vfmadd213 = form(0xa8);
    const vfmadd231 = form(0xb8);
    this.busy.push(result);
    if (result !== c && (result === a || result === b)) {
      const factor = result === a ? b : a;
      if (typeof c === "number") this.emit(vfmadd132, result, c, factor);
      else this.emit(vfmadd213, result, this.inRegister(factor), c);
      return;
    }
    const [first, second] = typeof a === "number" ? [a, b] : [b, a];
    const factor = this.inRegister(first);
    this.move(result, c);
    this.emit(vfmadd231, result, factor, second);
  }
}
