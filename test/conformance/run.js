// Runs ONNX's node tests, which run.sh collects. Of those that onnxruntime-node passes, nine in ten must pass, and the
// rest must be refused by name.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { Command } from "commander";
import { openDevice } from "warpsmith";
import * as ours from "warpsmith/onnx";
import { ROOT } from "../support/tools.js";
import { caseNames, FOLDER, runCase } from "./cases.js";
import { publishTable } from "./table.js";

/** These expect NumPy's random numbers, or its rounding error where the answer is zero. onnxruntime fails them too. */
const UNMATCHABLE = /^test_(bernoulli|dft_inverse(_opset19)?$)/;

const program = new Command("run.js")
  .argument("[pattern]", "only the tests whose names match, with each one that does not pass", "")
  .option("--device <name>", "cpu, cuda or emulator:TARGET", "cpu")
  .option("--publish", "write the table of operators into the manual")
  .parse();
const flags = program.opts();
const [pattern] = program.processedArgs;

async function passedByPeer() {
  const peer = createRequire(join(ROOT, "bench/peer-packages/"))("onnxruntime-node");
  const file = join(FOLDER, `onnxruntime-${peer.env.versions.node}.txt`);
  if (!existsSync(file)) {
    const options = { logSeverityLevel: 4, intraOpNumThreads: 1 };
    const passed = [];
    for (const name of caseNames()) if ((await runCase(peer, name, options)).outcome === "passed") passed.push(name);
    writeFileSync(file, passed.join("\n"));
  }
  return { version: peer.env.versions.node, passed: new Set(readFileSync(file, "utf8").split("\n")) };
}

const peer = await passedByPeer();
const [kind, target] = flags.device.split(":");
const device = openDevice(kind, kind === "emulator" ? { target } : {});
const results = [];
for (const name of caseNames().filter((it) => new RegExp(pattern).test(it))) {
  const { outcome, why } = await runCase(ours, name, { device });
  const isFault = (outcome === "wrong" || outcome === "failed") && (peer.passed.has(name) || !UNMATCHABLE.test(name));
  results.push({ name, outcome, isFault, byPeer: peer.passed.has(name) });
  if (isFault || (pattern && outcome !== "passed")) console.log(`${outcome} ${name}: ${why}`);
}

const counted = results.filter(({ byPeer }) => byPeer);
for (const [title, list] of [
  ["onnxruntime passes", counted],
  ["others", results.filter(({ byPeer }) => !byPeer)],
]) {
  const counts = ["passed", "refused", "failed", "wrong"].map(
    (it) => `${list.filter(({ outcome }) => outcome === it).length} ${it}`,
  );
  console.log(`Of the ${list.length} ${title === "others" ? title : `that ${title}`}: ${counts.join(", ")}.`);
}
if (results.some(({ isFault }) => isFault))
  program.error("A test got a wrong result, or an error other than UNSUPPORTED.");
if (!pattern && !(counted.filter(({ outcome }) => outcome === "passed").length > 0.9 * counted.length))
  program.error("Fewer than nine in ten passed.");
if (flags.publish && !pattern) publishTable(results, peer.version);
