// One thread's sums: its filters passed over its run of pixels.
import { chunked, remember } from "../../../../core/collections.js";
import { offsetOf } from "../../../../engines/gpu.js";
import {
  type ConstPointer,
  elementType,
  type Float,
  type I32,
  i32,
  i64,
  loop,
  type ParamsOf,
  type Pred,
  range,
  type U32,
  u32,
  unravel,
  type Value,
  variable,
} from "../../../../kernel.js";
import type { Filters } from "./filters.js";
import type { WindowParams, WindowSpec } from "./spec.js";

type Accumulators = readonly Float[];
type Params = ParamsOf<WindowParams>;

/** The row of the output, counted through all images, that a run lies in; and the run's place in that row. */
export function placeOfRun({ spatialRank }: WindowSpec, p: Params, index: U32): [row: U32, inRow: U32] {
  const [band, inRow, inBand] = unravel(index, [p.runSizes[spatialRank - 1], p.bandRows]);
  return [band.mul(p.bandRows.value).add(inBand), inRow];
}

/** The image and the spatial coordinates of a run's first pixel. */
export function startOfRun(spec: WindowSpec, p: Params, index: U32): U32[] {
  const [row, inRow] = placeOfRun(spec, p, index);
  return [...unravel(row, p.runSizes.slice(0, -1)), inRow.mul(spec.run)];
}

/** Carries accumulators through a loop, which is unrolled if the count is known while tracing. */
function accumulate(
  count: U32 | number,
  initial: Accumulators,
  add: (index: U32, sums: Accumulators) => Accumulators,
): Accumulators {
  if (typeof count === "number") return range(count).reduce((sums, index) => add(u32.of(index), sums), initial);
  const cells = initial.map(variable);
  const current = (): Accumulators => cells.map((cell) => cell.get());
  loop(count, (index) => {
    for (const [i, sum] of add(index, current()).entries()) cells[i].set(sum);
  });
  return current();
}

/** One row of the input, for each access that a thread's channels take. Where `exists` is false it is zeros. */
interface Row {
  readonly pointers: readonly ConstPointer<Value>[];
  readonly exists: Pred;
}

/** Adds the taps of the last axis. `place` is the input channel, and the taps of the other axes. */
function addRow(
  { width, run, repeat, access, depth, slide, precision, spatialRank }: WindowSpec,
  p: Params,
  { row, x, filters, place }: { row: Row; x: I32; filters: Filters; place: readonly U32[] },
  initial: Accumulators,
): Accumulators {
  const axis = p.axes[spatialRank - 1];
  const step = slide?.aligned ? 1 : p.x.strides[spatialRank + 1];
  const load = (position: I32, count: number): (readonly Float[])[] => {
    // As a u32 a negative position is huge, so one comparison covers both edges.
    const mask = row.exists.and(position.to(u32).lt(axis.input));
    const offset = position.to(i64).mul(step);
    return row.pointers.map((at) => at.load(offset, { width: count, mask }).to(elementType(precision)).lanes);
  };
  const addTap = (tap: U32, sums: Accumulators, column: (pixel: number) => readonly Float[]): Accumulators => {
    const weights = range(depth).map((channel) => filters.weights([...place.with(0, place[0].add(channel)), tap]));
    return chunked(sums, width).flatMap((ofPixel, pixel) => {
      const values = column(pixel);
      return ofPixel.map((first, i) =>
        weights.reduce((sum, row, channel) => values[Math.floor(i / repeat) + channel].fma(row[i], sum), first),
      );
    });
  };
  if (!slide) {
    return accumulate(axis.taps, initial, (tap, sums) => {
      const origin = tap.to(i32).mul(axis.dilation).sub(axis.before);
      return addTap(tap, sums, (pixel) => load(x.add(pixel).mul(axis.stride).add(origin), access * depth).flat());
    });
  }

  const { taps, stride, aligned } = slide;
  const origin = x.mul(stride).sub(aligned?.before ?? axis.before);
  const vectors = new Map<number, (readonly Float[])[]>();
  const columns = range((run - 1) * stride + taps).map((column) => {
    const inner = aligned ? column - aligned.before : -1;
    if (!aligned || inner < 0 || inner >= run * stride) return load(origin.add(column), access * depth).flat();
    const within = inner % aligned.width;
    const loaded = remember(vectors, column - within, () => load(origin.add(column - within), aligned.width));
    return loaded.map((lanes) => lanes[within]);
  });
  return range(taps).reduce(
    (sums, tap) => addTap(u32.of(tap), sums, (pixel) => columns[pixel * stride + tap]),
    initial,
  );
}

/** Unrolling more taps than this would cost registers, and gain no loads in flight that matter. */
const MAX_UNROLLED_ROWS = 3;

/** For each pixel of the run that begins at `start`, each filter's sum. Nothing is read unless the run `exists`. */
export function windowSums(
  spec: WindowSpec,
  p: Params,
  filters: Filters,
  [image, ...start]: readonly U32[],
  exists: Pred,
): Float[][] {
  const { width, run, repeat, access, depth, spatialRank, stagedTaps } = spec;
  const covered = repeat * access;
  const pointers = range(width / covered).map((piece) => {
    const group = filters.first
      .add(piece * covered)
      .min(p.filters.sub(covered))
      .div(p.outputChannels);
    return p.x.data.at(offsetOf([image, spec.isDepthwise ? group : group.mul(p.inputChannels)], p.x.strides));
  });
  const moved = ({ pointers: from }: Row, position: U32, axis: number): Row["pointers"] =>
    from.map((pointer) => pointer.at(position.to(i64).mul(p.x.strides[axis])));
  const tapsOf = (axis: number): U32 | number =>
    stagedTaps && spatialRank === 2 && pointers.length === 1 && stagedTaps[axis] <= MAX_UNROLLED_ROWS
      ? stagedTaps[axis]
      : p.axes[axis].taps;

  const descend = (row: Row, place: readonly U32[], initial: Accumulators): Accumulators => {
    const axis = place.length - 1;
    const coordinate = start[axis].to(i32);
    if (axis === spatialRank - 1) return addRow(spec, p, { row, x: coordinate, filters, place }, initial);
    const { stride, dilation, before, input } = p.axes[axis];
    const origin = coordinate.mul(stride).sub(before);
    return accumulate(tapsOf(axis), initial, (tap, sums) => {
      const position = tap.to(i32).mul(dilation).add(origin).to(u32);
      const inner = { pointers: moved(row, position, axis + 2), exists: row.exists.and(position.lt(input)) };
      return descend(inner, [...place, tap], sums);
    });
  };
  const zeros = range(run * width).map(() => elementType(spec.precision).of(0));
  const totals = accumulate(spec.isDepthwise ? 1 : p.inputChannels.div(depth), zeros, (piece, sums) => {
    const channel = piece.mul(depth);
    return descend({ pointers: moved({ pointers, exists }, channel, 1), exists }, [channel], sums);
  });
  return chunked(totals, width);
}
