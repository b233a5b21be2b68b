// Evenly spaced numbers: positions, and the indices of a backward slice.
import { cast } from "../../../ops/composite.js";
import { add, mul, sub } from "../../../ops/elementwise/binary.js";
import type { Scalar } from "../../../ops/numeric.js";
import { cumsum } from "../../../ops/scan/cumsum.js";
import type { Call } from "../../call.js";
import { dtypeOf, type ElementType } from "../../element-types.js";
import { Operand, toDevice } from "../../operand.js";
import { scalar, tabulate } from "./host.js";
import { isFloatType } from "./inputs.js";

/** The host writes a range of up to this length sooner than the device could plan one. */
const MAX_TABULATED = 2 ** 14;

/**
 * `count` terms from `start` on. Floats are worked out in f64, and rounded once. Even a short one is a tensor, so that the
 * positions and masks of every length take the same kernels.
 */
export function arange(call: Call, type: ElementType, count: number, start: Scalar = 0, step: Scalar = 1): Operand {
  const isFloat = isFloatType(type);
  if (count > MAX_TABULATED) {
    const ones = scalar(call, isFloat ? "f64" : "i64", 1).tensor.expand([count]);
    return Operand.of(cast(add(mul(sub(cumsum(ones), 1), step), start), dtypeOf(type)), type);
  }
  const first = Number(start);
  const stride = Number(step);
  // Bigints are slow, so they serve only where numbers would round.
  const isExact = isFloat || Number.isSafeInteger(Math.abs(first) + count * Math.abs(stride));
  const termAt = (i: number): Scalar => (isExact ? first + i * stride : BigInt(start) + BigInt(i) * BigInt(step));
  return toDevice(tabulate(call, type, [count], termAt));
}
