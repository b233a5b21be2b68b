import { checkChoice, checkOptions, MAX_INT32 } from "../../core/check.js";
import { BLOCK_DTYPES, isBlock, isFloat, isReal, REAL_DTYPES, type RealDType } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { type Shape, showShape } from "../../core/shapes.js";
import {
  checkOptionalReal,
  checkRefusesOutOfRange,
  checkTyped,
  type OutOfRangeOption,
  type OutOption,
} from "../../engines/checks.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { checkWeight, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { planLookup } from "../quant/unpack/lookup/index.js";

export interface ConversionOptions extends OutOption {
  /** Default: that of the weights, or f32 if they are block-quantized or have 8 bits. */
  readonly dtype?: RealDType;
}

export interface EmbeddingOptions extends ConversionOptions, OutOfRangeOption {}

export function resultFor(planner: Planner, table: View, shape: Shape, options: Planned<ConversionOptions>): View {
  const out = checkOptionalReal("out", checkOptions("the options", options, ["dtype", "out"]).out);
  const usual = out?.dtype ?? (isReal(table.dtype) ? table.dtype : "f32");
  const dtype = checkChoice("dtype", options.dtype ?? usual, REAL_DTYPES);
  if (out && out.dtype !== dtype) fail("INVALID_ARGUMENT", `out is ${out.dtype}, but dtype asks for ${dtype}`);
  return planner.result({ shape, dtype }, out);
}

const runEmbedding = operator(
  "embedding",
  ["table", "ids"],
  (planner, table: View, ids: View, options: Planned<EmbeddingOptions>) => {
    const { outOfRange, ...conversion } = checkOptions("the options", options, ["dtype", "outOfRange", "out"]);
    const { dtype } = checkWeight("table", table);
    if (!isFloat(dtype) && !isBlock(dtype))
      fail("UNSUPPORTED", `table is ${dtype}, and must be a float or a block format; convert it with copy`);
    if (table.rank !== 2) fail("INVALID_SHAPE", `table must be [rows, columns], got ${showShape(table.shape)}`);
    checkTyped("ids", ids, ["i32", "u32"]);
    const result = resultFor(planner, table, [...ids.shape, table.shape[1]], conversion);
    const flag = checkRefusesOutOfRange({ outOfRange })
      ? checkRangeInKernel(
          planner,
          between("ids", ids, 0, Math.min(table.shape[0] - 1, MAX_INT32), "a row of the table"),
          result,
        )
      : undefined;
    planLookup(planner, table, ids, result, flag);
    return result;
  },
);

/**
 * The rows of `table` that `ids` name: `[...ids.shape, columns]`. The table may be block-quantized.
 *
 * @example
 * const hidden = embedding(tokenTable, tokens, { dtype: "f16" });
 */
export function embedding(table: Tensor, ids: Tensor, options: EmbeddingOptions = {}): Tensor {
  return runEmbedding(table, ids, options);
}

export const dequantizeBlocks = operator(
  "dequantize",
  ["t"],
  (planner, t: View, options: Planned<ConversionOptions>) => {
    if (!isBlock(t.dtype))
      fail(
        "INVALID_ARGUMENT",
        `t is ${t.dtype}, and must be one of ${BLOCK_DTYPES.join(", ")}, or what quantize gave; copy converts the others`,
      );
    const result = resultFor(planner, t, t.shape, options);
    planLookup(planner, t, undefined, result);
    return result;
  },
);
