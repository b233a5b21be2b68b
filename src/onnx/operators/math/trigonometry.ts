// The circular and hyperbolic functions that are formulas of others. Each avoids cancellation and early overflow.
import { memoize } from "../../../core/collections.js";
import { type Precision, precisionOf } from "../../../core/dtypes.js";
import { type Expression, formula } from "../../../engines/formula/trace.js";
import { map } from "../../../ops/elementwise/map.js";
import type { Translation, Translations } from "../../call.js";
import { inputOf } from "../common/inputs.js";

/** Enough terms of the arctangent's series for arguments up to tan(π/8). */
const TERMS = { f32: 9, f64: 20 } as const;

/** Past this, 1 is nothing beside x² even in f64. */
const LARGE = 2 ** 28;

/** An odd function, from its values for |x|. A zero keeps its sign. */
const odd = (x: Expression, ofMagnitude: (magnitude: Expression) => Expression): Expression =>
  x.eq(0).select(x, ofMagnitude(x.abs()).mul(x.sign()));

const oneMinus = (x: Expression): Expression => x.neg().add(1);

/** For x ≥ 0. It measures the angle from the nearest of 0, π/4 and π/2, which takes one division. */
function arctangent(x: Expression, precision: Precision): Expression {
  const nearest = (zero: Expression | number, diagonal: Expression | number, upright: Expression | number) =>
    x.le(Math.SQRT2 - 1).select(zero, x.le(Math.SQRT2 + 1).select(diagonal, upright));
  const z = nearest(x, x.sub(1), -1).div(nearest(1, x.add(1), x));
  const square = z.square();
  const coefficient = (n: number): number => (-1) ** n / (2 * n + 1);
  let tail = square.mul(coefficient(TERMS[precision] - 1));
  for (let n = TERMS[precision] - 2; n >= 1; n--) tail = tail.add(coefficient(n)).mul(square);
  return tail
    .mul(z)
    .add(z)
    .add(nearest(0, Math.PI / 4, Math.PI / 2));
}

/** eˣ / 2, which fits for a while after eˣ has overflowed. */
function halfExponential(x: Expression): Expression {
  const root = x.mul(0.5).exp();
  return root.mul(0.5).mul(root);
}

function sinh(x: Expression): Expression {
  const grown = x.expm1();
  return x.gt(20).select(halfExponential(x), grown.div(grown.add(1)).add(grown).mul(0.5));
}

function cosh(x: Expression): Expression {
  const power = x.exp();
  return x.gt(20).select(halfExponential(x), power.add(power.reciprocal()).mul(0.5));
}

/** ln(1 + `small`), or ln 2x where x is large. */
const logarithm = (x: Expression, small: Expression): Expression =>
  x.gt(LARGE).select(x.log().add(Math.LN2), small.log1p());

const asinh = (x: Expression): Expression => logarithm(x, x.square().div(x.square().add(1).sqrt().add(1)).add(x));
const acosh = (x: Expression): Expression => logarithm(x, x.sub(1).sqrt().mul(x.add(1).sqrt()).add(x.sub(1)));

function translate(body: (x: Expression, precision: Precision) => Expression): Translation {
  const traced = memoize((precision: Precision) => formula((x) => body(x, precision)));
  return {
    lower(call) {
      const { tensor } = inputOf(call, 0, "floats");
      return map([tensor], traced(precisionOf(tensor.dtype)));
    },
  };
}

export const TRIGONOMETRY: Translations = {
  Tan: translate((x) => x.sin().div(x.cos())),
  Atan: translate((x, precision) => odd(x, (a) => arctangent(a, precision))),
  Asin: translate((x, precision) => odd(x, (a) => arctangent(a.div(oneMinus(a).mul(a.add(1)).sqrt()), precision))),
  Acos: translate((x, precision) => arctangent(oneMinus(x).div(x.add(1)).sqrt(), precision).mul(2)),
  Sinh: translate((x) => odd(x, sinh)),
  Cosh: translate((x) => cosh(x.abs())),
  Asinh: translate((x) => odd(x, asinh)),
  Acosh: translate(acosh),
  Atanh: translate((x) => odd(x, (a) => a.mul(2).div(oneMinus(a)).log1p().mul(0.5))),
};
