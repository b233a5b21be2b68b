import { type DType, isReal, type Precision, sizeOf } from "../../core/dtypes.js";
import { builder } from "./builder.js";
import { BYTES } from "./bytes.js";
import { loop } from "./control.js";
import { HALVES } from "./halves.js";
import { HostInt, type IntLike } from "./int.js";
import type { IntOperand, Location, Packing, Splat } from "./program.js";
import { HostVector } from "./vector.js";

/** Which elements a vector access takes. */
export interface Lanes {
  /** Only this many, up to a whole vector. The other lanes of a load hold anything. */
  readonly count?: IntLike;
  /** The distance between them, where it is not one. */
  readonly stride?: IntLike;
}

/** Whether a kernel of one precision can load and store a dtype. Codes need a kernel that keeps them in range. */
export function canAccess(precision: Precision, dtype: DType, hasCodes = false): boolean {
  if (hasCodes && precision === "f32" && dtype in BYTES) return true;
  return precision === "f64"
    ? dtype === "f64" || dtype === "f32"
    : dtype === "bool" || (isReal(dtype) && dtype !== "f64");
}

/** AVX-512 masks the lanes past a count, and touches no memory for them. */
function isOneAccess(count: IntLike | undefined, stride: IntLike | undefined): boolean {
  return stride === undefined && (count === undefined || builder().target.hasMasks);
}

const operandOf = (count?: IntLike): IntOperand | undefined =>
  count === undefined ? undefined : HostInt.of(count).operand;

/** The address of elements of one dtype. Loads convert them to the kernel's precision, and stores back. */
export class HostPointer {
  constructor(
    readonly dtype: DType,
    readonly location: Location,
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
    if (typeof bytes.operand === "number") return new HostPointer(this.dtype, { base, offset: offset + bytes.operand });
    const origin =
      typeof base === "string" ? new HostPointer(this.dtype, { base, offset: 0 }).address : new HostInt(base);
    return new HostPointer(this.dtype, { ...HostPointer.from(this.dtype, origin.add(bytes)).location, offset });
  }

  /** The same address, holding another dtype. */
  as(dtype: DType): HostPointer {
    return new HostPointer(dtype, this.location);
  }

  load({ count, stride }: Lanes = {}): HostVector {
    if (isOneAccess(count, stride)) {
      const raw = this.read(this.packing, count);
      return this.conversion?.widen(raw) ?? raw;
    }
    // Going through scratch memory touches only the elements asked for, so no access strays past a tensor.
    const staging = scratch(this.dtype, builder().lanes);
    loop(count ?? builder().lanes, (lane) => staging.at(lane).copyFrom(this.at(lane.mul(stride ?? 1))));
    return staging.load();
  }

  /** One element, in every lane. */
  splat(): HostVector {
    const { precision, lanes } = builder();
    if (this.dtype === precision) return this.read("splat");
    const narrow = scratch(this.dtype, lanes);
    const wide = scratch(precision, lanes);
    narrow.copyFrom(this);
    wide.store(narrow.load());
    return wide.splat();
  }

  /** So many words of 32 bits, repeated to fill a vector of f32. */
  repeat(count: 1 | 2 | 4): HostVector {
    return this.read(({ 1: "splat", 2: "splatPair", 4: "splatBlock" } as const)[count]);
  }

  store(value: HostVector, { count, stride }: Lanes = {}): void {
    if (isOneAccess(count, stride)) {
      const { packing } = this;
      const { operand } = this.conversion?.narrow(value) ?? value;
      builder().emit({ op: "store", packing, at: this.location, sources: [operand], lanes: operandOf(count) });
      return;
    }
    const staging = scratch(this.dtype, builder().lanes);
    staging.store(value);
    loop(count ?? builder().lanes, (lane) => this.at(lane.mul(stride ?? 1)).copyFrom(staging.at(lane)));
  }

  /** The 32 bits here, as a signed integer. */
  loadInt(): HostInt {
    return new HostInt(builder().define("int", (to) => ({ op: "loadInt", type: "i32", to, at: this.location })));
  }

  /** The byte here, from 0 to 255. */
  loadByte(): HostInt {
    return new HostInt(builder().define("int", (to) => ({ op: "loadInt", type: "u8", to, at: this.location })));
  }

  /** Stores the low 32 bits of an integer. */
  storeInt(value: IntLike): void {
    builder().emit({ op: "storeInt", at: this.location, sources: [HostInt.of(value).operand] });
  }

  /** Copies one element of the same dtype, bit for bit. */
  copyFrom(source: HostPointer): void {
    builder().emit({ op: "copy", bytes: sizeOf(this.dtype), at: this.location, from: source.location });
  }

  /** Asks for the cache line. The address need not be valid. */
  prefetch(): void {
    builder().emit({ op: "prefetch", at: this.location });
  }

  /** Where the processor does not convert as it moves. */
  private get conversion() {
    if (this.packing === "u8") return BYTES[this.dtype as keyof typeof BYTES];
    return this.packing === "u16" ? HALVES[this.dtype as keyof typeof HALVES] : undefined;
  }

  private get packing(): Packing {
    const { precision, target } = builder();
    if (!canAccess(precision, this.dtype, true))
      throw new RangeError(`an ${precision} host kernel cannot hold ${this.dtype}`);
    if (this.dtype === precision) return "lanes";
    if (this.dtype === "f32") return "f32";
    if (this.dtype in BYTES) return "u8";
    return this.dtype === "f16" && target.hasF16Conversion ? "f16" : "u16";
  }

  private read(packing: Packing | Splat, count?: IntLike): HostVector {
    const at = this.location;
    const lanes = operandOf(count);
    return new HostVector(builder().define("vector", (to) => ({ op: "load", packing, to, at, lanes })));
  }
}

/** Memory of the running thread's own, aligned to a cache line. It holds whatever an earlier kernel left. */
export function scratch(dtype: DType, count: number): HostPointer {
  return new HostPointer(dtype, builder().reserve(count * sizeOf(dtype)));
}

/**
 * V8 keeps loads in order but puts arithmetic off until it is needed, so a long body spills all that it has loaded. A
 * store makes it work these values out here. Native code already does.
 */
export function computeHere(values: readonly HostVector[]): void {
  const { target, precision, lanes } = builder();
  if (target.isNative) return;
  for (const value of values) scratch(precision, lanes).store(value);
}

/** An integer from 0 to 2²³ − 1, as a float in every lane. */
export function splatInt(value: HostInt): HostVector {
  const { precision, lanes } = builder();
  // In the float 2^fractionBits, the lowest bit counts one.
  const [anchor, lowWord] = precision === "f32" ? [2 ** 23, 0x4b000000] : [2 ** 52, 0];
  const staging = scratch(precision, lanes);
  if (precision === "f64") staging.store(HostVector.of(anchor));
  staging.storeInt(value.add(lowWord));
  return staging.splat().sub(anchor);
}

/** A mask of the first `count` lanes. */
export function firstLanes(count: HostInt): HostVector {
  const { precision, lanes } = builder();
  const window = scratch(precision, 2 * lanes);
  window.store(HostVector.bits(0xffffffff));
  window.at(lanes).store(HostVector.of(0));
  return window.at(HostInt.of(lanes).sub(count)).load();
}
