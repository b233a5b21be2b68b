// The milliseconds of each step of a compiled graph: measured on its device, or estimated for a GPU.
import type { Hardware } from "../../backends/backend.js";
import { sizeOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import { LAUNCH_SECONDS, streamingCost } from "../../engines/gpu.js";
import type { Instance } from "../../graph/instance.js";
import { Run } from "../../graph/run.js";
import { type CallStep, Place, type PlanStep } from "../../graph/schedule.js";
import type { Workspace } from "../../graph/workspace.js";
import type { Tensor } from "../../runtime/tensor.js";
import { Choices } from "../../runtime/tuning/choices.js";
import { sumOf } from "../totals.js";
import { launchesOf } from "./steps.js";

const MAX_REPEATS = 5;
const REPEAT_MILLISECONDS = 1000;
/** These read no more of an input than they write. */
const LOOKUPS = /^(gather|embedding)/;

/** Counts the repeats of a measurement. One that is slow gets none. */
export function* repeats(): Iterable<number> {
  const end = performance.now() + REPEAT_MILLISECONDS;
  for (let i = 0; i < MAX_REPEATS && (i === 0 || performance.now() < end); i++) yield i;
}

export const median = (values: readonly number[]): number => values.toSorted((a, b) => a - b)[(values.length - 1) >> 1];

/** Runs the steps in their order, so that each finds the data and the caches of a real run. It launches before it returns. */
export async function measureSteps(
  { schedule, memory }: Instance,
  given: readonly Tensor[],
  workspace: Workspace,
): Promise<number[]> {
  const { device } = workspace;
  const timePass = (): Promise<number[]> => {
    const run = new Run(device, given, workspace.arena(memory.bytes), memory.offsets);
    try {
      for (const { block } of schedule.results) if (block.kind === "result") run.memoryOf(block);
      return Promise.all(
        schedule.steps.map((step) => device.backend.time(() => run.issue({ ...schedule, steps: [step] }))),
      );
    } finally {
      run.dispose();
    }
  };
  const passes = await Promise.all(device.unscoped(() => Array.from(repeats(), timePass)));
  return schedule.steps.map((_, step) => median(passes.map((pass) => pass[step])));
}

/** Adds up what the cost models say of the algorithms that a call is planned with. */
class CostedChoices extends Choices {
  seconds = 0;

  override decide<T>(what: string, options: readonly T[], cost: (it: T) => number, name: (it: T) => unknown): T {
    const chosen = super.decide(what, options, cost, name);
    if (what === "algorithm") this.seconds += cost(chosen);
    return chosen;
  }
}

function bytesMovedBy({ node, args, results }: PlanStep): number {
  const bytesOf = ({ block, placed: { shape, strides } }: Place): number =>
    Math.min(
      block.bytes,
      product(shape.filter((size, axis) => size === 0 || strides[axis] !== 0)) * sizeOf(block.dtype),
    );
  const written = sumOf(results, bytesOf);
  const read = new Set(args.filter((it) => it instanceof Place).filter((it) => !results.includes(it)));
  const most = LOOKUPS.test(node.operation.name) ? written : Infinity;
  return written + sumOf([...read], (place) => Math.min(most, bytesOf(place)));
}

/** An algorithm that has no rival has no cost model, so its launches and one pass over its operands are the floor. */
export function estimateStep(step: PlanStep | CallStep, hardware: Hardware): number {
  if (!("plan" in step)) return 1000 * streamingCost(hardware, step.makes?.bytes ?? 0);
  const { steps, call } = step.plan;
  if (steps.length === 0) return 0;
  const choices = new CostedChoices();
  call.plan(choices);
  const launching = LAUNCH_SECONDS * Math.max(0, launchesOf(steps) - 1);
  return 1000 * Math.max(choices.seconds, launching + streamingCost(hardware, bytesMovedBy(step)));
}
