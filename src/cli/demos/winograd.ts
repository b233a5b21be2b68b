import { conv } from "../../index.js";
import { coordinatesOf, type Demo, sumOver } from "./demo.js";

export const WINOGRAD_DEMOS: readonly Demo[] = [
  {
    name: "conv, Winograd",
    prepare({ random, size }) {
      const channels = size(128, 8);
      const side = size(56, 8);
      const layout = "channels-last" as const;
      const filterShape = [channels, 3, 3];
      const x = random([1, channels, side + 2, side + 2], { layout });
      const weight = random([channels, ...filterShape], { layout });
      return {
        problem: `3×3, ${channels} → ${channels} at ${side}×${side}`,
        // The definition's count, so that the speed compares with the other algorithms'.
        work: { flops: 18 * (channels * side) ** 2 },
        run: () => conv(x.tensor, weight.tensor, { algorithm: "winograd" }),
        expected(index) {
          const [filter, top, left] = coordinatesOf(index, [channels, side, side]);
          return sumOver(9 * channels, (tap) => {
            const [channel, down, across] = coordinatesOf(tap, filterShape);
            const pixel = (channel * (side + 2) + top + down) * (side + 2) + left + across;
            return weight.values[9 * channels * filter + tap] * x.values[pixel];
          });
        },
      };
    },
  },
];
