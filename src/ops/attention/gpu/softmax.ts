import { LOWEST } from "../../../core/floats.js";
import { elementType, type Float, type Pred, pred, range, type Variable, variable, warp } from "../../../kernel.js";
import type { Statistics } from "../slow-path.js";
import { capQuickly, type Softcap } from "../softcap.js";
import { changeWhen, mapTile, QUAD, type RegisterTile } from "./register-tile.js";
import { type GpuSpec, masksEveryScore, type Visibility } from "./sequence.js";

/** Up to this row max, fusing the scale into the exponent moves the highest weight's exponent by a quarter at most. */
const MAX_FUSED_EXPONENT = 2 ** 22;

/**
 * Turns Q Kᵀ into scores and weights. Usually the scale is fused into the exponent, P = 2^(Q Kᵀ · scale · log₂e − m):
 * scores then stay unscaled, and m is in base 2. With `scalesFirst`, scores are scaled at once and m is in base e.
 */
export class Scoring {
  /** What a score must still be multiplied by to become an exponent. */
  private readonly factor: Float | 1;
  /** Exponents, such as the row max, are natural logarithms times this. */
  readonly unit: number;
  private readonly scale: Float;
  private readonly softcap?: Softcap<Float>;

  constructor(
    private readonly spec: GpuSpec,
    { scale, softcap }: { readonly scale: Float; readonly softcap?: Softcap<Float> },
    /** If set, a visible score that overflows under a mask becomes NaN. As −∞ it would pass for a hidden one. */
    private readonly marksOverflow = false,
  ) {
    this.scale = scale;
    this.softcap = softcap;
    this.unit = spec.scalesFirst ? 1 : Math.LOG2E;
    this.factor = spec.scalesFirst ? 1 : scale.mul(Math.LOG2E);
  }

  /** Hidden products become −∞, even if NaN. `needsMask` says whether the band hides any in this tile. */
  scores(products: RegisterTile, needsMask: Pred, visibilityOf: (r: number, n: number) => Visibility): RegisterTile {
    const { spec, scale, softcap } = this;
    const scaled = (product: Float): Float => {
      if (softcap) return capQuickly<Float>(softcap, product.mul(scale)).score;
      return spec.scalesFirst ? product.mul(scale) : product;
    };
    if (!masksEveryScore(spec)) {
      return changeWhen(needsMask, mapTile(products, scaled), (tile) =>
        mapTile(tile, (score, r, n) => visibilityOf(r, n).isVisible.select(score, -Infinity)),
      );
    }
    const marks = this.marksOverflow && (spec.scalesFirst || spec.q.dtype !== "f16");
    return mapTile(products, (product, r, n) => {
      const { isVisible, bias } = visibilityOf(r, n);
      const score = bias ? (softcap ? scaled(product).add(bias) : product.fma(scale, bias)) : scaled(product);
      return isVisible.select(marks ? score.fma(0, score) : score, -Infinity);
    });
  }

  /** Takes the gradients of the scores of `products` back through the cap, if there is one. */
  throughCap(gradScores: RegisterTile, products: RegisterTile): RegisterTile {
    const { scale, softcap } = this;
    if (!softcap) return gradScores;
    return mapTile(gradScores, (gradient, r, n) =>
      gradient.mul(capQuickly<Float>(softcap, products[r][n].mul(scale)).slope),
    );
  }

  exponentOf(score: Float): Float {
    return score.mul(this.factor);
  }

  /** A score with its scale applied, in base e. */
  naturalScoreOf(score: Float): Float {
    return score.mul(this.spec.scalesFirst ? 1 : this.scale);
  }

  /** The weight of a score, relative to the exponent `base`. */
  weight(score: Float, base: Float): Float {
    return this.exp(this.factor === 1 ? score.sub(base) : score.fma(this.factor, base.neg()));
  }

  /** The exponential of a difference of exponents. */
  exp(difference: Float): Float {
    return difference.precision === "f64" ? difference.exp() : difference.mul(Math.LOG2E / this.unit).quickExp2();
  }
}

/** Reduces as a tree, so that the instructions do not wait for each other. */
function reduceTree(values: readonly Float[], combine: (a: Float, b: Float) => Float): Float {
  const half = values.length >> 1;
  if (half === 0) return values[0];
  return combine(reduceTree(values.slice(0, half), combine), reduceTree(values.slice(half), combine));
}

/** The largest element of a row, in every lane of its quad. */
export function quadMax(row: readonly Float[]): Float {
  const own = reduceTree(row, (a, b) => a.max(b));
  return warp.max(own, QUAD);
}

/** The sum of this lane's part of a row. */
export const laneSum = (row: readonly Float[]): Float => reduceTree(row, (a, b) => a.add(b));

/** The online softmax: the scores of each row arrive a tile at a time. */
export class OnlineSoftmax {
  private readonly rowMaxes: Variable<Float>[];
  /** Each lane sums its own weights, and the quad adds them up only at the end. */
  private readonly rowSums: Variable<Float>[];

  constructor(
    private readonly scoring: Scoring,
    private readonly spec: GpuSpec,
    rows: number,
  ) {
    const real = elementType(spec.precision);
    this.rowMaxes = range(rows).map(() => variable(real.of(LOWEST[spec.precision])));
    this.rowSums = range(rows).map(() => variable(real.of(0)));
  }

  /** Gives P = e^(S − m), and for each row the correction e^(m_old − m) of what was summed before. */
  step(scores: RegisterTile): { weights: RegisterTile; corrections: Float[] } {
    const { scoring, rowMaxes, rowSums } = this;
    const rows = scores.map((row, r) => {
      const old = rowMaxes[r].get();
      const rowMax = old.max(scoring.exponentOf(quadMax(row)));
      const correction = scoring.exp(old.sub(rowMax));
      const weights = row.map((score) => scoring.weight(score, rowMax));
      rowMaxes[r].set(rowMax);
      // l = e^(m_old − m) l + Σ P
      rowSums[r].update((rowSum) => rowSum.fma(correction, laneSum(weights)));
      return { correction, weights };
    });
    return { weights: rows.map(({ weights }) => weights), corrections: rows.map(({ correction }) => correction) };
  }

  /**
   * For each row: its statistics in base e, the `sum` to divide its output by, and whether its max was too large for
   * the fused exponent.
   */
  finish(): (Statistics<Float> & { readonly sum: Float; readonly isInexact: Pred })[] {
    const { scalesFirst, precision } = this.spec;
    return this.rowSums.map((cell, r) => {
      const sum = warp.sum(cell.get(), QUAD);
      const exponent = this.rowMaxes[r].get();
      if (scalesFirst) return { rowMax: exponent, rowSum: sum, sum, isInexact: pred.of(0) };
      const seesKeys = exponent.gt(LOWEST[precision]);
      const rowMax = seesKeys.select(exponent.mul(Math.LN2), exponent);
      // The sum makes up for the rounding of the max to base e, which differs from one split of the keys to the next.
      const rowSum = seesKeys.select(sum.mul(exponent.fma(Math.LN2, rowMax.neg()).exp()), sum);
      return { rowMax, rowSum, sum, isInexact: seesKeys.and(exponent.abs().gt(MAX_FUSED_EXPONENT)) };
    });
  }
}
