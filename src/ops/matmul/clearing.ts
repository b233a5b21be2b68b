import { memoize } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { strideParams } from "../../engines/axes.js";
import { offsetOf } from "../../engines/gpu.js";
import { FLAG_PARAMS, type FlagArguments, refuse } from "../../engines/range-check.js";
import {
  block,
  elementType,
  grid,
  i32,
  i64,
  input,
  kernel,
  loop,
  output,
  thread,
  u32,
  variable,
} from "../../kernel.js";
import type { Planner, View } from "../../runtime/operator/index.js";

const THREADS = 256;

const clearKernel = memoize((dtype: DType, isChecked: boolean) => {
  const params = {
    ends: input(i32),
    endStride: i64,
    groups: u32,
    rows: output(elementType(dtype)),
    strides: strideParams(2),
    m: u32,
    n: u32,
    flags: isChecked ? [FLAG_PARAMS, FLAG_PARAMS] : undefined,
  };
  return kernel({ name: "clearUngrouped", threads: THREADS, params }, (p) => {
    const last = variable(i32.of(0));
    loop(p.groups, (group) => {
      const end = p.ends.load(offsetOf([group], [p.endStride]));
      if (p.flags) {
        refuse(p.flags[0], end.to(u32).gt(p.m), end);
        refuse(p.flags[1], end.lt(last.get()), end);
      }
      last.update((before) => before.max(end));
    });
    loop({ from: last.get().to(u32).add(block.x), to: p.m, step: grid.x }, (row) =>
      loop({ from: thread.x, to: p.n, step: THREADS }, (column) => p.rows.store(offsetOf([row, column], p.strides), 0)),
    );
  });
});

/** Zeroes the rows past the last group, which a grouped product leaves alone. */
export function planClearing(planner: Planner, rows: View, ends: View, flags?: FlagArguments[]): void {
  const { host, target } = planner.hardware;
  const [m, n] = rows.shape;
  const blocks = rows.count === 0 ? 0 : Math.min(m, host ? 1 : 4 * target.multiprocessors);
  const args = { ends, endStride: ends.strides[0], groups: ends.count, rows, strides: rows.strides, m, n };
  planner.launch(clearKernel(rows.dtype, flags !== undefined), blocks, { ...args, flags });
}
