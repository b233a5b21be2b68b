// What the GPU kernels for packed weights share.

import type { Hardware } from "../../../../backends/backend.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { reshapeStrides } from "../../../../core/shapes.js";
import { SATURATING_BYTES } from "../../../../engines/gpu.js";
import { COPY, planMap } from "../../../../engines/map/index.js";
import { type ConstPointer, type Int, i64, type ParamsOf, type U32 } from "../../../../kernel.js";
import type { Planner } from "../../../../runtime/plan/planner.js";
import type { View } from "../../../../runtime/plan/view.js";
import { type Packed, type PlaneParams, rowAlignments } from "../../unpack/planes.js";
import type { LayerProblem } from "../problem.js";

type Planes = ParamsOf<PlaneParams>;

/** From each stack, the matrix at `index`. Without an index the weights are no stacks. */
export function matricesAt(stacks: readonly Planes[], index: U32 | undefined): readonly Planes[] {
  if (!index) return stacks;
  return stacks.map((planes) =>
    planes.map((plane) => ({ ...plane, data: plane.data.at(index.to(i64).mul(plane.matrixBytes)) })),
  );
}

/** Where a line starts in one plane. The lines of two matrices are interleaved, so a gate lies beside its partner. */
export function lineStart(matrices: readonly Planes[], plane: number, line: U32): ConstPointer<Int<"u8">, "global"> {
  const row = line.div(matrices.length).to(i64);
  const [first, second] = matrices.map((planes) => planes[plane].data.at(row.mul(planes[plane].rowBytes)));
  return second ? first.unless(line.rem(2).eq(1), second) : first;
}

/** For each plane, the alignment that the rows of all the matrices share. */
export function commonAlignments(matrices: readonly Packed[]): number[] {
  return matrices.map(rowAlignments).reduce((a, b) => a.map((alignment, plane) => Math.min(alignment, b[plane])));
}

/** The activations as `[m, k]`, with rows that can be read 16 bytes at a time. Other views are copied first. */
export function alignedRows({ x, m, k }: LayerProblem, planner: Planner): View {
  const strides = reshapeStrides(x, [m, k]);
  const rows = strides && x.restride([m, k], strides);
  if (rows && rows.widthAlong(1) * sizeOf(x.dtype) === 16) return rows;
  const copy = planner.scratch({ shape: x.shape, dtype: x.dtype });
  planMap(planner, COPY, copy, [x]);
  return copy.restride([m, k], [k, 1]);
}

export function tensorCoreObstacle(problem: LayerProblem, { target }: Hardware): string | undefined {
  const { x, matrices, isExact, allowTf32 } = problem;
  if (x.dtype === "f64" || (x.dtype === "f32" && !allowTf32)) return `tensor cores would round ${x.dtype}`;
  if (isExact && matrices[0].format.code) return "tensor cores would round the weights";
  const isTaken = x.dtype === "f16" || (x.dtype === "bf16" ? target.hasBf16 : target.hasTf32);
  return isTaken ? undefined : `the tensor cores of ${target.name} take only f16`;
}

/** The time that `multiprocessors` need to read `bytes`, when each keeps `inFlight` bytes in flight. */
export function readingSeconds(
  bytes: number,
  multiprocessors: number,
  inFlight: number,
  { rates }: Hardware["target"],
): number {
  return bytes / (rates.bytes * multiprocessors * Math.min(inFlight / SATURATING_BYTES, 1));
}

/** Arithmetic and reading never hide each other fully. */
export function overlapped(a: number, b: number): number {
  return Math.max(a, b) + 0.1 * Math.min(a, b);
}
