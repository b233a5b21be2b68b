// Online softmax on a GPU: Σ e^(x − shift) in one pass, with a shift that follows the row's maximum to avoid overflow.
import type { Precision } from "../../core/dtypes.js";
import { LOWEST } from "../../core/floats.js";
import { type Combine, elementType, type Float, type Variable, variable } from "../../kernel.js";

export type SoftmaxState = readonly [shift: Float, rowSum: Float];

/** The shift may lag this far below the maximum. Rescaling at every small rise would pile up rounding errors. */
const LAG = 1;

/** One thread's running state. */
export class OnlineSoftmax {
  private readonly shift: Variable<Float>;
  private readonly rowSum: Variable<Float>;

  constructor(precision: Precision) {
    // A shift of −∞ would give −∞ − −∞ on a masked row.
    [this.shift, this.rowSum] = [LOWEST[precision], 0].map((start) => variable(elementType(precision).of(start)));
  }

  /** −∞ adds nothing. */
  add(values: readonly Float[]): void {
    const before = this.shift.get();
    const rowMax = values.reduce((a, b) => a.max(b));
    const shift = rowMax.gt(before.add(LAG)).select(rowMax, before);
    const added = values.map((value) => value.sub(shift).exp()).reduce((a, b) => a.add(b));
    this.rowSum.update((rowSum) => rowSum.fma(before.sub(shift).exp(), added));
    this.shift.set(shift);
  }

  get(): SoftmaxState {
    return [this.shift.get(), this.rowSum.get()];
  }
}

/** Merges the states of the threads whose values `across` combines. */
export function mergeSoftmaxStates(
  [shift, rowSum]: SoftmaxState,
  across: (value: Float, combine: Combine<Float>) => Float,
): SoftmaxState {
  const max = across(shift, (a, b) => a.max(b));
  return [max, across(rowSum.mul(shift.sub(max).exp()), (a, b) => a.add(b))];
}
