// Views share a tensor's memory. They need no plan, so a loop over ever new slices does not fill the plan cache.
import { checkAxis, checkInteger } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { ceilDiv, product } from "../../core/integers.js";
import type { Placed } from "../../core/overlap.js";
import {
  broadcastShapes,
  broadcastStrides,
  checkShape,
  MAX_RANK,
  reshapeStrides,
  type Shape,
  sameShape,
  showShape,
} from "../../core/shapes.js";
import type { Tensor } from "../tensor.js";
import type { Operation } from "./dispatch.js";

function defineView<A extends unknown[]>(name: string, place: (x: Tensor, ...args: A) => Placed): Operation {
  const run = (args: readonly unknown[]): Tensor => (args[0] as Tensor).viewAt(place(...(args as [Tensor, ...A])));
  // A view of a placeholder is a placeholder, so tracing can make the view itself.
  return { name, run, effects: (args) => ({ result: run(args), written: [] }) };
}

export const PERMUTE = defineView("permute", (x, axes: readonly number[]) => {
  const rank = x.shape.length;
  const order =
    Array.isArray(axes) && axes.length === rank
      ? Array.from(axes, (axis, i) => checkAxis(`axes[${i}]`, axis, rank))
      : undefined;
  if (!order || new Set(order).size !== rank)
    fail("INVALID_ARGUMENT", `axes must name each of the ${rank} axes of ${x} once, got ${show(axes)}`);
  return { shape: order.map((axis) => x.shape[axis]), strides: order.map((axis) => x.strides[axis]), offset: x.offset };
});

export const SLICE = defineView("slice", (x, axis: number, start: number, end: number | undefined, step: number) => {
  const along = checkAxis("axis", axis, x.shape.length);
  const size = x.shape[along];
  const position = (name: string, index: number): number =>
    checkInteger(name, index, -size, size) + (index < 0 ? size : 0);
  const from = position("start", start);
  const to = position("end", end ?? size);
  if (from > to) fail("INVALID_ARGUMENT", `start (${start}) must not come after end (${end})`);
  const count = ceilDiv(to - from, checkInteger("step", step, 1, Number.MAX_SAFE_INTEGER));
  return {
    shape: x.shape.with(along, count),
    strides: count > 1 ? x.strides.with(along, step * x.strides[along]) : x.strides,
    offset: x.offset + from * x.strides[along],
  };
});

export const RESHAPE = defineView("reshape", (x, shape: Shape) => {
  const count = product(x.shape);
  const open = Array.isArray(shape) && shape.length <= MAX_RANK ? shape.indexOf(-1) : -1;
  const given = checkShape("shape", open < 0 ? shape : shape.with(open, 1));
  const sizes = open < 0 ? given : given.with(open, Math.floor(count / product(given)));
  if (product(sizes) !== count) fail("INVALID_SHAPE", `the ${count} elements of ${x} do not fill ${showShape(shape)}`);
  const strides =
    reshapeStrides(x, sizes) ??
    fail(
      "INVALID_SHAPE",
      `no view shows ${x} with strides ${showShape(x.strides)} as ${showShape(sizes)}; reshape copy(x, { layout: "contiguous" }) instead`,
    );
  return { shape: sizes, strides, offset: x.offset };
});

export const EXPAND = defineView("expand", (x, shape: Shape) => {
  const keep = (size: number, axis: number): number =>
    size === -1 ? x.shape[axis - shape.length + x.shape.length] : size;
  const sizes = checkShape(
    "shape",
    Array.isArray(shape) && shape.length <= MAX_RANK ? shape.map((size, axis) => keep(size, axis) ?? size) : shape,
  );
  if (!sameShape(broadcastShapes(x.shape, sizes) ?? [-1], sizes))
    fail(
      "INVALID_SHAPE",
      `${x} does not expand to ${showShape(sizes)}: only new leading axes and axes of size 1 can grow`,
    );
  // An axis that stays at size one keeps its stride, which may be all that tells the layout.
  const kept = sizes.map((size, axis) => (size === 1 ? x.strides[axis - sizes.length + x.shape.length] : undefined));
  return {
    shape: sizes,
    strides: broadcastStrides(x, sizes).map((stride, axis) => kept[axis] ?? stride),
    offset: x.offset,
  };
});
