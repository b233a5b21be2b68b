import { addRmsNorm, expertCapacity, overflowMask } from "../../index.js";
import { bytesOf, type Demo, sumOver } from "./demo.js";

export const NORMS_DEMOS: readonly Demo[] = [
  {
    name: "add + RMSNorm",
    prepare({ random, size }) {
      const rows = size(512, 8);
      const n = size(4096, 512);
      const x = random([rows, n]);
      const residual = random([rows, n]);
      const weight = random([n]);
      const sum = (i: number): number => x.values[i] + residual.values[i];
      return {
        problem: `${rows}×${n}`,
        work: { bytes: 4 * bytesOf(x.tensor) },
        run: () => addRmsNorm(x.tensor, residual.tensor, { weight: weight.tensor }).output,
        expected(i) {
          const meanSquare = sumOver(n, (j) => sum(i - (i % n) + j) ** 2) / n;
          return (sum(i) / Math.sqrt(meanSquare + 1e-5)) * weight.values[i % n];
        },
      };
    },
  },
  {
    name: "overflow mask",
    prepare({ random, size }) {
      const tokens = size(16384, 512);
      const experts = 8;
      const topK = 2;
      const capacity = expertCapacity({ tokens, experts, topK });
      // Squaring crowds the low ids, so that some experts overflow.
      const ids = random([tokens, topK], { dtype: "i32", draw: (uniform) => Math.floor(experts * uniform ** 2) });
      return {
        problem: `${tokens} tokens, top ${topK} of ${experts}`,
        work: { bytes: 1.25 * bytesOf(ids.tensor) },
        run: () => overflowMask(ids.tensor, { experts, capacity }).dropped,
        expected: (i) => Number(sumOver(i, (j) => Number(ids.values[j] === ids.values[i])) >= capacity),
      };
    },
  },
];
