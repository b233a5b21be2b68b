import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import {
  accessWidth,
  type OperandParams,
  type OperandSpec,
  operandSpec,
  type Side,
} from "../../../engines/gemm/operand.js";
import { offsetOf, streamingCost, threadItem } from "../../../engines/gpu.js";
import { bytesOf } from "../../../engines/views.js";
import { allOf, divisor, i32, i64, kernel, type ParamsOf, range, type U32, u32, unravel } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { sidesOf, type UnfoldProblem, unfoldArguments, unfoldParams } from "./problem.js";

const THREADS = 256;
const STORE_BYTES = 16;

/** A thread copies 16 bytes of a line, `width` elements at a time. Neighbours interleave, so accesses coalesce. */
const unfoldKernel = memoize((spec: OperandSpec, width: number) => {
  const [along, across] = sidesOf(spec);
  const perThread = STORE_BYTES / sizeOf(spec.dtype);
  const params = { ...unfoldParams(spec), lines: divisor, threadsPerLine: divisor };
  return kernel({ name: "im2col", threads: THREADS, params }, (p) => {
    const operand: ParamsOf<OperandParams> = p.operand;
    const item = threadItem(THREADS, p.items);
    const [line, piece] = unravel(item, [p.threadsPerLine]);
    const [batch, fixed] = unravel(line, [p.lines]);
    const locate = (side: Side, index: U32) => {
      const { sizes, strides, steps } = operand[side];
      const coordinates = unravel(index, sizes);
      const moves = operand.windows.map((_, window) => {
        const axis = spec[side].windows.indexOf(window);
        return axis < 0 ? i32.of(0) : coordinates[axis].to(i32).mul(steps[axis] ?? 0);
      });
      return { offset: offsetOf(coordinates, strides), moves };
    };
    const origin = locate(across, fixed);
    const batchOffset = offsetOf(unravel(batch, operand.batch.sizes), operand.batch.strides);
    const source = operand.data.at(operand.offset.add(batchOffset).add(origin.offset));
    const loads = range(perThread / width).map((load) => {
      const index = p.threadsPerLine.value.mul(load).add(piece).mul(width);
      const { offset, moves } = locate(along, index);
      // As an unsigned number, a position in the padding before is past the end too.
      const inside = operand.windows.map(({ start, size }, i) =>
        start.add(origin.moves[i]).add(moves[i]).to(u32).lt(size),
      );
      return { index, values: source.load(offset, { width, mask: allOf([index.lt(p.length), ...inside]) }) };
    });
    for (const { index, values } of loads) p.matrix.at(line.to(i64).mul(p.pitch)).store(index, values);
  });
});

export const gpuUnfold: Algorithm<UnfoldProblem> = defineAlgorithm("conv/unfold", "gpu", {
  name: "unfold",
  cost: ({ operand, matrix }, hardware) => streamingCost(hardware, bytesOf([operand.view, matrix])),
  plan(problem, planner) {
    const { operand, matrix } = problem;
    const spec = operandSpec(operand);
    const [batches, lines, length] = matrix.shape;
    const threadsPerLine = ceilDiv(length * sizeOf(spec.dtype), STORE_BYTES);
    const items = batches * lines * threadsPerLine;
    const args = { ...unfoldArguments(problem), lines, threadsPerLine, items };
    planner.launch(unfoldKernel(spec, accessWidth(operand, spec.major)), ceilDiv(items, THREADS), args);
  },
});
