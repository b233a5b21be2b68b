// Floating-point arithmetic. The `.approx` forms give the correctly rounded result, which is within their bounds,
// except where the ISA names another.

import type { Operand } from "../../../compiler/ptx/model.js";
import { hasFusedMultiplyAdd } from "../../../compiler/wasm/fused.js";
import { bitsToF64, f64ToBits } from "../../../core/floats.js";
import { bits, type Decoded } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { addToOdd, divideF64, fmaF64, type Mode, PRECISIONS, roundTo, sqrtF64 } from "../rounding.js";
import { alike, elementOf, evaluate, lanesOf, numberCodec } from "./evaluate.js";

const FLOAT_TYPES = ["f32", "f64", "f16", "f16x2", "bf16", "bf16x2"] as const;

type Formula = (a: number, b: number, c: number, mode: Mode) => number;

interface Operation {
  readonly arity: number;
  /** The Wasm instruction that does it when rounding to nearest. */
  readonly native?: string;
  /** For f32 and narrower: a double that rounds to the right result in every mode. */
  readonly narrow: Formula;
  /** For f64, where that is not enough. */
  readonly wide?: Formula;
}

const unary = (narrow: (a: number) => number, native?: string): Operation => ({ arity: 1, narrow, native });
const fused: Operation = { arity: 3, narrow: (a, b, c, mode) => addToOdd(a * b, c, mode), wide: fmaF64 };

const OPERATIONS: Readonly<Record<string, Operation>> = {
  add: {
    arity: 2,
    native: "add",
    narrow: (a, b, _, mode) => addToOdd(a, b, mode),
    wide: (a, b, _, mode) => fmaF64(a, 1, b, mode),
  },
  sub: {
    arity: 2,
    native: "sub",
    narrow: (a, b, _, mode) => addToOdd(a, -b, mode),
    wide: (a, b, _, mode) => fmaF64(a, 1, -b, mode),
  },
  mul: {
    arity: 2,
    native: "mul",
    narrow: (a, b) => a * b,
    wide: (a, b, _, mode) => (a === 0 || b === 0 ? a * b : fmaF64(a, b, 0, mode)),
  },
  div: { arity: 2, native: "div", narrow: (a, b) => a / b, wide: (a, b, _, mode) => divideF64(a, b, mode) },
  fma: fused,
  mad: fused,
  rcp: { ...unary((a) => 1 / a), wide: (a, _b, _c, mode) => divideF64(1, a, mode) },
  sqrt: { ...unary(Math.sqrt, "sqrt"), wide: (a, _b, _c, mode) => sqrtF64(a, mode) },
  rsqrt: unary((a) => 1 / Math.sqrt(a)),
  neg: unary((a) => -a, "neg"),
  abs: unary(Math.abs, "abs"),
  ex2: unary((a) => Math.exp(a * Math.LN2)),
  lg2: unary(Math.log2),
  sin: unary(Math.sin),
  cos: unary(Math.cos),
  tanh: unary(Math.tanh),
  min: { arity: 2, native: "min", narrow: (a, b) => Math.min(a, b) },
  max: { arity: 2, native: "max", narrow: (a, b) => Math.max(a, b) },
};

/** What `.ftz` does to operands and results. */
export function flusher(type: string): (value: number) => number {
  const smallest = 2 ** (PRECISIONS[elementOf(type)]?.minExponent ?? -1022);
  return (value) => (Math.abs(value) < smallest ? 0 * value : value);
}

export const clampToUnit = (value: number): number => (value > 0 ? Math.min(value, 1) : 0);
export const rectify = (value: number): number => (value < 0 ? 0 : value);

function emitNative(emit: Emitter, type: string, name: string, sources: readonly Operand[], skipsNaN: boolean): void {
  const { code } = emit;
  if (name === "fma") {
    const lanes = type === "f32" ? "f32x4" : "f64x2";
    for (const source of sources) emit.push(source, type).op(`${lanes}.splat`);
    code.op(`${lanes}.relaxed_madd`).op(`${lanes}.extract_lane`, 0);
    return;
  }
  if (skipsNaN) {
    const [a, b] = sources.map((source) => emit.hold(source, type));
    code.get(a, b).get(a, a).op(`${type}.eq`).op("select");
    code.get(b, a).get(b, b).op(`${type}.eq`).op("select");
  } else emit.pushAll(sources, type);
  code.op(`${type}.${name}`);
}

const upperWord = (value: number): number => bitsToF64((f64ToBits(value) >> 32n) << 32n);

/** `.approx`, where it is more than a loss of the last bits. */
function approximation(op: Decoded, type: string): Operation {
  const exact = OPERATIONS[op.name];
  // It multiplies by the reciprocal, and one that is subnormal is flushed.
  if (op.name === "div") return { arity: 2, narrow: (a, b) => (Math.abs(b) > 2 ** 126 ? a * (0 / b) : a / b) };
  if (type !== "f64" || !op.instruction.opcode.includes(".ftz")) return exact;
  return unary((a) => (Number.isNaN(a) ? a : upperWord(exact.narrow(upperWord(a), 0, 0, "rn"))));
}

/**
 * `min` and `max` of three operands, or of magnitudes. `.xorsign` gives the result the sign of the operands' product.
 */
function extremeOfMagnitudes(op: Decoded, emit: Emitter): void {
  const type = op.type(FLOAT_TYPES);
  const [xorsign, abs, keepsNaN, flushes] = ["xorsign", "abs", "NaN", "ftz"].map((modifier) => op.take(modifier));
  const [result, ...sources] = op.operands(3, xorsign ? 3 : 4);
  const flush = flushes ? flusher(type) : (value: number): number => value;
  const extreme = op.name === "min" ? Math.min : Math.max;
  const codec = numberCodec(type);
  emit.sendAll(2, sources, type);
  emit.perform(({ views }, box) => {
    for (let lane = 0; lane < lanesOf(type); lane++) {
      const values = sources.map((_, i) => flush(codec.read(views, box + i + 2, lane)));
      const counted = values.filter((value) => keepsNaN || !Number.isNaN(value));
      const value = counted.length > 0 ? extreme(...(abs ? counted.map(Math.abs) : counted)) : Number.NaN;
      // A NaN has a sign too, which only its bits show.
      const signs = xorsign ? views.i32[box + 2] ^ views.i32[box + 3] : 0;
      const isNegative = (signs >>> (bits(elementOf(type)) * (lane + 1) - 1)) & 1;
      codec.write(views, box, lane, isNegative && !Number.isNaN(value) ? -value : value);
    }
  });
  emit.receive(0, result, type);
}

function minOrMax(op: Decoded, emit: Emitter): void {
  const { opcode, operands } = op.instruction;
  if (op.types[0] !== "f64" && (operands.length > 3 || opcode.includes(".abs"))) extremeOfMagnitudes(op, emit);
  else arithmetic(op, emit);
}

function arithmetic(op: Decoded, emit: Emitter): void {
  const type = op.type(FLOAT_TYPES);
  const isApproximate = op.pick(["approx", "full"]) === "approx";
  const { arity, narrow, wide = narrow, native } = isApproximate ? approximation(op, type) : OPERATIONS[op.name];
  const [result, ...sources] = op.operands(arity + 1);
  const mode = op.pick(["rn", "rz", "rm", "rp"]) ?? "rn";
  const skipsNaN = (op.name === "min" || op.name === "max") && !op.take("NaN");
  const flush = op.take("ftz") ? flusher(type) : undefined;
  const limit = op.take("sat") ? clampToUnit : op.take("relu") ? rectify : undefined;

  const inWasm = arity === 3 && hasFusedMultiplyAdd() ? "fma" : native;
  if (inWasm && (type === "f32" || type === "f64") && mode === "rn" && !flush && !limit) {
    emitNative(emit, type, inWasm, sources, skipsNaN);
    emit.assign(result, type);
    return;
  }
  const formula = type === "f64" ? wide : narrow;
  const precision = PRECISIONS[elementOf(type)];
  evaluate(emit, alike(arity + 1, type), (first, second, c) => {
    const a = skipsNaN && Number.isNaN(first) ? second : first;
    const b = skipsNaN && Number.isNaN(second) ? first : second;
    let value = flush ? formula(flush(a), flush(b), flush(c), mode) : formula(a, b, c, mode);
    // Storing the result rounds it to nearest.
    if (precision && mode !== "rn") value = roundTo(precision, value, mode);
    if (flush) value = flush(value);
    return limit ? limit(value) : value;
  });
}

function copySign(op: Decoded, emit: Emitter): void {
  const type = op.type(["f32", "f64"]);
  const [result, signSource, magnitude] = op.operands(3);
  emit.pushAll([magnitude, signSource], type).op(`${type}.copysign`);
  emit.assign(result, type);
}

function testProperty(op: Decoded, emit: Emitter): void {
  const type = op.type(["f32", "f64"]);
  const flush = flusher(type);
  const test = op.lookUp({
    finite: Number.isFinite,
    infinite: (a: number) => Math.abs(a) === Infinity,
    number: (a: number) => !Number.isNaN(a),
    notanumber: Number.isNaN,
    normal: (a: number) => Number.isFinite(a) && flush(a) === a,
    subnormal: (a: number) => a !== 0 && flush(a) === 0,
  });
  evaluate(emit, ["pred", type], (a) => Number(test(a)));
}

export const FLOAT: Readonly<Record<string, Handler>> = {
  ...Object.fromEntries(Object.keys(OPERATIONS).map((name) => [name, arithmetic])),
  min: minOrMax,
  max: minOrMax,
  copysign: copySign,
  testp: testProperty,
};
