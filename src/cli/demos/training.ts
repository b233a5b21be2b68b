import { copy, crossEntropyBackward, reduce } from "../../index.js";
import { bytesOf, type Demo, sumOver } from "./demo.js";

export const TRAINING_DEMOS: readonly Demo[] = [
  {
    name: "transpose",
    prepare({ random, size }) {
      const rows = size(1000, 24);
      const columns = size(2000, 72);
      const x = random([rows, columns]);
      return {
        problem: `${rows}×${columns}`,
        work: { bytes: 2 * bytesOf(x.tensor) },
        run: () => copy(x.tensor.permute([1, 0])),
        expected: (i) => x.values[(i % rows) * columns + Math.floor(i / rows)],
      };
    },
  },
  {
    name: "column sums",
    prepare({ random, size }) {
      const rows = size(512, 16);
      const columns = size(4096, 64);
      const x = random([rows, columns]);
      return {
        problem: `${rows}×${columns}`,
        work: { bytes: bytesOf(x.tensor) },
        run: () => reduce(x.tensor, "sum", { axes: 0 }),
        expected: (i) => sumOver(rows, (row) => x.values[row * columns + i]),
      };
    },
  },
  {
    name: "cross-entropy gradient",
    prepare({ random, size }) {
      const rows = size(512, 8);
      const classes = size(4096, 64);
      const logits = random([rows, classes]);
      const targets = random([rows], {
        dtype: "i32",
        draw: (uniform) => Math.floor((classes - 1) * Math.abs(uniform)),
      });
      return {
        problem: `${rows} rows of ${classes} classes`,
        work: { bytes: 2 * bytesOf(logits.tensor) },
        run: () => crossEntropyBackward(logits.tensor, targets.tensor, { reduction: "sum" }).gradInput,
        expected(i) {
          const row = Math.floor(i / classes);
          const column = i % classes;
          const total = sumOver(classes, (j) => Math.exp(logits.values[row * classes + j]));
          return Math.exp(logits.values[i]) / total - Number(column === targets.values[row]);
        },
      };
    },
  },
];
