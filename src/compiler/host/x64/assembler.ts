// Encodes x86-64 instructions. Registers are numbers from 0 to 15, or to 31 for the vectors of AVX-512.

export const GENERAL = { rax: 0, rcx: 1, rdx: 2, rbx: 3, rsp: 4, rbp: 5, rsi: 6, rdi: 7, r8: 8, r9: 9 } as const;

/** `[base + offset]`, or a constant that is stored after the code. */
export type Memory = { readonly base: number; readonly offset: number } | { readonly bytes: Uint8Array };
export type RegisterOrMemory = number | Memory;

/** A vector instruction: its implied prefix, its opcode map, and the byte itself. */
export interface Vex {
  readonly prefix: 0 | 0x66 | 0xf3 | 0xf2;
  readonly map: 0x0f | 0x38 | 0x3a;
  readonly opcode: number;
  /** Its elements have 64 bits, for which EVEX sets the W bit and VEX does not. */
  readonly double?: boolean;
  /** Sets the W bit in both encodings. */
  readonly w?: boolean;
  /** Works on 128 bits, not on a whole vector. */
  readonly short?: boolean;
  /** EVEX only: works on 256 bits. */
  readonly half?: boolean;
  /** The size of its memory operand, where that is less than what it works on. EVEX counts displacements in these. */
  readonly memoryBytes?: number;
  /** EVEX only: it touches just the lanes of `MASK`, and either keeps the others or clears them. */
  readonly masking?: "keep" | "clear";
}

/** The one mask register in use. */
export const MASK = 1;
const PREFIXES = [0, 0x66, 0xf3, 0xf2];
const MAPS = [0, 0x0f, 0x38, 0x3a];

export class Label {
  position = -1;
}

const NOPS = [
  [0x90],
  [0x66, 0x90],
  [0x0f, 0x1f, 0],
  [0x0f, 0x1f, 0x40, 0],
  [0x0f, 0x1f, 0x44, 0, 0],
  [0x66, 0x0f, 0x1f, 0x44, 0, 0],
];

export class Assembler {
  private readonly code: number[] = [];
  /** Each 32-bit displacement to fill in, and the end of its instruction, which it counts from. */
  private readonly fixups: { at: number; end: number; target: Label }[] = [];
  private readonly constants = new Map<string, { label: Label; bytes: Uint8Array }>();

  bytes(...bytes: readonly number[]): void {
    this.code.push(...bytes);
  }

  int32(value: number): void {
    this.bytes(value & 0xff, (value >> 8) & 0xff, (value >> 16) & 0xff, (value >> 24) & 0xff);
  }

  /** A legacy instruction with a ModRM byte. `register` may be an extension of the opcode. */
  op(opcode: readonly number[], register: number, operand: RegisterOrMemory, wide = true): void {
    const rex = (wide ? 8 : 0) | ((register >> 3) << 2) | this.extension(operand);
    if (rex !== 0) this.bytes(0x40 | rex);
    this.bytes(...opcode);
    this.modRm(register, operand);
  }

  /** `second` is the extra register that VEX adds; zero where the instruction has none. */
  vex(
    { prefix, map, opcode, w, short }: Vex,
    register: number,
    second: number,
    operand: RegisterOrMemory,
    immediate?: number,
  ): void {
    const tail = ((~second & 15) << 3) | (short ? 0 : 4) | PREFIXES.indexOf(prefix);
    const r = register >> 3;
    const b = this.extension(operand);
    if (map === 0x0f && !w && b === 0) this.bytes(0xc5, ((r ^ 1) << 7) | tail);
    else this.bytes(0xc4, ((r ^ 1) << 7) | 0x40 | ((b ^ 1) << 5) | MAPS.indexOf(map), (w ? 0x80 : 0) | tail);
    this.bytes(opcode);
    this.modRm(register, operand, immediate);
  }

  /** The same in AVX-512's encoding, whose register bits are all stored inverted. */
  evex(form: Vex, register: number, second: number, operand: RegisterOrMemory, immediate?: number): void {
    const { prefix, map, opcode, double, w, short, half, masking, memoryBytes = short ? 16 : half ? 32 : 64 } = form;
    const extension = this.extension(operand);
    // The bits R, X, B and R2. The outer two extend the register to five bits, and the inner two the operand.
    const upper = ((register & 8) << 4) | (extension << 5) | (register & 16);
    this.bytes(
      0x62,
      (upper ^ 0xf0) | MAPS.indexOf(map),
      (double || w ? 0x80 : 0) | ((~second & 15) << 3) | 4 | PREFIXES.indexOf(prefix),
      (masking === "clear" ? 0x80 : 0) |
        (short ? 0 : half ? 0x20 : 0x40) |
        ((~second & 16) >> 1) |
        (masking ? MASK : 0),
      opcode,
    );
    this.modRm(register, operand, immediate, memoryBytes);
  }

  push(register: number): void {
    this.bytes(...(register >= 8 ? [0x41] : []), 0x50 | (register & 7));
  }

  pop(register: number): void {
    this.bytes(...(register >= 8 ? [0x41] : []), 0x58 | (register & 7));
  }

  /** Jumps always, or on an x86 condition code. */
  jump(target: Label, condition?: number): void {
    this.bytes(...(condition === undefined ? [0xe9] : [0x0f, 0x80 | condition]));
    this.reference(target, 0);
  }

  place(label: Label): void {
    label.position = this.code.length;
  }

  align(boundary: number): void {
    while (this.code.length % boundary !== 0)
      this.bytes(...NOPS[Math.min(boundary - (this.code.length % boundary), NOPS.length) - 1]);
  }

  finish(): Uint8Array {
    for (const { label, bytes } of this.constants.values()) {
      this.align(Math.max(bytes.length, 8));
      this.place(label);
      this.bytes(...bytes);
    }
    const image = Uint8Array.from(this.code);
    const view = new DataView(image.buffer);
    for (const { at, end, target } of this.fixups) view.setInt32(at, target.position - end, true);
    return image;
  }

  private extension(operand: RegisterOrMemory): number {
    return typeof operand === "number" ? operand >> 3 : "base" in operand ? operand.base >> 3 : 0;
  }

  private reference(target: Label, bytesAfter: number): void {
    this.fixups.push({ at: this.code.length, end: this.code.length + 4 + bytesAfter, target });
    this.int32(0);
  }

  /** A displacement of one byte counts in `unit`s. */
  private modRm(register: number, operand: RegisterOrMemory, immediate?: number, unit = 1): void {
    const field = (register & 7) << 3;
    const trailing = immediate === undefined ? [] : [immediate];
    if (typeof operand === "number") this.bytes(0xc0 | field | (operand & 7));
    else if ("bytes" in operand) {
      const key = operand.bytes.join();
      const constant = this.constants.get(key) ?? { label: new Label(), bytes: operand.bytes };
      this.constants.set(key, constant);
      this.bytes(field | 5);
      this.reference(constant.label, trailing.length);
    } else {
      const { base, offset } = operand;
      const short = offset % unit === 0 && offset >= -128 * unit && offset < 128 * unit;
      this.bytes((short ? 0x40 : 0x80) | field | (base & 7));
      // The number of rsp and r12 means "an index byte follows".
      if ((base & 7) === GENERAL.rsp) this.bytes(0x24);
      if (short) this.bytes((offset / unit) & 0xff);
      else this.int32(offset);
    }
    this.bytes(...trailing);
  }
}
