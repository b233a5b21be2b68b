// Reads the leaves of a model: attributes, constants and declared types. It notes what it cannot hold and goes on, so
// that one refusal can list everything.
import { remember } from "../../core/collections.js";
import { encodeValues } from "../../core/dtypes.js";
import { blame, fail, show, WarpsmithError } from "../../core/errors.js";
import type { Attribute, ExternalTensor, Initializer, ValueInfo } from "../model.js";
import { Budget, checkLimit } from "./limits.js";
import { type AttributeProto, OTHER_KINDS, type SparseProto, type TensorProto, type ValueProto } from "./schema.js";
import { checkRank, readSparse, readTensor, typeOf } from "./tensors.js";

/** By the number of `AttributeProto.AttributeType`. */
const KINDS = { float: 1, int: 2, string: 3, tensor: 4, floats: 6, ints: 7, strings: 8, sparse: 11 } as const;

function textOf(bytes: Uint8Array = new Uint8Array()): string {
  checkLimit("bytes in a string", bytes.length);
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString();
}

/** The copy keeps the file from staying alive. */
const detach = (tensor: Initializer): Initializer =>
  "bytes" in tensor ? { ...tensor, bytes: new Uint8Array(tensor.bytes) } : tensor;

export class ValueReader {
  readonly unsupported = new Set<string>();
  private readonly sparseBytes = new Budget("bytes in sparse tensors, once they are dense");
  /** A function's values are read once, however often it is called. */
  private readonly constants = new Map<object, Initializer | undefined>();
  private readonly attributes = new Map<object, Attribute | ExternalTensor | undefined>();

  initializer(proto: TensorProto): Initializer | undefined {
    return remember(this.constants, proto, () => this.attempt("tensor", proto, () => readTensor(proto)));
  }

  sparseInitializer(proto: SparseProto): Initializer | undefined {
    const read = (): Initializer => readSparse(proto, this.sparseBytes);
    return remember(this.constants, proto, () => this.attempt("sparse tensor", proto.values ?? {}, read));
  }

  /** The value of a `Constant` node. Unlike an attribute's, its integers are exact. */
  constant(proto: AttributeProto): Initializer | undefined {
    const { type, float = 0, int = 0, floats = [], ints = [] } = proto;
    if (type === KINDS.tensor) return this.initializer(proto.tensor ?? {});
    if (type === KINDS.sparse) return this.sparseInitializer(proto.sparse ?? {});
    const values = { [KINDS.float]: [float], [KINDS.int]: [int], [KINDS.floats]: floats, [KINDS.ints]: ints }[
      Number(type)
    ];
    if (!values) {
      this.unsupported.add("Constant: only tensors and numbers are supported, and not strings");
      return undefined;
    }
    const dtype = type === KINDS.int || type === KINDS.ints ? "i64" : "f32";
    const shape = type === KINDS.int || type === KINDS.float ? [] : [values.length];
    return remember(this.constants, proto, () => ({ type: dtype, shape, bytes: encodeValues(values, dtype) }));
  }

  /** Any attribute but a graph. */
  attribute(proto: AttributeProto): Attribute | ExternalTensor | undefined {
    const read = (): Attribute | ExternalTensor => {
      switch (proto.type ?? 0) {
        case KINDS.float:
          return proto.float ?? 0;
        case KINDS.int:
          return Number(proto.int ?? 0);
        case KINDS.string:
          return textOf(proto.string);
        case KINDS.tensor:
          return detach(readTensor(proto.tensor));
        case KINDS.floats:
          return proto.floats ?? [];
        case KINDS.ints:
          return (proto.ints ?? []).map(Number);
        case KINDS.strings:
          return (proto.strings ?? []).map(textOf);
        case 0:
          return fail("INVALID_FILE", "it has no type");
        default:
          return fail("UNSUPPORTED", `the attribute ${show(proto.name)} has a type that is not supported`);
      }
    };
    return remember(this.attributes, proto, () => this.attempt("attribute", proto, read));
  }

  /** Sequences may pass in and out of a subgraph, but not of the model. */
  declaration(proto: ValueProto, isOfModel: boolean): Omit<ValueInfo, "name"> | undefined {
    return this.attempt("value", proto, () => {
      const kind = OTHER_KINDS.find((it) => proto.type?.[it]);
      if (kind && (isOfModel || kind !== "sequence"))
        fail("UNSUPPORTED", `${kind}s are not supported as inputs or outputs, such as ${show(proto.name)}`);
      const { type, shape } = proto.type?.tensor ?? {};
      checkRank(shape?.axes?.length ?? 0);
      // Some exporters write −1 for a dynamic axis.
      const sizes = (shape?.axes ?? []).map(({ size = -1, name = "" }) => (size < 0 ? name : Number(size)));
      return { type: type ? typeOf(type) : undefined, shape: shape && sizes };
    });
  }

  private attempt<T>(kind: string, { name = "" }: { name?: string }, read: () => T): T | undefined {
    try {
      return read();
    } catch (error) {
      if (!(error instanceof WarpsmithError) || error.code !== "UNSUPPORTED") blame(`the ${kind} ${show(name)}`, error);
      this.unsupported.add(error.message);
      return undefined;
    }
  }
}
