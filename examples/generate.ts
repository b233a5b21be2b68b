// Streams text from a Llama-family model: node build/examples/generate.js [prompt] [--model NAME_OR_PATH]
import { Command, InvalidArgumentError, Option } from "commander";
import { type Device, type DType, openDevice } from "warpsmith";
import { type GenerationOptions, generate } from "./lib/generation.js";
import { loadGgufModel } from "./lib/gguf-model.js";
import { llama } from "./lib/llama.js";
import { textCodec } from "./lib/text.js";
import { loadTransformersModel, type ModelSource } from "./lib/transformers-model.js";

interface Options extends Omit<GenerationOptions, "onReady"> {
  readonly model: string;
  readonly dtype?: DType;
  readonly threads?: number;
  readonly exact?: boolean;
  readonly i8?: boolean;
  readonly raw?: boolean;
  readonly ignoreEos?: boolean;
}

function loadModel(device: Device, model: string): Promise<ModelSource> {
  return /\.gguf$/i.test(model) ? loadGgufModel(device, model) : loadTransformersModel(device, model);
}

/** On a GPU a model runs in the 16-bit type that it was stored in, since f16 may overflow where bf16 did not. */
function defaultDType(device: Device, { weights }: ModelSource): DType {
  if (device.kind === "cpu") return "f32";
  return weights.embedding.dtype === "bf16" && device.info.target !== "sm_75" ? "bf16" : "f16";
}

const rate = (tokens: number, milliseconds: number): string =>
  `${tokens} tokens${tokens > 0 ? `, ${((1000 * tokens) / milliseconds).toFixed(1)} tokens/s` : ""}`;

async function run(
  prompt: string,
  { model: name, dtype, threads, exact, i8, raw, ignoreEos, ...options }: Options,
): Promise<void> {
  const device = threads === undefined ? openDevice() : openDevice("cpu", { threads });
  const source = await loadModel(device, name);
  const text = textCodec(source.tokenizer);
  const precision = dtype ?? defaultDType(device, source);
  const model = llama(source.config, source.weights, precision, exact ? "f32" : i8 ? "i8" : undefined);
  const ids = text.encode(prompt, !raw);
  const textOf = text.streamAfter(ids);

  // When the prompt went in, and when each token came out.
  const times: number[] = [];
  for await (const token of generate(model, ids, { ...options, onReady: () => times.push(performance.now()) })) {
    times.push(performance.now());
    if (text.stops.has(token) && !ignoreEos) break;
    process.stdout.write(textOf(token));
  }
  process.stdout.write("\n");
  console.error(`\n${name} (${device.kind}, ${precision})`);
  console.error(`prefill: ${rate(ids.length, times[1] - times[0])}`);
  console.error(`decode:  ${rate(times.length - 2, times[times.length - 1] - times[1])}`);
  device.dispose();
}

function number(text: string): number {
  if (text.trim() === "" || Number.isNaN(Number(text))) throw new InvalidArgumentError("It must be a number.");
  return Number(text);
}

function count(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError("It must be a positive integer.");
  return Number(text);
}

/** An option that would change nothing at temperature 0. */
const sampling = (flags: string, meaning: string): Option =>
  new Option(flags, `${meaning}; makes the default temperature 1`).implies({ temperature: 1 });

const program = new Command("generate")
  .description("Stream a language model's reply. WARPSMITH_DEVICE picks the device.")
  .argument("[prompt]", "what to ask", "Why is the sky blue?")
  .option(
    "--model <name>",
    "a Llama, Mistral or Qwen2 on the Hugging Face Hub, a folder with its files, or a .gguf file",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
  )
  .option("--max-tokens <count>", "the most tokens to make", count, 128)
  .option("--temperature <t>", "0 takes the likeliest token", number, 0)
  .addOption(sampling("--top-k <k>", "sample from the k likeliest tokens").argParser(count))
  .addOption(
    sampling("--top-p <p>", "sample from the likeliest tokens that hold this much probability").argParser(number),
  )
  .addOption(sampling("--seed <seed>", "for sampling").argParser(number).default(0))
  .option("--raw", "continue the prompt as it is, without the chat template")
  .option("--exact", "do not round the activations against quantized weights, which is slower")
  .addOption(
    new Option("--i8", "round the activations to 8 bits against quantized weights, which speeds up prefill").conflicts(
      "exact",
    ),
  )
  .option("--ignore-eos", "go on past the end of the reply")
  .option("--page-size <tokens>", "use a paged KV cache", count)
  .option("--threads <count>", "run on the CPU with this many threads", count)
  .addOption(
    new Option("--dtype <dtype>", "of the activations (default: f32 on the CPU, else 16 bits)").choices([
      "f32",
      "f16",
      "bf16",
    ]),
  )
  .parse();
// A reader such as `head` may leave before the text ends.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));
await run(program.processedArgs[0], program.opts()).catch((error: Error) =>
  program.error(`generate: ${error.message}`),
);
