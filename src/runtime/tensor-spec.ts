// The shape, dtype and layout of a new tensor.
import { checkOptions } from "../core/check.js";
import { checkStoredDType, type DType, isBlock } from "../core/dtypes.js";
import { checkLayout, checkShape, denseStrides, type Layout, type Shape } from "../core/shapes.js";
import { checkWholeBlocks } from "./blocks.js";

export interface TensorSpec {
  readonly shape: Shape;
  /** Default `"f32"`. */
  readonly dtype?: DType;
  /** Changes the strides only: shapes are always logical. Default `"contiguous"`. */
  readonly layout?: Layout;
}

export function checkSpec(spec: TensorSpec): Required<TensorSpec> {
  const { dtype = "f32", layout = "contiguous" } = checkOptions("the options", spec, ["shape", "dtype", "layout"]);
  const shape = checkShape("shape", spec.shape);
  const checked = { shape, dtype: checkStoredDType("dtype", dtype), layout: checkLayout(layout, shape) };
  if (isBlock(dtype)) checkWholeBlocks(dtype, { shape, strides: denseStrides(shape, layout), offset: 0 });
  return checked;
}
