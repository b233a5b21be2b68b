import type { Choice, Real } from "../../core/arithmetic.js";
import type { Precision } from "../../core/dtypes.js";
import { exp } from "../../core/functions.js";
import { hasFusedMultiplyAdd } from "../wasm/fused.js";
import { builder } from "./builder.js";
import { loopWhile, rarely } from "./control.js";
import { HostInt } from "./int.js";
import type { Constant, Register, Test, Unzip, VectorOperand, VectorOperation } from "./program.js";

type Other = HostVector | number;

/** One SIMD register of floats, in the precision of the kernel. */
export class HostVector implements Real<HostVector>, Choice<HostVector> {
  constructor(readonly operand: VectorOperand) {}

  /** A constant: the same in every lane, or a function of the lane's number. */
  static of(value: number | ((lane: number) => number)): HostVector {
    const { precision, lanes } = builder();
    const values = Array.from({ length: lanes }, (_, lane) => (typeof value === "number" ? value : value(lane)));
    return HostVector.fromArray((precision === "f32" ? Float32Array : Float64Array).from(values));
  }

  /** A constant with this pattern in every 32 bits. */
  static bits(pattern: number): HostVector {
    return HostVector.fromArray(new Uint32Array(builder().target.vectorBytes / 4).fill(pattern));
  }

  /** A constant with the bytes of a typed array. */
  static fromArray({ buffer }: ArrayBufferView): HostVector {
    return new HostVector({ bytes: new Uint8Array(buffer) });
  }

  /** An integer's value, in every lane. */
  static fromInt({ operand }: HostInt): HostVector {
    return new HostVector(builder().define("vector", (to) => ({ op: "fromInt", to, sources: [operand] })));
  }

  /** The first lane, truncated. It must fit 32 bits. */
  toInt(): HostInt {
    return new HostInt(builder().define("int", (to) => ({ op: "toInt", to, sources: [this.operand] })));
  }

  get precision(): Precision {
    return builder().precision;
  }

  constant(value: number): HostVector {
    return HostVector.of(value);
  }

  add(other: Other): HostVector {
    return this.apply("add", other);
  }

  sub(other: Other): HostVector {
    return this.apply("sub", other);
  }

  mul(other: Other): HostVector {
    return other === 1 ? this : this.apply("mul", other);
  }

  div(other: Other): HostVector {
    return this.apply("div", other);
  }

  quickDiv(other: Other): HostVector {
    return this.div(other);
  }

  fma(factor: Other, addend: Other): HostVector {
    return this.apply("fma", factor, addend);
  }

  neg(): HostVector {
    return this.apply("xor", -0);
  }

  abs(): HostVector {
    const signs = HostVector.of(-0).operand as Constant;
    return this.apply("and", new HostVector({ bytes: signs.bytes.map((byte) => ~byte) }));
  }

  sqrt(): HostVector {
    return this.apply("sqrt");
  }

  exp(): HostVector {
    return exp<HostVector>(this);
  }

  round(): HostVector {
    return this.apply("round");
  }

  powerOfTwo(): HostVector {
    // Adding 2^fractionBits leaves the biased exponent in the low bits, ready to be shifted into place.
    const [fractionBits, bias] = this.precision === "f32" ? [23, 127] : [52, 1023];
    return this.add(2 ** fractionBits + bias).shift("shl", fractionBits);
  }

  exponent(): HostVector {
    // The reverse of `powerOfTwo`: the biased exponent becomes the low bits of 2^fractionBits.
    const [fractionBits, bias] = this.precision === "f32" ? [23, 127] : [52, 1023];
    return this.shift("shr", fractionBits)
      .apply("or", 2 ** fractionBits)
      .sub(2 ** fractionBits + bias);
  }

  copySign(other: HostVector): HostVector {
    return this.abs().apply("or", other.apply("and", -0));
  }

  atLeast(bound: Other): HostVector {
    return this.apply("atLeast", bound);
  }

  atMost(bound: Other): HostVector {
    return this.apply("atMost", bound);
  }

  /** Gives a mask, which has all ones in the lanes where the comparison holds. */
  lt(other: Other): HostVector {
    return this.apply("lt", other);
  }

  eq(other: Other): HostVector {
    return this.apply("eq", other);
  }

  /** Takes `ifTrue` in the lanes where this mask holds. */
  select(ifTrue: Other, ifFalse: Other): HostVector {
    return this.apply("select", ifTrue, ifFalse);
  }

  /** Whether this mask holds in some lane. */
  any(): Test {
    return new HostInt(builder().define("int", (to) => ({ op: "anyLane", to, sources: [this.operand] }))).ne(0);
  }

  get isFused(): boolean {
    return builder().target.hasFma || hasFusedMultiplyAdd();
  }

  slowPath(isRare: HostVector, usual: readonly HostVector[], slow: () => readonly HostVector[]): HostVector[] {
    const cells = usual.map((value) => new VectorVariable(value));
    rarely(isRare.any(), () => setWhere(isRare, cells, slow()));
    return cells;
  }

  iterate(
    start: readonly HostVector[],
    goesOn: (state: readonly HostVector[]) => HostVector,
    step: (state: readonly HostVector[]) => readonly HostVector[],
  ): HostVector[] {
    const cells = start.map((value) => new VectorVariable(value));
    loopWhile(
      () => goesOn(cells).any(),
      () => setWhere(goesOn(cells), cells, step(cells)),
    );
    return cells;
  }

  /** Works on the lanes' bits. A number stands for a pattern that repeats every 32 bits. */
  bitwise(operation: "and" | "or" | "xor" | "addBits", other: Other): HostVector {
    return this.apply(operation, typeof other === "number" ? HostVector.bits(other) : other);
  }

  shift(operation: "shl" | "shr" | "shlShorts" | "sarShorts", count: number): HostVector {
    return new HostVector(
      builder().define("vector", (to) => ({ op: "vector", operation, to, sources: [this.operand], count })),
    );
  }

  unzip(part: Unzip, other: HostVector): HostVector {
    return this.apply(part, other);
  }

  /** Emits one instruction. It is for the builder's own files. */
  apply(operation: VectorOperation, ...others: readonly Other[]): HostVector {
    const sources = [this, ...others].map(
      (source) => (typeof source === "number" ? HostVector.of(source) : source).operand,
    );
    return new HostVector(builder().define("vector", (to) => ({ op: "vector", operation, to, sources })));
  }
}

function setWhere(mask: HostVector, cells: readonly VectorVariable[], values: readonly HostVector[]): void {
  // One value may be another's cell, so all are chosen before any is set.
  const chosen = values.map((value, i) => mask.select(value, cells[i]));
  for (const [i, cell] of cells.entries()) cell.set(chosen[i]);
}

/** A vector that can be assigned. It is read in place: a `set` shows in every later use. */
export class VectorVariable extends HostVector {
  declare readonly operand: Register;

  constructor(initial: Other) {
    super({ bank: "vector" });
    this.set(initial);
  }

  set(value: Other): void {
    const { operand } = typeof value === "number" ? HostVector.of(value) : value;
    builder().emit({ op: "vector", operation: "move", to: this.operand, sources: [operand] });
  }
}
