// A PTX file from any compiler.
import { readFileSync } from "node:fs";
import { staticSharedBytes, variablesOf } from "../../compiler/ptx/analysis.js";
import { byteSize, type Entry, type Module, type Variable } from "../../compiler/ptx/model.js";
import { parsePtx } from "../../compiler/ptx/parser.js";
import { archOf, TARGETS, type Target, targetForArch } from "../../compiler/ptx/targets.js";
import { fail, show, within } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import type { Subject } from "../../inspect/index.js";
import type { RawArgument } from "../../runtime/launch/ptx-module.js";
import { tryTo } from "../files.js";
import { type Argument, parseValue, TensorWord } from "../problems/words.js";
import { chooseKernels, type Guesses, type LaunchFlags, launchingEach } from "./guesses.js";

const DEFAULT_THREADS = 256;

/** UTF-8, or the UTF-16 that PowerShell's `>` writes. */
function readText(file: string): string {
  const bytes = tryTo(`read ${file}`, () => readFileSync(file));
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(bytes).replace(/\r\n?/g, "\n");
  // Such characters are legal only in comments and strings, and ptxas refuses them even there.
  return text.replace(/\0+$/, "").replace(/[^\0-\x7f]/g, (character) => (/\s/.test(character) ? " " : "?"));
}

function argumentFor(param: Variable, given: Argument | undefined, threads: number, guesses: Guesses): RawArgument {
  const { name, type, count } = param;
  if (count !== undefined) {
    const bytes = new Uint8Array(byteSize(param));
    if (given === undefined) guesses.guess(name, "all zeros");
    else if (Array.isArray(given) && given.length === bytes.length / 4 && given.every(Number.isInteger))
      bytes.set(new Uint8Array(Uint32Array.from(given).buffer));
    else fail("INVALID_ARGUMENT", `${name} has ${bytes.length} bytes, so it takes ${bytes.length / 4} 32-bit integers`);
    return bytes;
  }
  if (given instanceof TensorWord || (given === undefined && /^[bus]64$/.test(type)))
    return guesses.memory(name, given, "f32") as RawArgument;
  return (given as number | undefined) ?? guesses.guess(name, /^[bus]32$/.test(type) ? threads : 1);
}

/** The shape and the arguments of an entry's launch. */
function launchOf(module: Module, entry: Entry, words: readonly string[], flags: LaunchFlags, guesses: Guesses) {
  const { name, params, directives } = entry;
  if (words.length > params.length)
    fail("INVALID_ARGUMENT", `${name} takes ${params.length} arguments, got ${words.length}: ${show(words)}`);
  const block = flags.block ?? directives.reqntid ?? guesses.guess("--block", directives.maxntid ?? [DEFAULT_THREADS]);
  const grid = flags.grid ?? guesses.guess("--grid", directives.reqnctapercluster ?? [1]);
  const isDynamic = variablesOf(module, entry).some(({ space, count }) => space === "shared" && count === 0);
  const most = guesses.device.backend.hardware.target.sharedBytes - staticSharedBytes(module, entry);
  const sharedBytes = flags.shared ?? (isDynamic ? guesses.guess("--shared", most) : 0);
  const args = params.map((param, i) => {
    const given = (words[i] ?? "_") === "_" ? undefined : parseValue(words[i]);
    return argumentFor(param, given, product(grid) * product(block), guesses);
  });
  return { shape: { grid, block, sharedBytes }, args };
}

/** `target` is the one that the file asks for. */
export function ptxSubject(file: string, words: readonly string[], flags: LaunchFlags): Subject & { target: Target } {
  const ptx = readText(file);
  const module = within(file, () => parsePtx(ptx));
  if (module.entries.length === 0) fail("INVALID_PTX", `${file} has no .entry`);
  const entries = chooseKernels(module.entries, flags.kernel);
  if (entries.length > 1 && words.length > 0) {
    const names = entries.map(({ name }) => name).join(", ");
    fail("INVALID_ARGUMENT", `say with --kernel which entry the arguments are for: ${names}`);
  }
  return {
    title: [file, ...words].join(" "),
    target: targetForArch(archOf(module.target)) ?? TARGETS.sm_75,
    run: launchingEach(entries, (entry, guesses) =>
      within(file, () => {
        const { shape, args } = launchOf(module, entry, words, flags, guesses);
        guesses.device.loadPtx(ptx).kernel(entry.name).launch(shape, args);
      }),
    ),
  };
}
