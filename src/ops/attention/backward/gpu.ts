import { precisionOf, type RealDType } from "../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../core/integers.js";
import { withStrides } from "../../../engines/views.js";
import type { Target } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { gpuSpecOf, maskRegistersOf, rowGridOf, sectionOf } from "../gpu/grid.js";
import { type Footprint, heightOf, secondsPerScore, type Tiling, tallTilingsOf, tileDTypeOf } from "../gpu/tilings.js";
import { gpuRows } from "../problem.js";
import { type KeyGradients, keyGradientKernel } from "./gpu-keys.js";
import { queryGradientKernel } from "./gpu-queries.js";
import { RECORD_SIZE } from "./gpu-slow-path.js";
import { type BackwardProblem, gradientArguments, gradientSpecOf } from "./problem.js";

/** The footprint of the dK and dV kernel, or without `wanted` of the dQ kernel. */
function footprintOf(problem: BackwardProblem, target: Target, wanted?: KeyGradients): Footprint {
  const { q, k, v, gradOutput, softcap } = problem;
  const [resident, streamed, accumulators]: View[][] = wanted
    ? [wanted.includes("gradKey") ? [k, v] : [k], [q, gradOutput], wanted.map((of) => problem[of])]
    : [[q, gradOutput], [k, v], [q]];
  return {
    dtype: tileDTypeOf(q.dtype as RealDType, target),
    resident: resident.map(gpuRows),
    streamed: streamed.map(gpuRows),
    accumulators: accumulators.map(gpuRows),
    registersPerScore:
      (wanted ? 2.5 : 2) + Math.max(maskRegistersOf(problem), softcap ? 1 : 0) * (wanted?.length === 2 ? 1.25 : 1),
  };
}

const fits = (problem: BackwardProblem, target: Target, wanted?: KeyGradients): boolean =>
  tallTilingsOf(footprintOf(problem, target, wanted), target).length > 0;

function passesOf(problem: BackwardProblem, target: Target): KeyGradients[] {
  const both: KeyGradients = ["gradValue", "gradKey"];
  return fits(problem, target, both) ? [both] : both.map((one) => [one]);
}

/** The tiling of the dK and dV kernel, or without `wanted` of the dQ kernel. */
function pickTiling(problem: BackwardProblem, planner: Planner, wanted?: KeyGradients) {
  const { target } = planner.hardware;
  const footprint = footprintOf(problem, target, wanted);
  const { shape } = wanted ? problem.k : problem.q;
  const specOf = (tiling: Tiling) => {
    const sides = [heightOf(tiling), tiling.streamed];
    return gpuSpecOf(problem, tiling.dtype, 1, wanted ? sides.reverse() : sides);
  };
  const tiling = planner.pick(
    `attention ${wanted?.join(" and ") ?? "gradQuery"} tiling`,
    tallTilingsOf(footprint, target),
    (it) => {
      const waves = ceilDiv(shape[0] * shape[1] * ceilDiv(shape[2], heightOf(it)), target.multiprocessors);
      return waves * heightOf(it) * secondsPerScore(it, footprint, target, specOf(it));
    },
  );
  return { tiling, spec: { ...specOf(tiling), ...gradientSpecOf(problem, gpuRows) } };
}

export const gpuBackward: Algorithm<BackwardProblem> = defineAlgorithm("attention-backward/flash", "gpu", {
  name: "flash",
  obstacle: (problem, { target }) =>
    [undefined, ...passesOf(problem, target)].every((wanted) => fits(problem, target, wanted))
      ? undefined
      : `the gradients of heads of ${problem.q.shape[3]} and ${problem.v.shape[3]} do not fit a block of ${target.name}`,
  plan(problem, planner) {
    const { q, k } = problem;
    const { tiling, spec } = pickTiling(problem, planner);
    const grid = rowGridOf(problem, 1, heightOf(tiling));
    const rows = [q.shape[0], q.shape[1], roundUp(q.shape[2], heightOf(tiling))];
    const [statistics, records] = [2, RECORD_SIZE].map((size) =>
      withStrides(planner.scratch({ shape: [...rows, size], dtype: precisionOf(q.dtype) })),
    );
    const queryTiles = grid.args.tiles;
    const shifted = withStrides(planner.scratch({ shape: rows.with(2, queryTiles), dtype: "u32" }));
    const args = { ...grid.args, ...gradientArguments(problem), statistics, records, shifted, queryTiles };
    planner.launch(queryGradientKernel(spec, tiling), grid.blocks, args);

    for (const wanted of passesOf(problem, planner.hardware.target)) {
      const keys = pickTiling(problem, planner, wanted);
      const groups = k.shape[0] * k.shape[1];
      const tiles = ceilDiv(k.shape[2], heightOf(keys.tiling));
      const section = sectionOf(groups, [q, problem.gradOutput]);
      planner.launch(keyGradientKernel(keys.spec, keys.tiling, wanted), groups * tiles, { ...args, tiles, section });
    }
  },
});
