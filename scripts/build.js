// Bundles `src` into `dist`. Node takes longer to load hundreds of small files than Warpsmith takes to give a first
// result, so modules are joined into a few chunks, and a family of operators is loaded when it is first called.
// The chunks are CommonJS, because only `require` can load in the middle of a synchronous call.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join, posix, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { rolldown } from "rolldown";
import { parseSync } from "rolldown/utils";
import {
  COMMAND,
  FOUNDATIONS,
  LAZY,
  ON_DEMAND,
  PROGRAMS,
  PUBLIC,
  TRANSFORMERS,
  WITH_DEFAULT,
} from "./build/entries.js";
import { linesOnly } from "./build/source-map.js";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const SOURCE = join(ROOT, "src");
const DIST = join(ROOT, "dist");
const INTERNAL = join(ROOT, "test/internal");

const { dependencies, optionalDependencies } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const PACKAGES = Object.keys({ ...dependencies, ...optionalDependencies });

const fileOf = (name) => join(SOURCE, `${name}.ts`);
const nameOf = (file) => relative(SOURCE, file).replaceAll("\\", "/").slice(0, -".ts".length);

/** The statements of a file of re-exports. Each gets the absolute path of its target, so that it can stand anywhere. */
function reexportsOf(name) {
  const text = readFileSync(fileOf(name), "utf8");
  const statements = parseSync(fileOf(name), text).program.body.filter(({ exportKind }) => exportKind !== "type");
  return statements.map(({ start, source }) => {
    if (!source) throw new Error(`src/${name}.ts may only re-export`);
    const target = posix.join(posix.dirname(name), source.value).slice(0, -".js".length);
    return { target, code: `${text.slice(start, source.start)}${JSON.stringify(fileOf(target))};\n` };
  });
}

/** The source of each entry that is no file: the families, and the part of a public entry that loads at once. */
const generated = new Map();

/** Splits a public entry into such entries, and gives the names of its families. */
function split(entry) {
  const add = (name, code) => generated.set(name, (generated.get(name) ?? "") + code);
  const families = new Set();
  for (const statement of reexportsOf(entry)) {
    if (!LAZY.includes(statement.target)) {
      add(entry, statement.code);
      continue;
    }
    for (const { target, code } of reexportsOf(statement.target)) {
      const folder = posix.relative(posix.dirname(statement.target), posix.dirname(target));
      const family = `families/${(folder || posix.dirname(target)).replaceAll("/", "-")}`;
      families.add(family);
      add(family, code);
    }
  }
  return [...families];
}

const GENERATED = "generated:";

async function bundle(input, chunkOf) {
  const build = await rolldown({
    input,
    platform: "node",
    external: (id) => id.startsWith("node:") || PACKAGES.includes(id),
    preserveEntrySignatures: "allow-extension",
    treeshake: false,
    experimental: { chunkOptimization: false, attachDebugInfo: "none" },
    plugins: {
      name: "generated entries",
      resolveId: { filter: { id: new RegExp(`^${GENERATED}`) }, handler: (id) => id },
      load: {
        filter: { id: new RegExp(`^${GENERATED}`) },
        handler: (id) => ({ code: generated.get(id.slice(GENERATED.length)), moduleType: "ts" }),
      },
    },
  });
  const { output } = await build.generate({
    dir: DIST,
    format: "cjs",
    strict: true,
    sourcemap: "hidden",
    sourcemapExcludeSources: true,
    comments: false,
    entryFileNames: "[name].cjs",
    chunkFileNames: "chunks/[name].cjs",
    codeSplitting: { includeDependenciesRecursively: false, groups: [{ name: chunkOf, debugName: "chunks" }] },
  });
  return new Map(output.filter(({ type }) => type === "chunk").map((chunk) => [chunk.fileName, chunk]));
}

/** Names the chunk of each module. Apart from the foundations, modules that the same entries need share a chunk. */
async function assignChunks(input) {
  const chunks = await bundle(input, () => null);
  const names = new Map();
  const claim = ({ moduleIds }, name) => {
    const own = moduleIds.filter((id) => id.startsWith(SOURCE) && !PROGRAMS.includes(nameOf(id)) && !names.has(id));
    for (const id of own) names.set(id, name ?? nameOf(own.at(-1)).replaceAll("/", "-"));
  };
  for (const [name, entry] of Object.entries(FOUNDATIONS)) {
    const needed = new Set([chunks.get(`${entry}.cjs`)]);
    for (const chunk of needed) {
      for (const file of chunk.imports) if (chunks.has(file)) needed.add(chunks.get(file));
      claim(chunk, name);
    }
  }
  for (const chunk of chunks.values()) claim(chunk);
  return names;
}

function write(file, text, options) {
  mkdirSync(dirname(join(DIST, file)), { recursive: true });
  writeFileSync(join(DIST, file), text, options);
}

/** The ES module that users import. */
function facadeOf(entry, families) {
  const load = (name) => createRequire(import.meta.url)(join(DIST, `${name}.cjs`));
  const required = (name) => `require("./${posix.relative(posix.dirname(entry), name)}.cjs")`;
  const lines = [
    'import { createRequire } from "node:module";',
    "const require = createRequire(import.meta.url);",
    `export const { ${Object.keys(load(entry)).join(", ")} } = ${required(entry)};`,
  ];
  for (const [index, family] of families.entries()) {
    lines.push(`let family${index};`);
    for (const [name, value] of Object.entries(load(family))) {
      if (typeof value !== "function") throw new Error(`${name} is loaded at its first call, so it must be a function`);
      lines.push(
        `export function ${name}(...args) { return (family${index} ??= ${required(family)}).${name}(...args); }`,
      );
    }
  }
  if (WITH_DEFAULT.includes(entry)) lines.push(`export default ${required(entry)};`);
  return `${lines.join("\n")}\n`;
}

const familiesByEntry = Object.values(PUBLIC).map((entry) => [entry, split(entry)]);
const shipped = Object.fromEntries([
  ...[...generated.keys()].map((name) => [name, GENERATED + name]),
  ...[...ON_DEMAND, ...PROGRAMS, TRANSFORMERS.installer].map((name) => [name, fileOf(name)]),
]);
// These point into the same chunks, but have no say in how modules are grouped.
const internal = Object.fromEntries(
  readdirSync(INTERNAL).map((file) => [`internal/${basename(file, ".ts")}`, join(INTERNAL, file)]),
);
const chunkNames = await assignChunks(shipped);
const chunks = await bundle({ ...shipped, ...internal }, (id) => chunkNames.get(id));

rmSync(DIST, { recursive: true, force: true });
for (const [file, { code, map, moduleIds }] of chunks) {
  const hasSource = map && moduleIds.some((id) => id.startsWith(SOURCE));
  write(file, hasSource ? `${code}\n//# sourceMappingURL=${basename(file)}.map\n` : code);
  if (hasSource) write(`${file}.map`, JSON.stringify(linesOnly(map)));
}
for (const [entry, families] of familiesByEntry) write(`${entry}.js`, facadeOf(entry, families));
write(`${COMMAND}.js`, `#!/usr/bin/env node\nimport "./${basename(COMMAND)}.cjs";\n`, { mode: 0o755 });
write(
  `${TRANSFORMERS.entry}.js`,
  `import installer from "./${basename(TRANSFORMERS.installer)}.cjs";\nawait installer.installForImport();\n`,
);
