import { range } from "../../core/integers.js";
import { builder } from "./builder.js";
import type { HostInt } from "./int.js";
import { NARROW_FLOATS } from "./narrow-floats.js";
import type { HostPointer } from "./pointer.js";
import type { Location, Test, VectorOperation } from "./program.js";
import { HostVector } from "./vector.js";

type Other = HostWords | number | bigint;

/** Adding one of these to a small whole float leaves the number in the sum's low bits, in two's complement. */
export const ANCHORS = { f32: 1.5 * 2 ** 23, f64: 1.5 * 2 ** 52 } as const;

const laneBits = (): number => (builder().precision === "f32" ? 32 : 64);
const hasAllInstructions = (): boolean => laneBits() === 32 || builder().target.hasFullInt64;
const wordsOf = (value: Other): HostWords => (value instanceof HostWords ? value : HostWords.of(value));

/**
 * One SIMD register of integers, which wrap. Lanes are as wide as the kernel's floats: 32 bits for f32, and 64 for f64.
 * They are signed unless a method says otherwise. A comparison gives a mask, with all ones in the lanes where it holds.
 */
export class HostWords {
  constructor(
    /** The same bits, for variables, shuffles and masks of floats. */
    readonly vector: HostVector,
  ) {}

  /** A constant: the same in every lane, or a function of the lane's number. */
  static of(value: number | bigint | ((lane: number) => number)): HostWords {
    const values = range(builder().lanes).map((lane) => (typeof value === "function" ? value(lane) : value));
    const array = laneBits() === 32 ? Int32Array.from(values, Number) : BigInt64Array.from(values, BigInt);
    return new HostWords(HostVector.fromArray(array));
  }

  /** An integer in every lane. A 64-bit parameter keeps all its bits in Wasm too. */
  static fromInt({ operand, parameter }: HostInt): HostWords {
    const at: Location = parameter ?? builder().reserve(8);
    if (!parameter) builder().emit({ op: "storeInt", bytes: 8, at, sources: [operand] });
    return new HostWords(
      new HostVector(builder().define("vector", (to) => ({ op: "load", packing: "splat", to, at }))),
    );
  }

  /** Floats, rounded toward zero. A lane that does not fit gives any value. */
  static truncate(x: HostVector): HostWords {
    if (hasAllInstructions()) return new HostWords(x.apply("toInteger"));
    // The two halves are converted apart, each by adding the anchor.
    const whole = x.apply("trunc");
    const high = whole.mul(2 ** -32).add(ANCHORS.f64);
    const low = high.sub(ANCHORS.f64).fma(-(2 ** 32), whole);
    const anchor = new HostWords(HostVector.of(ANCHORS.f64));
    return new HostWords(high).shl(32).add(new HostWords(low.add(ANCHORS.f64)).sub(anchor));
  }

  /**
   * Sixteen bytes from one address for each block of a vector. Loading several addresses into one register saves the
   * shuffles that would cross its blocks.
   */
  private static loadBlocks(pointers: readonly HostPointer[]): HostVector {
    const places = pointers.map(({ location }) => location);
    return new HostVector(
      builder().define("vector", (to) =>
        places.length > 1 ? { op: "loadBlocks", to, places } : { op: "load", packing: "lanes", to, at: places[0] },
      ),
    );
  }

  /**
   * Loads four words from each address, and gives each address `spread` neighbouring lanes. With a spread of one, lane i
   * of result j is word j at address i. With a larger one, word j is in result j / `spread`.
   */
  static loadAcross(pointers: readonly HostPointer[], spread: 1 | 2 | 4 = 1): HostWords[] {
    const count = 4 / spread;
    const rows = range(count).map((i) => HostWords.loadBlocks(pointers.filter((_, lane) => lane % count === i)));
    if (spread === 4) return [new HostWords(rows[0])];
    if (spread === 2)
      return (["evenPairs", "oddPairs"] as const).map((it) => new HostWords(rows[0].unzip(it, rows[1])));
    const [evens, odds] = (["evens", "odds"] as const).map((part) =>
      [0, 2].map((i) => rows[i].unzip(part, rows[i + 1])),
    );
    return (["evens", "odds"] as const).flatMap((part) =>
      [evens, odds].map(([a, b]) => new HostWords(a.unzip(part, b))),
    );
  }

  and(other: Other): HostWords {
    return this.apply("and", other);
  }

  or(other: Other): HostWords {
    return this.apply("or", other);
  }

  xor(other: Other): HostWords {
    return this.apply("xor", other);
  }

  not(): HostWords {
    return this.xor(-1);
  }

  add(other: Other): HostWords {
    return this.apply("addBits", other);
  }

  sub(other: Other): HostWords {
    return this.apply("subBits", other);
  }

  mul(other: Other): HostWords {
    if (laneBits() === 32 || builder().target.hasMul64) return this.apply("mulBits", other);
    const crossed = this.shr(32)
      .apply("mulLowHalves", other)
      .add(this.apply("mulLowHalves", wordsOf(other).shr(32)));
    return this.apply("mulLowHalves", other).add(crossed.shl(32));
  }

  /** Rounds toward zero. A divisor of zero gives any value, and does not trap. */
  div(other: Other): HostWords {
    // No instruction divides integer lanes. The reciprocal is made a little small, so that an estimate from floats is
    // never too large. Two estimates leave the quotient at most one short.
    const divisor = wordsOf(other);
    const reciprocal = HostVector.of(1 - 2 ** (laneBits() === 32 ? -21 : -50)).div(divisor.toFloat());
    const estimate = (dividend: HostWords): HostWords => HostWords.truncate(dividend.toFloat().mul(reciprocal));
    const first = estimate(this);
    const quotient = first.add(estimate(this.sub(first.mul(divisor))));
    const isExact = this.sub(quotient.mul(divisor)).abs().below(divisor.abs());
    return isExact.select(quotient, quotient.add(this.xor(divisor).lt(0).or(1)));
  }

  neg(): HostWords {
    return HostWords.of(0).sub(this);
  }

  abs(): HostWords {
    return this.max(this.neg());
  }

  min(other: Other): HostWords {
    return hasAllInstructions() ? this.apply("minBits", other) : this.lt(other).select(this, other);
  }

  max(other: Other): HostWords {
    return hasAllInstructions() ? this.apply("maxBits", other) : this.lt(other).select(other, this);
  }

  /** A number must be less than the lanes' width. A count for each lane is unsigned, and may shift every bit out. */
  shl(count: HostWords | number): HostWords {
    return this.shift("shl", count);
  }

  /** Shifts zeros in. */
  shr(count: HostWords | number): HostWords {
    return this.shift("shr", count);
  }

  /** Shifts copies of the sign in. */
  sar(count: HostWords | number): HostWords {
    const sign = this.lt(0);
    return this.xor(sign).shr(count).xor(sign);
  }

  eq(other: Other): HostWords {
    return this.apply("eqBits", other);
  }

  ne(other: Other): HostWords {
    return this.eq(other).not();
  }

  lt(other: Other): HostWords {
    return this.apply("ltBits", other);
  }

  le(other: Other): HostWords {
    return this.gt(other).not();
  }

  gt(other: Other): HostWords {
    return wordsOf(other).lt(this);
  }

  ge(other: Other): HostWords {
    return this.lt(other).not();
  }

  /** Less than, with both sides unsigned. */
  below(other: Other): HostWords {
    const signBit = 2 ** (laneBits() - 1);
    return this.xor(signBit).lt(wordsOf(other).xor(signBit));
  }

  /** Takes `ifTrue` in the lanes where this mask holds. */
  select(ifTrue: Other, ifFalse: Other): HostWords {
    return this.apply("select", ifTrue, ifFalse);
  }

  /** Whether this mask holds in some lane. */
  any(): Test {
    return this.vector.any();
  }

  /** The nearest floats. */
  toFloat(): HostVector {
    if (hasAllInstructions()) return this.vector.apply("toFloat");
    // Each half becomes the low bits of a float's fraction. Only the last addition rounds.
    const highAnchor = 2 ** 84 + 2 ** 63;
    const high = this.shr(32).vector.bitwise("xor", HostVector.of(highAnchor));
    const low = this.and(2 ** 32 - 1).vector.bitwise("or", HostVector.of(2 ** 52));
    return high.sub(highAnchor + 2 ** 52).add(low);
  }

  // The methods below are for 32-bit lanes. Most treat a lane as two integers of 16 bits or four of 8.

  /** The two halves of each lane's unsigned 64-bit product. */
  mulWide(factor: number): { low: HostWords; high: HostWords } {
    const [first, second] = (["mulFirstPair", "mulSecondPair"] as const).map((it) => this.apply(it, factor).vector);
    return { low: new HostWords(first.unzip("evens", second)), high: new HostWords(first.unzip("odds", second)) };
  }

  addShorts(other: Other): HostWords {
    return this.apply("addShorts", other);
  }

  shlShorts(count: number): HostWords {
    return new HostWords(this.vector.shift("shlShorts", count));
  }

  /** The even bytes and the odd bytes, each sign-extended to 16 bits. */
  widenBytes(): HostWords[] {
    const high = ({ vector }: HostWords): HostWords => new HostWords(vector.shift("sarShorts", 8));
    // On x86 a product with ones does the work of two shifts.
    const even = builder().target.hasByteDot ? HostWords.of(0x00010001).dotBytes(this) : high(this.shlShorts(8));
    return [even, high(this)];
  }

  /** Multiplies these bytes, each from 0 to 127, by signed ones, and adds each pair of products in 16 bits. */
  dotBytes(signed: Other): HostWords {
    return this.apply("dotBytes", signed);
  }

  /** Multiplies signed 16-bit integers, and adds each pair of products in 32 bits. */
  dotShorts(other: Other): HostWords {
    return this.apply("dotShorts", other);
  }

  /** Multiplies these unsigned bytes by signed ones, and adds each four products to a 32-bit sum. It needs VNNI. */
  addDotBytes(signed: HostWords, sums: Other): HostWords {
    return this.apply("addDotBytes", signed, sums);
  }

  /** `table[byte]` for each of these bytes, which are below 16. */
  lookUpBytes(table: readonly number[]): HostWords {
    const bytes = Uint8Array.from(range(builder().target.vectorBytes), (i) => table[i % table.length]);
    return new HostWords(new HostVector({ bytes })).apply("lookUpBytes", this);
  }

  /** Moves one byte of each lane, and clears the others. */
  moveByte(from: number, to: number): HostWords {
    if (from === to) return this.and(0xff * 256 ** to);
    // An index with its top bit set gives zero.
    const bytes = Uint8Array.from(range(builder().target.vectorBytes), (i) =>
      i % 4 === to ? (i % 16) - to + from : 0x80,
    );
    return this.apply("lookUpBytes", new HostWords(new HostVector({ bytes })));
  }

  /** Converts the f16 in the low half of each lane. The high half must be zero. */
  widenHalf(): HostVector {
    return builder().target.hasF16Conversion ? this.vector.apply("widenHalf") : NARROW_FLOATS.f16.widen(this.vector);
  }

  private shift(direction: "shl" | "shr", count: HostWords | number): HostWords {
    if (typeof count === "number") return count === 0 ? this : new HostWords(this.vector.shift(direction, count));
    if (builder().target.hasShiftsByLane) return this.apply(`${direction}ByLane`, count);
    // Wasm shifts all lanes alike, so each bit of the count takes a step of its own.
    const steps = range(Math.log2(laneBits())).map((bit) => 2 ** bit);
    const inRange = this.and(count.and(-laneBits()).eq(0));
    return steps.reduce((it, step) => count.and(step).eq(0).select(it, it.shift(direction, step)), inRange);
  }

  private apply(operation: VectorOperation, ...others: readonly Other[]): HostWords {
    return new HostWords(this.vector.apply(operation, ...others.map((it) => wordsOf(it).vector)));
  }
}
