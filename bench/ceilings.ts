// What the device can do at best, measured with kernels that do nothing else.
import { copy, type Device, type Tensor } from "warpsmith";
import { block, elementType, f32, kernel, loop, Mma, output, range, thread, u32, variable } from "warpsmith/kernel";
import { hostKernel, loop as hostLoop, lanesOf, scratch, VectorVariable } from "#internal/compiler";
import { hostOf } from "#internal/engines";
import { Operator } from "#internal/runtime";
import { alternate, deviceRunner, type Effort } from "./measure.js";
import type { Size } from "./workload.js";

export interface Ceilings {
  readonly flops: number;
  readonly bytes: number;
}

/** Enough independent sums to hide the latency of the units. */
const CHAINS = 10;
const THREADS = 256;

function hostArithmetic(device: Device, steps: number): { run: () => unknown; flops: number } {
  let flops = 0;
  const { call: run } = new Operator({
    name: "ceiling",
    parameters: ["sink"],
    infer: () => ({ result: undefined }),
    plan(planner) {
      const { target, threads } = hostOf(planner.hardware);
      const spin = hostKernel({ name: "ceiling", target, precision: "f32", params: { factor: f32 } }, ({ factor }) => {
        const sums = range(CHAINS).map((i) => new VectorVariable(i));
        hostLoop(steps / 4, () => {
          for (const sum of range(4).flatMap(() => sums)) sum.set(factor.fma(factor, sum));
        });
        for (const sum of sums) scratch("f32", 16).store(sum);
      });
      flops = 8 * threads * steps * CHAINS * 2 * lanesOf(target, "f32");
      planner.launchHost(spin, 8 * threads, { factor: 0.5 });
    },
    examples: [],
  });
  const sink = device.zeros({ shape: [1] });
  run(sink);
  return { run: () => run(sink), flops };
}

/** `mma.sync` alone. Hopper's `wgmma` reaches about half as much again. */
function tensorCoreArithmetic(
  device: Device,
  dtype: "f16" | "bf16",
  steps: number,
  blocks: number,
): { run: () => unknown; flops: number } {
  const spin = kernel({ name: "ceiling", threads: THREADS, params: { sink: output(f32), steps: u32 } }, (p) => {
    const mma = new Mma(elementType(dtype));
    const [a, b] = [4, 2].map((count) => range(count).map((i) => thread.x.add(i)));
    const chains = range(CHAINS).map((i) => range(4).map(() => variable(f32.of(i))));
    loop(p.steps, () => {
      for (const sums of chains)
        for (const [i, sum] of mma
          .multiply(
            a,
            b,
            sums.map((it) => it.get()),
          )
          .entries())
          sums[i].set(sum);
    });
    p.sink.store(
      block.x.mul(THREADS).add(thread.x),
      chains
        .flat()
        .map((sum) => sum.get())
        .reduce((x, y) => x.add(y)),
    );
  });
  const sink = device.empty({ shape: [blocks * THREADS] });
  return {
    run: () => device.launch(spin, { grid: blocks }, { sink, steps }),
    flops: blocks * (THREADS / 32) * steps * CHAINS * 4096,
  };
}

export async function measureCeilings(device: Device, size: Size, effort: Effort): Promise<Ceilings> {
  const blocks = size(4 * Number(device.info.multiprocessors ?? 1), 1);
  const { run, flops } =
    device.kind === "cpu"
      ? hostArithmetic(device, size(2 ** 16, 64))
      : tensorCoreArithmetic(device, device.info.target === "sm_75" ? "f16" : "bf16", size(4096, 2), blocks);
  // Far larger than any cache.
  const count = size(2 ** 26, 2 ** 10);
  const [from, to]: Tensor[] = range(2).map(() => device.zeros({ shape: [count] }));
  const [arithmetic, memory] = await alternate(
    [deviceRunner(device, [run]), deviceRunner(device, [() => copy(from, { out: to })])],
    effort,
  );
  from.dispose();
  to.dispose();
  return { flops: (1000 * flops) / arithmetic.milliseconds, bytes: (1000 * 8 * count) / memory.milliseconds };
}
