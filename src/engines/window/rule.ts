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
  /** The distance between the cells of a window, if it skips some. The divisor is then one. */
  readonly dilation?: T;
}

/** A rule in a kernel. */
export interface KernelRule<I> extends Rule<I> {
  /** Divides a value that is not negative by the divisor. */
  divide(value: I): I;
  /** The same for the dilation. */
  undilate(value: I): I;
}

export interface Span<I> {
  readonly from: I;
  readonly to: I;
  readonly step?: I;
}

/** How many of a window's cells lie within `distance` of its first. */
export function cellsWithin<I extends Integer<I>>({ dilation, undilate }: KernelRule<I>, distance: I): I {
  return dilation ? undilate(distance.max(0).add(dilation).sub(1)) : distance.max(0);
}

/** A window that lies wholly in the padding ends no later than it starts. */
export function spanOf<I extends Integer<I>>(rule: KernelRule<I>, position: I): Span<I> {
  const { step, begin, end, size, dilation, divide } = rule;
  const origin = position.mul(step);
  const start = origin.add(begin);
  const to = divide(origin.add(end).max(0)).min(size);
  if (!dilation) return { from: divide(start.max(0)), to };
  return { from: cellsWithin(rule, start.mul(-1)).mul(dilation).add(start), to, step: dilation };
}

/** `index` if each span holds a cell, and else −1. */
export function unlessEmpty<I extends Integer<I>>(spans: readonly Span<I>[], index: I): I {
  const isFilled = spans.map(({ from, to }) => to.sub(from).max(0).min(1)).reduce((a, b) => a.min(b));
  return index.add(1).mul(isFilled).sub(1);
}

/**
 * The rule that gives the positions that cover each cell. With it a gradient can gather instead of scattering. A dilated
 * window counts as covering the cells that it skips.
 */
export function invert({ step, begin, end, divisor }: Rule, positions: number): Rule {
  const roundedUp = divisor + step - 1;
  return { step: divisor, begin: roundedUp - end, end: roundedUp - begin, divisor: step, size: positions };
}

/** The most cells in a window. */
export const maxCellsOf = ({ begin, end, divisor, size, dilation = 1 }: Rule): number =>
  Math.ceil(Math.min((end - begin) / divisor, size) / dilation);
