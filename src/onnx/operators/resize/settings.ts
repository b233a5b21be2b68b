// What the attributes and inputs of Resize and Upsample ask for.
import { fail, show } from "../../../core/errors.js";
import { range } from "../../../core/integers.js";
import { checkShape } from "../../../core/shapes.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";
import { checkAxes } from "../common/inputs.js";

const TRANSFORMS = [
  "half_pixel",
  "half_pixel_symmetric",
  "pytorch_half_pixel",
  "align_corners",
  "asymmetric",
  "tf_half_pixel_for_nn",
  "tf_crop_and_resize",
] as const;

export interface Axis {
  readonly size: number;
  readonly positions: number;
  /** Rounded to f32. */
  readonly scale: number;
  /** The region of `tf_crop_and_resize`, in shares of the axis. */
  readonly start: number;
  readonly end: number;
}

export type Settings = ReturnType<typeof settingsOf>;

/** Before opset 11 there was one way to place the positions, and to round them. */
const isOld = ({ node }: Attributes): boolean => node.operator === "Upsample" || node.opset < 11;

export function settingsOf(node: Attributes) {
  const mode = node.choice("mode", ["nearest", "linear", "cubic"], "nearest");
  const antialias = node.flag("antialias");
  if (antialias && mode === "nearest") fail("UNSUPPORTED", `antialias is not for the mode "nearest"`);
  const roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] as const;
  return {
    mode,
    antialias,
    transform: node.choice("coordinate_transformation_mode", TRANSFORMS, isOld(node) ? "asymmetric" : "half_pixel"),
    rounding: isOld(node) ? ("by_direction" as const) : node.choice("nearest_mode", roundings, "round_prefer_floor"),
    policy: node.choice("keep_aspect_ratio_policy", ["stretch", "not_larger", "not_smaller"], "stretch"),
    cubicParameter: node.float("cubic_coeff_a", -0.75),
    excludesOutside: node.flag("exclude_outside"),
    extrapolation: node.float("extrapolation_value", 0),
  };
}

/** An empty input counts as left out. */
const listAt = (call: Call, index: number): number[] | undefined =>
  call.inputs[index]?.count ? call.numbers(index) : undefined;

function checkLength<T extends readonly number[]>(name: string, list: T | undefined, length: number): T {
  return list?.length === length
    ? list
    : fail("INVALID_SHAPE", `${name} must hold ${length} numbers, got ${show(list)}`);
}

/** The scale and the number of positions for each of the axes that have `sizes` cells. */
function extentsOf(call: Call, { policy }: Settings, sizes: readonly number[]): { scale: number; positions: number }[] {
  const scales = call.has("scales") ? call.floats("scales") : listAt(call, isOld(call) ? 1 : 2);
  const wanted = listAt(call, 3);
  if (!scales === !wanted) fail("INVALID_ARGUMENT", "exactly one of scales and sizes must be given");
  if (scales)
    return checkLength("scales", scales, sizes.length).map((scale, i) => {
      if (!(scale > 0)) fail("INVALID_ARGUMENT", `scales must be positive, got ${show(scales)}`);
      return { scale, positions: Math.floor(Math.fround(scale * sizes[i])) };
    });
  const stretched = checkLength("sizes", wanted, sizes.length).map((positions, i) => ({
    scale: positions === sizes[i] ? 1 : Math.fround(positions / sizes[i]),
    positions,
  }));
  if (policy === "stretch") return stretched;
  const scale = (policy === "not_larger" ? Math.min : Math.max)(...stretched.map((it) => it.scale));
  return sizes.map((size) => ({ scale, positions: Math.round(Math.fround(scale * size)) }));
}

/** One for each axis of the input. */
export function axesOf(call: Call, settings: Settings): Axis[] {
  const { shape, rank } = call.input(0);
  const listed = call.ints("axes", []);
  const named = listed.length > 0 ? checkAxes(listed, rank) : range(rank);
  const sizes = named.map((axis) => shape[axis]);
  const extents = extentsOf(call, settings, sizes);
  const resized = extents.map(({ positions }) => positions);
  checkShape("the result", resized);
  const isCropped = settings.transform === "tf_crop_and_resize";
  const region = isCropped && call.inputs[1]?.count ? checkLength("roi", listAt(call, 1), 2 * named.length) : undefined;
  return shape.map((size, axis) => {
    const i = named.indexOf(axis);
    if (i < 0) return { size, positions: size, scale: 1, start: 0, end: 1 };
    if (size === 0 && extents[i].positions > 0) fail("INVALID_SHAPE", `axis ${axis} is empty, and cannot grow`);
    return { size, ...extents[i], start: region?.[i] ?? 0, end: region?.[named.length + i] ?? 1 };
  });
}

export const isUnchanged = ({ size, positions, scale, start, end }: Axis): boolean =>
  size === positions && scale === 1 && start === 0 && end === 1;
