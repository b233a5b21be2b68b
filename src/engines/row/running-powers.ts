// Σ e^(x − shift) in one pass on a GPU, with a shift that follows the peak so that nothing overflows.
import type { Precision } from "../../core/dtypes.js";
import { LOWEST } from "../../core/floats.js";
import { type Combine, elementType, type Float, type Variable, variable } from "../../kernel.js";

export type Powers = readonly [shift: Float, total: Float];

/** The shift may lag this far below the peak. Rescaled at every small rise, a total would pile up rounding errors. */
const LAG = 1;

/** One thread's part. */
export class RunningPowers {
  private readonly shift: Variable<Float>;
  private readonly total: Variable<Float>;

  constructor(precision: Precision) {
    // A shift of −∞ would give −∞ − −∞ on a masked row.
    [this.shift, this.total] = [LOWEST[precision], 0].map((start) => variable(elementType(precision).of(start)));
  }

  /** −∞ adds nothing. */
  add(values: readonly Float[]): void {
    const before = this.shift.get();
    const peak = values.reduce((a, b) => a.max(b));
    const shift = peak.gt(before.add(LAG)).select(peak, before);
    const added = values.map((value) => value.sub(shift).exp()).reduce((a, b) => a.add(b));
    this.total.update((total) => total.fma(before.sub(shift).exp(), added));
    this.shift.set(shift);
  }

  get(): Powers {
    return [this.shift.get(), this.total.get()];
  }
}

/** Joins the parts of the threads whose values `across` combines. */
export function joinPowers([shift, total]: Powers, across: (value: Float, combine: Combine<Float>) => Float): Powers {
  const highest = across(shift, (a, b) => a.max(b));
  return [highest, across(total.mul(shift.sub(highest).exp()), (a, b) => a.add(b))];
}
