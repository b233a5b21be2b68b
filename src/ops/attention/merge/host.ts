import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { product } from "../../../core/integers.js";
import {
  type HostInt,
  type HostTarget,
  type HostVector,
  hostKernel,
  lanesOf,
  loop,
  scratch,
  unravel,
  VectorVariable,
} from "../../../host/index.js";
import { u32 } from "../../../kernel.js";
import type { Algorithm } from "../../../runtime/algorithm.js";
import { forEachItem, hostObstacleFor, hostOf, hostStreamingCost, share } from "../../engines/host.js";
import { bytesOf } from "../../engines/views.js";
import { logSumExpOf } from "../host/math.js";
import { elementAt, piecesOf, rowOf } from "../host/rows.js";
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
      const forEachLayer = (body: (logSumExp: HostVector, part: number, layer: HostInt) => void): void =>
        void loop(p.depth, (layer) => {
          for (const [i, { logSumExp }] of p.parts.entries())
            body(elementAt(logSumExp, row, layer.mul(logSumExp.step)).splat(), i, layer);
        });

      const [peak, total] = [new VectorVariable(LOWEST[precision]), new VectorVariable(0)];
      forEachLayer((logSumExp) => peak.set(peak.atLeast(logSumExp)));
      for (const { at } of pieces) sums.at(at).store(total);
      forEachLayer((logSumExp, part, layer) => {
        const { output, logSumExp: pairs } = p.parts[part];
        const sum = spec.parts[part].isPaired ? elementAt(pairs, row, layer.mul(pairs.step).add(1)).splat() : 1;
        const weight = logSumExp.sub(peak).exp().mul(sum);
        const values = rowOf(output, spec.parts[part].output, row, layer.mul(output.step));
        total.set(total.add(weight));
        for (const piece of pieces)
          sums.at(piece.at).store(addWeighted(sums.at(piece.at).load(), weight, values.load(piece)));
      });

      const [factor, output] = [reciprocalOrZero<HostVector>(total), rowOf(p.output, spec.output, row)];
      for (const piece of pieces) output.store(piece, sums.at(piece.at).load().mul(factor));
      if (p.logSumExp) elementAt(p.logSumExp, row).store(logSumExpOf(peak, total), { count: 1 });
    });
  });
});

export const hostMerge: Algorithm<MergeProblem> = {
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
};
