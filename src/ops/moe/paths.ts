// The two ways through a layer's experts.
import type { Hardware } from "../../backends/backend.js";
import { denseOperand, type Product, pickedObstacle, planGemm, planPickedGemm } from "../../engines/gemm/index.js";
import { streamingCost } from "../../engines/gpu.js";
import { hostStreamingCost } from "../../engines/host.js";
import { SWIGLU } from "../../engines/map/formulas.js";
import { planMap } from "../../engines/map/index.js";
import { bytesOf } from "../../engines/views.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { planClearing } from "../matmul/clearing.js";
import { planLookup } from "../quant/lookup/index.js";
import { planCombination } from "./combine.js";
import { planPlacement } from "./placement.js";

export interface LayerProblem extends Record<"gate" | "up" | "down", View> {
  /** `[tokens, hidden]`, both. */
  readonly x: View;
  readonly result: View;
  /** `[tokens, topK]` and dense, both. */
  readonly assignments: View;
  readonly weights: View;
  readonly capacity: number | View;
  readonly allowTf32: boolean;
}

/** A token's experts are distinct, so an expert gets one assignment from each at most. */
const mayDrop = ({ capacity, x }: LayerProblem): boolean => capacity instanceof View || capacity < x.shape[0];

function planSorting(planner: Planner, { assignments, capacity, gate }: LayerProblem) {
  const [slots, ends] = [assignments.shape, [gate.shape[0]]].map((shape) => planner.scratch({ shape, dtype: "i32" }));
  return { slots, ends, sources: planPlacement(planner, { assignments, capacity, slots, ends }) };
}

/** Fills `outputs` with a row for each assignment. `multiply` applies each row's own expert. */
function planExperts(
  planner: Planner,
  { x, gate, up, down, assignments }: LayerProblem,
  inputs: View,
  outputs: View,
  multiply: (rows: View, matrices: View, into: View) => void,
): void {
  const [gated, raised] = [gate, up].map((matrices) => {
    const into = planner.scratch({ shape: [assignments.count, gate.shape[1]], dtype: x.dtype });
    planner.reusingScratch(() => multiply(inputs, matrices, into));
    return into;
  });
  planMap(planner, SWIGLU, gated, [gated, raised]);
  multiply(gated, down, outputs);
}

/** Both paths are priced by the weights that they read. Past a few tokens the grouped one wins anyway. */
function readingCost({ gate, up, down }: LayerProblem, hardware: Hardware, experts: number): number {
  const bytes = (experts * bytesOf([gate, up, down])) / gate.shape[0];
  return (hardware.host ? hostStreamingCost : streamingCost)(hardware, bytes);
}

/** A batch of one-row products. The axes of `rows` but the last number the assignments. */
function pickedProduct(rows: View, matrices: View, into: View, picks: View): Product {
  const batchAxes = rows.rank - 1;
  const batch = rows.shape.slice(0, -1);
  const { strides } = unallocated({ shape: [...batch, 1, into.shape[1]] });
  const output = into.restride([...batch, 1, into.shape[1]], strides);
  return { a: denseOperand(rows.unsqueeze(batchAxes), batchAxes), b: denseOperand(matrices, 1), output, picks };
}

/** Each assignment streams its own expert's weights, with no sorting and no tiles. */
export const perToken: Algorithm<LayerProblem> = defineAlgorithm("moe/per-token", "any", {
  name: "per-token",
  obstacle({ x, gate, up, down, assignments }, hardware) {
    const obstacles = [gate, up, down].map((matrices) => {
      const [into, rows] = matrices.shape.slice(1).map((size) => unallocated({ shape: [1, size], dtype: x.dtype }));
      return pickedObstacle(hardware, pickedProduct(rows, matrices, into, assignments));
    });
    return obstacles.find((obstacle) => obstacle !== undefined);
  },
  cost: (problem, hardware) => readingCost(problem, hardware, problem.assignments.count),
  plan(problem, planner) {
    const { x, result, assignments, weights } = problem;
    const topK = assignments.shape[1];
    const hidden = x.shape[1];
    const slots = mayDrop(problem) ? planSorting(planner, problem).slots : undefined;
    const repeated = x.unsqueeze(1).broadcast("x", [...assignments.shape, hidden]);
    const rows = planner.scratch({ shape: [assignments.count, hidden], dtype: x.dtype });
    planExperts(planner, problem, repeated, rows, (...factors) =>
      planPickedGemm(planner, pickedProduct(...factors, assignments)),
    );
    planCombination(planner, { rows, result, topK, slots, weights, isUnsorted: true });
  },
});

/** How much longer a tiled kernel takes over a matrix than a streaming one. On the CPU it works on four rows at once. */
const TILED_SLOWDOWN = { gpu: 1.4, host: 1.3 } as const;

/** Sorts the tokens by expert, so that each expert's weights are read once and multiplied in tiles. */
export const grouped: Algorithm<LayerProblem> = defineAlgorithm("moe/grouped", "any", {
  name: "grouped",
  obstacle: () => undefined,
  cost(problem, hardware) {
    const [tokens, topK] = problem.assignments.shape;
    const experts = problem.gate.shape[0];
    const busy = experts * (1 - (1 - topK / experts) ** tokens);
    return readingCost(problem, hardware, busy * TILED_SLOWDOWN[hardware.host ? "host" : "gpu"]);
  },
  plan(problem, planner) {
    const { x, result, assignments, weights, allowTf32 } = problem;
    const { slots, ends, sources } = planSorting(planner, problem);
    const rows = planner.scratch({ shape: [assignments.count, x.shape[1]], dtype: x.dtype });
    planLookup(planner, x, sources, rows);
    // The sorted tokens are spent by the time the results arrive, and make room for them.
    planExperts(planner, problem, rows, rows, (from, matrices, into) => {
      planGemm(planner, {
        a: denseOperand(from, 0),
        b: denseOperand(matrices, 1),
        output: into,
        groups: ends,
        allowTf32,
      });
      if (mayDrop(problem) && into !== rows) planClearing(planner, into, ends);
    });
    planCombination(planner, { rows, result, topK: assignments.shape[1], slots, weights });
  },
});
