import { type DType, sizeOf } from "../core/dtypes.js";
import { product } from "../core/integers.js";
import { formatRate, formatTable, formatTime } from "../core/table.js";
import { type Device, openDevice } from "../index.js";
import type { Demo } from "../runtime/operator/definition.js";
import { outputsOf } from "./doctor/alternatives.js";
import { expectedOf, verdictOf, worstError } from "./doctor/checks.js";
import { DEFINITIONS, parseProblem, resultsOf } from "./problems/index.js";

const TIMING_MILLISECONDS = 150;
const TOLERANCES = { f32: 2e-5, f16: 6e-3 } as const;

async function medianMilliseconds(device: Device, run: () => unknown): Promise<number> {
  const times: number[] = [];
  // Several calls in a row, where they are short, so that a GPU does not idle between them.
  let calls = 1;
  for (const end = performance.now() + TIMING_MILLISECONDS; times.length < 3 || performance.now() < end; ) {
    const time = await device.time(() => {
      for (let call = 0; call < calls; call++) device.scope(() => void run());
    });
    times.push(time / calls);
    if (time < 1) calls *= 2;
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

/**
 * The cells for a call's algorithm, time and speed. Without a count of FLOP, the speed counts each tensor's bytes once.
 */
async function measure(device: Device, call: string, dtype: DType, { flops }: Demo): Promise<string[]> {
  const { tensors, run } = parseProblem(call.split(" "), dtype).prepare(device);
  const inputs = [...tensors.values()];
  const all = [...inputs, ...resultsOf(run()).map(([, tensor]) => tensor)];
  const launches = await device.record(() => device.scope(() => void run()));
  const [{ algorithm }] = launches.filter(({ name }) => name !== "checkRange");
  const time = await medianMilliseconds(device, run);
  const bytes = all.reduce((sum, it) => sum + product(it.shape) * sizeOf(it.dtype), 0);
  const amount = flops?.(...all.map(({ shape }) => shape)) ?? bytes;
  for (const tensor of all) tensor.dispose();
  return [algorithm, formatTime(time), formatRate((1000 * amount) / time, flops ? "FLOP" : "B")];
}

function errorOf(device: Device, reference: Device, call: string, dtype: DType): number {
  const expected = expectedOf(reference, call, dtype);
  return device.scope(() => {
    const outputs = outputsOf(device, parseProblem(call.split(" "), dtype));
    return Math.max(...outputs.map((output, i) => worstError(output.readSync(), expected[i])));
  });
}

/** Runs the workloads that are marked for it, prints a table, and says whether every result was right. */
export async function runDemo(device: Device, small: boolean): Promise<boolean> {
  const { kind, name, threads, emitter, target, whyNotCuda } = device.info;
  const dtype = kind === "cpu" ? "f32" : "f16";
  console.log(
    `Warpsmith on ${kind}: ${name} (${kind === "cpu" ? `${threads} threads, ${emitter}` : target}), in ${dtype}`,
  );
  if (whyNotCuda) console.log(`Not on a GPU: ${whyNotCuda}`);
  if (kind === "emulator") console.log("These are the emulator's times. They say nothing about a GPU's.");

  const reference = openDevice("cpu");
  const rows: string[][] = [];
  let passed = true;
  for (const { name, workloads = [] } of DEFINITIONS) {
    for (const { call, demo } of workloads) {
      if (!demo) continue;
      const words = small || kind === "emulator" ? demo.small : call;
      const error = errorOf(device, reference, `${name} ${words}`, dtype);
      const isRight = error <= Math.max(TOLERANCES[dtype], demo.tolerance ?? 0);
      passed &&= isRight;
      // Options and layouts would make the table too wide, so the title says what matters of them.
      const [first, second = ""] = words.split(" ").flatMap((word) => /^\d+(x\d+)*/.exec(word)?.[0] ?? []);
      const timing = await measure(device, `${name} ${words}`, dtype, demo);
      rows.push([demo.title ?? name, `${first} ${second}`.replaceAll("x", "×"), ...timing, verdictOf(isRight, error)]);
    }
  }
  reference.dispose();
  console.log(`\n${formatTable(["Operator", "Shapes", "Algorithm", ">Time", ">Speed", "Check (error)"], rows)}`);
  return passed;
}
