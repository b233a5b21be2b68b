// Where the windows tile the input exactly, as in 2×2 upsampling or a patch embedding, each pixel of the gradient
// makes one block of cells. That is one product with a column for each tap and channel, however many phases there are.

import { range } from "../../../core/integers.js";
import { layoutOf } from "../../../core/shapes.js";
import { denseOperand, type Product } from "../../../engines/gemm/index.js";
import { repeatAround, splitAxis } from "../../../engines/split.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Geometry } from "../geometry.js";
import { byGroup } from "../implicit-gemm.js";
import type { DataGradientProblem } from "../problem.js";

export function tilesInput({ axes }: Geometry): boolean {
  return axes.every(
    ({ input, taps, output, stride, dilation, before }) =>
      before === 0 && dilation === 1 && input === output * taps && (output === 1 || stride === taps),
  );
}

export function blockProduct({ geometry, gradOutput, weight, output, bias, allowTf32 }: DataGradientProblem): Product {
  const { groups, axes } = geometry;
  const pixelAxes = axes.length + 2;
  // The axes of [C, ...taps], in the order of the output's memory.
  const columns = layoutOf(output) === "channels-last" ? [...axes.map((_, i) => i + 1), 0] : range(axes.length + 1);
  const inOrder = (view: View): View => view.permute([...range(pixelAxes), ...columns.map((i) => pixelAxes + i)]);
  const asBlocks = (view: View): View => {
    const { shape, strides } = byGroup(view, groups);
    const cellStrides = strides.slice(2, -1);
    return inOrder(
      view.restride(
        [groups, shape[1], ...axes.map((it) => it.output), shape[pixelAxes], ...axes.map((it) => it.taps)],
        [...strides.slice(0, 2), ...axes.map((it, i) => it.taps * cellStrides[i]), strides[pixelAxes], ...cellStrides],
      ),
    );
  };
  const filters = splitAxis(weight, 0, groups).permute([0, ...columns.map((i) => i + 2), 1]);
  return {
    a: denseOperand(byGroup(gradOutput, groups), 1),
    b: { ...denseOperand(filters, 1), isWeight: true },
    output: asBlocks(output),
    epilogue: { channels: bias ? { bias: asBlocks(repeatAround(bias, 1, output.shape)) } : {} },
    allowTf32,
  };
}
