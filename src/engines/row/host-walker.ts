// The passes of a host row kernel. Each reads the row again, from the cache.

import {
  CACHE_LINE_BYTES,
  firstLanes,
  HostInt,
  type HostPointer,
  HostVector,
  type IntLike,
  IntVariable,
  loop,
  rarely,
  reduceLanes,
  scratch,
  VectorVariable,
} from "../../compiler/host/index.js";
import type { Choice } from "../../core/arithmetic.js";
import { lazy, remember } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import { IDENTITIES, type Reduction, type Save, type Term, type Walker } from "./formula.js";
import type { RowSpec } from "./problem.js";

/** Vectors per iteration. Each has its own accumulator, so that no addition waits for the one before. */
const UNROLL = 4;
/** A long row is summed in blocks of this many vectors, so that rounding errors do not pile up. */
const BLOCK = 1024;
/** Room, per thread, for the values of a kept term. It takes the logits of a large vocabulary. */
export const KEPT_ELEMENTS = 2 ** 18;

const COMBINE: Readonly<Record<Reduction, (a: HostVector, b: HostVector) => HostVector>> = {
  sum: (a, b) => a.add(b),
  max: (a, b) => a.atLeast(b),
};

/** Where the vectors of one slot lie. */
export interface Track {
  readonly start: HostPointer;
  /** From one column to the next. */
  readonly step: IntLike;
  /** The start of the next row, if it is worth asking for ahead of time. */
  readonly next?: HostPointer;
  load(at: HostPointer): HostVector;
  store(at: HostPointer, value: HostVector): void;
}

/** How to traverse one row, or a vector's worth of rows at once. */
interface Traversal {
  /** The outputs come first, then the inputs. */
  readonly tracks: readonly Track[];
  readonly lanes: number;
  readonly canKeep: boolean;
  /** The number of lanes that have a row, if each lane takes its own row and some have none. */
  readonly rows?: HostInt;
  /** The loop covers the columns below this. */
  readonly end: HostInt;
  /**
   * Where lanes run along the row: its last vector, which may overlap the one before, and a mask of the lanes that
   * do not. Overlapping spares a ragged row the element-wise copies and the stall of loading what they stored.
   */
  readonly tail?: { readonly column: HostInt; readonly fresh: HostVector };
}

/** One vector of the row. */
export interface Place {
  address(slot: number): HostPointer;
  column(): HostVector;
  /** What has been loaded or saved here, by slot. */
  readonly known: Map<number, HostVector>;
}

export class HostWalker implements Walker<HostVector, Place> {
  readonly canKeep: boolean;
  private readonly tracks: Track[];
  /** How many columns one vector covers. */
  private readonly columns: number;
  /** For each pass so far, whether it saved anything. */
  private readonly saved: boolean[] = [];

  constructor(
    private readonly spec: RowSpec,
    private readonly traversal: Traversal,
  ) {
    this.canKeep = traversal.canKeep;
    this.tracks = [...traversal.tracks];
    this.columns = traversal.tail ? traversal.lanes : 1;
  }

  read(slot: number, at: Place): HostVector {
    return remember(at.known, slot, () => this.tracks[slot].load(at.address(slot)));
  }

  column(at: Place): HostVector {
    return at.column();
  }

  firstPlace(): Place {
    return this.placesFrom(HostInt.of(0), 1)[0];
  }

  save(save: Save<HostVector, Place>): void {
    this.pass(save, (visit) => this.sweep(0, this.traversal.end, visit));
  }

  reduce(
    reduction: Reduction,
    terms: readonly Term<HostVector, Place>[],
    save?: Save<HostVector, Place>,
  ): HostVector[] {
    const combine = COMBINE[reduction];
    const identity = IDENTITIES[reduction];
    const { end, tail } = this.traversal;
    const totals = terms.map(() => new VectorVariable(identity));
    const last = this.pass(save, (visit) =>
      loop({ to: end, step: BLOCK * this.columns }, (start) => {
        const partials = terms.map(() => range(UNROLL).map(() => new VectorVariable(identity)));
        this.sweep(start, start.add(BLOCK * this.columns).min(end), (at, i) => {
          visit(at);
          for (const [t, term] of terms.entries()) partials[t][i].set(combine(partials[t][i], term(at)));
        });
        for (const [t, total] of totals.entries())
          total.set(combine(total, (partials[t] as HostVector[]).reduce(combine)));
      }),
    );
    if (!tail || !last) return totals;
    return totals.map((total, t) => reduceLanes(combine(total, tail.fresh.select(terms[t](last), identity)), combine));
  }

  slowPath(isRare: Choice<HostVector>, usual: readonly HostVector[], slow: () => readonly HostVector[]): HostVector[] {
    const { rows, tail } = this.traversal;
    const passes = this.saved.length;
    const cells = usual.map((value) => new VectorVariable(value));
    const mask = rows ? firstLanes(rows).bitwise("and", isRare as HostVector) : (isRare as HostVector);
    // Along a row all lanes agree, and asking only the first is quicker.
    rarely(tail ? mask.bitwise("and", HostVector.of(1)).toInt().ne(0) : mask.any(), () => {
      for (const [i, value] of slow().entries()) cells[i].set(mask.select(value, cells[i]));
    });
    // Which pass prefetches depends only on those that every row takes.
    this.saved.length = passes;
    return cells;
  }

  report(slot: number, value: HostVector): void {
    const { start, store } = this.tracks[slot];
    if (this.traversal.tail) start.store(value, { count: 1 });
    else store(start, value);
  }

  /** Does `save` at each place that `cover` visits, and at the tail, which it returns. */
  private pass(
    save: Save<HostVector, Place> | undefined,
    cover: (visit: (at: Place) => void) => void,
  ): Place | undefined {
    this.saved.push(save !== undefined);
    if (save) this.tracks[save.slot] ??= this.keptTrack();
    const last = this.traversal.tail && this.placesFrom(this.traversal.tail.column, 1)[0];
    // The tail is worked out first and stored last, since in place the loop overwrites some of its inputs.
    const lastValue = last && save?.term(last);
    cover((at) => save && this.put(save.slot, at, save.term(at)));
    if (save && last && lastValue) this.put(save.slot, last, lastValue);
    return last;
  }

  private put(slot: number, at: Place, value: HostVector): void {
    const track = this.tracks[slot];
    track.store(at.address(slot), value);
    // A narrower value is loaded back when wanted, which rounds it.
    if (track.start.dtype === this.spec.precision) at.known.set(slot, value);
  }

  private sweep(from: IntLike, to: HostInt, visit: (at: Place, accumulator: number) => void): void {
    const next = new IntVariable(from);
    for (const count of [UNROLL, 1]) {
      const bounds = { from: next, to: to.sub((count - 1) * this.columns), step: count * this.columns };
      const end = loop(bounds, (column) => {
        if (count === UNROLL) this.prefetch(column);
        this.placesFrom(column, count).forEach(visit);
      });
      next.set(end);
    }
  }

  /**
   * The second pass finds its row in the cache, which leaves the memory free to fetch the next. Where the first pass
   * stores too, the memory is busy throughout, and prefetching only gets in its way.
   */
  private prefetch(column: HostInt): void {
    if (this.saved.length !== 2 || this.saved[0]) return;
    for (const { next } of this.tracks) {
      if (!next) continue;
      const from = next.at(column);
      const perLine = CACHE_LINE_BYTES / sizeOf(next.dtype);
      for (let i = 0; i < UNROLL * this.columns; i += perLine) from.at(i).prefetch();
    }
  }

  /** Neighbouring vectors share their address arithmetic. */
  private placesFrom(column: HostInt, count: number): Place[] {
    const bases = this.tracks.map(({ start, step }) => start.at(column.mul(step)));
    const first = lazy(() => HostVector.fromInt(column));
    return range(count).map((i) => ({
      column: () => first().add(HostVector.of((lane) => i * this.columns + (lane % this.columns))),
      address: (slot) => bases[slot].at(HostInt.of(this.tracks[slot].step).mul(i * this.columns)),
      known: new Map(),
    }));
  }

  private keptTrack(): Track {
    return {
      start: scratch(this.spec.precision, KEPT_ELEMENTS),
      step: this.traversal.lanes / this.columns,
      load: (at) => at.load(),
      store: (at, value) => at.store(value),
    };
  }
}
