// Sampling an image at the points of a grid.

import { precisionOf } from "../../../core/dtypes.js";
import { fail, show } from "../../../core/errors.js";
import { checkShape, sameShape, showShape } from "../../../core/shapes.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add, mul } from "../../../ops/elementwise/binary.js";
import { gridSample } from "../../../ops/vision/grid-sample.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translations } from "../../call.js";
import { arange } from "../common/arange.js";
import { inputOf, integersOf, isFloatType } from "../common/inputs.js";
import { along } from "../common/movement.js";

/** Opset 20 renamed the modes. */
const MODES = {
  nearest: "nearest",
  linear: "bilinear",
  bilinear: "bilinear",
  cubic: "bicubic",
  bicubic: "bicubic",
} as const;

function samplingOf(node: Attributes) {
  return {
    mode: MODES[node.choice("mode", Object.keys(MODES) as (keyof typeof MODES)[], "linear")],
    padding: node.choice("padding_mode", ["zeros", "border", "reflection"], "zeros"),
    alignCorners: node.flag("align_corners"),
  };
}

function sample(call: Call): Tensor {
  const { tensor, type } = call.input(0);
  const x = isFloatType(type) ? tensor : cast(tensor, "f64");
  return cast(gridSample(x, call.tensor(1), samplingOf(call)), tensor.dtype);
}

function affineGrid(call: Call): Tensor {
  const theta = inputOf(call, 0, "floats").tensor;
  const size = checkShape("size", integersOf(call, 1));
  const [images, , ...spatial] = size;
  const axes = spatial.length;
  if (axes < 2 || axes > 3 || !sameShape(theta.shape, [images, axes, axes + 1]))
    fail("INVALID_SHAPE", `theta of ${showShape(theta.shape)} does not fit the size ${show(size)}`);
  const precision = precisionOf(theta.dtype);
  const matrices = cast(theta, precision);
  const columnOf = (i: number): Tensor => reshape(matrices.slice(2, i, i + 1), [images, ...spatial.map(() => 1), axes]);
  const isAligned = call.flag("align_corners");
  const grid = spatial.reduce((sum, count, axis) => {
    const step = 2 / (isAligned ? Math.max(count - 1, 1) : count);
    const coordinates = arange(call, precision, count, isAligned ? -1 : step / 2 - 1, step);
    return add(sum, mul(along(call, coordinates, axis + 1, axes + 2).tensor, columnOf(axes - 1 - axis)));
  }, columnOf(axes));
  return cast(grid, theta.dtype);
}

export const GRIDS: Translations = {
  GridSample: { attributes: ["mode", "padding_mode", "align_corners"], check: samplingOf, lower: sample },
  AffineGrid: { attributes: ["align_corners"], lower: affineGrid },
};
