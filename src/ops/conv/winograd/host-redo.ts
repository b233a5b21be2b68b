// The slow path of the output transform on the CPU: the plain sum, for the outputs that came out NaN or infinite.

import {
  firstLanes,
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  IntVariable,
  loop,
  loopWhile,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { dot } from "../../../engines/axes.js";
import { finiteLanes, someLane } from "../../../engines/host-finite.js";
import { marginOf } from "../loops.js";
import { TAPS } from "./matrices.js";
import type { OperandParams } from "./stages.js";

/** `pixel` is the first of `count` neighbouring channels of the output. Finite sums keep their bits. */
export function redoSums(
  { x, filters, starts, rows, columns, channels }: HostParamsOf<OperandParams>,
  [image, group, filter, top, left]: readonly HostInt[],
  sums: HostPointer,
  count: HostInt,
): void {
  const isKept = finiteLanes(sums.load());
  // A lane that is NaN is finished, so those that are not wanted start as NaN, and a NaN input ends the loop early.
  const sum = new VectorVariable(firstLanes(count).select(isKept.select(Number.NaN, 0), Number.NaN));
  const channel = new IntVariable(0);
  loopWhile(
    () => channel.lt(someLane(sum.eq(sum)).mul(channels)),
    () => {
      loop(TAPS, (i) =>
        loop(TAPS, (j) => {
          const row = top.add(starts[0]).add(i);
          const column = left.add(starts[1]).add(j);
          const margin = marginOf(row, rows).min(marginOf(column, columns));
          const weights = filters.data
            .at(dot([filter, group, channel, i, j], filters.strides))
            .load({ count, stride: filters.strides[0] });
          when(
            margin.lt(0),
            () => sum.set(weights.fma(0, sum)),
            () => sum.set(weights.fma(x.data.at(dot([image, group, channel, row, column], x.strides)).splat(), sum)),
          );
        }),
      );
      channel.set(channel.add(1));
    },
  );
  sums.store(isKept.select(sums.load(), sum));
}
