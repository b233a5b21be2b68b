// The ring of shared-memory stages that holds a block's input rows, which are copied a few iterations before their use.
import { sizeOf } from "../../../../core/dtypes.js";
import {
  asyncCopy,
  block,
  elementType,
  type Float,
  type Int,
  i32,
  i64,
  loop,
  type Pointer,
  range,
  thread,
  type U32,
  u32,
  unravel,
  when,
} from "../../../../kernel.js";
import { CHUNK_BYTES, type StripParams, type StripSpec, stripShape } from "./spec.js";
import { type BlockWork, type Iteration, walkOf } from "./walk.js";

export type Stage = Pointer<Float, "shared">;

/**
 * Where a pixel's channels start. A row holds the first pixel of every run, then the second of each. Pixels of under
 * 128 bytes then miss each other's banks, both where neighbouring runs are read and where neighbours are written.
 */
export function pixelIn(stage: Stage, spec: StripSpec, run: U32, inRun: U32): Stage {
  const { channels, span, slots } = stripShape(spec);
  return stage.at(run.mul(channels)).at(inRun.mul((slots / span) * channels));
}

/** Starts to copy an iteration's rows. The padding and the spare channels become zeros. */
function fetchRows(
  spec: StripSpec,
  { depthwise: p, stripColumns }: StripParams,
  { firstChannel }: BlockWork,
  iteration: Iteration,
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

  const top = iteration.firstRow.mul(down.stride).add(overlapDown).sub(vertical.before);
  const left = iteration.firstColumn.to(i32).mul(across.stride).sub(horizontal.before);
  const [ownColumn, chunk] = unravel(thread.x, [channels / copied]);
  const inBlock = chunk.mul(copied);
  const channel = firstChannel.add(inBlock);
  const base = p.x.data.at(iteration.image.to(i64).mul(imageStride).add(top.to(i64).mul(rowStride))).at(channel);
  // As a u32 a negative position is huge, so one comparison covers both edges.
  const rowsWanted = range(height).map((row) => {
    const isInside = top.add(row).to(u32).lt(vertical.input);
    return row < height - overlapDown ? isInside.and(iteration.isLeadIn.not()) : isInside;
  });

  const copyColumn = (column: U32): void => {
    const x = left.add(column.to(i32));
    const isInStrip = column.lt(stripColumns.mul(across.stride).add(overlapAcross));
    const isWanted = isInStrip.and(x.to(u32).lt(horizontal.input)).and(channel.lt(p.filters));
    const [run, inRun] = unravel(column, [span]);
    const to = pixelIn(stage, spec, run, inRun).at(inBlock);
    const from = base.at(x.to(i64).mul(columnStride));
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

/** Starts to fill all stages but one. Copies that were started before are complete by the first iteration. */
export function startRing(
  spec: StripSpec,
  p: StripParams,
  work: BlockWork,
  memory: Pointer<Int<"u8">, "shared">,
  stageBytes: number,
) {
  const { window, rows, stages } = spec;
  const stageOf = (index: U32): Stage => memory.at(index.rem(stages).mul(stageBytes)).as(elementType(spec.element));
  const { iterations, iterationAt } = walkOf(p, work, rows);
  const fetch = (index: U32): void => {
    when(index.lt(iterations), () => fetchRows(spec, p, work, iterationAt(index), stageOf(index)));
    asyncCopy.commit();
  };
  for (const index of range(stages - 1)) fetch(u32.of(index));
  return {
    /** The stage that stays free until the first iteration. */
    spare: stageOf(u32.of(stages - 1)).as(elementType(window.precision)),
    /** When `body` starts, the iteration's rows have arrived, and every thread has finished the previous one. */
    forEachIteration: (body: (iteration: Iteration, stage: Stage) => void): void =>
      loop(iterations, (index) => {
        const iteration = iterationAt(index);
        const stage = stageOf(index);
        asyncCopy.wait(stages - 2);
        block.sync();
        fetch(index.add(stages - 1));
        body(iteration, stage);
      }),
  };
}
