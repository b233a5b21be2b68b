import { checkInteger, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { layoutOf, showShape } from "../../core/shapes.js";
import { checkDTypeAmong, checkFraction, checkOptionalReal, checkReal, type OutOption } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";

export interface DropoutOptions extends OutOption {
  /** The chance that an element is zeroed. Default 0.5. */
  readonly probability?: number;
  /** Give each layer its own. */
  readonly seed: number;
  /**
   * Tells one step's mask from the next. A u32 tensor of one element is read on the device, so one plan or captured
   * graph serves every step; advance it with `add`. Default 0.
   */
  readonly counter?: Tensor | number;
}

/** A product, as in PyTorch, so that a NaN shows even where it is dropped. */
const DROPOUT: MapFormula = {
  name: "dropout",
  apply: ([x, uniform, threshold, scale]) => x.mul(uniform.lt(threshold).select(x.constant(0), scale)),
};

/** Draws are multiples of its inverse. A threshold that is one too drops the same elements in f32 and f64. */
const RESOLUTION = 2 ** 24;

function checkCounter(counter: unknown): View | number {
  if (!(counter instanceof View)) return checkInteger("counter", counter, 0, 2 ** 32 - 1);
  if (counter.count !== 1) fail("INVALID_SHAPE", `counter must have one element, got ${showShape(counter.shape)}`);
  return checkDTypeAmong("counter", counter, ["u32"]);
}

const run = operator("dropout", ["x"], (planner, x: View, options: Planned<DropoutOptions>) => {
  const {
    probability = 0.5,
    seed,
    counter = 0,
    out,
  } = checkOptions("the options", options, ["probability", "seed", "counter", "out"]);
  const { shape, dtype } = checkReal("x", x);
  const noise = { seed: checkInteger("seed", seed, 0, Number.MAX_SAFE_INTEGER), counter: checkCounter(counter) };
  const threshold = Math.round(checkFraction("probability", probability) * RESOLUTION) / RESOLUTION;
  const result = planner.result({ shape, dtype, layout: layoutOf(x) }, checkOptionalReal("out", out), { inPlace: [x] });
  planMap(planner, DROPOUT, result, [x, noise, threshold, 1 / (1 - probability)]);
  return result;
});

/**
 * Zeroes elements at random, and scales the rest by 1 / (1 − probability). The mask depends only on the seed, the
 * counter and an element's row-major index, so the same call on the gradient is the backward pass.
 *
 * @example
 * const y = dropout(x, { probability: 0.1, seed: 7, counter: step });
 * const gradX = dropout(gradY, { probability: 0.1, seed: 7, counter: step });
 */
export function dropout(x: Tensor, options: DropoutOptions): Tensor {
  return run(x, options);
}
