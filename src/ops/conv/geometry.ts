import { checkInteger, checkPerAxis } from "../../core/check.js";
import { lastOf } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import { ceilDiv, product } from "../../core/integers.js";
import { type Shape, showShape } from "../../core/shapes.js";
import type { PerAxis } from "../../engines/checks.js";

/** `"same"` gives ceil(size / stride) outputs, and puts an odd cell of padding after. */
export type Padding = number | readonly (number | readonly [before: number, after: number])[] | "valid" | "same";

export interface GeometryOptions {
  /** Default 1. */
  readonly stride?: PerAxis;
  /** Default 0. */
  readonly padding?: Padding;
  /** Default 1. */
  readonly dilation?: PerAxis;
  /** Default 1. */
  readonly groups?: number;
}

export const GEOMETRY_OPTIONS = ["stride", "padding", "dilation", "groups"] as const;

export interface SpatialAxis {
  readonly input: number;
  readonly taps: number;
  readonly output: number;
  readonly stride: number;
  readonly dilation: number;
  /** The padding before the input. The padding after it only affects `output`. */
  readonly before: number;
}

export interface Geometry {
  readonly images: number;
  readonly groups: number;
  /** Both counts of channels are per group. */
  readonly inputChannels: number;
  readonly outputChannels: number;
  readonly axes: readonly SpatialAxis[];
}

/** Kernels hold positions in 32 bits. */
const MAX_PADDED = 2 ** 31 - 1;

/** The cells before and after spatial axis `axis` of `rank`, for windows that reach over `reach` cells. */
export function checkPadding(
  padding: Padding,
  axis: number,
  { rank, input, stride, reach }: { rank: number; input: number; stride: number; reach: number },
): [before: number, after: number] {
  if (padding === "valid") return [0, 0];
  if (padding === "same") {
    const total = Math.max((ceilDiv(input, stride) - 1) * stride + reach - input, 0);
    return [Math.floor(total / 2), Math.ceil(total / 2)];
  }
  if (Array.isArray(padding) ? padding.length !== rank : typeof padding !== "number") {
    fail(
      "INVALID_ARGUMENT",
      `padding must be a number, ${rank} numbers or [before, after] pairs, "valid" or "same", got ${show(padding)}`,
    );
  }
  const [name, given] = typeof padding === "number" ? ["padding", padding] : [`padding[${axis}]`, padding[axis]];
  const pair: readonly unknown[] = Array.isArray(given) ? given : [given, given];
  if (pair.length !== 2) fail("INVALID_ARGUMENT", `${name} must be a number or [before, after], got ${show(given)}`);
  return [checkInteger(name, pair[0], 0), checkInteger(name, pair[1], 0)];
}

/** `input` is `[N, C, ...spatial]`, and `filter` is `[K, C / groups, ...taps]`. */
export function checkGeometry(input: Shape, filter: Shape, options: GeometryOptions): Geometry {
  const rank = input.length - 2;
  const shapes = `the input is ${showShape(input)} and the weight ${showShape(filter)}`;
  if (filter.length !== input.length)
    fail("INVALID_SHAPE", `the weight must be [K, C / groups, ...taps], of the input's rank, but ${shapes}`);
  const strides = checkPerAxis("stride", options.stride ?? 1, rank, 1);
  const dilations = checkPerAxis("dilation", options.dilation ?? 1, rank, 1);
  const groups = checkInteger("groups", options.groups ?? 1, 1);
  const { padding = 0 } = options;
  if (input[1] !== filter[1] * groups || filter[0] % groups !== 0) {
    fail(
      "INVALID_SHAPE",
      `with ${groups} group(s) the input needs ${filter[1] * groups} channels, and the filters must divide among the groups, but ${shapes}`,
    );
  }
  const axes = strides.map((stride, axis): SpatialAxis => {
    const size = input[axis + 2];
    const taps = filter[axis + 2];
    const dilation = dilations[axis];
    const reach = (taps - 1) * dilation + 1;
    const [before, after] = checkPadding(padding, axis, { rank, input: size, stride, reach });
    const padded = size + before + after;
    if (taps === 0 || padded < reach) {
      fail(
        "INVALID_SHAPE",
        `along spatial axis ${axis} the filter must reach from 1 to ${padded} cells, the padded input's size, but reaches ${taps && reach}: ${shapes}`,
      );
    }
    if (padded > MAX_PADDED)
      fail("UNSUPPORTED", `spatial axis ${axis} has ${padded} cells with its padding; the limit is 2^31 − 1`);
    const output = Math.floor((padded - reach) / stride) + 1;
    // A stride or dilation that is never applied becomes one, so that it cannot rule an algorithm out or overflow.
    return { input: size, taps, output, stride: output > 1 ? stride : 1, dilation: taps > 1 ? dilation : 1, before };
  });
  return { images: input[0], groups, inputChannels: filter[1], outputChannels: filter[0] / groups, axes };
}

export function outputShapeOf({ images, groups, outputChannels, axes }: Geometry): Shape {
  return [images, groups * outputChannels, ...axes.map(({ output }) => output)];
}

export const lastAxisOf = ({ axes }: Geometry): SpatialAxis => lastOf(axes);
export const filterCount = ({ groups, outputChannels }: Geometry): number => groups * outputChannels;
export const pixelCount = ({ images, axes }: Geometry): number => images * product(axes.map((axis) => axis.output));
export const tapCount = ({ axes }: Geometry): number => product(axes.map(({ taps }) => taps));
export const multiplyAddCount = (it: Geometry): number =>
  pixelCount(it) * filterCount(it) * it.inputChannels * tapCount(it);

/** With one tap and no padding, the input is its own matrix of patches. */
export const isPointwise = ({ axes }: Geometry): boolean =>
  axes.every(({ input, taps, output, stride, before }) => taps === 1 && before === 0 && (output - 1) * stride < input);
