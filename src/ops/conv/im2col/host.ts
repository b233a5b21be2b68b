import { type HostTarget, hostKernel, lanesOf, scratch, sweep, unravel } from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { precisionOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { lineReader } from "../../../engines/gemm/host/reader.js";
import { type OperandSpec, operandSpec } from "../../../engines/gemm/operand.js";
import { forEachItem, hostOf, hostStreamingCost, launchItems } from "../../../engines/host.js";
import { bytesOf } from "../../../engines/views.js";
import { u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { gatherCost } from "../implicit-gemm.js";
import { sidesOf, type UnfoldProblem, unfoldArguments, unfoldParams } from "./problem.js";

/** An item is at most this many elements of one line. */
const SEGMENT = 2048;

const unfoldKernel = memoize((spec: OperandSpec, target: HostTarget) => {
  const precision = precisionOf(spec.dtype);
  const lanes = lanesOf(target, precision);
  const params = { ...unfoldParams(spec), lines: u32, segments: u32, perChunk: u32 };
  return hostKernel({ name: "im2col", target, precision, params }, (p, chunk) => {
    // The reader may write past the end of a segment, where the matrix belongs to another thread.
    const staging = scratch(precision, SEGMENT + lanes);
    forEachItem(chunk, p, (item) => {
      const [line, segment] = unravel(item, [p.segments]);
      const [batch, fixed] = unravel(line, [p.lines]);
      const first = segment.mul(SEGMENT);
      const length = p.length.sub(first).min(SEGMENT);
      lineReader(spec, p.operand, batch, lanes)(sidesOf(spec)[0], fixed, first, length, staging);
      const to = p.matrix.at(line.mul(p.pitch).add(first));
      sweep(length, (index, count) => to.at(index).store(staging.at(index).load(), { count }));
    });
  });
});

export const hostUnfold: Algorithm<UnfoldProblem> = defineAlgorithm("conv/host-unfold", "cpu", {
  name: "host-unfold",
  cost: ({ operand, matrix }, hardware) =>
    hostStreamingCost(hardware, bytesOf([operand.view, matrix])) + gatherCost(hardware, operand),
  plan(problem, planner) {
    const [batches, lines, length] = problem.matrix.shape;
    const segments = ceilDiv(length, SEGMENT);
    const args = { ...unfoldArguments(problem), lines, segments, items: batches * lines * segments };
    const kernel = unfoldKernel(operandSpec(problem.operand), hostOf(planner.hardware).target);
    launchItems(planner, kernel, Math.min(length, SEGMENT), args);
  },
});
