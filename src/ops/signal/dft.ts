import { publicFunction } from "../../core/arity.js";
import { checkAxis, checkBoolean, checkInteger, checkOptions } from "../../core/check.js";
import { lazy } from "../../core/collections.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { isDense, showShape } from "../../core/shapes.js";
import { checkReal, checkSizes } from "../../engines/checks.js";
import { formula } from "../../engines/formula/trace.js";
import { viewOf } from "../../runtime/operator/call.js";
import type { Tensor } from "../../runtime/tensor.js";
import { cast, checkTensor, iota, reshape } from "../composite.js";
import { add, div, mul } from "../elementwise/binary.js";
import { copy } from "../elementwise/copy.js";
import { map } from "../elementwise/map.js";
import { concat } from "../shaping/concat.js";
import { gather } from "../shaping/gather.js";
import { type Complex, transform } from "./transform.js";

export interface DftOptions {
  /** Any but the last. Default −2. */
  readonly axis?: number;
  /** The signal is cut, or padded with zeros, to this length. Default: its own, or 2·(bins − 1) for a one-sided inverse. */
  readonly length?: number;
  /** The inverse also divides by the length. Default false. */
  readonly inverse?: boolean;
  /** The signal is real, and the spectrum has only its first ⌊length/2⌋ + 1 bins. Default false. */
  readonly oneSided?: boolean;
}

export interface StftOptions {
  /** The distance from one frame to the next. */
  readonly hop: number;
  /** Default: the length of `window`. */
  readonly frameLength?: number;
  /** A factor for each sample of a frame. */
  readonly window?: Tensor;
  /** Default: whether `x` is real. */
  readonly oneSided?: boolean;
}

/** Up to this length, the product of two places is exact in f64. */
const MAX_LENGTH = 2 ** 26;

/** Each bin of a one-sided spectrum stands for its mirror image too, unless it is its own. */
const MIRRORED = lazy(() => formula((bin, length) => bin.mul(2).remainder(length).eq(0).select(1, 2)));

function checkSignal(value: unknown): Tensor {
  const x = checkTensor("x", value, checkReal);
  if (x.shape.length >= 2 && [1, 2].includes(x.shape.at(-1) as number)) return x;
  return fail("INVALID_SHAPE", `x must be [..., 1] if it is real or [..., 2] if complex, got ${showShape(x.shape)}`);
}

function checkOneSided(oneSided: unknown, x: Tensor, inverse = false): boolean {
  if (checkBoolean("oneSided", oneSided) && x.shape.at(-1) !== (inverse ? 2 : 1)) {
    const wanted = inverse ? "complex spectrum" : "real signal";
    fail("INVALID_SHAPE", `oneSided needs a ${wanted}, and x is ${showShape(x.shape)}`);
  }
  return oneSided as boolean;
}

/** The transform of `x` along an axis, in the precision that it is computed in. */
function transformAlong(x: Tensor, { axis, length, inverse, oneSided }: Required<DftOptions>): Tensor {
  const last = x.shape.length - 1;
  const others = range(last).toSpliced(axis, 1);
  const batch = others.map((it) => x.shape[it]);
  const half = Math.floor(length / 2) + 1;
  const isRealResult = oneSided && inverse;
  const given = Math.min(x.shape[axis], isRealResult ? half : length);
  const bins = oneSided && !inverse ? half : length;
  const dtype = precisionOf(x.dtype);
  if (given === 0 || x.shape.includes(0))
    return x.device.zeros({ shape: x.shape.with(axis, bins).with(last, isRealResult ? 1 : 2), dtype });

  const lines = x.slice(axis, 0, given).permute([last, ...others, axis]);
  let parts: Complex = range(x.shape[last]).map((i) =>
    cast(reshape(lines.slice(0, i, i + 1), [product(batch), given]), dtype),
  );
  if (isRealResult) {
    const weights = cast(map([iota(x.device, [given], "f64"), length], MIRRORED()), dtype);
    parts = parts.map((part) => mul(part, weights));
  }
  const order = range(last - 1).toSpliced(axis, 0, last - 1);
  const results = transform(parts, { length, bins, sign: inverse ? 1 : -1 })
    .slice(0, isRealResult ? 1 : 2)
    .map((part) => reshape(inverse ? div(part, length) : part, [...batch, bins, 1]).permute([...order, last]));
  return concat(results, { axis: last });
}

const finished = (y: Tensor, { dtype }: Tensor): Tensor =>
  y.dtype === dtype && isDense(y) ? y : copy(y, { dtype, layout: "contiguous" });

/**
 * The discrete Fourier transform, of any length. A last axis of 2 holds real and imaginary parts, and one of 1 a real
 * number.
 *
 * @example
 * const spectrum = dft(samples.reshape([-1, 1]), { oneSided: true });
 */
export const dft: (x: Tensor, options?: DftOptions) => Tensor = publicFunction(
  "dft",
  2,
  (x: Tensor, options: DftOptions = {}): Tensor => {
    checkOptions("the options", options, ["axis", "length", "inverse", "oneSided"]);
    const rank = checkSignal(x).shape.length;
    const axis = checkAxis("axis", options.axis ?? -2, rank);
    if (axis === rank - 1) fail("INVALID_ARGUMENT", "axis must not be the last, which holds the parts of a number");
    const inverse = checkBoolean("inverse", options.inverse ?? false);
    const oneSided = checkOneSided(options.oneSided ?? false, x, inverse);
    const usual = oneSided && inverse ? 2 * (x.shape[axis] - 1) : x.shape[axis];
    const length = checkInteger("length", options.length ?? usual, 1, MAX_LENGTH);
    return x.device.scope(() => finished(transformAlong(x, { axis, length, inverse, oneSided }), x));
  },
);

/**
 * The short-time Fourier transform: `[..., samples, 1 or 2]` gives `[..., frames, bins, 2]`. The first frame starts at
 * the first sample, and nothing is padded.
 *
 * @example
 * const spectrogram = stft(audio.reshape([-1, 1]), { window: hann, hop: 160 });
 */
export const stft: (x: Tensor, options: StftOptions) => Tensor = publicFunction(
  "stft",
  2,
  (x: Tensor, options: StftOptions): Tensor => {
    const { window } = checkOptions("the options", options, ["hop", "frameLength", "window", "oneSided"]);
    const { device, shape } = checkSignal(x);
    const axis = shape.length - 2;
    const hop = checkInteger("hop", options.hop, 1);
    const windowLength = window === undefined ? undefined : checkTensor("window", window, checkReal, x).shape[0];
    const length = checkInteger("frameLength", options.frameLength ?? windowLength, 1, MAX_LENGTH);
    if (window) checkSizes("window", viewOf(window, 0), [length], ", one factor for each sample of a frame");
    if (length > shape[axis]) fail("INVALID_SHAPE", `x is ${showShape(shape)}, too short for a frame of ${length}`);
    const oneSided = checkOneSided(options.oneSided ?? shape[axis + 1] === 1, x);
    const count = Math.floor((shape[axis] - length) / hop) + 1;
    return device.scope(() => {
      const places = add(mul(iota(device, [count, 1], "i32"), hop), iota(device, [length], "i32"));
      const samples = gather(cast(x, precisionOf(x.dtype)), places.reshape([count * length]), { axis });
      const frames = reshape(samples, shape.toSpliced(axis, 1, count, length));
      const tapered = window ? mul(frames, window.reshape([length, 1])) : frames;
      return finished(transformAlong(tapered, { axis: axis + 1, length, inverse: false, oneSided }), x);
    });
  },
);
