// How one row's integer sums get their scales, in the loop of `dotLines`.

import { computeHere, type HostVector, HostWords } from "../../../../compiler/host/index.js";
import { range } from "../../../../core/integers.js";
import type { Factor } from "../../../../core/weight-format.js";
import type { LaneWeights } from "../../unpack/host-reader.js";
import type { ActivationRecord } from "./activations.js";
import { affineOf, type Multiplier } from "./multipliers.js";
import type { SpanProducts } from "./tile.js";

interface Scaling {
  /** Takes the complete span that starts at the weight `first`. */
  add(first: number, products: SpanProducts, record: ActivationRecord): void;
  total(): HostVector;
}

/** The accumulator is a chain of short-lived values, since the register allocator would spill a variable. */
export function scalingOf(weights: LaneWeights, multiplier: Multiplier, before: HostVector): Scaling {
  return (multiplier.isFactored ? byBlock : bySpan)(weights, multiplier, before);
}

function bySpan(weights: LaneWeights, { name }: Multiplier, before: HostVector): Scaling {
  let partial = before;
  return {
    add(first, products) {
      const affine = name === "floats" ? undefined : affineOf(weights, first);
      partial = products.adderOf(0)(0, affine, partial);
      computeHere([partial]);
    },
    total: () => partial,
  };
}

/** Each span is multiplied by its own integers, and the whole block by its two floats. */
function byBlock(weights: LaneWeights, { span }: Multiplier, before: HostVector): Scaling {
  const { scale, shift, blockSize } = weights.format;
  // The header is read first, so that its registers are free for the codes.
  const termOf = (factor: Factor, isNegated?: boolean) => {
    const float = weights.float(factor, 0, isNegated).mul(factor.times?.isSigned ? 2 ** -24 : 1);
    const integers = range(blockSize / span).map((i) => weights.integerOf(factor, i * span));
    return { float, integers, sum: undefined as HostVector | undefined };
  };
  const scaled = termOf(scale);
  const shifted = shift && termOf(shift, shift.isSubtracted);
  const addTo = (term: typeof scaled, a: HostVector, b: HostVector): void => {
    term.sum = term.sum ? a.fma(b, term.sum) : a.mul(b);
    computeHere([term.sum]);
  };
  return {
    add(first, { total }, record) {
      const integer = scaled.integers[first / span]();
      const sum = new HostWords(total);
      // Unsigned, they are at most 63 × 31 × 32639 × 32, which is below 2³¹.
      const product = scale.times?.isSigned ? integer.toFloat().mul(sum.toFloat()) : integer.mul(sum).toFloat();
      addTo(scaled, product, record.scale.splat());
      if (shifted) addTo(shifted, shifted.integers[first / span]().toFloat(), record.sum(0).splat());
    },
    total: () => [shifted, scaled].reduce((total, term) => term?.sum?.fma(term.float, total) ?? total, before),
  };
}
