// Routing on the CPU. Each lane takes one token, so finding a token's best expert needs no reduction across lanes.

import {
  type HostInt,
  type HostTarget,
  type HostVector,
  HostWords,
  hostKernel,
  lanesOf,
  loop,
  scratch,
  unravel,
  VectorVariable,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import type { DType, Precision } from "../../core/dtypes.js";
import { ceilDiv } from "../../core/integers.js";
import { dot } from "../../engines/axes.js";
import { forEachItem, hostOf, share } from "../../engines/host.js";
import type { RowsSpec } from "../../engines/row-reader.js";
import { precisionOfAll } from "../../engines/views.js";
import { elementType, output, u32 } from "../../kernel.js";
import type { Planner } from "../../runtime/operator/index.js";
import { type describeRoutes, routeParams } from "./route-problem.js";

interface Variant {
  readonly spec: RowsSpec;
  readonly weightDType: DType;
  readonly precision: Precision;
  readonly normalize: boolean;
}

const routeKernel = memoize(({ spec, weightDType, precision, normalize }: Variant, target: HostTarget) => {
  const params = {
    ...routeParams(spec, weightDType),
    /** For each chunk, a vector of sort keys for each expert, and then a vector of logits for each rank. */
    staging: output(elementType(precision)),
    /** The size of the innermost axis of tokens, which the lanes run along. */
    width: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "routeTopK", target, precision, params }, (p, chunk) => {
    const lanes = lanesOf(target, precision);
    const keys = p.staging.at(chunk.mul(p.length.add(p.k)).mul(lanes));
    const chosen = keys.at(p.length.mul(lanes));
    const ids = scratch("i32", lanes);
    // An expert that has been chosen gets the lowest key, and a NaN the highest.
    const lowestKey = HostWords.of(-(2n ** (precision === "f32" ? 31n : 63n)));
    const lowest = scratch(precision, lanes);
    lowest.store(lowestKey.vector);
    /** Turns the bits of floats into signed integers that sort as the floats do, with both zeros equal, and back. */
    const flipNegatives = (bits: HostWords): HostVector => bits.lt(0).select(lowestKey.sub(bits), bits).vector;

    forEachItem(chunk, p, (item) => {
      const place = unravel(item, p.sizes.length > 0 ? p.sizes.with(-1, p.width.ceilDiv(lanes)) : []);
      const first = place.with(-1, lastOf(place).mul(lanes));
      const count = p.width.sub(lastOf(first)).min(lanes);
      const logits = p.x.at(dot(first, p.strides));
      const experts = p.experts.at(dot(first, p.otherStrides[0]));
      const weights = p.weights.at(dot(first, p.otherStrides[1]));

      const logitOf = (expert: HostInt) => logits.at(expert.mul(p.step)).load({ count, stride: lastOf(p.strides) });
      loop(p.length, (expert) => {
        const logit = logitOf(expert);
        const key = logit.eq(logit).select(flipNegatives(new HostWords(logit)), lowestKey.not().vector);
        keys.at(expert.mul(lanes)).store(key);
      });

      loop(p.k, (rank) => {
        const cells = [lowestKey.vector, 0, 0].map((start) => new VectorVariable(start));
        const [best, bestId, id] = cells.map((cell) => new HostWords(cell));
        loop({ to: p.length.mul(lanes), step: lanes }, (at) => {
          const key = new HostWords(keys.at(at).load());
          const next = [best.max(key), best.lt(key).select(id, bestId), id.add(1)];
          for (const [i, cell] of cells.entries()) cell.set(next[i].vector);
        });
        chosen.at(rank.mul(lanes)).store(flipNegatives(best));
        ids.storeWords(bestId);
        const row = experts.at(rank.mul(p.steps[0]));
        loop(count, (lane) => {
          const expert = ids.at(lane).loadInt();
          row.at(lane.mul(lastOf(p.otherStrides[0]))).storeInt(expert);
          keys.at(expert.mul(lanes).add(lane)).copyFrom(lowest);
        });
      });

      // As in softmax, a row of nothing but −∞ gives zeros.
      const rowMax = chosen.load();
      const shift = rowMax.eq(-Infinity).select(0, rowMax);
      const rowSum = new VectorVariable(0);
      loop(p.k, (rank) => {
        const slot = chosen.at(rank.mul(lanes));
        const power = slot.load().sub(shift).exp();
        slot.store(power);
        if (normalize) rowSum.set(rowSum.add(power));
      });
      if (!normalize) loop(p.length, (expert) => rowSum.set(rowSum.add(logitOf(expert).sub(shift).exp())));
      loop(p.k, (rank) => {
        const weight = chosen.at(rank.mul(lanes)).load().div(rowSum.atLeast(1));
        weights.at(rank.mul(p.steps[1])).store(weight, { count, stride: lastOf(p.otherStrides[1]) });
      });
    });
  });
});

export function planHostRoutes(
  planner: Planner,
  { spec, args }: ReturnType<typeof describeRoutes>,
  normalize: boolean,
): void {
  const { x: logits, weights, k } = args;
  if (args.items === 0) return;
  const { target } = hostOf(planner.hardware);
  const precision = precisionOfAll([logits, weights]);
  const lanes = lanesOf(target, precision);
  const width = args.sizes.at(-1) ?? args.items;
  const items = (args.items / width) * ceilDiv(width, lanes);
  const { chunks, perChunk } = share(planner.hardware, items, lanes * args.length * (k + 4));
  const chosen = routeKernel({ spec, weightDType: weights.dtype, precision, normalize }, target);
  planner.reusingScratch(() => {
    const staging = planner.scratch({ shape: [chunks, args.length + k, lanes], dtype: precision });
    planner.launchHost(chosen, chunks, { ...args, staging, width, items, perChunk });
  });
}
