// The messages of onnx.proto, with only the fields that running a model needs.
import type { PbfReader } from "pbf";

/** A bigint only where a number would round it. */
export type Integer = number | bigint;

export interface ModelProto {
  readonly graph?: GraphProto;
  readonly opsets?: readonly OpsetProto[];
  readonly functions?: readonly FunctionProto[];
}

export interface OpsetProto {
  readonly domain?: string;
  readonly version?: Integer;
}

export interface GraphProto {
  readonly nodes?: readonly NodeProto[];
  readonly initializers?: readonly TensorProto[];
  readonly sparseInitializers?: readonly SparseProto[];
  readonly inputs?: readonly ValueProto[];
  readonly outputs?: readonly ValueProto[];
}

/** What a node and the function that it calls have in common. */
export interface Signature {
  readonly operator?: string;
  readonly domain?: string;
  readonly overload?: string;
  readonly inputs?: readonly string[];
  readonly outputs?: readonly string[];
  /** Of a function, the defaults. */
  readonly attributes?: readonly AttributeProto[];
}

export interface NodeProto extends Signature {
  readonly name?: string;
}

export interface FunctionProto extends Signature {
  readonly nodes?: readonly NodeProto[];
  readonly opsets?: readonly OpsetProto[];
}

export interface AttributeProto {
  readonly name?: string;
  /** Inside a function, the attribute of the call that this one stands for. */
  readonly reference?: string;
  readonly type?: Integer;
  readonly float?: number;
  readonly int?: Integer;
  readonly string?: Uint8Array;
  readonly tensor?: TensorProto;
  readonly sparse?: SparseProto;
  readonly graph?: GraphProto;
  readonly floats?: readonly number[];
  readonly ints?: readonly Integer[];
  readonly strings?: readonly Uint8Array[];
}

export interface TensorProto {
  readonly name?: string;
  readonly dims?: readonly Integer[];
  readonly type?: Integer;
  readonly raw?: Uint8Array;
  /** Runs of little-endian floats, or of varints, still as the file has them. */
  readonly floats?: readonly PbfReader[];
  readonly doubles?: readonly PbfReader[];
  readonly varints?: readonly PbfReader[];
  readonly location?: Integer;
  readonly external?: readonly { readonly key?: string; readonly value?: string }[];
}

export interface SparseProto {
  readonly values?: TensorProto;
  readonly indices?: TensorProto;
  readonly dims?: readonly Integer[];
}

export interface ValueProto {
  readonly name?: string;
  readonly type?: {
    readonly tensor?: {
      readonly type?: Integer;
      readonly shape?: { readonly axes?: readonly { readonly size?: Integer; readonly name?: string }[] };
    };
  } & { readonly [kind in (typeof OTHER_KINDS)[number]]?: Uint8Array };
}

/** The kinds of value that are not tensors. */
export const OTHER_KINDS = ["sequence", "map", "optional value", "sparse tensor", "opaque value"] as const;

/** With the wire type of one item. */
export const SCALARS = { integer: 0, float: 5, string: 2, bytes: 2 } as const;

export type Field = readonly [
  name: string,
  /** A scalar, or a message of `SCHEMA`. For runs, the wire type of one item. */
  kind: string | number,
  repeats?: "list" | "runs",
];

/** Each message's fields, by number. */
export const SCHEMA: Readonly<Record<string, Readonly<Record<number, Field | undefined>>>> = {
  model: { 7: ["graph", "graph"], 8: ["opsets", "opset", "list"], 25: ["functions", "function", "list"] },
  opset: { 1: ["domain", "string"], 2: ["version", "integer"] },
  graph: {
    1: ["nodes", "node", "list"],
    5: ["initializers", "tensor", "list"],
    11: ["inputs", "value", "list"],
    12: ["outputs", "value", "list"],
    15: ["sparseInitializers", "sparse", "list"],
  },
  node: {
    1: ["inputs", "string", "list"],
    2: ["outputs", "string", "list"],
    3: ["name", "string"],
    4: ["operator", "string"],
    5: ["attributes", "attribute", "list"],
    7: ["domain", "string"],
    8: ["overload", "string"],
  },
  function: {
    1: ["operator", "string"],
    4: ["inputs", "string", "list"],
    5: ["outputs", "string", "list"],
    7: ["nodes", "node", "list"],
    9: ["opsets", "opset", "list"],
    10: ["domain", "string"],
    11: ["attributes", "attribute", "list"],
    13: ["overload", "string"],
  },
  attribute: {
    1: ["name", "string"],
    2: ["float", "float"],
    3: ["int", "integer"],
    4: ["string", "bytes"],
    5: ["tensor", "tensor"],
    6: ["graph", "graph"],
    7: ["floats", "float", "list"],
    8: ["ints", "integer", "list"],
    9: ["strings", "bytes", "list"],
    20: ["type", "integer"],
    21: ["reference", "string"],
    22: ["sparse", "sparse"],
  },
  tensor: {
    1: ["dims", "integer", "list"],
    2: ["type", "integer"],
    4: ["floats", 5, "runs"],
    5: ["varints", 0, "runs"],
    7: ["varints", 0, "runs"],
    8: ["name", "string"],
    9: ["raw", "bytes"],
    10: ["doubles", 1, "runs"],
    11: ["varints", 0, "runs"],
    13: ["external", "entry", "list"],
    14: ["location", "integer"],
  },
  entry: { 1: ["key", "string"], 2: ["value", "string"] },
  sparse: { 1: ["values", "tensor"], 2: ["indices", "tensor"], 3: ["dims", "integer", "list"] },
  value: { 1: ["name", "string"], 2: ["type", "type"] },
  type: {
    1: ["tensor", "tensorType"],
    4: ["sequence", "bytes"],
    5: ["map", "bytes"],
    7: ["opaque value", "bytes"],
    8: ["sparse tensor", "bytes"],
    9: ["optional value", "bytes"],
  },
  tensorType: { 1: ["type", "integer"], 2: ["shape", "shape"] },
  shape: { 1: ["axes", "axis", "list"] },
  axis: { 1: ["size", "integer"], 2: ["name", "string"] },
};
