import {
  type HostInt,
  type HostPointer,
  type HostVector,
  IntVariable,
  loop,
  when,
} from "../../../compiler/host/index.js";
import { overlap, type Span } from "../problem.js";
import { capQuickly } from "../softcap.js";
import type { Initial, Panels } from "./panels.js";
import type { ScratchMatrix } from "./rows.js";
import { biased, type Sequence, spanAt } from "./sequence.js";

export const BLOCK_KEYS = 128;

type Side = "k" | "v";

/** A block of keys and values, converted and laid out densely the first time that a panel of rows needs them. */
export class KeyBlock {
  private readonly keys: Span<HostInt>;
  private readonly packed: Readonly<Record<Side, ScratchMatrix>>;
  private readonly isPacked = new IntVariable(0);

  /** The block has the keys from `start` on that lie within `reach`. */
  constructor(
    private readonly panels: Panels,
    private readonly sequence: Sequence,
    private readonly start: HostInt,
    reach: Span<HostInt>,
  ) {
    this.keys = overlap(spanAt(start, BLOCK_KEYS), reach);
    this.packed = {
      k: panels.reserveMatrix(BLOCK_KEYS, sequence.spec.k.size),
      v: panels.reserveMatrix(BLOCK_KEYS, sequence.spec.v.size),
    };
  }

  /** Calls `body` with the block's keys that the band shows to `rows`, unless all are hidden. */
  withVisibleKeys(rows: Span<HostInt>, body: (keys: Span<HostInt>) => void): void {
    const { panels, sequence, isPacked } = this;
    const keys = overlap(this.keys, sequence.keysOf(rows));
    sequence.unlessEmpty(rows, keys, () => {
      when(isPacked.eq(0), () => {
        for (const side of ["k", "v"] as const)
          sequence.forEachKey(side, this.keys, (key, row) =>
            panels.copy(this.rowOf(side, key), row, sequence.spec[side].size),
          );
        isPacked.set(1);
      });
      body(keys);
    });
  }

  /** result = K × panel, or V × panel, with a line for each key. With a panel of queries that is Sᵀ. */
  multiply(side: Side, keys: Span<HostInt>, panel: HostPointer, result: HostPointer): void {
    const matrix = this.rowOf(side, keys.from);
    const depth = this.sequence.spec[side].size;
    const lines = keys.to.sub(keys.from);
    this.panels.multiply({ matrix, steps: [this.packed[side].pitch, 1], lines, depth, panel, result });
  }

  /** result += Vᵀ × panel, or Kᵀ × panel, where the panel has a line for each key. With weights that is Oᵀ += Vᵀ Pᵀ. */
  accumulate(side: Side, keys: Span<HostInt>, panel: HostPointer, result: HostPointer, initial: Initial): void {
    const matrix = this.rowOf(side, keys.from);
    const lines = this.sequence.spec[side].size;
    const depth = keys.to.sub(keys.from);
    this.panels.multiply({ matrix, steps: [1, this.packed[side].pitch], lines, depth, panel, result, initial });
  }

  /** The scores of a panel of scaled queries, under the cap, the band and the masks. `slopes` gets the cap's. */
  score(scores: HostPointer, queries: HostPointer, [rows, keys]: readonly Span<HostInt>[], slopes?: HostPointer): void {
    const { panels, sequence } = this;
    const count = keys.to.sub(keys.from);
    this.multiply("k", keys, queries, scores);
    const { softcap } = sequence.p;
    if (softcap) {
      loop(count, (line) => {
        for (const [i, place] of panels.vectorsAt(scores, line).entries()) {
          const { score, slope } = capQuickly<HostVector>(softcap, place.load());
          place.store(score);
          if (slopes) panels.vectorsAt(slopes, line)[i].store(slope);
        }
      });
    }
    if (sequence.hasBias) {
      const bias = panels.reserve(BLOCK_KEYS);
      panels.gather(bias, panels.reserveMatrix(panels.width, BLOCK_KEYS), rows, count, (row, into) =>
        sequence.writeBias(into, sequence.locate(row), keys, panels.lanes),
      );
      loop(count, (line) => {
        const biases = panels.vectorsAt(bias, line);
        for (const [i, place] of panels.vectorsAt(scores, line).entries())
          place.store(biased(place.load(), biases[i].load()));
      });
    }

    // The band hides two small triangles at most, so their scores are set to −∞ one by one.
    const unmasked = sequence.keysOf(rows, "all");
    when(unmasked.to.sub(keys.to).min(keys.from.sub(unmasked.from)).lt(0), () => {
      const hidden = panels.reserve(1);
      panels.fill(hidden, 1, -Infinity);
      loop(rows, (row) => {
        const visible = sequence.keysOf(spanAt(row, 1));
        const column = scores.at(row.sub(rows.from));
        for (const lines of [
          { to: visible.from.sub(keys.from).min(count) },
          { from: visible.to.sub(keys.from).max(0), to: count },
        ])
          loop(lines, (line) => column.at(line.mul(panels.width)).copyFrom(hidden));
      });
    });
  }

  private rowOf(side: Side, key: HostInt): HostPointer {
    return this.packed[side].start.at(key.sub(this.start).mul(this.packed[side].pitch));
  }
}
