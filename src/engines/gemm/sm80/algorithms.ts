import type { Target } from "../../../compiler/ptx/targets.js";
import { type DType, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { type Tilings, withBestTiling } from "../../gpu.js";
import { planRowTiles, rowTileCount, tileCount } from "../groups.js";
import { accessWidth, type Operand, operandSpec } from "../operand.js";
import { type GemmProblem, productArguments } from "../problem.js";
import { resultSpec, resultWidth } from "../result.js";
import { type GemmSpec, gemmKernel } from "./kernel.js";
import type { LoaderSpec } from "./loader.js";
import { tileOrderArguments } from "./tile-order.js";
import { legalTilings, type Tiling, tilingSeconds } from "./tilings.js";

/** Products of int8 are summed in 32 bits. */
const MAX_INT8_DEPTH = 2 ** 31 / 128 ** 2 - 1;

/**
 * Whether tensor cores take 8-bit operands as they are. Both must be K-major, since 8-bit tiles cannot be transposed.
 */
export function multipliesBytes({ dtype, a, b, partDepth }: GemmProblem, takesFp8: boolean): boolean {
  const isOffered = dtype === "i8" ? partDepth <= MAX_INT8_DEPTH : takesFp8;
  return isOffered && [a, b].every((operand) => operandSpec(operand).major === "k");
}

function elementOf(core: GemmSpec["core"], problem: GemmProblem, target: Target): DType {
  if (core === "fma") return problem.precision;
  if (sizeOf(problem.dtype) > 1) return problem.dtype;
  // f16 holds every int8 and fp8 exactly.
  return multipliesBytes(problem, target.hasFp8Mma) ? problem.a.view.dtype : "f16";
}

function tilingsOf(core: GemmSpec["core"], problem: GemmProblem, target: Target): Tilings<Tiling> {
  const { precision, result, batches, n, partDepth } = problem;
  const element = elementOf(core, problem, target);
  const loader = (operand: Required<Operand>): LoaderSpec => {
    const spec = operandSpec(operand);
    // A group may start on any row, so no access can run across rows.
    if (problem.groups && operand === problem.a && spec.major === "mn") return { ...spec, width: 1 };
    return { ...spec, width: Math.min(accessWidth(operand, spec.major), 16 / sizeOf(element)) };
  };
  const spec = {
    core,
    element,
    precision,
    a: loader(problem.a),
    b: loader(problem.b),
    result: resultSpec(result),
    width: resultWidth(result),
    isSplitK: problem.parts > 1,
    isGrouped: problem.groups !== undefined,
  };
  return {
    all: legalTilings(spec, target),
    seconds: (tiling) => tilingSeconds(problem, spec, tiling, target),
    plan: (planner, tiling) =>
      planner.launch(gemmKernel({ ...spec, tiling }), tileCount(problem, tiling), {
        ...productArguments(problem),
        rowTiles: planRowTiles(problem, tiling.rows, planner),
        splitK: { batches, partDepth },
        ...tileOrderArguments(rowTileCount(problem, tiling.rows), ceilDiv(n, tiling.columns)),
      }),
  };
}

export const fmaGemm = defineAlgorithm<GemmProblem>("gemm/fma", "gpu", {
  name: "fma",
  ...withBestTiling("fma tiling", (problem, target) => tilingsOf("fma", problem, target)),
});

export const tensorCoreGemm = defineAlgorithm<GemmProblem>("gemm/tensor-core", "gpu", {
  name: "tensor-core",
  obstacle({ dtype, allowTf32 }, { target }) {
    if (dtype === "f64" || (dtype === "f32" && !allowTf32)) return `tensor cores would round ${dtype}`;
    const isMissing = (dtype === "bf16" && !target.hasBf16) || (dtype === "f32" && !target.hasTf32);
    return isMissing ? `the tensor cores of ${target.name} do not take ${dtype}` : undefined;
  },
  ...withBestTiling("mma tiling", (problem, target) => tilingsOf("mma", problem, target)),
});
