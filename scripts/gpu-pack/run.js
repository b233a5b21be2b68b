// Runs the pack's stages on a GPU. Each item has a time limit, and its status is saved as soon as it is known.
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { Argument, Command, InvalidArgumentError, Option } from "commander";
import { loadRecords } from "#internal/runtime";
import { Job } from "./job.js";
import { Results, worstOf } from "./results.js";
import { runStage } from "./run-stage.js";
import { STAGES } from "./stages.js";
import { formatItem, formatStage, formatTimings } from "./summary.js";

const EXIT_CODES = { passed: 0, "no peer": 2 };
const PROBE_SECONDS = 60;
const PROBE = `import { openDevice } from "warpsmith";
process.send({ progress: openDevice("cuda").info }, () => process.exit());`;

function positive(text) {
  if (!(Number(text) > 0 && Number(text) <= 1e6)) throw new InvalidArgumentError("It must be a positive number.");
  return Number(text);
}

function pattern(text) {
  try {
    return new RegExp(text, "i");
  } catch ({ message }) {
    throw new InvalidArgumentError(message);
  }
}

const program = new Command("run")
  .description("Check and time Warpsmith on this machine's GPU.")
  .addArgument(new Argument("[stages...]", "which to run (default: all)").choices(Object.keys(STAGES)))
  .option("--out <file>", "where the results go, after any that it holds", "warpsmith-results.json")
  .option("--from <files...>", "earlier results to start from, with their tuning records", [])
  .option("--rest", "only what the earlier results have not finished", false)
  .option("--match <pattern>", "only the files and rows whose names match", pattern)
  .addOption(
    new Option("--exclude <algorithms>", "leave these out, with commas between").env("WARPSMITH_EXCLUDE_ALGORITHMS"),
  )
  .option("--seconds <limit>", "for all stages together", positive, 560)
  .option("--limit <seconds>", "for each file or row (default: 45 to 180, by stage)", positive)
  .option("--jobs <count>", "how many checks run at once", positive, Math.min(availableParallelism(), 16))
  .option("--test-driver", "rehearse on the test driver, at a small size", false)
  .addHelpText(
    "after",
    "\nThe exit code is 0 if all passed, 2 if all that is wrong is a missing peer, and 1 otherwise.",
  )
  .parse();
const flags = program.opts();
const chosen = Object.keys(STAGES).filter((name) => program.args.length === 0 || program.args.includes(name));
const excluded = flags.exclude?.match(/[^\s,]+/g) ?? [];
const secondsLeft = () => flags.seconds - performance.now() / 1000;

function openResults() {
  try {
    return new Results(flags.out, flags.from);
  } catch ({ message }) {
    return program.error(`error: ${message}`);
  }
}

const results = openResults();
const command = {
  id: randomUUID(),
  date: new Date().toISOString(),
  arguments: process.argv.slice(2),
  onHardware: false,
  excluded,
  tuningRecords: results.tuning.records.length,
  stages: Object.fromEntries(chosen.map((name) => [name, { status: "not run" }])),
};
results.commands.push(command);
results.save();

// The jobs' temporary files go here too, since a job that is killed removes none.
const folder = mkdtempSync(join(tmpdir(), "warpsmith-pack-"));
const env = {
  ...process.env,
  TMPDIR: folder,
  WARPSMITH_DEVICE: "cuda",
  WARPSMITH_TEST_DEVICES: "cuda",
  WARPSMITH_TUNING: join(folder, "tuning.json"),
  WARPSMITH_EXCLUDE_ALGORITHMS: excluded.join(),
  ...(flags.testDriver && { NODE_OPTIONS: `--import ./test/driver/register.js ${process.env.NODE_OPTIONS ?? ""}` }),
};
writeFileSync(env.WARPSMITH_TUNING, JSON.stringify(results.tuning));

async function listItems(name, settings) {
  const done = new Set(flags.rest ? results.finished([name], command.device).map((it) => it.name) : []);
  return (await STAGES[name].list(settings))
    .filter((it) => !done.has(it.name) && (flags.match?.test([it.suite, it.name].join(" ").trim()) ?? true))
    .map((it) => ({ ...it, status: "not run" }));
}

/** Gives each stage its items, or else the reason why it has none. */
async function planStages(settings) {
  for (const [name, stage] of Object.entries(command.stages)) {
    await listItems(name, settings).then(
      (items) => Object.assign(stage, { items }),
      ({ message }) => Object.assign(stage, { status: "failed", reason: message }),
    );
    results.save();
  }
}

async function runStages(settings) {
  const busy = chosen.filter((name) => command.stages[name].items?.length > 0);
  for (const [index, name] of busy.entries()) {
    const { share, seconds, limit, isParallel, lane } = STAGES[name];
    const shares = busy.slice(index).reduce((sum, each) => sum + (STAGES[each].share ?? 0), 0);
    const allowance = {
      lanes: isParallel ? Math.ceil(flags.jobs) : 1,
      seconds: seconds ? Math.min(seconds, secondsLeft()) : (secondsLeft() * share) / shares,
      limit: flags.limit ?? limit,
    };
    console.log(`== ${name}`);
    await runStage(
      () => lane({ env, settings }),
      command.stages[name].items,
      allowance,
      (item, isDone) => {
        if (name === "tune") results.addTuning(loadRecords(env.WARPSMITH_TUNING));
        results.save();
        if (isDone) console.log(formatItem(item));
      },
    );
  }
}

const probe = await new Job(["--input-type=module", "-e", PROBE], env).outcome(PROBE_SECONDS, (device) => {
  command.device = device;
});
if (command.device) {
  const small = command.device.name.startsWith("Test driver");
  const settings = { small, target: command.device.target };
  command.onHardware = !small;
  await planStages(settings);
  await runStages(settings);
  for (const table of formatTimings(results, chosen, command.device)) console.log(`\n${table}`);
} else {
  command.probe = probe;
  for (const stage of Object.values(command.stages)) stage.reason = `the GPU did not open: ${probe.reason}`;
  console.log(probe.output ?? "");
}
results.save();
rmSync(folder, { recursive: true, force: true });

console.log(`\n${command.device?.name ?? "No GPU"}${excluded.length > 0 ? `, without ${excluded.join(", ")}` : ""}`);
for (const [name, stage] of Object.entries(command.stages)) console.log(formatStage(name, stage));
console.log(`Results are in ${flags.out}`);
// A job that the driver never lets go of must not keep the runner alive.
process.stdout.write("", () => process.exit(EXIT_CODES[worstOf(Object.values(command.stages))] ?? 1));
