// The rank engine numbers the assignments to each expert in order, for dropping them or for sorting tokens by them.
// An assignment's rank is the number of earlier ones to the same expert.

import { type HostTarget, hostKernel } from "../../compiler/host/index.js";
import { checkInteger } from "../../core/check.js";
import { memoize } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { sameShape, showShape } from "../../core/shapes.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { narrowTarget } from "../host.js";
import { checkIndices } from "../indices.js";
import { planGpuRanks } from "./gpu.js";
import { hostRankParams, rankInOrder } from "./host.js";
import { describeRanking, type RankSpec } from "./problem.js";

const hostCountKernel = memoize((spec: RankSpec, target: HostTarget) =>
  hostKernel({ name: "countAssignments", target, precision: "f32", params: hostRankParams(spec) }, (p) =>
    rankInOrder(p, spec),
  ),
);

/** Fills `counts` with the number of assignments to each expert. */
export function planCounts(planner: Planner, assignments: View, counts: View): void {
  const ranking = { assignments, counts, capacity: 0, marks: assignments };
  if (planner.hardware.host) {
    const { spec, args } = describeRanking(planner, ranking);
    planner.launchHost(hostCountKernel(spec, narrowTarget(planner.hardware)), 1, args);
  } else planGpuRanks(planner, ranking);
}

export function checkCapacity(capacity: unknown, experts: number): number | View {
  if (!(capacity instanceof View)) return checkInteger("capacity", capacity, 0);
  if (sameShape(capacity.shape, [experts])) return checkIndices("capacity", capacity);
  return fail("INVALID_SHAPE", `capacity must be [${experts}], one value per expert, got ${showShape(capacity.shape)}`);
}
