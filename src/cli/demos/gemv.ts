import { gemv } from "../../index.js";
import { bytesOf, type Demo, sumOver } from "./demo.js";

export const GEMV_DEMOS: readonly Demo[] = [false, true].map((transpose) => ({
  name: transpose ? "gemv, transposed" : "gemv",
  prepare({ random, size }) {
    const n = size(2048, 128);
    const a = random([n, n]);
    const x = random([n]);
    return {
      problem: `${n}×${n}`,
      work: { bytes: bytesOf(a.tensor, x.tensor, x.tensor) },
      run: () => gemv(a.tensor, x.tensor, { transpose }),
      expected: (i) => sumOver(n, (k) => a.values[transpose ? k * n + i : i * n + k] * x.values[k]),
    };
  },
}));
