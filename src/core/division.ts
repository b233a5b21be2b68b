// Division that rounds toward −∞, and its remainder, exact for every quotient.
import type { Choice, Real } from "./arithmetic.js";
import { FORMATS, normalized, residual, timesPowerOfTwo } from "./exact.js";

/** a − quotient × b for a whole quotient near a / b. The result is exact. */
function exactRemainder<V extends Real<V>>(a: V, quotient: V, b: V): V {
  if (a.isFused) return residual(a, quotient, b);
  // With b brought near one, no partial product overflows or underflows.
  const limit = -FORMATS[a.precision].minExponent;
  const exponent = b.abs().exponent().atLeast(-limit).atMost(limit);
  const scale = exponent.neg().powerOfTwo();
  return residual(a.mul(scale), quotient, b.mul(scale)).mul(exponent.powerOfTwo());
}

const hasOtherSign = <V extends Real<V>>(x: V, b: V): Choice<V> => x.mul(b.constant(1).copySign(b)).lt(0);

/** The remainder of two positive numbers whose quotient is small enough to be off by one at most. */
function smallRemainder<V extends Real<V>>(a: V, b: V): V {
  const rest = exactRemainder(a, a.div(b).round(), b);
  return rest.lt(0).select(rest.add(b), rest);
}

/** a − b·⌊a/b⌋, which has the sign of b. */
export function remainder<V extends Real<V>>(a: V, b: V): V {
  const digitBits = FORMATS[a.precision].bits - 2;
  const size = b.abs();
  const reach = size.mul(2 ** digitBits);
  // Long division takes a digit off a large quotient at each step. An infinite a or a zero b ends it with NaN.
  const [near] = a.iterate(
    [a.abs()],
    ([rest]) => reach.lt(rest),
    ([rest]) => {
      const dividend = normalized(rest);
      const divisor = normalized(size).normal;
      const shift = dividend.normal
        .exponent()
        .sub(dividend.lift)
        .sub(divisor.exponent())
        .sub(digitBits - 1);
      return [smallRemainder(rest, timesPowerOfTwo(divisor, shift))];
    },
  );
  const truncated = near.lt(size).select(near, smallRemainder(near, size)).copySign(a);
  return hasOtherSign(truncated, b).select(truncated.add(b), truncated);
}

/** ⌊a/b⌋ for small quotients. Flooring the rounded quotient would be wrong: 1 / 0.1 is 10, but 0.1 fits nine times. */
function smallFloorDiv<V extends Real<V>>(a: V, b: V, quotient: V = a.div(b)): V {
  const nearest = quotient.round();
  const rest = nearest.eq(0).select(a, exactRemainder(a, nearest, b));
  return hasOtherSign(rest, b).select(nearest.sub(1), nearest);
}

/** ⌊a/b⌋, rounded to the nearest float if it is too large to be exact. */
export function floorDiv<V extends Real<V>>(a: V, b: V): V {
  const { bits } = FORMATS[a.precision];
  const quotient = a.div(b);
  const size = quotient.abs();
  const [whole] = a.slowPath(a.constant(2 ** bits).lt(size), [smallFloorDiv(a, b, quotient)], () => {
    // A large quotient is whole already, but its rounding error can still decide a tie. Past 2^(2·bits + 1) it cannot.
    const corrected = quotient.add(smallFloorDiv(exactRemainder(a, quotient, b), b));
    // As in PyTorch, an infinite a gives NaN unless b is zero.
    const huge = b.eq(0).select(quotient, quotient.add(a.sub(a)));
    return [size.lt(2 ** (2 * bits + 1)).select(corrected, huge)];
  });
  return whole;
}
