import type { DType, Precision } from "../../core/dtypes.js";
import type { Float } from "../dsl/float.js";
import { DivisorParam, type Field, MapParam, ParamLayout, PointerParam, type Schema } from "../dsl/params.js";
import type { Type } from "../dsl/value.js";
import { Builder, build, builder } from "./builder.js";
import { HostInt } from "./int.js";
import { HostPointer } from "./pointer.js";
import { type Location, type Program, simplify } from "./program.js";
import type { HostTarget } from "./targets.js";
import type { HostVector } from "./vector.js";

/** What a host kernel's body receives. It takes the same schema as a GPU kernel, so the two share arguments. */
export type HostParamsOf<P> =
  P extends Type<infer V>
    ? V extends Float
      ? HostVector
      : HostInt
    : P extends PointerParam
      ? HostPointer
      : P extends DivisorParam
        ? HostInt
        : { readonly [K in keyof P]: HostParamsOf<P[K]> };

export interface HostKernelOptions<S extends Schema> {
  readonly name: string;
  readonly target: HostTarget;
  /** The floats that its vectors hold. Integer lanes have the same width. */
  readonly precision: Precision;
  /** Promises that each float stored as i8 or u8 is a whole number that fits, which makes the store cheaper. */
  readonly storesCodes?: boolean;
  readonly params: S;
}

/** A CPU kernel. A launch is a number of chunks, which threads claim in any order. */
export interface HostKernel<S extends Schema = Schema> {
  readonly name: string;
  readonly params: S;
  readonly layout: ParamLayout;
  trace(): Program;
}

function loadParam({ leaf, offset }: Field): unknown {
  const at: Location = { base: "params", offset };
  const loadInt = (type: "i32" | "u32" | "i64" | "pointer"): HostInt =>
    new HostInt(
      builder().define("int", (to) => ({ op: "loadInt", type, to, at })),
      type === "i64" ? at : undefined,
    );
  if (leaf instanceof PointerParam) return HostPointer.from(leaf.type.name as DType, loadInt("pointer"));
  if (leaf instanceof DivisorParam) return loadInt("u32");
  if (leaf instanceof MapParam) throw new RangeError("a host kernel takes no tensor map");
  if (leaf.kind === "float") return new HostPointer(leaf.name as DType, at).splat();
  return loadInt(leaf.bits === 64 ? "i64" : leaf.kind === "signed" ? "i32" : "u32");
}

export function hostKernel<const S extends Schema>(
  { name, target, precision, storesCodes = false, params }: HostKernelOptions<S>,
  body: (params: HostParamsOf<S>, chunk: HostInt) => void,
): HostKernel<S> {
  const layout = new ParamLayout(params);
  const trace = (): Program => {
    const current = new Builder(target, precision, storesCodes);
    build(current, () => {
      const chunk = new HostInt(current.define("int", (to) => ({ op: "chunk", to })));
      body(layout.map(loadParam) as HostParamsOf<S>, chunk);
    });
    return { target, precision, instructions: simplify(current.instructions), scratchBytes: current.scratchBytes };
  };
  return { name, params, layout, trace };
}
