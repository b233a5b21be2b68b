import type { Integer } from "../../core/arithmetic.js";
import { MEMOIZED, RecentMap, remember } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { integer } from "../ptx/model.js";
import { convert } from "./convert.js";
import { Divisor } from "./divisor.js";
import { type Pred, pred } from "./predicate.js";
import { checkArities } from "./signature.js";
import type { UntypedSelect } from "./untyped-select.js";
import { coerce, compute, constantsOf, type Type, typeOf, Value } from "./value.js";

export type IntName = "i8" | "u8" | "i16" | "u16" | "i32" | "u32" | "i64" | "u64";
export type IntOperand<T extends IntName> = Int<T> | UntypedSelect | number | bigint;
type Fold = (a: bigint, b: bigint) => bigint;

const log2 = (value: bigint | undefined): number | undefined =>
  value && value > 0n && (value & (value - 1n)) === 0n ? value.toString(2).length - 1 : undefined;

/** An integer. Arithmetic wraps at the type's width. */
export class Int<T extends IntName = IntName> extends Value implements Integer<Int<T>> {
  declare readonly type: Type & { readonly name: T };

  /** Its value, if that is known while tracing. */
  get known(): bigint | undefined {
    return this.held.kind === "integer" ? this.held.value : undefined;
  }

  add(other: IntOperand<T>): Int<T> {
    return this.commutative(`add.s${this.width}`, other, 0n, (a, b) => a + b);
  }

  sub(other: IntOperand<T>): Int<T> {
    return this.binary(`sub.s${this.width}`, other, 0n, (a, b) => a - b);
  }

  mul(other: IntOperand<T>): Int<T> {
    const factor = this.same(other);
    if (this.known !== undefined && factor.known === undefined) return factor.mul(this);
    if (factor.known === 0n) return factor;
    const shift = log2(factor.known);
    return shift === undefined ? this.binary(`mul.lo.s${this.width}`, factor, 1n, (a, b) => a * b) : this.shl(shift);
  }

  /** The upper half of the full product. */
  mulHigh<W extends "i32" | "u32" | "i64" | "u64">(this: Int<W>, other: IntOperand<W>): Int<W> {
    if (this.type.bits < 32) fail("INVALID_ARGUMENT", `mulHigh needs 32 or 64 bits, got a ${this.type.name}`);
    return this.binary(`mul.hi.${this.signedness}`, other, undefined, (a, b) => (a * b) >> BigInt(this.width));
  }

  /** Rounds toward zero. */
  div(other: IntOperand<T> | (T extends "u32" ? Divisor : never)): Int<T> {
    if (other instanceof Divisor) return this.same(other.quotient(coerce(u32, this)));
    const shift = this.unsignedLog2(other);
    return shift === undefined ? this.binary(`div.${this.signedness}`, other, 1n, (a, b) => a / b) : this.shr(shift);
  }

  rem(other: IntOperand<T> | (T extends "u32" ? Divisor : never)): Int<T> {
    if (other instanceof Divisor) return this.sub(this.div(other).mul(this.same(other.value)));
    const shift = this.unsignedLog2(other);
    if (shift !== undefined) return this.and((1n << BigInt(shift)) - 1n);
    return this.binary(`rem.${this.signedness}`, other, undefined, (a, b) => a % b);
  }

  min(other: IntOperand<T>): Int<T> {
    return this.binary(`min.${this.signedness}`, other, undefined, (a, b) => (a < b ? a : b));
  }

  max(other: IntOperand<T>): Int<T> {
    return this.binary(`max.${this.signedness}`, other, undefined, (a, b) => (a > b ? a : b));
  }

  neg(): Int<T> {
    return this.same(0).sub(this);
  }

  abs(): Int<T> {
    return this.type.kind === "signed" ? this.max(this.neg()) : this;
  }

  and(other: IntOperand<T>): Int<T> {
    if (this.same(other).known === 0n) return this.same(0);
    return this.commutative(`and.b${this.width}`, other, undefined, (a, b) => a & b);
  }

  or(other: IntOperand<T>): Int<T> {
    return this.commutative(`or.b${this.width}`, other, 0n, (a, b) => a | b);
  }

  xor(other: IntOperand<T>): Int<T> {
    return this.commutative(`xor.b${this.width}`, other, 0n, (a, b) => a ^ b);
  }

  not(): Int<T> {
    return this.xor(wrapped(this.type, -1n));
  }

  shl(count: Int<"u32"> | number): Int<T> {
    return this.shift(`shl.b${this.width}`, count, (a, b) => a << b);
  }

  /** Keeps the sign of a signed type. */
  shr(count: Int<"u32"> | number): Int<T> {
    return this.shift(`shr.${this.signedness}`, count, (a, b) => a >> b);
  }

  /** Each hexadecimal digit of `order` picks a byte of the result: 0 to 3 from this word, and 4 to 7 from `other`. */
  permuteBytes(this: Int<"u32">, other: IntOperand<"u32">, order: IntOperand<"u32">): Int<"u32"> {
    return compute(u32, "prmt.b32", coerce(u32, this).register, this.same(other), this.same(order));
  }

  countOnes(): Int<"u32"> {
    return compute(u32, `popc.b${this.width}`, this.ownBits);
  }

  countLeadingZeros(): Int<"u32"> {
    return compute(u32, `clz.b${this.width}`, this.ownBits).sub(this.width - this.type.bits);
  }

  eq(other: IntOperand<T>): Pred {
    return this.compare(`eq.s${this.width}`, other, (a, b) => a === b);
  }

  ne(other: IntOperand<T>): Pred {
    return this.compare(`ne.s${this.width}`, other, (a, b) => a !== b);
  }

  lt(other: IntOperand<T>): Pred {
    return this.compare(`lt.${this.signedness}`, other, (a, b) => a < b);
  }

  le(other: IntOperand<T>): Pred {
    return this.compare(`le.${this.signedness}`, other, (a, b) => a <= b);
  }

  gt(other: IntOperand<T>): Pred {
    return this.same(other).lt(this);
  }

  ge(other: IntOperand<T>): Pred {
    return this.same(other).le(this);
  }

  to<V extends Value>(type: Type<V>): V {
    return convert(this, type);
  }

  /** Narrow integers are kept extended to 32 bits. */
  private get width(): number {
    return Math.max(this.type.bits, 32);
  }

  /** The value without the sign extension that fills a narrow integer's register. */
  private get ownBits(): Int {
    return this.type.bits < 32 ? this.to(u32).and(2 ** this.type.bits - 1) : this;
  }

  private get signedness(): string {
    return `${this.type.kind === "signed" ? "s" : "u"}${this.width}`;
  }

  private unsignedLog2(divisor: IntOperand<T>): number | undefined {
    const { known } = this.same(divisor);
    if (known === 0n) fail("INVALID_ARGUMENT", "an integer is divided by the constant zero");
    return this.type.kind === "unsigned" ? log2(known) : undefined;
  }

  private apply(opcode: string, right: Int, identity: bigint | undefined, fold: Fold): Int<T> {
    if (right.known !== undefined) {
      if (right.known === identity) return this;
      if (this.known !== undefined) return this.same(wrapped(this.type, fold(this.known, right.known)));
    }
    return extended(compute(typeOf(this), opcode, this, right));
  }

  private binary(opcode: string, other: IntOperand<T>, identity: bigint | undefined, fold: Fold): Int<T> {
    return this.apply(opcode, this.same(other), identity, fold);
  }

  private commutative(opcode: string, other: IntOperand<T>, identity: bigint | undefined, fold: Fold): Int<T> {
    const right = this.same(other);
    return this.known === undefined
      ? this.apply(opcode, right, identity, fold)
      : right.apply(opcode, this, identity, fold);
  }

  private shift(opcode: string, count: Int<"u32"> | number, fold: Fold): Int<T> {
    return this.apply(opcode, coerce(u32, count), 0n, (a, b) => fold(a, b > 64n ? 64n : b));
  }

  private compare(test: string, other: IntOperand<T>, fold: (a: bigint, b: bigint) => boolean): Pred {
    const right = this.same(other);
    if (this.known !== undefined && right.known !== undefined) return pred.of(Number(fold(this.known, right.known)));
    return compute(pred, `setp.${test}`, this, right);
  }
}

checkArities(Int.prototype, ["unsignedLog2", "apply", "binary", "commutative", "shift", "compare"]);

export function wrapped({ kind, bits }: Type, value: bigint): bigint {
  return kind === "signed" ? BigInt.asIntN(bits, value) : BigInt.asUintN(bits, value);
}

/** Restores the upper bits of a narrow integer's register after an operation that may have disturbed them. */
export function extended<V extends Value>(value: V): V {
  const type = typeOf(value);
  if (type.bits >= 32) return value;
  if (type.kind === "signed") return compute(type, `cvt.s32.s${type.bits}`, value);
  return compute(type, "and.b32", value, integer(2 ** type.bits - 1));
}

function intType<T extends IntName>(name: T): Type<Int<T>> {
  const bits = Number(name.slice(1));
  // Tracing asks for the same few constants thousands of times, and a constant belongs to no kernel.
  const constants = new RecentMap<number | bigint, Int<T>>(MEMOIZED);
  const constant = (value: number | bigint): Int<T> => {
    const exact = typeof value === "bigint" || Number.isInteger(value) ? BigInt(value) : undefined;
    if (exact === undefined || wrapped(type, exact) !== exact) fail("INVALID_ARGUMENT", `${value} is not a ${name}`);
    return new Int(type, integer(exact));
  };
  const type: Type<Int<T>> = {
    name,
    bits,
    kind: name.startsWith("i") ? "signed" : "unsigned",
    register: bits === 64 ? "b64" : "b32",
    wrap: (operand) => new Int(type, operand),
    of: constantsOf(name, (value) => remember(constants, value, constant)),
  };
  return type;
}

export const i8: Type<Int<"i8">> = intType("i8");
export const u8: Type<Int<"u8">> = intType("u8");
export const i16: Type<Int<"i16">> = intType("i16");
export const u16: Type<Int<"u16">> = intType("u16");
export const i32: Type<Int<"i32">> = intType("i32");
export const u32: Type<Int<"u32">> = intType("u32");
export const i64: Type<Int<"i64">> = intType("i64");
export const u64: Type<Int<"u64">> = intType("u64");

export type U32 = Int<"u32">;
export type I32 = Int<"i32">;
export type U64 = Int<"u64">;
export type I64 = Int<"i64">;
