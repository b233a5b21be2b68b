import { mkdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname } from "node:path";
import { Command } from "commander";
import { type Device, type DeviceOptions, openDevice } from "warpsmith";
import { messageOf, remember } from "#internal/core";
import { measureCeilings } from "./ceilings.js";
import { compare } from "./compare.js";
import { emulatorFigures } from "./emulator.js";
import { exampleFigures } from "./examples.js";
import { footprintFigures } from "./footprint.js";
import { hostTimeFigures } from "./host-time.js";
import { compareModels, modelRows } from "./language-models/index.js";
import { scaleOf } from "./measure.js";
import { onnxRuntimePeer } from "./peers/onnxruntime.js";
import { onnxRuntimeWebPeer } from "./peers/onnxruntime-web.js";
import { pyTorchPeer } from "./peers/pytorch.js";
import { ptxGenerationFigures } from "./ptx-generation.js";
import { type Figure, formatFigures, formatSection, type Section } from "./report.js";
import { scalingFigures } from "./scaling.js";
import type { Peer, Workload } from "./workload.js";
import { wasmWorkloads } from "./workloads/core.js";
import { FAMILIES, gpuWorkloads } from "./workloads/index.js";

const flags = new Command("npm run bench --")
  .description("Time Warpsmith beside each installed peer, on the best device or the one that WARPSMITH_DEVICE names.")
  .option("--match <pattern>", "only the rows whose name matches", "")
  .option("--threads <count>", "on the CPU, only this many (default: one, then all)", Number)
  .option("--emitter <name>", "on the CPU, avx512, avx2 or wasm")
  .option("--each", "show every member of a suite", false)
  .option("--small", "tiny problems, which only prove that the benchmarks run", false)
  .option("--json <file>", "where to write the results", "build/bench.json")
  .parse()
  .opts<{
    match: string;
    threads?: number;
    emitter?: DeviceOptions["emitter"];
    each: boolean;
    small: boolean;
    json: string;
  }>();

const { size, effort } = scaleOf(flags.small);
const wanted = (name: string): boolean => new RegExp(flags.match, "i").test(name);
const results = {
  node: process.version,
  small: flags.small,
  sections: [] as Section[],
  figures: [] as Figure[],
  failures: [] as string[],
};

/** After every row, so that a crash or a time limit loses nothing. */
function save(): void {
  mkdirSync(dirname(flags.json), { recursive: true });
  writeFileSync(flags.json, `${JSON.stringify(results, null, 2)}\n`);
}

async function runSection(device: Device, offered: readonly Workload[], withModels = false): Promise<void> {
  const isCpu = device.kind === "cpu";
  const threads = Number(device.info.threads ?? 1);
  const workloads = offered.filter(({ suite = "", name }) => wanted(`${suite} ${name}`));
  if (workloads.length === 0 && !(withModels && modelRows(size).some(wanted))) return;
  const ceilings = await measureCeilings(device, size, effort);
  const section: Section = { device: device.info, ceilings, peers: {}, comparisons: [] };
  results.sections.push(section);
  const onnxPeer = device.info.emitter === "wasm" ? onnxRuntimeWebPeer : onnxRuntimePeer;
  const peers = new Map<boolean, Promise<Peer | undefined>>();
  for (const workload of workloads) {
    const usesOnnx = isCpu && workload.onnx !== undefined;
    const peer = await remember(peers, usesOnnx, async () => {
      const found = await (usesOnnx ? onnxPeer(threads) : pyTorchPeer(isCpu ? "cpu" : "cuda", threads));
      if (typeof found !== "string") return found;
      console.error(found);
      return undefined;
    });
    if (peer) section.peers[peer.name] = peer.version;
    if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${workload.name}`);
    try {
      const hasPeer = usesOnnx || workload.torch !== undefined;
      section.comparisons.push(await compare(device, workload, hasPeer ? peer : undefined, effort));
    } catch (error) {
      results.failures.push(`${workload.name}: ${messageOf(error)}`);
    }
    save();
  }
  const open = (): Device => openDevice("cpu", { threads, emitter: flags.emitter });
  try {
    for await (const row of withModels ? compareModels(section.peers, { open, size, effort, wanted }) : []) {
      section.comparisons.push(row);
      save();
    }
  } catch (error) {
    results.failures.push(messageOf(error));
  }
  for (const peer of peers.values()) (await peer)?.close();
  if (process.stderr.isTTY) process.stderr.write("\r\x1b[K");
  console.log(`${formatSection(section, flags.each)}\n`);
}

const best = openDevice();
if (best.kind !== "cpu") await runSection(best, gpuWorkloads(size));
else {
  for (const threads of flags.threads ? [flags.threads] : new Set([1, availableParallelism()])) {
    const device = openDevice("cpu", { threads, emitter: flags.emitter });
    await runSection(
      device,
      FAMILIES.flatMap((family) => family.cpu(size)),
      true,
    ).finally(() => device.dispose());
    if (flags.emitter || best.info.emitter === "wasm") continue;
    const portable = openDevice("cpu", { threads, emitter: "wasm" });
    await runSection(portable, wasmWorkloads(size)).finally(() => portable.dispose());
  }
  if (wanted("emulator")) results.figures.push(...(await emulatorFigures(size, effort)));
  if (wanted("scaling")) results.figures.push(...(await scalingFigures(size, effort)));
  if (wanted("memory and import")) results.figures.push(...(await footprintFigures(size)));
}
// These hundred rows have no peer and are not published, so a full run has them only by name.
if (wanted("examples") && (flags.small || flags.match)) results.figures.push(...(await exampleFigures(best, size)));
if (wanted("host time")) results.figures.push(...hostTimeFigures(size));
if (wanted("PTX generation")) results.figures.push(...ptxGenerationFigures());
if (results.figures.length > 0) console.log(`${formatFigures(results.figures)}\n`);
best.dispose();
save();
for (const failure of results.failures) console.error(`FAILED ${failure}`);
console.log(`Wrote ${flags.json}`);
process.exitCode = results.failures.length > 0 ? 1 : 0;
