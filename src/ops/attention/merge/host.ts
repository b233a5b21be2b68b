import {
  type HostTarget,
  type HostVector,
  hostKernel,
  lanesOf,
  loop,
  scratch,
  unravel,
  VectorVariable,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { product } from "../../../core/integers.js";
import { forEachItem, hostObstacleFor, hostOf, hostStreamingCost, share } from "../../../engines/host.js";
import { bytesOf } from "../../../engines/views.js";
import { u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { logSumExpOf } from "../host/math.js";
import { elementAt, piecesOf, type Row, rowOf } from "../host/rows.js";
import { hostRows } from "../problem.js";
import {
  addWeighted,
  type MergeProblem,
  type MergeSpec,
  mergeArguments,
  mergeParams,
  mergeSpecOf,
  reciprocalOrZero,
  viewsOf,
} from "./problem.js";

/** An item is one row. */
const mergeKernel = memoize((spec: MergeSpec, target: HostTarget) => {
  const { precision } = spec;
  const lanes = lanesOf(target, precision);
  const params = { ...mergeParams(spec), perChunk: u32 };
  return hostKernel({ name: "merge_attention", target, precision, params }, (p, chunk) => {
    const pieces = piecesOf(spec.output.size, lanes);
    const sums = scratch(precision, pieces.length * lanes);
    forEachItem(chunk, p, (item) => {
      const row = unravel(item, [p.heads, p.queries]);
      const forEachLayer = (body: (level: HostVector, share: HostVector | 1, values: () => Row) => void): void =>
        void loop(p.depth, (layer) => {
          for (const [i, { output, logSumExp }] of p.parts.entries()) {
            const statistic = elementAt(logSumExp, row, layer.mul(logSumExp.step));
            body(statistic.splat(), spec.parts[i].isPaired ? statistic.at(1).splat() : 1, () =>
              rowOf(output, spec.parts[i].output, row, layer.mul(output.step)),
            );
          }
        });

      const peak = new VectorVariable(LOWEST[precision]);
      const total = new VectorVariable(0);
      forEachLayer((level) => peak.set(peak.atLeast(level)));
      for (const { at } of pieces) sums.at(at).store(total);
      forEachLayer((level, share) => total.set(level.sub(peak).exp().fma(share, total)));
      // With weights that add up to one, no sum overflows on the way.
      const reciprocal = reciprocalOrZero<HostVector>(total);
      forEachLayer((level, share, valuesOf) => {
        const weight = level.sub(peak).exp().mul(share).mul(reciprocal);
        const values = valuesOf();
        for (const piece of pieces)
          sums.at(piece.at).store(addWeighted(sums.at(piece.at).load(), weight, values.load(piece)));
      });

      const output = rowOf(p.output, spec.output, row);
      for (const piece of pieces) output.store(piece, sums.at(piece.at).load());
      if (p.logSumExp) elementAt(p.logSumExp, row).store(logSumExpOf(peak, total), { count: 1 });
    });
  });
});

export const hostMerge: Algorithm<MergeProblem> = defineAlgorithm("attention/host-merge", "cpu", {
  name: "host-merge",
  obstacle: (problem, hardware) => hostObstacleFor(hardware, viewsOf(problem)),
  cost: (problem, hardware) => hostStreamingCost(hardware, problem.depth * bytesOf(viewsOf(problem))),
  plan(problem, planner) {
    const { output, parts, depth } = problem;
    const items = product(output.shape.slice(0, 3));
    const { chunks, perChunk } = share(planner.hardware, items, depth * parts.length * output.shape[3]);
    const merge = mergeKernel(mergeSpecOf(problem, hostRows), hostOf(planner.hardware).target);
    planner.launchHost(merge, chunks, { ...mergeArguments(problem), items, perChunk });
  },
});
