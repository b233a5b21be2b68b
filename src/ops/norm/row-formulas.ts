// The norms over the last axis, as formulas for the row engine. Each finds x̂, then applies the affine.
import type { Real } from "../../core/arithmetic.js";
import { memoize } from "../../core/collections.js";
import { LOWEST } from "../../core/floats.js";
import { log } from "../../core/logarithms.js";
import { isOutOfRange, reciprocalOf, scaled, stepFor } from "../../engines/rescaling.js";
import type { Row, RowFormula, Term } from "../../engines/row/index.js";
import { type AffineSpec, applyAffine, gainOf, throughActivation } from "./affine.js";
import { fromScaled, type Statistics, statisticsOf } from "./statistics.js";

/** What the elements of a row have in common. */
interface Measure<V, Place> {
  readonly statistics: Statistics<V>;
  /** x̂ */
  readonly xHat: Term<V, Place>;
  /** The derivative of 1 / scale with respect to x, divided by `share`. Default: x̂. */
  readonly direction?: Term<V, Place>;
}

/** The scalars are `share`, which is what each element counts for in a mean, then eps, √eps and the power. */
type Measurer = <V extends Real<V>, Place>(row: Row<V, Place>, x: Term<V, Place>) => Measure<V, Place>;
/** Raises a base that is not negative to a power. */
type Raise = <V extends Real<V>>(base: V, exponent: V) => V;

const square = <V extends Real<V>>(x: V): V => x.mul(x);
const raise: Raise = (base, exponent) => log(base).mul(exponent).exp();
const SMALLEST_NORMAL = { f32: 2 ** -126, f64: 2 ** -1022 } as const;

/** `power` gives xᵖ, `root` the pth root, and `slope` xᵖ⁻¹. */
function powerMeasurer(power: Raise, root: Raise, slope: Raise): Measurer {
  return <V extends Real<V>, Place>(row: Row<V, Place>, x: Term<V, Place>): Measure<V, Place> => {
    const [share, eps, , p] = row.scalars;
    const zero = p.constant(0);
    const one = p.constant(1);
    const smallest = SMALLEST_NORMAL[p.precision];
    const absMax = row.reduce("max", (at) => x(at).abs());
    const prescale = stepFor(square(absMax.add(eps)));
    // Relative to the largest element, no power overflows.
    const reference = absMax.atMost(-LOWEST[p.precision]).mul(prescale).atLeast(smallest);
    const shrink = one.quickDiv(reference);
    const mean = row.reduce("sum", (at) => power(x(at).abs().mul(shrink).mul(prescale), p)).mul(share);
    const size = root(mean, one.div(p)).mul(reference);
    const scale = one.quickDiv(eps.fma(prescale, size));
    const perSize = one.quickDiv(size.atLeast(smallest));
    return {
      statistics: [prescale, zero, scale],
      xHat: (at) => x(at).mul(prescale).mul(scale),
      direction: (at) =>
        x(at)
          .eq(0)
          .select(zero, slope(x(at).abs().mul(perSize).mul(prescale), p.sub(1)).copySign(x(at))),
    };
  };
}

const same: Raise = (base) => base;

function measureLayer<V extends Real<V>, Place>(row: Row<V, Place>, x: Term<V, Place>): Measure<V, Place> {
  const [share, eps, rootEps] = row.scalars;
  const meanOf = (term: Term<V, Place>): V => row.reduce("sum", term).mul(share);
  // The mean's rounding error would swamp a nearly constant row, so it is measured as the mean deviation: the drift.
  const around = (deviation: Term<V, Place>): { drift: V; variance: V } => {
    const [drift, squares] = row.sums([deviation, (at) => square(deviation(at))]).map((sum) => sum.mul(share));
    return { drift, variance: squares.sub(square(drift)).atLeast(0) };
  };
  const guess = meanOf(x);
  const { drift, variance } = around((at) => x(at).sub(guess));
  const size = variance.add(eps);
  const usual = [drift, eps.constant(1), guess.neg(), eps.constant(1), size];
  // A drift that outweighs the deviations has cancelled their digits, so the slow path also makes a better guess.
  const [rest, ...found] = row.slowPath(isOutOfRange(size.sub(square(drift))), usual, () => {
    const step = stepFor(size, guess);
    const factor = square(step);
    // Each pass scales x anew, since keeping the scaled row would take a GPU as many registers again.
    const from =
      (centre: V): Term<V, Place> =>
      (at) =>
        x(at).fma(factor, centre.neg());
    const first = meanOf((at) => x(at).mul(factor));
    const better = first.add(meanOf(from(first)));
    const again = around(from(better));
    return [again.drift.mul(reciprocalOf(step)), ...fromScaled(better, again.variance, step, rootEps)];
  });
  const [prescale, shift, scale] = statisticsOf(found);
  const offset = rest.mul(scale).neg();
  return {
    statistics: [prescale, shift.sub(rest), scale],
    xHat: (at) => x(at).fma(prescale, shift).fma(scale, offset),
  };
}

function measureRms<V extends Real<V>, Place>(row: Row<V, Place>, x: Term<V, Place>): Measure<V, Place> {
  const [share, eps, rootEps] = row.scalars;
  const zero = eps.constant(0);
  const meanSquare = (factor?: V): V => row.reduce("sum", (at) => square(scaled(x(at), factor))).mul(share);
  const size = meanSquare().add(eps);
  const found = row.slowPath(isOutOfRange(size), [eps.constant(1), zero, eps.constant(1), size], () => {
    const step = stepFor(size);
    return fromScaled(zero, meanSquare(square(step)), step, rootEps);
  });
  const [prescale, , scale] = statisticsOf(found);
  return { statistics: [prescale, zero, scale], xHat: (at) => x(at).mul(prescale).mul(scale) };
}

const MEASURERS: Record<"layer" | "rms" | "power1" | "power2" | "power", Measurer> = {
  layer: measureLayer,
  rms: measureRms,
  power1: powerMeasurer(same, same, (base) => base.constant(1)),
  power2: powerMeasurer(square, (base) => base.sqrt(), same),
  power: powerMeasurer(raise, raise, raise),
};

export interface RowNormSpec extends AffineSpec {
  readonly name: string;
  readonly measurer: keyof typeof MEASURERS;
}

const valuesAt = <V, Place>(terms: readonly Term<V, Place>[], at: Place): V[] => terms.map((term) => term(at));

/** The outputs are the norm, then the sum. The inputs are x, the residual if there is one, and `Affine.views`. */
export const rowNormFormula = memoize(
  (spec: RowNormSpec, hasResidual: boolean): RowFormula => ({
    name: spec.name,
    variant: spec,
    isHeavy: spec.measurer === "power",
    tendsToSpill: spec.measurer === "layer" && hasResidual,
    apply(row) {
      const [given, residual] = row.inputs;
      const parameters = row.inputs.slice(hasResidual ? 2 : 1);
      // The norm sees the sum as stored, just as it would after a separate `add`.
      const x = hasResidual ? row.store(1, (at) => given(at).add(residual(at))) : given;
      const { xHat } = MEASURERS[spec.measurer](row, x);
      row.store(0, (at) => applyAffine(spec, xHat(at), valuesAt(parameters, at)));
    },
  }),
);

/** The outputs are the gradient of x, then each row's statistics. The inputs are x, gradOutput and `Affine.views`. */
export const rowNormBackwardFormula = memoize(
  (spec: RowNormSpec): RowFormula => ({
    name: spec.name,
    variant: spec,
    isHeavy: true,
    apply(row) {
      const [x, gradOutput, ...parameters] = row.inputs;
      const [share] = row.scalars;
      const { statistics, xHat, direction = xHat } = MEASURERS[spec.measurer](row, x);
      const [prescale, , scale] = statistics;
      for (const [i, value] of statistics.entries()) row.report(1 + i, value);
      const gradient = row.keep((at) => {
        const values = valuesAt(parameters, at);
        return throughActivation(spec, gradOutput(at), xHat(at), values).mul(gainOf(spec, values));
      });
      const projections = row.sumsInRange((factor) => {
        const term: typeof x = (at) => scaled(gradient(at), factor);
        return [(at) => term(at).mul(xHat(at)), ...(spec.measurer === "layer" ? [term] : [])];
      });
      const [alongDirection, shift = share.constant(0)] = projections.sums.map((sum) => sum.mul(share).neg());
      const last = prescale.mul(projections.unit);
      row.store(0, (at) =>
        gradient(at).fma(projections.factor, direction(at).fma(alongDirection, shift)).mul(scale).mul(last),
      );
    },
  }),
);
