import type { Command } from "commander";
import { fail, printable, show } from "../../core/errors.js";
import { formatTable } from "../../core/table.js";
import { type Device, openDevice } from "../../index.js";
import { CALLS } from "./calls.js";
import { check, type Outcome } from "./checks.js";
import { surveyMachine } from "./machine.js";

interface Flags {
  readonly device?: string;
  readonly match: string;
}

function verdictOf({ passed, error, failure }: Outcome): string {
  if (failure) return "FAILED";
  return `${passed ? "ok" : "WRONG"} (${error === 0 ? "exact" : error?.toExponential(0)})`;
}

/** Prints a table of the checks on one device, and gives how many failed. */
async function checkDevice(device: Device, reference: Device, calls: readonly string[]): Promise<number> {
  const isCpu = device.kind === "cpu";
  const dtypes = isCpu ? ["f32"] : ["f32", "f16", "bf16"];
  console.log(`\nOn the ${isCpu ? "CPU" : printable(device.info.name)}, against the CPU${isCpu ? " in f64" : ""}:\n`);
  const rows = [] as string[][];
  const messages = new Set<string>();
  const all = [] as Outcome[];
  // After a fault the context is lost, and every later check would only say so.
  const isLost = (): boolean => device.kind === "cuda" && all.at(-1)?.failure?.code === "KERNEL_FAULT";
  for (const call of calls) {
    const outcomes: Outcome[] = [];
    for (const dtype of dtypes)
      if (!isLost()) all.push(outcomes[outcomes.push(await check(device, reference, call, dtype)) - 1]);
    const algorithms = [...new Set(outcomes.flatMap((it) => it.algorithms))].filter(Boolean).join(", ");
    rows.push([
      call.split(" ")[0],
      algorithms,
      ...dtypes.map((_, i) => (outcomes[i] ? verdictOf(outcomes[i]) : "not run")),
    ]);
    for (const [i, { passed, failure, wrong }] of outcomes.entries()) {
      if (!passed)
        messages.add(
          failure?.message.replace(/^\w+: /, "") ?? `Wrong in ${dtypes[i]}, with ${wrong?.join(", ")}: ${call}`,
        );
    }
  }
  console.log(formatTable(["Operator", "Algorithm", ...dtypes.map((dtype) => `${dtype} (error)`)], rows));
  for (const message of messages) console.log(`\n${printable(message)}`);
  return all.filter(({ passed }) => !passed).length;
}

async function run({ device: chosen, match }: Flags, open: (name: string) => Device): Promise<void> {
  const calls = CALLS.filter((call) => call.toLowerCase().includes(match.toLowerCase()));
  if (calls.length === 0) fail("INVALID_ARGUMENT", `no check has ${show(match)} in its call`);
  const { facts, usable, broken } = surveyMachine();
  for (const [label, text] of facts) console.log(`${label.padEnd(10)}${printable(text)}`);
  const reference = openDevice("cpu", { threads: 1 });
  let failed = 0;
  try {
    for (const name of chosen ? [chosen] : usable) {
      const device = open(name);
      failed += await checkDevice(device, reference, calls).finally(() => device.dispose());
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
