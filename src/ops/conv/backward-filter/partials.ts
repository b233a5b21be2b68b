// A filter gradient is a few sums over very many pixels. To fill the machine the pixels are cut into parts, whose
// partial sums are then added in a fixed order. There are no atomics, so every run gives the same bits.

import type { Hardware } from "../../../backends/backend.js";
import { precisionOf, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../core/integers.js";
import { PART_MULTIPLE } from "../../../engines/gemm/problem.js";
import { leastCost, type Method, solve } from "../../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { pixelCount } from "../geometry.js";
import type { FilterGradientProblem } from "../problem.js";
import { SUMS } from "./sum.js";

/** A way to sum over some of the pixels. `into` is `[parts, ...target's shape]`. */
export interface PartialSums {
  readonly name: string;
  obstacle(problem: FilterGradientProblem, hardware: Hardware): string | undefined;
  /** The problem's output, with its axes as the kernel has them. */
  target(problem: FilterGradientProblem): View;
  cost(problem: FilterGradientProblem, hardware: Hardware, into: View, partPixels: number): number;
  plan(problem: FilterGradientProblem, planner: Planner, into: View, partPixels: number): void;
}

/** Rounding errors grow with the length of a running sum, so a longer one is cut even where that gains no speed. */
const MAX_RUNNING_PIXELS = 2 ** 15;
/** The partial sums never take more memory than this, even if the running sums then grow longer. */
const MAX_PARTIAL_BYTES = 2 ** 27;
/** Each number of parts that is tried is about this much larger than the last. */
const GROWTH = 1.1;

function cutsOf(method: PartialSums, problem: FilterGradientProblem, hardware: Hardware, room: number) {
  const target = method.target(problem);
  const pixels = pixelCount(problem.geometry);
  const precision = precisionOf(problem.x.dtype);
  const fitting = Math.floor(Math.min(room, MAX_PARTIAL_BYTES) / Math.max(target.count * sizeOf(precision), 1));
  const most = Math.max(Math.min(fitting, ceilDiv(pixels, PART_MULTIPLE)), 1);
  const fewest = Math.max(Math.min(ceilDiv(pixels, MAX_RUNNING_PIXELS), most), 1);
  const enough = Math.max(fewest, 4 * (hardware.host?.threads ?? hardware.target.multiprocessors));

  const cuts = [];
  for (let wanted = fewest; wanted <= Math.min(most, enough); wanted = Math.ceil(wanted * GROWTH)) {
    const partPixels = roundUp(ceilDiv(Math.max(pixels, 1), wanted), PART_MULTIPLE);
    const parts = Math.max(ceilDiv(pixels, partPixels), 1);
    const into = parts > 1 ? unallocated({ shape: [parts, ...target.shape], dtype: precision }) : target.unsqueeze(0);
    const seconds =
      method.cost(problem, hardware, into, partPixels) +
      (parts > 1 ? leastCost(SUMS, { partials: into, target }, hardware) : 0);
    cuts.push({ parts, partPixels, seconds });
  }
  return cuts;
}

/** Splits the pixels into parts (split-K). A workspace limit gives fewer parts, down to one, which needs none. */
export function withPartialSums(method: PartialSums): Method<FilterGradientProblem> {
  return {
    name: method.name,
    obstacle: method.obstacle,
    cost: (problem, hardware) => Math.min(...cutsOf(method, problem, hardware, Infinity).map(({ seconds }) => seconds)),
    plan(problem, planner) {
      const { hardware, workspaceLimit } = planner;
      const target = method.target(problem);
      const cuts = cutsOf(method, problem, hardware, workspaceLimit);
      const { parts, partPixels } = planner.pick(
        "pixels per part",
        cuts,
        (cut) => cut.seconds,
        (cut) => cut.partPixels,
      );
      const spec = { shape: [parts, ...target.shape], dtype: precisionOf(problem.x.dtype) };
      const partials = parts > 1 ? planner.scratch(spec) : target.unsqueeze(0);
      method.plan(problem, planner, partials, partPixels);
      if (parts > 1) solve(SUMS, { partials, target }, planner);
    },
  };
}
