// Which elements share a scale. A tensor is tiled by blocks, and a whole tensor or channel is just a large block.

import { checkAxis, checkInteger } from "../../../core/check.js";
import { fail, show } from "../../../core/errors.js";
import { ceilDiv, product, range } from "../../../core/integers.js";
import { reshapeStrides, type Shape, sameShape, showShape } from "../../../core/shapes.js";
import { checkView, type View } from "../../../runtime/plan/view.js";

export interface Granularity {
  /** One scale for each index along this axis: per channel. */
  readonly axis?: number;
  /** One scale for each run of this many along the last axis, or for each tile of these sizes along the last few. */
  readonly block?: number | readonly number[];
}

export interface Blocks {
  readonly shape: Shape;
  /** Along each axis: the elements in a block, and the number of blocks, of which the last may be short. */
  readonly sizes: readonly number[];
  readonly counts: Shape;
}

export function checkBlocks(shape: Shape, { axis, block }: Granularity, defaultBlock?: number): Blocks {
  if (axis !== undefined && block !== undefined) fail("INVALID_ARGUMENT", "give axis or block, not both");
  const given = axis === undefined ? (block ?? defaultBlock) : undefined;
  if (given === undefined) {
    const kept = axis === undefined ? -1 : checkAxis("axis", axis, shape.length);
    const sizes = shape.map((size, i) => (i === kept ? 1 : size));
    return { shape, sizes, counts: shape.map((size, i) => (i === kept ? size : 1)) };
  }
  const last = [given].flat().map((size) => checkInteger("block", size, 1));
  if (last.length === 0 || last.length > shape.length)
    fail("INVALID_SHAPE", `block is ${show(given)}, and must give one size or more for axes of ${showShape(shape)}`);
  const sizes = [...shape.slice(last.length).fill(1), ...last];
  return {
    shape,
    sizes: sizes.map((size, i) => Math.min(size, shape[i] || 1)),
    counts: shape.map((size, i) => ceilDiv(size, sizes[i])),
  };
}

/** A tensor with a value for each block. Axes of size one may be left out. */
export function checkPerBlock(name: string, value: unknown, counts: Shape, why = "one value per block"): View {
  const view = checkView(name, value);
  const squeezed = (shape: Shape): Shape => shape.filter((size) => size !== 1);
  const fits =
    view.rank === counts.length ? sameShape(view.shape, counts) : sameShape(squeezed(view.shape), squeezed(counts));
  if (!fits) fail("INVALID_SHAPE", `${name} must be ${showShape(counts)}, ${why}, got ${showShape(view.shape)}`);
  return view.restride(counts, reshapeStrides(view, counts) ?? counts.map(() => 0));
}

/**
 * The part of a tensor whose blocks have one size. Its views split each axis in two: the block, and the place in it.
 */
export interface Region {
  /** Cuts a tensor of the whole shape, or one that packs `perElement` values into each element of its last axis. */
  elements(view: View, perElement?: number): View;
  /** Cuts a tensor with a value for each block, or one for all. The axes within a block get a size of one. */
  blocks(view: View): View;
}

interface Span {
  readonly first: number;
  readonly count: number;
  readonly size: number;
}

/** One region for the whole blocks, and one for the short blocks at each ragged edge. */
export function regionsOf({ shape, sizes, counts }: Blocks): Region[] {
  if (product(counts) === 0) return [];
  const choices = range(shape.length).map((axis): Span[] => {
    const size = sizes[axis];
    const rest = shape[axis] % sizes[axis] || 0;
    const whole = { first: 0, count: counts[axis] - Math.sign(rest), size };
    return rest === 0 ? [whole] : [whole, { first: whole.count, count: 1, size: rest }];
  });
  const combinations = choices.reduce<Span[][]>(
    (all, spans) => all.flatMap((it) => spans.map((span) => [...it, span])),
    [[]],
  );
  return combinations.map((spans) => {
    const cut = (view: View, describe: (span: Span, axis: number) => [count: number, size: number, step: number]) => {
      const axes = spans.map(describe);
      return view.restride(
        axes.flatMap((sizesAndStep) => sizesAndStep.slice(0, 2)),
        axes.flatMap(([, , step], axis) => [step * view.strides[axis], view.strides[axis]]),
        axes.reduce((sum, [, , step], axis) => sum + spans[axis].first * step * view.strides[axis], 0),
      );
    };
    return {
      elements: (view, perElement = 1) =>
        cut(view, ({ count, size }, axis) => {
          if (axis < shape.length - 1) return [count, size, sizes[axis]];
          return sizes[axis] === 1 ? [count / perElement, 1, 1] : [count, size / perElement, sizes[axis] / perElement];
        }),
      blocks: (view) => cut(view.broadcast("a scale", counts), ({ count }) => [count, 1, 1]),
    };
  });
}
