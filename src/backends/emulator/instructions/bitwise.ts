import { BIT_TYPES, bits, type Decoded, extender, INTEGER_TYPES, isSigned, sign, WIDE_INTEGERS } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { kindOf } from "../registers.js";
import { alike, evaluate, evaluateExactly } from "./evaluate.js";

function logic(op: Decoded, emit: Emitter): void {
  const type = op.type(["pred", ...BIT_TYPES]);
  const [result, ...sources] = op.operands(op.name === "not" ? 2 : 3);
  const code = emit.pushAll(sources, type);
  if (op.name === "not") code.opWith(`${kindOf(type)}.xor`, type === "pred" ? 1 : -1);
  else code.op(`${kindOf(type)}.${op.name}`);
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
  code.get(value, count);
  if (kind === "i64") code.op("i64.extend_i32_u");
  code.op(instruction);
  if (amount.kind !== "integer" || amount.value < 0 || amount.value >= width) {
    const fillsWithSign = op.name === "shr" && isSigned(type);
    if (fillsWithSign) code.get(value);
    code.constant(kind, fillsWithSign ? width - 1 : 0);
    if (fillsWithSign) code.op(instruction);
    code.get(count).opWith("i32.lt_u", width).op("select");
  }
  emit.assign(result, type);
}

function countBits(op: Decoded, emit: Emitter): void {
  const type = op.type(["b32", "b64"]);
  const [result, source] = op.operands(2);
  emit.push(source, type).op(`${kindOf(type)}.${op.name === "popc" ? "popcnt" : "clz"}`);
  if (type === "b64") emit.code.op("i32.wrap_i64");
  emit.assign(result, "u32");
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

/** How `bmsk` and `szext` bring a position or a width into range. */
function bitCounter(op: Decoded): (count: bigint) => bigint {
  return op.need(["clamp", "wrap"]) === "wrap" ? (count) => count & 31n : (count) => (count < 32n ? count : 32n);
}

export const BITWISE: Readonly<Record<string, Handler>> = {
  and: logic,
  or: logic,
  xor: logic,
  not: logic,
  shl: shift,
  shr: shift,
  popc: countBits,
  clz: countBits,

  cnot(op, emit) {
    const type = op.type(BIT_TYPES);
    const [result, source] = op.operands(2);
    emit.push(source, type).op(`${kindOf(type)}.eqz`);
    if (type === "b64") emit.code.op("i64.extend_i32_u");
    emit.assign(result, type);
  },

  shf(op, emit) {
    const left = op.need(["l", "r"]) === "l";
    const wraps = op.need(["wrap", "clamp"]) === "wrap";
    evaluate(emit, alike(4, op.type(["b32"])), (low, high, amount) => {
      const count = wraps ? amount & 31 : Math.min(amount, 32);
      const down = left ? 32 - count : count;
      return down === 0 ? low : down === 32 ? high : (low >>> down) | (high << (32 - down));
    });
  },

  brev(op, emit) {
    const type = op.type(["b32", "b64"]);
    const digitsOf = (a: bigint): string[] => [...a.toString(2).padStart(bits(type), "0")];
    evaluateExactly(emit, [type, type], (a) => BigInt(`0b${digitsOf(a).reverse().join("")}`));
  },

  bfind(op, emit) {
    const type = op.type(WIDE_INTEGERS);
    const asShift = op.take("shiftamt");
    evaluateExactly(emit, ["u32", type], (a) => {
      const magnitude = a < 0n ? ~a : a;
      const position = magnitude.toString(2).length - 1;
      return BigInt(magnitude === 0n ? -1 : asShift ? bits(type) - 1 - position : position);
    });
  },

  bfe(op, emit) {
    const type = op.type(WIDE_INTEGERS);
    evaluateExactly(emit, [type, type, "u32", "u32"], (a, position, length) =>
      extender(type)(Number(length & 0xffn), a >> (position & 0xffn)),
    );
  },

  bfi(op, emit) {
    const type = op.type(["b32", "b64"]);
    evaluateExactly(emit, [type, type, type, "u32", "u32"], (a, b, position, length) => {
      const mask = ((1n << (length & 0xffn)) - 1n) << (position & 0xffn);
      return (b & ~mask) | ((a << (position & 0xffn)) & mask);
    });
  },

  bmsk(op, emit) {
    const type = op.type(["b32"]);
    const inRange = bitCounter(op);
    evaluateExactly(emit, alike(3, type), (position, width) => ((1n << inRange(width)) - 1n) << inRange(position));
  },

  szext(op, emit) {
    const type = op.type(["u32", "s32"]);
    const inRange = bitCounter(op);
    evaluateExactly(emit, [type, "u32", "u32"], (a, width) => extender(type)(Number(inRange(width)), a));
  },

  prmt(op, emit) {
    const mode = op.pick(Object.keys(PERMUTATIONS));
    evaluate(emit, alike(4, op.type(["b32"])), (a, b, c) => {
      const selectors = mode ? PERMUTATIONS[mode][c & 3] : c;
      let word = 0;
      for (let i = 0; i < 4; i++) {
        const selector = selectors >>> (4 * i);
        const byte = ((selector & 4 ? b : a) >>> (8 * (selector & 3))) & 0xff;
        word |= (selector & 8 ? (byte >> 7) * 0xff : byte) << (8 * i);
      }
      return word;
    });
  },

  lop3(op, emit) {
    const type = op.type(["b32"]);
    const [result, a, b, c, table] = op.operands(5);
    const inputs = [a, b, c].map((source) => emit.hold(source, type));
    const code = emit.code.i32(0);
    for (let row = 0; row < 8; row++) {
      if (((op.constant(table) >> row) & 1) === 0) continue;
      for (const [i, input] of inputs.entries()) code.get(input).opWith("i32.xor", (row >> (2 - i)) & 1 ? 0 : -1);
      code.op("i32.and").op("i32.and").op("i32.or");
    }
    emit.assign(result, type);
  },
};
