// The arithmetic that GPU values and host vectors both implement, so that a formula is written once.
import type { Precision } from "./dtypes.js";

/** The outcome of a comparison. */
export interface Choice<V> {
  select(ifTrue: V, ifFalse: V): V;
}

export interface Real<V> {
  readonly precision: Precision;
  /** A number of the same type as this one. */
  constant(value: number): V;
  add(other: V | number): V;
  sub(other: V | number): V;
  mul(other: V | number): V;
  div(other: V | number): V;
  /** A quotient within 2 ulp, which a GPU finds without branching. */
  quickDiv(other: V | number): V;
  /** this × factor + addend. */
  fma(factor: V | number, addend: V | number): V;
  neg(): V;
  abs(): V;
  sqrt(): V;
  exp(): V;
  /** To the nearest integer, ties to even. */
  round(): V;
  /** 2 to the power of this, which is an integer in the range of normal exponents. */
  powerOfTwo(): V;
  /** The largest integer n with 2ⁿ ≤ this, which is positive, finite and normal. */
  exponent(): V;
  /** The magnitude of this, with the sign of `other`. */
  copySign(other: V): V;
  /** The larger of this and `bound`. Unlike the hardware's maximum, it keeps a NaN in `this`. */
  atLeast(bound: V | number): V;
  atMost(bound: V | number): V;
  lt(other: V | number): Choice<V>;
  eq(other: V | number): Choice<V>;
  /** @internal Whether `fma` rounds once. It does everywhere but in Wasm without relaxed SIMD. */
  readonly isFused: boolean;
  /**
   * @internal Returns the results of `slow` where `isRare` holds, and `usual` elsewhere. A host vector runs `slow` on
   * all its lanes if one needs it, so `slow` must terminate on any data. Values made inside it cannot be used outside.
   */
  slowPath(isRare: Choice<V>, usual: readonly V[], slow: () => readonly V[]): V[];
  /** @internal A while loop: applies `step` to the state while `goesOn` holds. Each lane stops on its own. */
  iterate(
    start: readonly V[],
    goesOn: (state: readonly V[]) => Choice<V>,
    step: (state: readonly V[]) => readonly V[],
  ): V[];
}

export interface Integer<I> {
  add(other: I | number): I;
  sub(other: I | number): I;
  mul(other: I | number): I;
  min(other: I | number): I;
  max(other: I | number): I;
}
