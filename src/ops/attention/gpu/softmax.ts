import { LOWEST } from "../../../core/floats.js";
import { elementType, type Float, type Pred, pred, range, type Variable, variable, warp } from "../../../kernel.js";
import type { Statistics } from "../slow-path.js";
import { type GpuSpec, masksEveryScore, type Visibility } from "./sequence.js";
import { changeWhen, mapSheet, QUAD, type Sheet } from "./sheet.js";

/** Up to this level, its rounding moves the exponent of the highest weight by a quarter at most. */
const MAX_FUSED_LEVEL = 2 ** 22;

/** How products of queries and keys become weights. */
export class Scoring {
  /** What a score must still be multiplied by, to be in the units of a level. */
  private readonly factor: Float | 1;
  /** Levels, which is what scores are measured against, are natural logarithms times this. */
  readonly unit: number;

  constructor(
    private readonly spec: GpuSpec,
    private readonly scale: Float,
    /** Under a mask, a visible score that overflows becomes NaN. As −∞ it would pass for a hidden one. */
    private readonly marksOverflow = false,
  ) {
    this.unit = spec.scalesFirst ? 1 : Math.LOG2E;
    this.factor = spec.scalesFirst ? 1 : scale.mul(Math.LOG2E);
  }

  /** Scores from products: −∞ where they are hidden, even if NaN. `isCut` says whether the band hides any. */
  scores(products: Sheet, isCut: Pred, visibilityOf: (r: number, n: number) => Visibility): Sheet {
    const { spec, scale } = this;
    const scaled = (product: Float): Float => (spec.scalesFirst ? product.mul(scale) : product);
    if (!masksEveryScore(spec)) {
      return changeWhen(isCut, mapSheet(products, scaled), (sheet) =>
        mapSheet(sheet, (score, r, n) => visibilityOf(r, n).isSeen.select(score, -Infinity)),
      );
    }
    const marks = this.marksOverflow && (spec.scalesFirst || spec.q.dtype !== "f16");
    return mapSheet(products, (product, r, n) => {
      const { isSeen, bias } = visibilityOf(r, n);
      const score = bias ? product.fma(scale, bias) : scaled(product);
      return isSeen.select(marks ? score.fma(0, score) : score, -Infinity);
    });
  }

  levelOf(score: Float): Float {
    return score.mul(this.factor);
  }

  /** A score in natural logarithms. */
  naturalOf(score: Float): Float {
    return score.mul(this.spec.scalesFirst ? 1 : this.scale);
  }

  /** e^(score − level). */
  weight(score: Float, level: Float): Float {
    return this.decay(this.factor === 1 ? score.sub(level) : score.fma(this.factor, level.neg()));
  }

  /** e to the power of a difference of levels. */
  decay(difference: Float): Float {
    return difference.precision === "f64" ? difference.exp() : difference.mul(Math.LOG2E / this.unit).quickExp2();
  }
}

/** A tree, so that the instructions do not wait for each other. */
export function fold(values: readonly Float[], combine: (a: Float, b: Float) => Float): Float {
  const half = values.length >> 1;
  return half === 0 ? values[0] : combine(fold(values.slice(0, half), combine), fold(values.slice(half), combine));
}

/** The softmax of rows whose scores arrive a tile at a time. */
export class OnlineSoftmax {
  private readonly peaks: Variable<Float>[];
  /** Each lane sums its own weights, and the quad adds them up only at the end. */
  private readonly totals: Variable<Float>[];

  constructor(
    private readonly scoring: Scoring,
    private readonly spec: GpuSpec,
    rows: number,
  ) {
    [this.peaks, this.totals] = [LOWEST[spec.precision], 0].map((start) =>
      range(rows).map(() => variable(elementType(spec.precision).of(start))),
    );
  }

  /** The weights of a tile, and for each row the factor by which what was summed before must shrink. */
  step(scores: Sheet): { weights: Sheet; factors: Float[] } {
    const { scoring, peaks, totals } = this;
    const rows = scores.map((row, r) => {
      const old = peaks[r].get();
      const peak = old.max(
        scoring.levelOf(
          warp.max(
            fold(row, (a, b) => a.max(b)),
            QUAD,
          ),
        ),
      );
      const factor = scoring.decay(old.sub(peak));
      const weights = row.map((score) => scoring.weight(score, peak));
      peaks[r].set(peak);
      totals[r].update((total) =>
        total.fma(
          factor,
          fold(weights, (a, b) => a.add(b)),
        ),
      );
      return { factor, weights };
    });
    return { weights: rows.map(({ weights }) => weights), factors: rows.map(({ factor }) => factor) };
  }

  /** For each row its statistics, and whether its level is too large to have been subtracted while scaling. */
  finish(): (Statistics<Float> & { readonly sum: Float; readonly isInexact: Pred })[] {
    const { scalesFirst, precision } = this.spec;
    return this.totals.map((cell, r) => {
      const sum = warp.sum(cell.get(), QUAD);
      const level = this.peaks[r].get();
      if (scalesFirst) return { peak: level, total: sum, sum, isInexact: pred.of(0) };
      const seesKeys = level.gt(LOWEST[precision]);
      const peak = seesKeys.select(level.mul(Math.LN2), level);
      // The total makes up for the rounding of the peak, which differs from one share of the keys to the next.
      const total = seesKeys.select(sum.mul(level.fma(Math.LN2, peak.neg()).exp()), sum);
      return { peak, total, sum, isInexact: seesKeys.and(level.abs().gt(MAX_FUSED_LEVEL)) };
    });
  }
}
