import type { Real } from "../../core/arithmetic.js";
import type { Precision } from "../../core/dtypes.js";
import { encodeFloat, FLOAT_FORMATS, f32ToBits, f64ToBits, isNarrowFloat } from "../../core/floats.js";
import { erf, exp, tanh } from "../../core/functions.js";
import { log } from "../../core/logarithms.js";
import { cos, sin } from "../../core/trigonometry.js";
import { integer, type Operand } from "../ptx/model.js";
import { loopWhile, variable, when } from "./control.js";
import { convert } from "./convert.js";
import { type Int, u32, u64 } from "./int.js";
import { type Pred, pred } from "./predicate.js";
import { checkArities } from "./signature.js";
import type { UntypedSelect } from "./untyped-select.js";
import { coerce, compute, constantsOf, type Type, typeOf, Value } from "./value.js";

export type FloatName = "f64" | "f32" | "f16" | "bf16" | "e4m3" | "e5m2";
export type FloatOperand<T extends FloatName> = Float<T> | UntypedSelect | number;

/**
 * A floating-point number. Arithmetic rounds to nearest and is never fused unless `fma` asks for it. Types
 * narrower than f32 compute in f32 and round the result.
 */
export class Float<T extends FloatName = FloatName> extends Value implements Real<Float<T>> {
  declare readonly type: Type & { readonly name: T };

  get precision(): Precision {
    return this.type.bits === 64 ? "f64" : "f32";
  }

  constant(value: number): Float<T> {
    return this.same(value);
  }

  add(other: FloatOperand<T>): Float<T> {
    return this.apply("add.rn", other);
  }

  sub(other: FloatOperand<T>): Float<T> {
    return this.apply("sub.rn", other);
  }

  mul(other: FloatOperand<T>): Float<T> {
    return other === 1 ? this : this.apply("mul.rn", other);
  }

  div(other: FloatOperand<T>): Float<T> {
    return this.apply("div.rn", other);
  }

  /** Within 2 ulp in f32, and takes fewer instructions than `div`. */
  quickDiv(other: FloatOperand<T>): Float<T> {
    return this.apply(this.precision === "f32" ? "div.full" : "div.rn", other);
  }

  /** this × factor + addend, rounded once. */
  fma(factor: FloatOperand<T>, addend: FloatOperand<T>): Float<T> {
    return this.apply("fma.rn", factor, addend);
  }

  neg(): Float<T> {
    return this.apply("neg");
  }

  abs(): Float<T> {
    return this.apply("abs");
  }

  /** Ignores a NaN operand, as the hardware does. See `atMost`. */
  min(other: FloatOperand<T>): Float<T> {
    return this.apply("min", other);
  }

  /** Ignores a NaN operand, as the hardware does. See `atLeast`. */
  max(other: FloatOperand<T>): Float<T> {
    return this.apply("max", other);
  }

  atLeast(bound: FloatOperand<T>): Float<T> {
    return this.lt(bound).select(this.same(bound), this);
  }

  atMost(bound: FloatOperand<T>): Float<T> {
    return this.gt(bound).select(this.same(bound), this);
  }

  /** To the nearest integer, ties to even. */
  round(): Float<T> {
    return this.apply(`cvt.rni.${this.precision}`);
  }

  floor(): Float<T> {
    return this.apply(`cvt.rmi.${this.precision}`);
  }

  ceil(): Float<T> {
    return this.apply(`cvt.rpi.${this.precision}`);
  }

  trunc(): Float<T> {
    return this.apply(`cvt.rzi.${this.precision}`);
  }

  sqrt(): Float<T> {
    return this.apply("sqrt.rn");
  }

  /** 1/√x; approximate (2 ulp) in f32. */
  rsqrt(): Float<T> {
    return this.precision === "f32" ? this.apply("rsqrt.approx") : this.constant(1).div(this.sqrt());
  }

  /** Approximate (2 ulp) in f32. */
  exp2(): Float<T> {
    return this.precision === "f32" ? this.apply("ex2.approx") : exp(this.mul(Math.LN2));
  }

  /** `exp2`, but in f32 a subnormal result becomes zero. That is one machine instruction in place of four. */
  quickExp2(): Float<T> {
    return this.precision === "f32" ? this.apply("ex2.approx.ftz") : this.exp2();
  }

  /** In f32 the error grows with |x|, to about |x| ulp. */
  exp(): Float<T> {
    return this.widened((x) => (x.precision === "f32" ? x.mul(Math.LOG2E).exp2() : exp(x)));
  }

  /** In f32 the absolute error near 1 is about 2⁻²². */
  log2(): Float<T> {
    return this.precision === "f32" ? this.apply("lg2.approx") : this.log().mul(Math.LOG2E);
  }

  log(): Float<T> {
    return this.widened((x) => (x.precision === "f32" ? x.log2().mul(Math.LN2) : log(x)));
  }

  /** The absolute error is about 2⁻²¹. */
  sin(this: Float<"f32">): Float<"f32"> {
    return circular("sin.approx.f32", coerce(f32, this), sin);
  }

  /** The absolute error is about 2⁻²¹. */
  cos(this: Float<"f32">): Float<"f32"> {
    return circular("cos.approx.f32", coerce(f32, this), cos);
  }

  tanh(): Float<T> {
    return this.widened(tanh);
  }

  erf(): Float<T> {
    return this.widened(erf);
  }

  powerOfTwo(): Float<T> {
    // Adding 2^fractionBits leaves the biased exponent in the low bits, ready to be shifted into place.
    const [fractionBits, bias] = this.precision === "f32" ? [23, 127] : [52, 1023];
    return this.widened((x) => {
      const sum = x.add(2 ** fractionBits + bias);
      return bitsOf(sum).shl(fractionBits).bitcast(this.wide);
    });
  }

  exponent(): Float<T> {
    return this.widened((x) =>
      x.precision === "f64" ? bitsOf(x).shr(52).to(u32).to(f64).sub(1023) : bitsOf(x).shr(23).to(f32).sub(127),
    );
  }

  copySign(other: Float<T>): Float<T> {
    return this.widened((x) => {
      const sign = bitsOf(this.same(other).to(this.wide)).and(1n << BigInt(this.wide.bits - 1));
      return bitsOf(x.abs()).or(sign).bitcast(this.wide);
    });
  }

  eq(other: FloatOperand<T>): Pred {
    return this.compare("eq", other);
  }

  /** True if either side is NaN. */
  ne(other: FloatOperand<T>): Pred {
    return this.eq(other).not();
  }

  lt(other: FloatOperand<T>): Pred {
    return this.compare("lt", other);
  }

  le(other: FloatOperand<T>): Pred {
    return this.compare("le", other);
  }

  gt(other: FloatOperand<T>): Pred {
    return this.same(other).lt(this);
  }

  ge(other: FloatOperand<T>): Pred {
    return this.same(other).le(this);
  }

  /** @internal */
  get isFused(): boolean {
    return true;
  }

  /** @internal */
  slowPath(isRare: Pred, usual: readonly Float<T>[], slow: () => readonly Float<T>[]): Float<T>[] {
    const cells = usual.map((value) => variable(value));
    when(isRare, () => {
      for (const [i, value] of slow().entries()) cells[i].set(value);
    });
    return cells.map((cell) => cell.get());
  }

  /** @internal */
  iterate(
    start: readonly Float<T>[],
    goesOn: (state: readonly Float<T>[]) => Pred,
    step: (state: readonly Float<T>[]) => readonly Float<T>[],
  ): Float<T>[] {
    const cells = start.map((value) => variable(value));
    const state = (): Float<T>[] => cells.map((cell) => cell.get());
    loopWhile(
      () => goesOn(state()),
      () => {
        for (const [i, value] of step(state()).entries()) cells[i].set(value);
      },
    );
    return state();
  }

  to<V extends Value>(type: Type<V>): V {
    return convert(this, type);
  }

  private get wide(): Type<Float> {
    return this.precision === "f64" ? f64 : f32;
  }

  private widened(formula: (x: Float) => Float): Float<T> {
    return formula(this.to(this.wide)).to(typeOf(this));
  }

  private apply(operation: string, ...others: readonly FloatOperand<T>[]): Float<T> {
    const sources = [this, ...others].map((source) => this.same(source).to(this.wide));
    return compute(this.wide, `${operation}.${this.precision}`, ...sources).to(typeOf(this));
  }

  private compare(test: string, other: FloatOperand<T>): Pred {
    return compute(pred, `setp.${test}.${this.precision}`, this.to(this.wide), this.same(other).to(this.wide));
  }
}

checkArities(Float.prototype, ["slowPath", "iterate", "widened", "apply", "compare"]);

const bitsOf = (wide: Float): Int => wide.bitcast<Int>(wide.precision === "f64" ? u64 : u32);

/** Past ±π the hardware's error grows with the angle, until no digit is right. */
function circular(opcode: string, angle: F32, exact: (angle: F32) => F32): F32 {
  return angle.slowPath(angle.abs().gt(Math.PI), [compute(f32, opcode, angle)], () => [exact(angle)])[0];
}

function literal(name: FloatName, value: number): Operand {
  if (isNarrowFloat(name)) return integer(encodeFloat(FLOAT_FORMATS[name], value));
  if (name === "f64") return { kind: "float", width: 64, bits: f64ToBits(value) };
  return { kind: "float", width: 32, bits: BigInt(f32ToBits(value)) };
}

function floatType<T extends FloatName>(name: T, bits: number, register: string): Type<Float<T>> {
  const type: Type<Float<T>> = {
    name,
    kind: "float",
    bits,
    register,
    wrap: (operand) => new Float(type, operand),
    of: constantsOf(name, (value) => new Float(type, literal(name, Number(value)))),
  };
  return type;
}

export const f64: Type<Float<"f64">> = floatType("f64", 64, "f64");
export const f32: Type<Float<"f32">> = floatType("f32", 32, "f32");
export const f16: Type<Float<"f16">> = floatType("f16", 16, "b16");
export const bf16: Type<Float<"bf16">> = floatType("bf16", 16, "b16");
export const e4m3: Type<Float<"e4m3">> = floatType("e4m3", 8, "b32");
export const e5m2: Type<Float<"e5m2">> = floatType("e5m2", 8, "b32");

export type F32 = Float<"f32">;
export type F64 = Float<"f64">;
