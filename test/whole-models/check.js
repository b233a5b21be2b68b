// Holds full-size ONNX models on the CPU to onnxruntime-node's results. setup.sh makes the files.
import { existsSync } from "node:fs";
import { Command, Option } from "commander";
import { feedsFor } from "../support/onnx-models.js";
import { MODELS } from "./models.js";
import { loadRuntime } from "./runtimes.js";

const program = new Command("check.js")
  .argument("[pattern]", "only the models whose names match", "")
  .option("--time", "also time both runtimes", false)
  .option("--threads <count>", "for each runtime", Number, 1)
  .addOption(
    new Option("--runtime <name>", "what to check; a level means onnxruntime with that much optimisation")
      .choices(["warpsmith", "disabled", "basic", "extended", "all"])
      .default("warpsmith"),
  )
  .parse();
const flags = program.opts();
const models = MODELS.filter(({ name }) => new RegExp(program.processedArgs[0]).test(name));
if (models.length === 0) program.error(`no model matches; there are ${MODELS.map(({ name }) => name).join(", ")}`);

const run = ({ runtime, session }, feeds) => session.run(feedsFor(runtime, feeds));

/** The first sizes come again at the end, to show that no run has spoilt what an earlier one left. */
async function agrees({ feeds, carried, checked, errorOf, tolerance }, [ours, peer]) {
  let want;
  let isRight = true;
  for (const sizes of [...checked, checked[0]]) {
    const inputs = feeds(...sizes);
    Object.assign(inputs, carried?.(inputs, want));
    const got = await run(ours, inputs);
    want = await run(peer, inputs);
    const errors = Object.keys(want).map((name) => [name, errorOf(got[name], want[name])]);
    const wrong = errors.find(([, error]) => !(error <= tolerance))?.[0];
    const worst = Math.max(...errors.map(([, error]) => error));
    const remark = wrong ? `, WRONG from ${wrong}: [${got[wrong].dims}] against [${want[wrong].dims}]` : "";
    console.log(`  ${sizes.join("×")}: error ${worst.toExponential(1)} of ${tolerance} allowed${remark}`);
    isRight &&= !wrong;
  }
  return isRight;
}

async function printTimes(model, sides) {
  const { timeModel } = await import("./time.js");
  for await (const [title, [ours, peer]] of timeModel(model, sides, flags.threads))
    console.log(`  ${title}: ${ours.toFixed(2)} ms, onnxruntime ${peer.toFixed(2)} ms, ${(peer / ours).toFixed(2)}×`);
}

async function passes(model, runtimes) {
  const sides = [];
  try {
    if (!existsSync(model.path)) throw new Error("the file is missing; test/whole-models/setup.sh makes it");
    for (const runtime of runtimes) sides.push({ runtime, session: await runtime.open(model.path) });
    const isRight = await agrees(model, sides);
    if (isRight && flags.time) await printTimes(model, sides);
    return isRight;
  } catch ({ message }) {
    console.log(`  ${message}`);
    return false;
  } finally {
    for (const { session } of sides) await session.release();
  }
}

const runtimes = [await loadRuntime(flags.runtime, flags.threads), await loadRuntime("all", flags.threads)];
const failed = [];
for (const model of models) {
  console.log(model.name);
  if (!(await passes(model, runtimes))) failed.push(model.name);
}
console.log(`${models.length - failed.length} of ${models.length} passed.`);
if (failed.length > 0) program.error(`Failed: ${failed.join(", ")}`);
