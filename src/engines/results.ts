import { layoutOf, type Shape } from "../core/shapes.js";
import type { ResultOptions, Results } from "../runtime/operator/results.js";
import type { View } from "../runtime/plan/view.js";
import { checkOptionalReal } from "./checks.js";

/** Declares a result of floats, with the dtype and layout of `like`, and by default its shape. */
export function resultLike(
  results: Results,
  like: View,
  out: unknown,
  { shape = like.shape, name = "out", inPlace }: ResultOptions & { readonly shape?: Shape } = {},
): View {
  return results.add({ shape, dtype: like.dtype, layout: layoutOf(like) }, checkOptionalReal(name, out), {
    name,
    inPlace,
  });
}
