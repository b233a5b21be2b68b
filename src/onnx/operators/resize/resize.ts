// Resize and Upsample: by `resize` where that samples the same places, and else by gathers, one axis at a time.

import { isReal, precisionOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { cast, reshape } from "../../../ops/composite.js";
import { mul } from "../../../ops/elementwise/binary.js";
import { clamp, select } from "../../../ops/elementwise/compare.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { INTEGER_RANGES } from "../../../ops/numeric.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import { CUBIC_PARAMETERS } from "../../../ops/resize/formulas.js";
import { type ResizeOptions, resize } from "../../../ops/resize/resize.js";
import { nearestPicker } from "../../../ops/resize/windows.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translations } from "../../call.js";
import { scalar } from "../common/host.js";
import { moveAxis, widen } from "../common/tensors.js";
import { type Axis, axesOf, isUnchanged, type Settings, settingsOf } from "./settings.js";
import { blendingTaps, nearestCells, outsideMask } from "./taps.js";

/** Whether `resize` would make as many positions of this scale, and would not take it for one. */
const scaleFits = ({ size, positions, scale }: Axis): boolean =>
  Math.floor(size * scale) === positions && (positions !== size || scale === 1);

function nearestOptions(settings: Settings, axes: readonly Axis[]): ResizeOptions | undefined {
  const tables = axes.map((axis) => nearestCells(settings, axis));
  const mode = (["nearest", "nearest-exact"] as const).find((it) =>
    axes.every(({ size, positions }, i) => {
      const pick = nearestPicker({ size, positions }, it === "nearest-exact");
      return tables[i].every((cell, position) => cell === pick(position));
    }),
  );
  return mode && { mode, size: axes.map(({ positions }) => positions) };
}

function blendingOptions(settings: Settings, axes: readonly Axis[]): ResizeOptions | undefined {
  const { transform, excludesOutside } = settings;
  const isCubic = settings.mode === "cubic";
  const widens = settings.antialias && axes.some(({ scale }) => scale < 1);
  // `resize` leaves out the cells beyond the edges just when it antialiases. Two taps give the same either way.
  const antialias = widens || (isCubic && excludesOutside);
  if (antialias && !(excludesOutside && (settings.antialias || axes.every(({ scale }) => scale >= 1))))
    return undefined;
  const parameter = CUBIC_PARAMETERS[antialias ? "antialiased" : "plain"];
  if (isCubic && (axes.length > 2 || settings.cubicParameter !== parameter)) return undefined;
  const mode = isCubic ? "bicubic" : "bilinear";
  const size = axes.map(({ positions }) => positions);
  if (transform === "align_corners") return antialias ? undefined : { mode, size, alignCorners: true };
  const fillsAxes = axes.every((axis) => axis.scale === Math.fround(axis.positions / axis.size));
  const isCentred =
    transform === "half_pixel" ||
    (transform === "half_pixel_symmetric" && fillsAxes) ||
    (transform === "pytorch_half_pixel" && axes.every((axis) => axis.positions > 1 || axis.size === 1));
  if (!isCentred) return undefined;
  if (fillsAxes) return { mode, size, antialias };
  return axes.every(scaleFits) ? { mode, scale: axes.map(({ scale }) => scale), antialias } : undefined;
}

/** The channels are the second axis or the last. Gives nothing if `resize` cannot do it. */
function byWindows(x: Tensor, settings: Settings, axes: readonly Axis[]): Tensor | undefined {
  const channels = [1, axes.length - 1].find((axis) => axes.length > 2 && isUnchanged(axes[axis]));
  if (!channels || axes.length > 5 || !isUnchanged(axes[0]) || !isReal(x.dtype)) return undefined;
  const spatial = axes.toSpliced(channels, 1).slice(1);
  const options = settings.mode === "nearest" ? nearestOptions(settings, spatial) : blendingOptions(settings, spatial);
  return options && moveAxis(resize(moveAxis(x, channels, 1), options), 1, channels);
}

/** Ones for the axes after `along`, so that a table broadcasts against `x`. */
const trailing = ({ shape }: Tensor, along: number): number[] => shape.slice(along + 1).map(() => 1);

function byTable(call: Call, x: Tensor, settings: Settings, axis: Axis, along: number): Tensor {
  const { positions } = axis;
  if (settings.mode === "nearest")
    return gather(x, call.onHost("i32", [positions], nearestCells(settings, axis)).tensor, { axis: along });
  const { taps, cells, weights } = blendingTaps(settings, axis);
  const indices = call.onHost("i32", [cells.length], cells).tensor;
  const picked = gather(widen(x), indices, { axis: along, outOfRange: "zero" });
  const factors = call.onHost(precisionOf(x.dtype), [taps, positions, ...trailing(x, along)], weights).tensor;
  return reduce(mul(reshape(picked, x.shape.toSpliced(along, 1, taps, positions)), factors), "sum", { axes: along });
}

function resample(call: Call, x: Tensor, settings: Settings, axes: readonly Axis[]): Tensor {
  // The axes that shrink go first, which leaves less for the others.
  const changed = [...axes.entries()]
    .filter(([, axis]) => !isUnchanged(axis))
    .sort(([, a], [, b]) => a.scale - b.scale);
  const resampled =
    byWindows(x, settings, axes) ?? changed.reduce((y, [along, axis]) => byTable(call, y, settings, axis, along), x);
  if (settings.transform !== "tf_crop_and_resize") return resampled;
  const filler = cast(scalar(call, "f64", settings.extrapolation).tensor, resampled.dtype);
  return changed.reduce((y, [along, axis]) => {
    const isOutside = call.onHost("bool", [axis.positions, ...trailing(y, along)], outsideMask(settings, axis));
    return select(isOutside.tensor, filler, y);
  }, resampled);
}

function lowerResize(call: Call): Tensor {
  const { tensor: x, type } = call.input(0);
  const settings = settingsOf(call);
  const axes = axesOf(call, settings);
  const shape = axes.map(({ positions }) => positions);
  if (shape.includes(0)) return scalar(call, type, 0).tensor.expand(shape);
  // As in onnxruntime, scales too small to add a cell change nothing.
  if (axes.every((axis) => isUnchanged({ ...axis, scale: 1 }))) return x;
  if (isReal(x.dtype) || settings.mode === "nearest") return cast(resample(call, x, settings, axes), x.dtype);
  const bounds = ["u8", "i8", "i32"].includes(x.dtype) ? INTEGER_RANGES[x.dtype] : undefined;
  const [min, max] = bounds ?? fail("UNSUPPORTED", `inputs of ${type} are only for the mode "nearest"`);
  const blended = resample(call, cast(x, x.dtype === "i32" ? "f64" : "f32"), settings, axes);
  // onnxruntime truncates a plain linear blend, and rounds the others.
  const whole = unary(blended, settings.mode === "linear" && !settings.antialias ? "trunc" : "round");
  return cast(clamp(whole, { min, max }), x.dtype);
}

export const RESIZING: Translations = {
  Resize: {
    attributes: [
      "antialias",
      "axes",
      "coordinate_transformation_mode",
      "cubic_coeff_a",
      "exclude_outside",
      "extrapolation_value",
      "keep_aspect_ratio_policy",
      "mode",
      "nearest_mode",
    ],
    check: settingsOf,
    lower: lowerResize,
  },
  Upsample: { attributes: ["mode", "scales"], check: settingsOf, lower: lowerResize },
};
