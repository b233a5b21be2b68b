import { BIT_TYPES, bits, type Decoded, INTEGER_TYPES, isSigned } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { kindOf } from "../registers.js";
import { allOfType, evaluate, evaluateExactly } from "./evaluate.js";
import { pushInteger, sign } from "./integer.js";

const WIDE_INTEGERS = ["u32", "s32", "u64", "s64"];

function logic(op: Decoded, emit: Emitter): void {
  const type = op.type(["pred", ...BIT_TYPES]);
  const [result, ...sources] = op.operands(op.name === "not" ? 2 : 3);
  for (const source of sources) emit.push(source, type);
  if (op.name === "not") pushInteger(emit, type, type === "pred" ? 1 : -1);
  emit.code.op(`${kindOf(type)}.${op.name === "not" ? "xor" : op.name}`);
  emit.assign(result, type);
}

function logicalNot(op: Decoded, emit: Emitter): void {
  const type = op.type(BIT_TYPES);
  const [result, source] = op.operands(2);
  emit.push(source, type).op(`${kindOf(type)}.eqz`);
  if (type === "b64") emit.code.op("i64.extend_i32_u");
  emit.assign(result, type);
}

/** A count past the width shifts everything out, where Wasm would take it modulo the width. */
function shift(op: Decoded, emit: Emitter): void {
  const type = op.type([...BIT_TYPES, ...INTEGER_TYPES]);
  const [result, source, amount] = op.operands(3);
  const { code } = emit;
  const kind = kindOf(type);
  const width = Math.max(bits(type), 32);
  const instruction = `${kind}.${op.name === "shl" ? "shl" : `shr_${sign(type)}`}`;
  const value = emit.hold(source, type);
  const count = emit.hold(amount, "u32");
  code.get(value).get(count);
  if (kind === "i64") code.op("i64.extend_i32_u");
  code.op(instruction);
  if (amount.kind !== "integer" || amount.value < 0 || amount.value >= width) {
    const fillsWithSign = op.name === "shr" && isSigned(type);
    if (fillsWithSign) code.get(value);
    pushInteger(emit, type, fillsWithSign ? width - 1 : 0);
    if (fillsWithSign) code.op(instruction);
    code.get(count).i32(width).op("i32.lt_u").op("select");
  }
  emit.assign(result, type);
}

function funnelShift(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32"]);
  const left = op.need(["l", "r"]) === "l";
  const wraps = op.need(["wrap", "clamp"]) === "wrap";
  const [result, ...sources] = op.operands(4);
  evaluate(emit, [result, type], allOfType(sources, type), (low, high, amount) => {
    const count = wraps ? amount & 31 : Math.min(amount, 32);
    const down = left ? 32 - count : count;
    return down === 0 ? low : down === 32 ? high : (low >>> down) | (high << (32 - down));
  });
}

function countBits(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32", "b64"]);
  const [result, source] = op.operands(2);
  emit.push(source, type).op(`${kindOf(type)}.${op.name === "popc" ? "popcnt" : "clz"}`);
  if (type === "b64") emit.code.op("i32.wrap_i64");
  emit.assign(result, "u32");
}

function reverseBits(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32", "b64"]);
  const [result, source] = op.operands(2);
  const reversed = (a: bigint): bigint =>
    BigInt(`0b${[...a.toString(2).padStart(bits(type), "0")].reverse().join("")}`);
  evaluateExactly(emit, [result, type], [[source, type]], reversed);
}

function findTopBit(op: Decoded, emit: Emitter): void {
  const type = op.type(WIDE_INTEGERS);
  const asShift = op.take("shiftamt");
  const [result, source] = op.operands(2);
  evaluateExactly(emit, [result, "u32"], [[source, type]], (a) => {
    const magnitude = a < 0n ? ~a : a;
    const position = magnitude.toString(2).length - 1;
    return BigInt(magnitude === 0n ? -1 : asShift ? bits(type) - 1 - position : position);
  });
}

function extractField(op: Decoded, emit: Emitter): void {
  const type = op.type(WIDE_INTEGERS);
  const [result, source, ...field] = op.operands(4);
  const extend = isSigned(type) ? BigInt.asIntN : BigInt.asUintN;
  evaluateExactly(emit, [result, type], [[source, type], ...allOfType(field, "u32")], (a, position, length) =>
    extend(Number(length & 0xffn), a >> (position & 0xffn)),
  );
}

function insertField(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32", "b64"]);
  const [result, source, into, ...field] = op.operands(5);
  const sources = [...allOfType([source, into], type), ...allOfType(field, "u32")];
  evaluateExactly(emit, [result, type], sources, (a, b, position, length) => {
    const mask = ((1n << (length & 0xffn)) - 1n) << (position & 0xffn);
    return (b & ~mask) | ((a << (position & 0xffn)) & mask);
  });
}

/** What each mode of `prmt` stands for, by the two lowest bits of its selector. */
const PERMUTATIONS: Readonly<Record<string, readonly number[]>> = {
  f4e: [0x3210, 0x4321, 0x5432, 0x6543],
  b4e: [0x5670, 0x6701, 0x7012, 0x0123],
  rc8: [0x0000, 0x1111, 0x2222, 0x3333],
  ecl: [0x3210, 0x3211, 0x3222, 0x3333],
  ecr: [0x0000, 0x1110, 0x2210, 0x3210],
  rc16: [0x1010, 0x3232, 0x1010, 0x3232],
};

function permuteBytes(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32"]);
  const mode = op.pick(Object.keys(PERMUTATIONS));
  const [result, ...sources] = op.operands(4);
  evaluate(emit, [result, type], allOfType(sources, type), (a, b, c) => {
    const selectors = mode ? PERMUTATIONS[mode][c & 3] : c;
    let word = 0;
    for (let i = 0; i < 4; i++) {
      const selector = selectors >>> (4 * i);
      const byte = ((selector & 4 ? b : a) >>> (8 * (selector & 3))) & 0xff;
      word |= (selector & 8 ? (byte >> 7) * 0xff : byte) << (8 * i);
    }
    return word;
  });
}

/** How `bmsk` and `szext` bring a position or a width into range. */
function bitCounter(op: Decoded): (count: bigint) => bigint {
  return op.need(["clamp", "wrap"]) === "wrap" ? (count) => count & 31n : (count) => (count < 32n ? count : 32n);
}

function makeMask(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32"]);
  const inRange = bitCounter(op);
  const [result, ...sources] = op.operands(3);
  evaluateExactly(
    emit,
    [result, type],
    allOfType(sources, type),
    (position, width) => ((1n << inRange(width)) - 1n) << inRange(position),
  );
}

function extendField(op: Decoded, emit: Emitter): void {
  const type = op.type(["u32", "s32"]);
  const inRange = bitCounter(op);
  const [result, ...sources] = op.operands(3);
  const extend = isSigned(type) ? BigInt.asIntN : BigInt.asUintN;
  evaluateExactly(emit, [result, type], allOfType(sources, "u32"), (a, width) => extend(Number(inRange(width)), a));
}

function lookUpLogic(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32"]);
  const [result, a, b, c, table] = op.operands(5);
  const inputs = [a, b, c].map((source) => emit.hold(source, type));
  const { code } = emit;
  code.i32(0);
  for (let row = 0; row < 8; row++) {
    if (((op.constant(table) >> row) & 1) === 0) continue;
    for (const [i, input] of inputs.entries())
      code
        .get(input)
        .i32((row >> (2 - i)) & 1 ? 0 : -1)
        .op("i32.xor");
    code.op("i32.and").op("i32.and").op("i32.or");
  }
  emit.assign(result, type);
}

export const BITWISE: Readonly<Record<string, Handler>> = {
  and: logic,
  or: logic,
  xor: logic,
  not: logic,
  cnot: logicalNot,
  shl: shift,
  shr: shift,
  shf: funnelShift,
  popc: countBits,
  clz: countBits,
  brev: reverseBits,
  bfind: findTopBit,
  bfe: extractField,
  bfi: insertField,
  bmsk: makeMask,
  szext: extendField,
  prmt: permuteBytes,
  lop3: lookUpLogic,
};
