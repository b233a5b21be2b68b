// The attributes that say where the windows of a convolution or a pooling lie.
import { fail, show } from "../../../core/errors.js";
import { ceilDiv } from "../../../core/integers.js";
import { type Shape, showShape } from "../../../core/shapes.js";
import type { Attributes } from "../../attributes.js";

type Pads = [before: number, after: number][];

export const WINDOW_ATTRIBUTES = ["auto_pad", "dilations", "kernel_shape", "pads", "strides"] as const;
export const CONV_ATTRIBUTES = [...WINDOW_ATTRIBUTES, "group"];

export const autoPadOf = (node: Attributes) =>
  node.has("auto_pad") && node.string("auto_pad") === ""
    ? "NOTSET"
    : node.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"], "NOTSET");

/** The sizes of the spatial axes of `[N, C, ...spatial]`. */
export function spatialOf(shape: Shape): Shape {
  if (shape.length < 3) fail("INVALID_SHAPE", `the input must be [N, C, ...spatial], got ${showShape(shape)}`);
  if (shape.length > 5) fail("UNSUPPORTED", `up to 3 spatial axes are supported, got ${showShape(shape)}`);
  return shape.slice(2);
}

/** An attribute of `length` integers, each at least `least`. Left out or empty, they are all `least`. */
export function listOf(node: Attributes, name: string, length: number, least: number): readonly number[] {
  const list = node.ints(name, []);
  if (list.length === 0) return new Array<number>(length).fill(least);
  if (list.length !== length || list.some((value) => value < least))
    fail("INVALID_FILE", `${name} must be ${length} integers from ${least} on, got ${show(list)}`);
  return list;
}

export function explicitPads(node: Attributes, rank: number): Pads {
  const pads = listOf(node, "pads", 2 * rank, 0);
  return pads.slice(0, rank).map((before, axis) => [before, pads[rank + axis]]);
}

/** Shares `total` cells between the two ends of an axis. */
export function splitPadding(total: number, isOddAfter: boolean): Pads[number] {
  const half = Math.floor(total / 2);
  return isOddAfter ? [half, total - half] : [total - half, half];
}

/** The geometry of windows of `taps` cells, as `conv` and the pools take it. */
export function geometryOf(node: Attributes, sizes: Shape, taps: Shape) {
  const stride = listOf(node, "strides", sizes.length, 1);
  const dilation = listOf(node, "dilations", sizes.length, 1);
  const mode = autoPadOf(node);
  if (mode === "NOTSET") return { stride, dilation, padding: explicitPads(node, sizes.length) };
  const padding = sizes.map((size, axis) => {
    const covered = (ceilDiv(size, stride[axis]) - 1) * stride[axis] + (taps[axis] - 1) * dilation[axis] + 1;
    return splitPadding(mode === "VALID" ? 0 : Math.max(covered - size, 0), mode === "SAME_UPPER");
  });
  return { stride, dilation, padding };
}

/** The spatial sizes of a weight, which `kernel_shape` may repeat. */
export function tapsOf(node: Attributes, input: Shape, weight: Shape): Shape {
  const taps = weight.slice(2);
  if (weight.length !== input.length)
    fail("INVALID_SHAPE", `the input ${showShape(input)} and the weight ${showShape(weight)} must have one rank`);
  const declared = node.ints("kernel_shape", []);
  if (declared.length > 0 && declared.join() !== taps.join())
    fail("INVALID_SHAPE", `kernel_shape is ${show(declared)}, but the weight is ${showShape(weight)}`);
  return taps;
}

/** The options of `conv` that the attributes of a Conv node, or of one like it, stand for. */
export function convGeometryOf(node: Attributes, input: Shape, weight: Shape) {
  return { ...geometryOf(node, spatialOf(input), tapsOf(node, input, weight)), groups: node.int("group", 1) };
}
