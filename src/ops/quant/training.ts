// Quantization-aware training and calibration. Nothing here waits for the device, so all of it can go in a graph.
import { checkNumber, checkOptions } from "../../core/check.js";
import { lastOf } from "../../core/collections.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { layoutOf } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkShaped, type OutOption } from "../../engines/checks.js";
import type { ReduceFormula } from "../../engines/reduce/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkBlocks, type Granularity } from "./blocks.js";
import {
  checkRange,
  checkRequest,
  type ObservedRange,
  QUANTIZATION_KEYS,
  type QuantizationOptions,
} from "./options.js";
import { planEach, planRanges } from "./plans.js";

export interface FakeQuantizeOptions extends QuantizationOptions, OutOption {}

/** The last of `inputs` is what is quantized, and the result is like the first. */
function prepare(planner: Planner, inputs: readonly View[], options: Planned<FakeQuantizeOptions>) {
  const { out } = checkOptions("the options", options, [...QUANTIZATION_KEYS, "out"]);
  const request = checkRequest(planner, lastOf(inputs), options, (spec) => planner.scratch(spec));
  const spec = { shape: inputs[0].shape, dtype: inputs[0].dtype, layout: layoutOf(inputs[0]) };
  const result = planner.result(spec, checkOptionalReal("out", out), { inPlace: inputs });
  request.fit();
  return { request, result };
}

const runForward = operator("fakeQuantize", ["x"], (planner, x: View, options: Planned<FakeQuantizeOptions>) => {
  const { request, result } = prepare(planner, [checkReal("x", x)], options);
  planEach(planner, "fakeQuantize", request, [result, x], (quantizer, [value]) => quantizer.roundTrip(value));
  return result;
});

/**
 * What `quantize` and then `dequantize` would give, without storing the codes. A NaN stays one.
 *
 * @example
 * const y = conv(x, fakeQuantize(weight, { format: "int8", axis: 0 }));
 */
export function fakeQuantize(x: Tensor, options: FakeQuantizeOptions): Tensor {
  return runForward(x, options);
}

const runBackward = operator(
  "fakeQuantizeBackward",
  ["x", "gradOutput"],
  (planner, x: View, gradOutput: View, options: Planned<FakeQuantizeOptions>) => {
    const inputs = [checkShaped("gradOutput", gradOutput, checkReal("x", x).shape, "like x"), x];
    const { request, result } = prepare(planner, inputs, options);
    planEach(planner, "fakeQuantizeBackward", request, [result, ...inputs], (quantizer, [gradient, value]) =>
      quantizer.passThrough(gradient, value),
    );
    return result;
  },
);

/**
 * The straight-through gradient of `fakeQuantize`: `gradOutput`, but zero where `x` was clipped. Scales count as constants.
 *
 * @example
 * const gradX = fakeQuantizeBackward(x, gradY, { format: "int8", range });
 */
export function fakeQuantizeBackward(x: Tensor, gradOutput: Tensor, options: FakeQuantizeOptions): Tensor {
  return runBackward(x, gradOutput, options);
}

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
      // Two large ends of opposite sign are further apart than a float holds.
      const apart = end.fma(momentum, old[i].sub(old[i].mul(momentum)));
      return old[1].lt(old[0]).select(end, gap.abs().lt(Infinity).select(gap.mul(momentum).add(old[i]), apart));
    }),
};

const runObserve = operator("observeRange", ["x"], (planner, x: View, options: Planned<ObserveRangeOptions>) => {
  const { range, momentum } = checkOptions("the options", options, ["axis", "block", "range", "momentum"]);
  const blocks = checkBlocks(checkReal("x", x).shape, options);
  if (momentum !== undefined && checkNumber("momentum", momentum, 0) > 1)
    fail("INVALID_ARGUMENT", `momentum must be from 0 to 1, got ${momentum}`);
  const old = range === undefined ? undefined : checkRange(range, blocks);
  const [min, max] = (["min", "max"] as const).map((end) =>
    planner.result(range?.[end] ?? { shape: blocks.counts, dtype: precisionOf(x.dtype) }, range?.[end], {
      name: `range.${end}`,
    }),
  );
  const way = !old ? "start" : momentum === undefined || x.count === 0 ? "widen" : "average";
  const extras = old ? [old.min, old.max] : [];
  const tensors = { x, outputs: old ? extras : [min, max], extras, scalars: way === "average" ? [momentum ?? 0] : [] };
  planRanges(planner, { name: `${way}Range`, finish: FINISHES[way] }, blocks, tensors);
  return { min, max };
});

/**
 * The least and the largest value of a tensor, each channel or each block. With `range` it is PyTorch's min-max
 * observer, and with `momentum` too its moving-average one.
 *
 * @example
 * let range;
 * for (const batch of batches) range = observeRange(batch, { range, momentum: 0.01 });
 */
export function observeRange(x: Tensor, options: ObserveRangeOptions = {}): ObservedRange {
  return runObserve(x, options);
}
