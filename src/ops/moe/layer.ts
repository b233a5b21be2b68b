import { checkBoolean, checkChoice, checkInteger, MAX_INT32 } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { reshapeStrides } from "../../core/shapes.js";
import {
  checkLayerPrecision,
  checkOptionalReal,
  checkReal,
  checkSizes,
  type LayerPrecisionOption,
  type OutOption,
} from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { asMatrix } from "../../engines/packed.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Quantized } from "../quant/weights.js";
import { checkLogits, checkMatrices, checkOptionalCapacity } from "./checks.js";
import { grouped, perToken } from "./paths.js";
import { planRoutes } from "./route.js";

export interface MoeOptions extends OutOption, LayerPrecisionOption {
  /** `[experts, inner, hidden]`, in the dtype of `x` or a narrower float, or quantized. */
  readonly gate: Tensor | Quantized;
  readonly up: Tensor | Quantized;
  /** `[experts, hidden, inner]` */
  readonly down: Tensor | Quantized;
  /** How many experts each token goes to. Default 1. */
  readonly topK?: number;
  /** As in `routeTopK`. Default true. */
  readonly normalize?: boolean;
  /** How many assignments each expert keeps, as in `overflowMask`. Default: all. */
  readonly capacity?: number | Tensor;
  /** `"per-token"` is for a few tokens, and `"grouped"` for many. Default `"auto"`. */
  readonly algorithm?: "auto" | "per-token" | "grouped";
  /** Scratch memory. Left out, it comes from the pool. */
  readonly workspace?: DeviceBuffer;
}

/**
 * A layer of SwiGLU experts. Each token of `x`, `[..., hidden]`, goes to the experts that `routeTopK` finds in its
 * `logits`, and their results are summed with its weights. A dropped assignment adds nothing, and the other weights are
 * not renormalised. Nothing passes through the host.
 *
 * @example
 * const y = moe(x, linear(x, router), { gate, up, down, topK: 2 });
 */
export const moe: (x: Tensor, logits: Tensor, options: MoeOptions) => Tensor = defineOperator({
  name: "moe",
  parameters: ["x", "logits"],
  options: ["gate", "up", "down", "topK", "normalize", "capacity", "algorithm", "precision", "out", "workspace"],
  infer(results, x, logits, options) {
    const { shape, dtype, rank } = checkReal("x", x);
    if (rank === 0) fail("INVALID_SHAPE", "x must be [..., hidden], got []");
    const experts = checkLogits(logits);
    const leading = shape.slice(0, -1);
    const hidden = shape[rank - 1];
    checkSizes("logits", logits, [...leading, "experts"]);
    const gate = checkMatrices("gate", options.gate, dtype, [experts, "inner", hidden]);
    const up = checkMatrices("up", options.up, dtype, gate.shape);
    const down = checkMatrices("down", options.down, dtype, [experts, hidden, gate.shape[1]]);
    const topK = checkInteger("topK", options.topK ?? 1, 1, experts);
    if (product(leading) * topK > MAX_INT32)
      fail("UNSUPPORTED", `there may be up to 2^31 − 1 assignments, got ${product(leading) * topK}`);
    const normalize = checkBoolean("normalize", options.normalize ?? true);
    const capacity = checkOptionalCapacity(options.capacity, experts);
    const precision = checkLayerPrecision(options);
    const { algorithm = "auto" } = options;
    checkChoice("algorithm", algorithm, ["auto", "per-token", "grouped"]);
    const result = results.add({ shape, dtype }, checkOptionalReal("out", options.out));
    return { result, x, logits, topK, normalize, algorithm, layer: { gate, up, down, capacity, precision } };
  },
  plan(planner, { result, x, logits, topK, normalize, algorithm, layer }) {
    if (result.count === 0) return;
    const rows = asMatrix(planner, x);
    // A result whose tokens do not flatten into rows is written by way of scratch memory.
    const output = reshapeStrides(result, rows.shape) ? result : planner.scratch(result);
    const routes = (["i32", precisionOf(x.dtype)] as const).map((type) =>
      planner.scratch({ shape: x.shape.with(-1, topK), dtype: type }),
    );
    planRoutes(planner, logits, routes[0], routes[1], normalize);
    const [assignments, weights] = routes.map((view) => asMatrix(planner, view));
    const problem = { x: rows, result: asMatrix(planner, output), assignments, weights, ...layer };
    solve([perToken, grouped], problem, planner, algorithm);
    if (output !== result) planMap(planner, COPY, result, [output]);
  },
  examples: [
    "20x32 20x4:f32 gate=@4x64x32 up=@4x64x32 down=@4x32x64 topK=2",
    "2x3x21 2x3x5:f32 gate=@5x19x21 up=@5x19x21 down=@5x21x19 topK=2 capacity=2",
    "2x32 2x5:f32 gate=@5x32x32:q4_0 up=@5x32x32:q4_0 down=@5x32x32:q8_0 topK=2 precision=f32",
  ],
  workloads: [
    { call: "4096x4096 4096x8 gate=@8x14336x4096 up=@8x14336x4096 down=@8x4096x14336 topK=2" },
    {
      call: "256x128 256x8:f32 gate=@8x256x128 up=@8x256x128 down=@8x128x256 topK=2",
      demo: {
        title: "moe, top 2 of 8",
        small: "16x32 16x8:f32 gate=@8x32x32 up=@8x32x32 down=@8x32x32 topK=2",
        flops: ([tokens], _, [, inner, hidden]) => 2 * tokens * 2 * 3 * hidden * inner,
      },
    },
  ],
});
