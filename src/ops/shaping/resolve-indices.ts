// Not public: it serves ONNX's gathers and scatters, whose indices may count from the end.
import { checkInteger, MAX_INT32 } from "../../core/check.js";
import { checkIndices } from "../../engines/indices.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { between, checkRange } from "../../engines/range-check.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";

const FROM_FRONT: MapFormula = {
  name: "resolveIndices",
  integers: { type: "i64", apply: ([index, size]) => index.lt(0).select(index.add(size), index) },
};

/** Indices from −`size` to `size` − 1, as i32 that count from the front. Any other is refused by its own value. */
export const resolveIndices: (indices: Tensor, options: { readonly size: number }) => Tensor = defineOperator({
  name: "resolveIndices",
  parameters: ["indices"],
  options: ["size"],
  infer(results, indices, options) {
    const size = checkInteger("size", options.size, 0, MAX_INT32);
    const result = results.add({ shape: checkIndices("indices", indices).shape, dtype: "i32" }, undefined);
    return { result, size, valid: between("indices", indices, -size, size - 1, `an index into an axis of ${size}`) };
  },
  plan(planner, { result, size, valid }) {
    checkRange(planner, valid);
    planMap(planner, FROM_FRONT, result, [valid.values, size]);
  },
  examples: ["5x37:i64:-9..8 size=9"],
});
