// Moves elements without changing them: on the host if it knows them, and else with a view wherever one will do.
import { checkAxis } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { checkShape, denseStrides, MAX_RANK, type Shape, sameShape, showShape } from "../../../core/shapes.js";
import { reshape } from "../../../ops/composite.js";
import { concat } from "../../../ops/shaping/concat.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Call } from "../../call.js";
import { Operand } from "../../operand.js";
import { arange } from "./arange.js";
import { broadcastReader, fitsHost, isOnHost, offsetOf, tabulate } from "./host.js";
import { commonType } from "./inputs.js";

/** `shape` holds as many elements as `x`. */
export function reshaped(call: Call, x: Operand, shape: Shape): Operand {
  if (sameShape(x.shape, shape)) return x;
  if (isOnHost(x)) return tabulate(call, x.type, shape, (i) => x.values[i]);
  return Operand.of(reshape(x.tensor, shape), x.type);
}

/** `order` names each axis once. */
export function permuted(call: Call, x: Operand, order: readonly number[]): Operand {
  if (order.every((axis, i) => axis === i)) return x;
  if (!isOnHost(x)) return Operand.of(x.tensor.permute(order), x.type);
  const strides = denseStrides(x.shape);
  const view = { shape: order.map((axis) => x.shape[axis]), strides: order.map((axis) => strides[axis]) };
  return tabulate(call, x.type, view.shape, (i) => x.values[offsetOf(view, i)]);
}

/** `x` broadcasts to `shape`. */
export function expanded(call: Call, x: Operand, shape: Shape): Operand {
  if (sameShape(x.shape, checkShape("the shape", shape))) return x;
  // Only a list of sizes or pads stays on the host. A mask is a tensor at every length, and so takes the same kernels.
  const isList = x.type === "i64" && shape.length === 1 && shape[0] <= 2 * MAX_RANK;
  if (isOnHost(x) && (isList || product(shape) === x.count))
    return tabulate(call, x.type, shape, broadcastReader(x, shape));
  return Operand.of(x.tensor.expand(shape), x.type);
}

/** `count` slices along an axis, of which the i-th is the slice of `x` at `placeOf(i)`. */
export function taken(call: Call, x: Operand, axis: number, count: number, placeOf: (i: number) => number): Operand {
  const shape = x.shape.with(axis, count);
  if (!isOnHost(x) || !fitsHost(shape))
    return Operand.of(gather(x.tensor, tabulate(call, "i32", [count], placeOf).tensor, { axis }), x.type);
  const inner = product(shape.slice(axis + 1));
  return tabulate(call, x.type, shape, (i) => {
    const slice = Math.floor(i / inner);
    const outer = Math.floor(slice / count);
    return x.values[(outer * x.shape[axis] + placeOf(slice % count)) * inner + (i % inner)];
  });
}

/** `count` slices along an axis, all of which lie within it. */
export function sliced(call: Call, x: Operand, axis: number, start: number, count: number, step = 1): Operand {
  // No view walks backward.
  const isBackward = step < 0 && count > 1 && x.count > 0;
  if (count === x.shape[axis] && !isBackward) return x;
  if (isOnHost(x)) return taken(call, x, axis, count, (i) => start + i * step);
  if (isBackward) return Operand.of(gather(x.tensor, arange(call, "i32", count, start, step).tensor, { axis }), x.type);
  const isDegenerate = count === 0 || x.count === 0;
  const first = isDegenerate ? 0 : start;
  const stride = isDegenerate || count === 1 ? 1 : step;
  return Operand.of(x.tensor.slice(axis, first, first + (count - 1) * stride + 1, stride), x.type);
}

export function flipped(call: Call, x: Operand, axis: number): Operand {
  return sliced(call, x, axis, x.shape[axis] - 1, x.shape[axis], -1);
}

/** A negative axis counts from the end. */
export function joined(call: Call, all: readonly Operand[], givenAxis: number): Operand {
  for (const part of all) commonType(all[0], part);
  // Exporters start some lists with an empty tensor of any shape.
  const filled = all.filter(({ count }) => count > 0);
  const parts = filled.length > 0 ? filled : all;
  const [first] = parts;
  const axis = checkAxis("axis", givenAxis, first.rank);
  const misfit = parts.find(
    ({ shape }) => shape.length !== first.rank || shape.some((size, i) => i !== axis && size !== first.shape[i]),
  );
  if (misfit)
    fail("INVALID_SHAPE", `${showShape(misfit.shape)} cannot join ${showShape(first.shape)} along axis ${axis}`);
  if (parts.length === 1) return first;
  const length = parts.reduce((sum, { shape }) => sum + shape[axis], 0);
  const shape = first.shape.with(axis, length);
  if (!parts.every(isOnHost) || !fitsHost(shape)) {
    const tensors = parts.map(({ tensor }) => tensor);
    return Operand.of(concat(tensors, { axis }), first.type);
  }
  const rows = filled.length > 0 ? product(shape.slice(0, axis)) : 0;
  const elements: (number | bigint)[] = [];
  for (let row = 0; row < rows; row++)
    for (const { values } of parts) {
      const width = values.length / rows;
      for (let i = 0; i < width; i++) elements.push(values[row * width + i]);
    }
  return tabulate(call, first.type, shape, (i) => elements[i]);
}

/** A list, turned to lie along one axis of `rank`. */
export function along(call: Call, list: Operand, axis: number, rank: number): Operand {
  const shape = range(rank).map((i) => (i === axis ? list.count : 1));
  return reshaped(call, list, shape);
}
