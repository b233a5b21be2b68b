// One node with its inputs: all that the translation of an ONNX operator sees.
import type { Values } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
import type { Shape } from "../core/shapes.js";
import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { Attributes } from "./attributes.js";
import type { ElementType } from "./element-types.js";
import type { Interpreter } from "./interpreter.js";
import type { OnnxNode } from "./model.js";
import { type HostValues, Operand, ValuesNeeded } from "./operand.js";

/** A tensor stands for an operand whose type is its dtype. */
export type Output = Tensor | Operand;
/** A list has a gap for each output that the node does not ask for. */
export type Outputs = Output | readonly (Output | undefined)[];

export interface Translation {
  /** The attributes that it understands. A node with any other is refused, so that none is ever dropped. */
  readonly attributes?: readonly string[];
  /** Whether its inputs may have the types that a wider dtype holds, such as `i16`. Otherwise they are refused. */
  readonly takesWidened?: boolean;
  /** Refuses, as the model is loaded, attributes whose values are not supported. */
  check?(node: Attributes): void;
  /**
   * Calls operators, inside a trace. It runs again for each new shape of the model's inputs, so it must be quick.
   * Work on constants costs nothing in a run, since the graph folds it. It must not write to a tensor that it is given.
   */
  lower?(call: Call): Outputs;
  /**
   * For results whose shape depends on data, and for what else a trace cannot hold. It runs between two segments, on
   * tensors that can be read. With both, this one serves where `lower` needs values that it made itself.
   * It owns, and must dispose, every tensor that it makes and does not return.
   */
  run?(call: Call, signal?: AbortSignal): Promise<Outputs>;
}

export type Translations = Readonly<Record<string, Translation>>;

export class Call extends Attributes {
  constructor(
    node: OnnxNode,
    /** Undefined where the node leaves one out. */
    readonly inputs: readonly (Operand | undefined)[],
    /** The values in scope, for subgraphs. */
    readonly scope: ReadonlyMap<string, Operand>,
    private readonly interpreter: Interpreter,
  ) {
    super(node);
  }

  get device(): Device {
    return this.interpreter.store.device;
  }

  input(index: number): Operand {
    return this.inputs[index] ?? fail("INVALID_FILE", `input ${index} is missing`);
  }

  tensor(index: number): Tensor {
    return this.input(index).tensor;
  }

  optionalTensor(index: number): Tensor | undefined {
    return this.inputs[index]?.tensor;
  }

  /**
   * An input's elements on the host, for sizes, axes and the like. If the device computes them, the segment ends before
   * this node, and each new content traces the next one again. So this is not for data.
   */
  values(index: number): HostValues {
    const operand = this.input(index);
    if (operand.values) return operand.values;
    if (operand.isConstant) return this.interpreter.store.valuesOf(operand);
    throw new ValuesNeeded(operand);
  }

  /** The same as numbers. An i64 past 2⁵³ is rounded. */
  numbers(index: number): number[] {
    const values = this.values(index);
    const numbers = new Array<number>(values.length);
    for (let i = 0; i < values.length; i++) numbers[i] = Number(values[i]);
    return numbers;
  }

  /** The only element of an input, on the host. */
  number(index: number): number {
    const { count } = this.input(index);
    if (count !== 1) fail("INVALID_SHAPE", `input ${index} must have one element, got ${count}`);
    return Number(this.values(index)[0]);
  }

  /** Whether the node asks for an output. */
  wants(output: number): boolean {
    return Boolean(this.node.outputs[output]);
  }

  onHost(type: ElementType, shape: Shape, values: Values): Operand {
    return Operand.onHost(this.device, type, shape, values);
  }

  /**
   * What `make` gave the first time that this node asked. `make` runs outside the trace, and may read the model's
   * constants and make tensors, which live as long as the session. It must depend on nothing but constants.
   */
  once<T>(make: () => T): T {
    return this.interpreter.store.once(this.node, make);
  }

  /** The same node with other inputs. It is for a translation that builds on another. */
  withInputs(inputs: readonly (Operand | undefined)[]): Call {
    return new Call(this.node, inputs, this.scope, this.interpreter);
  }

  subgraph(attribute: string): Interpreter {
    return this.interpreter.subgraph(this.graph(attribute));
  }
}
