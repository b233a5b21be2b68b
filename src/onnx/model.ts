// A model once its file has been read and checked: plain data, with no trace of protobuf.
import type { Shape } from "../core/shapes.js";
import type { ElementType } from "./element-types.js";

export interface StoredTensor {
  readonly type: ElementType;
  readonly shape: Shape;
  /** The elements as `dtypeOf(type)` stores them, in row-major order. They need not be aligned. */
  readonly bytes: Uint8Array;
}

/** A tensor whose elements lie in another file. */
export interface ExternalTensor {
  readonly type: ElementType;
  readonly shape: Shape;
  /** The path that the model gives, which nothing has checked yet. */
  readonly location: string;
  readonly offset: number;
}

export type Initializer = StoredTensor | ExternalTensor;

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
  /** Each comes after those that make its inputs. */
  readonly nodes: readonly OnnxNode[];
}

/** Its functions are inlined, and no two values share a name, even in different subgraphs. */
export interface OnnxModel {
  readonly graph: OnnxGraph;
  /** What callers know the graph's outputs by. Its inputs keep their names. */
  readonly outputNames: readonly string[];
  /** The initializers and `Constant` nodes of every graph. Only these point into the bytes of the file. */
  readonly constants: ReadonlyMap<string, Initializer>;
  /** What the file has that could not be read, each as a sentence. A model with any cannot run. */
  readonly unsupported: ReadonlySet<string>;
}
