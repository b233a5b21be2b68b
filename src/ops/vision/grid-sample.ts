// Interpolation is separable: each axis gives a point a few taps, with weights. Each combination of taps is a gather.
import { publicFunction } from "../../core/arity.js";
import { checkBoolean, checkChoice, checkOptions } from "../../core/check.js";
import { lazy, memoize } from "../../core/collections.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { isDense, layoutOf, showShape } from "../../core/shapes.js";
import { checkReal, checkSizes, spatialRankOf } from "../../engines/checks.js";
import { type Expression, formula } from "../../engines/formula/trace.js";
import { viewOf } from "../../runtime/operator/call.js";
import type { Tensor } from "../../runtime/tensor.js";
import { cast, checkTensor, iota, reshape } from "../composite.js";
import { mul } from "../elementwise/binary.js";
import { copy } from "../elementwise/copy.js";
import { map } from "../elementwise/map.js";
import { gather } from "../shaping/gather.js";

export interface GridSampleOptions {
  /** Default `"bilinear"`. Each works in one to three spatial axes. */
  readonly mode?: "nearest" | "bilinear" | "bicubic";
  /** What lies outside `x`. Default `"zeros"`. */
  readonly padding?: "zeros" | "border" | "reflection";
  /** Whether −1 and 1 are the centres of the outermost pixels, and not their outer edges. Default false. */
  readonly alignCorners?: boolean;
}

type Sampling = Required<GridSampleOptions>;

const TAPS = { nearest: 1, bilinear: 2, bicubic: 4 } as const;
/** With fewer, the pixels are too short to be moved whole, and each channel is sampled as a plane. */
const MANY_CHANNELS = 16;
/** The parameter of Keys's cubic kernel, as PyTorch and ONNX have it. */
const CUBIC = -0.75;

function cubicWeight(distance: Expression): Expression {
  const near = distance
    .mul(CUBIC + 2)
    .sub(CUBIC + 3)
    .mul(distance.square())
    .add(1);
  const far = distance.sub(2).square().mul(distance.sub(1)).mul(CUBIC);
  return distance.le(1).select(near, far);
}

/** The pixel that a place along an axis shows, or −1 for none. */
function pixelAt(place: Expression, size: Expression, { padding, alignCorners }: Sampling): Expression {
  if (padding === "zeros") return place.ge(0).and(place.lt(size)).select(place, -1);
  if (padding === "border") return place.maximum(0).minimum(size.sub(1));
  const period = alignCorners ? size.sub(1).mul(2).maximum(1) : size.mul(2);
  const folded = place.remainder(period);
  return folded.minimum(period.sub(folded).sub(alignCorners ? 0 : 1));
}

/** Gives the pixel and the weight of one tap along one axis. */
const tapFormula = memoize((sampling: Sampling) =>
  formula((coordinate, tap, size) => {
    const { mode, padding, alignCorners } = sampling;
    const scaled = alignCorners ? coordinate.add(1).div(2).mul(size.sub(1)) : coordinate.add(1).mul(size).sub(1).div(2);
    // Further out nothing changes, so even an infinite coordinate gets finite weights.
    const position = padding === "reflection" ? scaled : scaled.maximum(-3).minimum(size.add(2));
    const place = mode === "nearest" ? position.round().add(tap) : position.floor().add(tap.sub(TAPS[mode] / 2 - 1));
    const distance = position.sub(place).abs();
    const weight = mode === "bicubic" ? cubicWeight(distance) : (mode === "bilinear" ? distance : tap).neg().add(1);
    return [pixelAt(place, size, sampling), weight];
  }),
);

/** Adds an axis to a flat index. It is −1 from the first axis on that has no pixel. */
const FLATTEN = lazy(() =>
  formula((outer, pixel, size) => outer.ge(0).and(pixel.ge(0)).select(outer.mul(size).add(pixel), -1)),
);
const ACCUMULATE = lazy(() => formula((sum, value, weight) => sum.add(value.mul(weight))));

/** The flat indices of the pixels that each point reads, and their weights. Both are `[taps, points]`. */
function tapsOf(x: Tensor, grid: Tensor, sampling: Sampling): { pixels: Tensor; weights: Tensor } {
  const { device } = x;
  const [images, , ...sizes] = x.shape;
  const points = product(grid.shape.slice(1, -1));
  const coordinates = reshape(grid, [images, points, sizes.length]);
  const taps = TAPS[sampling.mode];
  // In f64, a flat index is exact for any tensor.
  let pixels = iota(device, [images, 1, 1], "f64");
  let weights: Tensor | undefined;
  for (const [axis, size] of sizes.entries()) {
    const place = sizes.length - 1 - axis;
    const numbers = iota(device, [taps, ...range(place + 3).map(() => 1)], precisionOf(x.dtype));
    const [pixel, weight] = map([coordinates.slice(2, place, place + 1), numbers, size], tapFormula(sampling));
    pixels = map([pixels, pixel, size], FLATTEN());
    weights = weights ? mul(weights, weight) : weight;
  }
  const shape = [taps ** sizes.length, images * points];
  return { pixels: reshape(cast(pixels, "i32"), shape), weights: reshape(weights as Tensor, shape) };
}

function sampled(x: Tensor, grid: Tensor, sampling: Sampling): Tensor {
  const [images, channels, ...sizes] = x.shape;
  // The table has one axis for the pixels and one for the channels. Vectors run along the last.
  const axis = channels >= MANY_CHANNELS ? 0 : 1;
  const arranged = (pixels: number[], channel: number): number[] =>
    axis === 0 ? [...pixels, channel] : [channel, ...pixels];
  const order = arranged([0, ...range(sizes.length).map((it) => it + 2)], 1);
  const permuted = x.permute(order);
  const dense = isDense(permuted) ? permuted : copy(permuted, { layout: "contiguous" });
  const table = dense.reshape(arranged([images * product(sizes)], channels));
  const { pixels, weights } = tapsOf(x, grid, sampling);
  const [taps, points] = pixels.shape;
  let sum: Tensor | undefined;
  for (let tap = 0; tap < taps; tap++) {
    const values = gather(table, pixels.slice(0, tap, tap + 1).reshape([points]), { axis, outOfRange: "zero" });
    const next = map([sum ?? 0, values, weights.slice(0, tap, tap + 1).reshape(arranged([points], 1))], ACCUMULATE());
    values.dispose();
    sum?.dispose();
    sum = next;
  }
  const result = reshape(sum as Tensor, arranged(grid.shape.slice(0, -1), channels));
  return copy(result.permute(order.map((_, i) => order.indexOf(i))), { dtype: x.dtype, layout: layoutOf(x) });
}

/**
 * Interpolates `x`, which is `[N, C, ...spatial]`, at the points of `grid`, which is `[N, ...output, axes]`. A point's
 * coordinates run from −1 to 1, and the first is for the last axis of `x`.
 *
 * @example
 * const warped = gridSample(image, flow, { padding: "border" });
 */
export const gridSample: (x: Tensor, grid: Tensor, options?: GridSampleOptions) => Tensor = publicFunction(
  "gridSample",
  3,
  (x: Tensor, grid: Tensor, options: GridSampleOptions = {}): Tensor => {
    checkOptions("the options", options, ["mode", "padding", "alignCorners"]);
    const sampling = {
      mode: checkChoice("mode", options.mode ?? "bilinear", ["nearest", "bilinear", "bicubic"]),
      padding: checkChoice("padding", options.padding ?? "zeros", ["zeros", "border", "reflection"]),
      alignCorners: checkBoolean("alignCorners", options.alignCorners ?? false),
    };
    const axes = spatialRankOf("x", viewOf(checkTensor("x", x, checkReal), 0));
    const wanted = [x.shape[0], ...["D", "H", "W"].slice(-axes), axes];
    checkTensor("grid", grid, (name, view) => checkSizes(name, checkReal(name, view), wanted), x);
    if (x.shape.slice(2).includes(0)) fail("INVALID_SHAPE", `x is ${showShape(x.shape)}, with no pixel to sample`);
    return x.device.scope(() => sampled(x, grid, sampling));
  },
);
