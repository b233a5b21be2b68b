// Moving rows of a tensor to and from a thread's scratch memory.

import {
  type HostInt,
  type HostPointer,
  type HostVector,
  type IntLike,
  loop,
  transpose,
} from "../../../compiler/host/index.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { dot } from "../../../engines/axes.js";
import type { RowsSpec } from "../problem.js";

interface HostTensor {
  readonly data: HostPointer;
  readonly strides: readonly HostInt[];
}

/** One vector's worth of a row. `count` marks a partial one. */
interface Piece<At extends IntLike = IntLike> {
  readonly at: At;
  readonly count?: number;
}

export function piecesOf(size: number, lanes: number): Piece<number>[] {
  return range(ceilDiv(size, lanes)).map((i) => ({
    at: i * lanes,
    count: (i + 1) * lanes > size ? size % lanes : undefined,
  }));
}

/** Up to this many pieces are unrolled. Far more would pass V8's limit on the locals of a Wasm function. */
const MAX_UNROLLED = 32;

/** Visits the pieces of a row: unrolled if they are few, and otherwise in a loop. */
export function forEachPiece(size: number, lanes: number, body: (piece: Piece) => void): void {
  const count = size % lanes;
  if (size <= MAX_UNROLLED * lanes) for (const piece of piecesOf(size - count, lanes)) body(piece);
  else loop({ to: size - count, step: lanes }, (at) => body({ at }));
  if (count > 0) body({ at: size - count, count });
}

/** The coordinates that are left out are zero. */
export function elementAt(tensor: HostTensor, coordinates: readonly HostInt[], offset: IntLike = 0): HostPointer {
  return tensor.data.at(dot(coordinates, tensor.strides).add(offset));
}

export interface Row {
  load(piece: Piece): HostVector;
  store(piece: Piece, value: HostVector): void;
}

export function rowAt(start: HostPointer, { strides }: HostTensor, { width }: RowsSpec): Row {
  const stride = width > 1 ? undefined : strides[3];
  return {
    load: ({ at, count }) => start.at(stride?.mul(at) ?? at).load({ count, stride }),
    store: ({ at, count }, value) => start.at(stride?.mul(at) ?? at).store(value, { count, stride }),
  };
}

export function rowOf(tensor: HostTensor, spec: RowsSpec, coordinates: readonly HostInt[], offset: IntLike = 0): Row {
  return rowAt(elementAt(tensor, coordinates, offset), tensor, spec);
}

/** A matrix in scratch memory. */
export interface ScratchMatrix {
  readonly start: HostPointer;
  /** Elements from row to row. */
  readonly pitch: number;
}

/** Transposes the first rows and columns of `from`, both rounded up to whole vectors. */
export function transposeInto(to: ScratchMatrix, from: ScratchMatrix, [rows, columns]: IntLike[], lanes: number): void {
  loop({ to: rows, step: lanes }, (row) =>
    loop({ to: columns, step: lanes }, (column) => {
      const source = from.start.at(row.mul(from.pitch).add(column));
      const target = to.start.at(column.mul(to.pitch).add(row));
      const transposed = transpose(range(lanes).map((i) => source.at(i * from.pitch).load()));
      for (const [i, vector] of transposed.entries()) target.at(i * to.pitch).store(vector);
    }),
  );
}
