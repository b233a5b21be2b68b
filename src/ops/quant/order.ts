// Act-order weights are stored with their columns sorted by group, so activations are put in that order too.
import { memoize } from "../../core/collections.js";
import type { RealDType } from "../../core/dtypes.js";
import { ceilDiv, range } from "../../core/integers.js";
import { coalesce, jointAxes } from "../../core/shapes.js";
import { atLeastOneAxis, sizeArguments, sizeParams, strideArguments, strideParams } from "../../engines/axes.js";
import { offsetOf } from "../../engines/gpu.js";
import { between, checkRangeInKernel, FLAG_PARAMS, refuse } from "../../engines/range-check.js";
import { splitLarge } from "../../engines/split.js";
import { block, divisor, elementType, exit, i64, input, kernel, output, thread, u32, unravel } from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { planDecode } from "./schemes/plans.js";
import type { Stored } from "./schemes/request.js";

const THREADS = 256;
type Direction = "gather" | "scatter";

const reorderKernel = memoize((direction: Direction, dtype: RealDType, axes: number) => {
  const type = elementType(dtype);
  const params = {
    to: output(type),
    from: input(type),
    order: input(u32),
    orderStep: i64,
    strides: range(2).map(() => ({ rows: strideParams(axes), step: i64 })),
    sizes: sizeParams(axes),
    columns: divisor,
    length: u32,
    items: u32,
    flag: FLAG_PARAMS,
  };
  return kernel({ name: `${direction}Columns`, threads: THREADS, params }, (p) => {
    const item = block.x.mul(THREADS).add(thread.x);
    exit(item.ge(p.items));
    const [row, column] = unravel(item, [p.columns]);
    const named = p.order.load(p.orderStep.mul(column.to(i64)));
    refuse(p.flag, named.ge(p.length), named);
    const place = named.min(p.length.sub(1));
    const [to, from] = (direction === "gather" ? [column, place] : [place, column]).map((index, i) =>
      offsetOf([...unravel(row, p.sizes), index], [...p.strides[i].rows, p.strides[i].step]),
    );
    p.to.store(to, p.from.load(from));
  });
});

/** `to[..., j] = from[..., order[j]]`, or the reverse. */
export function planReorder(planner: Planner, direction: Direction, to: View, from: View, order: View): void {
  const flag = checkRangeInKernel(planner, between("order", order, 0, order.count - 1, "a column"), to);
  if (to.count === 0) return;
  for (const views of splitLarge([to, from], range(to.rank - 1))) {
    const axes = atLeastOneAxis(coalesce(jointAxes(views[0].shape, views).slice(0, -1)), views.length);
    planner.launch(reorderKernel(direction, to.dtype as RealDType, axes.length), ceilDiv(views[0].count, THREADS), {
      to: views[0],
      from: views[1],
      order,
      flag,
      orderStep: order.strides[0],
      strides: views.map((view, i) => ({ rows: strideArguments(axes, i), step: view.strides[view.rank - 1] })),
      sizes: sizeArguments(axes),
      columns: order.count,
      length: order.count,
      items: views[0].count,
    });
  }
}

/** Fills `result` with a quantized tensor's values, each in its own place. */
export function planValues(planner: Planner, stored: Stored, result: View): void {
  const decoded = stored.order ? planner.scratch({ shape: result.shape, dtype: result.dtype }) : result;
  planDecode(planner, stored, stored.codes, decoded);
  if (stored.order) planReorder(planner, "scatter", result, decoded, stored.order);
}
