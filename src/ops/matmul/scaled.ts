import type { Hardware } from "../../backends/backend.js";
import { checkChoice, checkNumber } from "../../core/check.js";
import { lastOf } from "../../core/collections.js";
import { type DType, precisionOf, REAL_DTYPES, type RealDType } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { roundUp } from "../../core/integers.js";
import { showShape } from "../../core/shapes.js";
import { checkBroadcast, checkOptionalReal, checkTyped } from "../../engines/checks.js";
import { checkStage } from "../../engines/epilogue.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { defineOperator, type Planner, type Tensor } from "../../runtime/operator/index.js";
import { MAX_ALIGNMENT, type View } from "../../runtime/plan/view.js";
import { type Factors, planFactors } from "./factors.js";
import type { LinearOptions } from "./linear.js";

export interface ScaledMatmulOptions extends Omit<LinearOptions, "precision" | "batchNorm" | "residual"> {
  /** A number, or an f32 tensor: one value, `[m]`, or whatever broadcasts to `a` with a last axis of one. Default 1. */
  readonly scaleA?: Tensor | number;
  /** The same for the columns of `b`: one value, `[n]`, or `[..., 1, n]`. */
  readonly scaleB?: Tensor | number;
  /** Of the result, unless `out` is given. Default `"f32"`. */
  readonly dtype?: RealDType;
}

const FP8: readonly DType[] = ["e4m3", "e5m2"];

/** A scale as a number and a tensor, which broadcasts to `operand` and does not change along `depthAxis`. */
function checkScale(name: string, scale: unknown, operand: View, depthAxis: -1 | -2): [number, View | undefined] {
  if (scale === undefined || typeof scale === "number") return [checkNumber(name, scale ?? 1), undefined];
  const view = checkTyped(name, scale, ["f32"]);
  const upright = view.rank === 1 && depthAxis === -1 ? view.unsqueeze(1) : view;
  return [1, upright.broadcast(name, operand.shape.with(depthAxis, 1))];
}

const hasByteCores = ({ target }: Hardware, dtype: DType): boolean =>
  dtype === "i8" || target.hasFp8Mma || target.hasWgmma;

/** Tensor cores cannot transpose bytes, so an operand that is not K-major is copied first. B's copy is kept. */
function kMajor(planner: Planner, factors: Factors): Factors {
  const { a, b } = factors;
  const depth = lastOf(a.shape);
  const needsCopy = (view: View): boolean =>
    hasByteCores(planner.hardware, view.dtype) && view.strides[view.rank - 1] !== 1 && view.count > 0;
  // The rows of a copy start at multiples of 16 bytes, as wide loads and TMA want them.
  const paddedLike = ({ shape, dtype }: View) => ({ shape: shape.with(-1, roundUp(depth, MAX_ALIGNMENT)), dtype });
  const unpadded = (padded: View): View => padded.slice(padded.rank - 1, 0, depth);
  const left = needsCopy(a) ? unpadded(planner.scratch(paddedLike(a))) : a;
  if (left !== a) planMap(planner, COPY, left, [a]);
  if (!needsCopy(b)) return { ...factors, a: left };
  const kept = planner.derived(b, "K-major", paddedLike(b), (into) => planMap(planner, COPY, unpadded(into), [b]));
  return { ...factors, a: left, b: unpadded(kept) };
}

/**
 * The CPU multiplies floats: A is widened to the precision of the result, and B kept as f16, which holds every int8 and
 * fp8 exactly.
 */
function widened(planner: Planner, { a, b, ...rest }: Factors): Factors {
  const wide = planner.scratch({ shape: a.shape, dtype: precisionOf(rest.output.dtype) });
  planMap(planner, COPY, wide, [a]);
  const kept = planner.derived(b, "widened", { shape: b.shape, dtype: "f16" }, (into) =>
    planMap(planner, COPY, into, [b]),
  );
  return { ...rest, a: wide, b: kept };
}

/**
 * activation((scaleA · a)·(scaleB · b) + bias), for two int8 or two fp8 matrices. Axes before the last two are
 * batches, and broadcast.
 *
 * @example
 * const y = scaledMatmul(x, weight.permute([1, 0]), { scaleA: perToken, scaleB: perChannel, dtype: "bf16" });
 */
export const scaledMatmul: (a: Tensor, b: Tensor, options?: ScaledMatmulOptions) => Tensor = defineOperator({
  name: "scaledMatmul",
  parameters: ["a", "b"],
  options: ["scaleA", "scaleB", "bias", "activation", "dtype", "out", "workspace"],
  infer(results, a, b, options) {
    checkTyped("a", a, ["i8", ...FP8]);
    checkTyped("b", b, a.dtype === "i8" ? ["i8"] : FP8);
    if (a.rank < 2 || b.rank < 2 || a.shape.at(-1) !== b.shape.at(-2))
      fail(
        "INVALID_SHAPE",
        `a [..., m, k] and b [..., k, n] must agree on k, got ${showShape(a.shape)} and ${showShape(b.shape)}`,
      );
    const m = a.shape[a.rank - 2];
    const n = b.shape[b.rank - 1];
    const batch = checkBroadcast("the batch axes of a and b", a.shape.slice(0, -2), b.shape.slice(0, -2));
    const [factorA, rowScale] = checkScale("scaleA", options.scaleA, a, -1);
    const [factorB, scale] = checkScale("scaleB", options.scaleB, b, -2);
    const out = checkOptionalReal("out", options.out);
    const dtype = checkChoice("dtype", options.dtype ?? out?.dtype ?? "f32", REAL_DTYPES);
    if (out) checkTyped("out", out, [dtype]);
    const { channels, activation } = checkStage(options, n, dtype);
    const output = results.add({ shape: [...batch, m, n], dtype }, out);
    const epilogue = {
      alpha: factorA * factorB,
      channels: { ...(scale && { scale }), ...(channels.bias && { shift: channels.bias }) },
      activation,
    };
    return { result: output, factors: { a, b: b.transpose(), output, epilogue, rowScale } };
  },
  plan(planner, { result, factors }) {
    if (result.count > 0) planFactors(planner, (planner.hardware.host ? widened : kMajor)(planner, factors));
  },
  examples: [
    "72x128:i8 128x40:i8 scaleA=@72:f32",
    "72x128:e4m3 128x40:e4m3 scaleB=@40:f32",
    "2x19x45:e5m2 45x21:e4m3:transposed scaleA=0.5 bias=@21:f32 activation=relu dtype=bf16",
  ],
  workloads: [{ call: "4096x4096:i8 4096x4096:i8 dtype=bf16" }],
});
