import type { View } from "../runtime/plan/view.js";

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
