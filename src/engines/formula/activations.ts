// Each activation and its gradient is written once, for GPU values and host vectors alike.
import type { Real } from "../../core/arithmetic.js";
import { erfcOfPositive, tanh } from "../../core/functions.js";

export interface UnaryFunction {
  apply<V extends Real<V>>(x: V): V;
  /** `gradient` times the slope at `x`, where the function's value is `y`. At a kink the slope is PyTorch's. */
  chain<V extends Real<V>>(gradient: V, x: V, y: V): V;
}

/** Beyond this every sigmoid is exactly 0 or 1, even in f64. Clamping x to it keeps 0 × ∞ out of the tails. */
const FLAT = 1000;
const withinTails = <V extends Real<V>>(x: V): V => x.atLeast(-FLAT).atMost(FLAT);

/** x / (1 + e⁻ᵗ). Where the exponential overflows, the quotient is the zero that it should be. */
function gate<V extends Real<V>>(x: V, t: V): V {
  return x.quickDiv(t.neg().exp().add(1));
}

/** The sigmoid of t and its slope, neither of which cancels in the tails. */
function sigmoidWithSlope<V extends Real<V>>(t: V): { value: V; slope: V } {
  const power = t.abs().neg().exp();
  const upper = t.constant(1).quickDiv(power.add(1));
  const lower = power.mul(upper);
  return { value: t.lt(0).select(lower, upper), slope: lower.mul(upper) };
}

/** The normal distribution function, by way of erfc, since 1 + erf cancels for negative x. */
function normalBelow<V extends Real<V>>(x: V, bell?: V): V {
  const tail = erfcOfPositive(x.abs().mul(Math.SQRT1_2), bell).mul(0.5);
  return x.lt(0).select(tail, tail.neg().add(1));
}

// In GELU's tanh form, (1 + tanh u) / 2 is the sigmoid of 2u = LINEAR·x + CUBIC·x³.
const LINEAR = 2 * Math.sqrt(2 / Math.PI);
const CUBIC = 0.044715 * LINEAR;
const geluArgument = <V extends Real<V>>(x: V): V => x.mul(x).fma(CUBIC, LINEAR).mul(x);

/** A selection, not a product, so that an infinite gradient is stopped too. */
const unless = <V extends Real<V>>(x: V, bound: number, gradient: V): V => x.eq(bound).select(x.constant(0), gradient);

export type ActivationName = "relu" | "relu6" | "gelu" | "gelu-tanh" | "silu" | "sigmoid" | "tanh" | "hardswish";

export const ACTIVATIONS: Readonly<Record<ActivationName, UnaryFunction>> = {
  relu: { apply: (x) => x.atLeast(0), chain: (gradient, _, y) => unless(y, 0, gradient) },
  relu6: {
    apply: (x) => x.atLeast(0).atMost(6),
    chain: (gradient, _, y) => unless(y, 0, unless(y, 6, gradient)),
  },
  gelu: {
    apply: (x) => x.atLeast(-FLAT).mul(normalBelow(x)),
    chain(gradient, x) {
      const bell = x.mul(x).mul(-0.5).exp();
      return gradient.mul(bell.fma(withinTails(x).mul(1 / Math.sqrt(2 * Math.PI)), normalBelow(x, bell)));
    },
  },
  "gelu-tanh": {
    apply: (x) => gate(x.atLeast(-FLAT), geluArgument(x)),
    chain(gradient, given) {
      const x = withinTails(given);
      const { value, slope } = sigmoidWithSlope(geluArgument(x));
      const inner = x.mul(x).fma(3 * CUBIC, LINEAR);
      return gradient.mul(slope.mul(x).fma(inner, value));
    },
  },
  silu: {
    apply: (x) => gate(x.atLeast(-FLAT), x),
    chain(gradient, x) {
      const { value, slope } = sigmoidWithSlope(x);
      return gradient.mul(slope.fma(withinTails(x), value));
    },
  },
  sigmoid: {
    apply: (x) => gate(x.constant(1), x),
    chain: (gradient, x) => gradient.mul(sigmoidWithSlope(x).slope),
  },
  tanh: { apply: tanh, chain: (gradient, x) => gradient.mul(sigmoidWithSlope(x.mul(2)).slope.mul(4)) },
  hardswish: {
    apply(x) {
      const held = x.atLeast(-3);
      return held.mul(
        held
          .add(3)
          .atMost(6)
          .mul(1 / 6),
      );
    },
    chain: (gradient, x) => unless(x.atLeast(-3), -3, x.lt(3).select(gradient.mul(x.fma(1 / 3, 0.5)), gradient)),
  },
};

export const ACTIVATION_NAMES = Object.keys(ACTIVATIONS) as readonly ActivationName[];
