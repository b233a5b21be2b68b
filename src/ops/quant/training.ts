// Quantization-aware training and calibration. Nothing here waits for the device, so all of it can go in a graph.

import { checkNumber } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { checkReal, checkShaped, type OutOption } from "../../engines/checks.js";
import type { ReduceFormula } from "../../engines/reduce/index.js";
import { resultLike } from "../../engines/results.js";
import { defineOperator, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import { checkBlocks, type Granularity } from "./schemes/blocks.js";
import { planEach, planRanges, type Quantization } from "./schemes/plans.js";
import {
  checkRange,
  checkRequest,
  type ObservedRange,
  planMissing,
  QUANTIZATION_KEYS,
  type QuantizationOptions,
  quantizationFor,
  type Request,
} from "./schemes/request.js";

export type { ObservedRange };

export interface FakeQuantizeOptions extends QuantizationOptions, OutOption {}

/** Fits the parameters that were not given, in the workspace. */
function planFitted(planner: Planner, request: Request, x: View): Quantization {
  const quantization = quantizationFor(request, (spec) => planner.scratch(spec));
  planMissing(planner, request, quantization, x);
  return quantization;
}

/**
 * What `quantize` and then `dequantize` would give, without storing the codes. A NaN stays one.
 *
 * @example
 * const y = conv(x, fakeQuantize(weight, { format: "int8", axis: 0 }));
 */
export const fakeQuantize: (x: Tensor, options: FakeQuantizeOptions) => Tensor = defineOperator({
  name: "fakeQuantize",
  parameters: ["x"],
  options: [...QUANTIZATION_KEYS, "out"],
  infer: (results, x, options) => ({
    request: checkRequest(checkReal("x", x), options),
    result: resultLike(results, x, options.out, { inPlace: [x] }),
    x,
  }),
  plan(planner, { result, request, x }) {
    const quantization = planFitted(planner, request, x);
    planEach(planner, "fakeQuantize", quantization, [result, x], (quantizer, [value]) => quantizer.roundTrip(value));
  },
  examples: [
    "9x70 format=int8 axis=0",
    // Coarse values would fall exactly between two codes, where f32 and f64 arithmetic may round apart.
    "9x70:f32 format=int4 block=32 symmetric=false",
    "9x70 format=e4m3 block=4,32",
    "5x70 format=nvfp4",
  ],
  workloads: [{ call: "16384x4096 format=int8 axis=0" }],
});

/**
 * The straight-through gradient of `fakeQuantize`: `gradOutput`, but zero where `x` was clipped. Scales count as
 * constants.
 *
 * @example
 * const gradX = fakeQuantizeBackward(x, gradY, { format: "int8", range });
 */
export const fakeQuantizeBackward: (x: Tensor, gradOutput: Tensor, options: FakeQuantizeOptions) => Tensor =
  defineOperator({
    name: "fakeQuantizeBackward",
    parameters: ["x", "gradOutput"],
    options: [...QUANTIZATION_KEYS, "out"],
    infer(results, x, gradOutput, options) {
      checkShaped("gradOutput", gradOutput, checkReal("x", x).shape, "like x");
      const request = checkRequest(x, options);
      const result = resultLike(results, gradOutput, options.out, { inPlace: [gradOutput, x] });
      return { result, request, x, gradOutput };
    },
    plan(planner, { result, request, x, gradOutput }) {
      const quantization = planFitted(planner, request, x);
      planEach(planner, "fakeQuantizeBackward", quantization, [result, gradOutput, x], (quantizer, [gradient, value]) =>
        quantizer.passThrough(gradient, value),
      );
    },
    examples: [
      "9x70 9x70 format=int8",
      "9x70 9x70 format=e4m3 axis=0 range.min=@9x1:-0.75..-0.25 range.max=@9x1:0.25..0.75",
    ],
  });

export interface ObserveRangeOptions extends Granularity {
  /** What has been seen so far, which is updated in place. A `min` above its `max` stands for nothing yet. */
  readonly range?: ObservedRange;
  /** Moves each end by this share of the way to that of `x`. Left out, the range widens to hold `x`. */
  readonly momentum?: number;
}

const FINISHES: Readonly<Record<"start" | "widen" | "average", ReduceFormula["finish"]>> = {
  start: (ends) => ends,
  widen: ([min, max], [oldMin, oldMax]) => [min.atMost(oldMin), max.atLeast(oldMax)],
  average: (ends, old, [momentum]) =>
    ends.map((end, i) => {
      const gap = end.sub(old[i]);
      // The difference of two large values of opposite sign overflows, so they are then scaled separately.
      const apart = end.fma(momentum, old[i].sub(old[i].mul(momentum)));
      return old[1].lt(old[0]).select(end, gap.abs().lt(Infinity).select(gap.mul(momentum).add(old[i]), apart));
    }),
};

/**
 * The least and the largest value of a tensor, each channel or each block. With `range` it is PyTorch's min-max
 * observer, and with `momentum` too its moving-average one.
 *
 * @example
 * let range;
 * for (const batch of batches) range = observeRange(batch, { range, momentum: 0.01 });
 */
export const observeRange: (x: Tensor, options?: ObserveRangeOptions) => ObservedRange = defineOperator({
  name: "observeRange",
  parameters: ["x"],
  options: ["axis", "block", "range", "momentum"],
  infer(results, x, options) {
    const { range, momentum } = options;
    const blocks = checkBlocks(checkReal("x", x).shape, options);
    if (momentum !== undefined && checkNumber("momentum", momentum, 0) > 1)
      fail("INVALID_ARGUMENT", `momentum must be from 0 to 1, got ${momentum}`);
    const old = range === undefined ? undefined : checkRange(range, blocks);
    const spec = { shape: blocks.counts, dtype: precisionOf(x.dtype) };
    const [min, max] = (["min", "max"] as const).map((end) =>
      results.add(range?.[end] ?? spec, range?.[end], { name: `range.${end}` }),
    );
    return { result: { min, max }, x, blocks, old, momentum };
  },
  plan(planner, { result, x, blocks, old, momentum }) {
    const update = !old ? "start" : momentum === undefined || x.count === 0 ? "widen" : "average";
    const { min, max } = old ?? result;
    const scalars = update === "average" ? [momentum ?? 0] : [];
    const tensors = { x, outputs: [min, max], extras: old ? [min, max] : [], scalars };
    planRanges(planner, { name: `${update}Range`, finish: FINISHES[update] }, blocks, tensors);
  },
  examples: [
    "37x45",
    "37x45 axis=1 range.min=@1x45:-1..0 range.max=@1x45:0..1",
    "9x70 block=32 range.min=@9x3:-1..0 range.max=@9x3:0..1 momentum=0.25",
  ],
});
