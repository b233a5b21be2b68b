import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { checkBoolean, checkInteger, MAX_INT32 } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../../core/integers.js";
import { showShape } from "../../../core/shapes.js";
import { checkTyped } from "../../../engines/checks.js";
import { hostOf } from "../../../engines/host.js";
import { checkedAsI32, checkIndices } from "../../../engines/indices.js";
import { defineOperator, type Tensor } from "../../../runtime/operator/index.js";
import { conserveKernel, SCALE_THREADS, scaleKernel } from "./adjust-gpu.js";
import { hostConserveKernel, hostScaleKernel } from "./adjust-host.js";
import { type BoundsOptions, checkBounds } from "./bounds.js";
import { rateOf } from "./rate.js";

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

/**
 * Capacities that follow the load: for each expert ceil(base × count × experts / tokens), exactly, then clamped.
 * With `conserve`, idle experts give their share to busy ones and the total stays base × experts.
 *
 * @example
 * const capacity = adjustCapacities(counts, { base: 160, tokens: 1024, max: 320 });
 */
export const adjustCapacities: (counts: Tensor, options: AdjustCapacitiesOptions) => Tensor = defineOperator({
  name: "adjustCapacities",
  parameters: ["counts"],
  options: ["base", "tokens", "min", "max", "conserve", "out"],
  infer(results, counts, options) {
    const { base, tokens, conserve = false, out } = options;
    const { shape, rank, count: experts } = checkIndices("counts", counts);
    if (rank !== 1 || experts > MAX_INT32)
      fail("INVALID_SHAPE", `counts must be [experts], with up to 2^31 − 1 of them, got ${showShape(shape)}`);
    const total = BigInt(checkInteger("base", base, 1)) * BigInt(experts);
    const { min, max } = checkBounds(options, MAX_INT32);
    if (out !== undefined) checkTyped("out", out, ["i32"]);
    const result = results.add({ shape, dtype: "i32" }, out, { inPlace: [counts] });
    if (!checkBoolean("conserve", conserve) || tokens !== undefined)
      checkInteger("tokens", tokens, 1, Number.MAX_SAFE_INTEGER);
    if (conserve && (base < min || base > max)) {
      const bound = base < min ? `at least min (${min})` : `at most max (${max})`;
      fail(
        "INVALID_ARGUMENT",
        `the bounds forbid conserve: ${experts} capacities of ${bound} cannot add up to base × experts (${total})`,
      );
    }
    return { result, counts, min, max, total, tokens: conserve ? undefined : tokens };
  },
  plan(planner, { result: capacities, counts: given, min, max, total, tokens }) {
    const counts = checkedAsI32(planner, "counts", given);
    const experts = counts.count;
    const strides = { countStride: counts.strides[0], capacityStride: capacities.strides[0] };
    const args = { counts, capacities, ...strides, experts, min, max };
    const isDense = strides.countStride === 1 && strides.capacityStride === 1;
    const target = planner.hardware.host && hostOf(planner.hardware).target;
    if (tokens === undefined) {
      planner.algorithm = "apportion";
      const threads = clamp(ceilPowerOfTwo(experts / EXPERTS_PER_THREAD), WARP_SIZE, MAX_THREADS);
      if (target) planner.launchHost(hostConserveKernel(isDense, target), Math.min(experts, 1), { ...args, total });
      else planner.launch(conserveKernel(threads), Math.min(experts, 1), { ...args, total });
    } else {
      planner.algorithm = "scale";
      const rate = rateOf(total, BigInt(tokens), max);
      if (target) planner.launchHost(hostScaleKernel(isDense, target), Math.min(experts, 1), { ...args, rate });
      else planner.launch(scaleKernel(), ceilDiv(experts, SCALE_THREADS), { ...args, rate });
    }
  },
  examples: ["8:i32:0..99 base=50 tokens=400", "37:i32:-5..99 base=50 min=10 max=80 conserve=true"],
  workloads: [{ call: "64:i32:0..512 base=320 tokens=16384" }],
});
