import { fail, show } from "../../core/errors.js";
import type { Operand, Register } from "../ptx/model.js";
import { checkArities, checkCall, checkKind, type Kind, kind, NUMBER } from "./signature.js";
import { type Block, currentBlock, trace } from "./trace.js";
import { UntypedSelect } from "./untyped-select.js";

/** A GPU type such as `f32`. Its values are of class `V`. */
export interface Type<V extends Value = Value> {
  readonly name: string;
  readonly kind: "float" | "signed" | "unsigned" | "predicate";
  /** Its width in memory. */
  readonly bits: number;
  /** @internal The PTX type of its registers. */
  readonly register: string;
  /** @internal */
  wrap(operand: Operand): V;
  /** A constant of this type. */
  of(value: number | bigint): V;
}

/** An immutable value that each GPU thread holds. */
export abstract class Value {
  private readonly block: Block | undefined;

  /** @internal */
  constructor(
    readonly type: Type,
    /** @internal */
    protected readonly held: Operand,
  ) {
    this.block = held.kind === "register" ? currentBlock() : undefined;
  }

  /** @internal */
  get operand(): Operand {
    if (this.block && !this.block.open) {
      fail(
        "INVALID_ARGUMENT",
        `a ${this.type.name} is used after the end of the loop, branch or kernel that made it; pass it out in a variable()`,
      );
    }
    return this.held;
  }

  /** @internal The value in a register, for the instructions that take no literal. */
  get register(): Register {
    const { operand, type } = this;
    return operand.kind === "register" ? operand : trace().compute(`mov.${type.register}`, type.register, [operand]);
  }

  /** The same bits as another type of the same width. */
  bitcast<V extends Value>(type: Type<V>): V {
    if (checkType(type).bits !== this.type.bits) {
      fail("INVALID_ARGUMENT", `bitcast keeps the width, so a ${this.type.name} cannot become a ${type.name}`);
    }
    const from = this.type.register;
    const to = type.register;
    if (type.kind === "signed" && type.bits < 32) return compute(type, `cvt.s32.s${type.bits}`, this.resized(to));
    if (this.type.kind === "signed" && type.bits < 32 && to === "b32") {
      return compute(type, "and.b32", this.operand, { kind: "integer", value: (1n << BigInt(type.bits)) - 1n });
    }
    if (from === to || type.bits < 32) return type.wrap(this.resized(to));
    return compute(type, `mov.b${type.bits}`, this.register);
  }

  /** The value converted: floats round to nearest, and are truncated and clamped on the way to an integer. */
  abstract to<V extends Value>(type: Type<V>): V;

  [Symbol.toPrimitive](): never {
    return fail(
      "INVALID_ARGUMENT",
      `a GPU ${this.type.name} has no value while the kernel is traced; use its methods (add, lt), when() and loop()`,
    );
  }

  /** @internal */
  protected same(other: Value | UntypedSelect | number | bigint): this {
    return coerce(this.type, other) as this;
  }

  // The 16-bit floats live in 16-bit registers, and the 16-bit integers in 32-bit ones.
  private resized(register: string): Register {
    if (register === this.type.register) return this.register;
    return trace().compute(register === "b16" ? "cvt.u16.u32" : "cvt.u32.u16", register, [this.register]);
  }
}

checkArities(Value.prototype, ["same", "resized"]);

const isValue = (value: unknown, fits: (type: Type) => boolean): boolean => value instanceof Value && fits(value.type);
const isIntegral = ({ kind }: Type): boolean => kind === "signed" || kind === "unsigned";

/** Accepts a GPU value whose type `fits`, or an untyped one, such as a number, which takes the type it needs. */
function operandKind(description: string, fits: (type: Type) => boolean): Kind {
  return kind(
    description,
    (it) => isValue(it, fits) || typeof it === "number" || typeof it === "bigint" || it instanceof UntypedSelect,
  );
}

export const TYPE: Kind = kind("a type such as f32", (it) => typeof (it as Type)?.wrap === "function");
export const VALUE: Kind = kind("a typed value such as f32.of(0)", (it) => it instanceof Value);
export const ARITHMETIC: Kind = kind("a GPU integer or float", (it) => isValue(it, ({ bits }) => bits > 1));
export const WORD: Kind = kind("a GPU value of 32 bits", (it) => isValue(it, ({ bits }) => bits === 32));
export const OPERAND: Kind = operandKind("a GPU value or a number", () => true);
export const INTEGER: Kind = operandKind("an integer", isIntegral);
export const CONDITION: Kind = operandKind("a pred such as x.lt(n)", ({ kind }) => kind === "predicate");

export function checkType<T extends Type>(type: T): T {
  return typeof type?.wrap === "function"
    ? type
    : fail("INVALID_ARGUMENT", `expected a type such as f32, got ${show(type)}`);
}

/** Builds a type's `of` method, which makes constants. */
export function constantsOf<V>(name: string, make: (value: number | bigint) => V): (value: number | bigint) => V {
  return (...args) => {
    const value = args[0];
    if (args.length > 1 || typeof value !== "number") checkCall(`${name}.of`, args, { value: NUMBER });
    return make(value);
  };
}

export function checkStorable<T extends Type>(type: T): T {
  if (checkType(type).kind === "predicate")
    fail("INVALID_ARGUMENT", "a pred cannot be kept in memory; convert it with .to(u8)");
  return type;
}

export function typeOf<V extends Value>(value: V): Type<V> {
  if (!(value instanceof Value)) checkKind("the value", value, VALUE);
  return value.type as Type<V>;
}

/** A value of exactly this type, or a JavaScript number as a constant of it. */
export function coerce<V extends Value>(type: Type<V>, value: Value | UntypedSelect | number | bigint): V {
  if (typeof value === "number" || typeof value === "bigint") return type.of(value);
  if (!(value instanceof Value)) {
    if (value instanceof UntypedSelect) return value.to(type);
    return fail("INVALID_ARGUMENT", `expected a ${type.name}, got ${show(value)}`);
  }
  if (value.type === type) return value as V;
  return fail(
    "INVALID_ARGUMENT",
    `expected a ${type.name}, got a ${value.type.name}; convert it with .to(${type.name})`,
  );
}

export function compute<V extends Value>(type: Type<V>, opcode: string, ...sources: readonly (Value | Operand)[]): V {
  const operands = sources.map((source) => (source instanceof Value ? source.operand : source));
  return type.wrap(trace().compute(opcode, type.register, operands));
}
