// The dataflow graph: what a function computes, as calls of operations on values. It holds no plans and no kernels.
import type { DType } from "../core/dtypes.js";
import type { Device } from "../runtime/device.js";
import type { Operation } from "../runtime/operator/dispatch.js";
import type { Tensor } from "../runtime/tensor.js";

/**
 * A number, or the contents of a new tensor, that differs between the traces that one optimised graph serves. It may
 * stand for any value, zero and one included. Two leaves that are the same unknown are equal in every such trace.
 */
export class Unknown {
  constructor(readonly id: number) {}

  toString(): string {
    return `n${this.id}`;
  }
}

/** Stands for the strides that the value of this id has in the trace at hand. */
export class TracedStrides {
  constructor(readonly id: number) {}
}

export type Size = number | Unknown;

export interface Type {
  readonly dtype: DType;
  /** In a trace every size is a number. */
  readonly shape: readonly Size[];
}

/** A tensor of the graph: an input, a constant, or a result of one node. */
export class Value implements Type {
  readonly dtype: DType;
  readonly shape: readonly Size[];

  constructor(
    /** Its place in `Dataflow.values`. */
    readonly id: number,
    readonly device: Device,
    { dtype, shape }: Type,
    /** The first value that has the same memory, if this is not the first. A write to one is a write to both. */
    readonly base?: Value,
    /** As it was traced. An optimised graph chooses its own, so its values have none. */
    readonly strides?: readonly number[],
  ) {
    this.dtype = dtype;
    this.shape = shape;
  }

  get type(): string {
    return `${this.dtype}[${this.shape.join(", ")}]`;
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
  /** What the traced function was translating when it made the call, such as a node of a model. Only reports use it. */
  readonly origin?: object;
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
