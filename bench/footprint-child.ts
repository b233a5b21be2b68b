// Measures one thing in a process that has loaded nothing else, and prints it.
import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";

const RUNS = 10;
const [task, file, side] = process.argv.slice(2);
const started = performance.now();

function peakMegabytes(): number {
  // On Linux `maxRSS` starts from the parent's.
  const kibibytes =
    process.platform === "linux"
      ? /VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))?.[1]
      : process.resourceUsage().maxRSS;
  return (Number(kibibytes) * 1024) / 1e6;
}

async function runPeer(name: string, shape: readonly number[], runs: number): Promise<void> {
  const { loadOnnxRuntime, sessionOptions } = await import("./peers/onnxruntime.js");
  const runtime = loadOnnxRuntime();
  if (!runtime) throw new Error("onnxruntime-node is not installed");
  const session = await runtime.InferenceSession.create(file, sessionOptions(availableParallelism()));
  const input = new runtime.Tensor("float32", new Float32Array(shape.reduce((a, b) => a * b)), shape);
  for (let run = 0; run < runs; run++) await session.run({ [name]: input });
}

const TASKS: Readonly<Record<string, () => Promise<unknown>>> = {
  async startup() {
    const { add, openDevice } = await import("warpsmith");
    const x = openDevice("cpu").zeros({ shape: [4] });
    return add(x, x).read();
  },
  async memory() {
    const [{ openDevice }, { loadSafetensors }, { resnet }] = await Promise.all([
      import("warpsmith"),
      import("warpsmith/io"),
      import("../examples/lib/resnet.js"),
    ]);
    const { tensors } = await loadSafetensors(openDevice("cpu"), file);
    const model = resnet(tensors, "f32");
    const { images } = Object.fromEntries(tensors);
    for (let run = 0; run < RUNS; run++) model(images).dispose();
  },
  "peer-startup": () => runPeer("x", [4], 1),
  "peer-memory": () => runPeer("images", [1, 3, Number(side), Number(side)], RUNS),
};

await TASKS[task]();
console.log(task.endsWith("memory") ? peakMegabytes() : performance.now() - started);
