// What the direct kernels of both back ends are told about a convolution. The separable kernels take the same.

import { lastOf } from "../../../core/collections.js";
import { type DType, type Precision, precisionOf, sizeOf } from "../../../core/dtypes.js";
import { product } from "../../../core/integers.js";
import type { Activation } from "../../../engines/activation.js";
import { strideParams } from "../../../engines/axes.js";
import { type Channels, mapChannels } from "../../../engines/epilogue.js";
import { MAX_EXTENT } from "../../../engines/gemm/problem.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, elementType, i32, i64, input, output, range, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Geometry, SpatialAxis } from "../geometry.js";
import type { ConvProblem } from "../problem.js";

/** A convolution, wherever its results go. */
export type Filtering = Pick<ConvProblem, "geometry" | "x" | "weight" | "epilogue">;

export const lastAxisOf = ({ axes }: Geometry): SpatialAxis => lastOf(axes);
export const filterCount = ({ groups, outputChannels }: Geometry): number => groups * outputChannels;
export const pixelCount = ({ images, axes }: Geometry): number => images * product(axes.map((axis) => axis.output));
export const tapCount = ({ axes }: Geometry): number => product(axes.map(({ taps }) => taps));
export const multiplyAddCount = (it: Geometry): number =>
  pixelCount(it) * filterCount(it) * it.inputChannels * tapCount(it);
export const byteCount = (...views: readonly View[]): number =>
  views.reduce((sum, view) => sum + view.count * sizeOf(view.dtype), 0);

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
export interface FilteringSpec {
  readonly dtype: DType;
  readonly precision: Precision;
  readonly spatialRank: number;
  readonly channels: Channels<DType>;
  readonly hasAlpha: boolean;
  readonly hasBeta: boolean;
  readonly activation?: Activation;
}

export function filteringSpec({ geometry, x, epilogue }: Filtering): FilteringSpec {
  const { channels, alpha = 1, beta = 1, activation } = epilogue;
  return {
    dtype: x.dtype,
    precision: precisionOf(x.dtype),
    spatialRank: geometry.axes.length,
    channels: mapChannels(channels, ({ dtype }) => dtype),
    hasAlpha: alpha !== 1,
    hasBeta: beta !== 1,
    activation,
  };
}

export function filteringParams({ dtype, precision, spatialRank, channels, hasAlpha, hasBeta }: FilteringSpec) {
  const tensor = { data: input(elementType(dtype)), strides: strideParams(spatialRank + 2) };
  const scalar = (isUsed: boolean) => (isUsed ? elementType(precision) : undefined);
  const axis = { input: u32, taps: u32, output: u32, stride: i32, dilation: i32, before: i32 };
  return {
    x: tensor,
    weight: tensor,
    axes: range(spatialRank).map(() => axis),
    groups: u32,
    inputChannels: u32,
    outputChannels: divisor,
    filters: u32,
    channels: mapChannels(channels, (type) => ({ data: input(elementType(type)), stride: i64 })),
    alpha: scalar(hasAlpha),
    beta: scalar(hasBeta),
    eps: scalar(channels.variance !== undefined),
  };
}

export function filteringArguments({ geometry, x, weight, epilogue: { channels, alpha, beta, eps } }: Filtering) {
  return {
    ...geometry,
    x: withStrides(x),
    weight: withStrides(weight),
    filters: filterCount(geometry),
    channels: mapChannels(channels, (data) => ({ data, stride: data.strides[0] })),
    alpha,
    beta,
    eps,
  };
}

export function destinationParams(spatialRank: number, outputDType: DType, addendDType: DType | undefined) {
  const strides = strideParams(spatialRank + 2);
  return {
    output: { data: output(elementType(outputDType)), strides },
    addend: addendDType && { data: input(elementType(addendDType)), strides },
  };
}

export function destinationArguments({ output: view, epilogue: { addend } }: ConvProblem) {
  return { output: withStrides(view), addend: addend && withStrides(addend) };
}
