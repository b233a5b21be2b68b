// A row streams past a buffer of candidates, which takes only what beats the k-th best so far. When the buffer is full
// it is sorted and cut to k. So a long row costs little more than one comparison for each vector.
import {
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostWords,
  hostKernel,
  IntVariable,
  type Lanes,
  lanesOf,
  loop,
  loopWhile,
  rarely,
  scratch,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { isFloat, sizeOf } from "../../core/dtypes.js";
import { elementType, output, u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { dot } from "../axes.js";
import { forEachItem, narrowTarget, share } from "../host.js";
import { describeRows, type RowsSpec, rowsParams } from "../row-reader.js";
import { keyDTypeOf, type SortProblem } from "./problem.js";

const DIGITS = 256;
/** Up to this many entries, comparing all pairs is faster than a radix sort. */
const FEW = 64;
/** A buffer has this much room past its capacity, for two more vectors. */
const SLACK = 16;
/** An entry that is sorted costs about as much as streaming this many elements. */
const ENTRY_WEIGHT = 32;

function loadKeys(at: HostPointer, lanes: Lanes): HostWords {
  const { dtype } = at;
  const topBit = sizeOf(dtype) === 8 ? -(2n ** 63n) : -(2 ** 31);
  if (dtype === "u32") return at.as("i32").loadWords(lanes);
  if (!isFloat(dtype)) return at.loadWords(lanes).xor(topBit);
  // Adding zero makes −0 positive.
  const value = at.load(lanes).add(0);
  const bits = new HostWords(value);
  return new HostWords(value.eq(value)).select(bits.xor(bits.lt(0).or(topBit)), -1);
}

/** Keys with their places in the row. Sorting moves them between the two halves of each array. */
class Candidates {
  readonly count = new IntVariable(0);
  /** Where the half that holds them starts. */
  private readonly side = new IntVariable(0);

  constructor(
    private readonly allKeys: HostPointer,
    private readonly allPlaces: HostPointer,
    private readonly half: HostInt,
    private readonly lanes: number,
  ) {}

  get keys(): HostPointer {
    return this.allKeys.at(this.side);
  }

  get places(): HostPointer {
    return this.allPlaces.at(this.side);
  }

  /** Takes the lanes where `mask` holds. Each lane is written, and only those are counted, which needs no branch. */
  append(keys: HostWords, mask: HostWords, firstPlace: HostInt, count?: HostInt): void {
    const [staged, taken] = [keys, mask.and(1)].map((words) => this.stage(words));
    const { keys: toKeys, places: toPlaces } = this;
    loop(count ?? this.lanes, (lane) => {
      toKeys.at(this.count).copyFrom(staged.at(lane));
      toPlaces.at(this.count).storeInt(firstPlace.add(lane));
      this.count.set(this.count.add(taken.at(lane).loadByte()));
    });
  }

  sort(): void {
    when(
      this.count.le(FEW),
      () => this.sortByRank(),
      () => loop(sizeOf(this.allKeys.dtype), (byte) => this.sortByDigit(byte)),
    );
  }

  /** An entry's rank is the number of those that come before it. Each lane counts for one entry. */
  private sortByRank(): void {
    const { keys } = this;
    this.permute((move) =>
      loop({ to: this.count, step: this.lanes }, (first) => {
        const own = keys.at(first).loadWords();
        const ranks = new VectorVariable(0);
        const distance = new VectorVariable(HostWords.of((lane) => lane).add(HostWords.fromInt(first)).vector);
        loop(this.count, (index) => {
          const other = new HostWords(keys.at(index).splat());
          const isBefore = other.below(own).or(other.eq(own).and(new HostWords(distance).gt(0)));
          ranks.set(new HostWords(ranks).sub(isBefore).vector);
          distance.set(new HostWords(distance).sub(1).vector);
        });
        const staged = this.stage(new HostWords(ranks));
        loop(this.count.sub(first).min(this.lanes), (lane) => move(first.add(lane), staged.at(lane).loadInt()));
      }),
    );
  }

  /** One pass of a radix sort: a stable counting sort by one byte of the keys. */
  private sortByDigit(byte: HostInt): void {
    const starts = scratch("i32", DIGITS);
    const digits = this.keys.as("u8").at(byte).as(this.allKeys.dtype);
    const take = (counter: HostPointer): HostInt => {
      const before = counter.loadInt();
      counter.storeInt(before.add(1));
      return before;
    };
    const counterOf = (index: HostInt | number): HostPointer => starts.at(digits.at(index).loadByte());
    loop(DIGITS, (digit) => starts.at(digit).storeInt(0));
    loop(this.count, (index) => void take(counterOf(index)));
    // A byte that all keys share, as small integers do, changes nothing.
    when(counterOf(0).loadInt().ne(this.count), () => {
      const total = new IntVariable(0);
      loop(DIGITS, (digit) => {
        const count = starts.at(digit).loadInt();
        starts.at(digit).storeInt(total);
        total.set(total.add(count));
      });
      this.permute((move) => loop(this.count, (index) => move(index, take(counterOf(index)))));
    });
  }

  /** `body` moves every entry to the other half. */
  private permute(body: (move: (from: HostInt, to: HostInt) => void) => void): void {
    const { keys, places } = this;
    const other = this.half.sub(this.side);
    const toKeys = this.allKeys.at(other);
    const toPlaces = this.allPlaces.at(other);
    body((from, to) => {
      toKeys.at(to).copyFrom(keys.at(from));
      toPlaces.at(to).copyFrom(places.at(from));
    });
    this.side.set(other);
  }

  private stage(words: HostWords): HostPointer {
    const staged = scratch(this.allKeys.dtype, this.lanes);
    staged.storeWords(words);
    return staged;
  }
}

const sortKernel = memoize((spec: RowsSpec, descending: boolean, target: HostTarget) => {
  const keyDType = keyDTypeOf(spec.dtype);
  const precision = keyDType === "i64" ? "f64" : "f32";
  const lanes = lanesOf(target, precision);
  const buffers = { keys: output(elementType(keyDType)), places: output(u32), capacity: u32 };
  const params = { ...rowsParams(spec), ...buffers, order: output(u32), k: u32, perChunk: u32 };
  return hostKernel({ name: "sort", target, precision, params }, (p, chunk) => {
    const half = p.capacity.add(SLACK);
    const own = chunk.mul(half).mul(2);
    const candidates = new Candidates(p.keys.as(keyDType, "integers").at(own), p.places.at(own), half, lanes);
    const { count } = candidates;
    forEachItem(chunk, p, (item) => {
      const row = p.x.at(dot(unravel(item, p.sizes), p.strides));
      const stride = spec.isContiguous ? undefined : p.step;
      const keysAt = (place: HostInt, part?: HostInt): HostWords => {
        const keys = loadKeys(row.at(place.mul(stride ?? 1)), { count: part, stride });
        return descending ? keys.not() : keys;
      };

      const next = new IntVariable(p.length.min(p.capacity));
      count.set(next);
      const { keys: firstKeys, places: firstPlaces } = candidates;
      sweep(next, (place, part) => firstKeys.at(place).storeWords(keysAt(place, part)));
      loop(next, (place) => firstPlaces.at(place).storeInt(place));
      candidates.sort();

      loopWhile(
        () => next.lt(p.length),
        () => {
          count.set(p.k);
          // A key that equals the bound comes later in the row, and so loses.
          const bound = new HostWords(candidates.keys.at(p.k.sub(1)).splat());
          const end = new IntVariable(p.length.sub(lanes - 1));
          const offer = (part?: HostInt): void => {
            const keys = keysAt(next, part);
            const wins = keys.below(bound);
            rarely(wins.any(), () => {
              candidates.append(keys, wins, next, part);
              when(p.capacity.le(count), () => end.set(0));
            });
            next.set(next.add(part ?? lanes));
          };
          loopWhile(() => next.lt(end), offer);
          const left = p.length.sub(next);
          when(
            left
              .max(1)
              .min(lanes - 1)
              .eq(left),
            () => offer(left),
          );
          candidates.sort();
        },
      );
      const { places } = candidates;
      const order = p.order.at(item.mul(p.k));
      loop(p.k, (rank) => order.at(rank).copyFrom(places.at(rank)));
    });
  });
});

export const hostSort: Algorithm<SortProblem> = defineAlgorithm("sort/host-radix", "cpu", {
  name: "host-radix",
  plan({ x, order, descending }, planner) {
    const { spec, args } = describeRows({ x, others: [] });
    const k = lastOf(order.shape);
    const capacity = Math.min(args.length, 2 * k + SLACK > FEW ? Math.max(2 * k, DIGITS) : FEW - SLACK);
    const { chunks, perChunk } = share(planner.hardware, args.items, args.length + ENTRY_WEIGHT * capacity);
    const shape = [chunks, 2, capacity + SLACK];
    const keys = planner.scratch({ shape, dtype: keyDTypeOf(x.dtype) });
    const places = planner.scratch({ shape, dtype: "u32" });
    const chosen = sortKernel(spec, descending, narrowTarget(planner.hardware));
    planner.launchHost(chosen, chunks, { ...args, keys, places, capacity, order, k, perChunk });
  },
});
