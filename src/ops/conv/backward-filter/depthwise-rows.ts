// The inner loops of the host's depthwise filter gradient, which multiply one row of pixels.

import {
  firstLanes,
  type HostInt,
  HostPointer,
  type HostVector,
  IntVariable,
  loop,
  type VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { sizeOf } from "../../../core/dtypes.js";

/** Evenly spaced elements. */
export interface Walk {
  readonly start: HostPointer;
  readonly step: HostInt;
}

/** One tap's view of a row. */
export interface Tap {
  /** The cell that the tap would read for the row's first pixel. */
  readonly x: HostPointer;
  /** The pixels for which its cell is inside the input. */
  readonly from: HostInt;
  readonly to: HostInt;
  readonly sums: readonly VectorVariable[];
}

/** Each of a tap's sums is a vector of filters. Neighbouring taps share their loads of the gradient where they can. */
export function addAlongFilters(taps: readonly Tap[], xStep: HostInt, gradient: Walk, lanes: number): void {
  const { dtype } = gradient.start;
  const add = (some: readonly Tap[], from: HostInt, to: HostInt): void =>
    when(from.lt(to), () => {
      const walks = [gradient, ...some.map(({ x }) => ({ start: x, step: xStep }))];
      const addresses = walks.map(({ start, step }) => new IntVariable(start.at(from.mul(step)).address));
      const [gradientBytes, xBytes] = [gradient.step, xStep].map((step) => step.mul(sizeOf(dtype)));
      const [gradients, ...cells] = addresses.map((address) => HostPointer.from(dtype, address));
      loop({ from, to }, () => {
        for (const vector of some[0].sums.keys()) {
          const factor = gradients.at(vector * lanes).load();
          for (const [i, { sums }] of some.entries()) {
            const cell = cells[i].at(vector * lanes).load();
            sums[vector].set(cell.fma(factor, sums[vector]));
          }
        }
        for (const [i, address] of addresses.entries()) address.set(address.add(i === 0 ? gradientBytes : xBytes));
      });
    });
  const from = taps.map((tap) => tap.from).reduce((a, b) => a.max(b));
  const to = taps.map((tap) => tap.to).reduce((a, b) => a.min(b));
  add(taps, from, to);
  if (taps.length === 1) return;
  for (const tap of taps) {
    add([tap], tap.from, tap.to.min(from));
    add([tap], from.max(to), tap.to);
  }
}

/** A tap has two accumulators: one for whole vectors of pixels, and one for the ragged ends of rows. */
export function addAlongPixels(tap: Tap, xStep: HostInt, gradient: Walk, lanes: number, isContiguous: boolean): void {
  const [sum, tail] = tap.sums;
  const load = (index: HostInt, count?: HostInt): HostVector[] =>
    [{ start: tap.x, step: xStep }, gradient].map(({ start, step }) =>
      isContiguous ? start.at(index).load({ count }) : start.at(index.mul(step)).load({ count, stride: step }),
    );
  const done = loop({ from: tap.from, to: tap.to.sub(lanes - 1), step: lanes }, (index) => {
    const [cell, factor] = load(index);
    sum.set(cell.fma(factor, sum));
  });
  const left = tap.to.sub(done);
  const addPartial = (): void => {
    const [cell, factor] = load(done, left);
    tail.set(firstLanes(left).select(cell.fma(factor, tail), tail));
  };
  // A whole vector that ends with the row is quicker to load than part of one.
  const addOverlapping = (): void => {
    const [cell, factor] = load(tap.to.sub(lanes));
    tail.set(firstLanes(done.add(lanes).sub(tap.to)).select(tail, cell.fma(factor, tail)));
  };
  when(done.lt(tap.to), () => (isContiguous ? when(done.eq(tap.from), addPartial, addOverlapping) : addPartial()));
}
