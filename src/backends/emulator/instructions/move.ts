// Moves, selections and conversions of addresses.

import type { Group, Operand } from "../../../compiler/ptx/model.js";
import { RANK_SHIFT } from "../cluster.js";
import { BIT_TYPES, bits, type Decoded, SCALAR_TYPES } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { WINDOWS } from "../memory.js";
import { kindOf } from "../registers.js";

function pack(emit: Emitter, type: string, parts: readonly Operand[]): void {
  const width = bits(type) / parts.length;
  parts.forEach((part, i) => {
    const code = emit.push(part, `b${width}`);
    if (type === "b64") code.op("i64.extend_i32_u");
    code.opWith(`${kindOf(type)}.shl`, i * width);
    if (i > 0) code.op(`${kindOf(type)}.or`);
  });
}

function unpack(emit: Emitter, type: string, parts: readonly Operand[], whole: number): void {
  const width = bits(type) / parts.length;
  parts.forEach((part, i) => {
    emit.code.get(whole).opWith(`${kindOf(type)}.shr_u`, i * width);
    if (type === "b64") emit.code.op("i32.wrap_i64");
    emit.assign(part, `b${width}`);
  });
}

function move(op: Decoded, emit: Emitter): void {
  const [result, source] = op.operands(2);
  const lanes = op.pick(["v2", "v4"]);
  if (lanes) {
    const type = op.type(SCALAR_TYPES);
    const held = op.items(source, Number(lanes[1])).map((item) => emit.hold(item, type));
    op.items(result, held.length).forEach((item, i) => {
      emit.code.get(held[i]);
      emit.assign(item, type);
    });
    return;
  }
  const isSplit = (operand: Operand): operand is Group => operand.kind === "vector" && operand.items.length > 1;
  const parts = [result, source].find(isSplit)?.items;
  const type = op.type(parts ? BIT_TYPES : [...SCALAR_TYPES, "pred"]);
  if (parts && ![8, 16, 32].includes(bits(type) / parts.length)) op.invalid(`cannot be split in ${parts.length}`);
  if (parts && isSplit(result)) {
    unpack(emit, type, parts, emit.hold(source, type));
    return;
  }
  if (parts) pack(emit, type, parts);
  else emit.push(source, type);
  emit.assign(result, type);
}

/** Between an address in one space and a generic one. Global addresses are the same in both. */
function convertAddress(op: Decoded, emit: Emitter): void {
  const type = op.type(["u64"]);
  const fromGeneric = op.take("to");
  const space = op.need(["global", "const", "shared", "shared::cta", "shared::cluster", "local", "param"]);
  const [result, source] = op.operands(2);
  const window =
    space === "local" || space === "param" ? WINDOWS[space] : space.startsWith("shared") ? WINDOWS.shared : 0;
  emit.push(source, type).opWith(fromGeneric ? "i64.sub" : "i64.add", BigInt(window) << 32n);
  emit.assign(result, type);
}

function isInSpace(op: Decoded, emit: Emitter): void {
  const space = op.need(["global", "shared", "local"]);
  const [result, source] = op.operands(2);
  if (source.kind === "register" && bits(source.type) < 64) op.unsupported("32-bit generic addresses");
  const code = emit.push(source, "u64").opWith("i64.shr_u", 32).op("i32.wrap_i64");
  if (space === "global") code.opWith("i32.ge_u", WINDOWS.firstGlobal);
  else code.i32(WINDOWS[space]).op("i32.eq");
  emit.assign(result, "pred");
}

/** The same place in the shared memory of another block of the cluster. The address may be generic. */
function mapAddress(op: Decoded, emit: Emitter): void {
  const type = op.type(["u32", "u64"]);
  op.take("shared::cluster");
  const [result, source, rank] = op.operands(3);
  const code = emit.push(source, type);
  if (type === "u32") code.op("i64.extend_i32_u");
  code.opWith("i64.and", ~(0xffn << BigInt(RANK_SHIFT)));
  emit.push(rank, "u32").opWith("i32.shl", RANK_SHIFT).op("i64.extend_i32_u").op("i64.or");
  if (type === "u32") code.op("i32.wrap_i64");
  emit.assign(result, type);
}

function rankOfAddress(op: Decoded, emit: Emitter): void {
  const type = op.type(["u32", "u64"]);
  op.take("shared::cluster");
  const [result, source] = op.operands(2);
  const code = emit.push(source, type);
  if (type === "u64") code.op("i32.wrap_i64");
  code.opWith("i32.shr_u", RANK_SHIFT);
  emit.assign(result, "u32");
}

function select(op: Decoded, emit: Emitter): void {
  const type = op.type(SCALAR_TYPES);
  const [result, a, b, condition] = op.operands(4);
  emit.pushAll([a, b], type);
  emit.push(condition, "pred").op("select");
  emit.assign(result, type);
}

/** `slct`: the first source where the third is not negative, and the second where it is, or is NaN. */
function selectBySign(op: Decoded, emit: Emitter): void {
  const [type, tested] = op.types;
  if (op.types.length !== 2 || !SCALAR_TYPES.some((it) => it === type)) op.unsupported();
  const [result, a, b, c] = op.operands(4);
  emit.pushAll([a, b], type);
  if (tested === "s32") emit.push(c, tested).opWith("i32.ge_s", 0);
  else if (tested !== "f32") op.unsupported();
  // Flushed, a negative subnormal is −0, which is not negative.
  else if (op.take("ftz")) emit.push(c, tested).opWith("f32.gt", -(2 ** -126));
  else emit.push(c, tested).opWith("f32.ge", 0);
  emit.code.op("select");
  emit.assign(result, type);
}

export const MOVE: Readonly<Record<string, Handler>> = {
  mov: move,
  cvta: convertAddress,
  isspacep: isInSpace,
  mapa: mapAddress,
  getctarank: rankOfAddress,
  selp: select,
  slct: selectBySign,
};
