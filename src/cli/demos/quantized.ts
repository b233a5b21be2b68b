import { linear } from "../../index.js";
import { bytesOf, type Demo, sumOver } from "./demo.js";

/** Multiples of 1/127, with a one in each block of 32: rounding them to 8 bits changes nothing. */
function roundable(): (uniform: number) => number {
  let index = 0;
  return (uniform) => (index++ % 32 === 0 ? 1 : Math.round(127 * uniform) / 127);
}

export const QUANTIZED_DEMOS: readonly Demo[] = [
  {
    name: "linear, q4_k",
    prepare({ random, size }) {
      const n = size(2048, 32);
      const k = size(2048, 256);
      const weight = random([n, k], { dtype: "q4_k" });
      const x = random([k], { draw: roundable() });
      return {
        problem: `${n}×${k}`,
        work: { bytes: bytesOf(weight.tensor, x.tensor) },
        run: () => linear(x.tensor, weight.tensor),
        expected: (i) => sumOver(k, (j) => weight.values[i * k + j] * x.values[j]),
      };
    },
  },
];
