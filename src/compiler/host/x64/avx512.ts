// What AVX-512 does in its own way. Its comparisons and blends go through a mask register.
import { MASK, type Memory, type RegisterOrMemory, type Vex } from "./assembler.js";
import { HALF, type Narrowing, plain, resizing, VectorEmitter, VMOVUPS_STORE, with66 } from "./vectors.js";

const withF3 = (opcode: number, extra?: Partial<Vex>): Vex => ({ prefix: 0xf3, map: 0x38, opcode, ...extra });

const MASK_TO_LANES = 0x38;
const LANES_TO_MASK = 0x39;
const VBLENDM = 0x65;
const VSHUFF32X4 = with66(0x3a, 0x23);
const VEXTRACTF32X8 = with66(0x3a, 0x1b, HALF);
const KMOVW_TO_INTEGER = plain(0x93, { short: true });

export class Avx512Emitter extends VectorEmitter {
  protected emit(form: Vex, register: number, second: number, operand: RegisterOrMemory, byte?: number): void {
    this.asm.evex(form, register, second, operand, byte);
  }

  protected compare(form: Vex, result: number, a: number, b: RegisterOrMemory, test?: number): void {
    this.emit(form, MASK, a, b, test);
    this.emit(withF3(MASK_TO_LANES, { double: this.double }), result, 0, MASK);
  }

  protected select(result: number, mask: number, ifTrue: RegisterOrMemory, ifFalse: number): void {
    const { double } = this;
    this.emit(withF3(LANES_TO_MASK, { double }), MASK, 0, mask);
    this.emit(with66(0x38, VBLENDM, { double, masking: "keep" }), result, ifFalse, ifTrue);
  }

  protected unzipBlocks(result: number, a: number, b: RegisterOrMemory, isOdd: boolean): void {
    this.emit(VSHUFF32X4, result, a, b, isOdd ? 0xdd : 0x88);
  }

  protected signBits(result: number, value: number): void {
    this.emit(withF3(LANES_TO_MASK), MASK, 0, value);
    this.asm.vex(KMOVW_TO_INTEGER, result, 0, MASK);
  }

  protected packHalves(result: number, value: number): void {
    this.emit({ ...resizing(this.double ? "u32" : "u16", this.double), prefix: 0xf3 }, value, 0, result);
  }

  protected storeLowHalf(value: number, to: Memory, masking: Vex["masking"]): void {
    // A masked extraction would still fault on the lanes that it leaves out.
    if (masking) this.emit({ ...VMOVUPS_STORE, masking }, value, 0, to);
    else this.emit(VEXTRACTF32X8, value, 0, to, 0);
  }

  protected storeNarrowed(packing: Narrowing, value: number, to: Memory, masking: Vex["masking"]): void {
    this.emit({ ...resizing(packing, this.double), prefix: 0xf3, masking }, value, 0, to);
  }
}
