// Act-order weights are stored with their columns sorted by group, so activations are put in that order too.

import * as host from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { ceilDiv, range } from "../../core/integers.js";
import { coalesce, jointAxes } from "../../core/shapes.js";
import { atLeastOneAxis, dot, sizeArguments, sizeParams, strideArguments, strideParams } from "../../engines/axes.js";
import { offsetOf, threadItem } from "../../engines/gpu.js";
import { forEachItem, launchItems, narrowTarget } from "../../engines/host.js";
import { between, checkRangeInKernel, FLAG_PARAMS, refuse } from "../../engines/range-check.js";
import { splitLarge } from "../../engines/split.js";
import { divisor, elementType, input, kernel, output, u32, unravel } from "../../kernel.js";
import type { Planner, View } from "../../runtime/operator/index.js";

const THREADS = 256;
type Direction = "gather" | "scatter";

function paramsOf(dtype: DType, axes: number) {
  return {
    to: output(elementType(dtype)),
    from: input(elementType(dtype)),
    order: input(u32),
    /** Of those three tensors, along the axes of the rows and then the columns. */
    strides: range(3).map(() => strideParams(axes + 1)),
    sizes: sizeParams(axes),
    length: u32,
    items: u32,
  };
}

const gpuKernel = memoize((direction: Direction, dtype: DType, axes: number) => {
  const params = { ...paramsOf(dtype, axes), columns: divisor, flag: FLAG_PARAMS };
  return kernel({ name: `${direction}Columns`, threads: THREADS, params }, (p) => {
    const item = threadItem(THREADS, p.items);
    const [row, column] = unravel(item, [p.columns]);
    const coordinates = unravel(row, p.sizes);
    const named = p.order.load(offsetOf([...coordinates, column], p.strides[2]));
    refuse(p.flag, named.ge(p.length), named);
    const place = named.min(p.length.sub(1));
    const columns = direction === "gather" ? [column, place] : [place, column];
    const [to, from] = columns.map((index, i) => offsetOf([...coordinates, index], p.strides[i]));
    p.to.store(to, p.from.load(from));
  });
});

const hostKernel = memoize((direction: Direction, dtype: DType, axes: number, target: host.HostTarget) => {
  const params = { ...paramsOf(dtype, axes), perChunk: u32 };
  return host.hostKernel({ name: `${direction}Columns`, target, precision: "f32", params }, (p, chunk) =>
    forEachItem(chunk, p, (row) => {
      const start = [...host.unravel(row, p.sizes), host.HostInt.of(0)];
      const rows = [p.to, p.from, p.order].map((data, i) => data.at(dot(start, p.strides[i])));
      const at = (tensor: number, column: host.HostInt) => rows[tensor].at(column.mul(lastOf(p.strides[tensor])));
      const last = p.length.sub(1);
      host.loop(p.length, (column) => {
        // A captured graph runs on after a value is refused, so the place must stay in bounds.
        const place = at(2, column).loadInt().max(0).min(last);
        if (direction === "gather") at(0, column).copyFrom(at(1, place));
        else at(0, place).copyFrom(at(1, column));
      });
    }),
  );
});

/** `to[..., j] = from[..., order[..., j]]`, or the reverse. `order` broadcasts to the other two. */
export function planReorder(planner: Planner, direction: Direction, to: View, from: View, order: View): void {
  const { hardware } = planner;
  const length = lastOf(to.shape);
  const flag = checkRangeInKernel(planner, between("order", order, 0, length - 1, "a column"), to);
  if (to.count === 0) return;
  for (const views of splitLarge([to, from, order.broadcast("order", to.shape)], range(to.rank - 1))) {
    const { shape, count } = views[0];
    const axes = atLeastOneAxis(coalesce(jointAxes(shape, views).slice(0, -1)), views.length);
    const strides = views.map((view, i) => [...strideArguments(axes, i), lastOf(view.strides)]);
    const args = { to: views[0], from: views[1], order: views[2], strides, sizes: sizeArguments(axes), length };
    if (hardware.host) {
      const chosen = hostKernel(direction, to.dtype, axes.length, narrowTarget(hardware));
      launchItems(planner, chosen, 4 * length, { ...args, items: count / length });
    } else {
      const chosen = gpuKernel(direction, to.dtype, axes.length);
      planner.launch(chosen, ceilDiv(count, THREADS), { ...args, columns: length, flag, items: count });
    }
  }
}
