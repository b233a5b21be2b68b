import { checkInteger, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { checkShape, isDense, type Shape, showShape } from "../../core/shapes.js";
import {
  checkGradOutput,
  checkOptionalReal,
  checkRefusesOutOfRange,
  type OutOfRangeOption,
  type OutOption,
} from "../../engines/checks.js";
import { asI32, checkIndices } from "../../engines/indices.js";
import { asMatrix, packed } from "../../engines/packed.js";
import { between, checkRange } from "../../engines/range-check.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { gpuScatter } from "./scatter/gpu.js";
import { hostScatter } from "./scatter/host.js";

export interface EmbeddingBackwardOptions extends OutOption, OutOfRangeOption {
  /** `[rows, columns]` of the forward call's table, and so of the result. */
  readonly tableShape: Shape;
  /** A row whose gradient is zero, whatever the ids. A negative one counts from the end. */
  readonly paddingIndex?: number;
}

/**
 * The gradient of `embedding` with respect to its table. Each row sums its tokens in a fixed order, so every run gives
 * the same bits. A row without tokens is zero.
 *
 * @example
 * const gradTable = embeddingBackward(gradHidden, tokens, { tableShape: table.shape });
 */
export const embeddingBackward: (gradOutput: Tensor, ids: Tensor, options: EmbeddingBackwardOptions) => Tensor =
  defineOperator({
    name: "embeddingBackward",
    parameters: ["gradOutput", "ids"],
    options: ["tableShape", "paddingIndex", "outOfRange", "out"],
    infer(results, gradOutput, ids, options) {
      const { tableShape, paddingIndex, out } = options;
      if (tableShape === undefined) fail("INVALID_ARGUMENT", "tableShape is required: it is the shape of the result");
      const shape = checkShape("tableShape", tableShape);
      if (shape.length !== 2) fail("INVALID_SHAPE", `tableShape must be [rows, columns], got ${showShape(shape)}`);
      const [rows, columns] = shape;
      const tokens = checkIndices("ids", ids, ["u32"]).count;
      if (Math.max(rows, columns, tokens) > MAX_INT32)
        fail("UNSUPPORTED", `rows, columns and ids may each number up to ${MAX_INT32}`);
      const { dtype } = checkGradOutput(gradOutput, [...ids.shape, columns]);
      const skipped =
        paddingIndex === undefined ? rows : (checkInteger("paddingIndex", paddingIndex, -rows, rows - 1) + rows) % rows;
      const result = results.add({ shape, dtype }, checkOptionalReal("out", out));
      const valid = checkRefusesOutOfRange(options)
        ? between("ids", ids, 0, rows - 1, "a row of the table")
        : undefined;
      return { result, gradOutput, ids, skipped, valid };
    },
    plan(planner, { result, gradOutput, ids: given, skipped, valid }) {
      if (valid) checkRange(planner, valid);
      if (result.count === 0) return;
      const ids = asI32(planner, given);
      const flat = isDense(ids) ? ids.restride([ids.count], [1]) : packed(planner, ids, [ids.count]);
      const problem = { ids: flat, gradOutput: asMatrix(planner, gradOutput), output: result, skipped };
      solve([gpuScatter, hostScatter], problem, planner);
    },
    examples: [
      "37x45 37:i32:0..49 tableShape=50x45",
      "2x110x9 2x110:i32:-1..3 tableShape=3x9 paddingIndex=1 outOfRange=zero",
    ],
    workloads: [{ call: "16384x4096 16384:i32:0..31999 tableShape=32000x4096" }],
  });
