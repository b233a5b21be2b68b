// Weights reach an operator as a tensor of floats, a tensor of GGML's blocks, or an object from `quantize` or
// `importWeight`. `checkWeights` turns any of them into one description, which is all that planning sees.
import { checkChoice, checkOptions } from "../../core/check.js";
import { type DType, isBlock, isFloat, sizeOf } from "../../core/dtypes.js";
import { fail, isPlainObject } from "../../core/errors.js";
import { type Shape, sameShape, showShape } from "../../core/shapes.js";
import { checkTyped } from "../../engines/checks.js";
import { checkView, checkWeight, type Planned, type Tensor, type View } from "../../runtime/operator/index.js";
import type { Granularity } from "./schemes/blocks.js";
import { CODECS, codesPerElement, FORMATS, type QuantizationFormat } from "./schemes/codecs.js";
import type { Quantization } from "./schemes/plans.js";
import { checkStored, PARAMETER_NAMES, type ScaleTensors } from "./schemes/request.js";

/** A value is scale × (level of its code − zeroPoint). */
export interface Quantized extends ScaleTensors, Granularity {
  readonly format: QuantizationFormat;
  /** i8, e4m3 or e5m2; or u8, with two codes along the last axis in each, the first in the low bits. */
  readonly codes: Tensor;
  /** i32 `[in]`, or `[experts, in]` with a row for each matrix. Column j holds what belongs in column `order[j]`. */
  readonly order?: Tensor;
}

export const QUANTIZED_KEYS = ["format", "axis", "block", "codes", "order", ...PARAMETER_NAMES] as const;

export interface Weights {
  /** It counts weights, however many share a byte. */
  readonly shape: Shape;
  /** The floats, the blocks, or the codes. */
  readonly data: View;
  /** The scales and zero points, where `data` does not hold them. */
  readonly quantization?: Quantization;
  readonly order?: View;
}

export const tensorWeights = (data: View): Weights => ({ shape: data.shape, data });
export const isQuantized = ({ data, quantization }: Weights): boolean =>
  quantization !== undefined || isBlock(data.dtype);
/** The dtype or the format, as the caller knows it. */
export const formatName = ({ data, quantization }: Weights): string => quantization?.scheme.format ?? data.dtype;

function checkOrder(name: string, value: unknown, shape: Shape): View {
  const order = checkView(name, value);
  const allowed = [shape.slice(-1), ...(shape.length > 2 ? [shape.toSpliced(-2, 1)] : [])];
  if (order.dtype === "i32" && order.rank > 0 && allowed.some((it) => sameShape(it, order.shape))) return order;
  const shapes = allowed.map((it) => `i32${showShape(it)}`).join(" or ");
  return fail("INVALID_SHAPE", `${name} must be ${shapes}, a place for each column, got ${order}`);
}

export function checkWeights(name: string, value: unknown): Weights {
  if (!isPlainObject(value)) return tensorWeights(checkWeight(name, value));
  const given = checkOptions(name, value as unknown as Planned<Quantized>, QUANTIZED_KEYS);
  const format = checkChoice(`${name}.format`, given.format, FORMATS);
  const data = checkTyped(`${name}.codes`, given.codes, [CODECS[format].dtype]);
  const shape = data.shape.map((size, axis) => (axis === data.rank - 1 ? size * codesPerElement(format) : size));
  const quantization = checkStored(`${name}.`, format, shape, given);
  const order = given.order === undefined ? undefined : checkOrder(`${name}.order`, given.order, shape);
  return { shape, data, quantization, order };
}

/** Weights that activations of `dtype` can be multiplied by. */
export function checkWeightsFor(name: string, value: unknown, dtype: DType): Weights {
  const weights = checkWeights(name, value);
  const stored = weights.data.dtype;
  if (isQuantized(weights) || stored === dtype || (isFloat(stored) && sizeOf(stored) < sizeOf(dtype))) return weights;
  return fail(
    "INVALID_ARGUMENT",
    `${name} is ${stored}, and must be ${dtype} like the input, or a narrower float, or quantized; convert it with copy`,
  );
}
