// Describes the steps and the arena of a compiled graph.
import { isPlainObject } from "../../core/errors.js";
import { isFormula, programOf } from "../../engines/formula/program.js";
import type { Instance } from "../../graph/instance.js";
import type { Node } from "../../graph/ir.js";
import type { Block, CallStep, Place, PlanStep } from "../../graph/schedule.js";
import { valuesIn } from "../../graph/tree.js";
import type { OnnxNode } from "../../onnx/model.js";
import type { Step } from "../../runtime/plan/plan.js";
import { plainName } from "../format.js";
import { sumOf } from "../totals.js";
import type { BlockReport, SegmentReport, StepReport } from "./report.js";

export const launchesOf = (steps: readonly Step[]): number =>
  sumOf(steps, (step) => (step.kind === "loop" ? step.count * launchesOf(step.steps) : Number(step.kind === "launch")));

function algorithmsOf(steps: readonly Step[]): string[] {
  return steps.flatMap((step) => {
    if (step.kind === "loop") return algorithmsOf(step.steps);
    return step.kind === "launch" ? step.algorithm : step.kind === "copy" ? "memory copy" : [];
  });
}

function functionsOf(argument: unknown): string[] {
  return isFormula(argument) ? programOf(argument).steps.flatMap((step) => ("name" in step ? step.name : [])) : [];
}

function fusedInto({ args }: Node): string[] {
  const partOf = ([key, value]: [string, unknown]): string[] => {
    if (isFormula(value)) return functionsOf(value);
    if (/activation$/i.test(key) && typeof value === "string") return [value];
    const isPart = valuesIn(value).length > 0 || (value && ["alpha", "causal"].includes(key));
    return isPart && !["out", "weight"].includes(key) ? [key] : [];
  };
  const options = args.at(-1);
  const entries = isPlainObject(options) ? Object.entries(options) : [];
  // An activation comes last, whenever it was fused.
  const [parts, activation] = [false, true].map((it) => entries.filter(([key]) => (key === "activation") === it));
  return [...args.flatMap(functionsOf), ...[...parts, ...activation].flatMap(partOf)];
}

const typeOf = ({ block, placed }: Place): string => `${block.dtype}[${placed.shape.join(", ")}]`;

function describeStep(step: PlanStep | CallStep, milliseconds: number): StepReport {
  const { node } = step;
  const origin = node.origin as OnnxNode | undefined;
  const work = "plan" in step ? step.plan.steps : [];
  // The graph's views and layouts are no steps, unless they have to copy.
  const operator = "plan" in step ? step.plan.call.name : node.operation.name;
  return {
    operator,
    fused: operator === node.operation.name ? fusedInto(node) : [],
    result: ("plan" in step ? step.results.map(typeOf) : node.outputs.map(({ value }) => value.type)).join(", "),
    algorithms: [...new Set(algorithmsOf(work))],
    launches: launchesOf(work),
    milliseconds,
    node: origin && { operator: origin.operator, name: plainName(origin.name || (origin.outputs[0] ?? "")) },
  };
}

function blocksOf({ schedule, memory }: Instance): BlockReport[] {
  const contents = new Map<Block | undefined, string>();
  for (const step of schedule.steps.toReversed()) {
    if (!("plan" in step)) continue;
    contents.set(step.workspace, "workspace");
    for (const place of step.results) contents.set(place.block, typeOf(place));
  }
  return Array.from(memory.offsets, ([block, offset]) => {
    const { dtype, bytes, first, last } = block;
    return { holds: contents.get(block) ?? dtype, offset, bytes, firstStep: first, lastStep: last };
  });
}

function peakOf(blocks: readonly BlockReport[], steps: number): SegmentReport["peak"] {
  const changes = new Float64Array(steps + 2);
  for (const { bytes, firstStep, lastStep } of blocks) {
    changes[firstStep] += bytes;
    changes[lastStep + 1] -= bytes;
  }
  let peak = { step: 0, bytes: 0 };
  for (let step = 0, bytes = 0; step < steps; step++) {
    bytes += changes[step];
    if (bytes > peak.bytes) peak = { step, bytes };
  }
  return peak;
}

export function describeSegment(instance: Instance, milliseconds: readonly number[], runs: number): SegmentReport {
  const steps = instance.schedule.steps.map((step, i) => describeStep(step, milliseconds[i]));
  const blocks = blocksOf(instance);
  return { runs, steps, arenaBytes: instance.memory.bytes, peak: peakOf(blocks, steps.length), blocks };
}
