import { createRequire } from "node:module";

/**
 * Loads `"warpsmith"`, or onnxruntime-node at an optimisation level: `"all"`, `"extended"`, `"basic"` or `"disabled"`.
 * Its sessions run on the CPU.
 */
export async function loadRuntime(name, threads) {
  const { InferenceSession, Tensor } =
    name === "warpsmith"
      ? await import("warpsmith/onnx")
      : createRequire(new URL("../../bench/peer-packages/", import.meta.url))("onnxruntime-node");
  const options = {
    executionProviders: ["cpu"],
    intraOpNumThreads: threads,
    ...(name !== "warpsmith" && { graphOptimizationLevel: name, logSeverityLevel: 3 }),
  };
  return { name, Tensor, open: (path) => InferenceSession.create(path, options) };
}
