// When sums and squares leave the range of a float, and the powers of two that bring them back. Such a factor changes
// no digit, so a statistic of the scaled values is that of the values themselves, in another unit.
import type { Choice, Real } from "../core/arithmetic.js";
import { LOWEST } from "../core/floats.js";

/**
 * A sum from `huge` on is too near overflow to work with, and a sum of squares under `tiny` may have lost terms to
 * underflow. Floats near `coarse` or above lie so far apart that no difference of two has such a square. `step`
 * brings any sum back into range, and its square brings back any sum of squares.
 */
export const RANGES = {
  f32: { huge: 2 ** 100, tiny: 2 ** -100, coarse: 2 ** -24, step: 2 ** 48 },
  f64: { huge: 2 ** 960, tiny: 2 ** -900, coarse: 2 ** -400, step: 2 ** 300 },
} as const;

/** A NaN counts as huge too, because two overflows of opposite sign add up to one. */
export function isHuge<V extends Real<V>>(size: V): Choice<V> {
  return size.lt(RANGES[size.precision].huge).select(size.constant(1), size.constant(0)).eq(0);
}

/** Huge, tiny, negative or NaN. */
export function isOutOfRange<V extends Real<V>>(size: V): Choice<V> {
  const { huge, tiny } = RANGES[size.precision];
  return size.lt(huge).select(size, size.constant(0)).lt(tiny);
}

/** One if `size` is in range, else the step that leads towards the range. Deviations are measured from `centre`. */
export function stepFor<V extends Real<V>>(size: V, centre?: V): V {
  const { huge, tiny, coarse, step } = RANGES[size.precision];
  const one = size.constant(1);
  const up = centre ? centre.abs().lt(coarse).select(size.constant(step), one) : size.constant(step);
  return size.lt(huge).select(size.lt(tiny).select(up, one), size.constant(1 / step));
}

/** One if `size` is not huge, and else the step down. */
export function stepDownFor<V extends Real<V>>(size: V): V {
  const { huge, step } = RANGES[size.precision];
  return size.lt(huge).select(size.constant(1), size.constant(1 / step));
}

/** A mean that lies past the largest float by no more than this share got there by rounding. */
const ROUNDING = { f32: 2 ** -16, f64: 2 ** -44 } as const;

/** `mean` × `unit`. A mean of the largest floats stays finite, whichever way its sum was rounded. */
export function meanTimes<V extends Real<V>>(mean: V, unit: V | number): V {
  const lowest = LOWEST[mean.precision];
  const product = mean.mul(unit);
  const fits = mean
    .mul(1 - ROUNDING[mean.precision])
    .mul(unit)
    .abs()
    .lt(Infinity);
  return fits.select(product.atLeast(lowest).atMost(-lowest), product);
}

/** The reciprocal of a power of two. On a GPU a division is a subroutine, which costs the usual path registers. */
export const reciprocalOf = <V extends Real<V>>(power: V): V => power.exponent().neg().powerOfTwo();

export const scaled = <V extends Real<V>>(value: V, factor?: V): V => (factor ? value.mul(factor) : value);
