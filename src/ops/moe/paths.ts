// The two algorithms that apply a layer's experts to its tokens.
import type { Hardware } from "../../backends/backend.js";
import type { LayerPrecisionOption } from "../../engines/checks.js";
import { NO_EPILOGUE } from "../../engines/epilogue.js";
import { pickedObstacle } from "../../engines/gemm/index.js";
import { streamingCost } from "../../engines/gpu.js";
import { hostStreamingCost } from "../../engines/host.js";
import { SWIGLU } from "../../engines/map/formulas.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { bytesOf } from "../../engines/views.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { productOf } from "../matmul/dense-layer.js";
import { planLayer } from "../matmul/layer.js";
import { planLookup } from "../quant/lookup/index.js";
import type { Routing } from "../quant/product/routing.js";
import { formatOf } from "../quant/unpack/planes.js";
import { isQuantized, tensorWeights, type Weights } from "../quant/weights.js";
import { planCombination } from "./combine.js";
import { planPlacement } from "./placement.js";

export interface LayerProblem extends Record<"gate" | "up" | "down", Weights>, LayerPrecisionOption {
  /** Both are `[tokens, hidden]`. */
  readonly x: View;
  readonly result: View;
  /** Both are `[tokens, topK]`, and dense. */
  readonly assignments: View;
  readonly weights: View;
  readonly capacity: number | View;
}

/** A token's experts are distinct, so an expert gets one assignment from each at most. */
const mayDrop = ({ capacity, x }: LayerProblem): boolean => capacity instanceof View || capacity < x.shape[0];

function planSorting(planner: Planner, { assignments, capacity, gate }: LayerProblem) {
  const [slots, ends] = [assignments.shape, [gate.shape[0]]].map((shape) => planner.scratch({ shape, dtype: "i32" }));
  return { slots, ends, sources: planPlacement(planner, { assignments, capacity, slots, ends }) };
}

/** Applies to each row of `x` the expert that `routing` gives it. */
function planExperts(planner: Planner, problem: LayerProblem, x: View, output: View, routing: Routing): void {
  const { gate, up, down, precision } = problem;
  const common = { ...routing, precision, epilogue: NO_EPILOGUE };
  const planFirstHalf = (weights: readonly Weights[]): View => {
    const hidden = planner.scratch({ shape: x.shape.with(-1, gate.shape[1]), dtype: x.dtype });
    const activation = weights.length > 1 ? "silu" : undefined;
    const layer = { ...common, x, output: hidden, weights, gate: activation, clearsRest: mayDrop(problem) } as const;
    planner.reusingScratch(() => planLayer(planner, layer));
    return hidden;
  };
  // Only the unpacking kernels can gate as they multiply.
  const isFused = isQuantized(gate) && isQuantized(up);
  const hidden = planFirstHalf(isFused ? [gate, up] : [gate]);
  if (!isFused) planMap(planner, SWIGLU, hidden, [hidden, planFirstHalf([up])]);
  planLayer(planner, { ...common, x: hidden, output, weights: [down] });
}

/** Both algorithms are priced by the weights that they read. Beyond a few tokens, `grouped` wins anyway. */
function readingCost({ gate, up, down }: LayerProblem, hardware: Hardware, experts: number): number {
  const bytes = (experts * bytesOf([gate.data, up.data, down.data])) / gate.shape[0];
  return (hardware.host ? hostStreamingCost : streamingCost)(hardware, bytes);
}

/** The CPU streams a matrix along one of its axes. Where neither is contiguous, it reads a dense copy. */
const needsDenseCopy = (weights: Weights, { host }: Hardware): boolean =>
  host !== undefined && !isQuantized(weights) && !weights.data.strides.slice(1).includes(1);

function streamable(planner: Planner, weights: Weights): Weights {
  if (!needsDenseCopy(weights, planner.hardware)) return weights;
  const { data } = weights;
  const spec = { shape: data.shape, dtype: data.dtype };
  return tensorWeights(planner.derived(data, "dense", spec, (into) => planMap(planner, COPY, into, [data])));
}

/** Each assignment streams its own expert's weights, with no sorting and no tiles. */
export const perToken: Algorithm<LayerProblem> = defineAlgorithm("moe/per-token", "any", {
  name: "per-token",
  obstacle({ x, gate, up, down, assignments }, hardware) {
    const obstacles = [gate, up, down].map((weights) => {
      if (isQuantized(weights) || needsDenseCopy(weights, hardware)) return undefined;
      const [output, rows] = weights.shape.slice(1).map((size) => unallocated({ shape: [1, 1, size], dtype: x.dtype }));
      const layer = { x: rows, output, weights: [weights], epilogue: NO_EPILOGUE, picks: assignments };
      return pickedObstacle(hardware, productOf(layer, weights.data));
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
    const outputs = planner.scratch({ shape: repeated.shape, dtype: x.dtype });
    const [gate, up, down] = [problem.gate, problem.up, problem.down].map((it) => streamable(planner, it));
    planExperts(planner, { ...problem, gate, up, down }, repeated, outputs, { picks: assignments });
    const rows = outputs.restride([assignments.count, hidden], [hidden, 1]);
    planCombination(planner, { rows, result, topK, slots, weights, isUnsorted: true });
  },
});

/**
 * How much longer a tiled kernel takes over a matrix than a streaming one. On the CPU it works on four rows at once,
 * and stores quantized weights after unpacking them.
 */
const TILED_SLOWDOWN = { gpu: 1.4, host: 1.3, hostUnpacking: 4 } as const;

/** Sorts the tokens by expert, so that each expert's weights are read once and multiplied in tiles. */
export const grouped: Algorithm<LayerProblem> = defineAlgorithm("moe/grouped", "any", {
  name: "grouped",
  cost(problem, hardware) {
    const { x, gate, up, down, assignments } = problem;
    const [tokens, topK] = assignments.shape;
    const [experts] = gate.shape;
    const { host } = hardware;
    const quantized = [gate, up, down].filter(isQuantized);
    // Weights that the kernels cannot unpack are dequantized for every expert, busy or not.
    const readsAll = quantized.some((weights) => !formatOf(weights, x.dtype) || (host && x.dtype === "f64"));
    const busy = readsAll ? experts : experts * (1 - (1 - topK / experts) ** tokens);
    const kernel = !host ? "gpu" : quantized.length > 0 && !readsAll ? "hostUnpacking" : "host";
    return readingCost(problem, hardware, busy * TILED_SLOWDOWN[kernel]);
  },
  plan(problem, planner) {
    const { x, result, assignments, weights } = problem;
    const { slots, ends, sources } = planSorting(planner, problem);
    const rows = planner.scratch({ shape: [assignments.count, x.shape[1]], dtype: x.dtype });
    planLookup(planner, x, sources, rows);
    // The results overwrite the sorted tokens, which are no longer needed by then.
    planExperts(planner, problem, rows, rows, { groups: ends });
    planCombination(planner, { rows, result, topK: assignments.shape[1], slots, weights });
  },
});
