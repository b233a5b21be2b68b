import { avgPool, groupNorm, layerNorm } from "../../index.js";
import { bytesOf, coordinatesOf, type Demo, sumOver } from "./demo.js";

/** Element `i`, normalised among the run of `length` that it lies in. */
function normalised(values: ArrayLike<number>, i: number, length: number): number {
  const start = i - (i % length);
  const mean = sumOver(length, (j) => values[start + j]) / length;
  return (values[i] - mean) / Math.sqrt(sumOver(length, (j) => (values[start + j] - mean) ** 2) / length + 1e-5);
}

export const LAYERS_DEMOS: readonly Demo[] = [
  {
    name: "layer norm",
    prepare({ random, size }) {
      const rows = size(512, 8);
      const n = size(4096, 512);
      const x = random([rows, n]);
      const weight = random([n]);
      return {
        problem: `${rows}×${n}`,
        work: { bytes: 2 * bytesOf(x.tensor) },
        run: () => layerNorm(x.tensor, { weight: weight.tensor }),
        expected: (i) => normalised(x.values, i, n) * weight.values[i % n],
      };
    },
  },
  {
    name: "group norm",
    prepare({ random, size }) {
      const groups = size(32, 2);
      const side = size(64, 8);
      const shape = [2, 4 * groups, side, side];
      const x = random(shape, { layout: "channels-last" });
      return {
        problem: `${shape.join("×")}, ${groups} groups`,
        work: { bytes: 3 * bytesOf(x.tensor) },
        run: () => groupNorm(x.tensor, { groups }),
        expected: (i) => normalised(x.values, i, 4 * side * side),
      };
    },
  },
  {
    name: "average pooling",
    prepare({ random, size }) {
      const channels = size(128, 8);
      const side = size(112, 8);
      const x = random([1, channels, side, side], { layout: "channels-last" });
      return {
        problem: `${channels}×${side}×${side}, by 2`,
        work: { bytes: 1.25 * bytesOf(x.tensor) },
        run: () => avgPool(x.tensor, { size: 2 }),
        expected(i) {
          const [channel, row, column] = coordinatesOf(i, [channels, side / 2, side / 2]);
          return sumOver(4, (j) => x.values[(channel * side + 2 * row + (j >> 1)) * side + 2 * column + (j & 1)]) / 4;
        },
      };
    },
  },
];
