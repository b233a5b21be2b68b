// Between values and codes.

import { checkInteger } from "../../../core/check.js";
import { isReal, type RealDType } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { cast } from "../../../ops/composite.js";
import { div } from "../../../ops/elementwise/binary.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translation, Translations } from "../../call.js";
import type { ElementType } from "../../element-types.js";
import { typeAttribute } from "../common/inputs.js";
import { alongAxis, decode, encode, encodeDynamically, overBlocks, rangeOf, type Scaling, scalingOf } from "./codes.js";

const GRANULARITY = ["axis", "block_size"];

/** The type that an attribute names. Zero stands for the default. */
function typeIn(node: Attributes, name: string): ElementType | undefined {
  return node.int(name, 0) === 0 ? undefined : typeAttribute(node, name);
}

function checkRealType(name: string, type: ElementType): RealDType {
  return isReal(type as RealDType) ? (type as RealDType) : fail("UNSUPPORTED", `${name} must be a float, got ${type}`);
}

function scalingFor(call: Call): Scaling {
  const { shape } = call.input(0);
  const axis = call.int("axis", 1);
  const blockSize = checkInteger("block_size", call.int("block_size", 0), 0);
  return scalingOf(call.input(1), call.inputs[2], (it) =>
    blockSize > 0 ? overBlocks(it, shape, axis, blockSize) : alongAxis(it, shape, axis),
  );
}

const QUANTIZE: Translation = {
  attributes: [...GRANULARITY, "output_dtype", "precision", "saturate"],
  takesWidened: true,
  check(node) {
    rangeOf(typeIn(node, "output_dtype") ?? "u8");
    if (checkRealType("precision", typeIn(node, "precision") ?? "f32") === "f64")
      fail("UNSUPPORTED", "a precision of f64 is not supported");
  },
  lower(call) {
    const given = call.inputs[2]?.type;
    const type = typeIn(call, "output_dtype") ?? given ?? "u8";
    if (given && given !== type) fail("INVALID_FILE", `output_dtype is ${type}, but the zero point is ${given}`);
    const { scale, zeroPoint } = scalingFor(call);
    const saturates = call.flag("saturate", true);
    const precision = checkRealType("precision", typeIn(call, "precision") ?? "f32");
    if (precision === "f32") return encode(call.tensor(0), { scale, zeroPoint }, type, saturates);
    const steps = div(cast(call.tensor(0), precision), cast(scale, precision));
    return encode(steps, { scale: call.onHost("f32", [], [1]).tensor, zeroPoint }, type, saturates);
  },
};

const DEQUANTIZE: Translation = {
  attributes: [...GRANULARITY, "output_dtype"],
  takesWidened: true,
  check: (node) => checkRealType("output_dtype", typeIn(node, "output_dtype") ?? "f32"),
  lower(call) {
    const dtype = checkRealType("the scale", typeIn(call, "output_dtype") ?? call.input(1).type);
    return cast(decode(call.tensor(0), scalingFor(call)), dtype);
  },
};

export const QUANTIZING: Translations = {
  QuantizeLinear: QUANTIZE,
  DequantizeLinear: DEQUANTIZE,
  "com.microsoft.QuantizeLinear": QUANTIZE,
  "com.microsoft.DequantizeLinear": DEQUANTIZE,
  DynamicQuantizeLinear: {
    lower(call) {
      const { codes, scale, zeroPoint } = encodeDynamically(call.tensor(0));
      return [codes, scale, zeroPoint];
    },
  },
};
