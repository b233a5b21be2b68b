import { convBackwardData, convBackwardFilter } from "../../index.js";
import { coordinatesOf, type Demo, type Stage, sumOver } from "./demo.js";

const layout = "channels-last";
const geometry = { stride: 2, padding: 1 };

/** A 3×3 layer that halves its input, and the gradient of its result. */
function layer({ random, size }: Stage) {
  const c = size(128, 16);
  const side = size(28, 4);
  return {
    c,
    side,
    gradient: random([1, c, side, side], { layout }),
    inputShape: [1, c, 2 * side, 2 * side],
    filterShape: [c, c, 3, 3],
    problem: `3×3/2, ${c} → ${c} at ${2 * side}×${2 * side}`,
    work: { flops: 18 * (c * side) ** 2 },
  };
}

/** An element of square planes, or zero off their grid. */
function cellOf(values: ArrayLike<number>, side: number, plane: number, row: number, column: number): number {
  const exists = [row, column].every((at) => Number.isInteger(at) && at >= 0 && at < side);
  return exists ? values[(plane * side + row) * side + column] : 0;
}

export const CONV_GRADIENTS_DEMOS: readonly Demo[] = [
  {
    name: "convBackwardData",
    prepare(stage) {
      const { c, side, gradient, inputShape, filterShape, problem, work } = layer(stage);
      const weight = stage.random(filterShape, { layout });
      return {
        problem,
        work,
        run: () => convBackwardData(gradient.tensor, weight.tensor, { inputShape, ...geometry }),
        expected(i) {
          const [, channel, row, column] = coordinatesOf(i, inputShape);
          return sumOver(9 * c, (j) => {
            const [k, r, s] = coordinatesOf(j, [c, 3, 3]);
            const from = cellOf(gradient.values, side, k, (row + 1 - r) / 2, (column + 1 - s) / 2);
            return from * cellOf(weight.values, 3, k * c + channel, r, s);
          });
        },
      };
    },
  },
  {
    name: "convBackwardFilter",
    prepare(stage) {
      const { side, gradient, inputShape, filterShape, problem, work } = layer(stage);
      const x = stage.random(inputShape, { layout });
      return {
        problem,
        work,
        run: () => convBackwardFilter(x.tensor, gradient.tensor, { filterShape, ...geometry }),
        expected(i) {
          const [k, channel, r, s] = coordinatesOf(i, filterShape);
          return sumOver(side * side, (j) => {
            const [row, column] = coordinatesOf(j, [side, side]);
            const seen = cellOf(x.values, 2 * side, channel, 2 * row + r - 1, 2 * column + s - 1);
            return seen * cellOf(gradient.values, side, k, row, column);
          });
        },
      };
    },
  },
];
