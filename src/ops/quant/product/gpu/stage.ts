// Rows of raw bytes in shared memory. Quantized blocks are not aligned to 16 bytes, so the threads copy
// whole rows together, and each then reads its own weights from the copy.

import { ceilDiv, roundUp } from "../../../../core/integers.js";
import {
  allOf,
  asyncCopy,
  type ConstPointer,
  type Deposit,
  type Int,
  loop,
  type Pointer,
  type Pred,
  pred,
  range,
  SharedTile,
  thread,
  type U32,
  u16,
  when,
} from "../../../../kernel.js";

const { LINE_BYTES } = SharedTile;
/** With more accesses than this for each thread, their addresses would take too many registers. */
const MOST_UNROLLED = 14;
/** Lanes that share a row. */
export const QUAD_LANES = 4;

type Bytes = Int<"u8">;

/**
 * How the rows of one tensor lie in a stage. Lanes read runs of `runBytes`, four side by side in each row.
 * `isSeparate` says that a run's bytes lie together, apart from those of the others.
 */
export function rowLayout(rows: number, runBytes: number, runs: number, isSeparate: boolean) {
  // Bytes are left free after each run where the four lanes would otherwise start in the same banks.
  const padding = isSeparate && runBytes % 64 === 0 ? 32 : 0;
  // Padded runs start in even chunks of 16 bytes, so the next row's start in odd ones. Other rows follow one another
  // through the banks as if only four runs lay in each, or by two banks where they are read two bytes at a time.
  const quadBytes = QUAD_LANES * runBytes;
  const skew = padding > 0 ? 16 : quadBytes % 4 === 0 ? roundUp(quadBytes, 16) % LINE_BYTES : 8;
  const pitch = roundUp(runs * (runBytes + padding) - skew, LINE_BYTES) + skew;
  return { rows, rowBytes: runs * runBytes, runBytes, padding, pitch, bytes: rows * pitch };
}

interface RowSource {
  /** Where a row starts, and whether it exists. One that does not is filled with zeros. */
  locate(row: U32): { readonly start: ConstPointer<Bytes, "global">; readonly exists?: Pred };
  /** The bytes of a whole row in global memory. Past them the copy gives zeros. */
  readonly length: U32;
  /** What the rows' addresses and lengths are multiples of, and `rowBytes` too. */
  readonly width: number;
}

/** Gives the function that starts to fill a stage with the `step`th part of each row. */
export function rowCopier(
  { rows, rowBytes, runBytes, padding, pitch }: ReturnType<typeof rowLayout>,
  { locate, length, width }: RowSource,
  threads: number,
  hasAsyncCopy: boolean,
): (stage: Pointer<Bytes, "shared">, step: U32) => Deposit[] {
  // Lanes that access shared memory in the same wavefront stay in one row, where they have no bank conflicts.
  const perRow = rowBytes < LINE_BYTES ? rowBytes / width : roundUp(rowBytes, LINE_BYTES) / width;
  const total = rows * perRow;
  const place = (piece: U32, mayOverrun: boolean) => {
    const row = piece.div(perRow);
    const column = piece.rem(perRow).mul(width);
    const { start, exists = pred.of(1) } = locate(row);
    const limits = mayOverrun ? [piece.lt(total)] : [];
    if (perRow * width > rowBytes) limits.push(column.lt(rowBytes));
    const gaps = padding > 0 ? column.div(runBytes).mul(padding) : 0;
    const isActive = allOf(limits);
    return { column, exists, isActive, from: start.at(column), to: row.mul(pitch).add(column).add(gaps) };
  };
  const passes = ceilDiv(total, threads);
  const places =
    passes <= MOST_UNROLLED
      ? range(passes).map((pass) => place(thread.index.add(pass * threads), (pass + 1) * threads > total))
      : undefined;

  return (stage, step) => {
    const done = step.mul(rowBytes);
    const start = ({ column, exists, isActive, from, to }: ReturnType<typeof place>): Deposit => {
      const mask = exists.and(done.add(column).lt(length));
      if (hasAsyncCopy && width >= 4) {
        when(isActive, () => asyncCopy.start(stage.at(to), from.at(done), { width, mask }));
        return () => {};
      }
      const source: ConstPointer<Int, "global"> = width === 2 ? from.at(done).as(u16) : from.at(done);
      const held = source.load(0, { width: (8 * width) / source.type.bits, mask: mask.and(isActive) });
      return () => stage.at(to).as(held.type).store(0, held, { mask: isActive });
    };
    if (!places) loop({ from: thread.index, to: total, step: threads }, (piece) => start(place(piece, false))());
    return places?.map(start) ?? [];
  };
}
