// Exact products of 8-bit integers on the float kernels. A code less its zero point fits f16 and tf32, and an f32
// accumulator is exact up to 2²⁴. A sum that could pass that is split along its depth, and the parts are added in i32.

import { fail } from "../../../core/errors.js";
import { ceilDiv, product, range } from "../../../core/integers.js";
import { showShape } from "../../../core/shapes.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { conv } from "../../../ops/conv/conv.js";
import { add } from "../../../ops/elementwise/binary.js";
import { copy } from "../../../ops/elementwise/copy.js";
import { map } from "../../../ops/elementwise/map.js";
import { linear } from "../../../ops/matmul/linear.js";
import { matmul } from "../../../ops/matmul/matmul.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call } from "../../call.js";
import type { Operand } from "../../operand.js";
import { moveAxis } from "../common/tensors.js";
import { convGeometryOf } from "../layers/windows.js";
import { alongAxis, perTensor } from "./codes.js";
import { onceIfConstant } from "./constants.js";

/** The highest code less the lowest. */
const SPAN = 255;
const MAX_EXACT = 2 ** 24;
/** The splits that are tried. Past them the sum is taken in f64. */
const PART_COUNTS = [1, 2, 4, 8, 16];

const DIFFERENCE = formula((code, zeroPoint) => code.sub(zeroPoint));
const BY_SIGN = formula((x) => [x.maximum(0), x.neg().maximum(0)]);

export interface Factor {
  readonly codes: Operand;
  readonly zeroPoint?: Operand;
}

type Part = readonly [start: number, end: number];

/** The codes less their zero points, in f32. */
function centred({ codes, zeroPoint }: Factor, place: (it: Tensor) => Tensor): Tensor {
  if (codes.type !== "u8" && codes.type !== "i8") fail("UNSUPPORTED", `the codes must be u8 or i8, got ${codes.type}`);
  if (zeroPoint && zeroPoint.type !== codes.type)
    fail("INVALID_FILE", `the codes are ${codes.type}, but their zero point is ${zeroPoint.type}`);
  return map([codes.tensor, zeroPoint ? place(zeroPoint.tensor).expand(codes.shape) : 0], DIFFERENCE);
}

/** Makes a value for each row (`axis` −2) or column (−1) broadcast to matrices. One with batch axes does so already. */
export function perLine(parameter: Tensor, { shape }: Operand, axis: -1 | -2): Tensor {
  if (shape.length < 2) return perTensor(parameter);
  if (parameter.shape.length < 2) return alongAxis(parameter, shape, axis);
  return parameter.expand(shape.with(axis === -1 ? -2 : -1, 1));
}

/** `largestSum` bounds the sum of the weights of one sign, for any output, in a part of the depth. */
function splitDepth(depth: number, largestSum: (part: Part) => number): Part[] | undefined {
  if (depth === 0) return [[0, 0]];
  const split = (count: number): Part[] => {
    const size = ceilDiv(depth, count);
    return range(ceilDiv(depth, size)).map((i) => [i * size, Math.min((i + 1) * size, depth)]);
  };
  // The other factor spans SPAN around zero, so this bounds every partial sum, in whatever order it is taken.
  return PART_COUNTS.map(split).find((parts) => parts.every((part) => SPAN * largestSum(part) <= MAX_EXACT));
}

/**
 * The parts whose sums are exact in f32, if there are any. Constant weights, `[outputs, depth, ...taps]`, are measured:
 * real ones lie so far below the worst case that a depth of thousands still takes one part.
 */
function exactParts(call: Call, factor: Factor, depth: number, taps: number, weights?: () => Tensor) {
  const worst = splitDepth(depth, ([start, end]) => (end - start) * taps * SPAN);
  if (!weights || worst?.length === 1 || factor.codes.count === 0) return worst;
  // A device that only plans has no weights to measure, and shows the usual case.
  if (call.device.backend.details.execute === false) return splitDepth(depth, () => 0);
  const measure = (): Part[] | undefined => {
    const signed = map([weights()], BY_SIGN);
    const axes = range(signed[0].shape.length).slice(1);
    const largestSum = (x: Tensor): number => Number(reduce(reduce(x, "sum", { axes }), "max").peek()[0]);
    return splitDepth(depth, (part) => Math.max(...signed.map((x) => largestSum(x.slice(1, ...part)))));
  };
  return onceIfConstant(call, [factor.codes, factor.zeroPoint], measure, () => worst);
}

/** One part stays in f32, for the caller to convert or to scale. Like a sum in i32, the others wrap. */
function total(parts: readonly Part[] | undefined, depth: number, sum: (part: Part, dtype: "f32" | "f64") => Tensor) {
  if (!parts) return cast(cast(sum([0, depth], "f64"), "i64"), "i32");
  if (parts.length === 1) return sum(parts[0], "f32");
  return parts.map((part) => cast(sum(part, "f32"), "i32")).reduce((a, b) => add(a, b));
}

/** (a − its zero point) · (b − its zero point), as whole numbers in f32 or i32. */
export function exactMatmul(call: Call, a: Factor, b: Factor): Tensor {
  const depthAxis = Math.max(b.codes.rank - 2, 0);
  const depth = b.codes.shape[depthAxis];
  if (a.codes.rank === 0 || a.codes.shape.at(-1) !== depth)
    fail(
      "INVALID_SHAPE",
      `a [..., m, k] and b [..., k, n] must agree on k, got ${showShape(a.codes.shape)} and ${showShape(b.codes.shape)}`,
    );
  const left = centred(a, (it) => perLine(it, a.codes, -2));
  const right = (): Tensor => centred(b, (it) => perLine(it, b.codes, -1));
  const weights = b.codes.rank === 2 ? () => moveAxis(right(), 1, 0) : undefined;
  const whole = weights ? weights() : right();
  return total(exactParts(call, b, depth, 1, weights), depth, (part, dtype) => {
    const x = cast(left.slice(-1, ...part), dtype);
    if (!weights) return matmul(x, cast(whole.slice(depthAxis, ...part), dtype), { precision: "tf32" });
    return linear(x, copy(whole.slice(1, ...part), { dtype: "f16", layout: "contiguous" }), { precision: "tf32" });
  });
}

/** The same for a convolution with the node's attributes. The padding stands for the zero point. */
export function exactConv(call: Call, x: Factor, w: Factor): Tensor {
  const geometry = convGeometryOf(call, x.codes.shape, w.codes.shape);
  const [batch, channels, ...sizes] = x.codes.shape;
  const [, depth, ...taps] = w.codes.shape;
  const { groups } = geometry;
  if (channels !== groups * depth)
    fail("INVALID_SHAPE", `the input has ${channels} channels, and the weight takes ${groups} groups of ${depth}`);
  const input = reshape(centred(x, perTensor), [batch, groups, depth, ...sizes]);
  const weights = (): Tensor => centred(w, (it) => alongAxis(it, w.codes.shape, 0));
  const whole = weights();
  // Winograd's transforms would round.
  const options = { ...geometry, precision: "tf32", algorithm: depth === 1 ? "direct" : "implicit-gemm" } as const;
  return total(exactParts(call, w, depth, product(taps), weights), depth, ([start, end], dtype) => {
    const some = reshape(input.slice(2, start, end), [batch, groups * (end - start), ...sizes]);
    return conv(cast(some, dtype), cast(whole.slice(1, start, end), dtype), options);
  });
}
