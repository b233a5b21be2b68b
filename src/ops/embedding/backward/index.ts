import { checkInteger, checkOptions, MAX_INT32 } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { checkShape, isDense, type Shape, showShape } from "../../../core/shapes.js";
import {
  checkGradOutput,
  checkOptionalReal,
  checkRefusesOutOfRange,
  checkTyped,
  type OutOfRangeOption,
  type OutOption,
} from "../../../engines/checks.js";
import { asMatrix, packed } from "../../../engines/packed.js";
import { between, checkRange } from "../../../engines/range-check.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { gpuScatter } from "./gpu.js";
import { hostScatter } from "./host.js";

export interface EmbeddingBackwardOptions extends OutOption, OutOfRangeOption {
  /** `[rows, columns]` of the forward call's table, and so of the result. */
  readonly tableShape: Shape;
  /** A row whose gradient is zero, whatever the ids. A negative one counts from the end. */
  readonly paddingIndex?: number;
}

const run = operator(
  "embeddingBackward",
  ["gradOutput", "ids"],
  (planner, gradOutput: View, ids: View, options: Planned<EmbeddingBackwardOptions>) => {
    const { tableShape, paddingIndex, out } = checkOptions("the options", options, [
      "tableShape",
      "paddingIndex",
      "outOfRange",
      "out",
    ]);
    if (tableShape === undefined) fail("INVALID_ARGUMENT", "tableShape is required: it is the shape of the result");
    const shape = checkShape("tableShape", tableShape);
    if (shape.length !== 2) fail("INVALID_SHAPE", `tableShape must be [rows, columns], got ${showShape(shape)}`);
    const [rows, columns] = shape;
    const tokens = checkTyped("ids", ids, ["i32", "u32"]).count;
    if (Math.max(rows, columns, tokens) > MAX_INT32)
      fail("UNSUPPORTED", `rows, columns and ids may each number up to ${MAX_INT32}`);
    const { dtype } = checkGradOutput(gradOutput, [...ids.shape, columns]);
    const skipped =
      paddingIndex === undefined ? rows : (checkInteger("paddingIndex", paddingIndex, -rows, rows - 1) + rows) % rows;
    const output = planner.result({ shape, dtype }, checkOptionalReal("out", out));
    if (checkRefusesOutOfRange(options)) checkRange(planner, between("ids", ids, 0, rows - 1, "a row of the table"));
    if (output.count === 0) return output;
    const flat = isDense(ids) ? ids.restride([tokens], [1]) : packed(planner, ids, [tokens]);
    solve(
      [gpuScatter, hostScatter],
      { ids: flat, gradOutput: asMatrix(planner, gradOutput), output, skipped },
      planner,
    );
    return output;
  },
);

/**
 * The gradient of `embedding` with respect to its table. Each row sums its tokens in a fixed order, so every run gives
 * the same bits. A row without tokens is zero.
 *
 * @example
 * const gradTable = embeddingBackward(gradHidden, tokens, { tableShape: table.shape });
 */
export function embeddingBackward(gradOutput: Tensor, ids: Tensor, options: EmbeddingBackwardOptions): Tensor {
  return run(gradOutput, ids, options);
}
