// The rows of the input that one turn takes, on their way through shared memory.
import { sizeOf } from "../../../../core/dtypes.js";
import {
  asyncCopy,
  type Float,
  i32,
  i64,
  type Pointer,
  range,
  thread,
  type U32,
  u32,
  unravel,
  when,
} from "../../../../kernel.js";
import { CHUNK_BYTES, type StripParams, type StripSpec, stripShape } from "./spec.js";
import type { Share, Turn } from "./walk.js";

export type Stage = Pointer<Float, "shared">;

/**
 * Where a pixel's channels start. A row holds the first pixel of every run, then the second of each. Pixels of under
 * 128 bytes then miss each other's banks, both where neighbouring runs are read and where neighbours are written.
 */
export function pixelIn(stage: Stage, spec: StripSpec, run: U32, inRun: U32): Stage {
  const { channels, span, slots } = stripShape(spec);
  return stage.at(run.mul(channels)).at(inRun.mul((slots / span) * channels));
}

/** Starts to copy a turn's rows. The padding and the spare channels become zeros. */
export function fetchRows(
  spec: StripSpec,
  { depthwise: p, stripColumns }: StripParams,
  { firstChannel }: Share,
  turn: Turn,
  stage: Stage,
): void {
  const { element, down, across, threads } = spec;
  const copied = CHUNK_BYTES / sizeOf(element);
  const { channels, runs, span, slots } = stripShape(spec);
  const [vertical, horizontal] = p.axes;
  const [imageStride, , rowStride, columnStride] = p.x.strides;
  const [overlapDown, overlapAcross] = [down, across].map(({ taps, stride }) => taps - stride);
  const height = spec.rows * down.stride;
  const width = runs * span + overlapAcross;

  const top = turn.firstRow.mul(down.stride).add(overlapDown).sub(vertical.before);
  const left = turn.firstColumn.to(i32).mul(across.stride).sub(horizontal.before);
  const [ownColumn, chunk] = unravel(thread.x, [channels / copied]);
  const inBlock = chunk.mul(copied);
  const channel = firstChannel.add(inBlock);
  const corner = p.x.data.at(turn.image.to(i64).mul(imageStride).add(top.to(i64).mul(rowStride))).at(channel);
  // As a u32 a negative position is huge, so one comparison covers both edges.
  const rowsWanted = range(height).map((row) => {
    const isInside = top.add(row).to(u32).lt(vertical.input);
    return row < height - overlapDown ? isInside.and(turn.isLeadIn.not()) : isInside;
  });

  const copyColumn = (column: U32): void => {
    const x = left.add(column.to(i32));
    const isInStrip = column.lt(stripColumns.mul(across.stride).add(overlapAcross));
    const isWanted = isInStrip.and(x.to(u32).lt(horizontal.input)).and(channel.lt(p.filters));
    const [run, inRun] = unravel(column, [span]);
    const to = pixelIn(stage, spec, run, inRun).at(inBlock);
    const from = corner.at(x.to(i64).mul(columnStride));
    rowsWanted.forEach((isRowWanted, row) => {
      const source = from.as(stage.type).at(rowStride.mul(row));
      asyncCopy.start(to.at(row * slots * channels), source, { width: copied, mask: isWanted.and(isRowWanted) });
    });
  };
  const together = (threads * copied) / channels;
  for (let first = 0; first < width; first += together) {
    const column = ownColumn.add(first);
    if (first + together <= width) copyColumn(column);
    else when(column.lt(width), () => copyColumn(column));
  }
}
