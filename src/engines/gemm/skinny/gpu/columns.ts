// The kernel for a matrix whose lines lie side by side: a thread takes neighbouring lines, and walks along K.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { chunked, memoize } from "../../../../core/collections.js";
import {
  block,
  comment,
  elementType,
  kernel,
  loop,
  range,
  shared,
  thread,
  Vec,
  variable,
  warp,
} from "../../../../kernel.js";
import { type SkinnySpec, skinnyParams } from "../problem.js";
import { blockShare, operandReader, THREADS, WARPS } from "./share.js";

interface ColumnShape {
  readonly vectors: number;
  /** How many threads lie side by side. The others take other depths of the same lines. */
  readonly lanes: number;
  /** Elements in one access to the matrix. */
  readonly width: number;
  readonly unroll: number;
  /** How much of the vectors shared memory holds at a time. */
  readonly cachedDepth: number;
}

/** Loads that a thread has in flight while it fills the cache. */
const FILL_UNROLL = 4;

export const columnKernel = memoize((spec: SkinnySpec, shape: ColumnShape) => {
  const { vectors, lanes, width, unroll, cachedDepth } = shape;
  const real = elementType(spec.precision);
  const groups = THREADS / lanes;
  const fillers = THREADS / vectors;
  const name = `gemv_columns_${spec.b.dtype}_x${vectors}`;

  return kernel({ name, threads: THREADS, params: skinnyParams(spec), minBlocks: 1 }, (p) => {
    const share = blockShare(spec, p);
    const a = operandReader(spec.a, p.a, share.batch);
    const b = operandReader(spec.b, p.b, share.matrixBatch);
    // Lines and vectors past the edge repeat the last ones, and their results are dropped.
    const ownLines = b.line(share.firstLine.add(thread.index.rem(lanes).mul(width)).min(p.n.sub(width)));
    const ownVector = a.line(thread.index.rem(vectors).min(p.m.sub(1)));
    const cache = shared(real, cachedDepth * vectors);
    const accumulators = range(vectors * width).map(() => variable(real.of(0)));

    loop({ from: share.firstDepth, to: share.endDepth, step: cachedDepth }, (top) => {
      const count = share.endDepth.sub(top).min(cachedDepth);
      comment("Cache the vectors, depth by depth.");
      loop({ from: thread.index.div(vectors), to: count, step: FILL_UNROLL * fillers }, (start) => {
        const held = range(FILL_UNROLL).map((i) => {
          const depth = start.add(i * fillers);
          const mask = depth.lt(count);
          return { mask, value: ownVector.load(a.depthOffset(top.add(depth)), { mask }) };
        });
        const slot = cache.at(start.mul(vectors).add(thread.index.rem(vectors)));
        for (const [i, { mask, value }] of held.entries()) slot.store(i * THREADS, value.to(real), { mask });
      });
      block.sync();

      comment("Stream the matrix past them.");
      loop({ from: thread.index.div(lanes), to: count, step: unroll * groups }, (start) => {
        const steps = range(unroll).map((i) => {
          const depth = start.add(i * groups);
          const mask = i > 0 ? depth.lt(count) : undefined;
          return { mask, piece: ownLines.load(b.depthOffset(top.add(depth)), { width, mask }) };
        });
        const cached = cache.at(start.mul(vectors));
        for (const [i, { mask, piece }] of steps.entries()) {
          const x = cached.load(i * groups * vectors, { width: vectors, mask }).lanes;
          const weights = piece.to(real).lanes;
          for (const [j, sum] of accumulators.entries())
            sum.update((total) => weights[j % width].fma(x[Math.floor(j / width)], total));
        }
      });
      block.sync();
    });

    // The threads that took the same lines add up their sums: by shuffles in a warp, and then through shared memory.
    const totals = accumulators.map((sum) => sum.get());
    for (const i of totals.keys())
      for (let distance = lanes; distance < WARP_SIZE; distance *= 2)
        totals[i] = totals[i].add(warp.shuffleXor(totals[i], distance));
    const lines = lanes * width;
    const perWarp = vectors * lines;
    const ofWarps = shared(real, WARPS * perWarp);
    const own = ofWarps.at(thread.warp.mul(perWarp).add(thread.lane.mul(width)));
    for (const [row, values] of chunked(totals, width).entries())
      own.store(row * lines, Vec.of(values), { mask: thread.lane.lt(lanes) });
    block.sync();
    loop({ from: thread.index, to: perWarp, step: THREADS }, (index) => {
      const total = Vec.of(range(WARPS).map((i) => ofWarps.at(index).load(i * perWarp))).sum();
      share.write(index.div(lines), share.firstLine.add(index.rem(lines)), total);
    });
  });
});
