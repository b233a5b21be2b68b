// Not public: it serves ONNX's random operators.
import { checkInteger } from "../../core/check.js";
import { checkShape, type Shape } from "../../core/shapes.js";
import { checkTyped } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";

const UNIFORM: MapFormula = { name: "uniform", apply: ([draw]) => draw };

/** Multiples of 2⁻²⁴ in [0, 1), in f32. Each depends on the seed, the only element of `counter`, and its own index. */
export const uniform: (counter: Tensor, options: { readonly shape: Shape; readonly seed: number }) => Tensor =
  defineOperator({
    name: "uniform",
    parameters: ["counter"],
    options: ["shape", "seed"],
    infer: (results, counter, { shape, seed }) => ({
      result: results.add({ shape: checkShape("shape", shape), dtype: "f32" }, undefined),
      noise: {
        seed: checkInteger("seed", seed, 0, Number.MAX_SAFE_INTEGER),
        counter: checkTyped("counter", counter, ["u32"]),
      },
    }),
    plan: (planner, { result, noise }) => planMap(planner, UNIFORM, result, [noise]),
    examples: ["1:u32:5 shape=37,200 seed=1"],
  });
