// What the direct kernels of both back ends are told about a convolution. The separable kernels take the same.

import { type DType, precisionOf } from "../../../core/dtypes.js";
import { stridedInput, stridedOutput } from "../../../engines/axes.js";
import { MAX_EXTENT } from "../../../engines/gemm/problem.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, i32, range, u32 } from "../../../kernel.js";
import { epilogueArguments, epilogueParams, epilogueSpec } from "../epilogue.js";
import { filterCount, type Geometry, lastAxisOf, pixelCount } from "../geometry.js";
import type { ConvProblem } from "../problem.js";

/** A convolution without its output, which a fused separable kernel never stores. */
export type Filtering = Pick<ConvProblem, "geometry" | "x" | "weight" | "epilogue">;

export function sizeObstacle(geometry: Geometry): string | undefined {
  const largest = Math.max(pixelCount(geometry), filterCount(geometry), geometry.inputChannels);
  return largest > MAX_EXTENT
    ? `it has ${largest} output pixels or channels, and the limit is ${MAX_EXTENT}; split the batch`
    : undefined;
}

/** Short windows that overlap along the last axis, so that a column can be loaded once for all that hold it. */
export interface Slide {
  readonly taps: number;
  readonly stride: number;
}

const MAX_SLIDE: Slide = { taps: 7, stride: 2 };

export function slideOf(geometry: Geometry): Slide | undefined {
  const { taps, stride, dilation } = lastAxisOf(geometry);
  return dilation === 1 && taps <= MAX_SLIDE.taps && stride <= MAX_SLIDE.stride ? { taps, stride } : undefined;
}

/** What every kernel is specialised on. */
export type FilteringSpec = ReturnType<typeof filteringSpec>;

export function filteringSpec({ geometry, x, epilogue }: Filtering) {
  const { dtype } = x;
  return { ...epilogueSpec(epilogue), dtype, precision: precisionOf(dtype), spatialRank: geometry.axes.length };
}

export function filteringParams(spec: FilteringSpec) {
  const { dtype, spatialRank } = spec;
  const tensor = stridedInput(dtype, spatialRank + 2);
  const axis = { input: u32, taps: u32, output: u32, stride: i32, dilation: i32, before: i32 };
  return {
    x: tensor,
    weight: tensor,
    axes: range(spatialRank).map(() => axis),
    groups: u32,
    inputChannels: u32,
    outputChannels: divisor,
    filters: u32,
    epilogue: epilogueParams(spec, spec.precision),
  };
}

export function filteringArguments({ geometry, x, weight, epilogue }: Filtering) {
  return {
    ...geometry,
    x: withStrides(x),
    weight: withStrides(weight),
    filters: filterCount(geometry),
    epilogue: epilogueArguments(epilogue),
  };
}

export function destinationParams(spatialRank: number, outputDType: DType, addendDType: DType | undefined) {
  const rank = spatialRank + 2;
  return { output: stridedOutput(outputDType, rank), addend: addendDType && stridedInput(addendDType, rank) };
}

export function destinationArguments({ output: view, epilogue: { addend } }: ConvProblem) {
  return { output: withStrides(view), addend: addend && withStrides(addend) };
}
