// A model once its file has been read and checked: plain data, with no trace of protobuf.
import type { Shape } from "../core/shapes.js";
import type { ElementType } from "./element-types.js";

export interface StoredTensor {
  readonly type: ElementType;
  readonly shape: Shape;
  /** The elements as `dtypeOf(type)` stores them, in row-major order. They need not be aligned. */
  readonly bytes: Uint8Array;
}

export interface ValueInfo {
  readonly name: string;
  readonly type?: ElementType;
  /** A string names a dynamic axis, and is empty if the file gives no name. Absent if the rank is not known. */
  readonly shape?: readonly (number | string)[];
}

/** Integers are numbers, so those past 2⁵³ are rounded. Such values only ever mean "to the end". */
export type Attribute = number | string | readonly number[] | readonly string[] | StoredTensor | OnnxGraph;

export interface OnnxNode {
  readonly name: string;
  /** `"Conv"` in the default domain, and `"com.microsoft.Attention"` in another. */
  readonly operator: string;
  /** The version of the operator's domain that the model imports. */
  readonly opset: number;
  /** An input or output that is left out has an empty name. */
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly attributes: ReadonlyMap<string, Attribute>;
}

export interface OnnxGraph {
  readonly inputs: readonly ValueInfo[];
  readonly outputs: readonly ValueInfo[];
  /** The initializers, and the values of `Constant` nodes. */
  readonly constants: ReadonlyMap<string, StoredTensor>;
  /** Each comes after those that make its inputs. */
  readonly nodes: readonly OnnxNode[];
}

export interface OnnxModel {
  readonly graph: OnnxGraph;
}
