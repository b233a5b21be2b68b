import { checkChoice } from "../../../core/check.js";
import { fail, show } from "../../../core/errors.js";
import { checkReal, type OutOption } from "../../../engines/checks.js";
import { COPY, type MapFormula, planMap } from "../../../engines/map/index.js";
import { resultLike } from "../../../engines/results.js";
import { defineOperator, type Tensor, type View } from "../../../runtime/operator/index.js";
import { checkRotaryDim } from "./frequencies.js";
import type { RopeStyle } from "./problem.js";
import type { RopeOptions } from "./rope.js";

export interface ApplyRotaryOptions extends Pick<RopeOptions, "rotaryDim" | "style">, OutOption {}

/** Each of a pair has its own cosine and sine, or the two share them. */
const ROTATE: MapFormula = {
  name: "rotate",
  apply: ([a, b, cosA, sinA, cosB = cosA, sinB = sinA]) => [a.fma(cosA, b.mul(sinA).neg()), b.fma(cosB, a.mul(sinB))],
};

/** The first elements of the pairs along the last axis, and their partners. */
function pairsOf(view: View, pairs: number, style: RopeStyle): View[] {
  const stride = view.strides[view.rank - 1];
  const [step, distance] = style === "half" ? [stride, pairs * stride] : [2 * stride, stride];
  return [0, distance].map((offset) => view.restride(view.shape.with(-1, pairs), view.strides.with(-1, step), offset));
}

/**
 * Rotary position embedding by given cosines and sines: x·cos + rotateHalf(x)·sin. Their last axis has an entry for
 * each pair or for each rotated element, and the others broadcast to those of `x`.
 *
 * @example
 * const rotated = applyRotary(queries, embedding(cosines, positions), embedding(sines, positions));
 */
export const applyRotary: (x: Tensor, cos: Tensor, sin: Tensor, options?: ApplyRotaryOptions) => Tensor =
  defineOperator({
    name: "applyRotary",
    parameters: ["x", "cos", "sin"],
    options: ["rotaryDim", "style", "out"],
    infer(results, x, cos, sin, options) {
      const { style = "half", out } = options;
      const dim = checkReal("x", x).shape.at(-1);
      if (dim === undefined || (options.rotaryDim === undefined && dim % 2 !== 0))
        fail("INVALID_SHAPE", `the last axis of x must form pairs, or rotaryDim say how much of it does; got ${x}`);
      const rotaryDim = checkRotaryDim(options.rotaryDim ?? dim, dim);
      checkChoice("style", style, ["half", "interleaved"]);
      const width = checkReal("cos", cos).shape.at(-1);
      if (width !== rotaryDim && width !== rotaryDim / 2)
        fail("INVALID_SHAPE", `the last axis of cos must have ${rotaryDim / 2} or ${rotaryDim}, got ${show(width)}`);
      const shape = x.shape.with(-1, width);
      const tables = [cos.broadcast("cos", shape), checkReal("sin", sin).broadcast("sin", shape)];
      return { result: resultLike(results, x, out, { inPlace: [x] }), x, tables, rotaryDim, style };
    },
    plan(planner, { result, x, tables, rotaryDim, style }) {
      const last = x.rank - 1;
      const split = (view: View): View[] => pairsOf(view, rotaryDim / 2, style);
      const angles =
        tables[0].shape[last] === rotaryDim ? [0, 1].flatMap((i) => tables.map((table) => split(table)[i])) : tables;
      planMap(planner, ROTATE, split(result), [...split(x), ...angles]);
      const [to, from] = [result, x].map((view) => view.slice(last, rotaryDim, x.shape[last]));
      planMap(planner, COPY, to, [from]);
    },
    examples: ["1x2x9x64 9x32 9x32", "2x5x3x14 2x5x1x10 2x5x1x10 style=interleaved rotaryDim=10"],
  });
