// Top-k routing: the k experts with the largest logits for each token, and the softmax of those logits.

import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize } from "../../core/collections.js";
import { type DType, precisionOf } from "../../core/dtypes.js";
import { ceilDiv } from "../../core/integers.js";
import { itemAndRank, offsetOf } from "../../engines/gpu.js";
import { RowReader, type RowsSpec, threadsFor } from "../../engines/row-reader.js";
import { firstOfBest, sortKey } from "../../engines/top-k.js";
import { elementType, type Float, kernel, loop, type U32, u32, unravel, variable, warp, when } from "../../kernel.js";
import type { Planner, View } from "../../runtime/operator/index.js";
import { planHostRoutes } from "./route-host.js";
import { describeRoutes, routeParams } from "./route-problem.js";

const THREADS = 128;

/** Part of a warp takes one token. Each round finds the best expert among those that rank behind the last round's. */
const routeKernel = memoize((spec: RowsSpec, weightDType: DType, team: number, normalize: boolean) => {
  const params = routeParams(spec, weightDType);
  const real = elementType([spec.dtype, weightDType].includes("f64") ? "f64" : "f32");
  return kernel({ name: "routeTopK", threads: THREADS, params }, (p) => {
    const [token, lane] = itemAndRank(team, THREADS);
    // Threads past the last token stay, with nothing to read, since the reductions need whole warps.
    const inside = token.lt(p.items);
    const coordinates = unravel(token, p.sizes);
    const logits = p.x.at(offsetOf(coordinates, p.strides));
    const writes = inside.and(lane.eq(0));
    const reader = new RowReader(logits, spec.isContiguous ? 1 : p.step, elementType(precisionOf(spec.dtype)), 1);
    const placeOf = (result: number, rank: U32) =>
      offsetOf([...coordinates, rank], [...p.otherStrides[result], p.steps[result]]);

    const lastKey = variable(sortKey(elementType(precisionOf(spec.dtype)).of(Number.NaN), "highest"));
    const firstTie = variable(u32.of(0));
    loop(p.k, (rank) => {
      const below = lastKey.get();
      const from = firstTie.get();
      const { key, index } = firstOfBest(
        reader,
        { lane, team, length: inside.select(p.length, 0) },
        (value, combine) => warp.reduce(value, combine, team),
        (own, at) => own.lt(below).or(own.eq(below).and(at.ge(from))),
      );
      lastKey.set(key);
      firstTie.set(index.add(1));
      p.experts.store(placeOf(0, rank), index, { mask: writes });
    });

    when(writes, () => {
      const logitOf = (expert: U32): Float => logits.load(offsetOf([expert], [p.step])).to(real);
      const logitAt = (rank: U32): Float => logitOf(p.experts.load(placeOf(0, rank)));
      // As in softmax, a row of nothing but −∞ gives zeros.
      const rowMax = logitAt(u32.of(0));
      const shift = rowMax.eq(-Infinity).select(real.of(0), rowMax);
      const rowSum = variable(real.of(0));
      loop(normalize ? p.k : p.length, (i) =>
        rowSum.update((sum) => sum.add((normalize ? logitAt(i) : logitOf(i)).sub(shift).exp())),
      );
      loop(p.k, (rank) => {
        const weight = logitAt(rank).sub(shift).exp().quickDiv(rowSum.get().atLeast(1));
        p.weights.store(placeOf(1, rank), weight.to(p.weights.type));
      });
    });
  });
});

export function planRoutes(planner: Planner, logits: View, experts: View, weights: View, normalize: boolean): void {
  const routes = describeRoutes(logits, experts, weights);
  const { spec, args } = routes;
  const team = threadsFor(args.length, 1, WARP_SIZE);
  planner.algorithm = "selection";
  if (planner.hardware.host) planHostRoutes(planner, routes, normalize);
  else planner.launch(routeKernel(spec, weights.dtype, team, normalize), ceilDiv(args.items * team, THREADS), args);
  planner.algorithm = "";
}
