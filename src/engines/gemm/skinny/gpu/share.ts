// What the skinny GPU kernels have in common: which part of the product a block takes, and how it reaches memory.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import {
  block,
  type ConstPointer,
  elementType,
  type Float,
  type I64,
  type ParamsOf,
  type Pred,
  range,
  type U32,
  unravel,
  Vec,
} from "../../../../kernel.js";
import { offsetOf } from "../../../gpu.js";
import type { OperandParams, OperandSpec, Side } from "../../operand.js";
import { columnWriter } from "../../sm80/writer.js";
import type { SkinnyParams, SkinnySpec } from "../problem.js";

export const WARPS = 4;
export const THREADS: number = WARPS * WARP_SIZE;

export interface BlockShare {
  readonly batch: U32;
  readonly matrixBatch: U32;
  readonly firstLine: U32;
  readonly firstDepth: U32;
  readonly endDepth: U32;
  /** Applies the epilogue to one output, and stores it. Rows and lines past the edge are dropped. */
  write(row: U32, line: U32, sum: Float): void;
}

export function blockShare({ result, precision }: SkinnySpec, p: ParamsOf<SkinnyParams>): BlockShare {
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
    write: (row, line, sum) => columnWriter(p.result, options, line)(row, Vec.of([sum])),
  };
}

export interface OperandReader {
  /** Where one of the vectors, or one line of the matrix, starts. */
  line(index: U32): ConstPointer<Float, "global">;
  /** An element's offset from the start of its line. */
  depthOffset(depth: U32): I64;
}

export function operandReader(spec: OperandSpec, p: ParamsOf<OperandParams>, batch: U32): OperandReader {
  const data = p.data as ConstPointer<Float, "global">;
  const base = data.at(p.offset.add(offsetOf(unravel(batch, p.batch.sizes), p.batch.strides)));
  const along = (side: Side, index: U32): I64 => {
    const { sizes, strides } = p[side];
    return offsetOf(unravel(index, sizes), spec[side].isContiguous ? [...strides.slice(0, -1), 1] : strides);
  };
  return { line: (index) => base.at(along("outer", index)), depthOffset: (depth) => along("depth", depth) };
}

/** `count` elements of a line from `depth` on, in accesses of `width`. */
export function loadRun(
  reader: OperandReader,
  line: ConstPointer<Float, "global">,
  { depth, count, width, mask }: { depth: U32; count: number; width: number; mask?: Pred },
): Vec<Float> {
  const offsets = range(count / width).map((piece) => reader.depthOffset(depth.add(piece * width)));
  return Vec.concat(offsets.map((offset) => line.load(offset, { width, mask })));
}
