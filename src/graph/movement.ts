// An optimised graph chooses its own strides, so these operations decide late whether they are a view or a copy.

import type { DType } from "../core/dtypes.js";
import { product } from "../core/integers.js";
import { isDense, type Layout, reshapeStrides, type Shape } from "../core/shapes.js";
import { copy } from "../ops/elementwise/copy.js";
import type { Operator } from "../runtime/operator/define.js";
import type { Operation } from "../runtime/operator/dispatch.js";
import { EXPAND, PERMUTE, RESHAPE, SLICE } from "../runtime/operator/views.js";
import type { Tensor } from "../runtime/tensor.js";

/** The operations that a schedule runs, to record the calls that they make. */
export const MOVEMENTS = new WeakSet<Operation>();

/** No trace holds one, so it has no need of `effects`. It only calls other operations. */
function defineMovement<A extends unknown[]>(name: string, move: (x: Tensor, ...args: A) => Tensor): Operation {
  const operation: Operation = {
    name,
    run: (args) => move(...(args as [Tensor, ...A])),
    effects() {
      throw new RangeError(`${name} cannot be traced`);
    },
  };
  MOVEMENTS.add(operation);
  return operation;
}

/** `reshape(x, shape)`, through a copy if no view can show it. One size may be −1. */
export const RESHAPE_OR_COPY = defineMovement("reshape", (x, shape: Shape) => {
  const sizes = shape.map((size) => (size === -1 ? product(x.shape) / -product(shape) : size));
  if (reshapeStrides(x, sizes)) return x.reshape(sizes);
  const dense = copy(x, { layout: "contiguous" });
  const result = dense.reshape(sizes);
  dense.dispose();
  return result;
});

/** `relayout(x, layout)`: `x`, dense in that layout. */
export const RELAYOUT = defineMovement("relayout", (x, layout: Layout) =>
  isDense(x, layout) ? x.viewAt(x) : copy(x, { layout }),
);

/** A copy of `x` in new memory. The strides are those of some dense tensor. */
export function copyWithStrides(x: Tensor, strides: readonly number[]): Tensor {
  const { device, dtype, shape } = x;
  const memory = device.empty({ shape: [product(shape)], dtype });
  const out = memory.viewAt({ shape, strides, offset: 0 });
  memory.dispose();
  return copy(x, { out });
}

/**
 * `restore(x, strides, isResult)` marks where a value's memory can be seen: by the caller, or by a node that is left as
 * it was traced. It gives `x` the strides of the trace, and a result memory of its own. A schedule copies only if it must.
 */
export const RESTORE = defineMovement("restore", (x, strides: readonly number[], _isResult: boolean) =>
  copyWithStrides(x, strides),
);

export const VIEWS: ReadonlySet<Operation> = new Set([PERMUTE, SLICE, RESHAPE, EXPAND]);

/**
 * A call of `operator` whose result has its axes in memory in the order given, outermost first. Its arguments are the
 * operator's, options last, and then the result's dtype and shape.
 */
export function writingInOrder(operator: Operator, order: readonly number[]): Operation {
  return defineMovement(operator.name, (x, ...rest: unknown[]) => {
    const { dtype, shape } = rest.pop() as { dtype: DType; shape: Shape };
    const options = rest.pop() as object;
    const memory = x.device.empty({ dtype, shape: order.map((axis) => shape[axis]) });
    const out = memory.permute(order.map((_, axis) => order.indexOf(axis)));
    memory.dispose();
    return operator.call(x, ...rest, { ...options, out }) as Tensor;
  });
}
