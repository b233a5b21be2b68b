// Weights of a few bits, with a scale for each block. They stay packed wherever `linear` has a format for them.

import { checkInteger } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv, product, range, roundUp } from "../../../core/integers.js";
import { type Shape, showShape } from "../../../core/shapes.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add, binary, mul } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { linear } from "../../../ops/matmul/linear.js";
import { CODECS } from "../../../ops/quant/schemes/codecs.js";
import type { Quantized } from "../../../ops/quant/weights.js";
import { gather } from "../../../ops/shaping/gather.js";
import { pad } from "../../../ops/shaping/pad.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translations } from "../../call.js";
import { refuseFlags } from "../common/inputs.js";
import { moveAxis } from "../common/tensors.js";
import { decode, floatsToF32, overBlocks } from "./codes.js";
import { onceIfConstant } from "./constants.js";
import { codeBitsOf, unpack } from "./packing.js";

/** The kernels unpack rows that are a multiple of this long. */
const DEPTH_STEP = 32;
/** By `accuracy_level`, which says how far the activations may be rounded. */
const PRECISIONS = [undefined, "f32", undefined, undefined, "i8"] as const;
/** bitsandbytes' FP4, whose highest bit is the sign. */
const FP4_SIZES = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4];
const FP4_LEVELS = [...FP4_SIZES, ...FP4_SIZES.map((size) => -size)];

const PAIR = formula((low, high) => high.mul(16).add(low));

const sizeIn = (node: Attributes, name: string, least: number): number => checkInteger(name, node.int(name), least);

/** An input in `shape`. Files hold these tensors flat as often as not. */
function inputAs(call: Call, index: number, shape: Shape): Tensor {
  const { count, shape: given } = call.input(index);
  if (count === product(shape)) return reshape(call.tensor(index), shape);
  return fail("INVALID_SHAPE", `input ${index} must be ${showShape(shape)}, got ${showShape(given)}`);
}

const pack = (low: Tensor, high: Tensor): Tensor => cast(map([low, high], PAIR), "u8");
const everyOther = (x: Tensor, start: number): Tensor => x.slice(-1, start, undefined, 2);
const toSigned = (codes: Tensor): Tensor => cast(binary(codes, 128, "bitwiseXor"), "i8");

/** The columns sorted by their group, if that gives whole blocks. */
function orderOf(groups: readonly number[], block: number): number[] | undefined {
  const order = range(groups.length).sort((a, b) => groups[a] - groups[b]);
  return order.every((column, i) => groups[column] === Math.floor(i / block)) ? order : undefined;
}

/** The weight of a MatMulNBits node. Its rows may be longer than K. */
function nbitsWeight(call: Call): Tensor | Quantized {
  const bits = codeBitsOf(call);
  const k = sizeIn(call, "K", 1);
  const n = sizeIn(call, "N", 1);
  const block = sizeIn(call, "block_size", 16);
  const blocks = ceilDiv(k, block);
  const bytes = inputAs(call, 1, [n, (blocks * block * bits) / 8]);
  const scale = inputAs(call, 2, [n, blocks]);
  const [, , , given, groups] = call.inputs;
  const hasFloatZeros = given !== undefined && given.type !== "u8";
  const stored = given && inputAs(call, 3, [n, hasFloatZeros ? blocks : ceilDiv(blocks * bits, 8)]);
  const zeros = stored && (hasFloatZeros ? stored : unpack(stored, bits).slice(1, 0, blocks));
  const middle = 2 ** (bits - 1);
  const canSort = groups?.isConstant && groups.count === k && k % 2 === 0;
  const sorted = canSort ? orderOf(call.numbers(4), block) : undefined;

  // No format has fractions for zero points, or groups of unequal size.
  if (hasFloatZeros || (groups && !sorted)) {
    const spread = (it: Tensor): Tensor =>
      groups
        ? gather(floatsToF32(it), groups.tensor.slice(0, 0, k), { axis: 1 })
        : overBlocks(floatsToF32(it), [n, k], 1, block);
    const values = decode(unpack(bytes, bits).slice(1, 0, k), {
      scale: spread(scale),
      zeroPoint: zeros ? spread(zeros) : middle,
    });
    return cast(values, scale.dtype);
  }

  const depth = sorted ? k : Math.min(roundUp(k, DEPTH_STEP), blocks * block);
  const order = sorted && call.onHost("i32", [k], sorted).tensor;
  const common = { scale, block, order };
  if (bits === 4 && !order) return { ...common, format: "int4", codes: bytes.slice(1, 0, depth / 2), zeroPoint: zeros };
  const unsorted = unpack(bytes, bits).slice(1, 0, depth);
  const codes = order ? gather(unsorted, order, { axis: 1 }) : unsorted;
  if (bits === 8) return { ...common, format: "int8", codes: toSigned(codes), zeroPoint: zeros && toSigned(zeros) };
  // Two bits take four in memory. Without zero points, the codes move to lie around int4's own zero.
  const moved = zeros ? codes : add(codes, 8 - middle);
  return { ...common, format: "int4", codes: pack(everyOther(moved, 0), everyOther(moved, 1)), zeroPoint: zeros };
}

function matmulNBits(call: Call): Tensor {
  const x = call.tensor(0);
  const k = call.int("K");
  if (x.shape.at(-1) !== k) fail("INVALID_SHAPE", `the input must be [..., ${k}], got ${showShape(x.shape)}`);
  if (call.input(1).count === 0) fail("UNSUPPORTED", "an empty weight is not supported");
  const weight = onceIfConstant(call, call.inputs.slice(1, 5), () => nbitsWeight(call));
  const depth = "codes" in weight ? weight.codes.shape[1] * (weight.format === "int4" ? 2 : 1) : k;
  const padded = depth > k ? pad(x, { padding: [[0, depth - k]] }) : x;
  return linear(padded, weight, { bias: call.optionalTensor(5), precision: PRECISIONS[call.int("accuracy_level", 0)] });
}

/** The weight of a MatMulBnb4 node. Its blocks run on from row to row, and a byte's first code lies in its high bits. */
function bnb4Weight(call: Call): Tensor | Quantized {
  const k = sizeIn(call, "K", 1);
  const n = sizeIn(call, "N", 1);
  const block = sizeIn(call, "block_size", 16);
  const swapped = unpack(inputAs(call, 1, [ceilDiv(n * k, 2)]), 4);
  const bytes = pack(everyOther(swapped, 1), everyOther(swapped, 0));
  const scale = inputAs(call, 2, [ceilDiv(n * k, block)]);
  const isNf4 = call.flag("quant_type");
  const isTransposed = call.flag("transB", true);
  if (isNf4 && isTransposed && k % block === 0)
    return { format: "nf4", codes: bytes.reshape([n, k / 2]), scale: scale.reshape([n, k / block]), block };
  const levels = call.onHost("f32", [16], (isNf4 && CODECS.nf4.levels) || FP4_LEVELS).tensor;
  const codes = cast(unpack(bytes, 4).slice(0, 0, n * k), "i32");
  const values = cast(mul(gather(levels, codes), overBlocks(scale, [n * k], 0, block)), scale.dtype).reshape([n, k]);
  return isTransposed ? values : moveAxis(values, 1, 0);
}

export const BLOCK_PRODUCTS: Translations = {
  "com.microsoft.MatMulNBits": {
    attributes: ["K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"],
    check(node) {
      codeBitsOf(node);
      checkInteger("accuracy_level", node.int("accuracy_level", 0), 0, PRECISIONS.length - 1);
      refuseFlags(node, "weight_prepacked");
    },
    lower: matmulNBits,
  },
  "com.microsoft.MatMulBnb4": {
    // `training_mode` only tells onnxruntime not to keep what it has unpacked.
    attributes: ["K", "N", "block_size", "quant_type", "training_mode", "transB"],
    check: (node) => checkInteger("quant_type", node.int("quant_type"), 0, 1),
    lower(call) {
      const weight = onceIfConstant(call, call.inputs.slice(1), () => bnb4Weight(call));
      return linear(call.tensor(0), weight);
    },
  },
};
