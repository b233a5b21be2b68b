// A JavaScript module that exports kernels, or as its default a function that launches some on a device.
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { Kernel } from "../../compiler/dsl/kernel.js";
import { DivisorParam, MapParam, PointerParam } from "../../compiler/dsl/params.js";
import type { DType } from "../../core/dtypes.js";
import { fail, isPlainObject, messageOf, show } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import type { Subject } from "../../inspect/index.js";
import { Resource } from "../../runtime/memory/resource.js";
import { type Argument, isNamed, nameOf, parseNamed } from "../problems/words.js";
import { chooseKernels, type Guesses, type LaunchFlags, launchingEach } from "./guesses.js";

async function load(file: string): Promise<Record<string, unknown>> {
  try {
    return await import(pathToFileURL(resolve(file)).href);
  } catch (cause) {
    const advice = /\.[cm]?ts$/.test(file) ? "; compile it to JavaScript, with a source map, and name that" : "";
    return fail("INVALID_FILE", `cannot import ${file}: ${messageOf(cause).split("\n")[0]}${advice}`, { cause });
  }
}

function launch(kernel: Kernel, words: readonly string[], flags: LaunchFlags, guesses: Guesses): void {
  const { device } = guesses;
  const named = parseNamed(words);
  const grid = flags.grid ?? guesses.guess("--grid", [device.backend.hardware.target.multiprocessors]);
  const args = kernel.layout.map(({ path, leaf }) => {
    const name = path.join(".");
    const given = path.reduce<unknown>((parent, key) => (parent as Record<string, unknown>)?.[key], named) as Argument;
    if (leaf instanceof PointerParam) return guesses.memory(name, given, leaf.type.name as DType);
    if (leaf instanceof MapParam) {
      if (!given)
        fail("INVALID_ARGUMENT", `${name} is a tensor map, whose shape cannot be guessed; write ${name}=@4096x4096`);
      return guesses.memory(name, given, leaf.pointer.type.name as DType);
    }
    if (given !== undefined) return given;
    // An integer is most often the number of elements.
    const isCount = leaf instanceof DivisorParam || ("bits" in leaf && leaf.bits >= 32 && !/f|e/.test(leaf.name));
    return guesses.guess(name, isCount ? product(grid) * product(kernel.threads) : 1);
  });
  device.launch(kernel, { grid }, args as never);
}

function checkWords(kernels: readonly Kernel[], words: readonly string[]): void {
  const known = [...new Set(kernels.flatMap(({ layout }) => layout.fields.map(({ path }) => path.join("."))))];
  const stray = words.find((word) => !isNamed(word) || !known.some((it) => `${it}.`.startsWith(`${nameOf(word)}.`)));
  if (stray !== undefined)
    fail(
      "INVALID_ARGUMENT",
      `${show(stray)} is not name=value for a parameter; there are ${known.join(", ") || "none"}`,
    );
}

export async function moduleSubject(file: string, words: readonly string[], flags: LaunchFlags): Promise<Subject> {
  if (flags.block || flags.shared !== undefined)
    fail("INVALID_ARGUMENT", "--block and --shared are for PTX files: a kernel() knows its own");
  const exported = await load(file);
  const { default: main } = exported;
  const title = [file, ...words].join(" ");
  if (typeof main === "function" && flags.kernel === undefined) {
    if (words.length > 0 || flags.grid)
      fail(
        "INVALID_ARGUMENT",
        `${file} makes its own launches; name an exported kernel with --kernel to pass arguments`,
      );
    return { title, run: async (device) => namedResources(await main(device)) };
  }
  const values = [...Object.values(exported), ...(isPlainObject(main) ? Object.values(main) : [])];
  const all = [...new Set(values)].filter((value) => value instanceof Kernel);
  if (all.length === 0) {
    const wanted = "no kernel() of this copy of warpsmith, and no default function that takes a device";
    fail("INVALID_FILE", `${file} exports ${wanted}`);
  }
  const kernels = chooseKernels(all, flags.kernel);
  checkWords(kernels, words);
  return { title, run: launchingEach(kernels, (kernel, guesses) => launch(kernel, words, flags, guesses)) };
}

/** The tensors and buffers that a default function returned, by the keys that name them in the report. */
function namedResources(returned: unknown): Map<string, Resource> {
  const entries = isPlainObject(returned) ? Object.entries(returned) : [];
  return new Map(entries.filter((it): it is [string, Resource] => it[1] instanceof Resource && !it[1].isDisposed));
}
