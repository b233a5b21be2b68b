import { checkChoice } from "../../core/check.js";
import { isReal, REAL_DTYPES, type RealDType } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import type { Shape } from "../../core/shapes.js";
import { checkOptionalReal, type OutOption } from "../../engines/checks.js";
import type { Planned, Results, View } from "../../runtime/operator/index.js";

export interface ConversionOptions extends OutOption {
  /** Default: the dtype of the weights, or f32 if they are quantized or have 8 bits. */
  readonly dtype?: RealDType;
}

/** Declares a result that holds values of the weights which are stored in `data`. */
export function addConverted(results: Results, data: View, shape: Shape, options: Planned<ConversionOptions>): View {
  const out = checkOptionalReal("out", options.out);
  const usual = out?.dtype ?? (isReal(data.dtype) ? data.dtype : "f32");
  const dtype = checkChoice("dtype", options.dtype ?? usual, REAL_DTYPES);
  if (out && out.dtype !== dtype) fail("INVALID_ARGUMENT", `out is ${out.dtype}, but dtype asks for ${dtype}`);
  return results.add({ shape, dtype }, out);
}
