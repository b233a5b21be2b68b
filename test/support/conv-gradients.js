// A convolution's gradients by their definitions.
import { convBackwardData, convBackwardFilter } from "warpsmith";
import { countOf, forEachIndex } from "./arrays.js";
import { geometryOptions, outputSize } from "./convolution.js";
import { sampler } from "./tensors.js";

const LAST = "channels-last";

function shapesOf({ axes, images, groups, inputs, outputs }) {
  return {
    x: [images, groups * inputs, ...axes.map(({ input }) => input)],
    weight: [groups * outputs, inputs, ...axes.map(({ taps }) => taps)],
    y: [images, groups * outputs, ...axes.map(outputSize)],
  };
}

/** Visits each term y += x × weight of the forward convolution, with the three flat indices. */
function forEachTerm(layer, visit) {
  const { axes, images, groups, inputs, outputs } = layer;
  const shapes = shapesOf(layer);
  const [cells, taps, pixels] = [shapes.x, shapes.weight, shapes.y].map((shape) => countOf(shape.slice(2)));
  forEachIndex(shapes.y.slice(2), (place, pixel) =>
    forEachIndex(shapes.weight.slice(2), (offsets, tap) => {
      const position = axes.map((it, i) => place[i] * it.stride + offsets[i] * it.dilation - it.before);
      if (position.some((at, i) => at < 0 || at >= axes[i].input)) return;
      const cell = position.reduce((flat, at, i) => flat * axes[i].input + at, 0);
      forEachIndex([images, groups, outputs, inputs], ([image, group, k, c]) =>
        visit(
          ((image * groups + group) * inputs + c) * cells + cell,
          ((group * outputs + k) * inputs + c) * taps + tap,
          ((image * groups + group) * outputs + k) * pixels + pixel,
        ),
      );
    }),
  );
}

/** Random tensors for a layer, and both of its gradients by their definitions. */
export function sampleLayer(device, layer) {
  const { dtype, places = [LAST, LAST, LAST], axes, groups } = layer;
  const sample = sampler(device, layer.seed ?? 1);
  const shapes = shapesOf(layer);
  const [x, weight, y] = Object.values(shapes).map((shape, i) => sample(shape, dtype, places[i]));
  const [gradX, gradWeight] = [x, weight].map(({ dense }) => dense.map(() => 0));
  forEachTerm(layer, (i, j, k) => {
    gradX.values[i] += weight.dense.values[j] * y.dense.values[k];
    gradWeight.values[j] += x.dense.values[i] * y.dense.values[k];
  });
  const geometry = geometryOptions(axes, groups);
  return {
    sample,
    geometry,
    x,
    weight,
    y,
    gradX,
    gradWeight,
    data: (options) => convBackwardData(y.tensor, weight.tensor, { inputShape: shapes.x, ...geometry, ...options }),
    filter: (options) =>
      convBackwardFilter(x.tensor, y.tensor, { filterShape: shapes.weight, ...geometry, ...options }),
  };
}
