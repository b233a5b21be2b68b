// Linear layers whose weights are unpacked in registers, and the gated pair of them in a transformer's feed-forward.
import { fail } from "../../../core/errors.js";
import { product } from "../../../core/integers.js";
import type { Activation } from "../../../engines/activation.js";
import { checkLayerPrecision, type LayerPrecisionOption } from "../../../engines/checks.js";
import type { Epilogue } from "../../../engines/epilogue.js";
import { MAX_EXTENT } from "../../../engines/gemm/problem.js";
import { describeResult } from "../../../engines/gemm/result.js";
import { type Algorithm, solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { type DenseLayer, denseLayer } from "../../matmul/dequantizing.js";
import { weightsOf } from "../unpack/planes.js";
import { SKINNY_ALGORITHMS } from "./gpu/skinny.js";
import { TILED_ALGORITHMS } from "./gpu/tiled.js";
import { HOST_ALGORITHMS } from "./host/algorithms.js";
import type { LayerProblem } from "./problem.js";

/** These know weights only by their format and planes. */
export const UNPACKING_ALGORITHMS: readonly Algorithm<LayerProblem>[] = [
  ...SKINNY_ALGORITHMS,
  ...TILED_ALGORITHMS,
  ...HOST_ALGORITHMS,
];

export interface Layer extends LayerPrecisionOption {
  /** `[...rows, k]` and `[...rows, n]`, with one axis of rows at least. */
  readonly x: View;
  readonly output: View;
  /** `[n, k]`: one, or a gate and its partner. */
  readonly tensors: readonly View[];
  readonly gate?: Activation;
  readonly epilogue: Epilogue;
}

export function describeLayer(layer: Layer): DenseLayer {
  const { x, output, tensors, gate, epilogue } = layer;
  const precision = checkLayerPrecision(layer);
  const m = product(x.shape.slice(0, -1));
  const n = output.shape[x.rank - 1];
  const k = x.shape[x.rank - 1];
  const largest = Math.max(m, tensors.length * n, k);
  if (largest > MAX_EXTENT) fail("UNSUPPORTED", `the product has a side of ${largest}, and the limit is ${MAX_EXTENT}`);
  const result = describeResult(output, epilogue, 0, x.rank - 1);
  return {
    x,
    tensors,
    gate,
    result,
    m,
    n,
    k,
    isExact: precision === "f32",
    allowTf32: precision === "tf32",
    allowI8: precision === "i8",
  };
}

export function planLayer(planner: Planner, layer: Layer): void {
  const problem = describeLayer(layer);
  if (layer.output.count === 0) return;
  const matrices = layer.tensors.map(weightsOf).filter((weights) => weights !== undefined);
  const canUnpack = problem.k > 0 && matrices.length === layer.tensors.length;
  solve<LayerProblem & DenseLayer>(
    [...(canUnpack ? UNPACKING_ALGORITHMS : []), denseLayer],
    { ...problem, matrices },
    planner,
  );
}
