// Dequantizes weights into the workspace, and multiplies them as floats. That takes any weights, and with enough rows
// Hopper's tensor cores repay the extra pass.

import type { Hardware } from "../../backends/backend.js";
import { lastOf } from "../../core/collections.js";
import { isBlock, precisionOf, sizeOf } from "../../core/dtypes.js";
import { ceilDiv, formatBytes, product, range } from "../../core/integers.js";
import { mapChannels } from "../../engines/epilogue.js";
import { gemmCost, type Product } from "../../engines/gemm/index.js";
import { streamingCost } from "../../engines/gpu.js";
import { hostStreamingCost } from "../../engines/host.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { bytesOf } from "../../engines/views.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { type Allocate, type Planner, unallocated } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { planOutOfRange } from "../quant/product/gpu/f16-range.js";
import type { LayerProblem } from "../quant/product/problem.js";
import { planValues } from "../quant/values.js";
import { isQuantized, tensorWeights } from "../quant/weights.js";
import { type Layer, planProduct, planSeparately, productOf, separate } from "./dense-layer.js";

const MAX_DEQUANTIZED_BYTES = 2 ** 28;
/** The share of the bandwidth that a product reaches, as the costs of the unpacking kernels count it. */
const READING_EFFICIENCY = 0.75;

/** `matrices` is empty where the unpacking kernels cannot take the weights. */
export interface DequantizingProblem extends LayerProblem, Layer {}

const dequantizedBytes = ({ x, weights }: Layer): number => product(weights[0].shape) * sizeOf(x.dtype);

/**
 * The product for a layer with one weight. `a` is its activations, widened if need be, and `chosen` the experts to
 * dequantize, if that is not all of them.
 */
function prepare(
  { matrices }: LayerProblem,
  layer: Layer,
  allocate: Allocate,
): { a: View; chosen?: View; dense: Product } {
  const isExact = layer.precision === "f32";
  const { x, picks } = layer;
  const [weights] = layer.weights;
  if (!isQuantized(weights)) {
    const plain = productOf(layer, weights.data);
    return { a: x, dense: { ...plain, b: { ...plain.b, isWeight: true } } };
  }
  // Only the unpacking kernels can redo a line that leaves f16's range. tf32 has as many bits, and f32's range.
  const needsRange = x.dtype === "f16" && matrices.length === 0;
  const dtype = isExact || needsRange ? precisionOf(x.dtype) : x.dtype;
  const a = dtype === x.dtype ? x : allocate({ shape: x.shape, dtype });
  const chosen = picks && picks.count < weights.shape[0] ? picks : undefined;
  const b = allocate({ shape: chosen ? [...chosen.shape, ...weights.shape.slice(1)] : weights.shape, dtype });
  const precision = needsRange && !isExact ? "tf32" : layer.precision;
  const dense = productOf({ ...layer, x: a, precision }, b);
  // The chosen experts lie in the order of the rows, as an ordinary batch.
  return { a, chosen, dense: chosen ? { ...dense, picks: undefined } : dense };
}

/** Cuts GGML's blocks into runs of output channels, so that the workspace of each stays within the limit. */
function slicesOf(layer: Layer): Layer[] {
  const { output, epilogue } = layer;
  const [{ data }] = layer.weights;
  const count = isBlock(data.dtype) ? ceilDiv(dequantizedBytes(layer), MAX_DEQUANTIZED_BYTES) : 1;
  if (count <= 1) return [layer];
  const n = lastOf(output.shape);
  const step = ceilDiv(n, count);
  return range(ceilDiv(n, step)).map((i) => {
    const bounds = [i * step, Math.min((i + 1) * step, n)] as const;
    return {
      ...layer,
      output: output.slice(output.rank - 1, ...bounds),
      weights: [tensorWeights(data.slice(data.rank - 2, ...bounds))],
      epilogue: {
        ...epilogue,
        addend: epilogue.addend?.slice(output.rank - 1, ...bounds),
        channels: mapChannels(epilogue.channels, (view) => view.slice(0, ...bounds)),
      },
    };
  });
}

function obstacle(problem: DequantizingProblem, { host }: Hardware): string | undefined {
  const { x, matrices, precision } = problem;
  const [weights] = problem.weights;
  if (!isQuantized(weights) || matrices.length === 0) return undefined;
  if (host) return x.dtype === "f64" ? undefined : "the host kernels unpack as fast as they would read plain weights";
  if (weights.quantization && weights.shape.length === 2) return undefined;
  if (precision === "f32" && sizeOf(x.dtype) < 4) return `the weights would be rounded to ${x.dtype}`;
  const isTooLarge = dequantizedBytes(problem) > MAX_DEQUANTIZED_BYTES;
  return isTooLarge ? `the weights would take over ${formatBytes(MAX_DEQUANTIZED_BYTES)} of workspace` : undefined;
}

function cost(problem: DequantizingProblem, hardware: Hardware): number {
  const streaming = (bytes: number): number => (hardware.host ? hostStreamingCost : streamingCost)(hardware, bytes);
  const parts = separate(problem, unallocated);
  const costs = parts.map((part) => {
    const [weights] = part.weights;
    const { dense } = prepare(problem, part, unallocated);
    const stored = bytesOf([weights.data]);
    const plain = bytesOf([dense.b.view]);
    const gemm = gemmCost(hardware, dense);
    const gating = parts.length > 1 ? streaming(2 * bytesOf([part.output])) : 0;
    if (weights.quantization) return streaming(stored + 2 * plain) + gemm + gating;
    const conversion = isQuantized(weights) ? streaming(stored + plain) : 0;
    return conversion + Math.max(gemm, streaming(plain / READING_EFFICIENCY)) + gating;
  });
  return costs.reduce((a, b) => a + b);
}

function plan(problem: DequantizingProblem, planner: Planner): void {
  const planSlice = (layer: Layer): void => {
    const [weights] = layer.weights;
    const { a, chosen, dense } = prepare(problem, layer, (spec) => planner.scratch(spec));
    if (a !== layer.x) planMap(planner, COPY, a, [layer.x]);
    if (isQuantized(weights)) planValues(planner, weights, dense.b.view, chosen);
    planProduct(planner, dense);
  };
  planSeparately(planner, problem, (_, one) => {
    for (const slice of slicesOf(one)) planner.reusingScratch(() => planSlice(slice));
  });
  if (problem.precision !== "f32") planOutOfRange(problem, planner);
}

const named = (name: string): Algorithm<DequantizingProblem> =>
  defineAlgorithm(`quant/${name}`, "any", { name, obstacle, cost, plan });

/**
 * Users and their tuning records know it as "dense" for a tensor, and as "dequantized" for codes with separate scales.
 */
export const DEQUANTIZING = { tensor: named("dense"), codes: named("dequantized") } as const;
