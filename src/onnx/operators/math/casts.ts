// Conversions between element types.

import { type DType, isReal } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { FLOAT_FORMATS } from "../../../core/floats.js";
import { clamp as clampNumber } from "../../../core/integers.js";
import { cast } from "../../../ops/composite.js";
import { binary, mul, sub } from "../../../ops/elementwise/binary.js";
import { bitCast } from "../../../ops/elementwise/bit-cast.js";
import { clamp, compare, select } from "../../../ops/elementwise/compare.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { INTEGER_RANGES, type Scalar } from "../../../ops/numeric.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translations } from "../../call.js";
import { dtypeOf, type ElementType, isWidened } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { isOnHost, tabulate } from "../common/host.js";
import { isFloatType, isIntegerType, typeAttribute } from "../common/inputs.js";
import { bitsOf, halved, inSignedOrder, wrap } from "../common/widened.js";

const isFp8 = (type: ElementType): type is "e4m3" | "e5m2" => type === "e4m3" || type === "e5m2";

/** A float as `copy` truncates it: it stops at the ends of i64, of u32, or else of i32. */
function truncate(value: number, to: ElementType): Scalar {
  if (Number.isNaN(value)) return 0;
  if (to === "i64" && value >= 2 ** 63) return 2n ** 63n - 1n;
  const [lowest, highest] = INTEGER_RANGES[to === "i64" || to === "u32" ? to : "i32"] as readonly [number, number];
  return Math.trunc(clampNumber(value, lowest, highest));
}

/** A u64 past 2⁶³ is converted as its half. That keeps the lowest bit as a sticky bit, so it rounds as the whole would. */
function floatOfU64(x: Tensor, dtype: DType): Tensor {
  const half = binary(halved(x), binary(x, 1, "bitwiseAnd"), "bitwiseOr");
  return select(compare(x, 0, "lt"), mul(cast(half, dtype), 2), cast(x, dtype));
}

function u64OfFloat(x: Tensor): Tensor {
  const upper = inSignedOrder(cast(sub(x, 2 ** 63), "i64"), "u64");
  return select(compare(x, 2 ** 63, "ge"), upper, cast(x, "i64"));
}

function convert({ tensor, type: from }: Operand, to: ElementType, saturates: boolean): Tensor {
  const dtype = dtypeOf(to);
  const asReal = (): Tensor =>
    from === "u64" ? floatOfU64(tensor, "f32") : cast(tensor, from === "f64" ? from : "f32");
  if (isFp8(to)) {
    const { values, largest } = FLOAT_FORMATS[to];
    const max = values()[largest];
    return cast(saturates ? clamp(asReal(), { min: -max, max }) : asReal(), to);
  }
  if (from === "u64" && isReal(dtype)) return floatOfU64(tensor, dtype);
  if (isFloatType(from) && to === "u64") return u64OfFloat(asReal());
  if (!isFloatType(from) || bitsOf(to) > 4) return wrap(cast(tensor, dtype), to);
  // ONNX rounds a float on its way to four bits. What is out of range is undefined, and its node tests have zero.
  const rounded = unary(asReal(), "round");
  const codes = wrap(cast(rounded, dtype), to);
  return select(compare(codes, rounded, "eq"), codes, 0);
}

/** `saturates` keeps what is too large for fp8 at its largest number. */
export function converted(call: Call, x: Operand, to: ElementType, saturates = true): Operand {
  if (x.type === to) return x;
  if (!isOnHost(x) || x.type === "u64" || isWidened(to) || isFp8(to)) return Operand.of(convert(x, to, saturates), to);
  const { values, shape } = x;
  if (to === "bool") return tabulate(call, to, shape, (i) => Number(Number(values[i]) !== 0));
  const truncates = isFloatType(x.type) && isIntegerType(to);
  return tabulate(call, to, shape, (i) => (truncates ? truncate(values[i] as number, to) : values[i]));
}

function reinterpreted(call: Call): Operand {
  const x = call.input(0);
  const to = typeAttribute(call, "to");
  if (bitsOf(x.type) !== bitsOf(to)) fail("INVALID_FILE", `${x.type} and ${to} must have the same number of bits`);
  // Between integers, wrapping keeps the bits.
  if (!isFloatType(x.type) && !isFloatType(to)) return converted(call, x, to);
  return Operand.of(wrap(bitCast(x.tensor, { dtype: dtypeOf(to) }), to), to);
}

/** `round_mode` concerns only float8e8m0, which is refused as a type. */
const CAST_ATTRIBUTES = ["saturate", "round_mode"];

export const CASTS: Translations = {
  Cast: {
    attributes: ["to", ...CAST_ATTRIBUTES],
    takesWidened: true,
    check: (node) => typeAttribute(node, "to"),
    lower: (call) => converted(call, call.input(0), typeAttribute(call, "to"), call.flag("saturate", true)),
  },
  BitCast: { attributes: ["to"], takesWidened: true, check: (node) => typeAttribute(node, "to"), lower: reinterpreted },
  CastLike: {
    attributes: CAST_ATTRIBUTES,
    takesWidened: true,
    lower: (call) => converted(call, call.input(0), call.input(1).type, call.flag("saturate", true)),
  },
};
