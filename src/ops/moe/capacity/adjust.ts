import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { checkBoolean, checkInteger, checkOptions, MAX_INT32 } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../../core/integers.js";
import { showShape } from "../../../core/shapes.js";
import { checkDTypeAmong, checkTyped } from "../../../engines/checks.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { conserveKernel, SCALE_THREADS, scaleKernel } from "./adjust-kernels.js";
import { type BoundsOptions, checkBounds } from "./bounds.js";

export interface AdjustCapacitiesOptions extends BoundsOptions {
  /** The capacity of an expert that gets an even share of the tokens. */
  readonly base: number;
  /** How many assignments were counted. With `conserve` it cancels out, and may be left out. */
  readonly tokens?: number;
  /** Scales all shares by one factor, so that after clamping they add up to exactly base × experts. Default false. */
  readonly conserve?: boolean;
  /** An i32 tensor or view to write into. It may be exactly `counts`. */
  readonly out?: Tensor;
}

/** The search takes up to 95 reductions, which are quickest in a small block. */
const EXPERTS_PER_THREAD = 8;
const MAX_THREADS = 512;

const run = operator(
  "adjustCapacities",
  ["counts"],
  (planner, counts: View, options: Planned<AdjustCapacitiesOptions>) => {
    checkOptions("the options", options, ["base", "tokens", "min", "max", "conserve", "out"]);
    const { tokens, conserve = false, out } = options;
    const { shape, rank, count: experts } = checkDTypeAmong("counts", counts, ["i32"]);
    if (rank !== 1 || experts > MAX_INT32) {
      fail("INVALID_SHAPE", `counts must be [experts], with up to 2^31 − 1 of them, got ${showShape(shape)}`);
    }
    const base = checkInteger("base", options.base, 1);
    const { min, max } = checkBounds(options, MAX_INT32);
    if (out !== undefined) checkTyped("out", out, ["i32"]);
    const capacities = planner.result({ shape, dtype: "i32" }, out, { inPlace: [counts] });
    const countStride = counts.strides[0];
    const capacityStride = capacities.strides[0];
    const args = { counts, countStride, capacities, capacityStride, experts, min, max };
    const total = BigInt(base) * BigInt(experts);
    const checkTokens = (): bigint => BigInt(checkInteger("tokens", tokens, 1, Number.MAX_SAFE_INTEGER));

    if (checkBoolean("conserve", conserve)) {
      if (tokens !== undefined) checkTokens();
      if (base < min || base > max) {
        const bound = base < min ? `at least min (${min})` : `at most max (${max})`;
        fail(
          "INVALID_ARGUMENT",
          `the bounds forbid conserve: ${experts} capacities of ${bound} cannot add up to base × experts (${total})`,
        );
      }
      planner.algorithm = "apportion";
      // The CPU runs threads one after another, and would spend its time switching between them.
      const threads = planner.hardware.host
        ? 1
        : clamp(ceilPowerOfTwo(experts / EXPERTS_PER_THREAD), WARP_SIZE, MAX_THREADS);
      planner.launch(conserveKernel(threads), Math.min(experts, 1), { ...args, total });
    } else {
      const denominator = checkTokens();
      // At a rate of `max`, one token already fills an expert. Stopping there keeps products within 64 bits.
      const rate = { whole: Math.min(Number(total / denominator), max), numerator: total % denominator, denominator };
      planner.algorithm = "scale";
      planner.launch(scaleKernel(), ceilDiv(experts, SCALE_THREADS), { ...args, ...rate });
    }
    return capacities;
  },
);

/**
 * Capacities that follow the load: for each expert ceil(base × count × experts / tokens), exactly, then clamped.
 * With `conserve`, idle experts give their share to busy ones and the total stays base × experts.
 *
 * @example
 * const capacity = adjustCapacities(counts, { base: 160, tokens: 1024, max: 320 });
 */
export function adjustCapacities(counts: Tensor, options: AdjustCapacitiesOptions): Tensor {
  return run(counts, options);
}
