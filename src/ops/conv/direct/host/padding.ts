// The host's direct kernels skip taps in the padding. Such taps add zero, unless a weight is NaN or infinite.

import {
  HostInt,
  type HostPointer,
  type HostVector,
  IntVariable,
  loop,
  unravel,
  VectorVariable,
  when,
} from "../../../../compiler/host/index.js";
import { marginOf } from "../../loops.js";
import { firstTapAt } from "./band.js";
import type { HostParams } from "./spec.js";

/** Zero if all the weights are finite. */
export function countNonFinite(p: HostParams): HostInt {
  const count = new IntVariable(0);
  loop(p.packedRows, (row) => count.set(count.add(p.nonFinite.at(row).loadInt())));
  return count;
}

/** What the padding of the first axes adds to the output at their `coordinates`, for a vector of filters: 0 or NaN. */
export function paddingSum(p: HostParams, weights: HostPointer, coordinates: readonly HostInt[]): HostVector {
  const sum = new VectorVariable(0);
  loop(p.packedRows, (row) => {
    const [, ...tap] = unravel(
      row,
      p.axes.map(({ taps }) => taps),
    );
    const margin = coordinates.reduce((least, coordinate, i) => {
      const position = firstTapAt(p.axes[i], coordinate).add(tap[i].mul(p.axes[i].dilation));
      return least.min(marginOf(position, p.axes[i].input));
    }, HostInt.of(0));
    when(margin.lt(0), () => sum.set(weights.at(row.mul(p.pitch)).load().fma(0, sum)));
  });
  return sum;
}
