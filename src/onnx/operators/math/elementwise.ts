// Functions of one element.
import { fail } from "../../../core/errors.js";
import { type UnaryOperation, unary } from "../../../ops/elementwise/unary.js";
import type { Call, Outputs, Translation, Translations } from "../../call.js";
import { isWidened } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { isOnHost, scalar, tabulate } from "../common/host.js";
import { inputOf, isFloatType } from "../common/inputs.js";
import { expanded } from "../common/movement.js";
import { wrap } from "../common/widened.js";
import { converted } from "./casts.js";

function onFloats(operation: UnaryOperation, onHost?: (x: number) => number): Translation {
  return {
    lower(call) {
      const x = inputOf(call, 0, "floats");
      if (!onHost || !isOnHost(x)) return unary(x.tensor, operation);
      return tabulate(call, x.type, x.shape, (i) => onHost(x.values[i] as number));
    },
  };
}

function onNumbers(
  operation: "neg" | "abs" | "sign",
  floats: (x: number) => number,
  integers: (x: bigint) => bigint,
): Translation {
  return {
    takesWidened: true,
    lower(call) {
      const x = inputOf(call, 0, "numbers");
      const { type } = x;
      if (isOnHost(x) && !isWidened(type)) {
        const isFloat = isFloatType(type);
        return tabulate(call, type, x.shape, (i) =>
          isFloat ? floats(x.values[i] as number) : integers(BigInt(x.values[i])),
        );
      }
      // A u64 that looks negative is not.
      if (type === "u64" && operation === "abs") return x;
      if (type === "u64" && operation === "sign") return converted(call, converted(call, x, "bool"), type);
      return Operand.of(wrap(unary(x.tensor, operation), type), type);
    },
  };
}

const roundToEven = (x: number): number => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

function dropout(call: Call): Outputs {
  const x = call.input(0);
  if (call.inputs[2] && call.number(2) !== 0 && (!call.inputs[1] || call.number(1) !== 0))
    fail("UNSUPPORTED", "training_mode is not supported, unless the ratio is zero");
  if (!call.wants(1)) return x;
  return [x, expanded(call, scalar(call, call.opset < 10 ? x.type : "bool", 1), x.shape)];
}

export const ELEMENTWISE: Translations = {
  Identity: { takesWidened: true, lower: (call) => call.input(0) },
  // Inference drops nothing, so neither attribute has an effect.
  Dropout: { attributes: ["ratio", "seed"], lower: dropout },

  Neg: onNumbers(
    "neg",
    (x) => -x,
    (x) => -x,
  ),
  Abs: onNumbers("abs", Math.abs, (x) => (x < 0n ? -x : x)),
  Sign: onNumbers(
    "sign",
    (x) => Math.sign(x) || 0,
    (x) => BigInt(Math.sign(Number(x))),
  ),
  Floor: onFloats("floor", Math.floor),
  Ceil: onFloats("ceil", Math.ceil),
  Round: onFloats("round", roundToEven),
  Reciprocal: onFloats("reciprocal", (x) => 1 / x),
  Sqrt: onFloats("sqrt", Math.sqrt),
  Exp: onFloats("exp", Math.exp),
  Log: onFloats("log", Math.log),
  Expm1: onFloats("expm1"),
  Log1p: onFloats("log1p"),
  Sin: onFloats("sin"),
  Cos: onFloats("cos"),
  Erf: onFloats("erf"),
};
