import * as host from "../../compiler/host/index.js";
import { memoize } from "../../core/collections.js";
import { type DType, precisionOf } from "../../core/dtypes.js";
import { type Spacing, spacingOf, strideParams } from "../../engines/axes.js";
import { offsetOf } from "../../engines/gpu.js";
import { lineAt, narrowTarget } from "../../engines/host.js";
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

function paramsOf(dtype: DType) {
  const rows = output(elementType(dtype));
  return { ends: input(i32), endStride: i64, groups: u32, rows, strides: strideParams(2), m: u32, n: u32 };
}

const gpuKernel = memoize((dtype: DType, isChecked: boolean) => {
  const params = { ...paramsOf(dtype), flags: isChecked ? [FLAG_PARAMS, FLAG_PARAMS] : undefined };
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

const hostKernel = memoize((dtype: DType, spacing: Spacing, target: host.HostTarget) =>
  host.hostKernel({ name: "clearUngrouped", target, precision: precisionOf(dtype), params: paramsOf(dtype) }, (p) => {
    const last = new host.IntVariable(0);
    host.loop(p.groups, (group) => last.set(last.max(p.ends.at(group.mul(p.endStride)).loadInt())));
    host.loop({ from: last, to: p.m }, (row) => {
      const line = lineAt(p.rows.at(row.mul(p.strides[0])), spacing, p.strides[1]);
      host.sweep(p.n, (index, count) => line.store(index, host.HostVector.of(0), count));
    });
  }),
);

/**
 * Zeroes the rows past the last group, which a grouped product leaves alone. On a GPU it raises the two `flags` for an
 * end that lies outside the rows, and for one that goes backwards.
 */
export function planClearing(planner: Planner, rows: View, ends: View, flags?: FlagArguments[]): void {
  const { hardware } = planner;
  const [m, n] = rows.shape;
  if (rows.count === 0) return;
  const args = { ends, endStride: ends.strides[0], groups: ends.count, rows, strides: rows.strides, m, n };
  const blocks = Math.min(m, 4 * hardware.target.multiprocessors);
  if (hardware.host)
    planner.launchHost(hostKernel(rows.dtype, spacingOf(rows.strides[1]), narrowTarget(hardware)), 1, args);
  else planner.launch(gpuKernel(rows.dtype, flags !== undefined), blocks, { ...args, flags });
}
