// Bundles `src` into `dist`. Node takes longer to load hundreds of small files than Warpsmith takes to give a first
// result, so modules are joined into a few chunks, and a family of operators is loaded when it is first called.
// The chunks are CommonJS, because only `require` can load in the middle of a synchronous call.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { rolldown } from "rolldown";
import { parseAst } from "rolldown/parseAst";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const SOURCE = join(ROOT, "src");
const DIST = join(ROOT, "dist");
const PUBLIC = ["index", "kernel", "io/index"];
const COMMAND = "cli/main";
/** What `loadEntry` and the workers' owners ask for. */
const ON_DEMAND = [
  "backends/cpu/worker",
  "backends/cuda/backend",
  "backends/cuda/waiter-thread",
  "backends/emulator/index",
  "compiler/host/wasm/emitter",
  "runtime/tuning/tune",
];
/** The entries' functions load it when they are given too many arguments. */
const ARITY = "core/arity";
/** Loading one of these runs it, so each stays in a file of its own. */
const PROGRAMS = [COMMAND, "backends/cpu/worker", "backends/cuda/waiter-thread"];
/** Each of these gets one chunk, with all that it needs and those before it lack. Every file costs time at start-up. */
const FOUNDATIONS = { worker: "backends/cpu/worker", runtime: "runtime/open-device", map: "ops/elementwise/index" };

const nameOf = (file) => relative(SOURCE, file).replaceAll("\\", "/").replace(/\.ts$/, "");
const inputs = (names, prefix = "") =>
  Object.fromEntries(names.map((name) => [prefix + name, join(SOURCE, `${name}.ts`)]));

async function bundle(input, chunkOf, action) {
  const build = await rolldown({
    input,
    platform: "node",
    external: /^(node:|commander$|koffi$)/,
    preserveEntrySignatures: "allow-extension",
    treeshake: false,
    experimental: { chunkOptimization: false },
  });
  const { output } = await build[action]({
    dir: DIST,
    format: "cjs",
    strict: true,
    sourcemap: true,
    sourcemapExcludeSources: true,
    comments: false,
    entryFileNames: "[name].cjs",
    chunkFileNames: "chunks/[name].cjs",
    codeSplitting: { includeDependenciesRecursively: false, groups: [{ name: chunkOf, debugName: "chunks" }] },
  });
  return output.filter(({ type }) => type === "chunk");
}

/** Groups the modules by the set of entries that need them. */
async function chunkNames(entries) {
  const chunks = await bundle(inputs(entries), () => null, "generate");
  const names = new Map();
  const claim = ({ moduleIds }, name) => {
    const own = moduleIds.filter((id) => id.startsWith(SOURCE) && !PROGRAMS.includes(nameOf(id)) && !names.has(id));
    for (const id of own) names.set(id, name ?? nameOf(own.at(-1)).replaceAll("/", "-"));
  };
  for (const [name, entry] of Object.entries(FOUNDATIONS)) {
    const needed = new Set([`${entry}.cjs`]);
    for (const file of needed) {
      const chunk = chunks.find(({ fileName }) => fileName === file);
      for (const imported of chunk?.imports ?? []) needed.add(imported);
      if (chunk) claim(chunk, name);
    }
  }
  for (const chunk of chunks) claim(chunk);
  return names;
}

/** A function's `length` leaves out the parameters that have defaults. */
function arityOf(fn) {
  const { params } = parseAst(`(${fn})`, { preserveParens: false }).body[0].expression;
  return params.at(-1)?.type === "RestElement" ? Infinity : params.length;
}

/**
 * An ES module with the exports of an entry. Its functions refuse extra arguments, and those that come from `families`
 * load theirs when first called.
 */
function writeFacade(entry, families) {
  const load = (name) => createRequire(import.meta.url)(join(DIST, `${name}.cjs`));
  const path = (name) => JSON.stringify(`./${relative(dirname(entry), name).replaceAll("\\", "/")}.cjs`);
  const lines = ['import { createRequire } from "node:module";', "const require = createRequire(import.meta.url);"];
  if (families.length > 0) lines.push(`let ${families.map((_, i) => `family${i}`).join(", ")};`);
  for (const [name, value] of Object.entries(load(entry))) {
    const index = families.findIndex((family) => load(family)[name] === value);
    const source = `require(${path(families[index] ?? entry)})`;
    // The kernel language checks its own arguments.
    if (typeof value !== "function" || !/^[a-z]/.test(name) || entry === "kernel") {
      lines.push(`export const { ${name} } = ${source};`);
      continue;
    }
    const isLazy = families[index]?.startsWith("ops/");
    if (!isLazy) lines.push(`const ${name}Module = ${source};`);
    const arity = arityOf(value);
    lines.push(
      `export function ${name}(...args) {`,
      `  if (args.length > ${arity}) require(${path(ARITY)}).refuseExtraArguments("${name}", ${arity}, args);`,
      `  return ${isLazy ? `(family${index} ??= ${source})` : `${name}Module`}.${name}(...args);`,
      "}",
    );
  }
  writeFileSync(join(DIST, `${entry}.js`), `${lines.join("\n")}\n`);
}

const registry = readFileSync(join(SOURCE, "ops/registry.ts"), "utf8").replaceAll('from "./', 'from "./ops/');
const reexports = (readFileSync(join(SOURCE, "index.ts"), "utf8").replace(/^export \*.*$/m, "") + registry).matchAll(
  /^export (?!type)[^;]* from "\.\/(.+)\.js";/gm,
);
const families = [...new Set([...reexports].map(([, name]) => name))];
const entries = [...PUBLIC, COMMAND, ARITY, ...ON_DEMAND, ...families];
const chunks = await chunkNames(entries);
// Tests and benchmarks reach any module as `#internal/…`. These files point into the same chunks, and are not shipped.
const everyModule = readdirSync(SOURCE, { recursive: true })
  .filter((file) => file.endsWith(".ts"))
  .map((file) => nameOf(join(SOURCE, file)))
  .filter((name) => !PROGRAMS.includes(name));

rmSync(DIST, { recursive: true, force: true });
mkdirSync(DIST);
await bundle({ ...inputs(entries), ...inputs(everyModule, "internal/") }, (id) => chunks.get(id), "write");
for (const entry of PUBLIC) writeFacade(entry, entry === "index" ? families : []);
writeFileSync(join(DIST, `${COMMAND}.js`), '#!/usr/bin/env node\nimport "./main.cjs";\n', { mode: 0o755 });
