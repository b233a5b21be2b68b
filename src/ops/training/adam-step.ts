// Adam's running means, and the direction that they give.
import type { Real } from "../../core/arithmetic.js";
import { isOutOfRange, stepDownFor, stepFor } from "../../engines/rescaling.js";

/** `correction` is the bias correction of the root mean square. */
type Coefficients<V> = Readonly<Record<"oneMinusBeta1" | "beta2" | "oneMinusBeta2" | "correction" | "eps", V>>;

/** √(a² + b²), of two numbers that are not negative. */
function hypot<V extends Real<V>>(a: V, b: V): V {
  const step = stepFor(a.fma(a, b.mul(b)));
  const [x, y] = [a, b].map((side) => side.mul(step.mul(step)));
  return x.fma(x, y.mul(y)).sqrt().div(step.mul(step));
}

/** The slow path. It works with the root of the mean square, which fits a float whenever the gradients do. */
function stepByRoots<V extends Real<V>>(gradient: V, [mean, meanSquare]: readonly V[], it: Coefficients<V>): V[] {
  const nextMean = gradient.fma(it.oneMinusBeta1, mean.fma(it.oneMinusBeta1.neg(), mean));
  const before = meanSquare.lt(0).select(meanSquare.neg(), meanSquare.sqrt());
  const root = hypot(gradient.abs().mul(it.oneMinusBeta2.sqrt()), before.mul(it.beta2.sqrt()));
  const down = stepDownFor(root);
  const direction = nextMean.mul(down).div(root.mul(down).fma(it.correction, it.eps.mul(down)));
  const square = root.mul(root);
  // A square that is subnormal or infinite does not give its root back.
  const fits = square.sqrt().eq(root);
  return [direction, nextMean, fits.select(square, root.neg())];
}

/**
 * Gives the direction, the next mean and the next mean square. A mean square that a float cannot hold is kept as
 * minus its root.
 */
export function adamStep<V extends Real<V>>(gradient: V, state: readonly V[], it: Coefficients<V>): V[] {
  const [mean, meanSquare] = state;
  const nextMean = gradient.sub(mean).fma(it.oneMinusBeta1, mean);
  const nextSquare = gradient.mul(it.oneMinusBeta2).fma(gradient, meanSquare.mul(it.beta2));
  const direction = nextMean.quickDiv(nextSquare.sqrt().fma(it.correction, it.eps));
  // A mean square that underflows matters only if eps² underflows too.
  const isRare = isOutOfRange(meanSquare.lt(0).select(meanSquare, it.eps.fma(it.eps, nextSquare)));
  return gradient.slowPath(isRare, [direction, nextMean, nextSquare], () => stepByRoots(gradient, state, it));
}
