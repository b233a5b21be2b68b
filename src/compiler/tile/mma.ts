// Tensor cores through `mma.sync`. A warp multiplies a 16-row A fragment by an 8-column B fragment.

import { chunked } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { arithmeticType } from "../dsl/convert.js";
import { type F32, f32 } from "../dsl/float.js";
import { thread } from "../dsl/geometry.js";
import { i32, type U32, u32 } from "../dsl/int.js";
import { type ConstPointer, type Pointer, pointerKind } from "../dsl/pointer.js";
import {
  BOOLEAN,
  checkCall,
  checkMethods,
  type Kind,
  kind,
  listOf,
  multipleOf,
  optional,
  record,
} from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import { coerce, compute, INTEGER, OPERAND, TYPE, type Type, typeOf, type Value, WORD } from "../dsl/value.js";
import { type Operand, vector } from "../ptx/model.js";
import { type Coordinates, type SharedTile, TILE } from "./shared-tile.js";

/** Which axis of an operand is contiguous in its tile: k, or else m for A and n for B. */
export type Major = "k" | "mn";

/** One lane's share of an operand: opaque registers in the layout that the hardware expects. */
export type Fragment = readonly U32[];

/** Part of a tile: where it starts along m (or n) and along k, and how the tile is laid out. */
export interface TileSlice {
  readonly tile: SharedTile<Value>;
  readonly major: Major;
  readonly start: U32 | number;
  readonly k: number;
}

export const MAJOR: Kind = kind('"k" or "mn"', (it) => it === "k" || it === "mn");

/** The registers of a fragment, as an operand. */
export const wordsOf = (words: Fragment): Operand => vector(words.map((word) => word.bitcast(u32).register));

/** `ldmatrix`: four 8×8 matrices of 16-bit elements. Lane i names row i % 8 of matrix i / 8. */
export function loadMatrices(
  row: ConstPointer<Value, "shared">,
  options: { readonly transpose?: boolean } = {},
): U32[] {
  checkCall("loadMatrices", arguments, {
    row: pointerKind("shared"),
    options: optional(record({ transpose: optional(BOOLEAN) })),
  });
  const registers = range(4).map(() => trace().register("b32"));
  const opcode = `ldmatrix.sync.aligned.m8n8.x4${options.transpose ? ".trans" : ""}.shared.b16`;
  trace().emit(opcode, [vector(registers), row.address]);
  return registers.map((register) => u32.wrap(register));
}

/** `stmatrix` (sm_90 and later): the reverse of `loadMatrices`. */
export function storeMatrices(row: Pointer<Value, "shared">, words: readonly U32[]): void {
  checkCall("storeMatrices", arguments, { row: pointerKind("shared"), words: listOf(WORD, 4) });
  trace().emit("stmatrix.sync.aligned.m8n8.x4.shared.b16", [row.address, wordsOf(words)]);
}

const TENSOR_CORE_NAMES: Readonly<Record<string, string>> = {
  f16: "f16",
  bf16: "bf16",
  f32: "tf32",
  i8: "s8",
  e4m3: "e4m3",
  e5m2: "e5m2",
};

/** What PTX calls an operand of this type. */
export function tensorCoreName({ name }: Type): string {
  return (
    TENSOR_CORE_NAMES[name] ??
    fail("UNSUPPORTED", `tensor cores take ${Object.keys(TENSOR_CORE_NAMES).join(", ")}, got ${name}`)
  );
}

/** The two fp8 types may be mixed. Otherwise both operands have one type. */
export function checkOperandTypes(a: Type, b: Type): void {
  if (a !== b && (a.bits !== 8 || b.bits !== 8 || a.kind !== b.kind))
    fail("INVALID_ARGUMENT", `tensor cores cannot multiply ${a.name} by ${b.name}`);
}

/** The matrix product of one warp, for operands of f16, bf16, fp8, i8, or f32 rounded to tf32. */
export class Mma {
  static readonly ROWS = 16;
  static readonly COLUMNS = 8;
  /** How far one product reaches along k: 32 bytes. */
  readonly depth: number;
  /** f32, or i32 for integers. */
  readonly sumType: Type;
  private readonly name: string;
  private readonly types: string;

  constructor(type: Type, typeOfB: Type = type) {
    checkCall("Mma", arguments, { type: TYPE, typeOfB: optional(TYPE) });
    checkOperandTypes(type, typeOfB);
    this.name = tensorCoreName(type);
    this.depth = 256 / type.bits;
    this.sumType = type.kind === "float" ? f32 : i32;
    const sum = arithmeticType(this.sumType);
    this.types = `${sum}.${this.name}.${tensorCoreName(typeOfB)}.${sum}`;
  }

  /** The A fragments of `rows` rows, a multiple of 16. */
  loadA(slice: TileSlice, rows: number): Fragment[] {
    return range(rows / 16).map((i) => this.loadQuadrants(slice, 16 * i, "mn"));
  }

  /** The B fragments of `columns` columns, a multiple of 16. */
  loadB(slice: TileSlice, columns: number): Fragment[] {
    return range(columns / 16).flatMap((i) => chunked(this.loadQuadrants(slice, 16 * i, "k"), 2));
  }

  /** a·b + initial, where `initial` and the result are this lane's four accumulators of a 16×8 tile. */
  multiply<S extends Value>(a: Fragment, b: Fragment, initial: readonly (S | number)[]): S[] {
    const accumulators = initial.map((sum) => coerce(this.sumType, sum) as S);
    const isTuring = !trace().target.hasDeepMma;
    // Turing's instructions are half as deep, and for integers half as high too.
    if (isTuring && this.name === "f16")
      return chunked(a, 2).reduce((sum, half, k) => this.issue("m16n8k8", half, [b[k]], sum), accumulators);
    if (isTuring && this.name === "s8")
      return chunked(accumulators, 2).flatMap((pair, half) =>
        b.reduce((sum, word, k) => this.issue("m8n8k16", [a[2 * k + half]], [word], sum), pair),
      );
    const shape = `m16n8k${this.depth}`;
    if (this.depth < 32 || this.sumType !== f32) return this.issue(shape, a, b, accumulators);
    // The tensor cores keep only about 14 bits of an fp8 sum, so the running total stays outside them.
    const products = this.issue(shape, a, b, new Array<F32>(4).fill(f32.of(0)));
    return accumulators.map((sum, i) => coerce(typeOf(sum), products[i].add(coerce(f32, sum))));
  }

  /** Where this lane's accumulator 0 lies in the 16×8 result. 1 is beside it; 2 and 3 are eight rows down. */
  static get position(): Coordinates<U32> {
    return [thread.lane.div(4), thread.lane.rem(4).mul(2)];
  }

  /** `Mma.position`, which is the same for every type. */
  get position(): Coordinates<U32> {
    return Mma.position;
  }

  private issue<S extends Value>(shape: string, a: Fragment, b: Fragment, accumulators: readonly S[]): S[] {
    const type = typeOf(accumulators[0]);
    const results = accumulators.map(() => trace().register(type.register));
    const sources = [wordsOf(a), wordsOf(b), vector(accumulators.map((sum) => sum.register))];
    trace().emit(`mma.sync.aligned.${shape}.row.col.${this.types}`, [vector(results), ...sources]);
    return results.map((register) => type.wrap(register));
  }

  /**
   * Loads 16 rows by `depth` as four registers, each with eight rows by half the depth. `first` is the axis along which
   * the second register follows the first. The order matters, since a fragment outside neighbouring registers costs
   * moves.
   */
  private loadQuadrants({ tile, major, start, k }: TileSlice, offset: number, first: Major): U32[] {
    const { lane } = thread;
    const origin = coerce(u32, start);
    const halfDepth = this.depth / 2;
    const [rowBit, depthBit] = first === "mn" ? [0, 1] : [1, 0];
    const matrix = lane.div(8);
    const row = origin.add(matrix.shr(rowBit).and(1).mul(8));
    const depth = matrix.shr(depthBit).and(1).mul(halfDepth);
    let quadrants: U32[];
    if (major === "k") quadrants = loadMatrices(tile.at([row.add(lane.rem(8)), depth], [offset, k]));
    else if (tile.type.bits === 8)
      return fail("UNSUPPORTED", "8-bit operands cannot be transposed; their depth must be contiguous");
    else if (this.name !== "tf32") {
      quadrants = loadMatrices(tile.at([depth.add(lane.rem(8)), row], [k, offset]), { transpose: true });
    } else {
      // `ldmatrix` transposes 16-bit elements only. Swizzled, the first four rows of a tile share half the banks, so
      // odd lanes read their deeper row first.
      const odd = lane.and(1);
      const words = range(4).map((i) => {
        const ownDepth = lane.rem(4).add(odd.xor((i >> depthBit) & 1).mul(halfDepth));
        const place = [k, offset + ((i >> rowBit) & 1) * 8] as const;
        const element = tile.at([ownDepth, origin.add(lane.div(4))], place);
        return element.as(u32).load();
      });
      quadrants = words.map((word, i) => odd.eq(1).select(words[i ^ (1 << depthBit)], word));
    }
    // The tensor core would truncate; rounding to nearest halves the error and removes its bias.
    return this.name === "tf32" ? quadrants.map((word) => compute(u32, "cvt.rna.tf32.f32", word)) : quadrants;
  }
}

const SLICE = record({ tile: TILE, major: MAJOR, start: INTEGER, k: multipleOf(1, 0) });

checkMethods("", Mma.prototype, {
  loadA: { slice: SLICE, rows: multipleOf(16) },
  loadB: { slice: SLICE, columns: multipleOf(16) },
  multiply: { a: listOf(WORD, 4), b: listOf(WORD, 2), accumulators: listOf(OPERAND, 4) },
});
