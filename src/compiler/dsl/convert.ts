// Conversions between types, in software where the target has no instruction.
import { FLOAT_FORMATS, type FloatFormat, f32ToBits, type NarrowFloat } from "../../core/floats.js";
import { integer, vector } from "../ptx/model.js";
import { bf16, e4m3, type F32, type Float, f16, f32, f64 } from "./float.js";
import { extended, Int, i32, type U32, u8, u16, u32, wrapped } from "./int.js";
import { pred } from "./predicate.js";
import { trace } from "./trace.js";
import { checkType, coerce, compute, type Type, type Value } from "./value.js";

/** The PTX name of a type that `cvt` knows; narrow integers count as the 32 bits they are kept in. */
export function arithmeticType({ kind, bits, name }: Type): string {
  return kind === "float" ? name : `${kind === "signed" ? "s" : "u"}${Math.max(bits, 32)}`;
}

function widenToF32(x: Float): F32 {
  if (x.type === f16) return compute(f32, "cvt.f32.f16", x.register);
  if (x.type === bf16) return compute(f32, "mov.b32", vector([integer(0), x.register]));
  // e5m2 is the upper byte of an f16. e4m3's fields fit an f16's too, with a bias that is 8 smaller.
  const bits = x.bitcast(u8).to(u32);
  if (x.type !== e4m3) return bits.shl(8).to(u16).bitcast(f16).to(f32);
  const magnitude = bits.and(0x7f);
  const half = magnitude.shl(7).or(bits.and(0x80).shl(8)).to(u16).bitcast(f16);
  const scaled = half.to(f32).mul(2 ** 8);
  return magnitude.eq(0x7f).select(f32.of(Number.NaN), scaled);
}

/** Rounds to nearest even. What is too large becomes infinity, or NaN in e4m3, as in PyTorch. */
function roundInSoftware(x: F32, { exponentBits, fractionBits, bias, largest }: FloatFormat): U32 {
  const dropped = 23 - fractionBits;
  const signBit = 2 ** (exponentBits + fractionBits);
  const magnitude = x.bitcast(u32).and(0x7fffffff);
  const halfUp = magnitude.add(magnitude.shr(dropped).and(1)).add(2 ** (dropped - 1) - 1);
  let code = halfUp.shr(dropped);
  if (bias < 127) {
    // Below the smallest normal the step is fixed, so adding a number with that step does the rounding.
    const anchor = 2 ** (24 - bias - fractionBits);
    const subnormal = x.abs().add(anchor).bitcast(u32).sub(f32ToBits(anchor));
    const normal = code.sub((127 - bias) * 2 ** fractionBits).min(largest + 1);
    const isSubnormal = x.abs().lt(2 ** (1 - bias));
    code = isSubnormal.select(subnormal, normal);
  }
  const sign = x.bitcast(u32).shr(31).mul(signBit);
  return x.eq(x).select(code.or(sign), signBit - 1);
}

function narrowFromF32<V extends Value>(x: F32, type: Type<V>): V {
  const native = type.name === "f16" || (type.name === "bf16" && trace().target.hasBf16);
  if (native) return compute(type, `cvt.rn.${type.name}.f32`, x);
  const code = roundInSoftware(x, FLOAT_FORMATS[type.name as NarrowFloat]);
  return (type.bits === 8 ? u8 : u16).wrap(code.operand).bitcast(type);
}

function fromInt<V extends Value>(x: Int, type: Type<V>): V {
  const from = x.type;
  if (type.kind === "float") {
    if (type.bits < 32) return x.to(f32).to(type);
    return x.known === undefined ? compute(type, `cvt.rn.${type.name}.${arithmeticType(from)}`, x) : type.of(x.known);
  }
  if (x.known !== undefined) return type.of(wrapped(type, x.known));
  if (from.register === type.register) return extended(type.wrap(x.operand));
  if (type.bits < 64) return extended(compute(type, "cvt.u32.u64", x));
  return compute(type, from.kind === "signed" ? "cvt.s64.s32" : "cvt.u64.u32", x);
}

function fromFloat<V extends Value>(x: Float, type: Type<V>): V {
  if (x.type.bits < 32) return widenToF32(x).to(type);
  if (type.kind !== "float") {
    if (type.bits >= 32) return compute(type, `cvt.rzi.${arithmeticType(type)}.${x.type.name}`, x);
    const lowest = type.kind === "signed" ? -(2 ** (type.bits - 1)) : 0;
    const highest = lowest + 2 ** type.bits - 1;
    return type.wrap(x.to(i32).max(lowest).min(highest).operand);
  }
  if (type.bits < 32) return narrowFromF32(x.to(f32), type);
  return compute(type, x.type === f64 ? "cvt.rn.f32.f64" : "cvt.f64.f32", x);
}

export function convert<V extends Value>(x: Int | Float, type: Type<V>): V {
  if ((x.type as Type) === checkType(type)) return coerce(type, x);
  if ((type as Type) === pred) return coerce(type, x.ne(0));
  return x instanceof Int ? fromInt(x, type) : fromFloat(x, type);
}
