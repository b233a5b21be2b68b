import { moe, rope } from "../../index.js";
import { bytesOf, coordinatesOf, type Demo, sumOver } from "./demo.js";

export const DECODING_DEMOS: readonly Demo[] = [
  {
    name: "rope",
    prepare({ random, size }) {
      const shape = [1, size(32, 2), size(256, 8), 128];
      const x = random(shape);
      const positions = random([shape[2]], { dtype: "i32", draw: (uniform) => Math.floor(65536 * (uniform + 1)) });
      return {
        problem: `${shape[1]} heads of 128, length ${shape[2]}`,
        work: { bytes: 2 * bytesOf(x.tensor) },
        run: () => rope(x.tensor, positions.tensor),
        expected(i) {
          const [, , token, column] = coordinatesOf(i, shape);
          const angle = positions.values[token] * 10000 ** (-(column % 64) / 64);
          return x.values[i] * Math.cos(angle) + (column < 64 ? -x.values[i + 64] : x.values[i - 64]) * Math.sin(angle);
        },
      };
    },
  },
  {
    name: "mixture of experts",
    prepare({ random, size }) {
      const tokens = size(256, 16);
      const experts = 8;
      const hidden = size(128, 32);
      const inner = size(256, 32);
      const x = random([tokens, hidden]);
      const logits = random([tokens, experts]);
      const matrices = (rows: number, columns: number) =>
        random([experts, rows, columns], { draw: (uniform) => (2 * uniform) / Math.sqrt(columns) });
      const gate = matrices(inner, hidden);
      const up = matrices(inner, hidden);
      const down = matrices(hidden, inner);
      return {
        problem: `${tokens} tokens, top 2 of ${experts}, ${hidden}×${inner}`,
        work: { flops: 2 * tokens * 2 * 3 * hidden * inner },
        run: () => moe(x.tensor, logits.tensor, { gate: gate.tensor, up: up.tensor, down: down.tensor, topK: 2 }),
        expected(i) {
          const [token, column] = coordinatesOf(i, [tokens, hidden]);
          const odds = (expert: number): number => Math.exp(logits.values[token * experts + expert]);
          const chosen = [...new Array(experts).keys()].sort((a, b) => odds(b) - odds(a));
          const project = ({ values }: typeof gate, row: number): number =>
            sumOver(hidden, (j) => values[row * hidden + j] * x.values[token * hidden + j]);
          const resultOf = (expert: number): number =>
            sumOver(inner, (j) => {
              const [gated, raised] = [gate, up].map((matrix) => project(matrix, expert * inner + j));
              return (gated / (1 + Math.exp(-gated))) * raised * down.values[(expert * hidden + column) * inner + j];
            });
          return sumOver(2, (j) => odds(chosen[j]) * resultOf(chosen[j])) / sumOver(2, (j) => odds(chosen[j]));
        },
      };
    },
  },
];
