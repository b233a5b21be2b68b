import { checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { sameShape } from "../../core/shapes.js";
import { type Activation, checkActivation } from "../../engines/activation.js";
import { checkOptionalReal, checkReal, type LayerPrecisionOption, type OutOption } from "../../engines/checks.js";
import { NO_EPILOGUE } from "../../engines/epilogue.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { planLayer } from "../quant/unpack/index.js";
import { checkLayerWeight } from "./weight.js";

export interface GatedLinearOptions extends OutOption, LayerPrecisionOption {
  /** Default `"silu"`, which makes SwiGLU. `"gelu-tanh"` makes Gemma's GeGLU. */
  readonly activation?: Activation;
  /** Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

const runGatedLinear = operator(
  "gatedLinear",
  ["x", "gate", "up"],
  (planner, x: View, gate: View, up: View, options: Planned<GatedLinearOptions>) => {
    checkOptions("the options", options, ["activation", "precision", "out", "workspace"]);
    planner.useWorkspace(options.workspace);
    const { dtype } = checkReal("x", x);
    const tensors = [checkLayerWeight("gate", gate, x), checkLayerWeight("up", up, x)];
    if (gate.dtype !== up.dtype)
      fail("INVALID_ARGUMENT", `gate is ${gate.dtype} and up is ${up.dtype}; for two dtypes use linear and swiglu`);
    if (!sameShape(gate.shape, up.shape))
      fail("INVALID_SHAPE", `gate and up must have one shape, got ${gate} and ${up}`);
    const activation = checkActivation("activation", options.activation ?? "silu");
    const result = planner.result(
      { shape: x.shape.with(-1, gate.shape[0]), dtype },
      checkOptionalReal("out", options.out),
    );
    const [rows, output] = [x, result].map((view) => (view.rank === 1 ? view.unsqueeze(0) : view));
    planLayer(planner, {
      x: rows,
      output,
      tensors,
      gate: activation,
      epilogue: NO_EPILOGUE,
      precision: options.precision,
    });
    return result;
  },
);

/**
 * activation(x · gateᵀ) × (x · upᵀ): the first half of a transformer's feed-forward layer. The weights are as for
 * `linear`, and have one dtype and shape. One kernel does all of it, unless the cost model prefers separate ones.
 *
 * @example
 * const update = linear(gatedLinear(x, gate, up), down);
 */
export function gatedLinear(x: Tensor, gate: Tensor, up: Tensor, options: GatedLinearOptions = {}): Tensor {
  return runGatedLinear(x, gate, up, options);
}
