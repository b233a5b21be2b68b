// Split-K's second launch, which adds up the partial results and applies the epilogue. Unlike atomics it adds in a
// fixed order, so every run gives the same bits.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { memoize } from "../../../core/collections.js";
import type { Precision } from "../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../../core/integers.js";
import {
  block,
  divisor,
  elementType,
  input,
  kernel,
  loop,
  range,
  thread,
  u32,
  u64,
  unravel,
  Vec,
  variable,
  warp,
} from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { GemmProblem } from "../problem.js";
import { type ResultSpec, resultArguments, resultParams, resultSpec } from "../result.js";
import { columnWriter } from "./writer.js";

const THREADS = 128;
/** Loads that a thread has in flight. */
const UNROLL = 8;

/** `lanes` threads share one sum. */
const reduceKernel = memoize((spec: ResultSpec, precision: Precision, lanes: number) => {
  const real = elementType(precision);
  const result = resultParams(spec, precision);
  const params = { partials: input(real), result, m: divisor, n: u32, tiles: divisor, slices: u32 };
  return kernel({ name: `split_k_reduce_${precision}`, threads: THREADS, params }, (p) => {
    const [batch, row, tile] = unravel(block.x, [p.m, p.tiles]);
    const m = p.m.value;
    const n = p.n;
    const line = tile.mul(THREADS / lanes).add(thread.index.div(lanes));
    const lane = thread.index.rem(lanes);
    const sum = variable(real.of(0));
    loop({ from: lane, to: p.slices, step: UNROLL * lanes }, (start) => {
      const parts = range(UNROLL).map((i) => {
        const slice = start.add(i * lanes);
        const rowOfAll = batch.mul(p.slices).add(slice).mul(m).add(row);
        return p.partials.at(line).load(rowOfAll.to(u64).mul(n.to(u64)), { mask: slice.lt(p.slices).and(line.lt(n)) });
      });
      sum.update((total) => total.add(Vec.of(parts).sum()));
    });
    const write = columnWriter(p.result, { spec, real, width: 1, batch, m, n }, line);
    write(lane.eq(0).select(row, m), Vec.of([warp.sum(sum.get(), lanes)]));
  });
});

export function planSplitKReduce(problem: GemmProblem, partials: View, planner: Planner): void {
  const { result, precision, batches, m, n } = problem;
  const slices = partials.shape[0] / batches;
  const lanes = clamp(ceilPowerOfTwo(slices / UNROLL), 1, WARP_SIZE);
  const tiles = ceilDiv(n, THREADS / lanes);
  const args = { partials, result: resultArguments(result), m, n, tiles, slices };
  planner.launch(reduceKernel(resultSpec(result), precision, lanes), batches * m * tiles, args);
}
