import { type DType, sizeOf } from "../../core/dtypes.js";
import { builder, inPrecision } from "./builder.js";
import { loop } from "./control.js";
import { decode, encode, type LaneKind } from "./convert.js";
import { HostInt, type IntLike } from "./int.js";
import type { IntOperand, Location, Packing, Splat } from "./program.js";
import { deinterleave, interleaveLanes } from "./transpose.js";
import { HostVector } from "./vector.js";
import { HostWords } from "./words.js";

/** Which elements a vector access takes. */
export interface Lanes {
  /** Only this many, up to a whole vector. The other lanes of a load hold anything. */
  readonly count?: IntLike;
  /** The distance between them, where it is not one. */
  readonly stride?: IntLike;
}

/** AVX-512 masks the lanes past a count, and touches no memory for them. */
function isOneAccess(count: IntLike | undefined, stride: IntLike | undefined): boolean {
  return stride === undefined && (count === undefined || builder().target.hasMasks);
}

/** Whether the processor converts floats as it moves them. */
const isConverting = (packing: Packing): boolean => packing === "f16" || packing === "f32";

const operandOf = (count?: IntLike): IntOperand | undefined =>
  count === undefined ? undefined : HostInt.of(count).operand;

/**
 * The address of elements of one dtype. Any kernel can load and store any dtype. By default a load converts the elements
 * to the kernel's floats, and a store converts back as `copy` does.
 */
export class HostPointer {
  constructor(
    readonly dtype: DType,
    readonly location: Location,
    readonly kind: LaneKind = "floats",
  ) {}

  /** A pointer to an address that was worked out as an integer. */
  static from(dtype: DType, { operand }: HostInt): HostPointer {
    if (typeof operand === "number") throw new RangeError("a host address cannot be a constant");
    return new HostPointer(dtype, { base: operand, offset: 0 });
  }

  get address(): HostInt {
    return new HostInt(builder().define("int", (to) => ({ op: "addressOf", to, at: this.location })));
  }

  at(index: IntLike): HostPointer {
    const bytes = HostInt.of(index).mul(sizeOf(this.dtype));
    const { base, offset } = this.location;
    if (typeof bytes.operand === "number") return this.movedTo({ base, offset: offset + bytes.operand });
    const origin = typeof base === "string" ? this.movedTo({ base, offset: 0 }).address : new HostInt(base);
    return this.movedTo({ ...HostPointer.from(this.dtype, origin.add(bytes)).location, offset });
  }

  /** The same address, holding another dtype, or loading into another kind of lanes. */
  as(dtype: DType, kind = this.kind): HostPointer {
    return new HostPointer(dtype, this.location, kind);
  }

  load({ count, stride }: Lanes = {}): HostVector {
    if (!isOneAccess(count, stride)) {
      // Going through scratch memory touches only the elements asked for, so no access strays past a tensor.
      const staging = this.staging();
      loop(count ?? builder().lanes, (lane) => staging.at(lane).copyFrom(this.at(lane.mul(stride ?? 1))));
      return staging.load();
    }
    if (this.isWiderThanLanes) return deinterleave(this.byHalves(count, (half, part) => half.loadNarrowed(part)))[0];
    const { packing } = this;
    const bits = this.read(packing, count);
    return isConverting(packing) ? bits : decode(this.dtype, this.kind, bits);
  }

  store(value: HostVector, { count, stride }: Lanes = {}): void {
    if (!isOneAccess(count, stride)) {
      const staging = this.staging();
      staging.store(value);
      loop(count ?? builder().lanes, (lane) => this.at(lane.mul(stride ?? 1)).copyFrom(staging.at(lane)));
    } else if (this.isWiderThanLanes) {
      const halves = interleaveLanes([value, HostVector.of(0)]);
      const narrow = this.kind === "floats" ? "f32" : "i32";
      this.byHalves(count, (half, part, i) => half.store(decode(narrow, this.kind, halves[i]), part));
    } else {
      const { packing } = this;
      const { operand } = isConverting(packing) ? value : encode(this.dtype, this.kind, value);
      builder().emit({ op: "store", packing, at: this.location, sources: [operand], lanes: operandOf(count) });
    }
  }

  /** Loads integers or bools. An element that is wider than a lane gives its low bits. */
  loadWords(lanes?: Lanes): HostWords {
    return new HostWords(this.as(this.dtype, "integers").load(lanes));
  }

  /** Stores integers as any dtype. A narrower integer takes their low bits. */
  storeWords({ vector }: HostWords, lanes?: Lanes): void {
    this.as(this.dtype, "integers").store(vector, lanes);
  }

  /** One element, in every lane. */
  splat(): HostVector {
    const { precision, lanes } = builder();
    if (sizeOf(this.dtype) === sizeOf(precision)) return decode(this.dtype, this.kind, this.read("splat"));
    const staging = this.staging();
    const converted = scratch(precision, lanes);
    staging.copyFrom(this);
    converted.store(staging.load());
    return converted.splat();
  }

  /** `count` words of 32 bits, repeated to fill a vector of f32. */
  repeat(count: 1 | 2 | 4): HostVector {
    return this.read(({ 1: "splat", 2: "splatPair", 4: "splatBlock" } as const)[count]);
  }

  /**
   * The i64 here, or for any other dtype the 32 bits here as a signed integer. In Wasm an i64 stops at the ends of the
   * 32-bit range, so that an index which is out of range stays so.
   */
  loadInt(): HostInt {
    const type = this.dtype === "i64" ? "clamped" : "i32";
    return new HostInt(builder().define("int", (to) => ({ op: "loadInt", type, to, at: this.location })));
  }

  /** The byte here, from 0 to 255. */
  loadByte(): HostInt {
    return new HostInt(builder().define("int", (to) => ({ op: "loadInt", type: "u8", to, at: this.location })));
  }

  /** Stores an i64, or for any other dtype the integer's low 32 bits. */
  storeInt(value: IntLike): void {
    const bytes = this.dtype === "i64" ? 8 : 4;
    builder().emit({ op: "storeInt", bytes, at: this.location, sources: [HostInt.of(value).operand] });
  }

  /** Copies one element of the same dtype, bit for bit. */
  copyFrom(source: HostPointer): void {
    builder().emit({ op: "copy", bytes: sizeOf(this.dtype), at: this.location, from: source.location });
  }

  /** Asks for the cache line. The address need not be valid. */
  prefetch(): void {
    builder().emit({ op: "prefetch", at: this.location });
  }

  private movedTo(location: Location): HostPointer {
    return new HostPointer(this.dtype, location, this.kind);
  }

  private staging(): HostPointer {
    return scratch(this.dtype, builder().lanes).as(this.dtype, this.kind);
  }

  private get isWiderThanLanes(): boolean {
    return sizeOf(this.dtype) > sizeOf(builder().precision);
  }

  /** A vector of 32-bit lanes covers two vectors of 64-bit elements. */
  private byHalves<T>(count: IntLike | undefined, access: (half: HostPointer, part: Lanes, index: number) => T): T[] {
    return inPrecision("f64", () =>
      [0, builder().lanes].map((first, i) =>
        access(this.at(first), count === undefined ? {} : { count: HostInt.of(count).sub(first) }, i),
      ),
    );
  }

  /** Loads 64-bit elements, and leaves what a 32-bit lane should hold in the low half of each. */
  private loadNarrowed(part: Lanes): HostVector {
    const bits = this.read("lanes", part.count);
    return this.kind === "floats" ? encode("f32", this.dtype === "i64" ? "integers" : "floats", bits) : bits;
  }

  private get packing(): Packing {
    const { precision, target } = builder();
    const size = sizeOf(this.dtype);
    if (size === sizeOf(precision)) return "lanes";
    if (this.kind === "floats" && this.dtype === "f32") return "f32";
    if (this.kind === "floats" && this.dtype === "f16" && precision === "f32" && target.hasF16Conversion) return "f16";
    return size === 1 ? "u8" : size === 2 ? "u16" : "u32";
  }

  private read(packing: Packing | Splat, count?: IntLike): HostVector {
    const at = this.location;
    const lanes = operandOf(count);
    return new HostVector(builder().define("vector", (to) => ({ op: "load", packing, to, at, lanes })));
  }
}

/** Memory that belongs to the running thread, aligned to a cache line. It holds whatever an earlier kernel left. */
export function scratch(dtype: DType, count: number): HostPointer {
  return new HostPointer(dtype, builder().reserve(count * sizeOf(dtype)));
}

/**
 * V8 keeps loads in order but puts arithmetic off until it is needed, so a long body spills all that it has loaded. A
 * store forces it to compute the values here. Native code keeps the order anyway.
 */
export function computeHere(values: readonly HostVector[]): void {
  const { target, precision, lanes } = builder();
  if (target.isNative) return;
  for (const value of values) scratch(precision, lanes).store(value);
}

/** A mask of the first `count` lanes. */
export function firstLanes(count: HostInt): HostVector {
  return HostWords.of((lane) => lane).lt(HostWords.fromInt(count)).vector;
}
