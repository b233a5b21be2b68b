// Inside a basic block registers are Wasm locals. Only those that cross a block's edge get a slot in the frame.

import type { Register } from "../../compiler/ptx/model.js";
import type { Code, ScalarType } from "../../compiler/wasm/code.js";
import { remember } from "../../core/collections.js";
import { bits } from "./decoder.js";

/** The local that holds the address of the thread's frame. */
export const FRAME = 0;

/** Pushes one word of the frame. */
export const loadWord = (code: Code, word: number): Code => code.get(FRAME).access("i32.load", 4 * word);
/** Pops a value, and the frame's address from under it, into one word of that frame. */
export const storeWord = (code: Code, word: number): Code => code.access("i32.store", 4 * word);

export function kindOf(type: string): ScalarType {
  return type === "f32" || type === "f64" ? type : bits(type) === 64 ? "i64" : "i32";
}

/** Reinterprets the top of the stack as another kind of the same width. */
export function reinterpret(code: Code, from: ScalarType, to: ScalarType): void {
  if (from !== to) code.op(`${to}.reinterpret_${from}`);
}

export class Slots {
  readonly offsets = new Map<Register, number>();

  constructor(public end: number) {}

  /** Words that hold no register. Gives the index of the first. */
  reserve(words: number): number {
    this.end += 4 * words;
    return this.end / 4 - words;
  }

  of(register: Register): number {
    return remember(this.offsets, register, () => {
      const size = bits(register.type) === 64 ? 8 : 4;
      this.end += (this.end % size) + size;
      return this.end - size;
    });
  }
}

interface Held {
  readonly local: number;
  /** A `.b32` register may hold floats or integers, so each write picks the kind that suits it. */
  readonly kind: ScalarType;
  written: boolean;
}

export class RegisterLocals {
  private readonly held = new Map<Register, Held>();

  constructor(
    private readonly code: Code,
    private readonly slots: Slots,
  ) {}

  /** Brings a register into a local, as `kind` if it is not in one yet. */
  fetch(register: Register, kind: ScalarType = kindOf(register.type)): Held {
    return remember(this.held, register, () => {
      this.code.get(FRAME).access(`${kind}.load`, this.slots.of(register));
      return { local: this.code.keep(kind), kind, written: false };
    });
  }

  push(register: Register, kind: ScalarType): void {
    const held = this.fetch(register, kind);
    reinterpret(this.code.get(held.local), held.kind, kind);
  }

  /** Pops into a register. Under a guard it must keep its local, which the other path leaves as it is. */
  pop(register: Register, kind: ScalarType, guarded: boolean): void {
    let held = this.held.get(register);
    if (!held || (held.kind !== kind && !guarded)) {
      held = { local: this.code.local(kind), kind, written: true };
      this.held.set(register, held);
    }
    reinterpret(this.code, kind, held.kind);
    this.code.set(held.local);
    held.written = true;
  }

  /** Stores what another block may read. That is known only once every block has been compiled. */
  writeBack(): void {
    for (const [register, { local, kind, written }] of this.held) {
      const slot = this.slots.offsets.get(register);
      if (written && slot !== undefined) this.code.get(FRAME, local).access(`${kind}.store`, slot);
    }
  }
}
