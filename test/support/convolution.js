// Convolution by its definition, and random geometries.
import fc from "fast-check";
import { Dense, sumOver } from "./arrays.js";
import { size, upTo } from "./tensors.js";

/** `axes` are `{ input, taps, stride, dilation, before, after }`. */
export const outputSize = ({ input, taps, stride, dilation, before, after }) =>
  Math.floor((input + before + after - (taps - 1) * dilation - 1) / stride) + 1;

export function referenceConv(x, weight, axes, groups = 1) {
  const [filters, channels] = weight.shape;
  const position = x.shape.map(() => 0);
  return Dense.from([x.shape[0], filters, ...axes.map(outputSize)], ([image, filter, ...pixel]) =>
    sumOver(weight.shape.slice(1), (tap) => {
      position[0] = image;
      position[1] = Math.floor(filter / (filters / groups)) * channels + tap[0];
      for (let i = 0; i < axes.length; i++) {
        position[i + 2] = pixel[i] * axes[i].stride + tap[i + 1] * axes[i].dilation - axes[i].before;
        if (position[i + 2] < 0 || position[i + 2] >= axes[i].input) return 0;
      }
      return x.at(position) * weight.at([filter, ...tap]);
    }),
  );
}

export const spatialAxes = fc.constantFrom(1, 2, 2, 2, 3).chain((rank) => {
  const axis = fc.record({
    input: size([40, 11, 5][rank - 1]),
    taps: upTo(1, 3),
    stride: upTo(1, 3),
    dilation: upTo(1, 2),
    before: upTo(0, 2),
    after: upTo(0, 2),
  });
  return fc.array(
    axis.filter((it) => outputSize(it) >= 1),
    { minLength: rank, maxLength: rank },
  );
});

export const geometryOptions = (axes, groups = 1) => ({
  stride: axes.map(({ stride }) => stride),
  dilation: axes.map(({ dilation }) => dilation),
  padding: axes.map(({ before, after }) => [before, after]),
  groups,
});

/** Two equal axes, padded to keep their size at stride one. */
export const squareAxes = (input, taps, stride = 1) =>
  new Array(2).fill({ input, taps, stride, dilation: 1, before: taps >> 1, after: taps >> 1 });
