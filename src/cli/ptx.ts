import { mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { TARGETS } from "../compiler/ptx/targets.js";
import { printable } from "../core/errors.js";
import { type Launch, openDevice } from "../index.js";
import { tryTo, writeOutput } from "./files.js";
import { PROBLEM_HELP, parseProblem } from "./problems/index.js";
import { parseTarget } from "./target.js";

interface Flags {
  readonly target: string;
  readonly dtype: string;
  readonly out?: string;
}

/** Each distinct kernel as a module of its own, under a comment that says how it is launched. */
function modulesOf(launches: readonly Launch[]): { name: string; text: string }[] {
  return [...new Set(launches.map(({ ptx }) => ptx))].map((ptx) => {
    const own = launches.filter((launch) => launch.ptx === ptx);
    const comments = own.map(
      (launch) =>
        `// Launch ${launches.indexOf(launch) + 1} of ${launches.length} (${launch.algorithm}): ` +
        `--grid ${launch.grid} --block ${launch.block} --shared ${launch.sharedBytes}\n`,
    );
    return { name: own[0].name, text: comments.join("") + ptx };
  });
}

async function run(words: readonly string[], { target, dtype, out }: Flags): Promise<void> {
  const problem = parseProblem(words, dtype);
  const device = openDevice("emulator", { target: parseTarget(target).name, execute: false });
  const modules = modulesOf(await device.record(problem.prepare(device).run).finally(() => device.dispose()));
  if (modules.length === 0) console.error("This call launches nothing.");
  if (out === undefined) {
    process.stdout.write(modules.map(({ text }) => text).join("\n"));
    if (modules.length > 1) console.error(`These are ${modules.length} modules; --out writes each to a file.`);
    return;
  }
  tryTo(`make the folder ${out}`, () => mkdirSync(out, { recursive: true }));
  for (const [i, { name, text }] of modules.entries()) {
    const file = join(out, `${i + 1}-${name}.ptx`);
    writeOutput(file, text);
    console.log(printable(file));
  }
}

export function addPtxCommand(program: Command): void {
  program
    .command("ptx")
    .description("print the kernels that an operator launches for a shape and a target")
    .argument("<call...>", "an operator and its arguments")
    .option("-t, --target <name>", Object.keys(TARGETS).join(", "), "sm_80")
    .option("--dtype <name>", "for the tensors that name none", "bf16")
    .option("-o, --out <folder>", "write each kernel to a file there")
    .addHelpText("after", PROBLEM_HELP)
    .action(run);
}
