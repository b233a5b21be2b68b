import { dequantize, linear, quantize } from "../../index.js";
import { bytesOf, type Demo, sumOver } from "./demo.js";

export const QUANTIZERS_DEMOS: readonly Demo[] = [
  {
    name: "linear, NF4",
    prepare({ random, size }) {
      const n = size(2048, 128);
      const weight = quantize(random([n, n]).tensor, { format: "nf4" });
      const x = random([1, n]);
      const values = dequantize(weight).readSync();
      return {
        problem: `${n}×${n}`,
        work: { bytes: bytesOf(weight.codes, weight.scale, x.tensor, x.tensor) },
        run: () => linear(x.tensor, weight, { precision: "f32" }),
        expected: (i) => sumOver(n, (k) => values[i * n + k] * x.values[k]),
      };
    },
  },
];
