// The kernel for a matrix that is K-major: each output is a dot product that a warp reduces.

import { memoize } from "../../../../core/collections.js";
import {
  elementType,
  type Float,
  kernel,
  loop,
  type Pred,
  pred,
  range,
  thread,
  type U32,
  u32,
  Vec,
  variable,
  warp,
} from "../../../../kernel.js";
import { type SkinnySpec, skinnyParams } from "../problem.js";
import { blockShare, operandReader, THREADS } from "./share.js";

interface RowShape {
  readonly vectors: number;
  /** How many lanes share a line: fewer than a warp where lines are short. */
  readonly lanes: number;
  /** How many lines each such group of lanes takes, so that one load of a vector serves several. */
  readonly lines: number;
  /** Elements in one access to the matrix, and to a vector. */
  readonly width: number;
  readonly vectorWidth: number;
  readonly unroll: number;
}

/**
 * A reduce-scatter: adds up each value over a group of lanes, and leaves each lane some totals. At each step a lane
 * keeps half of its values and sends the rest, so n values take about n shuffles, not n log(lanes).
 */
function reduceScatter(values: Float[], lanes: number): { totals: Float[]; first: U32; isOwner: Pred } {
  let totals = values;
  let first = u32.of(0);
  let isOwner = pred.of(1);
  for (let distance = lanes / 2; distance >= 1; distance /= 2) {
    const held = totals;
    const half = totals.length / 2;
    const isUpper = thread.lane.and(distance).ne(0);
    if (held.length === 1) {
      totals = [held[0].add(warp.shuffleXor(held[0], distance))];
      isOwner = isOwner.and(isUpper.not());
      continue;
    }
    totals = range(half).map((i) => {
      const kept = isUpper.select(held[half + i], held[i]);
      const sent = isUpper.select(held[i], held[half + i]);
      return kept.add(warp.shuffleXor(sent, distance));
    });
    first = first.add(isUpper.select(u32.of(half), 0));
  }
  return { totals, first, isOwner };
}

export const rowKernel = memoize((spec: SkinnySpec, shape: RowShape) => {
  const { vectors, lanes, lines, width, vectorWidth, unroll } = shape;
  const real = elementType(spec.precision);
  const name = `gemv_rows_${spec.b.dtype}_x${vectors}`;

  return kernel({ name, threads: THREADS, params: skinnyParams(spec), minBlocks: 1 }, (p) => {
    const share = blockShare(spec, p);
    const a = operandReader(spec.a, p.a, share.batch);
    const b = operandReader(spec.b, p.b, share.matrixBatch);
    const firstLine = share.firstLine.add(thread.index.div(lanes).mul(lines));
    // Lines and vectors past the edge repeat the last one, and their results are dropped.
    const matrixLines = range(lines).map((i) => b.line(firstLine.add(i).min(p.n.sub(1))));
    const vectorLines = range(vectors).map((i) => a.line(u32.of(i).min(p.m.sub(1))));
    const accumulators = range(vectors * lines).map(() => variable(real.of(0)));

    const from = share.firstDepth.add(thread.index.rem(lanes).mul(width));
    const step = lanes * width;
    loop({ from, to: share.endDepth, step: unroll * step }, (start) => {
      // All the loads of the matrix go first, so that they are in flight together.
      const steps = range(unroll).map((i) => {
        const depth = start.add(i * step);
        const mask = i > 0 ? depth.lt(share.endDepth) : undefined;
        const pieces = matrixLines.map((line) => line.load(b.depthOffset(depth), { width, mask }));
        return { depth, mask, pieces };
      });
      for (const { depth, mask, pieces } of steps) {
        const weights = pieces.map((piece) => piece.to(real).lanes);
        for (const [row, vectorLine] of vectorLines.entries()) {
          const offsets = range(width / vectorWidth).map((piece) => a.depthOffset(depth.add(piece * vectorWidth)));
          const x = Vec.concat(offsets.map((at) => vectorLine.load(at, { width: vectorWidth, mask }))).to(real).lanes;
          for (const [line, weight] of weights.entries())
            accumulators[row * lines + line].update((sum) => weight.reduce((total, it, i) => it.fma(x[i], total), sum));
        }
      }
    });

    const sums = accumulators.map((sum) => sum.get());
    const { totals, first, isOwner } = reduceScatter(sums, lanes);
    for (const [i, total] of totals.entries()) {
      const index = first.add(i);
      share.write(isOwner.select(index.div(lines), p.m), firstLine.add(index.rem(lines)), total);
    }
  });
});
