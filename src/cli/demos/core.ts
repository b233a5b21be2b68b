import { activate, add, conv, linear, matmul, maxPool, softmax } from "../../index.js";
import { bytesOf, coordinatesOf, type Demo, sumOver } from "./demo.js";

const layout = "channels-last";
const silu = (x: number): number => x / (1 + Math.exp(-x));

export const CORE_DEMOS: readonly Demo[] = [
  {
    name: "matmul",
    prepare({ random, size }) {
      const n = size(1024, 96);
      const a = random([n, n]);
      const b = random([n, n]);
      return {
        problem: `${n}×${n}×${n}`,
        work: { flops: 2 * n ** 3 },
        run: () => matmul(a.tensor, b.tensor),
        expected: (i) => sumOver(n, (k) => a.values[i - (i % n) + k] * b.values[k * n + (i % n)]),
      };
    },
  },
  {
    name: "linear + SiLU",
    prepare({ random, size }) {
      const m = size(128, 16);
      const k = size(768, 64);
      const n = size(3072, 128);
      const x = random([m, k]);
      const weight = random([n, k]);
      const bias = random([n]);
      return {
        problem: `${m}×${k} → ${n}`,
        work: { flops: 2 * m * k * n },
        run: () => linear(x.tensor, weight.tensor, { bias: bias.tensor, activation: "silu" }),
        expected: (i) =>
          silu(
            bias.values[i % n] +
              sumOver(k, (j) => x.values[Math.floor(i / n) * k + j] * weight.values[(i % n) * k + j]),
          ),
      };
    },
  },
  {
    name: "conv + norm + ReLU",
    prepare({ random, size }) {
      const c = size(128, 16);
      const side = size(56, 8);
      const x = random([1, c, side, side], { layout });
      const weight = random([c, c, 3, 3], { layout });
      const scale = random([c]);
      const shift = random([c]);
      const pixel = (channel: number, row: number, column: number): number =>
        Math.min(row, column) < 0 || Math.max(row, column) >= side
          ? 0
          : x.values[(channel * side + row) * side + column];
      return {
        problem: `3×3, ${c} → ${c} at ${side}×${side}`,
        work: { flops: 18 * (c * side) ** 2 },
        run: () =>
          conv(x.tensor, weight.tensor, {
            padding: 1,
            batchNorm: { scale: scale.tensor, shift: shift.tensor },
            activation: "relu",
          }),
        expected(i) {
          const [k, row, column] = coordinatesOf(i, [c, side, side]);
          const sum = sumOver(
            9 * c,
            (j) =>
              weight.values[9 * c * k + j] *
              pixel(Math.floor(j / 9), row + (Math.floor(j / 3) % 3) - 1, column + (j % 3) - 1),
          );
          return Math.max(sum * scale.values[k] + shift.values[k], 0);
        },
      };
    },
  },
  {
    name: "maxPool",
    prepare({ random, size }) {
      const c = 64;
      const side = size(112, 8);
      const x = random([1, c, side, side], { layout });
      return {
        problem: `2×2, ${c} at ${side}×${side}`,
        work: { bytes: 1.25 * bytesOf(x.tensor) },
        run: () => maxPool(x.tensor, { size: 2 }),
        expected(i) {
          const [channel, row, column] = coordinatesOf(i, [c, side / 2, side / 2]);
          return Math.max(
            ...[0, 1, side, side + 1].map((step) => x.values[(channel * side + 2 * row) * side + 2 * column + step]),
          );
        },
      };
    },
  },
  {
    name: "softmax",
    prepare({ random, size }) {
      const rows = size(512, 8);
      const n = size(4096, 512);
      const x = random([rows, n]);
      return {
        problem: `${rows}×${n}`,
        work: { bytes: 2 * bytesOf(x.tensor) },
        run: () => softmax(x.tensor),
        expected: (i) => Math.exp(x.values[i]) / sumOver(n, (j) => Math.exp(x.values[i - (i % n) + j])),
      };
    },
  },
  {
    name: "add",
    prepare({ random, size }) {
      const shape = [size(512, 8), size(4096, 512)];
      const a = random(shape);
      const b = random(shape);
      return {
        problem: shape.join("×"),
        work: { bytes: 3 * bytesOf(a.tensor) },
        run: () => add(a.tensor, b.tensor),
        expected: (i) => a.values[i] + b.values[i],
      };
    },
  },
  {
    name: "SiLU",
    prepare({ random, size }) {
      const x = random([size(512, 8), size(4096, 512)]);
      return {
        problem: x.tensor.shape.join("×"),
        work: { bytes: 2 * bytesOf(x.tensor) },
        run: () => activate(x.tensor, "silu"),
        expected: (i) => silu(x.values[i]),
      };
    },
  },
];
