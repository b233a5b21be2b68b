// The integer arithmetic that GPU values and host vectors share, so that an integer formula is written once.
import { HostInt, type HostVector, HostWords } from "../../compiler/host/index.js";
import type { Integer } from "../../core/arithmetic.js";
import { type Int, loopWhile, type Pred, type Type, u32, variable } from "../../kernel.js";

/** A host condition is a mask of integers, so its `and` and `or` take constants too. */
type Mask = number | bigint;

interface Condition<I> {
  and(other: Condition<I> | Mask): Condition<I>;
  or(other: Condition<I> | Mask): Condition<I>;
  select(ifTrue: I, ifFalse: I | number): I;
}

/** A signed integer of 32 or 64 bits, which wraps. */
export interface Integral<I> extends Integer<I> {
  /** Rounds toward zero. */
  div(other: I): I;
  neg(): I;
  abs(): I;
  and(other: I | number): I;
  or(other: I | number): I;
  xor(other: I | number): I;
  not(): I;
  eq(other: I | number): Condition<I>;
  ne(other: I | number): Condition<I>;
  lt(other: I | number): Condition<I>;
  le(other: I | number): Condition<I>;
  gt(other: I | number): Condition<I>;
  ge(other: I | number): Condition<I>;
}

/** The operations that the two back ends spell differently. */
export interface IntegerMath<I> {
  constant(value: number): I;
  /** A count that is negative or too large shifts every bit out. */
  shiftLeft(x: I, count: I | number): I;
  /** Keeps the sign. */
  shiftRight(x: I, count: I | number): I;
  /** Applies `step` to a state for as long as `goesOn` holds. Each element decides that for itself. */
  iterate(start: readonly I[], goesOn: (state: I[]) => Condition<I>, step: (state: I[]) => readonly I[]): I[];
}

/** Gives a value for each output. */
export type IntegerFormula = <I extends Integral<I>>(inputs: readonly I[], math: IntegerMath<I>) => I | readonly I[];

const gpuCount = (count: Int | number): Int<"u32"> | number =>
  typeof count === "number" ? count : count.lt(0).select(u32.of(64), count.min(64).to(u32));

export function gpuMath(type: Type<Int>): IntegerMath<Int> {
  return {
    constant: (value) => type.of(value),
    shiftLeft: (x, count) => x.shl(gpuCount(count)),
    shiftRight: (x, count) => x.shr(gpuCount(count)),
    iterate(start, goesOn, step) {
      const cells = start.map((value) => variable(value));
      const state = (): Int[] => cells.map((cell) => cell.get());
      loopWhile(
        () => goesOn(state()) as Pred,
        () => {
          for (const [i, value] of step(state()).entries()) cells[i].set(value);
        },
      );
      return state();
    },
  };
}

/** A scalar parameter in every lane. A float one is a vector already. */
export const asVector = (scalar: HostInt | HostVector): HostVector =>
  scalar instanceof HostInt ? HostWords.fromInt(scalar).vector : scalar;
export const asWords = (vectors: readonly HostVector[]): HostWords[] => vectors.map((it) => new HostWords(it));
export const asVectors = (words: readonly HostWords[]): HostVector[] => words.map(({ vector }) => vector);

export const HOST_MATH: IntegerMath<HostWords> = {
  constant: (value) => HostWords.of(value),
  shiftLeft: (x, count) => x.shl(count),
  shiftRight: (x, count) => x.sar(count),
  iterate: (start, goesOn, step) =>
    asWords(
      start[0].vector.iterate(
        asVectors(start),
        (state) => (goesOn(asWords(state)) as HostWords).vector,
        (state) => asVectors(step(asWords(state))),
      ),
    ),
};
