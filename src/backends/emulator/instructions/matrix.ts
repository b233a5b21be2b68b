// `mma.sync`, written from the fragment layouts in the PTX ISA.

import { integer } from "../../../compiler/ptx/model.js";
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { clamp } from "../../../core/integers.js";
import type { Decoded } from "../decoder.js";
import { valuesByPattern } from "../element-values.js";
import type { Emitter, Handler } from "../emitter.js";
import type { Views } from "../frame.js";
import { numberCodec } from "./evaluate.js";
import { HALF_MAILBOX, type HalfProduct, halfProduct } from "./half-product.js";

const ELEMENT_BITS: Readonly<Record<string, number>> = {
  f64: 64,
  tf32: 32,
  f16: 16,
  bf16: 16,
  e4m3: 8,
  e5m2: 8,
  s8: 8,
  u8: 8,
};

/** Unpacks the elements of one register into `matrix`. */
type Unpack = (views: Views, word: number, matrix: Float64Array, at: number) => void;

function unpacker(type: string): Unpack {
  if (type === "f64") {
    return (views, word, matrix, at) => {
      matrix[at] = views.f64[word >> 1];
    };
  }
  if (type === "tf32") {
    return (views, word, matrix, at) => {
      views.i32[word] &= ~0x1fff;
      matrix[at] = views.f32[word];
    };
  }
  const values = valuesByPattern(type);
  if (ELEMENT_BITS[type] === 16) {
    return ({ i32 }, word, matrix, at) => {
      matrix[at] = values[i32[word] & 0xffff];
      matrix[at + 1] = values[i32[word] >>> 16];
    };
  }
  return ({ u8 }, word, matrix, at) => {
    for (let i = 0; i < 4; i++) matrix[at + i] = values[u8[4 * word + i]];
  };
}

/** The numbers in a modifier such as `m16n8k16`. */
export const shapeOf = (modifier: string): number[] => modifier.split(/\D/).slice(1).map(Number);

function decodeMma(op: Decoded): { rows: number; depth: number; typeA: string; typeB: string; typeC: string } {
  for (const modifier of ["sync", "aligned", "row", "col"]) op.need([modifier]);
  const [rows, , depth] = shapeOf(op.need(/^m(8|16)n8k(4|8|16|32)$/));
  op.ignore(/^e(4m3|5m2)$/);
  const [typeD, typeA, typeB, typeC] = op.instruction.opcode.replace(".satfinite", "").split(".").slice(-4);
  const known = ELEMENT_BITS[typeA] && ELEMENT_BITS[typeA] === ELEMENT_BITS[typeB] && /^(f16|f32|f64|s32)$/.test(typeC);
  // Volta's m8n8k4 in f16 has a layout of its own.
  const fillsRegisters = depth * ELEMENT_BITS[typeA] >= 128;
  return known && fillsRegisters && typeD === typeC ? { rows, depth, typeA, typeB, typeC } : op.unsupported();
}

function multiplyHalves(op: Decoded, emit: Emitter, type: "f16" | "bf16", depth: number): (after: Emitter) => void {
  const [d, a, b, c] = op.operands(4);
  const { top, bottom, column, sums } = HALF_MAILBOX;
  const left = op.items(a, depth / 4);
  const right = op.items(b, depth / 8);
  for (const slab of [0, 1]) {
    emit.send(top + slab, left[2 * slab] ?? integer(0), "b32");
    emit.send(bottom + slab, left[2 * slab + 1] ?? integer(0), "b32");
    emit.send(column + slab, right[slab] ?? integer(0), "b32");
  }
  emit.sendAll(sums, op.items(c, 4), "f32");
  let product: HalfProduct | undefined;
  emit.meet({
    kind: "whole",
    run({ wasmMemory, stride }, box) {
      product ??= halfProduct(type, wasmMemory);
      product(4 * box, 4 * stride);
    },
  });
  return (after) => after.receiveAll(sums, op.items(d, 4), "f32");
}

const multiply: Handler = (op, emit) => {
  const { rows, depth, typeA, typeB, typeC } = decodeMma(op);
  const isHalf = typeA === "f16" || typeA === "bf16";
  if (isHalf && typeB === typeA && typeC === "f32" && rows === 16 && depth <= 16)
    return multiplyHalves(op, emit, typeA, depth);
  const saturates = op.take("satfinite");
  const [d, a, b, c] = op.operands(4);
  const words = typeA === "f64" ? 2 : 1;
  const perRegister = (32 * words) / ELEMENT_BITS[typeA];
  // Four lanes share a row, each with `perRegister` neighbouring elements of it; further registers go deeper.
  const slab = 4 * perRegister;
  const halves = rows / 8;
  const slabs = depth / slab;
  const countC = typeC === "f16" ? halves : 2 * halves;
  const atB = halves * slabs * words;
  const atC = atB + slabs * words;
  const register = `b${32 * words}`;
  const sumType = typeC === "f32" ? typeC : register;
  emit.sendAll(0, op.items(a, halves * slabs), register);
  emit.sendAll(atB, op.items(b, slabs), register);
  emit.sendAll(atC, op.items(c, countC), sumType);

  const unpackA = unpacker(typeA);
  const unpackB = unpacker(typeB);
  const codec = numberCodec(typeC);
  const left = new Float64Array(16 * depth);
  const right = new Float64Array(8 * depth);
  const accumulate = (views: Views, sums: number, index: number, product: number): void => {
    if (typeC === "f32") views.f32[sums + index] += product;
    else {
      const [word, half] = typeC === "f16" ? [sums + (index >> 1), index & 1] : [sums + index * words, 0];
      const sum = codec.read(views, word, half) + product;
      codec.write(views, word, half, saturates ? clamp(sum, -(2 ** 31), 2 ** 31 - 1) : sum);
    }
  };
  emit.meet({
    kind: "whole",
    run({ views, stride }, box) {
      for (let lane = 0, own = box; lane < WARP_SIZE; lane++, own += stride) {
        for (let s = 0, at = (lane >> 2) * depth + (lane & 3) * perRegister; s < slabs; s++, at += slab) {
          for (let half = 0; half < halves; half++)
            unpackA(views, own + (s * halves + half) * words, left, at + 8 * half * depth);
          unpackB(views, own + atB + s * words, right, at);
        }
      }
      // A lane holds two neighbouring columns of its row, and of the row eight below.
      for (let lane = 0, own = box; lane < WARP_SIZE; lane++, own += stride) {
        const top = (lane >> 2) * depth;
        const column = 2 * (lane & 3) * depth;
        let topLeft = 0;
        let topRight = 0;
        let bottomLeft = 0;
        let bottomRight = 0;
        for (let k = 0; k < depth; k++) {
          const upper = left[top + k];
          const lower = left[top + 8 * depth + k];
          topLeft += upper * right[column + k];
          topRight += upper * right[column + depth + k];
          bottomLeft += lower * right[column + k];
          bottomRight += lower * right[column + depth + k];
        }
        accumulate(views, own + atC, 0, topLeft);
        accumulate(views, own + atC, 1, topRight);
        if (halves === 1) continue;
        accumulate(views, own + atC, 2, bottomLeft);
        accumulate(views, own + atC, 3, bottomRight);
      }
    },
  });
  return (after) => after.receiveAll(atC, op.items(d, countC), sumType);
};

export const MATRIX: Readonly<Record<string, Handler>> = { mma: multiply };
