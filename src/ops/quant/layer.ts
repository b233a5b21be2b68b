// `linear` on a quantized weight. Its codes, scales and zero points are the planes of a format that the unpacking
// kernels take. Any other is dequantized first.
import { precisionOf, sizeOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import type { Factor, Field, WeightFormat } from "../../core/weight-format.js";
import type { Epilogue } from "../../engines/epilogue.js";
import { denseOperand, gemmCost, type Product, planDenseGemm } from "../../engines/gemm/index.js";
import { streamingCost } from "../../engines/gpu.js";
import { COPY, type MapFormula, planMap } from "../../engines/map/index.js";
import type { Planned } from "../../runtime/operator.js";
import { type Algorithm, defineAlgorithm, solve } from "../../runtime/plan/algorithm.js";
import { type Allocate, type Planner, unallocated } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { planReorder } from "./order.js";
import { planOutOfRange } from "./product/gpu/f16-range.js";
import { describeLayer, type Layer, UNPACKING_ALGORITHMS } from "./product/index.js";
import type { LayerProblem } from "./product/problem.js";
import { checkBlocks, regionsOf } from "./schemes/blocks.js";
import { CODECS, codesPerElement } from "./schemes/codecs.js";
import { decodeE8m0, type Scheme } from "./schemes/formulas.js";
import { planDecode } from "./schemes/plans.js";
import { checkQuantized, type Quantized, type Stored } from "./schemes/request.js";
import type { Weights } from "./unpack/planes.js";

const GROUP_SIZES = [256, 128, 64, 32, 16];
const SMALLEST_BLOCK = 32;
const FROM_E8M0: MapFormula = { name: "fromE8m0", apply: ([code]) => decodeE8m0(code) };

export function checkQuantizedWeight(value: Planned<Quantized>, x: View): Stored {
  const stored = checkQuantized("weight", value);
  const { shape } = stored.blocks;
  if (shape.length !== 2 || x.shape.at(-1) !== shape[1])
    fail(
      "INVALID_SHAPE",
      `x [..., in] and weight [out, in] must agree on in, got ${showShape(x.shape)} and ${showShape(shape)}`,
    );
  return stored;
}

function formatOf({ format, hasZeroPoint }: Scheme, groupSize: number, dtype: Factor["dtype"]): WeightFormat {
  const { zero, levels } = CODECS[format];
  const blockSize = Math.max(groupSize, SMALLEST_BLOCK);
  const isSigned = format === "int8";
  const fieldOf = (plane: number, bits: number, sharers: number): Field => ({
    plane,
    bits,
    at: (index) => bits * Math.floor(index / sharers),
  });
  const code = fieldOf(0, 8 / codesPerElement(format), 1);
  const scale = fieldOf(1, 8 * sizeOf(dtype), groupSize);
  const point = fieldOf(2, 8, groupSize);
  return {
    name: `${format}_g${groupSize}_${dtype}${hasZeroPoint ? "_zero" : ""}`,
    blockSize,
    blockBytes: [code, scale, ...(hasZeroPoint ? [point] : [])].map(({ at }) => at(blockSize) / 8),
    groupSize,
    code: { fields: [code], isSigned },
    levels,
    scale: { dtype, field: scale },
    zero: hasZeroPoint ? { fields: [point], isSigned } : zero || undefined,
  };
}

function bytesOf({ dtype, shape: [rows, columns], strides, origin }: View): View {
  return new View("u8", [rows, columns * sizeOf(dtype)], [strides[0] * sizeOf(dtype), 1], origin);
}

/** Undefined where the kernels cannot unpack the weight. */
function unpackable(planner: Planner, { scheme, blocks, codes, parameters }: Stored): Weights | undefined {
  const { format, hasZeroPoint } = scheme;
  const [n, k] = blocks.shape;
  const [scale, zeroPoint] = parameters;
  const groupSize = GROUP_SIZES.find((size) => k % size === 0 && blocks.sizes[1] % size === 0);
  const isFloat = format === "e4m3" || format === "e5m2";
  if (!groupSize || isFloat || k === 0 || k % SMALLEST_BLOCK !== 0 || scale.dtype === "f64") return undefined;

  // A plane has contiguous rows, with a value for each group. What lies otherwise is copied once, and kept.
  const planeOf = (view: View, dtype = view.dtype, formula = COPY): View => {
    const shape = [n, k / groupSize];
    const isDense = view.strides[1] === 1 || shape[1] === 1;
    if (dtype === view.dtype && isDense && view.shape[0] === n && view.shape[1] === shape[1]) return view;
    const repeats = checkBlocks(shape, { block: [blocks.sizes[0], blocks.sizes[1] / groupSize] });
    return planner.derived(view, `${formula.name} in blocks of ${repeats.sizes}`, { shape, dtype }, (into) => {
      for (const region of regionsOf(repeats)) planMap(planner, formula, region.elements(into), [region.blocks(view)]);
    });
  };
  const rows =
    codes.strides[1] === 1
      ? codes
      : planner.derived(codes, "rows", { shape: codes.shape, dtype: codes.dtype }, (into) =>
          planMap(planner, COPY, into, [codes]),
        );
  // bf16 holds every E8M0 and e4m3 exactly.
  const scales = CODECS[format].scaleDType
    ? planeOf(scale, "bf16", format === "mxfp4" ? FROM_E8M0 : COPY)
    : planeOf(scale);
  return {
    format: formatOf(scheme, groupSize, scales.dtype as Factor["dtype"]),
    planes: [rows, scales, ...(hasZeroPoint ? [planeOf(zeroPoint)] : [])].map(bytesOf),
  };
}

interface QuantizedLayer extends LayerProblem {
  readonly weight: Stored;
}

/** Where the weights may not be rounded, both sides are widened. */
function denseProductOf(layer: QuantizedLayer, allocate: Allocate): Product {
  const { x, weight, result, isExact } = layer;
  // Only lines that can be unpacked can be redone where they leave f16's range. tf32 has the same bits, and f32's range.
  const needsRange = x.dtype === "f16" && layer.matrices.length === 0;
  const allowTf32 = layer.allowTf32 || (needsRange && !isExact);
  const dtype = isExact || needsRange ? precisionOf(x.dtype) : x.dtype;
  const a = dtype === x.dtype ? x : allocate({ shape: x.shape, dtype });
  const b = allocate({ shape: weight.blocks.shape, dtype });
  return { a: denseOperand(a, 0), b: denseOperand(b, 0), output: result.output, epilogue: result.epilogue, allowTf32 };
}

/** It takes any weight, and with enough rows Hopper's tensor cores repay it. */
export const dequantizing: Algorithm<QuantizedLayer> = defineAlgorithm("quant/dequantized", "any", {
  name: "dequantized",
  obstacle: ({ matrices }, { host }) =>
    host && matrices.length > 0 ? "the host kernels unpack as fast as they would read plain weights" : undefined,
  cost(layer, hardware) {
    const product = denseProductOf(layer, unallocated);
    const bytes = layer.weight.codes.count + 2 * product.b.view.count * sizeOf(product.b.view.dtype);
    return streamingCost(hardware, bytes) + gemmCost(hardware, product);
  },
  plan(layer, planner) {
    const product = denseProductOf(layer, (spec) => planner.scratch(spec));
    if (product.a.view !== layer.x) planMap(planner, COPY, product.a.view, [layer.x]);
    planDecode(planner, layer.weight, layer.weight.codes, product.b.view);
    planDenseGemm(planner, product);
    if (!layer.isExact) planOutOfRange(layer, planner);
  },
});

/** A GPU's unpacking kernels leave nvfp4's global scale to the epilogue, where it must come before the bias. */
function withGlobalScale(epilogue: Epilogue, { blocks, parameters }: Stored): Epilogue {
  const { bias } = epilogue.channels;
  return {
    ...epilogue,
    channels: { scale: parameters[1].restride([blocks.shape[0]], [0]), ...(bias && { shift: bias }) },
  };
}

export function planQuantizedLayer(planner: Planner, weight: Stored, given: Omit<Layer, "tensors">): void {
  const { scheme, codes, order } = weight;
  const x = order ? planner.scratch({ shape: given.x.shape, dtype: given.x.dtype }) : given.x;
  const layer = { ...given, x, tensors: [codes] };
  const problem = describeLayer(layer);
  if (given.output.count === 0) return;
  if (order) planReorder(planner, "gather", x, given.x, order);
  // The kernels unpack in f32, which would round what f64 keeps.
  const weights = x.dtype === "f64" ? undefined : unpackable(planner, weight);
  if (!weights) {
    solve([dequantizing], { ...problem, weight, matrices: [] }, planner);
    return;
  }
  const isScaled = scheme.format === "nvfp4";
  let scaled = problem;
  if (isScaled && planner.hardware.host) scaled = { ...problem, globalScale: weight.parameters[1] };
  else if (isScaled) scaled = describeLayer({ ...layer, epilogue: withGlobalScale(layer.epilogue, weight) });
  // With the global scale in the epilogue, the weights are dequantized without it.
  const rest = isScaled ? { ...weight, parameters: weight.parameters.slice(0, 1) } : weight;
  solve<QuantizedLayer>(
    [...UNPACKING_ALGORITHMS, dequantizing],
    { ...scaled, weight: rest, matrices: [weights] },
    planner,
  );
}
