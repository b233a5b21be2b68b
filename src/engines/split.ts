// Ways to cut views up and to reshape them.
import { range } from "../core/integers.js";
import { jointAxes, type Shape } from "../core/shapes.js";
import type { View } from "../runtime/plan/view.js";
import { inMemoryOrder } from "./axes.js";

/** Kernels count their work items in 32 bits. */
const MAX_ITEMS = 2 ** 30;
/** Cuts fall on multiples of this where they can, which keeps the parts aligned. */
const CUT = 1024;

/** Cuts views of one shape along some of their axes, into parts that each have few enough elements. */
export function splitLarge(views: readonly View[], axes: readonly number[]): (readonly View[])[] {
  const { shape, strides } = views[0];
  const cuttable = axes.filter((axis) => shape[axis] > 1);
  if (views[0].count <= MAX_ITEMS || cuttable.length === 0) return [views];
  const axis = cuttable.reduce((a, b) => (strides[b] > strides[a] ? b : a));
  const half = Math.floor(shape[axis] / 2);
  const middle = half > CUT ? half - (half % CUT) : half;
  return [
    [0, middle],
    [middle, shape[axis]],
  ].flatMap(([from, to]) =>
    splitLarge(
      views.map((view) => view.slice(axis, from, to)),
      axes,
    ),
  );
}

/** Broadcasts views to the first, and gives them in parts, as rows along `axis`. `rows` are the other axes, joined. */
export function splitIntoRows(tensors: readonly View[], axis: number) {
  const { shape, rank } = tensors[0];
  const whole = tensors.map((view) => view.broadcast("an input", shape));
  return splitLarge(whole, range(rank).toSpliced(axis, 1)).map((views) => {
    const axes = jointAxes(views[0].shape, views);
    return { views, rows: inMemoryOrder(axes.toSpliced(axis, 1), views.length), along: axes[axis] };
  });
}

/** Shows one axis as two: `parts` equal parts, and the elements of each. */
export function splitAxis(view: View, axis: number, parts: number): View {
  const size = view.shape[axis] / Math.max(parts, 1);
  return view.restride(
    view.shape.toSpliced(axis, 1, parts, size),
    view.strides.toSpliced(axis, 0, size * view.strides[axis]),
  );
}

/** One index of the first axis. */
export function pick(view: View, index: number): View {
  return view.restride(view.shape.slice(1), view.strides.slice(1), index * view.strides[0]);
}

/** Lays a vector along `axis` of `shape`, and repeats it over the other axes. */
export function repeatAround(vector: View, axis: number, shape: Shape): View {
  const strides = shape.map((_, i) => (i === axis ? vector.strides[0] : 0));
  return vector.restride(shape, strides);
}
