import { type U32, u32, u64 } from "./int.js";
import { checkCall, listOf } from "./signature.js";
import { coerce, INTEGER, Value } from "./value.js";

/**
 * A `u32` that is fixed for a launch. A GPU has no integer divider, so the host works out a multiplier and a
 * shift, and `x.div(divisor)` takes three instructions instead of about twenty.
 */
export class Divisor {
  /** @internal */
  constructor(
    readonly value: U32,
    private readonly multiplier: U32,
    private readonly shift: U32,
  ) {}

  /** @internal */
  quotient(dividend: U32): U32 {
    return dividend.mulHigh(this.multiplier).to(u64).add(dividend.to(u64)).shr(this.shift).to(u32);
  }
}

/** The three words that stand for a divisor among a kernel's parameters. */
export function divisorWords(value: number): [value: number, multiplier: number, shift: number] {
  const shift = 32 - Math.clz32(value - 1);
  // The true multiplier has 33 bits. Its top bit is the addition in `quotient`.
  const multiplier = (((1n << BigInt(shift)) - BigInt(value)) << 32n) / BigInt(value) + 1n;
  return [value, Number(multiplier), shift];
}

/** Splits a flat index into coordinates, outermost first. `sizes` are those of all axes but the outermost. */
export function unravel(index: U32, sizes: readonly (Divisor | number)[]): U32[] {
  checkCall("unravel", arguments, {
    index: INTEGER,
    sizes: listOf((size) => (size instanceof Divisor ? undefined : INTEGER(size))),
  });
  const coordinates: U32[] = [];
  let rest = index instanceof Value ? index : coerce(u32, index);
  for (const size of sizes.toReversed()) {
    coordinates.unshift(rest.rem(size));
    rest = rest.div(size);
  }
  return [rest, ...coordinates];
}
