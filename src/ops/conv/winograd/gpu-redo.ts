// The slow path of the output transform on a GPU: the plain sum, for the outputs that came out NaN or infinite.

import { offsetOf } from "../../../engines/gpu.js";
import {
  allOf,
  type Float,
  i32,
  i64,
  loop,
  type ParamsOf,
  type U32,
  u32,
  unravel,
  Vec,
  variable,
  when,
} from "../../../kernel.js";
import { TAPS } from "./matrices.js";
import { COLUMN, type OperandParams } from "./stages.js";

/** `line` holds a few channels of neighbouring pixels, the first of which is at `place`. Finite sums keep their bits. */
export function redoSums(
  { x, filters, starts, rows, columns, channels }: ParamsOf<OperandParams>,
  [image, group, filter, top, left]: readonly U32[],
  line: readonly Vec<Float>[],
): Vec<Float>[] {
  const real = line[0].type;
  const isKept = (value: Float) => value.abs().lt(Infinity);
  const results = line.map(({ lanes }) => lanes.map(variable));
  when(allOf(line.flatMap(({ lanes }) => lanes.map(isKept))).not(), () => {
    const sums = line.map(({ lanes }) => lanes.map(() => variable(real.of(0))));
    loop(channels.mul(TAPS * TAPS), (term) => {
      const [channel, i, j] = unravel(term, [TAPS, TAPS]);
      const weights = line[0].lanes.map((_, lane) =>
        filters.data.load(offsetOf([filter.add(lane), group, channel, i, j], filters.strides)).to(real),
      );
      // As a u32 a negative position is huge, so one comparison covers both edges.
      const row = top.add(i).add(starts[0].to(u32));
      const cells = x.data.at(offsetOf([image, group, channel, row], x.strides));
      for (const [pixel, ofPixel] of sums.entries()) {
        const column = left.add(j).to(i32).add(starts[1]).add(pixel).to(u32);
        const mask = row.lt(rows).and(column.lt(columns));
        const value = cells.load(column.to(i64).mul(x.strides[COLUMN]), { mask }).to(real);
        for (const [lane, sum] of ofPixel.entries()) sum.update((it) => value.fma(weights[lane], it));
      }
    });
    for (const [pixel, ofPixel] of results.entries())
      for (const [lane, result] of ofPixel.entries())
        result.update((it) => isKept(it).select(it, sums[pixel][lane].get()));
  });
  return results.map((ofPixel) => Vec.of(ofPixel.map((result) => result.get())));
}
