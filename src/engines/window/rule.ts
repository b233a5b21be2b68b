// Which cells of one spatial axis a position depends on.
import type { Integer } from "../../core/arithmetic.js";

/** Position o covers the cells from (o × step + begin) / divisor up to (o × step + end) / divisor, rounding down. */
export interface Rule<T = number> {
  readonly step: T;
  readonly begin: T;
  readonly end: T;
  readonly divisor: T;
  /** How many cells there are. Windows are cut off at the edges. */
  readonly size: T;
}

/** A rule in a kernel. */
export interface KernelRule<I> extends Rule<I> {
  /** Divides a value that is not negative by the divisor. */
  divide(value: I): I;
}

export interface Span<I> {
  readonly from: I;
  readonly to: I;
}

export function spanOf<I extends Integer<I>>({ step, begin, end, size, divide }: KernelRule<I>, position: I): Span<I> {
  const origin = position.mul(step);
  return { from: divide(origin.add(begin).max(0)), to: divide(origin.add(end)).min(size) };
}

/** The rule that gives the positions that cover each cell. With it a gradient can gather instead of scattering. */
export function invert({ step, begin, end, divisor }: Rule, positions: number): Rule {
  const roundedUp = divisor + step - 1;
  return { step: divisor, begin: roundedUp - end, end: roundedUp - begin, divisor: step, size: positions };
}

/** The most cells in a window. */
export const maxCellsOf = ({ begin, end, divisor, size }: Rule): number =>
  Math.min(Math.ceil((end - begin) / divisor), size);
