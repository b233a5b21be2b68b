import type { Real } from "../../../core/arithmetic.js";
import type { DType } from "../../../core/dtypes.js";
import { polynomial } from "../../../core/functions.js";
import { range } from "../../../core/integers.js";
import { strideParams } from "../../../engines/axes.js";
import { elementType, f64, i32, i64, input, output, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";

export type RopeStyle = "half" | "interleaved";

export interface RopeProblem {
  /** Both are `[batch, heads, length, rotaryDim]`. */
  readonly x: View;
  readonly output: View;
  /** `[batch, length]` */
  readonly positions: View;
  /** Theta, or a frequency for each pair. */
  readonly frequencies: number | View;
  readonly style: RopeStyle;
  /** −1 rotates backwards. */
  readonly direction: 1 | -1;
}

/** Where a kernel finds its frequencies: in a tensor, or from the bits of a pair's index. */
export interface FrequencySource {
  readonly dtype?: DType;
  readonly bits: number;
}

export function frequencySource({ x, frequencies }: RopeProblem): FrequencySource {
  if (typeof frequencies !== "number") return { dtype: frequencies.dtype, bits: 0 };
  return { bits: 32 - Math.clz32(x.shape[3] / 2 - 1) };
}

export function headParams(from: DType, to: DType) {
  const strides = strideParams(4);
  return { x: input(elementType(from)), y: output(elementType(to)), xStrides: strides, yStrides: strides };
}

export const headArguments = ({ x, output: y }: RopeProblem) => ({ x, y, xStrides: x.strides, yStrides: y.strides });

export function angleParams({ dtype, bits }: FrequencySource) {
  return {
    positions: input(i32),
    positionStrides: strideParams(2),
    frequencies: dtype && input(elementType(dtype)),
    frequencyStride: i64,
    /** The frequencies of pairs 1, 2, 4 and so on. Multiplying these over a pair's bits is cheaper than a power. */
    factors: range(bits).map(() => f64),
    revolutionsPerRadian: f64,
    pairs: u32,
  };
}

export function angleArguments(problem: RopeProblem) {
  const { x, positions, frequencies, direction } = problem;
  const { bits } = frequencySource(problem);
  const pairs = x.shape[3] / 2;
  const given = typeof frequencies === "number" ? undefined : frequencies;
  return {
    positions,
    positionStrides: positions.strides,
    frequencies: given,
    frequencyStride: given?.strides[0] ?? 0,
    factors: range(bits).map((bit) => Number(frequencies) ** (-(2 ** bit) / pairs)),
    revolutionsPerRadian: direction / (2 * Math.PI),
    pairs,
  };
}

/** Taylor coefficients in t², highest first, of cos πt (`first` 0) or sin(πt)/t (`first` 1). */
function series(first: number, terms: number): number[] {
  const coefficient = (power: number): number => range(power).reduce((value, i) => (value * Math.PI) / (i + 1), 1);
  return range(terms)
    .map((n) => (-1) ** n * coefficient(2 * n + first))
    .reverse();
}

/** The cosine and sine of −½ to ½ revolution. They come from half the angle, where the series is short. */
export function cosineAndSine<V extends Real<V>>(revolutions: V): [V, V] {
  const square = revolutions.mul(revolutions);
  const terms = revolutions.precision === "f32" ? 7 : 11;
  const cosine = polynomial(square, series(0, terms));
  const sine = polynomial(square, series(1, terms)).mul(revolutions);
  return [cosine.sub(sine).mul(cosine.add(sine)), sine.add(sine).mul(cosine)];
}
