// A product of floats is kept as a significand and an exponent. Lanes and parts each multiply a share of the factors,
// and one share may overflow while another vanishes, though the whole is near one.
import type { Real } from "../../core/arithmetic.js";
import { lastOf } from "../../core/collections.js";
import { FORMATS, timesPowerOfTwo } from "../../core/exact.js";
import type { ReduceFormula } from "../../engines/reduce/index.js";

/** The state of one factor. Unless that is zero or not finite, the significand's size is from epsilon to four. */
function split<V extends Real<V>>(x: V): V[] {
  const limit = 2 ** -FORMATS[x.precision].minExponent;
  const exponent = x
    .abs()
    .atLeast(1 / limit)
    .atMost(limit)
    .exponent();
  return [x.mul(exponent.neg().powerOfTwo()), exponent];
}

function times<V extends Real<V>>([a, exponentA]: readonly V[], [b, exponentB]: readonly V[]): V[] {
  const [significand, carry] = split(a.mul(b));
  return [significand, exponentA.add(exponentB).add(carry)];
}

/**
 * Multiplies some factors. Usually the state is their plain product, with an exponent of zero. The slow path splits
 * each factor, if the product is so far from one that multiplying two such states could overflow or underflow. An
 * overflow shows in the final product, but an underflow may not, so the partial products are tested too.
 */
function multiply<V extends Real<V>>(factors: readonly V[]): V[] {
  const reach = 2 ** (-FORMATS[factors[0].precision].minExponent / 2);
  const partials = [factors[0]];
  for (const factor of factors.slice(1)) partials.push(lastOf(partials).mul(factor));
  const product = lastOf(partials);
  const least = partials.slice(1, -1).reduce((it, partial) => it.atMost(partial.abs()), product.abs());
  const zero = product.constant(0);
  const size = product.abs().lt(reach).select(least, zero);
  return product.slowPath(size.lt(1 / reach), [product, zero], () => factors.map(split).reduce(times));
}

export const PRODUCT: ReduceFormula = {
  name: "product",
  identity: [1, 0],
  start: (elements) => multiply(elements.map(([x]) => x)),
  merge([a, exponentA], [b, exponentB]) {
    const [significand, carry] = multiply([a.mul(b)]);
    return [significand, exponentA.add(exponentB).add(carry)];
  },
  finish([product, exponent]) {
    const [significand, carry] = split(product);
    const limit = -2 * FORMATS[exponent.precision].minExponent;
    return [timesPowerOfTwo(significand, exponent.add(carry).atLeast(-limit).atMost(limit))];
  },
};
