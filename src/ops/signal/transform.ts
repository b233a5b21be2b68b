// The Fourier transform of rows of any length, from matrix products. A short one is a product with a table, a long one
// is split as Cooley and Tukey do, and a long prime one becomes a convolution, as Bluestein does.
import { lazy } from "../../core/collections.js";
import { ceilPowerOfTwo } from "../../core/integers.js";
import { type Expression, formula } from "../../engines/formula/trace.js";
import type { Tensor } from "../../runtime/tensor.js";
import { cast, iota, reshape } from "../composite.js";
import { sub } from "../elementwise/binary.js";
import { map } from "../elementwise/map.js";
import { matmul } from "../matmul/matmul.js";
import { pad } from "../shaping/pad.js";

/** The real parts, then the imaginary ones unless they are zero. Kept apart, each is a dense operand of a product. */
export type Complex = readonly Tensor[];

export interface Transform {
  /** Rows that are shorter count as padded with zeros. */
  readonly length: number;
  /** How many of the first results are wanted. */
  readonly bins: number;
  /** Of the exponent: −1 for the forward transform. */
  readonly sign: number;
}

/** Up to this length a table is faster than the passes over memory that a split adds. It covers audio frames. */
const MAX_TABLE_LENGTH = 512;

/** cos(2π·step/steps), with exact zeros, so that the imaginary part of a real signal's first bin is zero. */
function cosineOf(step: Expression, steps: Expression): Expression {
  const turn = step.remainder(steps).div(steps);
  return turn
    .eq(0.25)
    .or(turn.eq(0.75))
    .select(0, turn.mul(2 * Math.PI).cos());
}

const ROOT_OF_UNITY = lazy(() =>
  formula((j, k, order, sign) => {
    const quarters = j.mul(k).remainder(order).mul(sign).mul(4);
    return [quarters, quarters.sub(order)].map((step) => cosineOf(step, order.mul(4)));
  }),
);

const PRODUCT = lazy(() =>
  formula((a, b, c, d, scale) => [a.mul(c).sub(b.mul(d)).mul(scale), a.mul(d).add(b.mul(c)).mul(scale)]),
);

/** e^(2πi·sign·j·k/order), in the dtype of `like`. `j` and `k` are f64, in which their product is exact. */
function rootsOfUnity(like: Tensor, j: Tensor, k: Tensor, order: number, sign: number): Complex {
  return map([j, k, order, sign], ROOT_OF_UNITY()).map((part) => cast(part, like.dtype));
}

/** The same for each j below `rows` and each k below `columns`. */
function table(like: Tensor, rows: number, columns: number, order: number, sign: number): Complex {
  const { device } = like;
  return rootsOfUnity(like, iota(device, [rows, 1], "f64"), iota(device, [columns], "f64"), order, sign);
}

const times = ([a, b]: Complex, [c, d]: Complex, scale = 1): Complex => map([a, b ?? 0, c, d, scale], PRODUCT());

const padded = (x: Tensor, length: number): Tensor =>
  x.shape[1] === length ? x : pad(x, { padding: [[0, length - x.shape[1]]] });

function byTable([real, imaginary]: Complex, { length, bins, sign }: Transform): Complex {
  const [cosines, sines] = table(real, real.shape[1], bins, length, sign);
  const ofReal = [matmul(real, cosines), matmul(real, sines)];
  if (!imaginary) return ofReal;
  return [
    matmul(imaginary, sines, { alpha: -1, addend: ofReal[0] }),
    matmul(imaginary, cosines, { addend: ofReal[1] }),
  ];
}

/** Shows each row as a matrix of `height` rows. It transforms the columns, turns them by twiddles, and then the rows. */
function bySplitting(x: Complex, { length, bins, sign }: Transform, height: number): Complex {
  const [rows] = x[0].shape;
  const width = length / height;
  const transposed = (part: Tensor, from: number[], to: number[]): Tensor =>
    reshape(reshape(part, [rows, ...from]).permute([0, 2, 1]), to);
  const columns = x.map((part) => transposed(padded(part, length), [height, width], [rows * width, height]));
  const inner = transform(columns, { length: height, bins: height, sign });
  const matrices = inner.map((part) => reshape(part, [rows, width, height]));
  const turned = times(matrices, table(x[0], width, height, length, sign));
  const lines = turned.map((part) => transposed(part, [width, height], [rows * height, width]));
  const kept = Math.ceil(bins / height);
  return transform(lines, { length: width, bins: kept, sign }).map((part) =>
    transposed(part, [height, kept], [rows, kept * height]).slice(1, 0, bins),
  );
}

/** Since 2jk = j² + k² − (k − j)², the transform is a convolution with a chirp, which may have any length. */
function byConvolution(x: Complex, { length, bins, sign }: Transform): Complex {
  const [like] = x;
  const given = like.shape[1];
  const size = ceilPowerOfTwo(given + bins - 1);
  const places = (count: number): Tensor => iota(like.device, [1, count], "f64");
  const chirp = (at: Tensor, way: number): Complex => rootsOfUnity(like, at, at, 2 * length, way);
  const forward = { length: size, bins: size, sign: -1 };
  const signal = transform(times(x, chirp(places(given), sign)), forward);
  const filter = transform(chirp(sub(places(given + bins - 1), given - 1), -sign), forward);
  const convolved = transform(times(signal, filter), { ...forward, sign: 1 });
  const valid = convolved.map((part) => part.slice(1, given - 1, given - 1 + bins));
  return times(valid, chirp(places(bins), sign), 1 / size);
}

/** The largest factor that is at most the square root. */
function balancedFactor(length: number): number {
  let factor = Math.floor(Math.sqrt(length));
  while (length % factor !== 0) factor--;
  return factor;
}

/** `x` is `[rows, samples]`, of f32 or f64. The result has both parts, and is not scaled. */
export function transform(x: Complex, how: Transform): Complex {
  return x[0].device.scope(() => {
    if (how.length <= MAX_TABLE_LENGTH) return byTable(x, how);
    const factor = balancedFactor(how.length);
    return factor > 1 ? bySplitting(x, how, factor) : byConvolution(x, how);
  });
}
