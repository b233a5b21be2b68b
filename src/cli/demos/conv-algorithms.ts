import { type ConvAlgorithm, conv } from "../../index.js";
import { coordinatesOf, type Demo, sumOver } from "./demo.js";

/** The rate counts the definition's operations, most of which the FFT never does. */
function forced(algorithm: ConvAlgorithm, taps: number): Demo {
  return {
    name: `conv by ${algorithm}`,
    prepare({ random, size }) {
      const c = size(32, 4);
      const side = size(64, 12);
      const x = random([1, c, side, side], { layout: "channels-last" });
      const weight = random([c, c, taps, taps]);
      const outputs = side - taps + 1;
      const filter = [c, taps, taps];
      return {
        problem: `${taps}×${taps}, ${c} → ${c} at ${side}×${side}`,
        work: { flops: 2 * (c * taps * outputs) ** 2 },
        run: () => conv(x.tensor, weight.tensor, { algorithm }),
        expected(i) {
          const [k, row, column] = coordinatesOf(i, [c, outputs, outputs]);
          return sumOver(c * taps ** 2, (j) => {
            const [channel, down, across] = coordinatesOf(j, filter);
            return (
              weight.values[k * c * taps ** 2 + j] * x.values[(channel * side + row + down) * side + column + across]
            );
          });
        },
      };
    },
  };
}

export const CONV_ALGORITHMS_DEMOS: readonly Demo[] = [forced("im2col", 3), forced("fft", 9)];
