import { checkNumber, checkOptions } from "../../core/check.js";
import { isBlock } from "../../core/dtypes.js";
import { fail, isPlainObject } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import type { Activation } from "../../engines/activation.js";
import {
  checkAllowsTf32,
  checkBroadcast,
  checkLayerPrecision,
  checkOptionalReal,
  checkReal,
  checkTyped,
  type LayerPrecisionOption,
  type OutOption,
  type PrecisionOption,
} from "../../engines/checks.js";
import { checkStage } from "../../engines/epilogue.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkQuantizedWeight, planQuantizedLayer } from "../quant/layer.js";
import type { Quantized } from "../quant/options.js";
import { planLayer } from "../quant/unpack/index.js";
import { planFactors } from "./factors.js";
import { checkLayerWeight } from "./weight.js";

export interface LinearOptions extends OutOption, LayerPrecisionOption {
  /** One value per column of the result, in the input's dtype or f32. */
  readonly bias?: Tensor;
  readonly activation?: Activation;
  /** Holds partial sums, where a product with a small result splits its depth. Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

export interface MatmulOptions extends Omit<LinearOptions, "precision">, PrecisionOption {
  /** Default 1. */
  readonly alpha?: number;
  /** Broadcast to the result. It may be `out` itself. */
  readonly addend?: Tensor;
  /** Default 1. With 0 the addend is not read. */
  readonly beta?: number;
}

const runMatmul = operator("matmul", ["a", "b"], (planner, a: View, b: View, options: Planned<MatmulOptions>) => {
  checkOptions("the options", options, [
    "alpha",
    "beta",
    "addend",
    "bias",
    "activation",
    "precision",
    "out",
    "workspace",
  ]);
  planner.useWorkspace(options.workspace);
  const { dtype } = checkReal("a", a);
  checkTyped("b", b, [dtype]);
  // A vector counts as one row of A or one column of B, and that axis is left out of the result.
  const left = a.rank === 1 ? a.unsqueeze(0) : a;
  const right = b.rank === 1 ? b.unsqueeze(0) : b.transpose();
  if (a.rank === 0 || b.rank === 0 || left.shape.at(-1) !== right.shape.at(-1)) {
    fail(
      "INVALID_SHAPE",
      `a [..., m, k] and b [..., k, n] must agree on k, got ${showShape(a.shape)} and ${showShape(b.shape)}`,
    );
  }
  const m = left.shape[left.rank - 2];
  const n = right.shape[right.rank - 2];
  const batch = checkBroadcast("the batch axes of a and b", left.shape.slice(0, -2), right.shape.slice(0, -2));
  const shape = [...batch, ...(a.rank > 1 ? [m] : []), ...(b.rank > 1 ? [n] : [])];
  const asMatrices = (view: View): View => {
    const withRows = a.rank > 1 ? view : view.unsqueeze(batch.length);
    return b.rank > 1 ? withRows : withRows.unsqueeze(batch.length + 1);
  };

  const alpha = checkNumber("alpha", options.alpha ?? 1);
  const beta = checkNumber("beta", options.beta ?? 1);
  const given = checkOptionalReal("addend", options.addend);
  if (!given && beta !== 0 && beta !== 1)
    fail("INVALID_ARGUMENT", `beta is ${beta}, but there is no addend for it to scale`);
  const addend = given && asMatrices(given.broadcast("addend", shape));
  const epilogue = { ...checkStage(options, n, dtype), alpha, ...(beta !== 0 && { addend, beta }) };
  const result = planner.result({ shape, dtype }, checkOptionalReal("out", options.out), { inPlace: [given] });
  planFactors(planner, {
    a: left,
    b: right,
    output: asMatrices(result),
    epilogue,
    allowTf32: checkAllowsTf32(options),
    isWeight: false,
  });
  return result;
});

/**
 * activation(alpha · a·b + beta · addend + bias). Axes before the last two are batches, and broadcast.
 *
 * @example
 * const scores = matmul(queries, keys.permute([0, 2, 1]), { alpha: 0.125 });
 */
export function matmul(a: Tensor, b: Tensor, options: MatmulOptions = {}): Tensor {
  return runMatmul(a, b, options);
}

/** What a layer of `n` outputs has apart from its weight. */
function checkLinear(planner: Planner, x: View, n: number, options: Planned<LinearOptions>) {
  checkOptions("the options", options, ["bias", "activation", "precision", "out", "workspace"]);
  planner.useWorkspace(options.workspace);
  const epilogue = checkStage(options, n, x.dtype);
  const result = planner.result({ shape: x.shape.with(-1, n), dtype: x.dtype }, checkOptionalReal("out", options.out));
  const [rows, output] = [x, result].map((view) => (view.rank === 1 ? view.unsqueeze(0) : view));
  return { result, layer: { x: rows, output, epilogue, precision: checkLayerPrecision(options) } };
}

const runLinear = operator(
  "linear",
  ["x", "weight"],
  (planner, x: View, weight: View, options: Planned<LinearOptions>) => {
    checkLayerWeight("weight", weight, checkReal("x", x));
    const { result, layer } = checkLinear(planner, x, weight.shape[0], options);
    const { x: a, output, epilogue } = layer;
    if (isBlock(weight.dtype)) planLayer(planner, { ...layer, tensors: [weight] });
    else
      planFactors(planner, { a, b: weight, output, epilogue, allowTf32: layer.precision === "tf32", isWeight: true });
    return result;
  },
);

const runQuantizedLinear = operator(
  "linear",
  ["x", "weight"],
  (planner, x: View, weight: Planned<Quantized>, options: Planned<LinearOptions>) => {
    const stored = checkQuantizedWeight(weight, checkReal("x", x));
    const { result, layer } = checkLinear(planner, x, stored.blocks.shape[0], options);
    planQuantizedLayer(planner, stored, layer);
    return result;
  },
);

/**
 * activation(x · weightᵀ + bias), where `weight` is `[out, in]` and may be a narrower float than `x`, or
 * quantized. Against such weights the activations keep at least 15 bits in each block, unless `precision` is `"i8"`.
 *
 * @example
 * const hidden = linear(x, weight, { bias, activation: "gelu" });
 */
export function linear(x: Tensor, weight: Tensor | Quantized, options: LinearOptions = {}): Tensor {
  return (isPlainObject(weight) ? runQuantizedLinear : runLinear)(x, weight, options);
}
