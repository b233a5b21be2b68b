// Weights as GPTQ, AWQ and bitsandbytes save them.
import { checkChoice, checkInteger, checkOptions } from "../../core/check.js";
import { type DType, REAL_DTYPES } from "../../core/dtypes.js";
import { blame, fail, isPlainObject, show } from "../../core/errors.js";
import { ceilDiv, range } from "../../core/integers.js";
import { type Shape, sameShape, showShape } from "../../core/shapes.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { operator } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import { Tensor } from "../../runtime/tensor.js";
import { type BitsAndBytesWeight, importNf4 } from "./import-nf4.js";
import type { Quantized } from "./options.js";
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

/** The tensors of one layer in a checkpoint, under the names that they have there. */
export type CheckpointWeight = IntegerWeight | BitsAndBytesWeight;

type Sizes = Readonly<Record<"bits" | "n" | "k" | "groups", number>>;

function checkMatrix(name: string, value: unknown, dtypes: readonly DType[]): Shape {
  if (!(value instanceof Tensor)) fail("INVALID_ARGUMENT", `${name} must be a tensor, got ${show(value)}`);
  if (!dtypes.includes(value.dtype))
    fail("INVALID_ARGUMENT", `${name} is ${value.dtype}, and must be ${dtypes.join(" or ")}`);
  if (value.shape.length !== 2 || value.shape.includes(0))
    fail("INVALID_SHAPE", `${name} must be a matrix that is not empty, got ${showShape(value.shape)}`);
  return value.shape;
}

/** The shapes tell how many bits a code has. */
function checkSizes({ format, qweight, qzeros, scales }: IntegerWeight): Sizes {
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

/** The size of a group, and the columns sorted by group if they are not so already. */
function checkGroups(
  { format, gIdx, groupSize }: IntegerWeight,
  { k, groups }: Sizes,
): { size: number; order?: number[] } {
  if (gIdx !== undefined && format === "awq") fail("INVALID_ARGUMENT", "awq has no gIdx");
  if (gIdx !== undefined && !(gIdx instanceof Tensor && gIdx.dtype === "i32" && sameShape(gIdx.shape, [k])))
    fail("INVALID_ARGUMENT", `gIdx must be an i32 tensor [${k}], with the group of each column`);
  const groupOf = gIdx && Array.from(gIdx.readSync());
  const usual = groupOf?.filter((group) => group === 0).length ?? k / groups;
  // A configuration says −1 for one group.
  const size = groupSize === undefined ? usual : groupSize === -1 ? k : checkInteger("groupSize", groupSize, 1);
  if (!Number.isInteger(size / 2) || ceilDiv(k, size) !== groups)
    fail(
      "INVALID_SHAPE",
      `${k} columns do not make ${groups} groups of ${size}, an even number; check groupSize and gIdx`,
    );
  if (!groupOf) return { size };
  const order = range(k).sort((a, b) => groupOf[a] - groupOf[b]);
  if (order.some((column, place) => groupOf[column] !== Math.floor(place / size)))
    fail(
      "UNSUPPORTED",
      `gIdx must put ${size} columns in each of the groups 0 to ${groups - 1}, with any shortfall in the last`,
    );
  return { size, order: order.some((column, place) => column !== place) ? order : undefined };
}

const runRepack = operator(
  "importWeight",
  ["qweight", "qzeros", "scales", "order"],
  (
    planner,
    qweight: View,
    qzeros: View,
    scales: View,
    order: View | undefined,
    options: Sizes & Pick<IntegerWeight, "format">,
  ) => {
    const { format, bits, n, k, groups } = options;
    // Eight bits become signed. Fewer than four get a nibble each.
    const [dtype, perByte, shift] = bits === 8 ? (["i8", 1, 128] as const) : (["u8", 2, 0] as const);
    const codes = planner.result({ shape: [n, k / perByte], dtype }, undefined);
    const zeroPoint = planner.result({ shape: [n, groups], dtype }, undefined);
    const scale = planner.result({ shape: [n, groups], dtype: scales.dtype }, undefined);
    const packing = { bits, isInterleaved: format === "awq", offset: shift };
    planRepack(planner, { ...packing, along: format === "awq" ? "rows" : "columns", perByte }, codes, qweight, order);
    const offset = shift + (format === "gptq" ? 1 : 0);
    planRepack(planner, { ...packing, along: "rows", offset, perByte: 1 }, zeroPoint, qzeros);
    planMap(planner, COPY, scale, [scales.transpose()]);
    return { codes, scale, zeroPoint };
  },
);

function importIntegers(weight: IntegerWeight): Quantized {
  const { format, qweight, qzeros, scales } = checkOptions("weight", weight, [
    "format",
    "qweight",
    "qzeros",
    "scales",
    "gIdx",
    "groupSize",
  ]);
  const sizes = checkSizes(weight);
  const { size, order: columns } = checkGroups(weight, sizes);
  return qweight.device.scope(() => {
    const order = columns && qweight.device.tensor(columns, { shape: [sizes.k], dtype: "i32" });
    const tensors = runRepack(qweight, qzeros, scales, order, { ...sizes, format });
    return { format: sizes.bits === 8 ? "int8" : "int4", block: size, ...tensors, ...(order && { order }) };
  });
}

/**
 * Repacks a GPTQ, AWQ or bitsandbytes NF4 weight for `linear`, on the device. No value changes, and the result shares
 * no memory with the checkpoint's tensors. It waits for the device if there is a `gIdx` to read.
 *
 * @example
 * const weight = importWeight({ format: "gptq", qweight, qzeros, scales, gIdx });
 * const y = linear(x, weight);
 */
export function importWeight(weight: CheckpointWeight): Quantized {
  try {
    if (!isPlainObject(weight)) fail("INVALID_ARGUMENT", `weight must be a plain object, got ${show(weight)}`);
    checkChoice("format", weight.format, ["gptq", "gptq_v2", "awq", "nf4"]);
    return weight.format === "nf4" ? importNf4(weight) : importIntegers(weight);
  } catch (error) {
    return blame("importWeight", error);
  }
}
