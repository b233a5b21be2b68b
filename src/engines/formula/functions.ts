// The functions of floats that operators and users' formulas share, each with its slope.
import type { Choice, Real } from "../../core/arithmetic.js";
import { floorDiv, remainder } from "../../core/division.js";
import { FORMATS } from "../../core/exact.js";
import { erf, exp, expm1, floor, maximum, minimum, trunc } from "../../core/functions.js";
import { log, log1p, log2, pow } from "../../core/logarithms.js";
import { cos, sin } from "../../core/trigonometry.js";
import { ACTIVATIONS, type UnaryFunction } from "./activations.js";

const flat = <V extends Real<V>>(gradient: V): V => gradient.constant(0);
const sign = <V extends Real<V>>(x: V): V => x.constant(0).lt(x.abs()).select(x.constant(1).copySign(x), x.constant(0));

// The gradient is multiplied by one factor of the slope at a time, since the slope alone may overflow.
export const UNARY = {
  neg: { apply: (x) => x.neg(), chain: (gradient) => gradient.neg() },
  abs: { apply: (x) => x.abs(), chain: (gradient, x) => gradient.mul(sign(x)) },
  sign: { apply: sign, chain: flat },
  floor: { apply: floor, chain: flat },
  ceil: { apply: (x) => floor(x.neg()).neg(), chain: flat },
  round: { apply: (x) => x.round(), chain: flat },
  trunc: { apply: trunc, chain: flat },
  square: { apply: (x) => x.mul(x), chain: (gradient, x) => gradient.mul(x).mul(2) },
  reciprocal: { apply: (x) => x.constant(1).div(x), chain: (gradient, _, y) => gradient.neg().mul(y).mul(y) },
  sqrt: { apply: (x) => x.sqrt(), chain: (gradient, _, y) => gradient.div(y.mul(2)) },
  rsqrt: {
    apply: (x) => x.constant(1).quickDiv(x.sqrt()),
    chain: (gradient, _, y) => gradient.mul(-0.5).mul(y).mul(y).mul(y),
  },
  exp: { apply: (x) => exp(x), chain: (gradient, _, y) => gradient.mul(y) },
  expm1: { apply: expm1, chain: (gradient, x) => gradient.mul(exp(x)) },
  log: { apply: log, chain: (gradient, x) => gradient.div(x) },
  log2: { apply: log2, chain: (gradient, x) => gradient.div(x).mul(Math.LOG2E) },
  log1p: { apply: log1p, chain: (gradient, x) => gradient.div(x.add(1)) },
  sin: { apply: sin, chain: (gradient, x) => gradient.mul(cos(x)) },
  cos: { apply: cos, chain: (gradient, x) => gradient.neg().mul(sin(x)) },
  erf: { apply: erf, chain: (gradient, x) => gradient.mul(exp(x.mul(x).neg()).mul(2 / Math.sqrt(Math.PI))) },
  tanh: ACTIVATIONS.tanh,
  sigmoid: ACTIVATIONS.sigmoid,
} satisfies Record<string, UnaryFunction>;

type Chain = <V extends Real<V>>(gradient: V, a: V, b: V, y: V) => V;

export interface BinaryFunction {
  apply<V extends Real<V>>(a: V, b: V): V;
  /** `gradient` times the slope in `a`, and in `b`, where the function's value is `y`. */
  readonly chains: readonly [Chain, Chain];
}

/** The operand that was chosen gets the gradient, and two that tie get half each. */
const toChosen = <V extends Real<V>>(gradient: V, own: V, other: V, y: V): V =>
  other.eq(y).select(own.eq(y).select(gradient.mul(0.5), flat(gradient)), gradient);

const CHOICE: BinaryFunction["chains"] = [toChosen, (gradient, a, b, y) => toChosen(gradient, b, a, y)];

/** b·a^(b − 1). It comes from y = a^b wherever that has all its bits, since b − 1 may round. */
function slopeOfPower<V extends Real<V>>(a: V, b: V, y: V): V {
  const usual = b.abs().lt(1).select(y.mul(b).div(a), y.div(a).mul(b));
  const finite = y.abs().eq(Infinity).select(flat(y), y.abs());
  return a.slowPath(finite.lt(2 ** FORMATS[a.precision].minExponent), [usual], () => [b.mul(pow(a, b.sub(1)))])[0];
}

export const BINARY = {
  add: { apply: (a, b) => a.add(b), chains: [(gradient) => gradient, (gradient) => gradient] },
  sub: { apply: (a, b) => a.sub(b), chains: [(gradient) => gradient, (gradient) => gradient.neg()] },
  mul: { apply: (a, b) => a.mul(b), chains: [(gradient, _, b) => gradient.mul(b), (gradient, a) => gradient.mul(a)] },
  div: {
    apply: (a, b) => a.div(b),
    chains: [(gradient, _, b) => gradient.div(b), (gradient, _, b, y) => gradient.neg().mul(y.div(b))],
  },
  floorDiv: { apply: floorDiv, chains: [flat, flat] },
  remainder: {
    apply: remainder,
    chains: [(gradient) => gradient, (gradient, a, b) => gradient.neg().mul(floorDiv(a, b))],
  },
  pow: {
    apply: pow,
    chains: [
      (gradient, a, b, y) => b.eq(0).select(flat(b), gradient.mul(slopeOfPower(a, b, y))),
      (gradient, a, b, y) =>
        gradient.mul(
          a
            .abs()
            .sub(b.atMost(0))
            .eq(0)
            .select(flat(a), y.mul(log(a))),
        ),
    ],
  },
  maximum: { apply: maximum, chains: CHOICE },
  minimum: { apply: minimum, chains: CHOICE },
} satisfies Record<string, BinaryFunction>;

/** The powers that have a quicker form, which is also exact more often. PyTorch sets the same ones apart. */
export const SIMPLE_POWERS: ReadonlyMap<number, UnaryName> = new Map([
  [2, "square"],
  [0.5, "sqrt"],
  [-0.5, "rsqrt"],
  [-1, "reciprocal"],
]);

/** A condition, as the choice that it makes. */
export type Chooser<V> = (ifTrue: V, ifFalse: V) => V;

const chooser = <V>(holds: Choice<V>): Chooser<V> => holds.select.bind(holds);

export const either =
  <V>(first: Chooser<V>, second: Chooser<V>): Chooser<V> =>
  (yes, no) =>
    first(yes, second(yes, no));
export const both =
  <V>(first: Chooser<V>, second: Chooser<V>): Chooser<V> =>
  (yes, no) =>
    first(second(yes, no), no);
export const opposite =
  <V>(choose: Chooser<V>): Chooser<V> =>
  (yes, no) =>
    choose(no, yes);

export type Comparison = "eq" | "ne" | "lt" | "le" | "gt" | "ge";

/** With a NaN on either side, only `ne` holds. */
export const COMPARISONS: Readonly<Record<Comparison, <V extends Real<V>>(a: V, b: V) => Chooser<V>>> = {
  eq: (a, b) => chooser(a.eq(b)),
  ne: (a, b) => opposite(chooser(a.eq(b))),
  lt: (a, b) => chooser(a.lt(b)),
  le: (a, b) => either(chooser(a.lt(b)), chooser(a.eq(b))),
  gt: (a, b) => chooser(b.lt(a)),
  ge: (a, b) => either(chooser(b.lt(a)), chooser(a.eq(b))),
};

export type UnaryName = keyof typeof UNARY;
export type BinaryName = keyof typeof BINARY;
