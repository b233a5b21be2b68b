// What a row formula can ask for, and how its requests become passes over the row.
import type { Choice, Real } from "../../core/arithmetic.js";
import { range } from "../../core/integers.js";
import { isHuge, RANGES } from "../rescaling.js";

/** A value for each place in the row. Each back end has its own type of place. */
export type Term<V, Place> = (at: Place) => V;

/** Host kernels convert a column's index to a float by putting it in the low bits of this power of two. */
export const MAX_NUMBERED_COLUMNS = 2 ** 23;

export type Reduction = "sum" | "max";
export const IDENTITIES: Readonly<Record<Reduction, number>> = { sum: 0, max: -Infinity };

export interface ExponentialSums<V> {
  /** Close enough to the row's maximum that no power overflows, and finite for a row of nothing but −∞. */
  readonly shift: V;
  /** Σ e^(x − shift). It is at least one, or zero for a row of nothing but −∞. */
  readonly rowSum: V;
  /** The sums of the terms in `beside`. */
  readonly sums: readonly V[];
}

/** One row, as a formula sees it. Whether it stays in registers or is read again is the engine's business. */
export interface Row<V, Place> {
  readonly inputs: readonly Term<V, Place>[];
  readonly scalars: readonly V[];
  /** Each place's index along the row, for rows of up to `MAX_NUMBERED_COLUMNS`. */
  readonly column: Term<V, Place>;
  /** The value of a term that is the same all along the row, such as an input with one element for each row. */
  uniform(term: Term<V, Place>): V;
  /** `max` may or may not pass over a NaN. */
  reduce(reduction: Reduction, term: Term<V, Place>): V;
  /** Several sums, in one pass over the row. */
  sums(terms: readonly Term<V, Place>[]): V[];
  /**
   * Like `sums`, but safe from overflow. `terms` is first called without a factor. If any sum is huge, it is called
   * again with a small power of two, `factor`, whose reciprocal is `unit`. Otherwise both are one.
   */
  sumsInRange(terms: (factor?: V) => readonly Term<V, Place>[]): { sums: V[]; factor: V; unit: V };
  /**
   * Gives `usual`, or the results of `slow` for a row that `isRare`. `slow` may reduce terms again, but must not store
   * or keep any. It may also run for other rows, whose results stay unchanged.
   */
  slowPath(isRare: Choice<V>, usual: readonly V[], slow: () => readonly V[]): V[];
  /**
   * Sums the exponentials of `x`, and any other terms `beside` them. `power` gives e^(x − shift), and is kept if
   * `isReused` and there is room. On a GPU, a row that registers cannot hold is read only once for this.
   */
  exponentials(
    x: Term<V, Place>,
    options?: { readonly beside?: readonly Term<V, Place>[]; readonly isReused?: boolean },
  ): ExponentialSums<V> & { readonly power: Term<V, Place> };
  /** The same values, worked out only once where there is room to keep them. */
  keep(term: Term<V, Place>): Term<V, Place>;
  /**
   * Fills an output, and gives its values as rounded to its dtype. Later terms must not read an input that the
   * caller may pass as this output.
   */
  store(output: number, term: Term<V, Place>): Term<V, Place>;
  /** Writes the row's one element of an output that has one for each row. */
  report(output: number, value: V): void;
}

export interface RowFormula {
  /** Names the kernel, and with `variant` identifies the formula in caches. */
  readonly name: string;
  readonly variant?: unknown;
  /** Set where more than two terms last from one reduction to the next, so that a thread holds less of its row. */
  readonly isHeavy?: boolean;
  /** Like a heavy one, it gets all the registers that it needs. But it holds as much of a row as any other. */
  readonly tendsToSpill?: boolean;
  apply<V extends Real<V>, Place>(row: Row<V, Place>): void;
}

/** Values to put in a slot. Slots number the outputs, then the inputs, then the terms that are kept. */
export interface Save<V, Place> {
  readonly slot: number;
  readonly term: Term<V, Place>;
}

/** How a back end goes over one row. */
export interface Walker<V, Place> {
  readonly canKeep: boolean;
  read(slot: number, at: Place): V;
  column(at: Place): V;
  firstPlace(): Place;
  save(save: Save<V, Place>): void;
  /** In the same pass, `save` is done at each place before the terms are worked out there. */
  reduce(reduction: Reduction, terms: readonly Term<V, Place>[], save?: Save<V, Place>): V[];
  /** A walker offers this where a second pass costs more than rescaling a running sum. */
  onlineSoftmax?(x: Term<V, Place>, beside: readonly Term<V, Place>[]): ExponentialSums<V>;
  slowPath: Row<V, Place>["slowPath"];
  report(slot: number, value: V): void;
}

/** Applies a formula to one row. A store waits for the reduction that follows it, so the two share a pass. */
export function walkRow<V extends Real<V>, Place>(
  { formula, outputs, tensors }: { formula: RowFormula; outputs: number; tensors: readonly unknown[] },
  scalars: readonly V[],
  walker: Walker<V, Place>,
): void {
  let waiting: Save<V, Place> | undefined;
  let slots = tensors.length;
  const termOf = (slot: number): Term<V, Place> => walker.read.bind(walker, slot);
  const flush = (): void => {
    if (waiting) walker.save(waiting);
    waiting = undefined;
  };
  const save = (slot: number, term: Term<V, Place>): Term<V, Place> => {
    flush();
    waiting = { slot, term };
    return termOf(slot);
  };
  const reduce = (reduction: Reduction, terms: readonly Term<V, Place>[]): V[] => {
    const totals = walker.reduce(reduction, terms, waiting);
    waiting = undefined;
    return totals;
  };
  const keep = (term: Term<V, Place>): Term<V, Place> => (walker.canKeep ? save(slots++, term) : term);
  const exponentials: Row<V, Place>["exponentials"] = (x, { beside = [], isReused = false } = {}) => {
    const powerFor = (shift: V) => (at: Place) => x(at).sub(shift).exp();
    if (walker.onlineSoftmax) {
      flush();
      const found = walker.onlineSoftmax(x, beside);
      return { ...found, power: powerFor(found.shift) };
    }
    const [rowMax] = reduce("max", [x]);
    const shift = rowMax.eq(-Infinity).select(rowMax.constant(0), rowMax);
    const power = isReused ? keep(powerFor(shift)) : powerFor(shift);
    const [rowSum, ...sums] = reduce("sum", [power, ...beside]);
    return { shift, rowSum, sums, power };
  };
  const sumsInRange: Row<V, Place>["sumsInRange"] = (terms) => {
    const usual = reduce("sum", terms());
    const size = usual.map((sum) => sum.abs()).reduce((a, b) => a.add(b));
    const { step } = RANGES[size.precision];
    const one = size.constant(1);
    const [factor, unit, ...sums] = walker.slowPath(isHuge(size), [one, one, ...usual], () => {
      const down = size.constant(1 / step);
      return [down, size.constant(step), ...reduce("sum", terms(down))];
    });
    return { sums, factor, unit };
  };
  formula.apply<V, Place>({
    inputs: range(tensors.length).slice(outputs).map(termOf),
    scalars,
    column: (at) => walker.column(at),
    uniform: (term) => term(walker.firstPlace()),
    reduce: (reduction, term) => reduce(reduction, [term])[0],
    sums: (terms) => reduce("sum", terms),
    sumsInRange,
    slowPath: (isRare, usual, slow) => walker.slowPath(isRare, usual, slow),
    exponentials,
    keep,
    store: save,
    report: (slot, value) => walker.report(slot, value),
  });
  flush();
}
