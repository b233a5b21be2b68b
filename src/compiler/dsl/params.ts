// A parameter schema gives the types inside the kernel, the types of a launch's arguments, and their layout in bytes.

import { mapValues } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import type { Strided } from "../../core/shapes.js";
import { TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, type TensorMapLayout } from "../../core/tensor-map.js";
import { named, packVariables, type Variable } from "../ptx/model.js";
import { Divisor } from "./divisor.js";
import { type Int, type U64, u32, u64 } from "./int.js";
import { ConstPointer, Pointer } from "./pointer.js";
import { checkCall } from "./signature.js";
import { checkStorable, compute, TYPE, type Type, type Value } from "./value.js";

export class PointerParam<V extends Value = Value, Writable extends boolean = boolean> {
  /** @internal */
  constructor(
    readonly type: Type<V>,
    readonly writable: Writable,
  ) {}
}

export type MappedTensor = Strided & { readonly dtype: DType };

/** A tensor that is passed as a tensor map. The kernel receives `Loaded`; a launch passes `Extra` beside the tensor. */
export abstract class MapParam<Loaded = unknown, Extra = unknown> {
  abstract readonly pointer: PointerParam;
  /** Never set. It only carries the two type parameters. */
  declare readonly types?: { readonly loaded: Loaded; readonly extra: Extra };
  /** @internal */
  abstract at(descriptor: U64): Loaded;
  /** @internal */
  abstract layoutOf(name: string, tensor: MappedTensor, extra?: unknown): TensorMapLayout;
}

export class DivisorParam {
  readonly isDivisor = true;
}

/** A pointer to global memory that the kernel only reads. */
export function input<V extends Value>(type: Type<V>): PointerParam<V, false> {
  checkCall("input", arguments, { type: TYPE });
  return new PointerParam(checkStorable(type), false);
}

/** A pointer to global memory that the kernel writes, and may read. */
export function output<V extends Value>(type: Type<V>): PointerParam<V, true> {
  checkCall("output", arguments, { type: TYPE });
  return new PointerParam(checkStorable(type), true);
}

/** A positive u32 that the kernel can divide by cheaply. */
export const divisor: DivisorParam = new DivisorParam();

export type Leaf = Type | PointerParam | DivisorParam | MapParam;
/** Parameters nest in arrays and objects. One that is `undefined` is left out. */
export type Param = Leaf | undefined | readonly Param[] | Schema;
export type Schema = { readonly [name: string]: Param };

/** What the kernel's body receives. */
export type ParamsOf<P> =
  P extends Type<infer V>
    ? V
    : P extends PointerParam<infer V, infer Writable>
      ? Writable extends true
        ? Pointer<V, "global">
        : ConstPointer<V, "global">
      : P extends DivisorParam
        ? Divisor
        : P extends MapParam<infer Loaded>
          ? Loaded
          : { readonly [K in keyof P]: ParamsOf<P[K]> };

/** What a launch passes, with `Memory` for each pointer. */
export type ArgumentsOf<P, Memory> =
  P extends Type<infer V>
    ? V extends Int<"i64" | "u64">
      ? number | bigint
      : number
    : P extends PointerParam
      ? Memory
      : P extends DivisorParam
        ? number
        : P extends MapParam<unknown, infer Extra>
          ? Extra extends undefined
            ? Memory
            : Extra & { readonly tensor: Memory }
          : P extends readonly (infer Item)[]
            ? readonly ArgumentsOf<Item, Memory>[]
            : { readonly [K in keyof P]: ArgumentsOf<P[K], Memory> };

export function isLeaf(param: unknown): param is Leaf {
  return (
    param instanceof PointerParam ||
    param instanceof DivisorParam ||
    param instanceof MapParam ||
    typeof (param as Type)?.wrap === "function"
  );
}

/** A schema with each leaf replaced. Leaves are visited in the order of the kernel's parameters. */
function mapLeaves(
  param: Param,
  path: readonly string[],
  map: (leaf: Leaf, path: readonly string[]) => unknown,
): unknown {
  if (param === undefined) return undefined;
  if (isLeaf(param)) return map(param, path);
  if (Array.isArray(param)) return param.map((item, i) => mapLeaves(item, [...path, String(i)], map));
  if (isPlainObject(param)) return mapValues(param, (item, key) => mapLeaves(item, [...path, key], map));
  const name = ["params", ...path].join(".");
  return fail(
    "INVALID_ARGUMENT",
    `${name} must be a type, input(type), output(type), a tensor map or divisor, got ${show(param)}`,
  );
}

/** One leaf of a schema, and where its bytes go. */
export interface Field {
  readonly path: readonly string[];
  readonly leaf: Leaf;
  readonly offset: number;
}

export class ParamLayout {
  readonly variables: Variable[] = [];
  readonly fields: readonly Field[];
  readonly bytes: number;

  constructor(readonly schema: Schema) {
    const leaves: Omit<Field, "offset">[] = [];
    mapLeaves(schema, [], (leaf, path) => {
      leaves.push({ leaf, path });
      this.variables.push(this.declare(leaf, path));
    });
    const { offsets, bytes } = packVariables(this.variables);
    this.fields = leaves.map((field, i) => ({ ...field, offset: offsets[i] }));
    this.bytes = bytes;
  }

  /** The schema, with each leaf replaced. */
  map(replace: (field: Field, variable: Variable) => unknown): unknown {
    let index = 0;
    return mapLeaves(this.schema, [], () => replace(this.fields[index], this.variables[index++]));
  }

  /** Emits the loads of all parameters. Those that the kernel does not use are dropped later. */
  load(): unknown {
    return this.map(({ leaf }, { name, type: stored }) => {
      const read = <V extends Value>(type: Type<V>, offset = 0): V =>
        compute(type, `ld.param.${stored}`, { kind: "address", base: named(name), offset });
      if (leaf instanceof DivisorParam) return new Divisor(read(u32), read(u32, 4), read(u32, 8));
      if (leaf instanceof MapParam)
        return leaf.at(compute(u64, "cvta.param.u64", compute(u64, "mov.b64", named(name))));
      if (!(leaf instanceof PointerParam)) return read(leaf);
      const address = compute(u64, "cvta.to.global.u64", read(u64));
      return new (leaf.writable ? Pointer : ConstPointer)(leaf.type, "global", address);
    });
  }

  private declare(leaf: Leaf, path: readonly string[]): Variable {
    let name = `param_${path.join("_").replace(/\W/g, "_")}`;
    while (this.variables.some((variable) => variable.name === name)) name += "_";
    if (leaf instanceof DivisorParam) return { name, space: "param", type: "u32", align: 4, count: 3 };
    if (leaf instanceof MapParam)
      return { name, space: "param", type: "b8", align: TENSOR_MAP_ALIGNMENT, count: TENSOR_MAP_BYTES };
    const { kind, bits } = leaf instanceof PointerParam ? u64 : leaf;
    if (kind === "predicate") fail("INVALID_ARGUMENT", `params.${path.join(".")} cannot be a pred; pass a u32`);
    const letter = kind === "signed" ? "s" : kind === "float" && bits >= 32 ? "f" : "u";
    return { name, space: "param", type: letter + bits, align: bits / 8 };
  }
}
