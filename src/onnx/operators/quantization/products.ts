// Products of 8-bit codes. Their exact sums are given as they are, scaled to floats, or requantized.

import { isReal } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { showShape } from "../../../core/shapes.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast } from "../../../ops/composite.js";
import { map } from "../../../ops/elementwise/map.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { moveAxis } from "../common/tensors.js";
import { autoPadOf, CONV_ATTRIBUTES } from "../layers/windows.js";
import { alongAxis, encodeDynamically, floatsToF32, nearestCode, perTensor, rangeOf, scalingOf } from "./codes.js";
import { exactConv, exactMatmul, type Factor, perLine } from "./exact-sums.js";

// The scales are combined first, and in this order, as onnxruntime does.
const SCALE = formula((sum, scaleA, scaleB, bias) => sum.mul(scaleA.mul(scaleB)).add(bias));
const DEQUANTIZE = formula((sum, bias, alpha, scaleA, scaleB) => sum.add(bias).mul(alpha.mul(scaleA).mul(scaleB)));
const REQUANTIZE = formula((sum, bias, alpha, scaleA, scaleB, scale, zeroPoint, lowest, highest) =>
  nearestCode(sum.add(bias).mul(alpha.mul(scaleA).mul(scaleB).div(scale)), zeroPoint, lowest, highest),
);

/** The operands of `DEQUANTIZE`. */
type Sums = readonly [sum: Tensor, bias: Tensor | number, alpha: number, scaleA: Tensor, scaleB: Tensor];

export function factorAt(call: Call, codes: number, zeroPoint: number): Factor {
  return { codes: call.input(codes), zeroPoint: call.inputs[zeroPoint] };
}

/** Gives codes for the scale that is the input `index`, and the zero point after it. */
function requantize(call: Call, sums: Sums, index: number): Tensor {
  const given = call.input(index + 1);
  const { scale, zeroPoint } = scalingOf(call.input(index), given, perTensor);
  return cast(map([...sums, scale, zeroPoint, ...rangeOf(given.type)], REQUANTIZE), given.tensor.dtype);
}

/** The scales of the rows of `a` and of the columns of `b`, placed to broadcast to their product. */
function lineScales(a: Factor, scaleA: Tensor, b: Factor, scaleB: Tensor): [Tensor, Tensor] {
  const rows = perLine(floatsToF32(scaleA), a.codes, -2);
  const columns = perLine(floatsToF32(scaleB), b.codes, -1);
  // A product with a vector lacks that vector's axis.
  const without = (scale: Tensor, axis: number): Tensor =>
    scale.shape.length < 2 ? scale : scale.reshape(scale.shape.toSpliced(axis, 1));
  return [b.codes.rank === 1 ? without(rows, -1) : rows, a.codes.rank === 1 ? without(columns, -2) : columns];
}

/** The product of the values that two matrices of codes stand for, plus a bias. */
export function scaledProduct(call: Call, a: Factor, scaleA: Tensor, b: Factor, scaleB: Tensor, bias?: Tensor): Tensor {
  if (!isReal(scaleB.dtype)) fail("INVALID_FILE", `the scales must be floats, got ${scaleB.dtype}`);
  const sum = exactMatmul(call, a, b);
  const shift = bias ? floatsToF32(bias).expand(sum.shape) : 0;
  return cast(map([sum, ...lineScales(a, scaleA, b, scaleB), shift], SCALE), scaleB.dtype);
}

/** A view of an operand with an axis moved, which is still a constant if the operand is. */
function moved(operand: Operand, from: number, to: number): Operand {
  const { type, shape, isConstant } = operand;
  const permuted = shape.toSpliced(from, 1).toSpliced(to, 0, ...shape.slice(from).slice(0, 1));
  return new Operand(type, permuted, () => moveAxis(operand.tensor, from, to), undefined, isConstant);
}

function qlinearConv(call: Call): Tensor {
  const isChannelsLast = call.flag("channels_last");
  const x = factorAt(call, 0, 2);
  const sum = exactConv(call, isChannelsLast ? { ...x, codes: moved(x.codes, -1, 1) } : x, factorAt(call, 3, 5));
  const perChannel = (parameter: Tensor): Tensor => alongAxis(floatsToF32(parameter), sum.shape, 1);
  const bias = call.optionalTensor(8);
  const scales = [perTensor(floatsToF32(call.tensor(1))), perChannel(call.tensor(4))] as const;
  const y = requantize(call, [sum, bias ? perChannel(bias) : 0, 1, ...scales], 6);
  return isChannelsLast ? moveAxis(y, 1, -1) : y;
}

function qgemm(call: Call): Tensor {
  const matrix = (index: number, flag: string): Factor => {
    const { codes, zeroPoint } = factorAt(call, index, index + 2);
    if (codes.rank !== 2) fail("INVALID_SHAPE", `input ${index} must be a matrix, got ${showShape(codes.shape)}`);
    return { codes: call.flag(flag) ? moved(codes, 1, 0) : codes, zeroPoint };
  };
  const a = matrix(0, "transA");
  const b = matrix(3, "transB");
  const sum = exactMatmul(call, a, b);
  const bias = call.optionalTensor(6)?.expand(sum.shape) ?? 0;
  const sums: Sums = [sum, bias, call.float("alpha", 1), ...lineScales(a, call.tensor(1), b, call.tensor(4))];
  return call.inputs[7] ? requantize(call, sums, 7) : map(sums, DEQUANTIZE);
}

export const INTEGER_PRODUCTS: Translations = {
  MatMulInteger: { lower: (call) => cast(exactMatmul(call, factorAt(call, 0, 2), factorAt(call, 1, 3)), "i32") },
  ConvInteger: {
    attributes: CONV_ATTRIBUTES,
    check: autoPadOf,
    lower: (call) => cast(exactConv(call, factorAt(call, 0, 2), factorAt(call, 1, 3)), "i32"),
  },
  QLinearMatMul: {
    lower(call) {
      const a = factorAt(call, 0, 2);
      const b = factorAt(call, 3, 5);
      return requantize(call, [exactMatmul(call, a, b), 0, 1, ...lineScales(a, call.tensor(1), b, call.tensor(4))], 6);
    },
  },
  QLinearConv: { attributes: CONV_ATTRIBUTES, check: autoPadOf, lower: qlinearConv },
  "com.microsoft.QLinearConv": {
    attributes: [...CONV_ATTRIBUTES, "channels_last"],
    check: autoPadOf,
    lower: qlinearConv,
  },
  "com.microsoft.QGemm": { attributes: ["alpha", "transA", "transB"], lower: qgemm },
  "com.microsoft.MatMulIntegerToFloat": {
    lower(call) {
      const a = factorAt(call, 0, 4);
      return scaledProduct(call, a, call.tensor(2), factorAt(call, 1, 5), call.tensor(3), call.optionalTensor(6));
    },
  },
  "com.microsoft.DynamicQuantizeMatMul": {
    lower(call) {
      const { codes, scale, zeroPoint } = encodeDynamically(call.tensor(0));
      const a = { codes: Operand.of(codes), zeroPoint: Operand.of(zeroPoint) };
      return scaledProduct(call, a, scale, factorAt(call, 1, 3), call.tensor(2), call.optionalTensor(4));
    },
  },
};
