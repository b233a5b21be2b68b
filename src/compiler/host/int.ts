import type { Integer } from "../../core/arithmetic.js";
import { builder } from "./builder.js";
import type { IntOperand, IntOperation, Location, Register, Test } from "./program.js";

export type IntLike = HostInt | number;

const CONSTANT_FOLDS: Readonly<Record<Exclude<IntOperation, "move">, (a: number, b: number) => number>> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => Math.trunc(a / b),
  rem: (a, b) => a % b,
  min: Math.min,
  max: Math.max,
};

/** A signed integer as wide as an address, which in Wasm is 32 bits. `div` and `rem` are for operands that are not negative. */
export class HostInt implements Integer<HostInt> {
  constructor(
    readonly operand: IntOperand,
    /** Set for a 64-bit parameter: where all its bits are. */
    readonly parameter?: Location,
  ) {}

  static of(value: IntLike): HostInt {
    return typeof value === "number" ? new HostInt(value) : value;
  }

  add(other: IntLike): HostInt {
    return this.operand === 0 ? HostInt.of(other) : this.apply("add", other, 0);
  }

  sub(other: IntLike): HostInt {
    return this.apply("sub", other, 0);
  }

  mul(other: IntLike): HostInt {
    return this.operand === 0 || HostInt.of(other).operand === 0 ? new HostInt(0) : this.apply("mul", other, 1);
  }

  div(other: IntLike): HostInt {
    return this.apply("div", other, 1);
  }

  ceilDiv(other: IntLike): HostInt {
    return this.add(HostInt.of(other).sub(1)).div(other);
  }

  rem(other: IntLike): HostInt {
    return this.apply("rem", other);
  }

  min(other: IntLike): HostInt {
    return this.apply("min", other);
  }

  max(other: IntLike): HostInt {
    return this.apply("max", other);
  }

  lt(other: IntLike): Test {
    return this.compare("lt", other);
  }

  le(other: IntLike): Test {
    return this.compare("le", other);
  }

  eq(other: IntLike): Test {
    return this.compare("eq", other);
  }

  ne(other: IntLike): Test {
    return this.compare("ne", other);
  }

  private compare(test: Test["test"], other: IntLike): Test {
    return { test, sources: [this.operand, HostInt.of(other).operand] };
  }

  private apply(operation: keyof typeof CONSTANT_FOLDS, other: IntLike, identity?: number): HostInt {
    const a = this.operand;
    const b = HostInt.of(other).operand;
    if (b === identity) return this;
    if (typeof a === "number" && typeof b === "number") return new HostInt(CONSTANT_FOLDS[operation](a, b));
    return new HostInt(builder().define("int", (to) => ({ op: "int", operation, to, sources: [a, b] })));
  }
}

/** An integer that can be assigned. Unlike a GPU variable it is read in place: a `set` shows in every later use. */
export class IntVariable extends HostInt {
  declare readonly operand: Register;

  constructor(initial: IntLike) {
    super({ bank: "int" });
    this.set(initial);
  }

  set(value: IntLike): void {
    builder().emit({ op: "int", operation: "move", to: this.operand, sources: [HostInt.of(value).operand] });
  }
}

/** Splits a flat index into coordinates, outermost first. `sizes` are those of all axes but the outermost. */
export function unravel(index: HostInt, sizes: readonly IntLike[]): HostInt[] {
  const coordinates: HostInt[] = [];
  let rest = index;
  for (const size of sizes.toReversed()) {
    const quotient = rest.div(size);
    coordinates.unshift(rest.sub(quotient.mul(size)));
    rest = quotient;
  }
  return [rest, ...coordinates];
}
