// Copies lines of an operand into contiguous memory, in the kernel's precision, with zeros for the padding.

import {
  CACHE_LINE_BYTES,
  HostInt,
  type HostParamsOf,
  HostPointer,
  HostVector,
  IntVariable,
  loop,
  sweep,
  unravel,
  when,
} from "../../../compiler/host/index.js";
import { sizeOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { dot } from "../../axes.js";
import type { OperandParams, OperandSpec, Side } from "../operand.js";
import { forEachRun } from "./runs.js";

const UNROLL = 4;
/** Lines across the depth lie far apart, where the processor's own prefetcher loses track. */
const LINES_AHEAD = 6;

/**
 * Reads the elements `first` to `first + count` along one side, at the index `fixed` of the other. It may write up
 * to one vector past them.
 */
export type LineReader = (along: Side, fixed: HostInt, first: HostInt, count: HostInt, to: HostPointer) => void;

/** Also prefetches the elements that lie `ahead` further on. */
function copyContiguous(to: HostPointer, from: HostPointer, count: HostInt, lanes: number, ahead?: HostInt): void {
  const move = (index: HostInt, vectors: number): void => {
    const source = from.at(index);
    const destination = to.at(index);
    const later = ahead && source.at(ahead);
    for (let i = 0; i < vectors * lanes; i += CACHE_LINE_BYTES / sizeOf(from.dtype)) later?.at(i).prefetch();
    for (const i of range(vectors)) destination.at(i * lanes).store(source.at(i * lanes).load());
  };
  when(
    count.lt(lanes),
    () => to.store(from.load({ count })),
    () => {
      const bulk = loop({ to: count.sub(UNROLL * lanes - 1), step: UNROLL * lanes }, (index) => move(index, UNROLL));
      // The last vector overlaps the one before, so that nothing past the run is read.
      loop({ from: bulk, to: count, step: lanes }, (index) => move(index.min(count.sub(lanes)), 1));
    },
  );
}

function copyStrided(to: HostPointer, from: HostPointer, count: HostInt, stride: HostInt): void {
  if (to.dtype !== from.dtype) {
    sweep(count, (index, partial) => to.at(index).store(from.at(index.mul(stride)).load({ count: partial, stride })));
    return;
  }
  const source = new IntVariable(from.address);
  const step = stride.mul(sizeOf(from.dtype));
  const move = (index: HostInt, elements: number): void => {
    const destination = to.at(index);
    for (const i of range(elements)) {
      destination.at(i).copyFrom(HostPointer.from(from.dtype, source));
      source.set(source.add(step));
    }
  };
  const bulk = loop({ to: count.sub(UNROLL - 1), step: UNROLL }, (index) => move(index, UNROLL));
  loop({ from: bulk, to: count }, (index) => move(index, 1));
}

/** Narrows [low, high) to the j for which position + j × step lies in [0, size). The step may be negative. */
export function clip(low: IntVariable, high: IntVariable, position: HostInt, step: HostInt, size: HostInt): void {
  const narrow = (start: HostInt, by: HostInt | number): void => {
    low.set(low.max(HostInt.of(0).sub(start).max(0).ceilDiv(by)));
    high.set(high.min(size.sub(start).max(0).ceilDiv(by)));
  };
  // A step of one is the usual case, and needs no division.
  when(
    step.eq(1),
    () => narrow(position, 1),
    () =>
      when(
        step.lt(0),
        () => narrow(size.sub(1).sub(position), HostInt.of(0).sub(step)),
        () => narrow(position, step),
      ),
  );
}

export function lineReader(
  spec: OperandSpec,
  p: HostParamsOf<OperandParams>,
  batch: HostInt,
  lanes: number,
): LineReader {
  const base = p.data.at(p.offset.add(dot(unravel(batch, p.batch.sizes), p.batch.strides)));
  const moveOf = (side: Side, coordinates: readonly HostInt[], window: number): HostInt => {
    const axis = spec[side].windows.indexOf(window);
    return axis < 0 ? HostInt.of(0) : coordinates[axis].mul(p[side].steps[axis] ?? 0);
  };

  return (along, fixed, first, count, to) => {
    const across = along === "depth" ? "outer" : "depth";
    const place = unravel(fixed, p[across].sizes);
    const start = base.at(dot(place, p[across].strides));
    const origins = p.windows.map((window, i) => window.start.add(moveOf(across, place, i)));
    const last = spec[along].windows.length - 1;
    const stride = p[along].strides[last];
    const ahead = along === "outer" ? p.depth.strides.at(-1)?.mul(LINES_AHEAD) : undefined;
    const copy = (destination: HostPointer, source: HostPointer, length: HostInt): void =>
      spec[along].isContiguous
        ? copyContiguous(destination, source, length, lanes, ahead)
        : copyStrided(destination, source, length, stride);

    forEachRun(p[along], first, count, ({ coordinates, done, length }) => {
      const source = start.at(dot(coordinates, p[along].strides));
      const destination = to.at(done);
      if (spec.windows === 0) {
        copy(destination, source, length);
        return;
      }
      const low = new IntVariable(0);
      const high = new IntVariable(length);
      for (const [i, { size }] of p.windows.entries()) {
        const position = origins[i].add(moveOf(along, coordinates, i));
        const step = p[along].steps[last];
        if (step && spec[along].windows[last] === i) clip(low, high, position, step, size);
        else when(position.min(size.sub(1).sub(position)).lt(0), () => high.set(0));
      }
      low.set(low.min(high));
      // In ascending order, so that each part overwrites what the one before wrote past its end.
      const clear = (from: HostInt | number, end: HostInt): void =>
        void loop({ from, to: end, step: lanes }, (index) => destination.at(index).store(HostVector.of(0)));
      clear(0, low);
      when(low.lt(high), () => copy(destination.at(low), source.at(low.mul(stride)), high.sub(low)));
      clear(high, length);
    });
  };
}
