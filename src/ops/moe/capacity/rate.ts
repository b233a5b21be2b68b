// Capacities in proportion to the load: each expert gets ceil(count × rate) slots, clamped. The arithmetic is exact, in
// 64-bit integers, and is written once for a GPU's threads and for the lanes of a host vector.

import type { Choice, Integer } from "../../../core/arithmetic.js";
import { i32, i64, input, output, u32, u64 } from "../../../kernel.js";

/** A 64-bit integer. What is compared stays below 2⁶³, so it may be signed or not. */
interface Wide<I> extends Integer<I> {
  and(other: number): I;
  or(other: I): I;
  shl(count: number): I;
  /** Shifts zeros in. */
  shr(count: number): I;
  eq(other: number): Choice<I>;
  lt(other: I): Choice<I>;
}

const DIGIT_BITS = 32;
const DIGIT_MASK = 2 ** DIGIT_BITS - 1;
/** A count or a capacity has this many bits, and so has the whole part of any rate that matters. */
const COUNT_BITS = 31;

export const ADJUST_PARAMS = {
  counts: input(i32),
  countStride: i64,
  capacities: output(i32),
  capacityStride: i64,
  experts: u32,
  min: u64,
  max: u64,
};
export const SCALE_PARAMS = { ...ADJUST_PARAMS, rate: { whole: u64, digits: [u64, u64, u64] } };
export const CONSERVE_PARAMS = { ...ADJUST_PARAMS, total: u64 };

/** A fixed-point number. */
interface Rate<I> {
  readonly whole: I;
  /** The fraction in digits of 32 bits, lowest first, so that each one's product with a count fits 64 bits. */
  readonly digits: readonly I[];
}

/**
 * numerator / denominator, rounded down to 96 binary places. That changes count × rate by less than 2⁻⁶⁵, and the true
 * product is a multiple of 1 / denominator, which is over 2⁻⁵³. So the ceiling is exact.
 */
export function rateOf(numerator: bigint, denominator: bigint, max: number): Rate<number> {
  const fixed = (numerator << 96n) / denominator;
  // At a rate of `max`, one token already fills an expert. Stopping there keeps products within 64 bits.
  const whole = Math.min(Number(fixed >> 96n), max);
  return { whole, digits: [0n, 32n, 64n].map((shift) => Number(BigInt.asUintN(DIGIT_BITS, fixed >> shift))) };
}

interface Bounds<I> {
  readonly min: I;
  readonly max: I;
}

/** ceil(count × rate), clamped. */
export function capacityAt<I extends Wide<I>>({ whole, digits }: Rate<I>, count: I, { min, max }: Bounds<I>): I {
  const ceilOfShift = (value: I): I => value.add(DIGIT_MASK).shr(DIGIT_BITS);
  const fraction = digits.map((digit) => count.mul(digit)).reduce((lower, higher) => higher.add(ceilOfShift(lower)));
  return count.mul(whole).add(ceilOfShift(fraction)).max(min).min(max);
}

/** What `apportion` needs of a back end. */
interface Reducer<I> {
  constant(value: number): I;
  /** The sum of `term` over the experts' counts. */
  sum(term: (count: I) => I): I;
  /** Applies `step` to a state until `remaining` gives zero. */
  iterate(start: readonly I[], remaining: (state: readonly I[]) => I, step: (state: readonly I[]) => I[]): I[];
}

/**
 * Adams's method: finds, bit by bit, the largest rate at which the capacities add up to no more than `total`. Two
 * different ratios of counts are more than 2⁻⁶² apart, so a fraction of 64 bits tells them apart.
 */
export function apportion<I extends Wide<I>>(
  { constant, sum, iterate }: Reducer<I>,
  { total, ...bounds }: Bounds<I> & { readonly total: I },
) {
  const zero = constant(0);
  const one = constant(1);
  // If the busy experts cannot take all that the idle ones could give up, the idle ones share the rest evenly.
  const isSaturated = sum((count) => count.eq(0).select(bounds.min, bounds.max)).lt(total);
  const capacityOf = (count: I, whole: I, fraction: I): I => {
    const rate = { whole, digits: [fraction.and(DIGIT_MASK), fraction.shr(DIGIT_BITS)] };
    const slots = capacityAt(rate, isSaturated.select(one, count), bounds);
    return isSaturated.select(count.eq(0).select(slots, bounds.max), slots);
  };

  // The state is the rate so far, the slots that it leaves, and the bit to try next, in one of the rate's two words.
  const [whole, fraction, spare] = iterate(
    [zero, zero, total.sub(sum((count) => capacityOf(count, zero, zero))), one.shl(COUNT_BITS - 1), zero],
    ([, , spare, wholeBit, fractionBit]) => spare.eq(0).select(zero, wholeBit.or(fractionBit)),
    ([whole, fraction, spare, wholeBit, fractionBit]) => {
      const trial = [whole.or(wholeBit), fraction.or(fractionBit)];
      const used = sum((count) => capacityOf(count, trial[0], trial[1]));
      const isTooHigh = total.lt(used);
      return [
        isTooHigh.select(whole, trial[0]),
        isTooHigh.select(fraction, trial[1]),
        isTooHigh.select(spare, total.sub(used)),
        wholeBit.shr(1),
        fractionBit.shr(1).or(wholeBit.shl(63)),
      ];
    },
  );

  const nextFraction = fraction.add(1);
  const nextWhole = nextFraction.eq(0).select(whole.add(1), whole);
  return {
    /** The slots that are left at the rate that was found. The first so many of the tied experts get one more each. */
    spare,
    /** An expert's capacity at that rate, and one if it is tied, which means that the next rate would raise it. */
    shareOf(count: I): { capacity: I; tie: I } {
      const capacity = capacityOf(count, whole, fraction);
      return { capacity, tie: capacityOf(count, nextWhole, nextFraction).sub(capacity).min(1) };
    },
  };
}
