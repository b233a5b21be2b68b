import { MAX_INT32 } from "../../core/check.js";
import { isFloat } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkRefusesOutOfRange, type OutOfRangeOption } from "../../engines/checks.js";
import { asI32, checkIndices } from "../../engines/indices.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { addConverted, type ConversionOptions } from "../quant/conversion.js";
import { planValues } from "../quant/values.js";
import { checkWeights, isQuantized, type Quantized } from "../quant/weights.js";

export interface EmbeddingOptions extends ConversionOptions, OutOfRangeOption {}

/**
 * The rows of `table` that `ids` name: `[...ids.shape, columns]`. Of a quantized table, only those are unpacked.
 *
 * @example
 * const hidden = embedding(tokenTable, tokens, { dtype: "f16" });
 */
export const embedding: (table: Tensor | Quantized, ids: Tensor, options?: EmbeddingOptions) => Tensor = defineOperator(
  {
    name: "embedding",
    parameters: ["table", "ids"],
    options: ["dtype", "outOfRange", "out"],
    infer(results, given, ids, options) {
      const table = checkWeights("table", given);
      const { data, shape } = table;
      if (!isFloat(data.dtype) && !isQuantized(table))
        fail("UNSUPPORTED", `table is ${data.dtype}, and must be a float or quantized; convert it with copy`);
      if (shape.length !== 2) fail("INVALID_SHAPE", `table must be [rows, columns], got ${showShape(shape)}`);
      checkIndices("ids", ids, ["u32"]);
      const result = addConverted(results, data, [...ids.shape, shape[1]], options);
      const last = Math.min(shape[0] - 1, MAX_INT32);
      const valid = checkRefusesOutOfRange(options) ? between("ids", ids, 0, last, "a row of the table") : undefined;
      return { result, table, ids, valid };
    },
    plan(planner, { result, table, ids, valid }) {
      const flag = valid && checkRangeInKernel(planner, valid, result);
      planValues(planner, table, result, asI32(planner, ids), flag);
    },
    examples: [
      "50x45 9:i32:0..49",
      "11x96:q5_0 2x7:i64:-2..12 outOfRange=zero dtype=f16",
      '{"format":"nf4","codes":"@11x35:u8","scale":"@3x3","block":[4,32]} 7:i32:0..10',
    ],
    workloads: [{ call: "32000x4096 4096:i32:0..31999" }],
  },
);
