// The WebAssembly instructions in use, by their names in the specification.

/** Instructions with consecutive opcodes. A dash holds the place of one that is not used. */
function run(first: number, prefix: string, names: string, family?: number): [string, number[]][] {
  return names.split(" ").map((name, i) => {
    const code = first + i;
    if (family === undefined) return [prefix + name, [code]];
    return [prefix + name, code < 0x80 ? [family, code] : [family, (code & 0x7f) | 0x80, code >> 7]];
  });
}

const INTEGER_TESTS = "eqz eq ne lt_s lt_u gt_s gt_u le_s le_u ge_s ge_u";
const FLOAT_TESTS = "eq ne lt gt le ge";
const INTEGER_MATH = "clz ctz popcnt add sub mul div_s div_u rem_s rem_u and or xor shl shr_s shr_u rotl rotr";
const FLOAT_MATH = "abs neg ceil floor trunc nearest sqrt add sub mul div min max copysign";
const FROM_INTEGER = "convert_i32_s convert_i32_u convert_i64_s convert_i64_u";
const SATURATING = "trunc_sat_f32_s trunc_sat_f32_u trunc_sat_f64_s trunc_sat_f64_u";
const VECTOR_MATH = "abs neg - sqrt add sub mul div min max pmin pmax";
const MISC = 0xfc;
const SIMD = 0xfd;

export const OPCODES: ReadonlyMap<string, readonly number[]> = new Map([
  ...run(0x00, "", "unreachable - block loop if else - - - - - end br br_if - return call call_indirect"),
  ...run(0x1a, "", "drop select"),
  ...run(0x20, "local.", "get set tee"),
  ...run(0x28, "", "i32.load i64.load f32.load f64.load i32.load8_s i32.load8_u i32.load16_s i32.load16_u"),
  ...run(0x36, "", "i32.store i64.store f32.store f64.store i32.store8 i32.store16"),
  ...run(0x41, "", "i32.const i64.const f32.const f64.const"),
  ...run(0x45, "i32.", INTEGER_TESTS),
  ...run(0x50, "i64.", INTEGER_TESTS),
  ...run(0x5b, "f32.", FLOAT_TESTS),
  ...run(0x61, "f64.", FLOAT_TESTS),
  ...run(0x67, "i32.", INTEGER_MATH),
  ...run(0x79, "i64.", INTEGER_MATH),
  ...run(0x8b, "f32.", FLOAT_MATH),
  ...run(0x99, "f64.", FLOAT_MATH),
  ...run(0xa7, "", "i32.wrap_i64 - - - - i64.extend_i32_s i64.extend_i32_u"),
  ...run(0xb2, "f32.", `${FROM_INTEGER} demote_f64`),
  ...run(0xb7, "f64.", `${FROM_INTEGER} promote_f32`),
  ...run(0xbc, "", "i32.reinterpret_f32 i64.reinterpret_f64 f32.reinterpret_i32 f64.reinterpret_i64"),
  ...run(0xc0, "i32.", "extend8_s extend16_s"),
  ...run(0x00, "i32.", SATURATING, MISC),
  ...run(0x04, "i64.", SATURATING, MISC),
  ...run(
    0x00,
    "v128.",
    "load - - - load16x4_u - load32x2_u - load16_splat load32_splat load64_splat store const",
    SIMD,
  ),
  ...run(0x0d, "i8x16.", "shuffle swizzle", SIMD),
  ...run(0x11, "", "i32x4.splat i64x2.splat f32x4.splat f64x2.splat", SIMD),
  ...run(0x1f, "", "f32x4.extract_lane - f64x2.extract_lane", SIMD),
  ...run(0x37, "i32x4.", "eq - lt_s", SIMD),
  ...run(0x41, "f32x4.", FLOAT_TESTS, SIMD),
  ...run(0x47, "f64x2.", FLOAT_TESTS, SIMD),
  ...run(0x4d, "v128.", "not and andnot or xor bitselect any_true", SIMD),
  ...run(0x59, "", "v128.store16_lane v128.store32_lane v128.store64_lane v128.load32_zero v128.load64_zero", SIMD),
  ...run(0x5e, "", "f32x4.demote_f64x2_zero f64x2.promote_low_f32x4", SIMD),
  ...run(0x69, "f32x4.", "trunc nearest", SIMD),
  ...run(0x7a, "f64x2.", "trunc", SIMD),
  ...run(0x86, "i16x8.", "narrow_i32x4_u", SIMD),
  ...run(0x94, "f64x2.", "nearest", SIMD),
  ...run(0xab, "i32x4.", "shl shr_s shr_u add - - sub", SIMD),
  ...run(0xcb, "i64x2.", "shl shr_s shr_u add - - sub - - - mul eq - lt_s", SIMD),
  ...run(0xde, "i64x2.", "extmul_low_i32x4_u extmul_high_i32x4_u", SIMD),
  ...run(0xe0, "f32x4.", VECTOR_MATH, SIMD),
  ...run(0xec, "f64x2.", VECTOR_MATH, SIMD),
  ...run(0x8b, "i16x8.", "shl shr_s - add - - - - - - mul", SIMD),
  ...run(0xb5, "i32x4.", "mul min_s - max_s - dot_i16x8_s", SIMD),
  ...run(0xf8, "", "i32x4.trunc_sat_f32x4_s - f32x4.convert_i32x4_s", SIMD),
  ...run(0x112, "i16x8.", "relaxed_dot_i8x16_i7x16_s", SIMD),
  ...run(0x105, "", "f32x4.relaxed_madd - f64x2.relaxed_madd", SIMD),
]);
