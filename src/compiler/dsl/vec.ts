import { chunked } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { vector } from "../ptx/model.js";
import type { Float } from "./float.js";
import { type Int, type U32, u8, u16, u32, u64 } from "./int.js";
import { checkArities, checkKind, checkMethods, FUNCTION, kind, listOf, OFFSET, optional } from "./signature.js";
import { trace } from "./trace.js";
import {
  ARITHMETIC,
  checkStorable,
  checkType,
  compute,
  TYPE,
  type Type,
  typeOf,
  VALUE,
  type Value,
  WORD,
} from "./value.js";

export interface Numeric<V> {
  add(other: V | number): V;
  sub(other: V | number): V;
  mul(other: V | number): V;
}

function split<V extends Value>(type: Type<V>, whole: Value): V[] {
  const halves = range(2).map(() => trace().register(type.register));
  trace().emit(`mov.b${whole.type.bits}`, [vector(halves), whole.register], { removable: true });
  return halves.map((half) => type.wrap(half));
}

function unpack<V extends Value>(type: Type<V>, words: readonly U32[]): V[] {
  if (type.bits === 32) return words.map((word) => word.bitcast(type));
  if (type.bits === 64) return chunked(words, 2).map((pair) => join(u64, pair).bitcast(type));
  if (type.register === "b16") return words.flatMap((word) => split(type, word));
  const bits: Type<Int> = type.bits === 8 ? u8 : u16;
  const shifts = range(32 / type.bits).map((i) => i * type.bits);
  return words.flatMap((word) => shifts.map((shift) => word.shr(shift).to(bits).bitcast(type)));
}

function join<V extends Value>(type: Type<V>, halves: readonly Value[]): V {
  return compute(type, `mov.b${type.bits}`, vector(halves.map((half) => half.register)));
}

function pack(lanes: readonly Value[]): U32[] {
  const { bits, register } = lanes[0].type;
  if (bits === 32) return lanes.map((lane) => lane.bitcast(u32));
  if (bits === 64) return lanes.flatMap((lane) => split(u32, lane));
  if ((lanes.length * bits) % 32 !== 0) fail("INVALID_ARGUMENT", `${lanes.length} lanes of ${bits} bits fill no word`);
  if (register === "b16") return chunked(lanes, 2).map((pair) => join(u32, pair));
  const fields = lanes.map((lane) => lane.bitcast<Int>(bits === 8 ? u8 : u16).to(u32));
  return chunked(fields, 32 / bits).map((group) => group.reduce((word, field, i) => word.or(field.shl(i * bits))));
}

/** A few values of one type that one thread holds, and moves to and from memory together. */
export class Vec<V extends Value> {
  private constructor(
    readonly lanes: readonly V[],
    private readonly packed?: readonly U32[],
  ) {}

  static of<V extends Value>(lanes: readonly V[]): Vec<V> {
    if (lanes.length === 0 || lanes.some((lane) => lane.type !== lanes[0].type)) {
      fail("INVALID_ARGUMENT", "a Vec needs one or more GPU values, all of one type");
    }
    return new Vec(lanes);
  }

  /** The lanes that 32-bit words hold, lowest first. Unpacking costs nothing unless a lane is used. */
  static fromWords<V extends Value>(type: Type<V>, words: readonly U32[]): Vec<V> {
    if (words.length === 0 || (32 * words.length) % checkStorable(type).bits !== 0)
      fail("INVALID_ARGUMENT", `Vec.fromWords: ${words.length} words do not make whole lanes of ${type.name}`);
    const packed = words.map((word) => word.bitcast(u32));
    return new Vec(unpack(type, packed), packed);
  }

  /** Joins vectors end to end. */
  static concat<V extends Value>(parts: readonly Vec<V>[]): Vec<V> {
    const packed = parts.every((part) => part.packed) ? parts.flatMap((part) => part.words()) : undefined;
    return new Vec(Vec.of(parts.flatMap((part) => part.lanes)).lanes, packed);
  }

  get type(): Type<V> {
    return typeOf(this.lanes[0] ?? fail("INVALID_ARGUMENT", "an empty slice of a Vec can only be given to Vec.concat"));
  }

  /** The lanes packed into 32-bit words. */
  words(): readonly U32[] {
    return this.packed ?? pack(this.lanes);
  }

  /** The lanes from `start` up to `end`. A slice with none serves only as a part for `concat`. */
  slice(start: number, end: number): Vec<V> {
    const [first, last] = [start, end].map((lane) => (lane * this.type.bits) / 32);
    const whole = Number.isInteger(first) && Number.isInteger(last);
    return new Vec(this.lanes.slice(start, end), whole ? this.packed?.slice(first, last) : undefined);
  }

  map<W extends Value>(formula: (lane: V, index: number) => W): Vec<W> {
    return Vec.of(this.lanes.map(formula));
  }

  to<W extends Value>(type: Type<W>): Vec<W> {
    if ((checkType(type) as Type) === this.type) return this as Vec<Value> as Vec<W>;
    const inPairs = this.type.name === "f32" && type.register === "b16" && this.lanes.length % 2 === 0;
    if (!inPairs || !trace().target.hasPairConversion) return this.map((lane) => lane.to(type));
    const words = chunked(this.lanes, 2).map(([low, high]) => compute(u32, `cvt.rn.${type.name}x2.f32`, high, low));
    return Vec.fromWords(type, words);
  }

  add<N extends Value & Numeric<N>>(this: Vec<N>, other: Vec<N> | N | number): Vec<N> {
    return this.map((lane, i) => checkKind("add: a lane", lane, ARITHMETIC).add(this.laneOf(other, i)));
  }

  sub<N extends Value & Numeric<N>>(this: Vec<N>, other: Vec<N> | N | number): Vec<N> {
    return this.map((lane, i) => checkKind("sub: a lane", lane, ARITHMETIC).sub(this.laneOf(other, i)));
  }

  mul<N extends Value & Numeric<N>>(this: Vec<N>, other: Vec<N> | N | number): Vec<N> {
    return this.map((lane, i) => checkKind("mul: a lane", lane, ARITHMETIC).mul(this.laneOf(other, i)));
  }

  sum<N extends Value & Numeric<N>>(this: Vec<N>): N {
    return checkKind("sum: lanes", Vec.of(this.lanes).lanes, listOf(ARITHMETIC)).reduce((a, b) => a.add(b));
  }

  dot<F extends Float>(this: Vec<F>, other: Vec<F>): F {
    if (this.type.kind !== "float") fail("INVALID_ARGUMENT", `dot needs floats, got ${this.type.name}`);
    const zero: Float = this.type.of(0);
    return this.lanes.reduce((sum, lane, i) => lane.fma(this.laneOf(other, i), sum), zero) as F;
  }

  private laneOf(other: Vec<V> | V | number, index: number): V | number {
    if (!(other instanceof Vec)) return other;
    if (other.lanes.length === this.lanes.length) return other.lanes[index];
    return fail("INVALID_ARGUMENT", `a Vec of ${this.lanes.length} lanes meets one of ${other.lanes.length}`);
  }
}

checkMethods("Vec", Vec, {
  of: { lanes: listOf(VALUE) },
  fromWords: { type: TYPE, words: listOf(WORD) },
  concat: { parts: listOf(kind("a Vec", (it) => it instanceof Vec)) },
});
checkArities(Vec.prototype, ["slice", "map", "laneOf"]);
checkMethods("", Vec.prototype, { slice: { start: OFFSET, end: optional(OFFSET) }, map: { formula: FUNCTION } });
