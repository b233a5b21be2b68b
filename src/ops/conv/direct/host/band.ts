// The unit of work of the host's direct kernels: a run of filters passed over a band of pixels.
import {
  HostInt,
  type HostPointer,
  type HostVector,
  type IntLike,
  IntVariable,
  loop,
  loopWhile,
  unravel,
  VectorVariable,
  when,
} from "../../../../compiler/host/index.js";
import type { Affine } from "../../../../engines/epilogue.js";
import { marginOf } from "../../loops.js";
import { BAND, type HostParams } from "./spec.js";

/** A part of one row of output pixels, or several whole rows. */
export interface Band {
  readonly image: HostInt;
  /** The spatial coordinates of its first pixel. */
  readonly origin: readonly HostInt[];
  readonly rows: IntLike;
  readonly width: HostInt;
  /** The number of pixels in earlier bands. */
  readonly done: HostInt;
}

/** One filter from each of `length` neighbouring groups. */
export interface FilterRun {
  readonly group: HostInt;
  readonly length: HostInt;
  /** The first filter's weight at the first tap. */
  readonly weights: HostPointer;
  readonly affine: Affine<HostPointer>;
  /** Not zero if some weight is NaN or infinite, so that the padding must be multiplied. */
  readonly nonFinite: HostInt;
}

/** The address and strides of a run's results for a band. A constant stride of 1 gives the fastest code. */
export interface Grid {
  readonly start: HostPointer;
  readonly row: IntLike;
  readonly pixel: IntLike;
  readonly filter: IntLike;
}

export interface Destination {
  readonly output: Grid;
  readonly addend?: Grid;
}

export const strideOf = (step: IntLike): IntLike | undefined => (step === 1 ? undefined : step);

export interface Span {
  readonly from: HostInt;
  readonly to: HostInt;
}

/** The j in [0, count) for which start + j × step lies in [0, size). */
export function inside(start: HostInt, step: HostInt, size: HostInt, count: IntLike): Span {
  const [from, to] = [HostInt.of(0), size].map((edge) => new IntVariable(edge.sub(start).max(0)));
  // A step of one is the usual case, and needs no division.
  when(step.ne(1), () => {
    for (const bound of [from, to]) bound.set(bound.ceilDiv(step));
  });
  const end = to.min(count);
  return { from: from.min(end), to: end };
}

/** The input position that the first tap reads, for one output coordinate. */
export function firstTapAt({ stride, before }: HostParams["axes"][number], coordinate: HostInt): HostInt {
  return coordinate.mul(stride).sub(before);
}

/** The strides of the packed filters: first along the input channels, then along each spatial axis. */
export function tapPitches(p: HostParams): HostInt[] {
  const pitches = [p.pitch];
  for (const { taps } of p.axes.toReversed()) pitches.unshift(pitches[0].mul(taps));
  return pitches;
}

/** Covers `count` pixels from `first` on, counting through images. Without `mostRows` each band is one row high. */
export function forEachBand(
  p: HostParams,
  { first, count, mostRows }: { first: HostInt; count: HostInt; mostRows?: HostInt },
  body: (band: Band) => void,
): void {
  const sizes = p.axes.map(({ output }) => output);
  const [height, length] = sizes.slice(-2);
  const done = new IntVariable(0);
  loopWhile(
    () => done.lt(count),
    () => {
      const [image, ...origin] = unravel(first.add(done), sizes);
      const [y, x] = origin.slice(-2);
      const left = count.sub(done);
      const width = length.sub(x).min(left).min(BAND.width);
      const rows = mostRows && new IntVariable(1);
      if (rows) when(width.eq(length), () => rows.set(left.div(length).min(height.sub(y)).min(mostRows)));
      body({ image, origin, rows: rows ?? 1, width, done });
      done.set(done.add(width.mul(rows ?? 1)));
    },
  );
}

/** Zero if all the weights are finite. Only then may the kernels skip the taps in the padding, which add zero. */
export function countNonFinite(p: HostParams): HostInt {
  const count = new IntVariable(0);
  loop(p.packedRows, (row) => count.set(count.add(p.nonFinite.at(row).loadInt())));
  return count;
}

/** What the padding of the first axes adds to the output at their `coordinates`, for a vector of filters: 0 or NaN. */
export function paddingSum(p: HostParams, weights: HostPointer, coordinates: readonly HostInt[]): HostVector {
  const sum = new VectorVariable(0);
  const tapCounts = p.axes.map(({ taps }) => taps);
  loop(p.packedRows, (row) => {
    const [, ...tap] = unravel(row, tapCounts);
    const margin = coordinates.reduce((least, coordinate, i) => {
      const position = firstTapAt(p.axes[i], coordinate).add(tap[i].mul(p.axes[i].dilation));
      return least.min(marginOf(position, p.axes[i].input));
    }, HostInt.of(0));
    when(margin.lt(0), () => sum.set(weights.at(row.mul(p.pitch)).load().fma(0, sum)));
  });
  return sum;
}
