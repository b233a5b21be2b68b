// The arithmetic of one `wgmma`: both operands widened to f32, and multiplied in Wasm SIMD. Every product of two
// elements is exact in f32, and so are the sums of 32 products of 8-bit integers.

import { Code } from "../../../compiler/wasm/code.js";
import { compileModule, PAGE_BYTES } from "../../../compiler/wasm/module.js";
import { lazy } from "../../../core/collections.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { valuesByPattern } from "../element-values.js";

export const ROWS = 64;
/** Floats from one line of a matrix to the next. It is no power of two, so that a column spreads over the cache. */
export const PITCH = 264;
const MAX_DEPTH = 32;
/** Where each matrix starts, in floats. A line of an operand is one k; a line of the result is one row. */
export const MATRIX = { a: 0, b: MAX_DEPTH * PITCH, result: 2 * MAX_DEPTH * PITCH } as const;
/** What the inner loop keeps in registers: four rows of two vectors. */
const TILE_ROWS = 4;
const TILE_VECTORS = 2;

/** Takes the columns and the depth. Every index in it counts bytes. */
function productCode(): Code {
  const code = new Code(["i32", "i32"], []);
  const pushRowsEnd = (): Code => code.i32(4 * ROWS);
  const pushColumnsEnd = (): Code => code.get(0).opWith("i32.mul", 4);
  const pushDepthEnd = (): Code => code.get(1).opWith("i32.mul", 4 * PITCH);
  const load = (name: string, base: number, offset: number): number => code.get(base).access(name, offset).keep("v128");
  const tile = (row: number, column: number): void => {
    const sums = range(TILE_ROWS).map(() => range(TILE_VECTORS).map(() => code.v128(new Float32Array(4)).keep("v128")));
    code.countUp(4 * PITCH, pushDepthEnd, (line) => {
      const [a, b] = [row, column].map((offset) => code.get(line, offset).op("i32.add").keep("i32"));
      const right = range(TILE_VECTORS).map((j) => load("v128.load", b, 4 * MATRIX.b + 16 * j));
      for (const [i, vectors] of sums.entries()) {
        const left = load("v128.load32_splat", a, 4 * (MATRIX.a + i));
        for (const [j, sum] of vectors.entries())
          code.get(left, right[j]).op("f32x4.mul").get(sum).op("f32x4.add").set(sum);
      }
    });
    const to = code.get(row).opWith("i32.mul", PITCH).get(column).op("i32.add").keep("i32");
    for (const [i, vectors] of sums.entries())
      for (const [j, sum] of vectors.entries())
        code.get(to, sum).access("v128.store", 4 * (MATRIX.result + i * PITCH) + 16 * j);
  };
  code.countUp(4 * TILE_ROWS, pushRowsEnd, (row) =>
    code.countUp(16 * TILE_VECTORS, pushColumnsEnd, (column) => tile(row, column)),
  );
  return code;
}

export const tileProduct = lazy(() => {
  const pages = ceilDiv(4 * (MATRIX.result + ROWS * PITCH), PAGE_BYTES);
  const memory = new WebAssembly.Memory({ initial: pages, maximum: pages });
  const { exports } = new WebAssembly.Instance(compileModule({ memory: "private", main: productCode() }), {
    env: { memory },
  });
  return {
    floats: new Float32Array(memory.buffer),
    multiply: exports.main as (columns: number, depth: number) => void,
  };
});

/** Widens the elements of one type into the product's matrices. */
export class Widener {
  private readonly floats = tileProduct().floats;
  private readonly patterns = new Int32Array(this.floats.buffer);
  private readonly values: Float32Array;

  constructor(
    type: string,
    /** Elements in 32 bits. */
    readonly perWord: number,
  ) {
    this.values = valuesByPattern(type);
  }

  /** Puts the elements of `count` words at `at`, `at + step` and so on. */
  widen(words: Int32Array, first: number, count: number, at: number, step: number): void {
    const { floats, values, perWord } = this;
    for (let i = first, to = at; i < first + count; i++, to += perWord * step) {
      const word = words[i];
      if (perWord === 2) {
        floats[to] = values[word & 0xffff];
        floats[to + step] = values[word >>> 16];
      } else if (perWord === 4) for (let j = 0; j < 4; j++) floats[to + j * step] = values[(word >>> (8 * j)) & 0xff];
      // tf32 is the upper 19 bits of an f32.
      else this.patterns[to] = word & ~0x1fff;
    }
  }
}
