import type { Hardware } from "../../../backends/backend.js";
import type { Target } from "../../../compiler/ptx/targets.js";
import { type DType, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { LAUNCH_SECONDS } from "../../gpu.js";
import { planRowTiles, rowTileCount } from "../groups.js";
import { accessWidth, type Operand, operandArguments, operandSpec } from "../operand.js";
import type { GemmProblem } from "../problem.js";
import { resultArguments, resultSpec, resultWidth } from "../result.js";
import { type GemmSpec, gemmKernel } from "./kernel.js";
import type { LoaderSpec } from "./loader.js";
import { tileOrderArguments } from "./tile-order.js";
import { legalTilings, type Tiling, tilingSeconds } from "./tilings.js";

/** Products of int8 are summed in 32 bits. */
const MAX_INT8_DEPTH = 2 ** 31 / 128 ** 2 - 1;

/**
 * Whether tensor cores take 8-bit operands as they are. Both must be K-major, since 8-bit tiles cannot be transposed.
 */
export function multipliesBytes(
  { dtype, a, b, partDepth }: GemmProblem,
  target: Target,
  instruction: "mma" | "wgmma",
): boolean {
  const takesFp8 = instruction === "mma" ? target.hasFp8Mma : target.hasWgmma;
  const isOffered = dtype === "i8" ? partDepth <= MAX_INT8_DEPTH : takesFp8;
  return isOffered && [a, b].every((operand) => operandSpec(operand).major === "k");
}

function elementOf(core: GemmSpec["core"], problem: GemmProblem, target: Target): DType {
  if (core === "fma") return problem.precision;
  if (sizeOf(problem.dtype) > 1) return problem.dtype;
  // f16 holds every int8 and fp8 exactly.
  return multipliesBytes(problem, target, "mma") ? problem.a.view.dtype : "f16";
}

function specialise(core: GemmSpec["core"], problem: GemmProblem, { target }: Hardware) {
  const { precision, result } = problem;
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
    spec,
    tilings: legalTilings(spec, target),
    seconds: (tiling: Tiling): number => tilingSeconds(problem, spec, tiling, target),
  };
}

function gpuProduct(
  name: string,
  core: GemmSpec["core"],
  obstacle: Algorithm<GemmProblem>["obstacle"],
): Algorithm<GemmProblem> {
  return defineAlgorithm(`gemm/${name}`, "gpu", {
    name,
    obstacle,
    cost(problem, hardware) {
      const { tilings, seconds } = specialise(core, problem, hardware);
      return LAUNCH_SECONDS + Math.min(...tilings.map(seconds));
    },
    plan(problem, planner) {
      const { batches, m, n, k, parts, partDepth } = problem;
      const { spec, tilings, seconds } = specialise(core, problem, planner.hardware);
      const tiling = planner.pick(`${core} tiling`, tilings, seconds);
      const tilesDown = rowTileCount(problem, tiling.rows);
      const tilesAcross = ceilDiv(n, tiling.columns);
      planner.launch(gemmKernel({ ...spec, tiling }), parts * batches * tilesDown * tilesAcross, {
        a: operandArguments(problem.a),
        b: operandArguments(problem.b),
        result: resultArguments(problem.result),
        m,
        n,
        k,
        rowTiles: planRowTiles(problem, tiling.rows, planner),
        splitK: { batches, partDepth },
        ...tileOrderArguments(tilesDown, tilesAcross),
      });
    },
  });
}

export const fmaGemm: Algorithm<GemmProblem> = gpuProduct("fma", "fma", () => undefined);

export const tensorCoreGemm: Algorithm<GemmProblem> = gpuProduct(
  "tensor-core",
  "mma",
  ({ dtype, allowTf32 }, { host, target }) => {
    if (host) return "the CPU has no tensor cores";
    if (dtype === "f64" || (dtype === "f32" && !allowTf32)) return `tensor cores would round ${dtype}`;
    return (dtype === "bf16" && !target.hasBf16) || (dtype === "f32" && !target.hasTf32)
      ? `the tensor cores of ${target.name} do not take ${dtype}`
      : undefined;
  },
);
