// The dataflow graph: what a function computes, as calls of operations on values. It holds no plans and no kernels.
import type { DType } from "../core/dtypes.js";
import { type Shape, showShape } from "../core/shapes.js";
import type { Device } from "../runtime/device.js";
import type { Operation } from "../runtime/operator/dispatch.js";
import type { Tensor } from "../runtime/tensor.js";

/** A tensor of the graph: an input, a constant, or a result of one node. */
export class Value {
  readonly device: Device;
  readonly dtype: DType;
  readonly shape: Shape;
  readonly strides: readonly number[];

  constructor(
    /** Its place in `Dataflow.values`. */
    readonly id: number,
    { device, dtype, shape, strides }: Tensor,
    /** The first value that has the same memory, if this is not the first. A write to one is a write to both. */
    readonly base: Value | undefined,
  ) {
    this.device = device;
    this.dtype = dtype;
    this.shape = shape;
    this.strides = strides;
  }

  get type(): string {
    return `${this.dtype}${showShape(this.shape)}`;
  }
}

export interface Node {
  readonly operation: Operation;
  /** The call's arguments, with values in place of tensors. */
  readonly args: readonly unknown[];
  /** The values among `args`. */
  readonly inputs: readonly Value[];
  /** The inputs that it writes to, such as `out`. Nodes that use the same memory must keep their order around it. */
  readonly written: readonly Value[];
  /** The values that it makes, each with its place among the leaves of what the call returns. */
  readonly outputs: readonly { readonly value: Value; readonly leaf: number }[];
}

export interface Dataflow {
  readonly values: readonly Value[];
  /** The function's arguments, with values in place of tensors. */
  readonly parameters: readonly unknown[];
  /** The tensors that the function closed over. The graph borrows them. */
  readonly constants: ReadonlyMap<Value, Tensor>;
  /** In the order of their calls, so each comes after those that make its inputs. */
  readonly nodes: readonly Node[];
  /** What the function returned, with values in place of tensors. */
  readonly result: unknown;
}
