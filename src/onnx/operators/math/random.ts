// Random numbers. Each node counts its draws on the device, so one compiled graph gives new numbers at every run.

import { randomInt } from "node:crypto";
import { checkInteger } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { f32ToBits } from "../../../core/floats.js";
import { product } from "../../../core/integers.js";
import { checkShape, type Shape } from "../../../core/shapes.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add } from "../../../ops/elementwise/binary.js";
import { compare } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import { argmax } from "../../../ops/sampling/tokens.js";
import { uniform } from "../../../ops/sampling/uniform.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translation, Translations } from "../../call.js";
import type { ElementType } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { inputOf, isFloatType, typeAttribute } from "../common/inputs.js";
import { converted } from "./casts.js";

/** Uniform in [0, 1). A node calls it once. */
function draw(call: Call, shape: Shape): Tensor {
  const { seed, counter } = call.once(() => ({
    seed: call.has("seed") ? f32ToBits(call.float("seed")) : randomInt(2 ** 47),
    counter: call.device.zeros({ shape: [1], dtype: "u32" }),
  }));
  const draws = uniform(counter, { shape, seed });
  add(counter, 1, { out: counter });
  return draws;
}

/** `dtype` is what the distribution computes in. */
type Distribution = (call: Call, shape: Shape, dtype: "f32" | "f64") => Tensor;

const RESCALE = formula((u, low, high) => high.sub(low).mul(u).add(low));

const drawUniform: Distribution = (call, shape, dtype) =>
  map([cast(draw(call, shape), dtype), call.float("low", 0), call.float("high", 1)], RESCALE);

const BOX_MULLER = formula((u, v, mean, scale) => {
  const radius = u.neg().log1p().mul(-2).sqrt();
  const cosine = v.mul(2 * Math.PI).cos();
  return radius.mul(cosine).mul(scale).add(mean);
});

const drawNormal: Distribution = (call, shape, dtype) => {
  const draws = cast(draw(call, [2, product(shape)]), dtype);
  const inputs = [draws.slice(0, 0, 1), draws.slice(0, 1, 2), call.float("mean", 0), call.float("scale", 1)];
  return reshape(map(inputs, BOX_MULLER), shape);
};

const checkType = (node: Attributes): ElementType => typeAttribute(node, "dtype", "f32");

/** Without the attribute `shape`, the result is like the input. */
function random(distribution: Distribution, parameters: readonly string[]): Translation {
  return {
    attributes: ["dtype", "seed", ...parameters],
    takesWidened: true,
    check: checkType,
    lower(call) {
      const like = parameters.includes("shape") ? undefined : call.input(0);
      const shape = like?.shape ?? checkShape("shape", call.ints("shape"));
      const type = typeAttribute(call, "dtype", like?.type ?? "f32");
      if (!isFloatType(type)) fail("UNSUPPORTED", `dtype must be a float, got ${type}`);
      return converted(call, Operand.of(distribution(call, shape, type === "f64" ? "f64" : "f32")), type);
    },
  };
}

function bernoulli(call: Call): Operand {
  const { tensor, shape, type } = inputOf(call, 0, "floats");
  const isOne = compare(draw(call, shape), tensor, "lt");
  return converted(call, Operand.of(isOne), typeAttribute(call, "dtype", type));
}

/** With this noise added, each logit is the largest as often as its softmax says. */
const ADD_GUMBEL = formula((logit, u) => logit.sub(u.log().neg().log()));

function multinomial(call: Call): Operand {
  const { tensor, shape } = checkSizes("the input", inputOf(call, 0, "floats"), ["batch", "classes"]);
  const [batch, classes] = shape;
  const samples = checkInteger("sample_size", call.int("sample_size", 1), 0);
  const scores = map([reshape(tensor, [batch, 1, classes]), draw(call, [batch, samples, classes])], ADD_GUMBEL);
  return converted(call, Operand.of(argmax(scores)), typeAttribute(call, "dtype", "i32"));
}

export const RANDOM: Translations = {
  RandomUniform: random(drawUniform, ["low", "high", "shape"]),
  RandomUniformLike: random(drawUniform, ["low", "high"]),
  RandomNormal: random(drawNormal, ["mean", "scale", "shape"]),
  RandomNormalLike: random(drawNormal, ["mean", "scale"]),
  Bernoulli: { attributes: ["dtype", "seed"], check: checkType, lower: bernoulli },
  Multinomial: { attributes: ["dtype", "sample_size", "seed"], check: checkType, lower: multinomial },
};
