// Sine and cosine from plain arithmetic. A GPU's own have a small absolute error only, and only near zero.
import type { Real } from "./arithmetic.js";
import { lazy } from "./collections.js";
import { FORMATS, halves, twoSum } from "./exact.js";
import { factorial, floor, polynomial } from "./functions.js";
import { range } from "./integers.js";

const CONSTANTS = {
  f32: {
    // π/2 in parts, for Cody and Waite's reduction with a fused multiply-add.
    quarterTurn: [1.57080078125, -4.453584551811218e-6, -8.705515752716053e-10, 5.721188916458728e-18],
    // Below this, one multiplication finds the nearest number of quarter turns.
    near: 2 ** 20,
    // Half a significand, so that the product of two digits is exact.
    digitBits: 12,
    terms: 5,
  },
  f64: {
    quarterTurn: [1.5707963407039642, -1.3909067675399456e-8, 6.123233995736766e-17, -1.4973849048591698e-33],
    near: 2 ** 49,
    digitBits: 26,
    terms: 8,
  },
} as const;

/** How many digits of π/2 and of 2/π are used. They leave a full significand even where an angle is closest to k·π/2. */
const DIGITS = { quarterTurn: 6, inverse: 8 } as const;
const FRACTION_BITS = 1280n;

/** π/2 in fixed point, by Machin's formula. */
const exactQuarterTurn = lazy((): bigint => {
  const arccot = (n: bigint): bigint => {
    let sum = 0n;
    for (let k = 1n, power = (1n << FRACTION_BITS) / n; power !== 0n; k += 2n, power /= -n * n) sum += power / k;
    return sum;
  };
  return 8n * arccot(5n) - 2n * arccot(239n);
});

/** The first digits of a fraction in fixed point. */
function digitsOf(fraction: bigint, digitBits: number, count: number): number[] {
  return range(count).map((i) =>
    Number(BigInt.asUintN(digitBits, fraction >> (FRACTION_BITS - BigInt(digitBits * (i + 1))))),
  );
}

/** π/2 in parts so short that their multiples are exact without a fused multiply-add. */
function shortParts(digitBits: number): number[] {
  const digits = digitsOf(exactQuarterTurn() / 2n, digitBits, DIGITS.quarterTurn);
  return digits.map((digit, i) => digit * 2 ** (1 - digitBits * (i + 1)));
}

/** Payne and Hanek's reduction, for a large x. It skips the digits of 2/π that add only whole turns. */
function reduceFar<V extends Real<V>>(x: V): [quarters: V, rest: V] {
  const { bits, minExponent } = FORMATS[x.precision];
  const { digitBits } = CONSTANTS[x.precision];
  const inverse = (1n << (2n * FRACTION_BITS)) / exactQuarterTurn();
  const digits = digitsOf(inverse, digitBits, Math.floor((-minExponent - bits) / digitBits) + DIGITS.inverse);
  // x is an integer times 2^shift.
  const shift = x
    .abs()
    .exponent()
    .sub(bits - 1);
  const parts = halves(x.mul(shift.neg().powerOfTwo()));
  const first = floor(shift.sub(2).div(digitBits)).atLeast(0);
  const zero = x.constant(0);
  const [, quarters, high, low] = x.iterate(
    [first, zero, zero, zero],
    ([index]) => index.lt(first.add(DIGITS.inverse)),
    ([index, ...sums]) => {
      const digit = digits.reduce((found, value, i) => index.eq(i).select(x.constant(value), found), zero);
      const weight = digit.mul(index.add(1).fma(-digitBits, shift).powerOfTwo());
      return [index.add(1), ...parts.reduce((sum, part) => addQuarters(sum, part.mul(weight)), sums)];
    },
  );
  return [quarters, high.add(high.fma(Math.PI / 2 - 1, low.mul(Math.PI / 2)))];
}

/** Adds to a count of quarter turns, modulo four. The count is a whole number and a fraction in two parts. */
function addQuarters<V extends Real<V>>([whole, high, low]: readonly V[], term: V): V[] {
  const [sum, error] = twoSum(high, term.mul(0.25).round().fma(-4, term));
  const nearest = sum.round();
  return [whole.add(nearest), ...twoSum(sum.sub(nearest), error.add(low))];
}

/** x as a whole number of quarter turns, which is right modulo four, and a remainder of about π/4 at most. */
function reduce<V extends Real<V>>(x: V): V[] {
  const { quarterTurn, near, digitBits } = CONSTANTS[x.precision];
  const parts: readonly number[] = x.isFused ? quarterTurn : shortParts(digitBits);
  const quarters = x.mul(2 / Math.PI).round();
  const rest = parts.reduce((angle, part) => quarters.fma(-part, angle), x);
  return x.slowPath(x.constant(x.isFused ? near : 2 ** digitBits).lt(x.abs()), [quarters, rest], () => reduceFar(x));
}

/** sin(x + shift·π/2). */
function shiftedSine<V extends Real<V>>(x: V, shift: number): V {
  const { terms } = CONSTANTS[x.precision];
  const [quarters, r] = reduce(x);
  const square = r.mul(r);
  const series = (first: number): V =>
    polynomial(
      square,
      range(terms)
        .reverse()
        .map((i) => (-1) ** (i + 1) / factorial(2 * i + first)),
    );
  const sine = series(3).fma(square.mul(r), r);
  const cosine = series(2).fma(square, 1);
  const shifted = quarters.add(shift);
  const quadrant = floor(shifted.mul(0.25)).fma(-4, shifted);
  const size = quadrant.sub(2).abs().eq(1).select(cosine, sine);
  return quadrant.lt(2).select(size, size.neg());
}

export function sin<V extends Real<V>>(x: V): V {
  return x.eq(0).select(x, shiftedSine(x, 0));
}

export function cos<V extends Real<V>>(x: V): V {
  return shiftedSine(x, 1);
}
