// Functions of one element, and activations.
import { fail } from "../../core/errors.js";
import type { ActivationName } from "../../engines/formula/activations.js";
import { type Expression, formula } from "../../engines/formula/trace.js";
import { activate } from "../../ops/elementwise/activate.js";
import { mul } from "../../ops/elementwise/binary.js";
import { map } from "../../ops/elementwise/map.js";
import { type UnaryOperation, unary } from "../../ops/elementwise/unary.js";
import type { Tensor } from "../../runtime/tensor.js";
import type { Attributes } from "../attributes.js";
import type { Call, Outputs, Translation, Translations } from "../call.js";
import { isWidened } from "../element-types.js";
import { Operand } from "../operand.js";
import { MAX, MUL } from "./arithmetic.js";
import { converted } from "./casts.js";
import { isOnHost, scalar, tabulate } from "./host.js";
import { commonType, inputOf, isFloatType } from "./inputs.js";
import { LESS, where } from "./logic.js";
import { expanded } from "./movement.js";
import { combine } from "./pairwise.js";
import { wrap } from "./widened.js";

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

/** A formula of one float. `body` gets the attributes that `defaults` names, as constants. */
function activation<K extends string>(
  defaults: Readonly<Record<K, number>>,
  body: (x: Expression, attributes: Readonly<Record<K, number>>) => Expression,
): { attributes: readonly string[]; lower(call: Call): Tensor } {
  const attributes = Object.keys(defaults) as K[];
  const trace = (node: Attributes) => {
    const values = Object.fromEntries(attributes.map((name) => [name, node.float(name, defaults[name])]));
    return formula((x) => body(x, values as Record<K, number>));
  };
  return {
    attributes,
    lower: (call) =>
      map(
        [inputOf(call, 0, "floats").tensor],
        call.once(() => trace(call)),
      ),
  };
}

const named = (name: ActivationName): Translation => ({
  lower: (call) => activate(inputOf(call, 0, "floats").tensor, name),
});

const softplus = (x: Expression): Expression => x.abs().neg().exp().log1p().add(x.maximum(0));

const geluOf = (node: Attributes): ActivationName =>
  node.choice("approximate", ["none", "tanh"], "none") === "tanh" ? "gelu-tanh" : "gelu";

const gelu = (call: Call): Tensor => activate(inputOf(call, 0, "floats").tensor, geluOf(call));

const SCALED_SWISH = activation({ alpha: 1 }, (x, { alpha }) => x.mul(x.mul(alpha).sigmoid()));

const swish = (call: Call): Tensor =>
  call.float("alpha", 1) === 1 ? activate(inputOf(call, 0, "floats").tensor, "silu") : SCALED_SWISH.lower(call);

/** A gated linear unit. */
const gated =
  (gate: (call: Call) => Tensor) =>
  (call: Call): Tensor => {
    commonType(call.input(0), call.input(1));
    return mul(gate(call), call.tensor(1));
  };

function relu(call: Call): Outputs {
  const x = inputOf(call, 0, "numbers");
  return isFloatType(x.type) ? activate(x.tensor, "relu") : combine(call, MAX, x, scalar(call, x.type, 0));
}

function parametricRelu(call: Call): Outputs {
  const x = inputOf(call, 0, "numbers");
  const slope = call.input(1);
  if (!isFloatType(commonType(x, slope)))
    return where(call, combine(call, LESS, x, scalar(call, x.type, 0)), combine(call, MUL, x, slope), x);
  const traced = call.once(() => formula((it, factor) => it.lt(0).select(it.mul(factor), it)));
  return map([x.tensor, slope.tensor], traced);
}

function shrink(call: Call): Operand {
  const x = inputOf(call, 0, "numbers");
  const bias = call.float("bias", 0);
  const lambda = call.float("lambd", 0.5);
  const traced = call.once(() =>
    formula((it) => it.lt(-lambda).select(it.add(bias), it.gt(lambda).select(it.sub(bias), 0))),
  );
  const real = isFloatType(x.type) ? x : converted(call, x, "f64");
  return converted(call, Operand.of(map([real.tensor], traced)), x.type);
}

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

  Relu: { takesWidened: true, lower: relu },
  Sigmoid: named("sigmoid"),
  Tanh: named("tanh"),
  HardSwish: named("hardswish"),
  Gelu: { attributes: ["approximate"], check: geluOf, lower: gelu },
  GeGLU: { attributes: ["approximate"], check: geluOf, lower: gated(gelu) },
  Swish: { attributes: ["alpha"], lower: swish },
  SwiGLU: { attributes: ["alpha"], lower: gated(swish) },
  PRelu: { takesWidened: true, lower: parametricRelu },
  Shrink: { attributes: ["bias", "lambd"], takesWidened: true, lower: shrink },
  LeakyRelu: activation({ alpha: Math.fround(0.01) }, (x, { alpha }) => x.lt(0).select(x.mul(alpha), x)),
  ThresholdedRelu: activation({ alpha: 1 }, (x, { alpha }) => x.gt(alpha).select(x, 0)),
  Elu: activation({ alpha: 1 }, (x, { alpha }) => x.lt(0).select(x.expm1().mul(alpha), x)),
  Celu: activation({ alpha: 1 }, (x, { alpha }) => x.lt(0).select(x.div(alpha).expm1().mul(alpha), x)),
  Selu: activation({ alpha: 1.6732631921768188, gamma: 1.0507010221481323 }, (x, { alpha, gamma }) =>
    x.lt(0).select(x.expm1().mul(alpha), x).mul(gamma),
  ),
  HardSigmoid: activation({ alpha: Math.fround(0.2), beta: 0.5 }, (x, { alpha, beta }) =>
    x.mul(alpha).add(beta).maximum(0).minimum(1),
  ),
  Softplus: activation({}, softplus),
  Softsign: activation({}, (x) => x.div(x.abs().add(1))),
  Mish: activation({}, (x) => x.mul(softplus(x).tanh())),
};
