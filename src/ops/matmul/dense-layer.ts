// A linear layer as products of the GEMM engine, which takes only floats.
import { precisionOf } from "../../core/dtypes.js";
import type { Activation } from "../../engines/activation.js";
import type { LayerPrecisionOption } from "../../engines/checks.js";
import { type Epilogue, NO_EPILOGUE } from "../../engines/epilogue.js";
import { denseOperand, type Product, planDenseGemm, planGemm, planPickedGemm } from "../../engines/gemm/index.js";
import { MUL } from "../../engines/map/formulas.js";
import { planMap } from "../../engines/map/index.js";
import type { Planner, View } from "../../runtime/operator/index.js";
import type { Allocate } from "../../runtime/plan/planner.js";
import type { Routing } from "../quant/product/routing.js";
import type { Weights } from "../quant/weights.js";
import { planClearing } from "./clearing.js";

/** epilogue(x · weightsᵀ), or with two weights gate(x · firstᵀ) × (x · secondᵀ). */
export interface Layer extends LayerPrecisionOption, Routing {
  /** `[...rows, k]` and `[...rows, n]`, with one axis of rows at least. */
  readonly x: View;
  readonly output: View;
  /** Each is `[n, k]`, or with routing `[experts, n, k]`. */
  readonly weights: readonly Weights[];
  readonly gate?: Activation;
  readonly epilogue: Epilogue;
  /** Whether the output may be the memory of the epilogue's addend. */
  readonly mayBeInPlace?: boolean;
  /** Whether there may be rows past the last of the `groups`, which must then be zeroed. */
  readonly clearsRest?: boolean;
}

/** The product of a layer whose one weight is the floats `b`. With picks, each row is a batch of its own. */
export function productOf({ x, output, epilogue, precision, picks, groups }: Layer, b: View): Product {
  const common = { b: denseOperand(b, b.rank - 2), epilogue, allowTf32: precision === "tf32" };
  if (!picks) return { ...common, a: denseOperand(x, 0), output, groups };
  return {
    ...common,
    a: denseOperand(x.unsqueeze(picks.rank), picks.rank),
    output: output.unsqueeze(picks.rank),
    picks,
  };
}

export function planProduct(planner: Planner, product: Product): void {
  (product.picks ? planPickedGemm : product.groups ? planGemm : planDenseGemm)(planner, product);
}

/** A layer for each of the weights. The results of a gated pair are still to be multiplied. */
export function separate(layer: Layer, allocate: Allocate): Layer[] {
  const { x, output, weights, gate } = layer;
  if (weights.length === 1) return [layer];
  return weights.map((one, i) => ({
    ...layer,
    weights: [one],
    // The results stay unrounded, as in the fused kernels: a gate may be beyond f16's range where the product is not.
    output: allocate({ shape: output.shape, dtype: precisionOf(x.dtype) }),
    epilogue: { ...NO_EPILOGUE, activation: i === 0 ? gate : undefined },
    gate: undefined,
    clearsRest: false,
  }));
}

/** Plans each weight's product with `planOne`, and multiplies the two of a gated layer. */
export function planSeparately(planner: Planner, layer: Layer, planOne: (planner: Planner, one: Layer) => void): void {
  const parts = separate(layer, (spec) => planner.scratch(spec));
  for (const part of parts) planner.reusingScratch(() => planOne(planner, part));
  if (parts.length === 1) return;
  const factors = parts.map(({ output }) => output);
  if (layer.groups && layer.clearsRest) for (const factor of factors) planClearing(planner, factor, layer.groups);
  planMap(planner, MUL, layer.output, factors);
}
