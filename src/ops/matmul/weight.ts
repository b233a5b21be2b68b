import { isBlock, isFloat, sizeOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkWeight, type View } from "../../runtime/plan/view.js";

/** The `[out, in]` weight of a linear layer on `x`. */
export function checkLayerWeight(name: string, value: unknown, x: View): View {
  const weight = checkWeight(name, value);
  const { dtype } = weight;
  if (dtype !== x.dtype && !isBlock(dtype) && !(isFloat(dtype) && sizeOf(dtype) < sizeOf(x.dtype))) {
    fail(
      "INVALID_ARGUMENT",
      `${name} is ${dtype}, and must be ${x.dtype} like x, or a narrower float, or a block format; convert it with copy`,
    );
  }
  if (weight.rank !== 2 || x.rank === 0 || x.shape.at(-1) !== weight.shape[1]) {
    fail(
      "INVALID_SHAPE",
      `x [..., in] and ${name} [out, in] must agree on in, got ${showShape(x.shape)} and ${showShape(weight.shape)}`,
    );
  }
  return weight;
}
