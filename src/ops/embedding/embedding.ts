import { MAX_INT32 } from "../../core/check.js";
import { isBlock, isFloat } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkRefusesOutOfRange, type OutOfRangeOption } from "../../engines/checks.js";
import { asI32, checkIndices } from "../../engines/indices.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { checkWeight, defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { addConverted, type ConversionOptions } from "../quant/conversion.js";
import { planLookup } from "../quant/lookup/index.js";

export interface EmbeddingOptions extends ConversionOptions, OutOfRangeOption {}

/**
 * The rows of `table` that `ids` name: `[...ids.shape, columns]`. The table may be block-quantized.
 *
 * @example
 * const hidden = embedding(tokenTable, tokens, { dtype: "f16" });
 */
export const embedding: (table: Tensor, ids: Tensor, options?: EmbeddingOptions) => Tensor = defineOperator({
  name: "embedding",
  parameters: ["table", "ids"],
  options: ["dtype", "outOfRange", "out"],
  infer(results, table, ids, options) {
    const { dtype, shape } = checkWeight("table", table);
    if (!isFloat(dtype) && !isBlock(dtype))
      fail("UNSUPPORTED", `table is ${dtype}, and must be a float or a block format; convert it with copy`);
    if (shape.length !== 2) fail("INVALID_SHAPE", `table must be [rows, columns], got ${showShape(shape)}`);
    checkIndices("ids", ids, ["u32"]);
    const result = addConverted(results, table, [...ids.shape, shape[1]], options);
    const last = Math.min(shape[0] - 1, MAX_INT32);
    const valid = checkRefusesOutOfRange(options) ? between("ids", ids, 0, last, "a row of the table") : undefined;
    return { result, table, ids, valid };
  },
  plan(planner, { result, table, ids, valid }) {
    const flag = valid && checkRangeInKernel(planner, valid, result);
    planLookup(planner, table, asI32(planner, ids), result, flag);
  },
  examples: ["50x45 9:i32:0..49", "11x96:q5_0 2x7:i64:-2..12 outOfRange=zero dtype=f16"],
  workloads: [{ call: "32000x4096 4096:i32:0..31999" }],
});
