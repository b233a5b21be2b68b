import { bits, type Decoded, extender, INTEGER_TYPES, isSigned, sign, WIDE_INTEGERS } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { HEADER, MAILBOX } from "../frame.js";
import { kindOf } from "../registers.js";
import { alike, bigintCodec, evaluate, evaluateExactly } from "./evaluate.js";

const doubled = (type: string): string => `${sign(type)}${2 * bits(type)}`;

export function saturate(type: string, value: bigint): bigint {
  const lowest = isSigned(type) ? -(1n << BigInt(bits(type) - 1)) : 0n;
  const highest = lowest + (1n << BigInt(bits(type))) - 1n;
  return value < lowest ? lowest : value > highest ? highest : value;
}

/**
 * The instructions of multi-word arithmetic. Those that end in c take a carry in, and `.cc` passes one on. The machine
 * subtracts by adding the complement, so after a subtraction the flag is set if there was no borrow.
 */
function withCarry(op: Decoded, emit: Emitter): void {
  const type = op.type(WIDE_INTEGERS);
  const width = bits(type);
  const name = op.name.slice(0, 3);
  const takes = op.name.length > 3;
  const gives = op.take("cc");
  const shift = name === "mad" && op.need(["lo", "hi"]) === "hi" ? BigInt(width) : 0n;
  const [result, ...sources] = op.operands(name === "mad" ? 4 : 3);
  for (const [i, source] of sources.entries()) emit.send(2 * i, source, type);
  const codec = bigintCodec(type);
  emit.perform(({ views }, box) => {
    const [a, b, c] = [0, 2, 4].map((word) => codec.read(views, box + word, 0));
    const [left, right] = (name === "mad" ? [(a * b) >> shift, c] : [a, b]).map((value) =>
      BigInt.asUintN(width, value),
    );
    const flag = box - MAILBOX + HEADER.carry;
    const carry = takes ? views.i32[flag] & 1 : Number(name === "sub");
    const sum = left + (name === "sub" ? BigInt.asUintN(width, ~right) : right) + BigInt(carry);
    if (gives) views.i32[flag] = Number(sum !== BigInt.asUintN(width, sum));
    codec.write(views, box, 0, sum);
  });
  emit.receive(0, result, type);
}

const orWithCarry =
  (plain: Handler): Handler =>
  (op, emit) =>
    (op.instruction.opcode.includes(".cc") ? withCarry : plain)(op, emit);

/** What `.sat` does to a result, if the instruction has it. */
function limiter(op: Decoded, type: string): (value: bigint) => bigint {
  return op.take("sat") ? (value) => saturate(type, value) : (value) => value;
}

function multiply24(op: Decoded, emit: Emitter): void {
  const type = op.type(["u32", "s32"]);
  const shift = op.need(["lo", "hi"]) === "hi" ? 16n : 0n;
  const narrow = (value: bigint): bigint => extender(type)(24, value);
  const limit = limiter(op, type);
  const types = alike(op.name === "mad24" ? 4 : 3, type);
  evaluateExactly(emit, types, (a, b, c = 0n) => limit(((narrow(a) * narrow(b)) >> shift) + c));
}

function addOrSubtract(op: Decoded, emit: Emitter): void {
  const type = op.type(INTEGER_TYPES);
  const [result, ...sources] = op.operands(3);
  if (op.take("sat"))
    evaluateExactly(emit, alike(3, type), (a, b) => saturate(type, op.name === "add" ? a + b : a - b));
  else {
    emit.pushAll(sources, type).op(`${kindOf(type)}.${op.name}`);
    emit.assign(result, type);
  }
}

/** `mul` and `mad`. */
function multiply(op: Decoded, emit: Emitter): void {
  const type = op.type(INTEGER_TYPES);
  const part = op.need(bits(type) === 64 ? ["lo", "hi"] : ["lo", "hi", "wide"]);
  const count = op.name === "mad" ? 4 : 3;
  const [result, a, b, addend] = op.operands(count);
  const resultType = part === "wide" ? doubled(type) : type;
  const { code } = emit;
  if (part === "hi" && (bits(type) === 64 || op.instruction.opcode.includes(".sat"))) {
    const limit = limiter(op, type);
    const width = BigInt(bits(type));
    evaluateExactly(emit, alike(count, type), (x, y, z = 0n) => limit(((x * y) >> width) + z));
    return;
  }
  const productType = part === "lo" ? type : doubled(type);
  for (const factor of [a, b]) {
    emit.push(factor, type);
    if (kindOf(productType) !== kindOf(type)) code.op(`i64.extend_i32_${sign(type)}`);
  }
  code.op(`${kindOf(productType)}.mul`);
  if (part === "hi") code.opWith(`${kindOf(productType)}.shr_u`, bits(type));
  if (part === "hi" && bits(type) === 32) code.op("i32.wrap_i64");
  if (addend) emit.push(addend, resultType).op(`${kindOf(resultType)}.add`);
  emit.assign(result, resultType);
}

/** `div` and `rem`. Wasm traps where a GPU gives some value: on zero, and on the lowest number over −1. */
function divide(op: Decoded, emit: Emitter): void {
  const type = op.type(INTEGER_TYPES);
  const [result, ...sources] = op.operands(3);
  const [a, b] = sources.map((source) => emit.hold(source, type));
  const { code } = emit;
  const kind = kindOf(type);
  const byMinusOne = op.name === "div" && isSigned(type);
  code.get(b).op(`${kind}.eqz`).open("if", kind).constant(kind, -1).op("else");
  if (byMinusOne)
    code.constant(kind, -1).get(b).op(`${kind}.eq`).open("if", kind).get(a, b).op(`${kind}.mul`).op("else");
  code.get(a, b).op(`${kind}.${op.name}_${sign(type)}`);
  code.op("end");
  if (byMinusOne) code.op("end");
  emit.assign(result, type);
}

function minOrMax(op: Decoded, emit: Emitter): void {
  const type = op.type(INTEGER_TYPES);
  const [result, ...sources] = op.operands(3);
  const [a, b] = sources.map((source) => emit.hold(source, type));
  const test = `${kindOf(type)}.${op.name === "min" ? "lt" : "gt"}_${sign(type)}`;
  emit.code.get(a, b, a, b).op(test).op("select");
  emit.assign(result, type);
}

function negateOrAbs(op: Decoded, emit: Emitter): void {
  const type = op.type(["s16", "s32", "s64"]);
  const [result, source] = op.operands(2);
  const a = emit.hold(source, type);
  const kind = kindOf(type);
  emit.code.constant(kind, 0).get(a).op(`${kind}.sub`);
  if (op.name === "abs") emit.code.get(a, a).opWith(`${kind}.lt_s`, 0).op("select");
  emit.assign(result, type);
}

function dotProduct(op: Decoded, emit: Emitter): void {
  const [left, right] = op.types;
  if (op.types.length !== 2 || op.types.some((type) => type !== "s32" && type !== "u32")) op.unsupported();
  const [count, firstByte] = op.name === "dp4a" ? [4, 0] : [2, op.need(["lo", "hi"]) === "hi" ? 2 : 0];
  const field = (word: number, index: number, width: number, signed: boolean): number => {
    const top = word << (32 - width * (index + 1));
    return signed ? top >> (32 - width) : top >>> (32 - width);
  };
  const leftSigned = isSigned(left);
  const rightSigned = isSigned(right);
  evaluate(emit, alike(4, "u32"), (a, b, c) => {
    let sum = c;
    for (let i = 0; i < count; i++)
      sum += field(a, i, 32 / count, leftSigned) * field(b, firstByte + i, 8, rightSigned);
    return sum;
  });
}

export const INTEGER: Readonly<Record<string, Handler>> = {
  add: orWithCarry(addOrSubtract),
  sub: orWithCarry(addOrSubtract),
  mul: multiply,
  mad: orWithCarry(multiply),
  addc: withCarry,
  subc: withCarry,
  madc: withCarry,
  mul24: multiply24,
  mad24: multiply24,
  div: divide,
  rem: divide,
  min: minOrMax,
  max: minOrMax,
  neg: negateOrAbs,
  abs: negateOrAbs,
  dp4a: dotProduct,
  dp2a: dotProduct,
  sad: (op, emit) => evaluateExactly(emit, alike(4, op.type(INTEGER_TYPES)), (a, b, c) => c + (a < b ? b - a : a - b)),
};
