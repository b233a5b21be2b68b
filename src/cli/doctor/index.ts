import type { Command } from "commander";
import type { DType } from "../../core/dtypes.js";
import { fail, printable, show } from "../../core/errors.js";
import { formatTable } from "../../core/table.js";
import { type Device, openDevice } from "../../index.js";
import { DEFINITIONS, EXAMPLES } from "../problems/index.js";
import { check, hasPassed, type Outcome, verdictOf } from "./checks.js";
import { surveyMachine } from "./machine.js";
import { checkModel } from "./model.js";

interface Flags {
  readonly device?: string;
  readonly match: string;
}

/** One cell of the table: an operator's calls in one dtype. */
function summarize(outcomes: readonly Outcome[]): string {
  if (outcomes.length === 0) return "not run";
  if (outcomes.some(({ failure }) => failure)) return "FAILED";
  return verdictOf(outcomes.every(hasPassed), Math.max(...outcomes.map(({ error = 0 }) => error)));
}

/** Prints a table of the checks on one device, and gives how many failed. */
async function checkDevice(device: Device, reference: Device, calls: readonly string[]): Promise<number> {
  const isCpu = device.kind === "cpu";
  const dtypes: DType[] = isCpu ? ["f32"] : ["f32", "f16", "bf16"];
  console.log(`\nOn the ${isCpu ? "CPU" : printable(device.info.name)}, against the CPU in f64:\n`);
  const rows: string[][] = [];
  const messages = new Set<string>();
  const all: Outcome[] = [];
  // After a fault the context is lost, and every later check would only say so.
  const isLost = (): boolean => device.kind === "cuda" && all.at(-1)?.failure?.code === "KERNEL_FAULT";

  async function checkCalls(own: readonly string[], dtype: DType): Promise<Outcome[]> {
    const first = all.length;
    const covered = new Set();
    for (const call of own) {
      if (isLost()) break;
      const outcome = await check(device, reference, call, dtype, covered);
      const { failure, wrong } = outcome;
      if (failure) messages.add(failure.message);
      if (wrong.length > 0) messages.add(`Wrong in ${dtype}, with ${wrong.join(", ")}: ${call}`);
      all.push(outcome);
    }
    return all.slice(first);
  }

  for (const { name } of DEFINITIONS) {
    const own = calls.filter((call) => call.startsWith(`${name} `));
    if (own.length === 0) continue;
    const columns: Outcome[][] = [];
    for (const dtype of dtypes) columns.push(await checkCalls(own, dtype));
    const algorithms = columns.flat().flatMap(({ launches }) => launches.map(({ algorithm }) => algorithm));
    rows.push([name, ...columns.map(summarize), [...new Set(algorithms)].join(", ")]);
  }
  console.log(formatTable(["Operator", ...dtypes.map((dtype) => `${dtype} (error)`), "Algorithms"], rows));
  for (const message of messages) console.log(`\n${printable(message)}`);
  return all.filter((outcome) => !hasPassed(outcome)).length;
}

async function run({ device: chosen, match }: Flags, open: (name: string) => Device): Promise<void> {
  const calls = EXAMPLES.filter((call) => call.toLowerCase().includes(match.toLowerCase()));
  const hasModel = ["", "onnx"].includes(match.toLowerCase());
  if (calls.length === 0 && !hasModel) fail("INVALID_ARGUMENT", `no check has ${show(match)} in its call`);
  const { facts, usable, broken } = surveyMachine();
  for (const [label, text] of facts) console.log(`${label.padEnd(10)}${printable(text)}`);
  const reference = openDevice("cpu", { threads: 1 });
  let failed = 0;
  try {
    for (const name of chosen ? [chosen] : usable) {
      const device = open(name);
      try {
        if (calls.length > 0) failed += await checkDevice(device, reference, calls);
        if (!hasModel) continue;
        const problem = await checkModel(device);
        console.log(`\nA small ONNX model on ${name}: ${problem ? `FAILED, ${printable(problem)}` : "ok"}`);
        if (problem) failed++;
      } finally {
        device.dispose();
      }
    }
  } finally {
    reference.dispose();
  }
  console.log(failed > 0 ? `\n${failed} of the checks failed.` : "\nEvery check passed.");
  if (broken) console.log("But openDevice() fails; see above.");
  if (failed > 0 || broken) process.exitCode = 1;
}

export function addDoctorCommand(program: Command, open: (name: string) => Device): void {
  program
    .command("doctor")
    .description("show the driver and the devices, and check each algorithm on them against the CPU")
    .option("-d, --device <name>", "check only this one: cuda, cuda:N, cpu, emulator or emulator:TARGET")
    .option("--match <text>", "run only the checks whose call has this text", "")
    .action((flags: Flags) => run(flags, open));
}
