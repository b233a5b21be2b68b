// One `wgmma.mma_async`: gathers its operands, multiplies, and adds to the accumulators in the threads' frames.
// The fragment layouts are the PTX ISA's.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { clamp } from "../../../core/integers.js";
import { AsyncReader } from "../checks/async-reader.js";
import type { CheckedMemory } from "../checks/checked-memory.js";
import type { Region } from "../checks/region.js";
import { RANK_SHIFT } from "../cluster.js";
import { MAILBOX, type Views } from "../frame.js";
import { numberCodec } from "../instructions/evaluate.js";
import { Fault } from "../memory.js";
import { type Threads, WARPGROUP_SIZE } from "../threads.js";
import { CHUNK_BYTES } from "./boxes.js";
import { Descriptor } from "./descriptor.js";
import { MATRIX, PITCH, ROWS, tileProduct, type Widener } from "./tile-product.js";

/** Mailbox words. A is a descriptor or four registers. */
export const WGMMA_MAILBOX = { accumulates: 0, b: 2, a: 4 } as const;
const ROWS_PER_WARP = 16;

export interface WgmmaOperand {
  readonly widener: Widener;
  /** Whether neighbours in shared memory differ in their row of A or column of B, and not in k. */
  readonly transposed: boolean;
}

export interface WgmmaForm {
  readonly columns: number;
  readonly a: WgmmaOperand;
  readonly b: WgmmaOperand;
  readonly aInRegisters: boolean;
  readonly accumulatorType: string;
  readonly sign: number;
  readonly saturates: boolean;
  /** The frame's word for each accumulator register. */
  readonly accumulators: Int32Array;
}

export class WgmmaProduct {
  private readonly box: number;

  /** `first` is the warpgroup's first thread, and `agent` stands for its tensor cores. */
  constructor(
    private readonly memory: CheckedMemory,
    private readonly threads: Threads,
    private readonly views: Views,
    private readonly first: number,
    private readonly agent: number,
  ) {
    this.box = threads.frameOf(first) + MAILBOX;
  }

  run(form: WgmmaForm): void {
    const { a, columns, aInRegisters } = form;
    this.checkUniform(aInRegisters ? WGMMA_MAILBOX.a : WGMMA_MAILBOX.a + 2);
    this.gather(form, "b", 0, columns, this.reader(this.first, WARPGROUP_SIZE / WARP_SIZE));
    if (aInRegisters) this.gatherRegisters(a.widener);
    else {
      for (let row = 0, thread = this.first; row < ROWS; row += ROWS_PER_WARP, thread += WARP_SIZE)
        this.gather(form, "a", row, row + ROWS_PER_WARP, this.reader(thread, 1));
    }
    tileProduct().multiply(columns, 8 * a.widener.perWord);
    const accumulates = this.views.i32[this.box + WGMMA_MAILBOX.accumulates] !== 0;
    for (let i = 0; i < WARPGROUP_SIZE; i++) {
      // A lane holds two neighbouring columns of every eight, in its row and in the row eight below.
      const origin = MATRIX.result + ((i >> 5) * ROWS_PER_WARP + ((i & 31) >> 2)) * PITCH + 2 * (i & 3);
      const frame = this.threads.frameOf(this.first + i);
      if (form.accumulatorType === "f32") this.addFloats(form, frame, origin, accumulates);
      else this.addOthers(form, frame, origin, accumulates);
    }
  }

  private checkUniform(words: number): void {
    const { i32 } = this.views;
    const { box, threads } = this;
    for (let i = 1, own = box + threads.stride; i < WARPGROUP_SIZE; i++, own += threads.stride) {
      for (let word = 0; word < words; word += word === 0 ? WGMMA_MAILBOX.b : 1) {
        if (i32[own + word] !== i32[box + word])
          throw new Fault(
            undefined,
            this.first + i,
            "a wgmma's descriptors and scale-d must be the same in the whole warpgroup",
          );
      }
    }
  }

  private reader(thread: number, warps: number): AsyncReader {
    return new AsyncReader(this.memory.ordering, "a wgmma", this.agent, this.memory.site, thread, warps);
  }

  /** Widens the rows of A, or the columns of B, from `from` up to `to`. Each is 32 bytes deep. */
  private gather(form: WgmmaForm, side: "a" | "b", from: number, to: number, reader: AsyncReader): void {
    const { spaces } = this.memory;
    const { i32 } = this.views;
    const { widener, transposed } = form[side];
    const { perWord } = widener;
    const word = WGMMA_MAILBOX[side];
    const matrix = MATRIX[side];
    const descriptor = new Descriptor(i32[this.box + word], i32[this.box + word + 1]);
    const block = this.threads.rankOf(this.first) << RANK_SHIFT;
    const step = transposed ? 1 : PITCH;
    let region: Region | undefined;
    for (let chunk = 2 * from, base = 0; chunk < 2 * to; chunk++) {
      const address = transposed
        ? descriptor.acrossDepth(chunk >> 4, chunk & 15)
        : descriptor.alongDepth(chunk >> 1, chunk & 1);
      const at =
        matrix +
        (transposed ? (chunk & 15) * PITCH + 8 * (chunk >> 4) : (chunk & 1) * 4 * perWord * PITCH + (chunk >> 1));
      if (!region || address < base || address + CHUNK_BYTES > base + region.size) {
        region = spaces.find("shared", block + address, 0, CHUNK_BYTES, CHUNK_BYTES, this.first, "read by a wgmma");
        base = address - spaces.offset;
      }
      const offset = address - base;
      reader.read(region, offset);
      widener.widen(region.i32, offset >> 2, 4, at, step);
    }
  }

  /** Four lanes share a row. Odd registers hold the row eight below, and the last two the deeper half. */
  private gatherRegisters(widener: Widener): void {
    for (let i = 0, own = this.box + WGMMA_MAILBOX.a; i < WARPGROUP_SIZE; i++, own += this.threads.stride) {
      for (let register = 0; register < 4; register++) {
        const row = (i >> 5) * ROWS_PER_WARP + ((i & 31) >> 2) + 8 * (register & 1);
        const k = ((i & 3) + 4 * (register >> 1)) * widener.perWord;
        widener.widen(this.views.i32, own + register, 1, MATRIX.a + k * PITCH + row, PITCH);
      }
    }
  }

  private addFloats({ accumulators, sign }: WgmmaForm, frame: number, origin: number, accumulates: boolean): void {
    const { f32 } = this.views;
    const { floats } = tileProduct();
    const below = 8 * PITCH;
    if (!accumulates) for (let i = 0; i < accumulators.length; i++) f32[frame + accumulators[i]] = 0;
    for (let i = 0, at = origin; i < accumulators.length; i += 4, at += 8) {
      f32[frame + accumulators[i]] += sign * floats[at];
      f32[frame + accumulators[i + 1]] += sign * floats[at + 1];
      f32[frame + accumulators[i + 2]] += sign * floats[at + below];
      f32[frame + accumulators[i + 3]] += sign * floats[at + below + 1];
    }
  }

  private addOthers(form: WgmmaForm, frame: number, origin: number, accumulates: boolean): void {
    const { accumulators, sign, accumulatorType, saturates, columns } = form;
    const { views } = this;
    const { floats } = tileProduct();
    for (let i = 0; i < columns / 2; i++) {
      const product = sign * floats[origin + placeOf(i)];
      if (accumulatorType === "s32") {
        const sum = (accumulates ? views.i32[frame + accumulators[i]] : 0) + product;
        views.i32[frame + accumulators[i]] = saturates ? clamp(sum, -(2 ** 31), 2 ** 31 - 1) : sum;
      } else {
        const word = frame + accumulators[i >> 1];
        HALVES.write(views, word, i & 1, (accumulates ? HALVES.read(views, word, i & 1) : 0) + product);
      }
    }
  }
}

const HALVES = numberCodec("f16");

/** Where a thread's accumulator lies in the result, from its first one. */
function placeOf(index: number): number {
  return (index & 2) * 4 * PITCH + (index >> 2) * 8 + (index & 1);
}
