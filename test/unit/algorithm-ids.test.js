// Algorithms' ids: in recorded launches, in exclusions, and in place of the first release's labels.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { conv, convBackwardFilter, matmul, openDevice, separableConv } from "warpsmith";
import { saveRecord, TuningRecords } from "#internal/runtime";
import { runModule, temporaryFolder } from "../support/process.js";

const folder = temporaryFolder();
const planning = (target = "sm_80") => openDevice("emulator", { target, execute: false });
const tensors =
  (device, dtype = "f16") =>
  (...shape) =>
    device.empty({ shape, dtype, ...(shape.length === 4 && { layout: "channels-last" }) });

test("a recorded launch gives the ids of the algorithms that it came from, also in a replay", async () => {
  const device = planning("sm_90a");
  const t = tensors(device);
  const x = t(32, 256, 14, 14);
  const weight = t(256, 256, 3, 3);
  const run = () => conv(x, weight, { padding: 1 });
  const graph = device.capture(run);
  for (const action of [run, () => graph.replay()]) {
    const [launch] = await device.record(action);
    assert.equal(launch.algorithm, "implicit-gemm");
    assert.deepEqual(launch.algorithmIds, ["conv/implicit-gemm", "gemm/wgmma"]);
  }
});

/** The ids of the call's last launch, when a file of format 1 holds `choice` for it. */
async function idsWith(device, what, choice, call) {
  const [capture] = device.divert("test", call);
  const [{ problem }] = capture.calls.keys();
  capture.release();
  const file = join(folder, "labels.json");
  writeFileSync(file, "");
  await new TuningRecords(device.backend, file).add({ problem: problem(), choices: [{ what, choice }] });
  device.tuning = new TuningRecords(device.backend, file);
  device.plans.clear();
  return (await device.record(call)).at(-1).algorithmIds;
}

test("the first release's labels name the same algorithms as they did", async () => {
  const gpu = planning();
  const cpu = openDevice("cpu", { threads: 1, tuning: false });
  const g = tensors(gpu);
  const c = tensors(cpu, "f32");
  const depthwise = () => conv(g(8, 64, 28, 28), g(64, 1, 3, 3), { groups: 64 });
  const deep = () => conv(g(1, 512, 7, 7), g(512, 512, 3, 3), { padding: 1 });
  const pointwise = () => conv(c(1, 2, 6, 6), c(16, 2, 1, 1));
  const separable = () => separableConv(g(8, 64, 28, 28), g(64, 1, 3, 3), g(64, 64, 1, 1));
  const gradient = (t) => () =>
    convBackwardFilter(t(1, 16, 8, 8), t(1, 16, 6, 6), { filterShape: [16, 1, 3, 3], groups: 16 });
  for (const [device, call, ids] of [
    [gpu, depthwise, { "direct 3": "conv/direct", "direct 4": "conv/strips" }],
    [gpu, deep, { "implicit-gemm": "conv/implicit-gemm", "implicit-gemm 2": "conv/implicit-gemm-split" }],
    [cpu, pointwise, { direct: "conv/pointwise", "direct 2": "conv/host-direct", im2col: "conv/im2col" }],
    [gpu, separable, { "fused 2": "separable/tiles", "fused 3": "separable/strips", unfused: "separable/unfused" }],
    [gpu, gradient(g), { "direct 2": "conv-filter/depthwise", "implicit-gemm": "conv-filter/implicit-gemm" }],
    [cpu, gradient(c), { "direct 3": "conv-filter/host-depthwise" }],
    [gpu, () => matmul(g(64, 64), g(64, 64)), { fma: "gemm/fma", "tensor-core": "gemm/tensor-core" }],
  ])
    for (const [label, id] of Object.entries(ids))
      for (const choice of [label, id]) assert.equal((await idsWith(device, "algorithm", choice, call))[0], id, choice);
  const small = () => conv(g(1, 8, 8, 8), g(8, 8, 3, 3), { algorithm: "implicit-gemm" });
  assert.deepEqual(await idsWith(gpu, "algorithm within implicit-gemm", "fma", small), [
    "conv/implicit-gemm",
    "gemm/fma",
  ]);
  cpu.dispose();
});

test("adding a record leaves the first release's records as they are", async () => {
  const old = { device: "a", driver: "b", problem: "c", choices: [{ what: "algorithm", choice: "direct 4" }] };
  const added = { ...old, problem: "d", choices: [{ what: "algorithm", choice: "conv/strips" }] };
  const file = join(folder, "mixed.json");
  writeFileSync(file, JSON.stringify({ format: 1, records: [old] }));
  await saveRecord(file, added);
  assert.deepEqual(JSON.parse(readFileSync(file, "utf8")), { format: 1, records: [old, added] });
});

test("an id excludes one algorithm and not its namesakes, and a misspelt word is found", () => {
  const source = `
    import { conv, openDevice } from "warpsmith";
    import "#internal/ops";
    import { unknownExclusions } from "#internal/runtime";
    const device = openDevice("emulator", { execute: false });
    const t = (...shape) => device.empty({ shape, dtype: "f16", layout: "channels-last" });
    const call = () => conv(t(32, 128, 56, 56), t(128, 1, 3, 3), { groups: 128, algorithm: "direct" });
    console.log(JSON.stringify([(await device.record(call))[0].algorithmIds, unknownExclusions()]));`;
  const without = (words) => JSON.parse(runModule(source, { WARPSMITH_EXCLUDE_ALGORITHMS: words }));
  assert.deepEqual(without("wgmma"), [["conv/strips"], []]);
  assert.deepEqual(without("conv/strips,wgmmma"), [["conv/direct"], ["wgmmma"]]);
});
