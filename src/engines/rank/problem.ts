import { MAX_INT32 } from "../../core/check.js";
import { coalesce, jointAxes } from "../../core/shapes.js";
import { i32, i64, input, output, u32 } from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { atLeastOneAxis, strideArguments, strideParams } from "../axes.js";
import { asI32 } from "../indices.js";

export interface Ranking {
  /** The expert of each assignment. An id that names no expert is dropped, and is not counted. */
  readonly assignments: View;
  /** Receives the number of assignments to each expert, the dropped included. */
  readonly counts: View;
  /** An assignment is dropped if its rank reaches this. */
  readonly capacity: number | View;
  /** A tensor shaped like `assignments`, to which the caller's kernel writes what became of each. */
  readonly marks: View;
}

/** What a kernel that ranks is specialised on. */
export interface RankSpec {
  readonly axes: number;
  readonly hasCapacityPerExpert: boolean;
  /** Whether the assignments, the marks and the counts are all contiguous. Only host kernels make use of it. */
  readonly isDense: boolean;
}

export const assignmentParams = (axes: number) => ({ ids: input(u32), idStrides: strideParams(axes), experts: u32 });
export const COUNT_PARAMS = { counts: output(u32), countStride: i64 };

export const capacityParams = ({ hasCapacityPerExpert }: RankSpec) => ({
  capacities: hasCapacityPerExpert ? input(i32) : undefined,
  capacityStride: i64,
  capacity: i32,
});

/** What the kernels of both back ends take. */
export function describeRanking(planner: Planner, ranking: Ranking) {
  const { counts, marks } = ranking;
  const assignments = asI32(planner, ranking.assignments);
  const capacity = ranking.capacity instanceof View ? asI32(planner, ranking.capacity, MAX_INT32) : ranking.capacity;
  const axes = atLeastOneAxis(coalesce(jointAxes(assignments.shape, [assignments, marks])), 2, 1);
  const spec: RankSpec = {
    axes: axes.length,
    hasCapacityPerExpert: capacity instanceof View,
    isDense: [...axes.flatMap(({ strides }) => strides), counts.strides[0]].every((stride) => stride === 1),
  };
  const args = {
    ids: assignments,
    shape: axes.map(({ size }) => size),
    idStrides: strideArguments(axes, 0),
    markStrides: strideArguments(axes, 1),
    experts: counts.count,
    counts,
    countStride: counts.strides[0],
    ...(capacity instanceof View
      ? { capacities: capacity, capacityStride: capacity.strides[0], capacity: 0 }
      : { capacities: undefined, capacityStride: 0, capacity }),
  };
  return { spec, args, axes };
}
