// The weights are recomputed from each row's log-sum-exp, L = m + log l. A large L has rounded log l away, so it is
// "coarse", and m and l are then found again from the scores.
import type { Real } from "../../../core/arithmetic.js";
import { sizeOf } from "../../../core/dtypes.js";
import type { AttentionSpec } from "../problem.js";

/** From these sizes on, the rounding of a log-sum-exp would show in the gradients. */
const COARSE_FROM = { half: 1024, full: 64 } as const;
const EPSILON = { f32: 2 ** -23, f64: 2 ** -52 } as const;

/** −∞ is exact: it stands for a row that sees no key. */
export function isCoarse<V extends Real<V>>({ q }: AttentionSpec, logSumExp: V): ReturnType<V["lt"]> {
  const size = logSumExp.abs().eq(Infinity).select(logSumExp.constant(0), logSumExp.abs());
  return size.constant(COARSE_FROM[sizeOf(q.dtype) === 2 ? "half" : "full"]).lt(size) as ReturnType<V["lt"]>;
}

/**
 * Whether the caller's log-sum-exp spans more keys than the one found here, as when the gradients of merged parts are
 * taken a part at a time. The caller's must then be kept. The two passes round their scores differently, so some slack
 * is allowed. It is larger where the rounding is so coarse that keeping the caller's by mistake would do harm.
 */
export function spansMoreKeys<V extends Real<V>>(given: V, found: V): ReturnType<V["lt"]> {
  const ulp = given.abs().mul(EPSILON[given.precision]);
  return ulp
    .lt(2 ** -7)
    .select(ulp.mul(8), ulp.mul(2048))
    .lt(given.sub(found)) as ReturnType<V["lt"]>;
}
