// A merge sort that drops what cannot be among the first k. A bitonic network sorts tiles in shared memory. Then each
// element finds its rank among a few sorted runs by binary search, until one run is left.
import { lastOf, memoize } from "../../core/collections.js";
import { type DType, isFloat, precisionOf } from "../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../core/integers.js";
import {
  block,
  divisor,
  elementType,
  type Float,
  type Int,
  i32,
  input,
  kernel,
  loop,
  loopWhile,
  output,
  shared,
  thread,
  type U32,
  u32,
  u64,
  unravel,
  type Value,
  variable,
  when,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { offsetOf, threadItem } from "../gpu.js";
import { describeRows, type RowsSpec, rowsParams } from "../row-reader.js";
import { sortKey } from "../top-k.js";
import { keyDTypeOf, type SortProblem } from "./problem.js";

const THREADS = 256;
const TILE = 1024;
/** A wider merge saves launches, and costs each element more searches. So only small problems get the widest. */
const FAN_IN = { fewest: 4, most: 16, searches: 2 ** 18 } as const;

/** As with `sortKey`, a key of 64 bits is typed as `U32`. */
const keyTypeOf = (dtype: DType): typeof u32 => (keyDTypeOf(dtype) === "i64" ? u64 : u32) as typeof u32;

function keyOf(value: Value, dtype: DType): U32 {
  if (isFloat(dtype)) return sortKey((value as Float).to(elementType(precisionOf(dtype))), "highest");
  if (dtype === "bool") return (value as Int).ne(0).to(u32);
  if (dtype === "u32" || dtype === "u8") return (value as Int).to(u32);
  const type = keyTypeOf(dtype);
  const signed = dtype === "i64" ? (value as Int) : (value as Int).to(i32);
  return signed.bitcast(type).xor(2n ** BigInt(type.bits - 1));
}

const twoTo = (bits: U32): U32 => u32.of(1).shl(bits);
/** The quotient and the remainder by a power of two. */
const split = (index: U32, bits: U32): U32[] => [index.shr(bits), index.and(twoTo(bits).sub(1))];

/** A block sorts one tile of a long row, or several short rows. It writes the first `run` entries of each. */
const tileKernel = memoize((spec: RowsSpec, descending: boolean) => {
  const keyType = keyTypeOf(spec.dtype);
  const params = {
    ...rowsParams(spec),
    to: { keys: output(keyType), places: output(u32), count: u32, run: u32 },
    tilesPerRow: divisor,
    tileBits: u32,
    keptBits: u32,
  };
  return kernel({ name: "sortTiles", threads: THREADS, params }, (p) => {
    const keys = shared(keyType, TILE);
    const places = shared(u32, TILE);
    const tilesPerBlock = u32.of(TILE).shr(p.tileBits);
    const firstTile = block.x.mul(tilesPerBlock);
    const slots = p.items.mul(p.tilesPerRow.value).sub(firstTile).min(tilesPerBlock).shl(p.tileBits);
    const inParallel = (count: U32, body: (index: U32) => void): void =>
      void loop({ from: thread.x, to: count, step: THREADS }, body);
    const locate = (slot: U32): { row: U32; tile: U32; within: U32 } => {
      const [ownTile, within] = split(slot, p.tileBits);
      const [row, tile] = unravel(firstTile.add(ownTile), [p.tilesPerRow]);
      return { row, tile, within };
    };

    inParallel(slots, (slot) => {
      const { row, tile, within } = locate(slot);
      const place = tile.shl(p.tileBits).add(within);
      const mask = place.lt(p.length);
      const offset = offsetOf([...unravel(row, p.sizes), place], [...p.strides, p.step]);
      const key = keyOf(p.x.load(offset, { mask }), spec.dtype);
      // Padding has the last key and a later place than any element, so it sorts to the end.
      keys.store(slot, mask.select(descending ? key.not() : key, keyType.of(0).not()));
      places.store(slot, place);
    });
    block.sync();

    const compareAndSwap = (low: U32, high: U32): void => {
      const [a, b] = [low, high].map((slot) => ({ key: keys.load(slot), place: places.load(slot) }));
      when(b.key.lt(a.key).or(b.key.eq(a.key).and(b.place.lt(a.place))), () => {
        keys.store(low, b.key);
        keys.store(high, a.key);
        places.store(low, b.place);
        places.store(high, a.place);
      });
    };
    // Each stage merges the sorted halves of a group. Only the first 2^keptBits of either half still take part.
    loop(p.tileBits, (halfBits) => {
      const groupBits = halfBits.add(1);
      const groups = slots.shr(groupBits);
      const sortedBits = halfBits.min(p.keptBits);
      inParallel(groups.shl(sortedBits), (pair) => {
        const [group, index] = split(pair, sortedBits);
        const start = group.shl(groupBits);
        compareAndSwap(start.add(index), start.add(twoTo(halfBits)).add(twoTo(sortedBits)).sub(index.add(1)));
      });
      block.sync();
      const pairBits = groupBits.min(p.keptBits).sub(1);
      loop(sortedBits, (step) => {
        const distanceBits = sortedBits.sub(step).sub(1);
        inParallel(groups.shl(pairBits), (pair) => {
          const [group, index] = split(pair, pairBits);
          const [above, below] = split(index, distanceBits);
          const low = group
            .shl(groupBits)
            .add(above.shl(distanceBits.add(1)))
            .add(below);
          compareAndSwap(low, low.add(twoTo(distanceBits)));
        });
        block.sync();
      });
    });

    inParallel(slots, (slot) => {
      const { row, tile, within } = locate(slot);
      const position = tile.mul(p.to.run).add(within);
      const mask = within.lt(p.to.run).and(position.lt(p.to.count));
      const at = row.mul(p.to.count).add(position);
      p.to.keys.store(at, keys.load(slot), { mask });
      p.to.places.store(at, places.load(slot), { mask });
    });
  });
});

/** Each row has `count` entries, in sorted runs of `run`. The last run may be shorter. */
const mergeKernel = memoize((dtype: DType) => {
  const keyType = keyTypeOf(dtype);
  const params = {
    from: { keys: input(keyType), places: input(u32), count: divisor, run: u32 },
    to: { keys: output(keyType), places: output(u32), count: u32, run: u32 },
    /** The entries of the runs that become one. */
    span: divisor,
    items: u32,
  };
  return kernel({ name: "mergeRuns", threads: THREADS, params }, ({ from, to, span, items }) => {
    const item = threadItem(THREADS, items);
    const [row, own] = unravel(item, [from.count]);
    const keys = from.keys.at(item.sub(own));
    const key = keys.load(own);
    const group = own.div(span);
    const first = group.mul(span.value);
    const end = first.add(span.value).min(from.count.value);
    const rank = variable(u32.of(0));
    loop({ from: first, to: end, step: from.run }, (start) => {
      const low = variable(start);
      const high = variable(start.add(from.run).min(end));
      loopWhile(
        () => low.get().lt(high.get()),
        () => {
          const middle = low.get().add(high.get()).shr(1);
          const other = keys.load(middle);
          // Equal keys already lie in the order of their places.
          const isBefore = other.lt(key).or(other.eq(key).and(middle.lt(own)));
          low.update((it) => isBefore.select(middle.add(1), it));
          high.update((it) => isBefore.select(it, middle));
        },
      );
      rank.update((it) => it.add(low.get().sub(start)));
    });
    const mask = rank.get().lt(to.run);
    const at = row.mul(to.count).add(group.mul(to.run)).add(rank.get());
    to.keys.store(at, key, { mask });
    to.places.store(at, from.places.load(item), { mask });
  });
});

/** The runs that are left of a row's `count` entries, if every `span` of them are sorted and cut to `k`. */
function runsOf(count: number, span: number, k: number): { count: number; run: number } {
  const run = Math.min(span, k);
  return { run, count: Math.floor(count / span) * run + Math.min(count % span, run) };
}

export const gpuSort: Algorithm<SortProblem> = defineAlgorithm("sort/bitonic-merge", "gpu", {
  name: "bitonic-merge",
  plan({ x, order, descending }, planner) {
    const { spec, args } = describeRows({ x, others: [] });
    const { items: rows, length } = args;
    const k = lastOf(order.shape);
    const tile = Math.min(ceilPowerOfTwo(length), TILE);
    const tilesPerRow = ceilDiv(length, tile);
    const first = runsOf(length, tile, k);
    const shape = [rows, first.count];
    const keys = [0, 1].map(() => planner.scratch({ shape, dtype: keyDTypeOf(x.dtype) }));
    const places = [0, 1].map(() => planner.scratch({ shape, dtype: "u32" }));
    const destination = (pass: number, runs: typeof first, isLast: boolean) => ({
      ...runs,
      keys: keys[pass % 2],
      places: isLast ? order : places[pass % 2],
    });

    let from = destination(0, first, tilesPerRow === 1);
    planner.launch(tileKernel(spec, descending), ceilDiv(rows * tilesPerRow, TILE / tile), {
      ...args,
      to: from,
      tilesPerRow,
      tileBits: Math.log2(tile),
      keptBits: Math.log2(ceilPowerOfTwo(first.run)),
    });
    for (let pass = 1; from.places !== order; pass++) {
      const items = rows * from.count;
      const fanIn = clamp(Math.floor(FAN_IN.searches / items), FAN_IN.fewest, FAN_IN.most);
      const span = Math.min(fanIn * from.run, from.count);
      const to = destination(pass, runsOf(from.count, span, k), span === from.count);
      planner.launch(mergeKernel(x.dtype), ceilDiv(items, THREADS), { from, to, span, items });
      from = to;
    }
  },
});
