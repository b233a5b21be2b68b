import { createRequire } from "node:module";
import { Command } from "commander";
import { printable } from "../core/errors.js";
import { type Device, type DeviceName, openDevice, WarpsmithError } from "../index.js";
import { runDemo } from "./demo.js";
import { addDoctorCommand } from "./doctor/index.js";
import { addInspectCommand } from "./inspect.js";
import { addOperatorsCommand } from "./operators.js";
import { addPtxCommand } from "./ptx.js";
import { parseTarget } from "./target.js";
import { addTuneCommand } from "./tune/command.js";

function open(name: string): Device {
  const [, target] = /^emulator:(.*)$/.exec(name) ?? [];
  return target ? openDevice("emulator", { target: parseTarget(target).name }) : openDevice(name as DeviceName);
}

const { version, description } = createRequire(import.meta.url)("../../package.json");
const program = new Command("warpsmith").description(description).version(version);

program
  .command("demo")
  .description("run the headline operators, each checked against float64 and timed")
  .option("-d, --device <name>", "auto, cuda, cuda:N, cpu, emulator or emulator:TARGET", "auto")
  .option("--small", "use small problems, as the emulator always does", false)
  .action(async ({ device: name, small }: { device: string; small: boolean }) => {
    const device = open(name);
    if (!(await runDemo(device, small).finally(() => device.dispose()))) process.exitCode = 1;
  });

addOperatorsCommand(program);
addInspectCommand(program);
addPtxCommand(program);
addTuneCommand(program);
addDoctorCommand(program, open);

// A reader such as `head` may stop listening early, which is no error.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});

program.parseAsync().catch((error: unknown) => {
  if (!(error instanceof WarpsmithError)) throw error;
  program.error(`warpsmith: ${printable(error.message)}`);
});
