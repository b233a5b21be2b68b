import { type HostInt, type HostPointer, IntVariable, loop, when } from "../../../compiler/host/index.js";
import type { Span } from "../problem.js";
import type { PanelProduct, Panels } from "./panels.js";
import type { Grid } from "./rows.js";
import { biased, overlap, type Sequence, spanAt } from "./sequence.js";

export const BLOCK_KEYS = 128;

type Side = "k" | "v";

/** A block of keys and values, converted and laid out densely the first time that a panel of rows needs them. */
export class KeyBlock {
  private readonly keys: Span<HostInt>;
  private readonly packed: Readonly<Record<Side, Grid>>;
  private readonly isPacked = new IntVariable(0);

  /** It has the keys from `start` on that lie within `reach`. */
  constructor(
    private readonly panels: Panels,
    private readonly sequence: Sequence,
    private readonly start: HostInt,
    reach: Span<HostInt>,
  ) {
    this.keys = overlap(spanAt(start, BLOCK_KEYS), reach);
    this.packed = {
      k: panels.grid(BLOCK_KEYS, sequence.spec.k.size),
      v: panels.grid(BLOCK_KEYS, sequence.spec.v.size),
    };
  }

  /** Calls `body` with those of its keys that some rows may see, unless there are none. */
  meet(rows: Span<HostInt>, body: (keys: Span<HostInt>) => void): void {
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

  /** Writes a line of `sums` for each key: its products, or its value's, with the rows of `panel`. */
  multiply(side: Side, keys: Span<HostInt>, panel: HostPointer, sums: HostPointer): void {
    const matrix = this.rowOf(side, keys.from);
    const depth = this.sequence.spec[side].size;
    this.panels.multiply({
      matrix,
      steps: [this.packed[side].pitch, 1],
      lines: keys.to.sub(keys.from),
      depth,
      panel,
      sums,
    });
  }

  /** Adds keys or values to `sums`, weighted by a panel that has a line for each. */
  accumulate(
    side: Side,
    keys: Span<HostInt>,
    panel: HostPointer,
    sums: HostPointer,
    initial: PanelProduct["initial"],
  ): void {
    const matrix = this.rowOf(side, keys.from);
    const lines = this.sequence.spec[side].size;
    this.panels.multiply({
      matrix,
      steps: [1, this.packed[side].pitch],
      lines,
      depth: keys.to.sub(keys.from),
      panel,
      sums,
      initial,
    });
  }

  /** The scores of a panel of scaled queries, under the band and the masks. */
  score(scores: HostPointer, queries: HostPointer, [rows, keys]: readonly Span<HostInt>[]): void {
    const { panels, sequence } = this;
    const count = keys.to.sub(keys.from);
    this.multiply("k", keys, queries, scores);
    if (sequence.hasBias) {
      const bias = panels.reserve(BLOCK_KEYS);
      panels.gather(bias, panels.grid(panels.width, BLOCK_KEYS), rows, count, (row, into) =>
        sequence.writeBias(into, sequence.locate(row), keys, panels.lanes),
      );
      loop(count, (line) => {
        const biases = panels.vectorsAt(bias, line);
        for (const [i, place] of panels.vectorsAt(scores, line).entries())
          place.store(biased(place.load(), biases[i].load()));
      });
    }

    // The band cuts off two small triangles at most, so their scores are struck out one by one.
    const common = sequence.keysOf(rows, "all");
    when(common.to.sub(keys.to).min(keys.from.sub(common.from)).lt(0), () => {
      const hidden = panels.reserve(1);
      panels.fill(hidden, 1, -Infinity);
      loop(rows, (row) => {
        const seen = sequence.keysOf(spanAt(row, 1));
        const column = scores.at(row.sub(rows.from));
        for (const lines of [
          { to: seen.from.sub(keys.from).min(count) },
          { from: seen.to.sub(keys.from).max(0), to: count },
        ])
          loop(lines, (line) => column.at(line.mul(panels.width)).copyFrom(hidden));
      });
    });
  }

  private rowOf(side: Side, key: HostInt): HostPointer {
    return this.packed[side].start.at(key.sub(this.start).mul(this.packed[side].pitch));
  }
}
