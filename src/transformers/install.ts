// Finds every copy of transformers.js and of its runtime: those that are loaded, those that this program would load, and
// any that is loaded later. So neither the order of the imports nor the layout of node_modules matters.
//
// The two ways that are meant for this do not work. With a runtime under `Symbol.for("onnxruntime")`, transformers.js
// refuses its own default device. And `registerBackend` is ignored once onnxruntime-node has been loaded.
import { existsSync } from "node:fs";
import Module, { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { fail } from "../core/errors.js";
import { markDefaultDevice } from "./devices.js";
import { redirect } from "./redirect.js";

const TRANSFORMERS = "@huggingface/transformers";
const LOADED_RUNTIME = /onnxruntime-common[^\\/]*[\\/].*index\.js$/;
const LOADED_TRANSFORMERS = /[\\/]transformers[.\w]*\.cjs$/;

/** The file that the last package resolves to, when each is required by the one before it. */
function resolveChain(from: string, packages: readonly string[]): string[] {
  try {
    return [packages.reduce((file, name) => createRequire(file).resolve(name), from)];
  } catch {
    return [];
  }
}

/** The nearest first. An ES module cannot learn who imports it, so these are the places where a program may be. */
function find(...packages: string[]): string[] {
  const programs = process.argv.slice(1, 2).flatMap((path) => resolveChain(import.meta.url, [resolve(path)]));
  return [...programs, import.meta.url, join(process.cwd(), "/")].flatMap((from) => resolveChain(from, packages));
}

let isInstalled = false;

export function install(): void {
  if (isInstalled) return;
  const load = createRequire(import.meta.url);
  // onnxruntime-node's classes are those of its onnxruntime-common, which loads without the native library.
  const runtimes = [
    ...find(TRANSFORMERS, "onnxruntime-node", "onnxruntime-common"),
    ...find("onnxruntime-node", "onnxruntime-common"),
    ...Object.keys(load.cache).filter((file) => LOADED_RUNTIME.test(file)),
  ];
  if (runtimes.length === 0)
    fail(
      "UNSUPPORTED",
      `warpsmith/transformers finds neither ${TRANSFORMERS} nor its onnxruntime-node. Install ${TRANSFORMERS}, ` +
        "or, if only another package depends on it, import that package first",
    );
  for (const file of runtimes) redirect(load(file));
  redirect(Reflect.get(globalThis, Symbol.for("onnxruntime")));
  for (const [file, module] of Object.entries(load.cache))
    if (LOADED_TRANSFORMERS.test(file)) markDefaultDevice(module?.exports);

  // onnxruntime-node is CommonJS, so this sees its onnxruntime-common even if an ES module imports it.
  const original = Module.prototype.require;
  Module.prototype.require = function (this: Module, id: string): unknown {
    const exports: unknown = original.call(this, id);
    if (id === "onnxruntime-common") redirect(exports);
    if (id === TRANSFORMERS) markDefaultDevice(exports);
    return exports;
  } as typeof original;
  isInstalled = true;
}

/** For `import`. Nothing lists the ES modules that are loaded, so that build of transformers.js is imported here. */
export async function installForImport(): Promise<void> {
  install();
  const build = find(TRANSFORMERS)[0]?.replace(/\.cjs$/, ".mjs");
  if (build && existsSync(build)) markDefaultDevice(await import(pathToFileURL(build).href));
}
