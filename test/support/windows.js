// References for pooling and resizing. `windows` lists, for each axis and each output, its `[cell, weight]` taps.
import fc from "fast-check";
import { countOf, Dense, forEachIndex } from "./arrays.js";
import { maybe } from "./epilogue.js";
import { assertClose, placed, placement, realDType, sampler, seed, size } from "./tensors.js";

export const perAxis = (axis, maxLength = 3) => fc.array(axis, { minLength: 1, maxLength });
export const windowProblem = {
  seed,
  dtype: realDType,
  images: size(2, 0),
  channels: fc.oneof(size(12), size(44)),
  x: placement,
  upstream: placement,
  out: maybe(placement),
};

export const outputShape = (shape, windows) => [...shape.slice(0, 2), ...windows.map(({ length }) => length)];

/** Visits the flat places in the output and the input of every tap, in row-major order, with its weight. */
export function forEachTap(shape, windows, visit) {
  const sizes = shape.slice(2);
  const positions = windows.map(({ length }) => length);
  const cells = countOf(sizes);
  const pixels = countOf(positions);
  forEachIndex(positions, (pixel, to) => {
    const taps = pixel.map((position, axis) => windows[axis][position]);
    forEachIndex(
      taps.map(({ length }) => length),
      (choice) => {
        const from = choice.reduce((flat, i, axis) => flat * sizes[axis] + taps[axis][i][0], 0);
        const weight = choice.reduce((product, i, axis) => product * taps[axis][i][1], 1);
        for (let plane = 0; plane < shape[0] * shape[1]; plane++)
          visit(plane * pixels + to, plane * cells + from, weight);
      },
    );
  });
}

export function blended(x, windows) {
  const result = Dense.from(outputShape(x.shape, windows), () => 0);
  forEachTap(x.shape, windows, (to, from, weight) => {
    result.values[to] += weight * x.values[from];
  });
  return result;
}

/** Holds an operator to its windows, and its backward to their transpose. */
export function checkLinear(device, it, { shape, windows, options }, [forward, backward]) {
  const sample = sampler(device, it.seed);
  const outFor = (want) => it.out && placed(device, want.shape, it.dtype, it.out);
  const x = sample(shape, it.dtype, it.x);
  const upstream = sample(outputShape(shape, windows), it.dtype, it.upstream);
  const want = blended(x.dense, windows);
  const gradient = Dense.from(shape, () => 0);
  forEachTap(shape, windows, (to, from, weight) => {
    gradient.values[from] += weight * upstream.dense.values[to];
  });
  assertClose(forward(x.tensor, { ...options, out: outFor(want) }), want);
  assertClose(backward(upstream.tensor, { ...options, inputShape: shape, out: outFor(gradient) }), gradient);
}
