// Any convolution, one filter at a time. The input rows that a tap reads are copied side by side, with their
// padding, so that the band's sums are one flat loop with no edges.

import {
  HostInt,
  HostPointer,
  HostVector,
  type IntLike,
  IntVariable,
  lanesOf,
  loop,
  rarely,
  scratch,
  sweep,
  VectorVariable,
  when,
} from "../../../../compiler/host/index.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { range } from "../../../../core/integers.js";
import { finish } from "../../../../engines/epilogue.js";
import {
  type Band,
  type Destination,
  type FilterRun,
  firstTapAt,
  type Grid,
  inside,
  paddingSum,
  strideOf,
  tapPitches,
} from "./band.js";
import { BAND, type HostParams, type HostSpec } from "./spec.js";

const UNROLL = 4;

/** How many columns of the input a band's copy holds. */
const copyWidth = (p: HostParams, width: HostInt): HostInt => width.sub(1).mul(p.spread).add(1).add(p.halo);

/** Elements from row to row of a band's copy and of its sums. */
export function bandPitch({ target, precision }: HostSpec, p: HostParams, width: HostInt): HostInt {
  const lanes = lanesOf(target, precision);
  return copyWidth(p, width).ceilDiv(lanes).mul(lanes);
}

/** Like `sweep`, for a body that may be repeated: the last vector overlaps the one before, and need not be partial. */
function overlappingSweep(length: HostInt, lanes: number, body: (index: HostInt, count?: HostInt) => void): void {
  const last = length.sub(lanes);
  when(
    last.lt(0),
    () => body(length.mul(0), length),
    () => loop({ to: length, step: lanes }, (index) => body(index.min(last))),
  );
}

function copyRow(to: HostPointer, from: HostPointer, length: HostInt, step: IntLike, lanes: number): void {
  if (step === 1 || to.dtype !== from.dtype) {
    overlappingSweep(length, lanes, (index, count) =>
      to.at(index).store(from.at(index.mul(step)).load({ count, stride: strideOf(step) }), { count }),
    );
    return;
  }
  const size = sizeOf(to.dtype);
  const source = new IntVariable(from.address);
  const stepBytes = HostInt.of(step).mul(size);
  loop({ from: to.address, to: to.at(length).address, step: size }, (address) => {
    HostPointer.from(to.dtype, address).copyFrom(HostPointer.from(to.dtype, source));
    source.set(source.add(stepBytes));
  });
}

/** The sums of one filter, `bandPitch` apart. `source` is its group's first channel in the band's image. */
function sumBand(
  spec: HostSpec,
  p: HostParams,
  band: Band,
  source: HostPointer,
  { weights, nonFinite }: Pick<FilterRun, "weights" | "nonFinite">,
): HostPointer {
  const { target, precision, spatialRank } = spec;
  const lanes = lanesOf(target, precision);
  const last = spatialRank - 1;
  const strides = p.x.strides.slice(2);
  const [channelPitch, ...pitches] = tapPitches(p);
  const [down, across] = p.axes.slice(-2);
  const tapStarts = p.axes.map((axis, i) => firstTapAt(axis, band.origin[i]));
  const pitch = bandPitch(spec, p, band.width);
  const sums = scratch(precision, BAND.elements);
  const copy = scratch(precision, BAND.elements + BAND.halo + lanes);
  const clear = (memory: HostPointer, count: HostInt): void =>
    void loop({ to: count, step: lanes }, (index) => memory.at(index).store(HostVector.of(0)));

  const addTaps = (from: HostInt, to: HostInt, first: HostPointer): void => {
    const add = (start: HostInt, vectors: number): HostInt =>
      loop({ from: start, to: to.sub((vectors - 1) * lanes), step: vectors * lanes }, (index) => {
        const base = sums.at(index);
        const totals = range(vectors).map((i) => new VectorVariable(base.at(i * lanes).load()));
        loop(p.passTaps, (tap) => {
          const weight = first.at(tap.mul(p.pitch)).splat();
          const values = copy.at(index.add(tap.mul(across.dilation)));
          for (const [i, total] of totals.entries()) total.set(weight.fma(values.at(i * lanes).load(), total));
        });
        for (const [i, total] of totals.entries()) base.at(i * lanes).store(total);
      });
    add(add(from, UNROLL), 1);
  };

  clear(sums, pitch.mul(band.rows));
  // The copies hold the padding of the last axis, but whole rows of padding are skipped.
  rarely(nonFinite.ne(0), () =>
    loop(band.rows, (row) => {
      const line = sums.at(row.mul(pitch));
      line.store(paddingSum(p, weights, band.origin.slice(0, last).with(-1, band.origin[last - 1].add(row))));
      const own = line.splat();
      loop({ to: pitch, step: lanes }, (index) => line.at(index).store(own));
    }),
  );
  loop({ to: across.taps, step: p.passTaps }, (firstTap) => {
    const left = tapStarts[last].add(firstTap.mul(across.dilation));
    const columns = inside(left, p.copyStride, across.input, copyWidth(p, band.width));
    const length = columns.to.sub(columns.from);
    const columnStep = strides[last].mul(p.copyStride);
    const rowStep = strides[last - 1].mul(down.stride);
    // Every copy of this pass fills the same columns, so the padding is written once.
    clear(copy, pitch.mul(band.rows).add(p.halo));

    const walk = (axis: number, from: HostPointer, filter: HostPointer): void => {
      const { dilation, input, taps } = p.axes[axis];
      const isRows = axis === last - 1;
      loop(isRows ? taps : inside(tapStarts[axis], dilation, input, taps), (tap) => {
        const position = tapStarts[axis].add(tap.mul(dilation));
        const inner = from.at(position.mul(strides[axis]));
        const ofTap = filter.at(tap.mul(pitches[axis]));
        if (!isRows) return walk(axis + 1, inner, ofTap);
        const rows = inside(position, down.stride, input, band.rows);
        const to = copy.at(columns.from);
        loop(rows, (row) =>
          copyRow(to.at(row.mul(pitch)), inner.at(row.mul(rowStep)), length, spec.hasDenseRows ? 1 : columnStep, lanes),
        );
        addTaps(rows.from.mul(pitch), rows.to.mul(pitch), ofTap);
      });
    };
    const start = source.at(left.mul(strides[last]).add(columns.from.mul(columnStep)));
    loop(p.inputChannels, (channel) =>
      walk(0, start.at(channel.mul(p.x.strides[1])), weights.at(channel.mul(channelPitch).add(firstTap.mul(p.pitch)))),
    );
  });
  when(p.spread.ne(1), () =>
    loop(band.rows, (row) => {
      const line = sums.at(row.mul(pitch));
      copyRow(line, line, band.width, p.spread, lanes);
    }),
  );
  return sums;
}

export function filterAlongPixels(
  spec: HostSpec,
  p: HostParams,
  band: Band,
  { group, length, weights, affine, nonFinite }: FilterRun,
  { output, addend }: Destination,
): void {
  const lanes = lanesOf(spec.target, spec.precision);
  const pitch = bandPitch(spec, p, band.width);
  const image = p.x.data.at(band.image.mul(p.x.strides[0]));
  loop(length, (filter) => {
    const source = image.at(group.add(filter).mul(p.inputChannels).mul(p.x.strides[1]));
    const sums = sumBand(spec, p, band, source, { weights: weights.at(filter), nonFinite });
    const own = { scale: affine.scale?.at(filter).splat(), shift: affine.shift?.at(filter).splat() };
    loop(band.rows, (row) => {
      const lineOf = (grid: Grid): HostPointer => grid.start.at(filter.mul(grid.filter).add(row.mul(grid.row)));
      const line = sums.at(row.mul(pitch));
      const to = lineOf(output);
      const from = addend && lineOf(addend);
      const write = (x: HostInt, count?: HostInt): void => {
        const extra = addend && from?.at(x.mul(addend.pixel)).load({ count, stride: strideOf(addend.pixel) });
        const value = finish(line.at(x).load(), own, spec.activation, extra);
        to.at(x.mul(output.pixel)).store(value, { count, stride: strideOf(output.pixel) });
      };
      // The addend may be the output itself, and must then be read only once.
      if (addend) sweep(band.width, write);
      else overlappingSweep(band.width, lanes, write);
    });
  });
}
