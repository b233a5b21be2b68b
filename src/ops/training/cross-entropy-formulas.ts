// The arithmetic of the cross-entropy loss, for the map, reduce and row engines.
import type { Real } from "../../core/arithmetic.js";
import { lastOf } from "../../core/collections.js";
import { log } from "../../core/logarithms.js";
import type { MapFormula } from "../../engines/map/index.js";
import { sumsFormula, sumsInRange } from "../../engines/reduce/index.js";
import { meanTimes } from "../../engines/rescaling.js";
import type { Row, RowFormula } from "../../engines/row/index.js";

/** The row engine takes only floats, so each target becomes a float: its class, or one of these. */
const IGNORED = -1;
const OUT_OF_RANGE = -2;

export const ENCODE: MapFormula = {
  name: "encodeTargets",
  integers: {
    type: "i64",
    apply([target, ignored, classes], math) {
      const checked = target.ge(0).and(target.lt(classes)).select(target, OUT_OF_RANGE);
      return target.eq(ignored).select(math.constant(IGNORED), checked);
    },
  },
};

export const COUNT = sumsFormula("countTargets", 1, ([code]) => [
  code.eq(IGNORED).select(code.constant(0), code.constant(1)),
]);

/** The inputs are the codes and the weights of their classes. */
export const WEIGHTED_COUNT = sumsFormula("weighTargets", 1, ([code, weight]) => [
  code.eq(IGNORED).select(code.constant(0), weight),
]);

/** Losses are divided by this until the end. One row's can be twice the largest float, and their mean still fit. */
export const LOSS_UNIT = 4;

/** Sums the rows' scaled losses. Given a count among its `extras`, it takes their mean. */
export const TOTAL_LOSS = sumsInRange(
  "totalLoss",
  1,
  (loss) => loss,
  ([total, unit], counts) => [meanTimes(total.div(counts.at(0) ?? 1), unit.mul(LOSS_UNIT))],
);

interface Variant {
  readonly isSmoothed: boolean;
  readonly hasGradient: boolean;
  /** Whether the gradient is multiplied by a tensor, and whether it is divided by a count. */
  readonly isScaled: boolean;
  readonly isMean: boolean;
  /** Whether the last inputs are the weight of each row's target and, with smoothing, those of all classes. */
  readonly isWeighted: boolean;
}

/** The outputs are the gradient, if it is wanted, and then each row's loss × the last scalar / `LOSS_UNIT`. */
export function rowFormula(variant: Variant): RowFormula {
  const { isSmoothed, hasGradient, isScaled, isMean, isWeighted } = variant;
  const apply = <V extends Real<V>, Place>(row: Row<V, Place>): void => {
    const [x, ...perRow] = row.inputs;
    const weights = isWeighted && isSmoothed ? perRow.pop() : undefined;
    const [share, spread, gain, unit] = row.scalars;
    const [code, ...factors] = perRow.map((term) => row.uniform(term));
    // What the target gets, what each class gets beside that, and the sum of it all.
    const kept = isWeighted ? share.mul(lastOf(factors)) : share;
    const spreadAt = (at: Place): V => (weights ? weights(at).mul(spread) : spread);
    const mass = weights ? row.reduce("sum", spreadAt).add(kept) : isWeighted ? kept : undefined;
    const zero = code.constant(0);
    const ofTarget = (at: Place): V => row.column(at).eq(code).select(x(at), zero);
    const { shift, power, rowSum, sums } = row.exponentials(x, { beside: [ofTarget], isReused: hasGradient });
    const offset = shift.mul(-1 / LOSS_UNIT);
    const shifted = (logit: V): V => logit.fma(1 / LOSS_UNIT, offset);
    const picked = shifted(sums[0]);
    // Smoothing takes a pass of its own. If the logits were summed before the maximum is known, large ones would cancel.
    const spreadPart = isSmoothed ? row.reduce("sum", (at) => shifted(x(at)).mul(spreadAt(at))) : undefined;
    const expected = spreadPart ? picked.fma(kept, spreadPart) : picked.mul(mass ?? 1);
    const loss = meanTimes(log(rowSum).fma(mass?.mul(1 / LOSS_UNIT) ?? 1 / LOSS_UNIT, expected.neg()), unit);
    row.report(Number(hasGradient), code.lt(0).select(code.eq(IGNORED).select(zero, zero.constant(Number.NaN)), loss));
    if (!hasGradient) return;

    const scaled = isScaled ? factors[0].mul(gain) : gain;
    const scale = isMean ? scaled.div(factors[Number(isScaled)]) : scaled;
    const perPower = scale.mul(mass ?? 1).div(rowSum);
    const others = spread.mul(scale).neg();
    const own = spread.add(kept).mul(scale).neg();
    const wanted = (at: Place): V => {
      const isTarget = row.column(at).eq(code);
      return weights ? spreadAt(at).add(isTarget.select(kept, zero)).mul(scale).neg() : isTarget.select(own, others);
    };
    const isLeftOut = code.lt(0);
    row.store(0, (at) => isLeftOut.select(zero, power(at).fma(perPower, wanted(at))));
  };
  return { name: hasGradient ? "crossEntropyBackward" : "crossEntropy", variant, apply };
}
