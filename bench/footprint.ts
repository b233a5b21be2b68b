// What only a fresh process can show: peak memory, and the time to a first result.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { openDevice } from "warpsmith";
import { saveSafetensors } from "warpsmith/io";
import { mapValues, range } from "#internal/core";
import { summarise } from "./measure.js";
import { encodeModel } from "./peers/onnx-model.js";
import { loadOnnxRuntime, modelOf } from "./peers/onnxruntime.js";
import type { Figure } from "./report.js";
import { randomTensor, type Size } from "./workload.js";
import { resnetWorkload } from "./workloads/resnet.js";

const CHILD = fileURLToPath(new URL("./footprint-child.js", import.meta.url));
const STARTS = 5;

const inChild = (...args: string[]): number =>
  Number(execFileSync(process.execPath, [CHILD, ...args], { encoding: "utf8" }));

export async function footprintFigures(size: Size): Promise<Figure[]> {
  const folder = mkdtempSync(join(tmpdir(), "warpsmith-bench-"));
  const [weights, network, sum] = ["resnet.safetensors", "resnet.onnx", "sum.onnx"].map((name) => join(folder, name));
  const device = openDevice("cpu");
  try {
    const workload = resnetWorkload(size);
    const tensors = mapValues(workload.inputs, (spec) => randomTensor(device, spec, "f32"));
    await saveSafetensors(weights, tensors);
    writeFileSync(network, modelOf(workload, tensors));
    writeFileSync(sum, encodeModel([{ op: "Add", inputs: ["x", "x"], outputs: ["y"] }], [{ name: "x", shape: [4] }]));
    const hasPeer = loadOnnxRuntime() !== undefined;
    const startup = (...args: string[]): number => summarise(range(STARTS).map(() => inChild(...args))).milliseconds;
    return [
      {
        name: "ResNet-50, peak resident memory",
        unit: "MB",
        value: inChild("memory", weights),
        peer: hasPeer ? inChild("peer-memory", network, String(tensors.images.shape[2])) : undefined,
        goal: "≤ the peer",
      },
      {
        name: "From import to a first result",
        unit: "ms",
        value: startup("startup"),
        peer: hasPeer ? startup("peer-startup", sum) : undefined,
        goal: "≤ the peer, and 150",
      },
    ];
  } finally {
    device.dispose();
    rmSync(folder, { recursive: true });
  }
}
