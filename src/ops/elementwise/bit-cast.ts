// Not public: it serves ONNX's BitCast.
import { checkDType, type DType, sizeOf } from "../../core/dtypes.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { checkView, defineOperator, type Tensor, View } from "../../runtime/operator/index.js";

/** The low `count` bytes of each element, along a new last axis. */
function bytesOf({ dtype, shape, strides, origin }: View, count: number): View {
  return new View("u8", [...shape, count], [...strides.map((stride) => stride * sizeOf(dtype)), 1], origin);
}

/** The bits of each element, as another dtype. A wider one has zeros above them, and a narrower one keeps the low bits. */
export const bitCast: (x: Tensor, options: { readonly dtype: DType }) => Tensor = defineOperator({
  name: "bitCast",
  parameters: ["x"],
  options: ["dtype"],
  infer: (results, x, { dtype }) => ({
    result: results.add({ shape: checkView("x", x).shape, dtype: checkDType("dtype", dtype) }, undefined),
    x,
  }),
  plan(planner, { result, x }) {
    const count = Math.min(sizeOf(x.dtype), sizeOf(result.dtype));
    if (count < sizeOf(result.dtype)) planMap(planner, COPY, result, [0]);
    planMap(planner, COPY, bytesOf(result, count), [bytesOf(x, count)]);
  },
  examples: ["37x200:i8 dtype=i32"],
});
