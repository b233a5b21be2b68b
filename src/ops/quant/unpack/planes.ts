// Weights as arguments of the unpacking kernels: a map of bits, and the bytes of each of its planes. GGML's blocks and
// plain floats are one plane. The codes, scales and zero points of the other formats are a plane each.
import { BLOCK_FORMATS } from "../../../core/block-formats.js";
import { lastOf, MEMOIZED, RecentMap, remember } from "../../../core/collections.js";
import { type DType, isBlock, isFloat, type RealDType, sizeOf } from "../../../core/dtypes.js";
import { sameShape } from "../../../core/shapes.js";
import type { Factor, Field, WeightFormat } from "../../../core/weight-format.js";
import { COPY, type MapFormula, planMap } from "../../../engines/map/index.js";
import { i64, input, u8 } from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { asBytes } from "../copy.js";
import { CODECS, codesPerElement } from "../schemes/codecs.js";
import { decodeE8m0 } from "../schemes/formulas.js";
import { planRepeated, type Quantization } from "../schemes/plans.js";
import type { Weights } from "../weights.js";

export interface Packed {
  readonly format: WeightFormat;
  /** Each is u8 `[...rows, bytes]`, and contiguous along its last axis. */
  readonly planes: readonly View[];
}

/** Plain floats, described as a format so that the same kernels take them. */
function plainFormat(dtype: Factor["dtype"]): WeightFormat {
  const bits = 8 * sizeOf(dtype);
  const scale = { dtype, field: { bits, at: (index: number) => bits * index } };
  return { name: dtype, blockSize: 32, blockBytes: [32 * sizeOf(dtype)], groupSize: 1, scale };
}

const FORMATS: Readonly<Partial<Record<string, WeightFormat>>> = {
  ...BLOCK_FORMATS,
  f32: plainFormat("f32"),
  f16: plainFormat("f16"),
  bf16: plainFormat("bf16"),
};

const GROUP_SIZES = [256, 128, 64, 32, 16];
const SMALLEST_BLOCK = 32;
const FROM_E8M0: MapFormula = { name: "fromE8m0", apply: ([code]) => decodeE8m0(code) };

function separateFormat({ scheme, blocks, parameters }: Quantization): WeightFormat | undefined {
  const { format, hasZeroPoint } = scheme;
  const { zero, levels, scaleDType } = CODECS[format];
  const k = lastOf(blocks.shape);
  const groupSize = GROUP_SIZES.find((size) => k % size === 0 && lastOf(blocks.sizes) % size === 0);
  // bf16 holds every E8M0 and e4m3 exactly.
  const dtype = scaleDType ? "bf16" : (parameters[0].dtype as RealDType);
  if (!groupSize || isFloat(CODECS[format].dtype) || k % SMALLEST_BLOCK !== 0 || dtype === "f64") return undefined;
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

/** The map of bits by which the kernels unpack the weights for activations of `dtype`, or undefined if they cannot. */
export function formatOf({ shape, data, quantization }: Weights, dtype: DType): WeightFormat | undefined {
  if (lastOf(shape) === 0) return undefined;
  // The kernels unpack in f32. That defines GGML's values, but would round the others, which f64 keeps.
  if (quantization) return dtype === "f64" ? undefined : separateFormat(quantization);
  const isWholeBlocks = isBlock(data.dtype) || (lastOf(data.strides) === 1 && lastOf(shape) % SMALLEST_BLOCK === 0);
  return isWholeBlocks ? FORMATS[data.dtype] : undefined;
}

/** A plane has contiguous rows, with a value for each group. A tensor that lies otherwise is copied once, and kept. */
export function planPacked(planner: Planner, { shape, data, quantization }: Weights, format: WeightFormat): Packed {
  if (!quantization) return { format, planes: [asBytes(data)] };
  const { scheme, blocks, parameters } = quantization;
  const groups = shape.with(-1, lastOf(shape) / format.groupSize);
  const repeats = blocks.sizes.with(-1, lastOf(blocks.sizes) / format.groupSize);
  const planeOf = (view: View, dtype = view.dtype, formula = COPY): View => {
    const isContiguous = lastOf(view.strides) === 1 || lastOf(groups) === 1;
    if (dtype === view.dtype && isContiguous && sameShape(view.shape, groups)) return view;
    return planRepeated(planner, view, repeats, { shape: groups, dtype }, formula);
  };
  const codes =
    lastOf(data.strides) === 1
      ? data
      : planner.derived(data, "rows", { shape: data.shape, dtype: data.dtype }, (into) =>
          planMap(planner, COPY, into, [data]),
        );
  const scales = planeOf(parameters[0], format.scale.dtype, scheme.format === "mxfp4" ? FROM_E8M0 : COPY);
  return { format, planes: [codes, scales, ...(scheme.hasZeroPoint ? [planeOf(parameters[1])] : [])].map(asBytes) };
}

/** Like `memoize`, for a kernel that is made for a format. A format holds functions, so its name stands for it. */
export function memoizeByFormat<A extends unknown[], R>(
  make: (format: WeightFormat, ...args: A) => R,
): (format: WeightFormat, ...args: A) => R {
  const results = new RecentMap<string, R>(MEMOIZED);
  return (format, ...args) => remember(results, JSON.stringify([format.name, args]), () => make(format, ...args));
}

/** The bytes that some weights take in each plane. */
export function bytesFor({ blockBytes, blockSize }: WeightFormat, weights: number): number[] {
  return blockBytes.map((bytes) => (bytes * weights) / blockSize);
}

/** For each plane, the alignment in bytes of both the start and the length of every row. */
export function rowAlignments({ planes }: Packed): number[] {
  return planes.map((plane) => plane.widthAlong(plane.rank - 1));
}

export function planeParams({ blockBytes }: WeightFormat) {
  return blockBytes.map(() => ({ data: input(u8), rowBytes: i64, matrixBytes: i64 }));
}

export type PlaneParams = ReturnType<typeof planeParams>;

export function planeArguments({ planes }: Packed): { data: View; rowBytes: number; matrixBytes: number }[] {
  return planes.map((data) => ({ data, rowBytes: data.strides[data.rank - 2], matrixBytes: data.strides.at(-3) ?? 0 }));
}
