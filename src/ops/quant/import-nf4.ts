// bitsandbytes cuts the flattened weight into blocks, and puts the first code of a pair in the high bits.
import { checkInteger, checkNumber, checkOptions } from "../../core/check.js";
import type { DType } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { ceilDiv } from "../../core/integers.js";
import type { Shape } from "../../core/shapes.js";
import { checkTyped } from "../../engines/checks.js";
import { COPY, type MapFormula, planMap } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { checkView, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkBlocks, checkPerBlock, regionsOf } from "./blocks.js";
import { splitByte } from "./codecs.js";
import type { Quantized } from "./options.js";
import { planLookup } from "./unpack/lookup/index.js";

export interface BitsAndBytesWeight {
  readonly format: "nf4";
  /** u8 `[out × in / 2, 1]`. */
  readonly weight: Tensor;
  /** One for each block: f32, or u8 after double quantization. */
  readonly absmax: Tensor;
  /** `[out, in]`. */
  readonly shape: Shape;
  /** Default 64. */
  readonly blocksize?: number;
  /** With double quantization, a block's scale is nestedQuantMap[absmax] × nestedAbsmax + nestedOffset. */
  readonly nestedQuantMap?: Tensor;
  readonly nestedAbsmax?: Tensor;
  readonly nestedOffset?: number;
  /** Default 256. */
  readonly nestedBlocksize?: number;
}

const NESTED_KEYS = ["nestedQuantMap", "nestedAbsmax", "nestedOffset", "nestedBlocksize"] as const;
const SWAP: MapFormula = {
  name: "swapNibbles",
  hasCodes: true,
  apply([byte]) {
    const [low, high] = splitByte(byte);
    return low.fma(16, high);
  },
};
const UNNEST: MapFormula = { name: "unnest", apply: ([level, scale, offset]) => level.mul(scale).add(offset) };

const checkFlat = (name: string, value: unknown, dtype: DType, count: number): View =>
  checkPerBlock(name, checkTyped(name, value, [dtype]), [count], "as shape and the block sizes say");
const flat = (dense: View): View => dense.restride([dense.count], [1]);

function planScales(planner: Planner, source: Planned<BitsAndBytesWeight>, scales: View): void {
  const isNested = NESTED_KEYS.some((key) => source[key] !== undefined);
  if (!isNested && checkView("absmax", source.absmax).dtype === "u8")
    fail("INVALID_ARGUMENT", "absmax is u8, which needs nestedQuantMap, nestedAbsmax and nestedOffset");
  const absmax = checkFlat("absmax", source.absmax, isNested ? "u8" : "f32", scales.count);
  if (!isNested) {
    planMap(planner, COPY, scales, [absmax]);
    return;
  }
  const blocks = checkBlocks(scales.shape, {
    block: checkInteger("nestedBlocksize", source.nestedBlocksize ?? 256, 1),
  });
  const levels = checkFlat("nestedQuantMap", source.nestedQuantMap, "f32", 256);
  const outer = checkFlat("nestedAbsmax", source.nestedAbsmax, "f32", blocks.counts[0]);
  const offset = checkNumber("nestedOffset", source.nestedOffset);
  const ids = planner.scratch({ shape: scales.shape, dtype: "i32" });
  planMap(planner, COPY, ids, [absmax]);
  planLookup(planner, levels.unsqueeze(1), ids, scales.unsqueeze(1));
  for (const region of regionsOf(blocks))
    planMap(planner, UNNEST, region.elements(scales), [region.elements(scales), region.blocks(outer), offset]);
}

/** The longest run that is within one block wherever it lies in a row. */
function blockOf({ shape, blocksize = 64 }: Pick<BitsAndBytesWeight, "shape" | "blocksize">): number {
  const divisor = (a: number, b: number): number => (b === 0 ? a : divisor(b, a % b));
  return divisor(shape[1], blocksize);
}

const run = operator("importWeight", ["weight"], (planner, _: View, source: Planned<BitsAndBytesWeight>) => {
  const { shape, blocksize = 64 } = checkOptions("weight", source, [
    "format",
    "weight",
    "absmax",
    "shape",
    "blocksize",
    ...NESTED_KEYS,
  ]);
  if (!Array.isArray(shape) || shape.length !== 2) fail("INVALID_SHAPE", `shape must be [out, in], got ${show(shape)}`);
  const [n, k] = shape.map((size) => checkInteger("shape", size, 1));
  if (k % 2 !== 0 || checkInteger("blocksize", blocksize, 2) % 2 !== 0)
    fail("UNSUPPORTED", `in and blocksize must be even, got ${k} and ${blocksize}`);
  const codes = planner.result({ shape: [n, k / 2], dtype: "u8" }, undefined);
  planMap(planner, SWAP, flat(codes), [checkFlat("weight", source.weight, "u8", codes.count)]);

  // Where blocks run on from one row into the next, shorter ones repeat their scales.
  const block = blockOf(source);
  const scale = planner.result({ shape: [n, k / block] }, undefined);
  const own = block === blocksize ? flat(scale) : planner.scratch({ shape: [ceilDiv(n * k, blocksize)] });
  planScales(planner, source, own);
  if (block < blocksize) {
    for (const region of regionsOf(checkBlocks([scale.count], { block: blocksize / block })))
      planMap(planner, COPY, region.elements(flat(scale)), [region.blocks(own)]);
  }
  return { codes, scale };
});

export function importNf4(source: BitsAndBytesWeight): Quantized {
  return { format: "nf4", ...run(source.weight, source), block: blockOf(source) };
}
