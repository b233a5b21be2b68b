import { separableConv } from "../../index.js";
import { coordinatesOf, type Demo, sumOver } from "./demo.js";

export const SEPARABLE_DEMOS: readonly Demo[] = [
  {
    name: "separable conv",
    prepare({ random, size }) {
      const channels = size(128, 16);
      const side = size(58, 10);
      const x = random([1, channels, side, side], { layout: "channels-last" });
      const first = random([channels, 1, 3, 3]);
      const second = random([channels, channels, 1, 1]);
      const depthwise = (c: number, row: number, column: number): number =>
        sumOver(
          9,
          (tap) =>
            x.values[(c * side + row + Math.floor(tap / 3)) * side + column + (tap % 3)] * first.values[9 * c + tap],
        );
      return {
        problem: `3×3 ${channels}→${channels} at ${side}, fused`,
        work: { flops: 2 * (side - 2) ** 2 * channels * (9 + channels) },
        run: () =>
          separableConv(x.tensor, first.tensor, second.tensor, { depthwise: { activation: "relu" }, fused: true }),
        expected(i) {
          const [k, row, column] = coordinatesOf(i, [channels, side - 2, side - 2]);
          return sumOver(channels, (c) => Math.max(depthwise(c, row, column), 0) * second.values[k * channels + c]);
        },
      };
    },
  },
];
