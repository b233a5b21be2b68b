// Decode and prefill of whole models on the CPU: the text example beside llama.cpp, on one GGUF file.
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Device, Tensor } from "warpsmith";
import { product, range } from "#internal/core";
import { loadGgufModel } from "../../examples/lib/gguf-model.js";
import { type Llama, llama } from "../../examples/lib/llama.js";
import { textCodec } from "../../examples/lib/text.js";
import type { Comparison } from "../compare.js";
import { alternate, type Effort } from "../measure.js";
import { llamaCpp } from "../peers/llama-cpp.js";
import type { Section } from "../report.js";
import type { Runner, Size } from "../workload.js";
import { type ModelDType, type ModelShape, shapesOf, writeRandomModel } from "./random-model.js";

/** Of the norm of the difference between the logits, relative to theirs. llama.cpp rounds activations to 8 bits. */
const TOLERANCE = 0.05;
const TEXT = "The quick brown fox";
/** A round takes seconds, so there are fewer. */
const MOST_ROUNDS = 5;

const TINY: ModelShape = { layers: 1, hidden: 256, inner: 256, heads: 4, kvHeads: 2, vocabulary: 320 };
const SMOL: ModelShape = { layers: 30, hidden: 576, inner: 1536, heads: 9, kvHeads: 3, vocabulary: 49152 };
/** SmolLM2's rows are no multiple of q4_k's blocks. These are the layers of Llama 3.2 1B. */
const WIDE: ModelShape = { layers: 3, hidden: 2048, inner: 8192, heads: 32, kvHeads: 8, vocabulary: 16384 };
const MODELS: readonly (readonly [name: string, shape: ModelShape, dtype: ModelDType])[] = [
  ["SmolLM2-135M", SMOL, "q8_0"],
  ["3 layers of Llama 3.2 1B", WIDE, "q8_0"],
  ["3 layers of Llama 3.2 1B", WIDE, "q4_k"],
];

/** Like llama-bench, it times the forward passes from an empty cache, and samples nothing. */
function ourRunner(model: Llama, { prefill, decode }: { prefill: number; decode: number }): Runner {
  const { device } = model;
  const ids = device.tensor(range(prefill || 1), { shape: [1, prefill || 1], dtype: "i32" });
  return {
    async time(calls) {
      let milliseconds = 0;
      for (const _ of range(calls)) {
        const cache = model.newCache({ capacity: prefill + decode });
        const forward = (): void => device.scope(() => void model.forward(ids, cache));
        const graph = decode > 0 ? device.capture(forward) : undefined;
        milliseconds += await device.time(graph ? () => range(decode).forEach(() => void graph.replay()) : forward);
        graph?.dispose();
        cache.dispose();
      }
      return milliseconds;
    },
    close: () => ids.dispose(),
  };
}

function errorOf(model: Llama, prompt: readonly number[], theirs: Float32Array): number {
  const { device } = model;
  const cache = model.newCache({ capacity: prompt.length });
  const ours = device.scope(() => {
    const ids = device.tensor(prompt, { shape: [1, prompt.length], dtype: "i32" });
    // The last token goes in alone, so that the kernels of both phases are checked.
    return [ids.slice(1, 0, -1), ids.slice(1, -1)].map((part: Tensor) => model.forward(part, cache).readSync())[1];
  });
  cache.dispose();
  const norm = (values: Float32Array): number => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return norm(theirs.map((logit, i) => logit - ours[i])) / norm(theirs);
}

export interface ModelOptions {
  /** Opens a device like the section's. Disposing of it frees a model. */
  open(): Device;
  readonly size: Size;
  readonly effort: Effort;
  wanted(name: string): boolean;
}

interface Phase {
  readonly name: string;
  readonly goal: number;
  readonly tokens: { readonly prefill: number; readonly decode: number };
  readonly precision?: "i8";
}

function phasesOf([title, , dtype]: (typeof MODELS)[number], size: Size): Phase[] {
  const prefill = size(128, 8);
  const decode = size(32, 2);
  const tokens = { prefill, decode: 0 };
  return [
    { name: `Llama decode, ${dtype}, ${title}, ${decode} tokens`, goal: 1, tokens: { prefill: 0, decode } },
    { name: `Llama prefill, ${dtype}, ${title}, ${prefill} tokens`, goal: 1, tokens },
    { name: `Llama prefill with i8, ${dtype}, ${title}, ${prefill} tokens`, goal: 1.5, tokens, precision: "i8" },
  ];
}

export const modelRows = (size: Size): string[] =>
  MODELS.flatMap((model) => phasesOf(model, size).map(({ name }) => name));

/** Notes the peer's version in `peers`, or why it is absent. */
export async function* compareModels(
  peers: Section["peers"],
  { open, size, effort, wanted }: ModelOptions,
): AsyncGenerator<Comparison> {
  for (const entry of MODELS) {
    const [, full, dtype] = entry;
    const phases = phasesOf(entry, size).filter(({ name }) => wanted(name));
    if (phases.length === 0) continue;
    const device = open();
    const folder = mkdtempSync(join(tmpdir(), "warpsmith-bench-"));
    const shape = size(0, 1) ? TINY : full;
    try {
      const path = join(folder, "model.gguf");
      const found = llamaCpp(Number(device.info.threads));
      writeRandomModel(path, shape, dtype);
      const peer = typeof found === "string" ? undefined : found;
      const theirs = peer?.logits(path, TEXT);
      peers["llama.cpp"] = theirs?.version ?? `skipped (${found})`;
      const inLayers = shapesOf(shape).reduce(
        (sum, [name, sizes]) => sum + (name.startsWith("blk") ? product(sizes) : 0),
        0,
      );
      for (const { name, goal, tokens, precision } of phases) {
        // A model takes over its weights, so each loads its own.
        const { config, weights, tokenizer } = await loadGgufModel(device, path);
        const model = llama(config, weights, "f32", precision);
        const error = theirs ? errorOf(model, textCodec(tokenizer).encode(TEXT, false), theirs.values) : 0;
        if (!(error <= TOLERANCE)) throw new Error(`${name}: the logits differ from llama.cpp's by ${error}`);
        const runners = [ourRunner(model, tokens), ...(peer ? [peer.runner(path, tokens)] : [])];
        const [ours, other] = await alternate(runners, {
          rounds: Math.min(effort.rounds, MOST_ROUNDS),
          milliseconds: 0,
        });
        const work =
          tokens.decode > 0 ? { bytes: tokens.decode * statSync(path).size } : { flops: 2 * tokens.prefill * inLayers };
        yield { name, goal, dtype, work, ours, peer: other && { ...other, name: "llama.cpp", error } };
      }
    } finally {
      device.dispose();
      rmSync(folder, { recursive: true });
    }
  }
}
