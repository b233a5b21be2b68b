import { gatedLinear, linear } from "warpsmith";
import { sizeOf } from "#internal/core";
import type { Family, Workload } from "../workload.js";

type Stored = "q4_k" | "q8_0" | "bf16";

/** The peer multiplies by the same weights, dequantized beforehand. */
function layer(stored: Stored, [m, n, k]: readonly number[], matrices: 1 | 2, goal?: number): Workload {
  const weight = { shape: [n, k], dtype: stored, isWeight: true };
  return {
    name: `${matrices > 1 ? "gatedLinear" : "linear"} ${m}×${k} by ${n}, ${stored}`,
    goal,
    dtype: "bf16",
    work:
      m > 16
        ? { flops: 2 * matrices * m * n * k }
        : { bytes: matrices * n * k * sizeOf(stored) + m * (n + k) * sizeOf("bf16") },
    inputs: { x: { shape: [m, k] }, w: weight, ...(matrices > 1 && { up: weight }) },
    prepare: ({ x, w, up }) => (up ? () => gatedLinear(x, w, up) : () => linear(x, w)),
    torch: matrices > 1 ? "F.silu(F.linear(x, w)) * F.linear(x, up)" : "F.linear(x, w)",
  };
}

const GOALS = { q4_k: 2.5, q8_0: 1.6 } as const;

/** On the CPU, whole models are timed beside llama.cpp instead. */
export const quantized: Family = {
  cpu: () => [],
  gpu(size) {
    const sides = [size(14336, 40), size(4096, 256)];
    return [
      ...(["q4_k", "q8_0"] as const).flatMap((stored) => [
        ...[1, 4, 16].map((m) => layer(stored, [m, ...sides], 1, GOALS[stored])),
        layer(stored, [size(512, 40), ...sides], 1),
      ]),
      ...(["q4_k", "bf16"] as const).map((stored) => layer(stored, [1, ...sides], 2)),
    ];
  },
};
