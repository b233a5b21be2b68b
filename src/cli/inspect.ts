import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError } from "commander";
import { TARGETS, type Target } from "../compiler/ptx/targets.js";
import { fail } from "../core/errors.js";
import type { Sampling } from "../inspect/counters/sampling.js";
import { inspect, type Subject } from "../inspect/index.js";
import { inspectModel } from "../inspect/model/index.js";
import { writeOutput } from "./files.js";
import { PROBLEM_HELP, parseProblem } from "./problems/index.js";
import { modelPage } from "./report/model/page.js";
import { modelText } from "./report/model/text.js";
import { reportPage } from "./report/page.js";
import { reportText } from "./report/text.js";
import { callSubject } from "./subjects/call.js";
import type { LaunchFlags } from "./subjects/guesses.js";
import { feedsFrom } from "./subjects/model-inputs.js";
import { moduleSubject } from "./subjects/module.js";
import { ptxSubject } from "./subjects/ptx-file.js";
import { parseTarget } from "./target.js";

interface Flags extends LaunchFlags {
  readonly target?: string;
  readonly dtype?: string;
  readonly blocks?: Sampling;
  readonly steps?: number | "all";
  readonly json?: boolean;
  readonly html?: string;
}

const FILE_HELP = `
A JavaScript module exports kernels, which take name=value, or a default function that launches some on a device:
  inspect scale.js x=@1048576 y=@1048576 n=1048576 --grid 4096
A PTX file's entry takes its arguments in order. Those left out, or written _, are guessed:
  inspect saxpy.ptx @65536 @65536 2.5 65536 --grid 256 --block 256
An ONNX model takes sizes for its dynamic axes, and tensors or values for its inputs. The rest is guessed:
  inspect model.onnx batch_size=4 sequence_length=128 pixels=@1x3x640x640 scales=0.667,1,0.8`;

function wholeNumber(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError("It must be a whole number.");
  return Number(text);
}

const countOrAll = (text: string): number | "all" => (text === "all" ? text : wholeNumber(text));
const extent = (text: string): number[] => text.split(/[x×,]/).map(wholeNumber);

async function subjectOf([what, ...words]: readonly string[], flags: Flags): Promise<Subject & { target?: Target }> {
  const { kernel, grid, block, shared, dtype } = flags;
  if (!/[./\\]/.test(what)) {
    if ([kernel, grid, block, shared].some((flag) => flag !== undefined))
      fail("INVALID_ARGUMENT", "--kernel, --grid, --block and --shared are for files: an operator chooses its own");
    return callSubject(parseProblem([what, ...words], dtype));
  }
  if (dtype) fail("INVALID_ARGUMENT", "--dtype is for operators; give a kernel's tensor its own, as in @4096:f16");
  if (!existsSync(what)) fail("INVALID_FILE", `there is no file ${what}`);
  return /\.[cm]?[jt]s$/i.test(what) ? moduleSubject(what, words, flags) : ptxSubject(what, words, flags);
}

async function runModel([file, ...words]: readonly string[], flags: Flags): Promise<void> {
  const { kernel, grid, block, shared, dtype, blocks } = flags;
  if ([kernel, grid, block, shared, dtype, blocks].some((flag) => flag !== undefined))
    fail("INVALID_ARGUMENT", "a model takes only --target, --steps, --json and --html");
  const target = flags.target === undefined ? undefined : parseTarget(flags.target);
  const report = await inspectModel(file, (inputs) => feedsFrom(inputs, words), target);
  console.log(flags.json ? JSON.stringify(report, null, 2) : modelText(report, flags.steps));
  if (flags.html) writeOutput(flags.html, modelPage(report));
  if (!report.runs) process.exitCode = 1;
}

async function run(words: readonly string[], flags: Flags): Promise<void> {
  // `--html kernel.ptx` is more likely a slip than a wish to lose that file.
  if (flags.html !== undefined && !/\.html?$/i.test(flags.html))
    fail("INVALID_ARGUMENT", `--html takes the name of a file that ends in .html, got ${flags.html}`);
  if (/\.(onnx|ort)$/i.test(words[0])) return runModel(words, flags);
  if (flags.steps !== undefined) fail("INVALID_ARGUMENT", "--steps is for ONNX models");
  const subject = await subjectOf(words, flags);
  const target = flags.target ? parseTarget(flags.target) : (subject.target ?? TARGETS.sm_80);
  const report = await inspect(subject, { target, sampling: flags.blocks });
  console.log(flags.json ? JSON.stringify(report, null, 2) : reportText(report));
  if (flags.html) writeOutput(flags.html, reportPage(report));
  if (report.kernels.some(({ warnings }) => warnings.some(({ rule }) => rule === "fault"))) process.exitCode = 1;
}

export function addInspectCommand(program: Command): void {
  program
    .command("inspect")
    .description("show what kernels would do on a GPU, with none needed, or how an ONNX model runs")
    .argument("<subject...>", "an operator, a JavaScript module, a PTX file or an ONNX model, and then its arguments")
    .option(
      "-t, --target <name>",
      `${Object.keys(TARGETS).join(", ")} (default: a PTX file's own, else sm_80; a model is run here)`,
    )
    .option("--dtype <name>", "for an operator's tensors that name none (default: bf16)")
    .option("--blocks <count>", 'how many blocks to run of each launch, or "all" (default: a sample)', countOrAll)
    .option("--steps <count>", 'how many of a model\'s steps to print, the slowest, or "all"', countOrAll)
    .option("--json", "print JSON instead of text")
    .option("--html <file>", "also write a page with charts")
    .option("--kernel <name>", "one of a file's kernels (default: all)")
    .option("--grid <x,y,z>", "the blocks of a file's kernel", extent)
    .option("--block <x,y,z>", "the threads in a block of a PTX file's kernel", extent)
    .option("--shared <bytes>", "the dynamic shared memory of a PTX file's kernel", wholeNumber)
    .addHelpText("after", `${PROBLEM_HELP}\n${FILE_HELP}`)
    .action(run);
}
