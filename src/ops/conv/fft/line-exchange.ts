// A thread transforms one line, but with channels first it is the line that is contiguous. So a warp moves its 32
// lines together, with neighbouring lanes on neighbouring cells, and hands them over through shared memory.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { chunked } from "../../../core/collections.js";
import {
  type Float,
  type I64,
  i64,
  type Pointer,
  type Pred,
  range,
  shared,
  type Type,
  thread,
  type U32,
  u32,
  type Value,
  warp,
} from "../../../kernel.js";

export const THREADS = 128;
/** Loads in flight for each thread. Their addresses take registers too. */
const BATCH = 16;

export class LineExchange {
  /** This thread's line. */
  readonly own: Pointer<Float, "shared">;
  private readonly ofWarp: Pointer<Float, "shared">;
  private readonly points: number;
  /** A bit for each cell of this thread's line that exists. */
  private readonly words: readonly U32[];

  /** `start` is the offset of this thread's line in the signal. */
  constructor(
    real: Type<Float>,
    exists: readonly Pred[],
    private readonly start: I64,
  ) {
    this.points = exists.length;
    // With an odd pitch, one cell of every line touches every bank.
    const pitch = this.points + 1;
    this.ofWarp = shared(real, THREADS * pitch).at(thread.warp.mul(WARP_SIZE * pitch));
    this.own = this.ofWarp.at(thread.lane.mul(pitch));
    this.words = chunked(exists, WARP_SIZE).map((bits) =>
      bits.reduce((word, bit, i) => bit.select(word.or(2 ** i), word), u32.of(0)),
    );
  }

  /** Fills the warp's lines, with zeros where a cell does not exist. */
  gather(signal: Pointer<Value>): void {
    for (const iterations of chunked(range(this.points), BATCH)) {
      const loaded = iterations.map((iteration) => {
        const { held, offset, mask } = this.cellAt(iteration);
        return { held, value: signal.load(offset, { mask }) };
      });
      for (const { held, value } of loaded) held.store(0, value.to(held.type));
    }
    warp.sync();
  }

  scatter(signal: Pointer<Value>): void {
    warp.sync();
    for (const iteration of range(this.points)) {
      const { held, offset, mask } = this.cellAt(iteration);
      signal.store(offset, held.load().to(signal.type), { mask });
    }
  }

  /** Each iteration moves 32 cells: part of one line, or several whole lines, spaced so that their banks differ. */
  private cellAt(iteration: number): { held: Pointer<Float, "shared">; offset: I64; mask: Pred } {
    const { points, words } = this;
    const part = iteration % words.length;
    const inPart = thread.lane.rem(points);
    const owner = thread.lane.sub(inPart).add(Math.floor(iteration / words.length));
    const cell = inPart.add(part * WARP_SIZE);
    return {
      held: this.ofWarp.at(owner.mul(points + 1).add(cell)),
      offset: warp.shuffle(this.start, owner).add(cell.to(i64)),
      mask: warp.shuffle(words[part], owner).shr(inPart).and(1).eq(1),
    };
  }
}
