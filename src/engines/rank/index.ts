// The rank engine: numbers the assignments to each expert in order, for dropping them or for sorting tokens by them.

import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { checkInteger, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { ceilDiv, roundUp } from "../../core/integers.js";
import { coalesce, jointAxes, sameShape, showShape } from "../../core/shapes.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { atLeastOneAxis, sizeArguments, strideArguments } from "../axes.js";
import { asI32, checkIndices } from "../indices.js";
import { offsetKernel, rankKernel, type Team, THREADS } from "./kernels.js";

const MIN_SEGMENT_LENGTH = 4 * WARP_SIZE;
/** More segments would shorten the first step, and lengthen the second. */
const MAX_SEGMENTS = 1024;
/** Each segment has a tally for each expert. This bounds their number, and with it the work and the workspace. */
const TALLIES_PER_ASSIGNMENT = 4;
const ASSIGNMENTS_PER_CPU_THREAD = 32;

/**
 * Fills `counts`, and ranks each assignment among those to its expert. Gives the arguments of a kernel that takes
 * `rankedParams`, and that writes something for each assignment to `marks`.
 */
export function planRanks(planner: Planner, ids: View, counts: View, marks: View = ids) {
  const assignments = asI32(planner, ids);
  const { count } = assignments;
  const experts = counts.count;
  const wanted = Math.max(MIN_SEGMENT_LENGTH, count / MAX_SEGMENTS, experts / TALLIES_PER_ASSIGNMENT);
  const segmentLength = roundUp(wanted, WARP_SIZE);
  const segments = Math.max(ceilDiv(count, segmentLength), 1);
  const tallies = planner.scratch({ shape: [segments, experts], dtype: "u32" });
  const ranks = planner.scratch({ shape: [count], dtype: "u32" });
  const axes = atLeastOneAxis(coalesce(jointAxes(assignments.shape, [assignments, marks])), 2);
  const common = {
    ids: assignments,
    idStrides: strideArguments(axes, 0),
    sizes: sizeArguments(axes),
    count,
    experts,
    ranks,
    segmentLength,
  };

  // The CPU runs threads one after another, so there it pays to have few, which never wait for each other.
  const rankers: Team = planner.hardware.host ? 1 : WARP_SIZE;
  const summers: Team = segments > WARP_SIZE ? rankers : 1;
  planner.launch(rankKernel(axes.length, rankers), ceilDiv(segments * rankers, THREADS), {
    ...common,
    tallies,
    segments,
    idBits: 32 - Math.clz32(experts - 1),
  });
  planner.launch(offsetKernel(summers), ceilDiv(experts * summers, THREADS), {
    tallies,
    counts,
    countStride: counts.strides[0],
    experts,
    segments,
  });
  const perBlock = THREADS * (planner.hardware.host ? ASSIGNMENTS_PER_CPU_THREAD : 1);
  return {
    axes: axes.length,
    blocks: ceilDiv(count, perBlock),
    args: { ...common, perBlock, offsets: tallies, markStrides: strideArguments(axes, 1) },
  };
}

export function capacityArguments(planner: Planner, given: number | View) {
  const capacity = given instanceof View ? asI32(planner, given, MAX_INT32) : given;
  return capacity instanceof View
    ? { capacities: capacity, capacityStride: capacity.strides[0], capacity: 0 }
    : { capacities: undefined, capacityStride: 0, capacity };
}

export function checkCapacity(capacity: unknown, experts: number): number | View {
  if (!(capacity instanceof View)) return checkInteger("capacity", capacity, 0);
  if (sameShape(capacity.shape, [experts])) return checkIndices("capacity", capacity);
  return fail("INVALID_SHAPE", `capacity must be [${experts}], one value per expert, got ${showShape(capacity.shape)}`);
}
