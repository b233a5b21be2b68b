// The time of a small call of every operator, which is mostly the fixed cost of its launches.
import type { Device } from "warpsmith";
import { DEFINITIONS, parseProblem } from "#internal/cli";
import { summarise } from "./measure.js";
import type { Figure } from "./report.js";
import type { Size } from "./workload.js";

export async function exampleFigures(device: Device, size: Size): Promise<Figure[]> {
  const calls = size(100, 1);
  const figures: Figure[] = [];
  for (const { name, examples } of DEFINITIONS) {
    const { tensors, run } = parseProblem([name, ...examples[0].split(" ")], "f32").prepare(device);
    const repeat = (): void => {
      for (let call = 0; call < calls; call++) device.scope(() => void run());
    };
    repeat();
    const times: number[] = [];
    for (let round = 0; round < size(7, 1); round++) times.push(await device.time(repeat));
    figures.push({
      name: `${name}, first example`,
      unit: "µs",
      value: (1000 * summarise(times).milliseconds) / calls,
      goal: "",
    });
    for (const tensor of tensors.values()) tensor.dispose();
  }
  return figures;
}
