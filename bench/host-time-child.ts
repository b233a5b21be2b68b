// `node host-time-child.js ARCH ROUNDS` prints the figures of `host-time.ts` as JSON.
import { add, addRmsNorm, conv, linear, matmul, openDevice, rmsNorm, type Tensor } from "warpsmith";
import { range } from "#internal/core";
import { summarise } from "./measure.js";
import type { Figure } from "./report.js";

interface TestDriver {
  installTestDriver(gpu: { arch: number }): { skip?: string; dropLaunches(): void };
}

const [arch, rounds] = process.argv.slice(2).map(Number);
const CALLS_PER_ROUND = 2000;
/** Calls take turns among this many sets of tensors, as a model's layers do, so no address stays the same. */
const LAYERS = 4;

function callsOf(empty: (...shape: number[]) => Tensor, image: (...shape: number[]) => Tensor) {
  const [a, b, out, sum] = range(4).map(() => empty(1024, 1024));
  const gain = empty(1024);
  const row = empty(1, 1024);
  const rowOut = empty(1, 1024);
  const x = image(8, 64, 56, 56);
  const filters = image(64, 64, 3, 3);
  const y = image(8, 64, 56, 56);
  const [mean, variance, weight, bias] = range(4).map(() => empty(64));
  return {
    add: () => add(a, b, { out }),
    rmsNorm: () => rmsNorm(a, { weight: gain, eps: 1e-6, out }),
    addRmsNorm: () => addRmsNorm(a, sum, { weight: gain, out: { output: out, sum } }),
    matmul: () => matmul(a, b, { out }),
    "linear of one row, with bias and GELU": () => linear(row, b, { bias: gain, activation: "gelu", out: rowOut }),
    "conv with batch norm and ReLU": () =>
      conv(x, filters, {
        padding: 1,
        batchNorm: { mean, variance, weight, bias },
        activation: "relu",
        algorithm: "implicit-gemm",
        out: y,
      }),
  };
}

function microsecondsEach(calls: readonly (() => unknown)[]): number {
  const start = performance.now();
  for (let i = 0; i < CALLS_PER_ROUND; i++) calls[i % calls.length]();
  return (1000 * (performance.now() - start)) / CALLS_PER_ROUND;
}

function measure(): Figure[] {
  const device = openDevice("cuda", { tuning: false });
  const layers = range(LAYERS).map(() =>
    Object.entries(
      callsOf(
        (...shape) => device.empty({ shape, dtype: "bf16" }),
        (...shape) => device.empty({ shape, dtype: "bf16", layout: "channels-last" }),
      ),
    ),
  );
  // Every operator runs in every round, so that the shared code is compiled for all of them, as in a real program.
  const samples = range(rounds).map(() =>
    layers[0].map((_, i) => microsecondsEach(layers.map((layer) => layer[i][1]))),
  );
  return layers[0].map(([name], i) => ({
    name: `Host time on ${device.info.target}, ${name}`,
    unit: "µs per call",
    value: summarise(samples.map((round) => round[i])).milliseconds,
    goal: "< 1.5",
  }));
}

const { installTestDriver }: TestDriver = await import(new URL("../../test/driver/index.js", import.meta.url).href);
const driver = installTestDriver({ arch });
if (driver.skip) console.error(`Host time is not measured: ${driver.skip}`);
else driver.dropLaunches();
console.log(JSON.stringify(driver.skip ? [] : measure()));
