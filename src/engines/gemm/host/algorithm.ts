import { ceilDiv, roundUp } from "../../../core/integers.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { hostOf, withSuitedVectors } from "../../host.js";
import { planRowTiles, tileCount } from "../groups.js";
import { operandArguments, operandSpec } from "../operand.js";
import { type GemmProblem, productArguments } from "../problem.js";
import { resultSpec } from "../result.js";
import { blockingFor, MAX_BLOCK, packsRows, panelWidth, pickBlocking } from "./blocking.js";
import { hostGemmKernel } from "./kernel.js";
import { packKernel } from "./pack.js";

/** The weights in panels, kept until they are next written. */
function packedWeights(problem: GemmProblem, planner: Planner, paddedColumns: number, blockDepth: number): View {
  const { b, batches, n, k, precision } = problem;
  const { target } = hostOf(planner.hardware);
  const { view, ...layout } = b;
  const key = `panels ${blockDepth} ${JSON.stringify(layout)}`;
  return planner.derived(view, key, { shape: [batches, k, paddedColumns], dtype: precision }, (packed) => {
    const args = { b: operandArguments(b), packed, n, k, paddedColumns, blockDepth };
    const chunks = batches * ceilDiv(n, MAX_BLOCK.columns);
    planner.launchHost(packKernel({ spec: operandSpec(b), target, precision }), chunks, args);
  });
}

/** Columns are padded to whole panels, so AVX2 is better only if they all fit one of its 16-column panels. */
const paddedWidth = ({ n }: GemmProblem): number => (n > 16 ? roundUp(n, 32) : 0);

export const hostGemm: Algorithm<GemmProblem> = defineAlgorithm(
  "gemm/host-product",
  "cpu",
  withSuitedVectors(paddedWidth, {
    name: "host-product",
    cost: (problem, hardware) => blockingFor(problem, hardware).seconds,
    plan(problem, planner) {
      const { a, b, result, batches, n, parts, partDepth, precision } = problem;
      const { target } = hostOf(planner.hardware);
      const blocking = pickBlocking(problem, planner);
      const { blockRows, blockColumns, blockDepth } = blocking;
      const paddedColumns = roundUp(n, panelWidth(target, precision));
      const packed = b.isWeight && parts === 1 ? packedWeights(problem, planner, paddedColumns, blockDepth) : undefined;
      const chosen = hostGemmKernel({
        target,
        precision,
        a: operandSpec(a),
        packsRows: packsRows(problem),
        isSplitK: parts > 1,
        isGrouped: problem.groups !== undefined,
        b: packed ? undefined : operandSpec(b),
        result: resultSpec(result),
      });
      const list = planRowTiles(problem, blockRows, planner);
      planner.launchHost(chosen, tileCount(problem, { rows: blockRows, columns: blockColumns }), {
        ...productArguments(problem),
        ...blocking,
        packed,
        rowTiles: list && { list, count: list.shape[0] },
        splitK: { batches, partDepth },
        paddedColumns,
        keepsAccumulators: partDepth > blockDepth ? 1 : 0,
      });
    },
  }),
);
