// The layer as separate dense products. They take any plain weights, and with enough rows Hopper's tensor cores repay
// dequantizing a matrix first.
import { isBlock, precisionOf, sizeOf } from "../../core/dtypes.js";
import { formatBytes } from "../../core/integers.js";
import { NO_EPILOGUE } from "../../engines/epilogue.js";
import { denseOperand, gemmCost, type Product, planDenseGemm } from "../../engines/gemm/index.js";
import { streamingCost } from "../../engines/gpu.js";
import { hostStreamingCost } from "../../engines/host.js";
import { MUL } from "../../engines/map/formulas.js";
import { planMap } from "../../engines/map/index.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { type Allocate, unallocated } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { planLookup } from "../quant/lookup/index.js";
import { planOutOfRange } from "../quant/product/gpu/f16-range.js";
import type { LayerProblem } from "../quant/product/problem.js";
import { weightsOf } from "../quant/unpack/planes.js";

const MAX_DEQUANTIZED_BYTES = 2 ** 28;
/** The share of the bandwidth that a product reaches, as the costs of the unpacking kernels count it. */
const READING_EFFICIENCY = 0.75;

export interface DenseLayer extends Omit<LayerProblem, "matrices"> {
  /** The weights as the caller gave them. */
  readonly tensors: readonly View[];
}

function productsOf({ x, tensors, gate, result, allowTf32 }: DenseLayer, allocate: Allocate): Product[] {
  const { dtype, shape } = tensors[0];
  const isGated = tensors.length > 1;
  const expanded = isBlock(dtype) ? allocate({ shape, dtype: x.dtype }) : undefined;
  return tensors.map((tensor, i) => ({
    a: denseOperand(x, 0),
    b: { ...denseOperand(expanded ?? tensor, 0), isWeight: !expanded },
    // Unrounded, as the fused kernels keep them: a gate may be beyond f16's range where the product is not.
    output: isGated ? allocate({ shape: result.output.shape, dtype: precisionOf(x.dtype) }) : result.output,
    epilogue: isGated ? { ...NO_EPILOGUE, activation: i === 0 ? gate : undefined } : result.epilogue,
    allowTf32,
  }));
}

export const denseLayer: Algorithm<DenseLayer> = defineAlgorithm("quant/dense", "any", {
  name: "dense",
  obstacle({ x, tensors: [{ dtype, count }], isExact }, { host }) {
    if (!isBlock(dtype) || count === 0) return undefined;
    if (host && x.dtype !== "f64") return "the host kernels unpack as fast as they would read plain weights";
    if (isExact && sizeOf(x.dtype) < 4) return `the weights would be rounded to ${x.dtype}`;
    const isTooLarge = count * sizeOf(x.dtype) > MAX_DEQUANTIZED_BYTES;
    return isTooLarge ? `the weights would take over ${formatBytes(MAX_DEQUANTIZED_BYTES)} of workspace` : undefined;
  },
  cost(layer, hardware) {
    const streaming = (bytes: number): number => (hardware.host ? hostStreamingCost : streamingCost)(hardware, bytes);
    const bytesOf = ({ count, dtype }: View): number => count * sizeOf(dtype);
    const costs = productsOf(layer, unallocated).map((product, i) => {
      const stored = layer.tensors[i];
      const plain = product.b.view;
      const dequantizing = plain === stored ? 0 : streaming(bytesOf(stored) + bytesOf(plain));
      const gating = layer.tensors.length > 1 ? streaming(2 * bytesOf(product.output)) : 0;
      return (
        dequantizing + Math.max(gemmCost(hardware, product), streaming(bytesOf(plain) / READING_EFFICIENCY)) + gating
      );
    });
    return costs.reduce((a, b) => a + b);
  },
  plan(layer, planner) {
    const products = productsOf(layer, (spec) => planner.scratch(spec));
    for (const [i, product] of products.entries()) {
      if (product.b.view !== layer.tensors[i]) planLookup(planner, layer.tensors[i], undefined, product.b.view);
      planner.reusingScratch(() => planDenseGemm(planner, product));
    }
    if (products.length > 1)
      planMap(
        planner,
        MUL,
        layer.result.output,
        products.map(({ output }) => output),
      );
    const matrices = layer.tensors.flatMap((tensor) => (tensor.count > 0 && weightsOf(tensor)) || []);
    planOutOfRange({ ...layer, matrices }, planner);
  },
});
