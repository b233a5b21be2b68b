import { type HostInt, type HostPointer, type HostVector, scratch } from "../compiler/host/index.js";
import type { Precision } from "../core/dtypes.js";
import type { Affine } from "./epilogue.js";

/** The folded parameters of a run of channels, in a host kernel's scratch memory. An absent part takes no room. */
export class KeptAffine {
  private readonly parts: { scale?: HostPointer; shift?: HostPointer } = {};

  constructor(
    private readonly precision: Precision,
    private readonly channels: number,
  ) {}

  store(index: HostInt, affine: Affine<HostVector>): void {
    for (const part of ["scale", "shift"] as const) {
      const value = affine[part];
      if (!value) continue;
      this.parts[part] ??= scratch(this.precision, this.channels);
      this.parts[part].at(index).store(value);
    }
  }

  at(index: HostInt): Affine<HostPointer> {
    return { scale: this.parts.scale?.at(index), shift: this.parts.shift?.at(index) };
  }

  load(index: HostInt): Affine<HostVector> {
    return { scale: this.parts.scale?.at(index).load(), shift: this.parts.shift?.at(index).load() };
  }
}
