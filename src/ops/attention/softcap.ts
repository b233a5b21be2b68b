// Soft-capping: a scaled score S becomes cap · tanh(S / cap), before the mask is added.

import type { Real } from "../../core/arithmetic.js";
import { tanh } from "../../core/functions.js";
import { DOWNSCALE_STEP } from "./slow-path.js";

export interface Softcap<V> {
  readonly cap: V;
  readonly inverse: V;
}

export interface CappedScore<V> {
  readonly score: V;
  /** Its derivative by the score before the cap, 1 − tanh². */
  readonly slope: V;
}

function capScore<V extends Real<V>>({ cap, inverse }: Softcap<V>, score: V): CappedScore<V> {
  const share = tanh(score.mul(inverse));
  return { score: share.mul(cap), slope: share.neg().fma(share, 1) };
}

/** For tiles. The cap would hide an overflow on the way to a score, so ∞ becomes NaN, which leads to the slow path. */
export function capQuickly<V extends Real<V>>(softcap: Softcap<V>, score: V): CappedScore<V> {
  return capScore(softcap, score.fma(0, score));
}

/** Multiplied by this, no query and key have a product that overflows. */
export const shrinkOf = ({ precision }: Real<unknown>): number => DOWNSCALE_STEP[precision] ** 5;

/** For slow paths. `shrunk` is `product` again, from a query and a key that were each multiplied by `shrinkOf`. */
export function capSlowly<V extends Real<V>>(softcap: Softcap<V>, scale: V, product: V, shrunk: V): CappedScore<V> {
  const growth = 1 / shrinkOf(product);
  const sound = product.abs().lt(Infinity).select(product, shrunk.mul(growth).mul(growth));
  return capScore(softcap, sound.mul(scale));
}
