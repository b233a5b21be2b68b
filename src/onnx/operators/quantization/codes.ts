// Linear quantization: a value is scale × (code − zero point). The arithmetic is onnxruntime's, step for step, since a
// last bit decides which way a tie rounds. `quantize` follows PyTorch, which multiplies by the scale's inverse.

import { checkAxis } from "../../../core/check.js";
import { isFloat, isReal } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv, product } from "../../../core/integers.js";
import { type Shape, sameShape, showShape } from "../../../core/shapes.js";
import { type Expression, formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { map } from "../../../ops/elementwise/map.js";
import { CODECS } from "../../../ops/quant/schemes/codecs.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { dtypeOf, type ElementType } from "../../element-types.js";
import { Operand } from "../../operand.js";

/** Both broadcast to the codes. The scale is f32. */
export interface Scaling {
  readonly scale: Tensor;
  readonly zeroPoint: Tensor | number;
}

const RANGES: Readonly<Partial<Record<ElementType, readonly [lowest: number, highest: number]>>> = {
  u4: [0, 15],
  i4: [-8, 7],
  u8: [0, 255],
  i8: [-128, 127],
  u16: [0, 65535],
  i16: [-32768, 32767],
  e4m3: [CODECS.e4m3.lowest, CODECS.e4m3.highest],
  e5m2: [CODECS.e5m2.lowest, CODECS.e5m2.highest],
};

export function rangeOf(type: ElementType): readonly [lowest: number, highest: number] {
  return RANGES[type] ?? fail("UNSUPPORTED", `codes of ${type} are not supported`);
}

/** Rounds ties to even, and saturates. A NaN gets the lowest code. */
export function nearestCode(
  steps: Expression,
  zeroPoint: Expression | number,
  lowest: Expression | number,
  highest: Expression | number,
): Expression {
  const code = steps.round().add(zeroPoint);
  return code.gt(lowest).select(code.minimum(highest), lowest);
}

const DECODE = formula((code, scale, zeroPoint) => code.sub(zeroPoint).mul(scale));
const TO_INTEGER = formula((x, scale, zeroPoint, low, high) => nearestCode(x.div(scale), zeroPoint, low, high));
const TO_FLOAT8 = formula((x, scale, zeroPoint, low, high) => x.div(scale).add(zeroPoint).maximum(low).minimum(high));
const FIT_BYTES = formula((min, max) => {
  const below = min.minimum(0).neg();
  const span = max.maximum(0).add(below);
  const scale = span.eq(0).select(1, span.div(255));
  return [scale, nearestCode(below.div(scale), 0, 0, 255)];
});

/** Integers stay as they are. A formula takes no fp8, and would round its result to an f16 input's dtype. */
export const floatsToF32 = (x: Tensor): Tensor => (isFloat(x.dtype) ? cast(x, "f32") : x);

/** The values, in f32. */
export function decode(codes: Tensor, { scale, zeroPoint }: Scaling): Tensor {
  return map([floatsToF32(codes), scale, zeroPoint], DECODE);
}

/** Only fp8 can overflow in place of saturating. */
export function encode(x: Tensor, { scale, zeroPoint }: Scaling, type: ElementType, saturates = true): Operand {
  const dtype = dtypeOf(type);
  const range = isFloat(dtype) && !saturates ? [-Infinity, Infinity] : rangeOf(type);
  const codes = map([floatsToF32(x), scale, zeroPoint, ...range], isFloat(dtype) ? TO_FLOAT8 : TO_INTEGER);
  return Operand.of(cast(codes, dtype), type);
}

/** u8 codes that span the values of `x`, and zero. */
export function encodeDynamically(x: Tensor): { codes: Tensor; scale: Tensor; zeroPoint: Tensor } {
  if (!isReal(x.dtype)) fail("INVALID_FILE", `only floats can be quantized, got ${x.dtype}`);
  const ends = (["min", "max"] as const).map((end) => floatsToF32(reduce(x, product(x.shape) > 0 ? end : "sum")));
  const [scale, zeroPoint] = map(ends, FIT_BYTES);
  return { codes: encode(x, { scale, zeroPoint }, "u8").tensor, scale, zeroPoint: cast(zeroPoint, "u8") };
}

/** Makes one value, or a list with one for each index along `axis`, broadcast to `shape`. */
export function alongAxis(parameter: Tensor, shape: Shape, axis: number): Tensor {
  if (product(parameter.shape) === 1) return reshape(parameter, []);
  const along = checkAxis("axis", axis, shape.length);
  if (!sameShape(parameter.shape, [shape[along]]))
    fail(
      "INVALID_SHAPE",
      `a scale or zero point must be one value, or one for each index along axis ${along} of ${showShape(shape)}, got ${showShape(parameter.shape)}`,
    );
  return reshape(parameter, [shape[along], ...shape.slice(along + 1).fill(1)]);
}

/** Repeats the value of each block along `axis`, up to `shape`. The last block may be short. */
export function overBlocks(parameter: Tensor, shape: Shape, axis: number, blockSize: number): Tensor {
  const along = checkAxis("axis", axis, shape.length);
  const blocks = ceilDiv(shape[along], blockSize);
  const counts = shape.with(along, blocks);
  if (!sameShape(parameter.shape, counts))
    fail(
      "INVALID_SHAPE",
      `a scale or zero point must be ${showShape(counts)}, one value for each block of ${blockSize} in ${showShape(shape)}, got ${showShape(parameter.shape)}`,
    );
  const size = Math.min(blockSize, shape[along]);
  const columns = reshape(parameter, [product(counts.slice(0, along + 1)), 1, product(counts.slice(along + 1))]);
  return reshape(columns.expand([-1, size, -1]), shape.with(along, blocks * size)).slice(along, 0, shape[along]);
}

/** `place` makes each of the two broadcast to the codes. */
export function scalingOf(scale: Operand, zeroPoint: Operand | undefined, place: (it: Tensor) => Tensor): Scaling {
  return { scale: place(cast(scale.tensor, "f32")), zeroPoint: zeroPoint ? place(floatsToF32(zeroPoint.tensor)) : 0 };
}

/** The only element of a scale or a zero point, as a tensor of no axes. */
export function perTensor(parameter: Tensor): Tensor {
  if (product(parameter.shape) === 1) return reshape(parameter, []);
  return fail("INVALID_SHAPE", `a scale or zero point must be one value, got ${showShape(parameter.shape)}`);
}
