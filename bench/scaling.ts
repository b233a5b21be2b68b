// What ten times the work costs, in time and in memory, beyond what the arithmetic and the results need.
import {
  addRmsNorm,
  attention,
  conv,
  type Device,
  linear,
  openDevice,
  type Shape,
  separableConv,
  type Tensor,
} from "warpsmith";
import type { Allocation, Backend } from "#internal/backends";
import { alternate, deviceRunner, type Effort } from "./measure.js";
import type { Figure } from "./report.js";
import { randomTensor, type Size } from "./workload.js";

type Random = (...shape: Shape) => Tensor;

interface Growth {
  readonly name: string;
  /** How many times the arithmetic grows. Default 10. */
  readonly work?: number;
  /** The call at `times` the size. */
  prepare(random: Random, size: Size, times: number): () => unknown;
}

const GROWTHS: readonly Growth[] = [
  {
    name: "conv 3×3, batch",
    prepare(random, size, times) {
      const x = random(2 * times, 64, size(56, 4), size(56, 4));
      const weight = random(64, 64, 3, 3);
      return () => conv(x, weight, { padding: 1 });
    },
  },
  {
    name: "separable block, batch",
    prepare(random, size, times) {
      const x = random(2 * times, 128, size(56, 4), size(56, 4));
      const depthwise = random(128, 1, 3, 3);
      const pointwise = random(128, 128, 1, 1);
      return () => separableConv(x, depthwise, pointwise, { padding: 1 });
    },
  },
  {
    name: "linear, rows",
    prepare(random, size, times) {
      const x = random(size(256, 20) * times, 768);
      const weight = random(size(3072, 16), 768);
      return () => linear(x, weight);
    },
  },
  {
    name: "add + RMSNorm, rows",
    prepare(random, size, times) {
      const [x, residual] = [0, 1].map(() => random(size(1024, 1) * times, 4096));
      return () => addRmsNorm(x, residual);
    },
  },
  {
    name: "attention, length",
    work: 100,
    prepare(random, size, times) {
      const [q, k, v] = [0, 1, 2].map(() => random(1, 4, size(384, 8) * times, 64));
      return () => attention(q, k, v);
    },
  },
];

/** The most memory that a call holds at once, its results included. */
function peakBytes(device: Device, call: () => unknown): number {
  const { backend } = device as unknown as { backend: Backend };
  const { allocate, free } = backend;
  let held = 0;
  let peak = 0;
  backend.allocate = (bytes: number): Allocation => {
    held += bytes;
    peak = Math.max(peak, held);
    return allocate.call(backend, bytes);
  };
  backend.free = (allocation: Allocation): void => {
    held -= allocation.bytes;
    free.call(backend, allocation);
  };
  device.scope(() => void call());
  Object.assign(backend, { allocate, free });
  return peak;
}

export async function scalingFigures(size: Size, effort: Effort): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const { name, work = 10, prepare } of GROWTHS) {
    const device = openDevice("cpu");
    const random: Random = (...shape) =>
      randomTensor(
        device,
        { shape, layout: shape.length === 4 && work === 10 ? "channels-last" : "contiguous" },
        "f32",
      );
    const calls = [1, 10].map((times) => prepare(random, size, times));
    const runners = calls.map((call) => deviceRunner(device, [call]));
    const [small, large] = await alternate(runners, effort);
    const [less, more] = calls.map((call) => peakBytes(device, call));
    device.dispose();
    figures.push(
      { name: `${name} × 10: time`, unit: "times", value: large.milliseconds / small.milliseconds, goal: `≈ ${work}` },
      { name: `${name} × 10: memory`, unit: "times", value: more / less, goal: "≤ 10" },
    );
  }
  return figures;
}
