import { type Command, InvalidArgumentError } from "commander";
import { fail, isPlainObject } from "../../core/errors.js";
import { formatTable, formatTime } from "../../core/table.js";
import { type Device, type DeviceName, openDevice, type TuneReport } from "../../index.js";
import { obstacleToSaving } from "../../runtime/tuning/file.js";
import { PROBLEM_HELP, parseProblem } from "../problems/index.js";
import { ProgressBar } from "./progress.js";
import { callsOfSuite, DEFAULT_SUITES, SUITES } from "./suites.js";

interface Flags {
  readonly device: string;
  readonly suite?: string[];
  readonly dtype?: string;
  readonly seconds: number;
  readonly threads?: number;
  readonly file?: string;
  readonly json: boolean;
}

const REMEDY = "mend it, or name another with --file";

function positive(text: string): number {
  if (!(Number(text) > 0 && Number.isFinite(Number(text))))
    throw new InvalidArgumentError("It must be a positive number.");
  return Number(text);
}

function describeChoice({ what, choice }: TuneReport["tuned"][number]["choices"][number]): string {
  const text = isPlainObject(choice) ? JSON.stringify(choice).replaceAll('"', "") : String(choice);
  return `${what}: ${text}`;
}

function formatReport({ tuned, skipped }: TuneReport): string {
  const rows = tuned.map(({ problem, untunedMilliseconds, milliseconds, timed, untried, rejected, choices }) => [
    problem,
    formatTime(untunedMilliseconds),
    formatTime(milliseconds),
    `${(untunedMilliseconds / milliseconds).toFixed(2)}×`,
    `${timed}/${timed + untried}`,
    (choices.map(describeChoice).join("; ") || "the cost model's") +
      (rejected > 0 ? ` (${rejected} rejected as wrong)` : ""),
  ]);
  return [
    ...(rows.length > 0 ? [formatTable(["Problem", ">Untuned", ">Tuned", ">Gain", ">Timed", "Winner"], rows)] : []),
    ...skipped.map(({ problem, reason }) => `Skipped ${problem}: ${reason}.`),
  ].join("\n");
}

async function checkSavable(file: string | undefined): Promise<void> {
  const obstacle = file && (await obstacleToSaving(file));
  if (obstacle) fail("INVALID_FILE", `no record can be saved in ${file}: ${obstacle}; ${REMEDY}`);
}

async function tuneCalls(device: Device, words: readonly string[], flags: Flags): Promise<TuneReport> {
  const isGpu = device.kind !== "cpu";
  const dtype = flags.dtype ?? (!isGpu ? "f32" : device.backend.hardware.target.hasBf16 ? "bf16" : "f16");
  const suites = flags.suite ?? (words.length > 0 ? [] : DEFAULT_SUITES);
  const calls = suites.flatMap((name) => callsOfSuite(name, isGpu ? "gpu" : "cpu")).map((line) => line.split(" "));
  const problems = [...(words.length > 0 ? [words] : []), ...calls].map((call) => parseProblem(call, dtype));
  await checkSavable(device.tuning.file);
  const bar = new ProgressBar(flags.seconds);
  const prepared = problems.map((problem) => problem.prepare(device));
  const runAll = (): void => {
    for (const { run } of prepared) device.scope(() => void run());
  };
  return device.tune(runAll, { seconds: flags.seconds, onProgress: bar.update }).finally(() => bar.close());
}

async function run(words: string[], flags: Flags): Promise<void> {
  if (flags.device.startsWith("emulator"))
    fail("UNSUPPORTED", "the emulator's timings say nothing about a GPU; tune on cuda or cpu");
  const device = openDevice(flags.device as DeviceName, {
    tuning: flags.file,
    ...(flags.threads && { threads: flags.threads }),
  });
  const { file } = device.tuning;
  const report = await tuneCalls(device, words, flags).finally(() => device.dispose());
  const count = report.tuned.length;
  if (flags.json) console.log(JSON.stringify(report, null, 2));
  else if (count + report.skipped.length === 0) console.log("Nothing to tune: this device has only one way to do it.");
  else console.log(formatReport(report));
  if (count === 0) return;
  if (report.file) console.error(`Saved ${count} ${count === 1 ? "record" : "records"} in ${file}`);
  else if (file) fail("INVALID_FILE", `the records could not be saved in ${file}; ${REMEDY}`);
  else console.error("Nothing was saved, since the tuning file is switched off.");
}

export function addTuneCommand(program: Command): void {
  program
    .command("tune")
    .description("time the algorithms and kernel configurations for some problems, and keep the fastest for later runs")
    .argument("[call...]", `an operator's call (default: the suites ${DEFAULT_SUITES.join(" and ")})`)
    .option("-d, --device <name>", "auto, cuda, cuda:N or cpu", "auto")
    .option(
      "-s, --suite <names>",
      `built-in problems, with commas between: ${SUITES.join(", ")}`,
      (names, before: string[] = []) => [...before, ...names.split(",")],
    )
    .option("--dtype <dtype>", "for tensors that name none (default: f32 on the CPU, bf16 on a GPU, f16 on Turing)")
    .option("--seconds <budget>", "for all problems together", positive, 60)
    .option("--threads <count>", "on the CPU; records hold for one count (default: every core)", positive)
    .option(
      "--file <path>",
      "the tuning file (default: WARPSMITH_TUNING, else warpsmith/tuning.json in your cache folder)",
    )
    .option("--json", "print the report as JSON", false)
    .addHelpText("after", PROBLEM_HELP)
    .action(run);
}
