import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import type { Target } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { type Tilings, withBestTiling } from "../../gpu.js";
import { planRowTiles, rowTileCount, tileCount } from "../groups.js";
import type { GemmProblem } from "../problem.js";
import { resultArguments, resultSpec, resultWidth } from "../result.js";
import { multipliesBytes, tensorCoreGemm } from "../sm80/algorithms.js";
import { tileOrderArguments } from "../sm80/tile-order.js";
import { hopperKernel } from "./kernel.js";
import { loaderArguments, loaderSpec } from "./loader.js";
import { hasTaps, type MappedOperands, mapOperands } from "./operands.js";
import { mapResult } from "./store.js";
import { legalTilings, type Tiling, tilingSeconds } from "./tilings.js";

function tilingsOf(problem: GemmProblem, target: Target): Tilings<Tiling> {
  const { batches, m, n, parts, result } = problem;
  const operands = mapOperands(problem) as MappedOperands;
  // A TMA store's box would spill from one group into the next.
  const resultMap = problem.groups ? undefined : mapResult(problem);
  const spec = {
    a: loaderSpec(operands.a),
    b: loaderSpec(operands.b),
    result: resultSpec(result),
    width: resultMap ? undefined : resultWidth(result),
    isGrouped: problem.groups !== undefined,
  };
  return {
    all: legalTilings(problem, operands, resultMap !== undefined, target),
    seconds: (tiling) => tilingSeconds(problem, operands, tiling, target),
    plan(planner, tiling) {
      const { rows, columns, cluster } = tiling;
      const count = tileCount(problem, { rows: rows * cluster, columns });
      const depth = tiling.depthBytes / sizeOf(problem.dtype);
      const perTap = ceilDiv(operands.run, depth);
      const total = operands.taps * perTap;
      const clusters = Math.min(count, Math.floor(target.multiprocessors / cluster));
      planner.launch(hopperKernel({ ...spec, tiling }), clusters * cluster, {
        a: loaderArguments(operands.a),
        b: loaderArguments(operands.b),
        resultMap,
        result: resultArguments(result),
        m,
        n,
        batches,
        steps: { total, perTap, perPart: parts > 1 ? problem.partDepth / depth : total },
        rowTiles: planRowTiles(problem, rows, planner),
        tiles: { count, ...tileOrderArguments(rowTileCount(problem, rows * cluster), ceilDiv(n, columns)) },
      });
    },
  };
}

export const hopperGemm: Algorithm<GemmProblem> = defineAlgorithm("gemm/wgmma", "gpu", {
  name: "wgmma",
  obstacle(problem, hardware) {
    if (!hardware.target.hasWgmma) return "only Hopper has wgmma";
    const size = sizeOf(problem.dtype);
    const dtypes = [problem.a.view.dtype, problem.b.view.dtype];
    if (dtypes.some((dtype) => sizeOf(dtype) !== size)) return "TMA does not convert";
    const operands = mapOperands(problem);
    if (!operands) return "TMA cannot address the operands";
    if (problem.groups && operands.a.major !== "k") return "a group may start on any row, which TMA cannot read across";
    if (problem.parts > 1 && hasTaps(operands) && (operands.run * size) % 32 !== 0)
      return "it cuts a depth of taps only where whole stages fill each tap";
    if (size !== 2 && (operands.a.major !== "k" || operands.b.major !== "k"))
      return "wgmma transposes only 16-bit operands";
    if (size === 1 && !multipliesBytes(problem, true)) return "the sums could overflow 32 bits";
    return tensorCoreGemm.obstacle(problem, hardware);
  },
  ...withBestTiling("wgmma tiling", tilingsOf),
});
