import { checkInteger } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkFraction, checkReal, checkTyped, type OutOption } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { resultLike } from "../../engines/results.js";
import { defineOperator, type Tensor, View } from "../../runtime/operator/index.js";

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

/** It multiplies by the mask, as PyTorch does, so a NaN stays NaN even where it is dropped. */
const DROPOUT: MapFormula = {
  name: "dropout",
  apply: ([x, uniform, threshold, scale]) => x.mul(uniform.lt(threshold).select(x.constant(0), scale)),
};

/** Draws are multiples of 2⁻²⁴. The threshold is rounded to one too, so that f32 and f64 drop the same elements. */
const RESOLUTION = 2 ** 24;

function checkCounter(counter: unknown): View | number {
  if (!(counter instanceof View)) return checkInteger("counter", counter, 0, 2 ** 32 - 1);
  if (counter.count !== 1) fail("INVALID_SHAPE", `counter must have one element, got ${showShape(counter.shape)}`);
  return checkTyped("counter", counter, ["u32"]);
}

/**
 * Zeroes elements at random, and scales the rest by 1 / (1 − probability). The mask depends only on the seed, the
 * counter and an element's row-major index, so the same call on the gradient is the backward pass.
 *
 * @example
 * const y = dropout(x, { probability: 0.1, seed: 7, counter: step });
 * const gradX = dropout(gradY, { probability: 0.1, seed: 7, counter: step });
 */
export const dropout: (x: Tensor, options: DropoutOptions) => Tensor = defineOperator({
  name: "dropout",
  parameters: ["x"],
  options: ["probability", "seed", "counter", "out"],
  infer(results, x, { probability = 0.5, seed, counter = 0, out }) {
    checkReal("x", x);
    const noise = { seed: checkInteger("seed", seed, 0, Number.MAX_SAFE_INTEGER), counter: checkCounter(counter) };
    const threshold = Math.round(checkFraction("probability", probability) * RESOLUTION) / RESOLUTION;
    const result = resultLike(results, x, out, { inPlace: [x] });
    return { result, inputs: [x, noise, threshold, 1 / (1 - probability)] };
  },
  plan: (planner, { result, inputs }) => planMap(planner, DROPOUT, result, inputs),
  examples: ["37x200 seed=1 probability=0.1", "9x7:transposed seed=2 counter=@1:u32:5"],
  workloads: [{ call: "16384x4096 seed=1 probability=0.1" }],
});
