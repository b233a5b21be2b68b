// Depthwise convolution of a channels-last input. Taps that fall in the padding are skipped, so nothing is copied.

import {
  HostInt,
  HostPointer,
  IntVariable,
  lanesOf,
  loop,
  loopWhile,
  rarely,
  scratch,
  sweep,
  VectorVariable,
  when,
} from "../../../../compiler/host/index.js";
import { type DType, sizeOf } from "../../../../core/dtypes.js";
import { range } from "../../../../core/integers.js";
import { finish } from "../../../../engines/epilogue.js";
import { MAX_BLOCK } from "../../../../engines/gemm/host/blocking.js";
import type { Slide } from "../problem.js";
import {
  type Band,
  type Destination,
  type FilterRun,
  firstTapAt,
  type Grid,
  inside,
  paddingSum,
  type Span,
  strideOf,
  tapPitches,
} from "./band.js";
import type { HostParams, HostSpec } from "./spec.js";

/** A register tile. Its accumulators fill AVX2's registers, beside one input and either one weight or a row of taps. */
interface Tile {
  readonly pixels: number;
  readonly vectors: number;
  readonly slide?: Slide;
}

const TILES = {
  edge: { pixels: 1, vectors: 4 },
  interior: { pixels: 3, vectors: 4 },
  sliding: { pixels: 4, vectors: 2 },
} as const;

/** The taps that fall inside the input: where the first one reads, and how many there are on each axis. */
interface Taps {
  readonly source: HostPointer;
  readonly weights: HostPointer;
  readonly counts: readonly HostInt[];
}

/** Visits `count` addresses, `step` apart. Each is worked out only when it is needed, to spare registers. */
function series<T>(first: HostInt, step: HostInt, count: number, visit: (address: HostInt, index: number) => T): T[] {
  let address = first;
  return range(count).map((index) => {
    if (index > 0) address = address.add(step);
    return visit(address, index);
  });
}

export function filterAlongChannels(
  { target, precision, dtype, activation, spatialRank, slide: rowSlide }: HostSpec,
  p: HostParams,
  { image, origin, width }: Band,
  run: FilterRun,
  { output, addend }: Destination,
): void {
  const lanes = lanesOf(target, precision);
  const last = spatialRank - 1;
  const strides = p.x.strides.slice(2);
  const pitches = tapPitches(p).slice(1);
  const steps = p.axes.map(({ dilation }, axis) => ({
    source: strides[axis].mul(dilation).mul(sizeOf(dtype)),
    weights: pitches[axis].mul(sizeOf(precision)),
  }));
  const pixelBytes = strides[last].mul(p.axes[last].stride).mul(sizeOf(dtype));

  const narrow = ({ source, weights, counts }: Taps, coordinate: HostInt, known?: Span): Taps => {
    const axis = counts.length;
    const { dilation, input, taps } = p.axes[axis];
    const tapStart = firstTapAt(p.axes[axis], coordinate);
    const { from, to } = known ?? inside(tapStart, dilation, input, taps);
    return {
      source: source.at(tapStart.add(from.mul(dilation)).mul(strides[axis])),
      weights: weights.at(from.mul(pitches[axis])),
      counts: [...counts, to.sub(from)],
    };
  };

  /** What the padding adds to the current edge pixel's sums. It is filled only if some weight is not finite. */
  const padding = scratch(precision, MAX_BLOCK.depth + lanes);

  const sumTile = (taps: Taps, { pixels, vectors, slide }: Tile, channel: HostInt, count?: HostInt) => {
    const sums = range(pixels).map(() => range(vectors).map(() => new VectorVariable(0)));
    if (pixels === TILES.edge.pixels) {
      rarely(run.nonFinite.ne(0), () => {
        for (const [i, sum] of sums[0].entries()) sum.set(padding.at(channel.add(i * lanes)).load());
      });
    }
    /** Adds one tap, or with a slide a row of them. */
    const addTaps = (source: HostInt, firstWeights: HostInt): void => {
      const { taps: tapCount, stride } = slide ?? { taps: 1, stride: 1 };
      for (const vector of range(vectors)) {
        const vectorAt = (type: DType, address: HostInt) => HostPointer.from(type, address).at(vector * lanes);
        const weights = series(firstWeights, steps[last].weights, tapCount, (at) => vectorAt(precision, at).load());
        series(source, slide ? steps[last].source : pixelBytes, (pixels - 1) * stride + tapCount, (address, column) => {
          const value = vectorAt(dtype, address).load({ count });
          for (const [pixel, { [vector]: sum }] of sums.entries()) {
            const weight = weights[column - pixel * stride];
            if (weight) sum.set(value.fma(weight, sum));
          }
        });
      }
    };
    const walk = (axis: number, source: HostInt, weights: HostInt): void => {
      if (axis === (slide ? last : spatialRank)) {
        addTaps(source, weights);
        return;
      }
      const nextSource = new IntVariable(source);
      const nextWeights = new IntVariable(weights);
      loop(taps.counts[axis], () => {
        walk(axis + 1, nextSource, nextWeights);
        nextSource.set(nextSource.add(steps[axis].source));
        nextWeights.set(nextWeights.add(steps[axis].weights));
      });
    };
    walk(0, taps.source.at(channel).address, taps.weights.at(channel).address);
    return sums;
  };

  const filterPixels = (taps: Taps, first: HostInt, shape: Tile): void => {
    const tile = (vectors: number, channel: HostInt, count?: HostInt): void => {
      const sums = sumTile(taps, { ...shape, vectors }, channel, count);
      const scales = run.affine.scale?.at(channel);
      const shifts = run.affine.shift?.at(channel);
      for (const [pixel, ofPixel] of sums.entries()) {
        const lineOf = ({ start, pixel: step, filter }: Grid) => {
          const line = start.at(first.add(pixel).mul(step).add(channel.mul(filter)));
          const at = (offset: number): HostPointer => line.at(HostInt.of(filter).mul(offset));
          return { at, access: { count, stride: strideOf(filter) } };
        };
        const to = lineOf(output);
        const from = addend && lineOf(addend);
        for (const [vector, sum] of ofPixel.entries()) {
          const offset = vector * lanes;
          const affine = { scale: scales?.at(offset).load(), shift: shifts?.at(offset).load() };
          to.at(offset).store(finish(sum, affine, activation, from?.at(offset).load(from.access)), to.access);
        }
      }
    };
    const whole = shape.vectors * lanes;
    const done = loop({ to: run.length.sub(whole - 1), step: whole }, (channel) => tile(shape.vectors, channel));
    sweep(run.length.sub(done), (channel, count) => tile(1, done.add(channel), count));
  };

  const all: Taps = { source: p.x.data.at(image.mul(p.x.strides[0]).add(run.group)), weights: run.weights, counts: [] };
  const row = origin.slice(0, -1).reduce((taps, coordinate) => narrow(taps, coordinate), all);
  const { stride, dilation, taps, input } = p.axes[last];
  // The pixels whose windows lie wholly inside the row go several at a time, and share their weights.
  // Where the padding must be multiplied, all count as edge pixels.
  const room = input.sub(taps.sub(1).mul(dilation)).mul(HostInt.of(1).sub(run.nonFinite.min(1)));
  const interior = inside(firstTapAt(p.axes[last], origin[last]), stride, room, width);
  const x = new IntVariable(0);
  const inner: Tile = rowSlide ? { ...TILES.sliding, slide: rowSlide } : TILES.interior;
  const advance = (tile: Tile, known?: Span): void => {
    filterPixels(narrow(row, origin[last].add(x), known), x, tile);
    x.set(x.add(tile.pixels));
  };
  loopWhile(
    () => x.lt(width),
    () =>
      when(
        x.sub(interior.from).min(interior.to.sub(x).sub(inner.pixels)).lt(0),
        () => {
          rarely(run.nonFinite.ne(0), () =>
            loop({ to: run.length, step: lanes }, (channel) =>
              padding.at(channel).store(paddingSum(p, run.weights.at(channel), origin.with(last, origin[last].add(x)))),
            ),
          );
          advance(TILES.edge);
        },
        () => advance(inner, { from: HostInt.of(0), to: taps }),
      ),
  );
}
