// Shapes and strides, both counted in elements.
import { checkChoice } from "./check.js";
import { fail, show } from "./errors.js";
import { product, range } from "./integers.js";

export type Shape = readonly number[];
export type Layout = "contiguous" | "channels-last";

export interface Strided {
  readonly shape: Shape;
  readonly strides: readonly number[];
}

export const MAX_RANK = 8;
export const MAX_ELEMENTS = 2 ** 48;

export function showShape(shape: Shape): string {
  return `[${shape.join(", ")}]`;
}

export function checkShape(name: string, shape: unknown): Shape {
  if (Array.isArray(shape) && shape.length > MAX_RANK)
    fail("INVALID_SHAPE", `${name} has ${shape.length} axes; the limit is ${MAX_RANK}`);
  if (!Array.isArray(shape) || ![...shape].every((size) => Number.isSafeInteger(size) && size >= 0)) {
    fail("INVALID_SHAPE", `${name} must be an array of non-negative integers, got ${show(shape)}`);
  }
  if (product(shape.filter((size) => size > 0)) > MAX_ELEMENTS) {
    fail("OUT_OF_MEMORY", `${name} ${showShape(shape)} has more than 2^48 elements`);
  }
  return [...shape];
}

export function checkLayout(layout: unknown, shape: Shape): Layout {
  const checked = checkChoice("layout", layout, ["contiguous", "channels-last"]);
  if (checked === "channels-last" && shape.length < 3) {
    fail("INVALID_SHAPE", `layout "channels-last" needs a shape [N, C, ...spatial], got ${showShape(shape)}`);
  }
  return checked;
}

export function sameShape(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((size, axis) => size === b[axis]);
}

/** The axes of a layout, outermost first. */
export function axisOrder(rank: number, layout: Layout): number[] {
  const axes = range(rank);
  return layout === "channels-last" ? [0, ...axes.slice(2), 1] : axes;
}

export function denseStrides(shape: Shape, layout: Layout = "contiguous"): number[] {
  const strides = new Array<number>(shape.length);
  let stride = 1;
  for (const axis of axisOrder(shape.length, layout).reverse()) {
    strides[axis] = stride;
    stride *= Math.max(shape[axis], 1);
  }
  return strides;
}

/** Whether the elements fill a gapless run of memory in the order of `layout`. */
export function isDense({ shape, strides }: Strided, layout: Layout = "contiguous"): boolean {
  const dense = denseStrides(shape, layout);
  return shape.includes(0) || shape.every((size, axis) => size === 1 || strides[axis] === dense[axis]);
}

/** Channels-last if the channels are the innermost axis. This holds for slices of such a tensor too. */
export function layoutOf({ shape, strides }: Strided): Layout {
  if (shape.length < 3 || strides[1] !== 1) return "contiguous";
  // With one channel both layouts have the same bytes, and only the channels' stride of one tells them apart.
  const isInnermost = shape[1] === 1 ? product(shape.slice(2)) > 1 : strides.slice(2).every((stride) => stride > 1);
  return isInnermost ? "channels-last" : "contiguous";
}

/** How many elements lie from the first to the last, both included. */
export function spanOf({ shape, strides }: Strided): number {
  return shape.includes(0) ? 0 : shape.reduce((span, size, axis) => span + (size - 1) * strides[axis], 1);
}

export function broadcastShapes(a: Shape, b: Shape): Shape | undefined {
  const rank = Math.max(a.length, b.length);
  const pairs = range(rank).map((axis) => [a[axis - rank + a.length] ?? 1, b[axis - rank + b.length] ?? 1]);
  if (pairs.some(([x, y]) => x !== y && x !== 1 && y !== 1)) return undefined;
  return pairs.map(([x, y]) => (x === 1 ? y : x));
}

/** The strides that show `view` in the larger `shape`: zero along each repeated axis. */
export function broadcastStrides(view: Strided, shape: Shape): number[] {
  const added = shape.length - view.shape.length;
  return shape.map((_, axis) => (axis < added || view.shape[axis - added] === 1 ? 0 : view.strides[axis - added]));
}

/** An axis that several tensors share, with each one's stride along it. */
export interface JointAxis {
  readonly size: number;
  readonly strides: readonly number[];
}

/** Drops axes of size one, and joins neighbours that every tensor steps through evenly. */
export function coalesce(axes: readonly JointAxis[]): JointAxis[] {
  const joined: JointAxis[] = [];
  for (const axis of axes.filter(({ size }) => size !== 1)) {
    const outer = joined.at(-1);
    if (outer?.strides.every((stride, tensor) => stride === axis.strides[tensor] * axis.size)) {
      joined[joined.length - 1] = { size: outer.size * axis.size, strides: axis.strides };
    } else joined.push(axis);
  }
  return joined;
}

/** The axes of `shape`, with the strides of each view broadcast to it. */
export function jointAxes(shape: Shape, views: readonly Strided[]): JointAxis[] {
  const strides = views.map((view) => broadcastStrides(view, shape));
  return shape.map((size, axis) => ({ size, strides: strides.map((of) => of[axis]) }));
}

/** The strides that show the same elements in `shape`, if any do. */
export function reshapeStrides(view: Strided, shape: Shape): number[] | undefined {
  if (shape.includes(0)) return denseStrides(shape);
  const runs = coalesce(jointAxes(view.shape, [view]));
  const strides = new Array<number>(shape.length);
  let left = 1;
  let stride = 1;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    const run = left === 1 && shape[axis] > 1 ? runs.pop() : undefined;
    if (run) {
      left = run.size;
      stride = run.strides[0];
    }
    if (left % shape[axis] !== 0) return undefined;
    strides[axis] = stride;
    left /= shape[axis];
    stride *= shape[axis];
  }
  return strides;
}
