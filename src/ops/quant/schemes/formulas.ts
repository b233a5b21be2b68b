// The arithmetic of scales and zero points. A block's parameters are its scale, then its zero point or the global
// scale where it has one, as they are stored.
import type { Real } from "../../../core/arithmetic.js";
import { CODECS, type QuantizationFormat } from "./codecs.js";

export interface Scheme {
  readonly format: QuantizationFormat;
  readonly hasZeroPoint: boolean;
  /** Whether values that are too large are clipped. If not, an fp8 code overflows. */
  readonly saturates: boolean;
}

/** E8M0, the scale of the MX formats, is a biased exponent. */
const E8M0 = { bias: 127, nan: 255 } as const;
/** The smallest magnitude whose inverse is finite, and the smallest above zero. */
const LEAST = {
  f32: { invertible: 2 ** -127, positive: 2 ** -149 },
  f64: { invertible: 2 ** -1023, positive: 2 ** -1074 },
} as const;

const clamp = <V extends Real<V>>(value: V, low: number, high: number): V => value.atLeast(low).atMost(high);
const orElse = <V extends Real<V>>(value: V, other: V): V => value.eq(value).select(value, other);
const finiteOrNan = <V extends Real<V>>(value: V): V => value.fma(0, value);

/**
 * Multiplies by the inverse of `scale`, or by zero if that is zero. A tiny scale is raised first, and the value too.
 */
function dividerBy<V extends Real<V>>(scale: V): (value: V) => V {
  const one = scale.constant(1);
  const isZero = scale.eq(0);
  const isTiny = scale.abs().lt(LEAST[scale.precision].invertible);
  const lift = isZero.select(one, isTiny.select(scale.constant(2 ** 64), one));
  const inverse = isZero.select(scale.constant(0), one.div(scale.mul(lift)));
  return (value) => value.mul(lift).mul(inverse);
}

/** size / steps. A subnormal quotient may lie far below the true one, which would clip, so it is rounded up. */
function stepOf<V extends Real<V>>(size: V, steps: number): V {
  const { invertible, positive } = LEAST[size.precision];
  const step = size.div(steps);
  return step.lt(invertible).select(step.mul(steps).lt(size).select(step.add(positive), step), step);
}

/** A maximum may ignore a NaN, so this turns it into infinity first. */
export const nanAsInfinity = <V extends Real<V>>(value: V): V => orElse(value, value.constant(Infinity));

export function decodeE8m0<V extends Real<V>>(code: V): V {
  const normal = code.atLeast(1).sub(E8M0.bias).powerOfTwo();
  return code.eq(E8M0.nan).select(code.constant(Number.NaN), code.eq(0).select(normal.mul(0.5), normal));
}

/** The scale that lets nvfp4's block scales use all of e4m3's range. */
export function globalScaleFor<V extends Real<V>>(min: V, max: V): V {
  return stepOf(finiteOrNan(max.atLeast(min.neg()).atLeast(0)), CODECS.e4m3.highest * CODECS.nvfp4.highest);
}

/** The scale and any zero point for values from `min` to `max`. A range that is not finite gets a scale of NaN. */
export function fit<V extends Real<V>>({ format, hasZeroPoint }: Scheme, min: V, max: V, globalScale?: V): V[] {
  const { lowest, highest, zero = 0 } = CODECS[format];
  const [below, above] = [min.neg(), max].map((size) => nanAsInfinity(size).atLeast(0));
  if (hasZeroPoint) {
    const steps = highest - lowest;
    const span = above.add(below);
    // Half of the span fits wherever both ends do.
    const fromHalves = finiteOrNan(above.fma(0.5, below.mul(0.5))).mul(2 / steps);
    const scale = span.lt(Infinity).select(stepOf(span, steps), fromHalves);
    const point = clamp(dividerBy(scale)(below).round().add(lowest), lowest, highest);
    return [scale, orElse(point, point.constant(zero))];
  }
  const absMax = finiteOrNan(above.atLeast(below));
  if (format === "mxfp4") {
    // OCP's rule: the exponent of the largest magnitude, minus the exponent of the largest level.
    const exponent = absMax
      .atLeast(2 ** -126)
      .atMost(2 ** 127)
      .exponent()
      .sub(2);
    return [absMax.eq(absMax).select(exponent.add(E8M0.bias).atLeast(0), absMax.constant(E8M0.nan))];
  }
  const scale = stepOf(absMax, highest - zero);
  if (!globalScale) return [scale];
  const relative = globalScale.eq(0).select(scale.mul(0), scale.div(globalScale));
  return [CODECS.e4m3.nearest(clamp(relative, 2 ** -6, CODECS.e4m3.highest))];
}

/** Converts between values and codes with one block's parameters. */
export class Quantizer<V extends Real<V>> {
  private readonly scale: V;
  private readonly zero: V | number;
  private readonly divide: (value: V) => V;

  constructor(
    private readonly scheme: Scheme,
    [scale, other]: readonly V[],
  ) {
    const { format, hasZeroPoint } = scheme;
    this.scale = format === "mxfp4" ? decodeE8m0(scale) : format === "nvfp4" && other ? scale.mul(other) : scale;
    this.divide = dividerBy(this.scale);
    this.zero = hasZeroPoint ? other : (this.codec.zero ?? 0);
  }

  encode(value: V): V {
    const code = this.codec.encode(this.limit(this.position(value)));
    if (this.codec.zero === undefined) return code;
    return orElse(code, typeof this.zero === "number" ? code.constant(this.zero) : this.zero);
  }

  decode(code: V): V {
    return this.valueAt(this.codec.decode(code));
  }

  /** Encodes and decodes, but keeps a NaN. */
  roundTrip(value: V): V {
    return this.valueAt(this.codec.nearest(this.limit(this.position(value))));
  }

  /** `gradient`, or zero where the value is clipped. */
  passThrough(gradient: V, value: V): V {
    const position = this.position(value);
    // The scale of the largest value is rounded, which must not count as clipping it.
    const slack = this.codec.zero === undefined ? 1 + 2 ** -20 : 1;
    const clipped = clamp(position, this.codec.lowest * slack, this.codec.highest * slack);
    return clipped.eq(position).select(gradient, gradient.constant(0));
  }

  private get codec() {
    return CODECS[this.scheme.format];
  }

  /**
   * A value in units of levels. Like PyTorch, it multiplies by the inverse, and rounds before adding the zero point.
   */
  private position(value: V): V {
    const scaled = this.divide(value);
    return this.codec.zero === undefined ? scaled : scaled.round().add(this.zero);
  }

  private limit(position: V): V {
    return this.scheme.saturates ? clamp(position, this.codec.lowest, this.codec.highest) : position;
  }

  private valueAt(level: V): V {
    return (this.zero === 0 ? level : level.sub(this.zero)).mul(this.scale);
  }
}
