// Checks that the operator families share.
import { checkChoice } from "../core/check.js";
import { type DType, isReal, REAL_DTYPES } from "../core/dtypes.js";
import { fail, show } from "../core/errors.js";
import { broadcastShapes, type Shape, showShape } from "../core/shapes.js";
import { checkView, View } from "../runtime/plan/view.js";
import type { Tensor } from "../runtime/tensor.js";

export interface OutOfRangeOption {
  /** What an index out of range gives: `"error"` (default) or `"zero"`. */
  readonly outOfRange?: "error" | "zero";
}

export const checkRefusesOutOfRange = ({ outOfRange = "error" }: OutOfRangeOption): boolean =>
  checkChoice("outOfRange", outOfRange, ["error", "zero"]) === "error";

export interface OutOption {
  /** A tensor or view to write into. It sets the result's dtype. */
  readonly out?: Tensor;
}

/** A tensor that arithmetic can be done on. */
export function checkReal(name: string, value: unknown): View {
  const view = checkView(name, value);
  if (isReal(view.dtype)) return view;
  return fail(
    "UNSUPPORTED",
    `${name} is ${view.dtype}, and must be one of ${REAL_DTYPES.join(", ")}; convert it with copy`,
  );
}

export function checkOptionalReal(name: string, value: unknown): View | undefined {
  return value === undefined ? undefined : checkReal(name, value);
}

/** An array of `length` items, or without `length` any array that is not empty. */
export function checkList<T>(
  name: string,
  value: unknown,
  checkItem: (name: string, item: unknown) => T,
  length?: number,
): T[] {
  if (Array.isArray(value) && (length === undefined ? value.length > 0 : value.length === length))
    return Array.from(value, (item, i) => checkItem(`${name}[${i}]`, item));
  const got = Array.isArray(value) ? `one of ${value.length}` : value instanceof View ? "a tensor" : show(value);
  return fail("INVALID_ARGUMENT", `${name} must be an array of ${length ?? "one or more"}, got ${got}`);
}

/** A tensor of one of these dtypes. */
export function checkTyped(name: string, value: unknown, allowed: readonly DType[]): View {
  const view = checkView(name, value);
  if (allowed.includes(view.dtype)) return view;
  return fail(
    "INVALID_ARGUMENT",
    `${name} is ${view.dtype}, and must be ${[...new Set(allowed)].join(" or ")}; convert it with copy`,
  );
}

/** A tensor for arithmetic, of exactly this shape. `why` says where the shape comes from. */
export function checkShaped(name: string, value: unknown, shape: Shape, why: string): View {
  return checkSizes(name, checkReal(name, value), shape, `, ${why}`);
}

/** `sizes` gives each axis a size, or a name where any size will do. `reason` follows them in the error. */
export function checkSizes<T extends { readonly shape: Shape }>(
  name: string,
  view: T,
  sizes: readonly (number | string)[],
  reason = "",
): T {
  const fits =
    view.shape.length === sizes.length && sizes.every((size, i) => typeof size === "string" || size === view.shape[i]);
  if (fits) return view;
  return fail("INVALID_SHAPE", `${name} must be [${sizes.join(", ")}]${reason}, got ${showShape(view.shape)}`);
}

/** A gradient never broadcasts: one of another shape is a mistake. */
export function checkGradOutput(value: unknown, shape: Shape): View {
  return checkShaped("gradOutput", value, shape, "the shape of the forward result");
}

/** A bias or norm tensor: one value per channel, in the input's dtype or f32. */
export function checkPerChannel(name: string, value: unknown, channels: number, inputDType: DType): View {
  return checkSizes(name, checkTyped(name, value, [inputDType, "f32"]), [channels], ", one value per channel");
}

/** A tensor `[N, C, ...spatial]` with one to three spatial axes. Returns the number of spatial axes. */
export function spatialRankOf(name: string, view: View): number {
  if (view.rank >= 3 && view.rank <= 5) return view.rank - 2;
  return fail(
    "INVALID_SHAPE",
    `${name} must be [N, C, ...spatial] with 1 to 3 spatial axes, got ${showShape(view.shape)}`,
  );
}

export function checkFraction(name: string, value: unknown): number {
  if (typeof value === "number" && value >= 0 && value <= 1) return value;
  return fail("INVALID_ARGUMENT", `${name} must be a number from 0 to 1, got ${show(value)}`);
}

export function checkBroadcast(what: string, a: Shape, b: Shape): Shape {
  return (
    broadcastShapes(a, b) ?? fail("INVALID_SHAPE", `${what} do not broadcast: ${showShape(a)} and ${showShape(b)}`)
  );
}

export interface PrecisionOption {
  /** `"tf32"` lets f32 run on tensor cores, if the device has them, with 11 significant bits. Default `"f32"`. */
  readonly precision?: "f32" | "tf32";
}

export interface LayerPrecisionOption {
  /**
   * `"tf32"` lets f32 run on tensor cores, if the device has them, with 11 significant bits. Against quantized weights
   * the activations keep at least 15 bits in each block of 32: `"i8"` allows 8, and `"f32"` keeps all.
   */
  readonly precision?: "f32" | "tf32" | "i8";
}

export function checkLayerPrecision({ precision }: LayerPrecisionOption): LayerPrecisionOption["precision"] {
  return precision === undefined ? undefined : checkChoice("precision", precision, ["f32", "tf32", "i8"]);
}

export function checkAllowsTf32({ precision = "f32" }: PrecisionOption): boolean {
  return checkChoice("precision", precision, ["f32", "tf32"]) === "tf32";
}

/** One number for all spatial axes, or one for each. */
export type PerAxis = number | readonly number[];
