// For large channels-last depthwise layers, which wait for memory: nearly every pixel is read once.
import type { Hardware } from "../../../../backends/backend.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilPowerOfTwo } from "../../../../core/integers.js";
import { ptxCost } from "../../../../engines/gpu.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import type { ConvProblem } from "../../problem.js";
import { destinationArguments } from "../problem.js";
import { stripArguments } from "./cut.js";
import { depthwiseStripKernel } from "./kernel.js";
import { type Schedule, schedulesOf } from "./schedule.js";
import { CHUNK_BYTES, stripObstacle, stripSpecs } from "./spec.js";

const THREADS = 128;
/** With fewer lanes, the pixels of a stage would meet in its banks. */
const CHOICES = { lanes: [4, 8, 16], runs: [2, 1], rows: [4, 2, 1] } as const;

function schedulesFor(problem: ConvProblem, { target }: Hardware): Schedule[] {
  const width = CHUNK_BYTES / sizeOf(problem.x.dtype);
  const mostLanes = Math.max(ceilPowerOfTwo(problem.geometry.groups / width), CHOICES.lanes[0]);
  return CHOICES.lanes
    .filter((lanes) => lanes <= mostLanes)
    .flatMap((lanes) => CHOICES.runs.map((run) => ({ width, run, lanes })))
    .flatMap((assignment) => CHOICES.rows.flatMap((rows) => stripSpecs(problem, assignment, THREADS, rows)))
    .flatMap((spec) => schedulesOf(problem, spec, target));
}

export const depthwiseStrips: Algorithm<ConvProblem> = defineAlgorithm("conv/strips", "gpu", {
  name: "direct",
  obstacle(problem, hardware) {
    const { x, output, epilogue } = problem;
    if (x.dtype === "f64" || output.dtype !== x.dtype) return "strips take and give one of f32, f16 and bf16";
    // Nothing would hide the wait for it.
    if (epilogue.addend) return "strips add no residual";
    if (output.count === 0 || output.widthAlong(1) * sizeOf(x.dtype) < CHUNK_BYTES)
      return "strips need a result whose channels are contiguous and aligned";
    return stripObstacle(problem, hardware);
  },
  cost: (problem, hardware) =>
    ptxCost(hardware, Math.min(...schedulesFor(problem, hardware).map(({ seconds }) => seconds))),
  plan(problem, planner) {
    const { spec, cut, resident, slabs, stretches } = planner.pick(
      "depthwise strips",
      schedulesFor(problem, planner.hardware),
      ({ seconds }) => seconds,
      ({ spec: { window, rows, stages }, stretches }) => ({
        lanes: window.lanes,
        run: window.run,
        rows,
        stages,
        stretches,
      }),
    );
    planner.launch(depthwiseStripKernel(spec, resident), slabs * stretches, {
      ...stripArguments(problem, cut, stretches),
      ...destinationArguments(problem),
      slabs,
    });
  },
});
