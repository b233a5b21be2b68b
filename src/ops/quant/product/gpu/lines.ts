// What the GPU kernels for packed weights share.

import type { Hardware } from "../../../../backends/backend.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { reshapeStrides } from "../../../../core/shapes.js";
import { SATURATING_BYTES } from "../../../../engines/gpu.js";
import { packed } from "../../../../engines/packed.js";
import {
  type ConstPointer,
  type Int,
  i64,
  input,
  type ParamsOf,
  type Target,
  type U32,
  u8,
} from "../../../../kernel.js";
import type { Planner } from "../../../../runtime/plan/planner.js";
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

export const ROW_PARAMS = { x: input(u8), xRowBytes: i64 };

/** The activations as rows that can be read 16 bytes at a time. Other views are copied first. */
export function planRowArguments(planner: Planner, { x, m, k }: LayerProblem) {
  const strides = reshapeStrides(x, [m, k]);
  const inPlace = strides && x.restride([m, k], strides);
  const rows = inPlace && inPlace.widthAlong(1) * sizeOf(x.dtype) === 16 ? inPlace : packed(planner, x, [m, k]);
  return { x: rows, xRowBytes: rows.strides[0] * sizeOf(x.dtype) };
}

export function tensorCoreObstacle({ x, matrices, precision }: LayerProblem, { target }: Hardware): string | undefined {
  if (x.dtype === "f64" || (x.dtype === "f32" && precision !== "tf32")) return `tensor cores would round ${x.dtype}`;
  if (precision === "f32" && matrices[0].format.code) return "tensor cores would round the weights";
  const isTaken = x.dtype === "f16" || (x.dtype === "bf16" ? target.hasBf16 : target.hasTf32);
  return isTaken ? undefined : `the tensor cores of ${target.name} take only f16`;
}

/** The main loops have many rounds, and even so their arithmetic and their reading never hide each other fully. */
export const ROUNDS = Infinity;

/** The time that `blocks` need to read `bytes`, when each multiprocessor keeps `inFlight` bytes in flight. */
export function readingSeconds(bytes: number, blocks: number, inFlight: number, target: Target): number {
  const busy = Math.min(blocks, target.multiprocessors);
  return bytes / (target.rates.bytes * busy * Math.min(inFlight / SATURATING_BYTES, 1));
}
