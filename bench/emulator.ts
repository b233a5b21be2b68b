// How fast the emulator runs the matrix kernels, on one core.
import { type Device, linear, openDevice, type Tensor } from "warpsmith";
import { denseOperand, fmaGemm, toProblem } from "#internal/engines";
import { defineOperator } from "#internal/runtime";
import { alternate, deviceRunner, type Effort } from "./measure.js";
import type { Figure } from "./report.js";
import { randomTensor, type Size } from "./workload.js";

/** The FMA kernel as PTX, which the CPU device would never choose. */
const fmaLinear: (x: Tensor, weight: Tensor) => Tensor = defineOperator({
  name: "fmaLinear",
  parameters: ["x", "weight"],
  infer: (results, x, weight) => ({
    x,
    weight,
    result: results.add({ shape: [x.shape[0], weight.shape[0]] }, undefined),
  }),
  plan: (planner, { x, weight, result }) =>
    fmaGemm.plan(toProblem({ a: denseOperand(x, 0), b: denseOperand(weight, 0), output: result }), planner),
  examples: [],
});

async function run(
  device: Device,
  call: typeof fmaLinear,
  dtype: "f32" | "f16",
  side: number,
  effort: Effort,
): Promise<{ instructions: number; flops: number }> {
  const [x, weight] = [0, 1].map(() => randomTensor(device, { shape: [side, side] }, dtype));
  call(x, weight);
  const instructions = Number(device.info.emulatedInstructions);
  const [{ milliseconds }] = await alternate([deviceRunner(device, [() => call(x, weight)])], effort);
  device.dispose();
  return { instructions: (1000 * instructions) / milliseconds, flops: (2000 * side ** 3) / milliseconds };
}

export async function emulatorFigures(size: Size, effort: Effort): Promise<Figure[]> {
  const side = size(256, 32);
  const unchecked = await run(openDevice("cpu", { threads: 1 }), fmaLinear, "f32", side, effort);
  const checked = await run(openDevice("emulator"), fmaLinear, "f32", side, effort);
  const tensorCore = await run(openDevice("emulator"), linear as typeof fmaLinear, "f16", side, effort);
  const unit = "million thread-instructions/s";
  return [
    { name: `Emulator, FMA matmul ${side}³, unchecked`, unit, value: unchecked.instructions / 1e6, goal: "≥ 300" },
    { name: `Emulator, FMA matmul ${side}³, checked`, unit, value: checked.instructions / 1e6, goal: "≥ 30" },
    {
      name: `Emulator, tensor-core matmul ${side}³, checked`,
      unit: "GFLOP/s",
      value: tensorCore.flops / 1e9,
      goal: "≥ 0.5",
    },
  ];
}
