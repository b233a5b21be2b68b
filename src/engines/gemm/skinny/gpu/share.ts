// What the skinny GPU kernels have in common: which part of the product a block takes, and how it reaches memory.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import {
  block,
  type ConstPointer,
  elementType,
  type Float,
  type I64,
  type ParamsOf,
  type U32,
  unravel,
  Vec,
} from "../../../../kernel.js";
import type { OperandParams, OperandSpec } from "../../operand.js";
import { batchStart, shareOf } from "../../sm80/loader.js";
import { columnWriter } from "../../sm80/writer.js";
import type { SkinnyParams, SkinnySpec } from "../problem.js";

export const WARPS = 4;
export const THREADS: number = WARPS * WARP_SIZE;

export function blockShare({ result, precision }: SkinnySpec, p: ParamsOf<SkinnyParams>) {
  const [sliceOfAll, tile] = unravel(block.x, [p.tiles]);
  const [batch, slice] = unravel(sliceOfAll, [p.slices]);
  const firstDepth = slice.mul(p.sliceDepth);
  const options = { spec: result, real: elementType(precision), width: 1, batch: sliceOfAll, m: p.m, n: p.n };
  return {
    batch,
    matrixBatch: p.picks?.load(batch) ?? batch,
    firstLine: tile.mul(p.tileLines),
    firstDepth,
    endDepth: firstDepth.add(p.sliceDepth).min(p.k),
    /** Applies the epilogue to one output, and stores it. Rows and lines past the edge are dropped. */
    write: (row: U32, line: U32, sum: Float): void => columnWriter(p.result, options, line)(row, Vec.of([sum])),
  };
}

export function operandReader(spec: OperandSpec, p: ParamsOf<OperandParams>, batch: U32) {
  const base = batchStart(p, batch) as ConstPointer<Float, "global">;
  return {
    /** Where one of the vectors, or one line of the matrix, starts. */
    line: (index: U32) => base.at(shareOf(spec, p, "outer", index).offset),
    /** An element's offset from the start of its line. */
    depthOffset: (depth: U32): I64 => shareOf(spec, p, "depth", depth).offset,
  };
}
