// The one way to plan a linear layer, whatever its weights: for `linear`, `gatedLinear`, `groupedMatmul` and `moe`.

import { lastOf } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { MAX_EXTENT } from "../../engines/gemm/problem.js";
import { describeResult } from "../../engines/gemm/result.js";
import { COPY, planMap } from "../../engines/map/index.js";
import type { Planner, View } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { planLookup } from "../quant/lookup/index.js";
import { planReorder } from "../quant/order.js";
import { UNPACKING_ALGORITHMS } from "../quant/product/index.js";
import { planMatrixOfRows } from "../quant/product/routing.js";
import { formatOf, type Packed, planPacked } from "../quant/unpack/planes.js";
import { isQuantized, type Weights } from "../quant/weights.js";
import { planClearing } from "./clearing.js";
import { type Layer, planProduct, planSeparately, productOf } from "./dense-layer.js";
import { DEQUANTIZING, type DequantizingProblem } from "./dequantizing.js";
import { planFactors } from "./factors.js";

const globalScaleOf = ({ quantization }: Weights): View | undefined =>
  quantization?.scheme.format === "nvfp4" ? quantization.parameters[1] : undefined;

/**
 * One kernel takes both weights of a gated layer only if it unpacks them alike, and multiplies them by the same rows.
 */
function needsTwoProducts({ x, weights }: Layer): boolean {
  if (weights.length === 1 || !weights.some(isQuantized)) return false;
  const [first, second] = weights.map((it) => formatOf(it, x.dtype)?.name);
  return !first || first !== second || weights.some((it) => it.order || globalScaleOf(it));
}

/** Puts the activations in the order of act-order weights, after which the order can be forgotten. */
function planSorted(planner: Planner, layer: Layer): Layer {
  const { shape, dtype } = layer.x;
  const [{ order, ...weights }] = layer.weights;
  if (!order) return layer;
  const x = planner.scratch({ shape, dtype });
  const orderOfRows = order.rank === 1 ? order : planner.scratch({ shape, dtype: "i32" });
  if (order.rank > 1)
    planLookup(planner, order, layer.picks ?? planMatrixOfRows(planner, { ...layer, m: shape[0] }), orderOfRows);
  planReorder(planner, "gather", x, layer.x, orderOfRows);
  return { ...layer, x, weights: [weights] };
}

/** With f16 activations a GPU stores some lines twice, and the second time the addend must still be there. */
function planKeptAddend(planner: Planner, layer: Layer): Layer {
  const { x, epilogue, mayBeInPlace } = layer;
  if (!epilogue.addend || !mayBeInPlace || planner.hardware.host || x.dtype !== "f16") return layer;
  const addend = planner.scratch({ shape: epilogue.addend.shape, dtype: epilogue.addend.dtype });
  planMap(planner, COPY, addend, [epilogue.addend]);
  return { ...layer, epilogue: { ...epilogue, addend } };
}

/** A GPU's unpacking kernels leave nvfp4's global scale to the epilogue, where it must come before the bias. */
function withScaleInEpilogue(layer: Layer): Layer {
  const { output, epilogue } = layer;
  const [weights] = layer.weights;
  const scale = globalScaleOf(weights)?.restride([lastOf(output.shape)], [0]);
  if (!scale || !weights.quantization) return layer;
  const { bias } = epilogue.channels;
  const quantization = { ...weights.quantization, parameters: weights.quantization.parameters.slice(0, 1) };
  return {
    ...layer,
    weights: [{ ...weights, quantization }],
    epilogue: { ...epilogue, channels: { scale, ...(bias && { shift: bias }) } },
  };
}

export function describeLayer(layer: Layer, matrices: readonly Packed[]): DequantizingProblem {
  const { x, output, weights, epilogue } = layer;
  const m = product(x.shape.slice(0, -1));
  const n = lastOf(output.shape);
  const k = lastOf(x.shape);
  const largest = Math.max(m, weights.length * n, k);
  if (largest > MAX_EXTENT) fail("UNSUPPORTED", `the product has a side of ${largest}, and the limit is ${MAX_EXTENT}`);
  const result = describeResult(output, epilogue, 0, x.rank - 1);
  return { ...layer, matrices, globalScale: globalScaleOf(weights[0]), result, m, n, k };
}

/** Chooses between unpacking the weights in registers and the GEMM engine. */
function planUnpacking(planner: Planner, given: Layer): void {
  const sorted = planKeptAddend(planner, planSorted(planner, given));
  const formats = sorted.weights.flatMap((weights) => formatOf(weights, sorted.x.dtype) ?? []);
  // A batch norm takes the place in the epilogue that a GPU needs for nvfp4's global scale.
  const lacksScale =
    !planner.hardware.host &&
    globalScaleOf(sorted.weights[0]) &&
    (sorted.epilogue.channels.scale ?? sorted.epilogue.channels.mean);
  const canUnpack = formats.length === sorted.weights.length && !lacksScale;
  const matrices = canUnpack ? formats.map((format, i) => planPacked(planner, sorted.weights[i], format)) : [];
  const layer = canUnpack && !planner.hardware.host ? withScaleInEpilogue(sorted) : sorted;
  const dequantizing = DEQUANTIZING[layer.weights[0].quantization ? "codes" : "tensor"];
  const algorithms = [...(canUnpack ? UNPACKING_ALGORITHMS : []), dequantizing];
  solve<DequantizingProblem>(algorithms, describeLayer(layer, matrices), planner);
}

export function planLayer(planner: Planner, layer: Layer): void {
  const { x, output, weights, epilogue, precision, picks, groups } = layer;
  const [{ data }] = weights;
  if (output.count === 0) return;
  if (needsTwoProducts(layer)) planSeparately(planner, layer, planLayer);
  else if (weights.length > 1 || isQuantized(weights[0])) planUnpacking(planner, layer);
  else if (picks || groups) planProduct(planner, productOf(layer, data));
  else planFactors(planner, { a: x, b: data, output, epilogue, allowTf32: precision === "tf32", isWeight: true });
  if (groups && layer.clearsRest) planClearing(planner, output, groups);
}
