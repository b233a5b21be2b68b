import { fail } from "../../../core/errors.js";
import { planGemm } from "../../../engines/gemm/index.js";
import { launchItems, narrowTarget } from "../../../engines/host.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { repeatAround } from "../../../engines/split.js";
import { type Algorithm, defineAlgorithm, obstacleOf, solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { type ConvAlgorithm, forwardAlgorithms, NAMED_ALGORITHMS } from "../algorithms.js";
import type { ConvProblem, DataGradientProblem } from "../problem.js";
import { blockProduct, tilesInput } from "./blocks.js";
import { type AxisPhase, coversInput, isPadded, phasesOf, select } from "./phases.js";
import { redoArguments, redoSpec } from "./redo.js";
import { gpuRedoKernel } from "./redo-gpu.js";
import { hostRedoKernel } from "./redo-host.js";
import { swappedTaps } from "./weights.js";

function asForward(problem: DataGradientProblem, swapped: View, phase: readonly AxisPhase[]): ConvProblem {
  const { geometry, gradOutput, output, bias, allowTf32 } = problem;
  return {
    geometry: {
      ...geometry,
      inputChannels: geometry.outputChannels,
      outputChannels: geometry.inputChannels,
      axes: phase.map(({ axis }) => axis),
    },
    x: gradOutput,
    weight: swapped,
    output: select(output, phase, "cells"),
    epilogue: { channels: bias ? { bias } : {} },
    allowTf32,
  };
}

/** `solve` would complain about a phase's convolution, which the caller never wrote. This error describes it. */
function checkForced(forced: ConvAlgorithm, phase: ConvProblem, { hardware }: Planner): void {
  const obstacles = NAMED_ALGORITHMS.filter(({ name }) => name === forced).map((it) => obstacleOf(it, phase, hardware));
  if (obstacles.length === 0 || obstacles.includes(undefined)) return;
  const taps = phase.geometry.axes.map((axis) => axis.taps).join("×");
  fail(
    "UNSUPPORTED",
    `the algorithm "${forced}" cannot do this problem, which takes a convolution of stride 1 with ${taps} taps: ${[...new Set(obstacles)].join("; ")}`,
  );
}

/** The launch is recorded under `algorithm`, because it finishes that algorithm's work. */
function planRedo(problem: DataGradientProblem, planner: Planner, algorithm: string): void {
  const { hardware } = planner;
  const spec = redoSpec(problem);
  const args = { ...redoArguments(problem), items: problem.output.shape[1] };
  planner.algorithm = algorithm;
  if (hardware.host) launchItems(planner, hostRedoKernel(spec, narrowTarget(hardware)), 1, args);
  else planner.launch(gpuRedoKernel(spec), args.items, args);
  planner.algorithm = "";
}

function planPhases(problem: DataGradientProblem, planner: Planner, forced: ConvAlgorithm): void {
  const { output, bias } = problem;
  const { axes } = problem.geometry;
  const phases = problem.gradOutput.count > 0 ? phasesOf(axes) : [];
  // A cell that no tap reaches holds only the bias.
  if (!coversInput(phases, axes)) planMap(planner, COPY, output, [bias ? repeatAround(bias, 1, output.shape) : 0]);
  let algorithm = "";
  for (const phase of phases) {
    const taps = select(problem.weight, phase, "taps");
    const forward = asForward(problem, swappedTaps(taps, problem, planner), phase);
    checkForced(forced, forward, planner);
    planner.reusingScratch(() => {
      algorithm = solve(forwardAlgorithms(forced), forward, planner, forced);
    });
  }
  if (phases.some(isPadded)) planRedo(problem, planner, algorithm);
}

const inBlocks: Algorithm<DataGradientProblem> = defineAlgorithm("conv-data/blocks", "any", {
  name: "implicit-gemm",
  plan: (problem, planner) => planGemm(planner, blockProduct(problem)),
});

export function planDataGradient(problem: DataGradientProblem, planner: Planner, forced: ConvAlgorithm): void {
  const { geometry, output } = problem;
  if (output.count === 0) return;
  const isDepthwise = geometry.groups > 1 && geometry.outputChannels === 1;
  const hasWindows = geometry.axes.some(({ taps }) => taps > 1);
  const allowsBlocks = forced === inBlocks.name || (forced === "auto" && !isDepthwise);
  if (tilesInput(geometry) && hasWindows && allowsBlocks && !obstacleOf(inBlocks, problem, planner.hardware)) {
    solve([inBlocks], problem, planner);
    return;
  }
  // Refused as a whole, so that the error gives a size that is enough for every phase.
  if (planner.workspaceLimit < Infinity) {
    const bytes = planner.workspaceAfter((dry) => planPhases(problem, dry, forced));
    planner.checkWorkspace(forced === "auto" ? "this problem" : `the algorithm "${forced}"`, bytes);
  }
  planPhases(problem, planner, forced);
}
