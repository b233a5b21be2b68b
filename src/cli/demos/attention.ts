import { range } from "../../core/integers.js";
import { attention } from "../../index.js";
import { coordinatesOf, type Demo, sumOver } from "./demo.js";

export const ATTENTION_DEMOS: readonly Demo[] = [
  {
    name: "attention",
    prepare({ random, size }) {
      const heads = size(12, 1);
      const length = size(512, 64);
      const dim = size(64, 32);
      const shape = [1, heads, length, dim];
      const [q, k, v] = range(3).map(() => random(shape));
      return {
        problem: `${heads} heads of ${dim}, length ${length}, causal`,
        work: { flops: 2 * heads * length * (length + 1) * dim },
        run: () => attention(q.tensor, k.tensor, v.tensor, { causal: true }),
        expected(index) {
          const [, head, query, column] = coordinatesOf(index, shape);
          const row = (position: number): number => (head * length + position) * dim;
          const weights = range(query + 1).map((key) =>
            Math.exp(sumOver(dim, (i) => q.values[row(query) + i] * k.values[row(key) + i]) / Math.sqrt(dim)),
          );
          const total = sumOver(query + 1, (key) => weights[key]);
          return sumOver(query + 1, (key) => weights[key] * v.values[row(key) + column]) / total;
        },
      };
    },
  },
];
