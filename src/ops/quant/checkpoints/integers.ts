// Weights as GPTQ and AWQ save them.
import { checkInteger, checkOptions } from "../../../core/check.js";
import { type DType, REAL_DTYPES } from "../../../core/dtypes.js";
import { fail, show } from "../../../core/errors.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { type Shape, sameShape, showShape } from "../../../core/shapes.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { type Planned, View } from "../../../runtime/operator/index.js";
import { Tensor } from "../../../runtime/tensor.js";
import type { CheckpointLayer } from "./layer.js";
import { planRepack } from "./repack.js";

export interface IntegerWeight {
  /** `"gptq"` stores each zero point less one, and `"gptq_v2"` does not. `"awq"` is the GEMM version. */
  readonly format: "gptq" | "gptq_v2" | "awq";
  /** i32 `[in × bits / 32, out]`, or for AWQ `[in, out / 8]`. */
  readonly qweight: Tensor;
  /** i32 `[groups, out × bits / 32]`. */
  readonly qzeros: Tensor;
  /** `[groups, out]`. */
  readonly scales: Tensor;
  /** GPTQ's `g_idx`: i32 `[in]`, the group of each column. */
  readonly gIdx?: Tensor;
  /** Needed only where the last group is short and there is no `gIdx`. */
  readonly groupSize?: number;
}

/** The same once `gIdx` has been read: it has become a group size, and an order if the columns need sorting. */
export interface SortedWeight extends Omit<IntegerWeight, "gIdx"> {
  readonly order?: Tensor;
}

const KEYS = ["format", "qweight", "qzeros", "scales", "groupSize"] as const;

type Sizes = Readonly<Record<"bits" | "n" | "k" | "groups", number>>;

function checkMatrix(name: string, value: unknown, dtypes: readonly DType[]): Shape {
  if (!(value instanceof Tensor || value instanceof View))
    fail("INVALID_ARGUMENT", `${name} must be a tensor, got ${show(value)}`);
  if (!dtypes.includes(value.dtype))
    fail("INVALID_ARGUMENT", `${name} is ${value.dtype}, and must be ${dtypes.join(" or ")}`);
  if (value.shape.length !== 2 || value.shape.includes(0))
    fail("INVALID_SHAPE", `${name} must be a matrix that is not empty, got ${showShape(value.shape)}`);
  return value.shape;
}

/** The shapes tell how many bits a code has. */
function checkSizes({ format, qweight, qzeros, scales }: IntegerWeight | Planned<SortedWeight>): Sizes {
  const [words, zeros] = Object.entries({ qweight, qzeros }).map(([name, it]) => checkMatrix(name, it, ["i32", "u32"]));
  const [groups, n] = checkMatrix("scales", scales, REAL_DTYPES);
  const bits = (32 * zeros[1]) / n;
  const k = format === "awq" ? words[0] : (32 * words[0]) / bits;
  const [widths, columns] = format === "awq" ? [[4], n / 8] : [[2, 3, 4, 8], n];
  if (widths.includes(bits) && Number.isInteger(k / 2) && zeros[0] === groups && words[1] === columns)
    return { bits, n, k, groups };
  return fail(
    "INVALID_SHAPE",
    `${format} takes qweight ${format === "awq" ? "[in, out / 8]" : "[in × bits / 32, out]"}, qzeros [groups, out × bits / 32] and scales [groups, out], with ${widths.join(" or ")} bits; got ${[words, zeros, scales.shape].map(showShape).join(", ")}`,
  );
}

function checkGroupSize(groupSize: number, { k, groups }: Sizes): number {
  if (Number.isInteger(groupSize / 2) && ceilDiv(k, groupSize) === groups) return groupSize;
  return fail(
    "INVALID_SHAPE",
    `${k} columns do not make ${groups} groups of ${groupSize}, an even number; check groupSize and gIdx`,
  );
}

/** A configuration says −1 for one group. */
const givenSize = (groupSize: number | undefined, { k }: Sizes): number | undefined =>
  groupSize === undefined ? undefined : groupSize === -1 ? k : checkInteger("groupSize", groupSize, 1);

/** The weight without its `gIdx`, and its columns sorted by group. */
function readGroups(weight: IntegerWeight): { source: SortedWeight; columns: number[] } {
  const { gIdx, ...rest } = checkOptions("weight", weight, [...KEYS, "gIdx"]);
  const sizes = checkSizes(weight);
  const { k, groups } = sizes;
  if (gIdx === undefined) return { source: rest, columns: range(k) };
  if (weight.format === "awq") fail("INVALID_ARGUMENT", "awq has no gIdx");
  if (!(gIdx instanceof Tensor && ["i32", "i64"].includes(gIdx.dtype) && sameShape(gIdx.shape, [k])))
    fail("INVALID_ARGUMENT", `gIdx must be an i32 or i64 tensor [${k}], with the group of each column`);
  const groupOf = Array.from(gIdx.readSync(), Number);
  const inFirstGroup = groupOf.filter((group) => group === 0).length;
  const groupSize = checkGroupSize(givenSize(weight.groupSize, sizes) ?? inFirstGroup, sizes);
  const columns = range(k).sort((a, b) => groupOf[a] - groupOf[b]);
  if (columns.some((column, place) => groupOf[column] !== Math.floor(place / groupSize)))
    fail(
      "UNSUPPORTED",
      `gIdx must put ${groupSize} columns in each of the groups 0 to ${groups - 1}, with any shortfall in the last`,
    );
  return { source: { ...rest, groupSize }, columns };
}

/**
 * Reads each `gIdx` on the host, since its values decide the shape of the result. If the columns of any weight are out
 * of order, all get an `order`, which lasts while `use` runs.
 */
export function withSortedColumns<T>(weights: readonly IntegerWeight[], use: (sorted: SortedWeight[]) => T): T {
  const read = weights.map(readGroups);
  if (read.every(({ columns }) => columns.every((column, place) => column === place)))
    return use(read.map(({ source }) => source));
  const { device } = weights[0].qweight;
  const orderOf = (columns: number[]): Tensor => device.tensor(columns, { shape: [columns.length], dtype: "i32" });
  return device.scope(() => use(read.map(({ source, columns }) => ({ ...source, order: orderOf(columns) }))));
}

export function checkIntegers(weight: Planned<SortedWeight>): CheckpointLayer {
  const { format, qweight, qzeros, scales, order } = checkOptions("weight", weight, [...KEYS, "order"]);
  const sizes = checkSizes(weight);
  const { bits, n, k, groups } = sizes;
  // Codes of eight bits become signed. Those of fewer than four get a nibble each.
  const isBytes = bits === 8;
  const dtype = isBytes ? "i8" : "u8";
  const perByte = isBytes ? 1 : 2;
  const packing = { bits, isInterleaved: format === "awq", offset: isBytes ? 128 : 0 };
  return {
    format: isBytes ? "int8" : "int4",
    block: checkGroupSize(givenSize(weight.groupSize, sizes) ?? k / groups, sizes),
    specs: {
      codes: { shape: [n, k / perByte], dtype },
      scale: { shape: [n, groups], dtype: scales.dtype },
      zeroPoint: { shape: [n, groups], dtype },
      ...(order && { order: { shape: [k], dtype: "i32" } }),
    },
    plan(planner, { codes, scale, zeroPoint, order: kept }) {
      planRepack(planner, { ...packing, along: format === "awq" ? "rows" : "columns", perByte }, codes, qweight, order);
      const offset = packing.offset + (format === "gptq" ? 1 : 0);
      planRepack(planner, { ...packing, along: "rows", offset, perByte: 1 }, zeroPoint, qzeros);
      planMap(planner, COPY, scale, [scales.transpose()]);
      if (order) planMap(planner, COPY, kept, [order]);
    },
  };
}
