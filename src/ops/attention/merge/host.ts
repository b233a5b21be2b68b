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
import { forEachItem, hostOf, launchItems } from "../../../engines/host.js";
import { u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { elementAt, piecesOf, type Row, rowOf } from "../host/rows.js";
import { logSumExpOf } from "../host/softmax.js";
import { hostRows } from "../problem.js";
import {
  addWeighted,
  type MergeProblem,
  type MergeSpec,
  mergeArguments,
  mergeParams,
  mergeSpecOf,
  reciprocalOrZero,
} from "./problem.js";

/** An item is one row. */
const mergeKernel = memoize((spec: MergeSpec, target: HostTarget) => {
  const { precision } = spec;
  const lanes = lanesOf(target, precision);
  const params = { ...mergeParams(spec), perChunk: u32 };
  return hostKernel({ name: "merge_attention", target, precision, params }, (p, chunk) => {
    const pieces = piecesOf(spec.output.size, lanes);
    const accumulator = scratch(precision, pieces.length * lanes);
    forEachItem(chunk, p, (item) => {
      const row = unravel(item, [p.heads, p.queries]);
      const forEachSplit = (body: (splitMax: HostVector, splitSum: HostVector | 1, values: () => Row) => void): void =>
        void loop(p.splits, (split) => {
          for (const [i, { output, logSumExp }] of p.parts.entries()) {
            const statistic = elementAt(logSumExp, row, split.mul(logSumExp.step));
            body(statistic.splat(), spec.parts[i].hasMaxAndSum ? statistic.at(1).splat() : 1, () =>
              rowOf(output, spec.parts[i].output, row, split.mul(output.step)),
            );
          }
        });

      // m = max mᵢ, and l = Σ lᵢ e^(mᵢ − m). A part with a log-sum-exp has mᵢ = Lᵢ and lᵢ = 1.
      const rowMax = new VectorVariable(LOWEST[precision]);
      const rowSum = new VectorVariable(0);
      forEachSplit((splitMax) => rowMax.set(rowMax.atLeast(splitMax)));
      for (const { at } of pieces) accumulator.at(at).store(rowSum);
      forEachSplit((splitMax, splitSum) => rowSum.set(splitMax.sub(rowMax).exp().fma(splitSum, rowSum)));
      // O = Σ (lᵢ e^(mᵢ − m) / l) Oᵢ. These weights add up to one, so no sum overflows on the way.
      const reciprocal = reciprocalOrZero<HostVector>(rowSum);
      forEachSplit((splitMax, splitSum, valuesOf) => {
        const weight = splitMax.sub(rowMax).exp().mul(splitSum).mul(reciprocal);
        const values = valuesOf();
        for (const piece of pieces)
          accumulator.at(piece.at).store(addWeighted(accumulator.at(piece.at).load(), weight, values.load(piece)));
      });

      const output = rowOf(p.output, spec.output, row);
      for (const piece of pieces) output.store(piece, accumulator.at(piece.at).load());
      if (p.logSumExp) elementAt(p.logSumExp, row).store(logSumExpOf(rowMax, rowSum), { count: 1 });
    });
  });
});

export const hostMerge: Algorithm<MergeProblem> = defineAlgorithm("attention/host-merge", "cpu", {
  name: "host-merge",
  plan(problem, planner) {
    const { output, parts, splits } = problem;
    const items = product(output.shape.slice(0, 3));
    const merge = mergeKernel(mergeSpecOf(problem, hostRows), hostOf(planner.hardware).target);
    launchItems(planner, merge, splits * parts.length * output.shape[3], { ...mergeArguments(problem), items });
  },
});
