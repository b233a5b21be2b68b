// What AVX2 does in its own way.
import type { Memory, RegisterOrMemory, Vex } from "./assembler.js";
import { SPARE_VECTOR } from "./places.js";
import { type Narrowing, plain, VBROADCASTF128, VectorEmitter, VMOVUPS_STORE, with66 } from "./vectors.js";

const VPACKUSDW = with66(0x38, 0x2b);
const VPACKUSWB = with66(0x0f, 0x67);
const VMOVQ_STORE = with66(0x0f, 0xd6);
const VMOVD_STORE = with66(0x0f, 0x7e);
const VSHUFPS = plain(0xc6);
const VPERMQ = with66(0x3a, 0x00, { w: true });
const VPERM2F128 = with66(0x3a, 0x06);
const VMOVMSKPS = plain(0x50);
const VBLENDPS = with66(0x3a, 0x0c);

export class Avx2Emitter extends VectorEmitter {
  protected emit(form: Vex, register: number, second: number, operand: RegisterOrMemory, byte?: number): void {
    this.asm.vex(form, register, second, operand, byte);
  }

  protected compare(form: Vex, result: number, a: number, b: RegisterOrMemory, test?: number): void {
    this.emit(form, result, a, b, test);
  }

  protected select(result: number, mask: number, ifTrue: RegisterOrMemory, ifFalse: number): void {
    this.emit(with66(0x3a, this.double ? 0x4b : 0x4a), result, ifFalse, ifTrue, mask << 4);
  }

  protected unzipBlocks(result: number, a: number, b: RegisterOrMemory, isOdd: boolean): void {
    this.emit(VPERM2F128, result, a, b, isOdd ? 0x31 : 0x20);
  }

  // Zen runs one insertion in a cycle, and four blends.
  protected override insertBlock(result: number, from: Memory, block: number): void {
    if (result === SPARE_VECTOR) {
      super.insertBlock(result, from, block);
      return;
    }
    this.emit(VBROADCASTF128, SPARE_VECTOR, 0, from);
    this.emit(VBLENDPS, result, result, SPARE_VECTOR, 0xf << (4 * block));
  }

  protected signBits(result: number, value: number): void {
    this.emit(VMOVMSKPS, result, 0, value);
  }

  protected packHalves(result: number, value: number): void {
    if (this.double) this.emit(VSHUFPS, result, value, value, 0x88);
    else this.emit(VPACKUSDW, result, value, value);
    // Either instruction works within each 128-bit half, so the two results must be brought together.
    this.emit(VPERMQ, result, 0, result, 0b1000);
  }

  protected storeLowHalf(value: number, to: Memory): void {
    this.emit({ ...VMOVUPS_STORE, short: true }, value, 0, to);
  }

  protected storeNarrowed(packing: Narrowing, value: number, to: Memory): void {
    // Each pack halves the elements again, after `packHalves` has done so once.
    const packs = [VPACKUSDW, VPACKUSWB].slice(this.double ? 0 : 1, { u32: 0, u16: 1, u8: 2 }[packing]);
    this.packHalves(SPARE_VECTOR, value);
    for (const pack of packs) this.emit(pack, SPARE_VECTOR, SPARE_VECTOR, SPARE_VECTOR);
    this.emit({ ...[VMOVUPS_STORE, VMOVQ_STORE, VMOVD_STORE][packs.length], short: true }, SPARE_VECTOR, 0, to);
  }
}
