// Moves packed integers from a checkpoint's order into rows of bytes. It runs once for each weight.

import * as host from "../../../compiler/host/index.js";
import { chunked, memoize } from "../../../core/collections.js";
import { ceilDiv, commonAlignment } from "../../../core/integers.js";
import { threadItem } from "../../../engines/gpu.js";
import { forEachItem, launchItems, narrowTarget } from "../../../engines/host.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import {
  divisor,
  i64,
  input,
  kernel,
  output,
  type Pred,
  range,
  type U32,
  u8,
  u32,
  unravel,
  Vec,
} from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { View } from "../../../runtime/plan/view.js";
import type { Word } from "../unpack/unpacker.js";

const THREADS = 256;
const WORD_BITS = 32;
/** The most bytes of a row that a thread or a lane writes at a time. */
const MOST_BYTES = 4;

export interface Packing {
  /** The width of each integer. They follow one another through the words, lowest first. */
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

/** A band is the rows that a thread or a lane takes. Where rows share words, it is the fewest that fill whole ones. */
const bandOf = ({ along, bits }: Packing, isHost: boolean): number =>
  along === "rows" ? WORD_BITS / commonAlignment(WORD_BITS, [bits]) : isHost ? 1 : 4;

/** The integers of a band whose rows share `words`. Each still has other bits above it. */
function splitRows<W extends Word<W>>({ bits, isInterleaved }: Packing, words: readonly W[]): W[] {
  return range((words.length * WORD_BITS) / bits).map((row) => {
    const position = bits * (isInterleaved ? 4 * (row % 2) + (row >> 1) : row);
    const word = Math.floor(position / WORD_BITS);
    const bit = position % WORD_BITS;
    const low = words[word].shr(bit);
    return bit + bits > WORD_BITS ? low.or(words[word + 1].shl(WORD_BITS - bit)) : low;
  });
}

/** The bytes of one row of a band, from the integers of some neighbouring columns. */
function bytesOf<W extends Word<W>>({ bits, offset, perByte }: Packing, columns: readonly W[][], row: number): W[] {
  const codes = columns.map((column) => column[row].add(offset).and(2 ** bits - 1));
  return chunked(codes, perByte).map(([low, high]) => (high ? low.or(high.shl(4)) : low));
}

function paramsOf(hasOrder: boolean) {
  return {
    to: output(u8),
    from: input(u32),
    order: hasOrder ? input(u32) : undefined,
    rowStep: i64,
    columnStep: i64,
    rowBytes: i64,
    bands: divisor,
    items: u32,
  };
}

const gpuKernel = memoize((packing: Packing, width: number, hasOrder: boolean) => {
  const { bits, along, perByte } = packing;
  const height = bandOf(packing, false);
  const words = along === "rows" ? (height * bits) / WORD_BITS : height;
  return kernel({ name: `repack${bits}`, threads: THREADS, params: paramsOf(hasOrder) }, (p) => {
    const item = threadItem(THREADS, p.items);
    // Neighbouring threads take neighbouring rows, which are neighbours in the checkpoint.
    const [piece, band] = unravel(item, [p.bands]);
    const start = p.from.at(p.rowStep.mul(band.mul(words).to(i64)));
    const wordsAt = (index: U32, mask?: Pred): U32[] =>
      range(words).map((i) => start.at(p.columnStep.mul(index.to(i64))).load(p.rowStep.mul(i), { mask }));
    const read = (column: U32): U32[] => {
      if (along === "rows") return splitRows(packing, wordsAt(column));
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
      const bytes = Vec.of(bytesOf(packing, columns, row)).to(u8);
      p.to.at(p.rowBytes.mul(band.mul(height).add(row).to(i64))).store(piece.mul(width), bytes);
    }
  });
});

/** An item is a vector of bands, one in each lane, through all the columns. `width` is 1 or 4. */
const hostKernel = memoize(
  (packing: Packing, width: number, hasOrder: boolean, isContiguous: boolean, target: host.HostTarget) => {
    const { bits, along, perByte } = packing;
    const height = bandOf(packing, true);
    const words = along === "rows" ? (height * bits) / WORD_BITS : height;
    const lanes = host.lanesOf(target, "f32");
    const params = { ...paramsOf(hasOrder), perChunk: u32 };
    return host.hostKernel({ name: `repack${bits}`, target, precision: "f32", params }, (p, chunk) => {
      const stride = isContiguous && words === 1 ? undefined : p.rowStep.mul(words);
      const bandStep = p.rowBytes.mul(height).div(width);
      const repack = (band: host.HostInt, count?: host.HostInt): void => {
        const start = p.from.at(p.rowStep.mul(band.mul(words)));
        const wordAt = (index: host.HostInt, i = 0): host.HostWords =>
          start.at(p.columnStep.mul(index).add(p.rowStep.mul(i))).loadWords({ count, stride });
        const read = (column: host.HostInt): host.HostWords[] => {
          if (along === "rows")
            return splitRows(
              packing,
              range(words).map((i) => wordAt(column, i)),
            );
          const position = column.mul(bits);
          const bit = host.HostWords.fromInt(position).and(WORD_BITS - 1);
          const low = wordAt(position.div(WORD_BITS)).shr(bit);
          if (WORD_BITS % bits === 0) return [low];
          // If the integer ends in the same word, this only adds bits above it.
          return [low.or(wordAt(position.add(bits - 1).div(WORD_BITS)).shl(bit.neg().add(WORD_BITS)))];
        };
        host.loop({ to: p.rowBytes, step: width }, (byte) => {
          const places = range(width * perByte).map((i) => byte.mul(perByte).add(i));
          const columns = places.map((place) => read(p.order?.at(place).loadInt() ?? place));
          for (const row of range(height)) {
            const word = bytesOf(packing, columns, row).reduce((low, high, i) => low.or(high.shl(8 * i)));
            const to = p.to.at(p.rowBytes.mul(band.mul(height).add(row)).add(byte));
            to.as(width === 1 ? "u8" : "u32").storeWords(word, { count, stride: bandStep });
          }
        });
      };
      forEachItem(chunk, p, (item) => {
        const band = item.mul(lanes);
        const left = p.bands.sub(band);
        host.when(
          left.lt(lanes),
          () => repack(band, left),
          () => repack(band),
        );
      });
    });
  },
);

/** `to` is dense bytes `[rows, columns / perByte]`, and `from` is words `[columns, rows]`, fewer along one axis. */
export function planRepack(planner: Planner, packing: Packing, to: View, from: View, order?: View): void {
  const { hardware } = planner;
  const [rows, rowBytes] = to.shape;
  const [columnStep, rowStep] = from.strides;
  if (packing.along === "columns" && packing.bits === 4 && !order) {
    // Such a word is already four bytes of a row.
    const words = new View(from.dtype, [rows, rowBytes / 4], [rowBytes / 4, 1], to.origin);
    planMap(planner, COPY, words, [from.transpose()]);
    return;
  }
  const width = Math.min(to.widthAlong(1), MOST_BYTES);
  const bands = rows / bandOf(packing, hardware.host !== undefined);
  const args = { to, from, order, rowStep, columnStep, rowBytes, bands };
  if (hardware.host) {
    const target = narrowTarget(hardware);
    const items = ceilDiv(bands, host.lanesOf(target, "f32"));
    const chosen = hostKernel(packing, width === MOST_BYTES ? width : 1, order !== undefined, rowStep === 1, target);
    launchItems(planner, chosen, (4 * to.count) / items, { ...args, items });
  } else {
    const items = (bands * rowBytes) / width;
    planner.launch(gpuKernel(packing, width, order !== undefined), ceilDiv(items, THREADS), { ...args, items });
  }
}
