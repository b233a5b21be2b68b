// Moves packed integers from a checkpoint's order into rows of bytes. It runs once for each weight.
import { chunked, memoize } from "../../../core/collections.js";
import { ceilDiv, commonAlignment } from "../../../core/integers.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import {
  block,
  divisor,
  exit,
  i64,
  input,
  kernel,
  output,
  type Pred,
  range,
  thread,
  type U32,
  u8,
  u32,
  unravel,
  Vec,
} from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { View } from "../../../runtime/plan/view.js";

const THREADS = 256;
const WORD_BITS = 32;
/** Of each row, for one thread. */
const MOST_BYTES = 4;

export interface Packing {
  /** Of each integer. They follow one another through the words, lowest first. */
  readonly bits: number;
  /** Which index of the result runs through a word. */
  readonly along: "rows" | "columns";
  /** AWQ puts the four even places of a word before the odd ones. */
  readonly isInterleaved: boolean;
  /** Added to each integer, which wraps around. */
  readonly offset: number;
  /** Integers in each byte of the result. */
  readonly perByte: number;
}

/** Rows that a thread takes: where they share words, the fewest that fill whole ones. */
const bandOf = ({ along, bits }: Packing): number =>
  along === "rows" ? WORD_BITS / commonAlignment(WORD_BITS, [bits]) : 4;

const repackKernel = memoize((packing: Packing, width: number, hasOrder: boolean) => {
  const { bits, along, isInterleaved, offset, perByte } = packing;
  const height = bandOf(packing);
  const params = {
    to: output(u8),
    from: input(u32),
    order: hasOrder ? input(u32) : undefined,
    rowStep: i64,
    columnStep: i64,
    rowBytes: i64,
    bands: divisor,
    items: u32,
  };
  return kernel({ name: `repack${bits}`, threads: THREADS, params }, (p) => {
    const item = block.x.mul(THREADS).add(thread.x);
    exit(item.ge(p.items));
    // Neighbouring threads take neighbouring rows, which are neighbours in the checkpoint.
    const [piece, band] = unravel(item, [p.bands]);
    const words = along === "rows" ? (height * bits) / WORD_BITS : height;
    const start = p.from.at(p.rowStep.mul(band.mul(words).to(i64)));
    const wordsAt = (index: U32, mask?: Pred): U32[] =>
      range(words).map((i) => start.at(p.columnStep.mul(index.to(i64))).load(p.rowStep.mul(i), { mask }));

    /** The band's integers in one column, each with other bits above it. */
    const read = (column: U32): U32[] => {
      if (along === "rows") {
        const own = wordsAt(column);
        return range(height).map((row) => {
          const position = bits * (isInterleaved ? 4 * (row % 2) + (row >> 1) : row);
          const word = Math.floor(position / WORD_BITS);
          const bit = position % WORD_BITS;
          return bit + bits > WORD_BITS
            ? own[word].shr(bit).or(own[word + 1].shl(WORD_BITS - bit))
            : own[word].shr(bit);
        });
      }
      const word = column.mul(bits).div(WORD_BITS);
      const bit = column.mul(bits).rem(WORD_BITS);
      const lows = wordsAt(word).map((low) => low.shr(bit));
      if (WORD_BITS % bits === 0) return lows;
      return wordsAt(word.add(1), bit.gt(WORD_BITS - bits)).map((high, i) =>
        lows[i].or(high.shl(1).shl(bit.xor(WORD_BITS - 1))),
      );
    };
    const places = range(width * perByte).map((i) => piece.mul(width * perByte).add(i));
    const columns = places.map((place) => read(p.order?.load(place) ?? place));
    for (const row of range(height)) {
      const codes = columns.map((column) => column[row].add(offset).and(2 ** bits - 1));
      const bytes = chunked(codes, perByte).map(([low, high]) => (high ? low.or(high.shl(4)) : low));
      p.to.at(p.rowBytes.mul(band.mul(height).add(row).to(i64))).store(piece.mul(width), Vec.of(bytes).to(u8));
    }
  });
});

/** `to` is dense bytes `[rows, columns / perByte]`, and `from` is words `[columns, rows]`, fewer along one axis. */
export function planRepack(planner: Planner, packing: Packing, to: View, from: View, order?: View): void {
  const [rows, rowBytes] = to.shape;
  const [columnStep, rowStep] = from.strides;
  if (packing.along === "columns" && packing.bits === 4 && !order) {
    // Such a word is already four bytes of a row.
    planMap(planner, COPY, new View(from.dtype, [rows, rowBytes / 4], [rowBytes / 4, 1], to.origin), [
      from.transpose(),
    ]);
    return;
  }
  const width = Math.min(to.widthAlong(1), MOST_BYTES);
  const bands = rows / bandOf(packing);
  const items = (bands * rowBytes) / width;
  const args = { to, from, order, rowStep, columnStep, rowBytes, bands, items };
  planner.launch(repackKernel(packing, width, order !== undefined), ceilDiv(items, THREADS), args);
}
