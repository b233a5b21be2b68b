// A skinny product multiplies a few vectors by one large matrix, and takes as long as reading that matrix does.

import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../core/integers.js";
import { divisor, input, u32 } from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { NO_EPILOGUE } from "../../epilogue.js";
import { type Operand, type OperandSpec, operandParams, operandSpec } from "../operand.js";
import { type GemmProblem, productArguments } from "../problem.js";
import { describeResult, type Result, type ResultSpec, resultParams, resultSpec, transposeResult } from "../result.js";

export const MAX_VECTORS = 16;

function withoutUnitAxes(operand: Required<Operand>): Required<Operand> {
  const outer = operand.outer.filter(({ size }) => size > 1);
  return { ...operand, outer: outer.length > 0 ? outer : [{ size: 1, stride: 0 }] };
}

/** The same product, transposed if need be so that `a` holds the m vectors and `b` the matrix of n lines. */
export function toSkinny(problem: GemmProblem): GemmProblem {
  const { a, b, given, m, n, result } = problem;
  const transposed =
    n < m
      ? { ...problem, a: b, b: a, given: { a: given.b, b: given.a }, m: n, n: m, result: transposeResult(result) }
      : problem;
  return { ...transposed, a: withoutUnitAxes(transposed.a), b: withoutUnitAxes(transposed.b) };
}

export function skinnyObstacle({ a, b, m, k, dtype }: GemmProblem): string | undefined {
  if (sizeOf(dtype) === 1) return "8-bit products take the tensor cores";
  if (m > MAX_VECTORS) return `both sides of the result are longer than ${MAX_VECTORS}`;
  if (k === 0) return "there is no matrix to stream";
  const isGathered = [a, b].some(({ depth, windows }) => depth.length > 1 || windows.length > 0) || b.outer.length > 1;
  return isGathered ? "the operands are not plain strided matrices" : undefined;
}

export function matrixBytes({ b, batches, n, k }: GemmProblem): number {
  return batches * n * k * sizeOf(b.view.dtype);
}

/** How the matrix is shared out: each block or chunk takes `tileLines` lines over `sliceDepth` of the depth. */
export interface Partition {
  readonly tileLines: number;
  readonly sliceDepth: number;
  readonly tiles: number;
  readonly slices: number;
  /** Over all batches. */
  readonly parts: number;
}

/** Cuts the depth into at most `mostSlices` even slices, each a multiple of `step`. */
export function partition(problem: GemmProblem, tileLines: number, mostSlices: number, step: number): Partition {
  const { batches, n, k } = problem;
  const sliceDepth = roundUp(ceilDiv(k, mostSlices), step);
  const tiles = ceilDiv(n, tileLines);
  const slices = ceilDiv(k, sliceDepth);
  return { tileLines, sliceDepth, tiles, slices, parts: batches * slices * tiles };
}

/** The traffic of split-K's partial results, which are written once and read once. */
export function partialBytes({ batches, m, n, precision }: GemmProblem, { slices }: Partition): number {
  return slices > 1 ? 2 * batches * slices * m * n * sizeOf(precision) : 0;
}

/** What every skinny kernel is specialised on. */
export interface SkinnySpec {
  readonly precision: Precision;
  readonly a: OperandSpec;
  readonly b: OperandSpec;
  readonly result: ResultSpec;
  readonly isPicked?: boolean;
  /** If set, a batch is an entry in a list of row tiles. Only host kernels support this. */
  readonly isGrouped?: boolean;
}

export function skinnyParams(spec: SkinnySpec) {
  return {
    a: operandParams(spec.a),
    b: operandParams(spec.b),
    picks: spec.isPicked ? input(u32) : undefined,
    rowTiles: spec.isGrouped ? input(u32) : undefined,
    /** Its batch index counts slices too. */
    result: resultParams(spec.result, spec.precision),
    m: u32,
    n: u32,
    k: u32,
    tileLines: u32,
    sliceDepth: u32,
    tiles: divisor,
    slices: divisor,
  };
}

export type SkinnyParams = ReturnType<typeof skinnyParams>;

/**
 * Describes the launch that streams the matrix. With split-K, that launch writes `partials`, which is
 * `[batches × slices, m, n]`; a second launch must add them up, in a fixed order, and apply the epilogue.
 */
export function planSlices(problem: GemmProblem, cut: Partition, planner: Planner, rowTiles?: View) {
  const { a, b, batches, m, n, precision, picks } = problem;
  const partials =
    cut.slices > 1 ? planner.scratch({ shape: [batches * cut.slices, m, n], dtype: precision }) : undefined;
  const result: Result = partials ? describeResult(partials, NO_EPILOGUE, 1, 1) : problem.result;
  const spec: SkinnySpec = {
    precision,
    a: operandSpec(a),
    b: operandSpec(b),
    result: resultSpec(result),
    isPicked: picks !== undefined,
    isGrouped: rowTiles !== undefined,
  };
  return { spec, args: { ...productArguments({ ...problem, result }), ...cut, picks, rowTiles }, partials };
}
