import { clamp } from "../../../core/integers.js";
import { bits, type Decoded, isIntegral, isSigned, sign } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { kindOf } from "../registers.js";
import { integerToF64, integerToOdd, type Mode, PRECISIONS, roundTo } from "../rounding.js";
import { bigintCodec, elementOf, evaluate, evaluateExactly, evaluateWith, lanesOf, numberCodec } from "./evaluate.js";
import { clampToUnit, flusher, rectify } from "./float.js";
import { saturate } from "./integer.js";

const MODES = ["rn", "rz", "rm", "rp", "rna"] as const;
const TO_INTEGER = { rni: "nearest", rzi: "trunc", rmi: "floor", rpi: "ceil" } as const;
const INTEGER_MODES = ["rni", "rzi", "rmi", "rpi"] as const;

function roundHalfEven(value: number): number {
  const rounded = Math.round(value);
  return rounded - value === 0.5 ? 2 * Math.round(value / 2) : rounded;
}

const ROUNDERS = { rni: roundHalfEven, rzi: Math.trunc, rmi: Math.floor, rpi: Math.ceil };

/** Turns the scalar float on the stack into an f32, or leaves an f64 as it is, and says which. */
export function widen(emit: Emitter, type: string): "f32" | "f64" {
  const { code } = emit;
  if (type === "f32" || type === "f64") return type;
  if (type === "bf16") code.opWith("i32.shl", 16);
  else if (type !== "f16") emit.op.unsupported();
  else {
    // Moving the fields into place and scaling by the difference of the biases is exact, subnormals included.
    const half = code.keep("i32");
    code.get(half).opWith("i32.and", 0x7fff).opWith("i32.shl", 13).op("f32.reinterpret_i32");
    code.opWith("f32.mul", 2 ** 112).op("i32.reinterpret_f32");
    code.i32(0x7f800000).i32(0).get(half).opWith("i32.and", 0x7c00).opWith("i32.eq", 0x7c00).op("select").op("i32.or");
    code.get(half).opWith("i32.and", 0x8000).opWith("i32.shl", 16).op("i32.or");
  }
  code.op("f32.reinterpret_i32");
  return "f32";
}

function betweenIntegers(op: Decoded, emit: Emitter, to: string, from: string): void {
  const [result, source] = op.operands(2);
  if (op.take("sat")) evaluateExactly(emit, [to, from], (a) => saturate(to, a));
  else {
    const code = emit.push(source, from);
    if (kindOf(from) !== kindOf(to)) code.op(bits(to) === 64 ? `i64.extend_i32_${sign(from)}` : "i32.wrap_i64");
    emit.assign(result, to);
  }
}

function integerToFloat(op: Decoded, emit: Emitter, to: string, from: string): void {
  const [result, source] = op.operands(2);
  const mode = op.need(MODES);
  if (mode === "rn" && (to === "f32" || to === "f64")) {
    emit.push(source, from).op(`${to}.convert_${kindOf(from)}_${sign(from)}`);
    emit.assign(result, to);
    return;
  }
  const precision = to === "f64" ? undefined : (PRECISIONS[to] ?? op.unsupported());
  evaluateWith(emit, [bigintCodec, numberCodec], [to, from], (a) =>
    precision ? roundTo(precision, integerToOdd(a), mode) : integerToF64(a, mode),
  );
}

function floatToInteger(op: Decoded, emit: Emitter, to: string, from: string): void {
  const [result, source] = op.operands(2);
  const mode = op.need(INTEGER_MODES);
  op.take("sat");
  const flush = op.take("ftz") ? flusher(from) : undefined;
  if (from === "f32" && bits(to) === 32 && !flush) {
    emit.push(source, from).op(`f32.${TO_INTEGER[mode]}`);
    emit.code.op(`i32.trunc_sat_f32_${sign(to)}`);
    emit.assign(result, to);
    return;
  }
  // NaN gives zero, but only the top bit where either side has 64 bits.
  const ofNaN = from === "f64" || bits(to) === 64 ? (isSigned(to) ? -1n : 1n) << BigInt(bits(to) - 1) : 0n;
  evaluateWith(emit, [numberCodec, bigintCodec], [to, from], (a) => {
    const rounded = ROUNDERS[mode](flush ? flush(a) : a);
    return Number.isNaN(a) ? ofNaN : saturate(to, BigInt(clamp(rounded, -(2 ** 64), 2 ** 64)));
  });
}

function floatConversion(op: Decoded, to: string, from: string): ((value: number) => number) | undefined {
  const mode: Mode = op.pick(MODES) ?? "rn";
  const precision = PRECISIONS[elementOf(to)];
  const integral = op.pick(INTEGER_MODES);
  const flushes = op.take("ftz");
  const steps = [
    flushes && from === "f32" && flusher(from),
    integral && ROUNDERS[integral],
    op.take("relu") && rectify,
    op.take("sat") && clampToUnit,
    op.take("satfinite") && precision && ((a: number) => clamp(a, -precision.largest, precision.largest)),
    (mode !== "rn" || to === "tf32") && precision && ((a: number) => roundTo(precision, a, mode)),
    flushes && to === "f32" && flusher(to),
  ].filter((step) => typeof step === "function");
  return steps.length === 0 ? undefined : (value) => steps.reduce((a, step) => step(a), value);
}

function betweenFloats(op: Decoded, emit: Emitter, to: string, from: string): void {
  const isWide = to === "f32" || to === "f64";
  const integral = isWide && to === from && !op.instruction.opcode.includes("ftz") ? op.pick(INTEGER_MODES) : undefined;
  const convert = floatConversion(op, to, from);
  if (lanesOf(to) === 2 && from === "f32") {
    const [result, high, low] = op.operands(3);
    const codec = numberCodec(to);
    emit.sendAll(1, [low, high], from);
    emit.perform(({ views }, box) => {
      for (let lane = 0; lane < 2; lane++) {
        const value = views.f32[box + 1 + lane];
        codec.write(views, box, lane, convert ? convert(value) : value);
      }
    });
    emit.receive(0, result, to);
    return;
  }
  const [result, source] = op.operands(2);
  if (lanesOf(to) !== lanesOf(from) || (integral && convert)) op.unsupported();
  if (!isWide || convert) evaluate(emit, [to, from], convert ?? ((a) => a));
  else {
    emit.push(source, from);
    if (widen(emit, from) !== to) emit.code.op(to === "f64" ? "f64.promote_f32" : "f32.demote_f64");
    if (integral) emit.code.op(`${to}.${TO_INTEGER[integral]}`);
    emit.assign(result, to);
  }
}

/** `cvt.pack`: two integers, saturated, side by side. What is left of the word comes from a third operand. */
function packIntegers(op: Decoded, emit: Emitter): void {
  op.need(["sat"]);
  const to = op.pick(/^[su][24]$/) ?? op.types[0];
  if (!/^[su](2|4|8|16)$/.test(to)) op.unsupported();
  const width = Number(to.slice(1));
  const lowest = isSigned(to) ? -(2 ** (width - 1)) : 0;
  const field = (value: number): number => clamp(value, lowest, lowest + 2 ** width - 1) & (2 ** width - 1);
  const types = width === 16 ? ["u32", "s32", "s32"] : ["u32", "s32", "s32", "s32"];
  evaluate(emit, types, (a, b, c = 0) => (c << (2 * width)) | (field(a) << width) | field(b));
}

export const CONVERT: Readonly<Record<string, Handler>> = {
  cvt(op, emit) {
    if (op.take("pack")) return packIntegers(op, emit);
    const [to, from] = op.types.length === 2 && op.types.every((type) => bits(type) > 1) ? op.types : op.unsupported();
    if (isIntegral(from)) return (isIntegral(to) ? betweenIntegers : integerToFloat)(op, emit, to, from);
    return (isIntegral(to) ? floatToInteger : betweenFloats)(op, emit, to, from);
  },
};
