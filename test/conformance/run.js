// Runs ONNX's node tests beside onnxruntime-node: node test/conformance/run.js [PATTERN] [--device emulator:sm_80]
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { openDevice } from "warpsmith";
import * as ours from "warpsmith/onnx";
import { ROOT } from "../support/tools.js";
import { caseNames, FOLDER, runCase } from "./cases.js";

const { values, positionals } = parseArgs({
  options: { device: { type: "string", default: "cpu" } },
  allowPositionals: true,
});

async function passedByPeer() {
  const file = join(FOLDER, "onnxruntime.txt");
  if (!existsSync(file)) {
    const peer = createRequire(join(ROOT, "bench/peer-packages/"))("onnxruntime-node");
    const passed = [];
    for (const name of caseNames())
      if ((await runCase(peer, name, { logSeverityLevel: 4, intraOpNumThreads: 1 })).outcome === "passed")
        passed.push(name);
    writeFileSync(file, passed.join("\n"));
  }
  return new Set(readFileSync(file, "utf8").split("\n"));
}

const peer = await passedByPeer();
const [kind, target] = values.device.split(":");
const device = openDevice(kind, kind === "emulator" ? { target } : {});
const counts = {};
for (const name of caseNames().filter((it) => new RegExp(positionals[0] ?? "").test(it))) {
  const { outcome, why } = await runCase(ours, name, { device });
  const key = `${outcome}${peer.has(name) ? "" : " (not passed by onnxruntime)"}`;
  counts[key] = (counts[key] ?? 0) + 1;
  if (outcome !== "passed") console.log(`${key} ${name}: ${why}`);
}
console.log(counts);
