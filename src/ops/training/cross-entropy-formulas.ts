// The arithmetic of the cross-entropy loss, for the map, fold and row engines.
import type { Real } from "../../core/arithmetic.js";
import { log } from "../../core/logarithms.js";
import { sumsFormula } from "../engines/fold/index.js";
import type { MapFormula } from "../engines/map/index.js";
import type { Row, RowFormula } from "../engines/row/index.js";
import { constant } from "../numeric.js";

/** The row engine takes only floats, so each target becomes a float: its class, or one of these. */
const [IGNORED, OUT_OF_RANGE] = [-1, -2];

export const ENCODE: MapFormula = {
  name: "encodeTargets",
  integers: {
    type: "i64",
    apply([target, ignored, classes]) {
      const checked = target.ge(0).and(target.lt(classes)).select(target, OUT_OF_RANGE);
      return target.eq(ignored).select(constant(target, IGNORED), checked);
    },
  },
};

export const COUNT = sumsFormula("countTargets", 1, ([code]) => [
  code.eq(IGNORED).select(code.constant(0), code.constant(1)),
]);

export const MEAN = sumsFormula(
  "meanLoss",
  1,
  (loss) => loss,
  ([total], [count]) => [total.div(count)],
);

interface Variant {
  readonly isSmoothed: boolean;
  readonly hasGradient: boolean;
  /** Whether the gradient is multiplied by a tensor, and whether it is divided by a count. */
  readonly isScaled: boolean;
  readonly isMean: boolean;
}

/** The outputs are the gradient, if it is wanted, and then each row's loss. */
export function rowFormula(variant: Variant): RowFormula {
  const { isSmoothed, hasGradient, isScaled, isMean } = variant;
  const apply = <V extends Real<V>, Place>(row: Row<V, Place>): void => {
    const [[x, ...perRow], [kept, spread, gain]] = [row.inputs, row.scalars];
    const [code, ...factors] = perRow.map((term) => row.uniform(term));
    const zero = code.constant(0);
    const ofTarget = (at: Place): V => row.column(at).eq(code).select(x(at), zero);
    const { shift, power, total, sums } = row.exponentials(x, { beside: [ofTarget], isReused: hasGradient });
    const picked = sums[0].sub(shift);
    // This takes a pass of its own: summed beside the powers, before the shift is known, large logits would cancel.
    const spreadPart = isSmoothed ? row.reduce("sum", (at) => x(at).sub(shift).mul(spread)) : undefined;
    const loss = log(total).sub(spreadPart ? picked.fma(kept, spreadPart) : picked);
    row.report(Number(hasGradient), code.lt(0).select(code.eq(IGNORED).select(zero, zero.constant(Number.NaN)), loss));
    if (!hasGradient) return;

    const scaled = isScaled ? factors[0].mul(gain) : gain;
    const scale = isMean ? scaled.div(factors[Number(isScaled)]) : scaled;
    const [perPower, others, own] = [scale.div(total), spread.mul(scale).neg(), spread.add(kept).mul(scale).neg()];
    const isLeftOut = code.lt(0);
    row.store(0, (at) => isLeftOut.select(zero, power(at).fma(perPower, row.column(at).eq(code).select(own, others))));
  };
  return { name: hasGradient ? "crossEntropyBackward" : "crossEntropy", variant, apply };
}
