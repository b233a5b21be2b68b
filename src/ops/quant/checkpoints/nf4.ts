// bitsandbytes cuts the flattened weight into blocks, and puts the first code of a pair in the high bits.

import { checkInteger, checkNumber, checkOptions } from "../../../core/check.js";
import type { DType } from "../../../core/dtypes.js";
import { fail, show } from "../../../core/errors.js";
import { ceilDiv, gcd } from "../../../core/integers.js";
import type { Shape } from "../../../core/shapes.js";
import { checkTyped } from "../../../engines/checks.js";
import { COPY, type MapFormula, planMap } from "../../../engines/map/index.js";
import { checkView, type Planned, type Planner, type Tensor, type View } from "../../../runtime/operator/index.js";
import { planLookup } from "../lookup/index.js";
import { checkBlocks, checkPerBlock, regionsOf } from "../schemes/blocks.js";
import { splitByte } from "../schemes/codecs.js";
import type { CheckpointLayer } from "./layer.js";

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

const KEYS = ["format", "weight", "absmax", "shape", "blocksize"] as const;
const NESTED_KEYS = ["nestedQuantMap", "nestedAbsmax", "nestedOffset", "nestedBlocksize"] as const;
const SWAP: MapFormula = {
  name: "swapNibbles",
  apply([byte]) {
    const [low, high] = splitByte(byte);
    return low.fma(16, high);
  },
};
const UNNEST: MapFormula = { name: "unnest", apply: ([level, scale, offset]) => level.mul(scale).add(offset) };

const checkFlat = (name: string, value: unknown, dtype: DType, count: number): View =>
  checkPerBlock(name, checkTyped(name, value, [dtype]), [count], "as shape and the block sizes say");
const flat = (dense: View): View => dense.restride([dense.count], [1]);

/** Checks the `count` block scales, and gives the function that expands them to f32. */
function checkScales(source: Planned<BitsAndBytesWeight>, count: number): (planner: Planner, scales: View) => void {
  const isNested = NESTED_KEYS.some((key) => source[key] !== undefined);
  if (!isNested && checkView("absmax", source.absmax).dtype === "u8")
    fail("INVALID_ARGUMENT", "absmax is u8, which needs nestedQuantMap, nestedAbsmax and nestedOffset");
  const absmax = checkFlat("absmax", source.absmax, isNested ? "u8" : "f32", count);
  if (!isNested) return (planner, scales) => planMap(planner, COPY, scales, [absmax]);
  const blocks = checkBlocks([count], { block: checkInteger("nestedBlocksize", source.nestedBlocksize ?? 256, 1) });
  const levels = checkFlat("nestedQuantMap", source.nestedQuantMap, "f32", 256);
  const outer = checkFlat("nestedAbsmax", source.nestedAbsmax, "f32", blocks.counts[0]);
  const offset = checkNumber("nestedOffset", source.nestedOffset);
  return (planner, scales) => {
    const ids = planner.scratch({ shape: [count], dtype: "i32" });
    planMap(planner, COPY, ids, [absmax]);
    planLookup(planner, levels.unsqueeze(1), ids, scales.unsqueeze(1));
    for (const region of regionsOf(blocks))
      planMap(planner, UNNEST, region.elements(scales), [region.elements(scales), region.blocks(outer), offset]);
  };
}

export function checkNf4(source: Planned<BitsAndBytesWeight>): CheckpointLayer {
  const { shape, blocksize = 64 } = checkOptions("weight", source, [...KEYS, ...NESTED_KEYS]);
  if (!Array.isArray(shape) || shape.length !== 2) fail("INVALID_SHAPE", `shape must be [out, in], got ${show(shape)}`);
  const [n, k] = shape.map((size) => checkInteger("shape", size, 1));
  if (k % 2 !== 0 || checkInteger("blocksize", blocksize, 2) % 2 !== 0)
    fail("UNSUPPORTED", `in and blocksize must be even, got ${k} and ${blocksize}`);
  const bytes = checkFlat("weight", source.weight, "u8", (n * k) / 2);
  const count = ceilDiv(n * k, blocksize);
  const planScales = checkScales(source, count);
  // A block may run on from one row into the next. It is then cut into shorter ones, which repeat its scale.
  const block = gcd(k, blocksize);
  return {
    format: "nf4",
    block,
    specs: { codes: { shape: [n, k / 2], dtype: "u8" }, scale: { shape: [n, k / block] } },
    plan(planner, { codes, scale }) {
      planMap(planner, SWAP, flat(codes), [bytes]);
      const stored = block === blocksize ? flat(scale) : planner.scratch({ shape: [count] });
      planScales(planner, stored);
      if (block === blocksize) return;
      for (const region of regionsOf(checkBlocks([scale.count], { block: blocksize / block })))
        planMap(planner, COPY, region.elements(flat(scale)), [region.blocks(stored)]);
    },
  };
}
