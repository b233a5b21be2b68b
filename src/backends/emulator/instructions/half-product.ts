// The common `mma.sync`, on 16-bit floats with f32 accumulators, in Wasm SIMD: ten times as fast as the general code.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { Code } from "../../../compiler/wasm/code.js";
import { compileModule } from "../../../compiler/wasm/module.js";
import { memoize, remember } from "../../../core/collections.js";
import { range } from "../../../core/integers.js";

/**
 * Words of a lane's mailbox. `top`, `bottom` and `column` each hold the four halves that the lane has of one row of
 * A, of the row eight below, and of one column of B. The order along k does not matter, being the same in all.
 */
export const HALF_MAILBOX = { top: 0, bottom: 2, column: 4, sums: 8, widened: 12 } as const;

const BOX = 0;
const STRIDE = 1;
/** For widening an f16: masks, the difference of the two biases, and the least value that stands for infinity or NaN. */
const MAGNITUDE = new Uint32Array(4).fill(0x7fff);
const EXPONENT = new Uint32Array(4).fill(0x7f800000);
const REBIAS = new Float32Array(4).fill(2 ** 112);
const INFINITE = new Float32Array(4).fill(2 ** 16);

/** Widens the four halves on the stack. */
function widen(code: Code, type: "f16" | "bf16"): Code {
  if (type === "bf16") return code.i32(16).op("i32x4.shl");
  const half = code.keep("v128");
  code.get(half).v128(MAGNITUDE).op("v128.and").i32(13).op("i32x4.shl");
  const size = code.v128(REBIAS).op("f32x4.mul").keep("v128");
  code.get(size).v128(INFINITE).op("f32x4.ge").v128(EXPONENT).op("v128.and");
  return code.get(size).op("v128.or").get(half).i32(15).op("i32x4.shr_u").i32(31).op("i32x4.shl").op("v128.or");
}

function forEachLane(code: Code, body: (lane: number, own: number) => void): void {
  const pushEnd = (): Code => code.i32(WARP_SIZE);
  code.countUp(1, pushEnd, (lane) => body(lane, mailboxOf(code.get(lane))));
}

/** Turns the lane number on the stack into a local with the address of its mailbox. */
function mailboxOf(code: Code): number {
  return code.get(STRIDE).op("i32.mul").get(BOX).op("i32.add").keep("i32");
}

const moduleFor = memoize((type: "f16" | "bf16", memory: "shared" | "private") => {
  const code = new Code(["i32", "i32"], []);
  const { top, bottom, column, sums, widened } = HALF_MAILBOX;
  const widenedAt = (word: number): number => 4 * (widened + 2 * word);
  forEachLane(code, (_lane, own) => {
    for (const word of [top, bottom, column]) {
      code.get(own, own).access("v128.load16x4_u", 4 * word);
      widen(code, type).access("v128.store", widenedAt(word));
    }
  });
  // Lanes 4r to 4r + 3 hold row r and column r. Lane 4r + t sums columns 2t and 2t + 1, of rows r and r + 8.
  forEachLane(code, (lane, own) => {
    const rows = range(4).map((i) => mailboxOf(code.get(lane).opWith("i32.and", ~3).opWith("i32.add", i)));
    const columns = range(8).map((i) =>
      mailboxOf(code.get(lane).opWith("i32.and", 3).opWith("i32.mul", 8).opWith("i32.add", i)),
    );
    for (const sum of range(4)) {
      for (const part of range(4)) {
        code.get(rows[part]).access("v128.load", widenedAt(sum < 2 ? top : bottom));
        code.get(columns[4 * (sum % 2) + part]).access("v128.load", widenedAt(column));
        code.op("f32x4.mul");
        if (part > 0) code.op("f32x4.add");
      }
      const products = code.keep("v128");
      code.get(own, own).access("f32.load", 4 * (sums + sum));
      for (const i of range(4)) code.get(products).op("f32x4.extract_lane", i);
      for (const _ of range(4)) code.op("f32.add");
      code.access("f32.store", 4 * (sums + sum));
    }
  });
  return compileModule({ memory, main: code });
});

/** Takes the byte address of lane 0's mailbox, and the bytes from one mailbox to the next. */
export type HalfProduct = (box: number, stride: number) => void;

const instances = new WeakMap<WebAssembly.Memory, Map<string, HalfProduct>>();

export function halfProduct(type: "f16" | "bf16", memory: WebAssembly.Memory): HalfProduct {
  const byType = remember(instances, memory, () => new Map());
  return remember(byType, type, () => {
    const module = moduleFor(type, memory.buffer instanceof SharedArrayBuffer ? "shared" : "private");
    return new WebAssembly.Instance(module, { env: { memory } }).exports.main as HalfProduct;
  });
}
