import { range } from "../../core/integers.js";
import { builder } from "./builder.js";
import { HALVES } from "./halves.js";
import type { HostPointer } from "./pointer.js";
import type { VectorOperation } from "./program.js";
import { HostVector } from "./vector.js";

type Other = HostWords | number;

/** A vector of an f32 kernel as integers: each lane is one of 32 bits, two of 16 or four of 8. */
export class HostWords {
  constructor(
    /** The same bits, for loads, stores and variables. */
    readonly vector: HostVector,
  ) {}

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
   * Sixteen bytes from each address, of which each gets `spread` neighbouring lanes. With one, lane i of result j is
   * word j at address i. With more, those words are in results j / `spread`.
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

  add(other: Other): HostWords {
    return this.apply("addBits", other);
  }

  mul(other: Other): HostWords {
    return this.apply("mulWords", other);
  }

  shl(count: number): HostWords {
    return count === 0 ? this : new HostWords(this.vector.shift("shl", count));
  }

  shr(count: number): HostWords {
    return count === 0 ? this : new HostWords(this.vector.shift("shr", count));
  }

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
    const { hasByteDot } = builder().target;
    const even = hasByteDot ? new HostWords(HostVector.bits(0x00010001)).dotBytes(this) : high(this.shlShorts(8));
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

  /** Of signed 32-bit integers. */
  toFloat(): HostVector {
    return this.apply("toFloat").vector;
  }

  /** The value of the f16 that is all that each lane holds. */
  widenHalf(): HostVector {
    return builder().target.hasF16Conversion ? this.apply("widenHalf").vector : HALVES.f16.widen(this.vector);
  }

  private apply(operation: VectorOperation, ...others: readonly Other[]): HostWords {
    const sources = [this, ...others].map((it) => (typeof it === "number" ? HostVector.bits(it) : it.vector).operand);
    return new HostWords(
      new HostVector(builder().define("vector", (to) => ({ op: "vector", operation, to, sources }))),
    );
  }
}
