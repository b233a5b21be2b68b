// Rules about the project itself: its layers, its command and its documentation.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { test } from "node:test";
import { runModule, temporaryFolder } from "../support/process.js";
import { ROOT } from "../support/tools.js";

const filesUnder = (folder, ending) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => name.endsWith(ending))
    .map((name) => join(ROOT, folder, name));
const importsOf = (file) => [...readFileSync(file, "utf8").matchAll(/from "(\.[^"]+)"/g)].map(([, it]) => it);
const LAYERS = [
  "core",
  "compiler",
  "kernel.js",
  "backends",
  "runtime",
  "engines",
  "ops",
  "graph",
  "index.js",
  "io",
  "onnx",
  "transformers",
  "inspect",
  "cli",
];
const COMPILER = ["ptx", "dsl", "tile", "wasm", "host"];

test("a folder imports only from those above it", () => {
  for (const file of filesUnder("src", ".ts")) {
    const from = relative(join(ROOT, "src"), file).replace(/\.ts$/, ".js").split(sep);
    for (const specifier of importsOf(file)) {
      const [to, ...within] = relative(join(ROOT, "src"), join(dirname(file), specifier)).split(sep);
      const complaint = `${from.join("/")} imports ${specifier}`;
      assert.ok(LAYERS.includes(to) && LAYERS.indexOf(to) <= LAYERS.indexOf(from[0]), complaint);
      // A wrong fragment map must not be able to pass on both sides.
      const isLanguage = to === "compiler" && ["dsl", "tile"].includes(within[0]);
      if (from[1] === "emulator") assert.ok(!isLanguage && within[0] !== "host" && to !== "kernel.js", complaint);
      // Built-in kernels use the public kernel API.
      if (from[0] === "engines" || from[0] === "ops") assert.ok(!isLanguage, complaint);
      if (from[0] === "compiler" && to === "compiler")
        assert.ok(COMPILER.indexOf(within[0]) <= COMPILER.indexOf(from[1]), complaint);
    }
  }
});

test("no family of operators imports itself by way of others", () => {
  const pathInOps = (file) => relative(join(ROOT, "src/ops"), file).split(sep);
  const imports = filesUnder("src/ops", ".ts").flatMap((file) =>
    importsOf(file).map((specifier) => [file, join(dirname(file), specifier)].map(pathInOps)),
  );
  const edges = imports
    .filter(([from, to]) => from.length > 1 && to.length > 1 && to[0] !== ".." && from[0] !== to[0])
    .map(([[from], [to]]) => ({ from, to }));
  assert.ok(edges.length > 0);
  for (const family of new Set(edges.map(({ from }) => from))) {
    const reached = new Set([family]);
    for (const each of reached) {
      for (const { to } of edges.filter(({ from }) => from === each)) {
        assert.notEqual(to, family, `${family} needs ${each}, which imports ${family}`);
        reached.add(to);
      }
    }
  }
});

test("importing loads no operator, and a first add loads few files and no engine but map", () => {
  const program = `import { createRequire } from "node:module";
    import { add, openDevice } from "warpsmith";
    const loaded = () => Object.keys(createRequire(import.meta.url).cache).filter((file) => file.endsWith(".cjs"));
    const before = loaded();
    add(openDevice("cpu", { threads: 1 }).zeros({ shape: [4] }), 1);
    console.log(JSON.stringify([before, loaded()]));`;
  const [before, after] = JSON.parse(runModule(program)).map((files) =>
    files.filter((file) => file.startsWith(join(ROOT, "dist"))),
  );
  const sourcesOf = (files, pattern) =>
    files
      .filter((file) => existsSync(`${file}.map`))
      .flatMap((file) => JSON.parse(readFileSync(`${file}.map`, "utf8")).sources)
      .filter((source) => pattern.test(source));
  assert.deepEqual(sourcesOf(before, /src\/(ops|graph|backends\/emulator)\//), []);
  assert.deepEqual(sourcesOf(after, /src\/engines\/(gemm|row|reduce|window|rank)\//), []);
  assert.ok(sourcesOf(after, /src\/engines\/map\//).length > 0 && after.length <= 6, String(after));
});

test("warpsmith demo checks every row, and names a bad device", () => {
  const warpsmith = (...args) =>
    spawnSync(process.execPath, [join(ROOT, "dist/cli/main.js"), ...args], { encoding: "utf8" });
  const demo = warpsmith("demo", "--small", "--device", "cpu");
  assert.equal(demo.status, 0, demo.stdout + demo.stderr);
  assert.match(demo.stdout, /\nmatmul .* ok \(/);
  const { status, stderr } = warpsmith("demo", "--device", "tpu");
  assert.deepEqual([status, stderr.split("\n").length], [1, 2]);
});

const PAGES = ["README.md", "CHANGELOG.md", "test/corpus/README.md"]
  .map((page) => join(ROOT, page))
  .concat(filesUnder("docs", ".md"));
const FENCED = /```(\w*)\n([\s\S]*?)```/g;
const read = (file) => readFileSync(file, "utf8");
const blocksOf = (page) => [...read(page).matchAll(FENCED)].map(([, language, code]) => ({ language, code }));
const CONTRIBUTED = blocksOf(join(ROOT, "docs/contributing.md")).find(({ language }) => language === "ts").code;
const proseOf = (page) => read(page).replace(FENCED, "");

/** As GitHub makes them from the headings. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );

for (const page of PAGES) {
  test(`${relative(ROOT, page)}: its links lead somewhere, and its programs run`, () => {
    for (const [link, path, anchor] of proseOf(page).matchAll(/\]\((?!https?:)([^#)]*)(?:#([^)]*))?\)/g)) {
      const file = path ? join(dirname(page), path) : page;
      assert.ok(existsSync(file) && (anchor === undefined || anchorsOf(file).includes(anchor)), link);
    }
    const { scripts } = JSON.parse(read(join(ROOT, "package.json")));
    for (const [command, name] of read(page).matchAll(/npm run ([\w:-]+)/g)) assert.ok(name in scripts, command);
    for (const { language, code } of blocksOf(page)) {
      if (language === "js") runModule(code, { WARPSMITH_DEVICE: "cpu" });
      else if (language === "json") JSON.parse(code);
      // The one in TypeScript has a test of its own, below.
      else if (language === "ts") assert.equal(code, CONTRIBUTED, "no test runs this block");
      else assert.ok(language === "sh" || language === "text", `no test runs a block marked "${language}"`);
    }
  });
}

test("the README's first program reads its digit", () => {
  const { code } = blocksOf(PAGES[0]).find(({ language }) => language === "js");
  assert.equal(runModule(code, { WARPSMITH_DEVICE: "cpu" }), "7");
});

test("the manual's warpsmith command lines run", (t) => {
  // Inside the package, where a module can import it by name.
  const cwd = mkdtempSync(join(ROOT, "build/manual-"));
  t.after(() => rmSync(cwd, { recursive: true }));
  const [{ code }] = blocksOf(join(ROOT, "docs/kernels.md"));
  writeFileSync(join(cwd, "add.js"), code);
  writeFileSync(join(cwd, "add.ptx"), runModule(code));
  cpSync(join(ROOT, "test/fixtures/onnx/bert-fused.onnx"), join(cwd, "model.onnx"));

  // Each line is parsed, and its call is planned, but the measuring is cut short.
  const briefly = { inspect: ["--blocks", "0"], tune: ["--seconds", "0.001"] };
  const env = { ...process.env, WARPSMITH_DEVICE: "cpu", WARPSMITH_CUDA_TOOLS: cwd };
  const lines = PAGES.flatMap((page) => read(page).match(/(?<=npx warpsmith )[^`#\n]+/g) ?? []);
  assert.ok(lines.length > 1);
  // The demo has a test of its own, above.
  for (const line of lines.filter((it) => it !== "demo")) {
    const words = line.trim().split(/ +/);
    const flags = words[1] === "model.onnx" ? undefined : briefly[words[0]];
    const args = [join(ROOT, "dist/cli/main.js"), ...words, ...(flags ?? [])];
    const { status, stderr } = spawnSync(process.execPath, args, { cwd, env, encoding: "utf8" });
    assert.equal(status, 0, `${line}\n${stderr}`);
  }
});

test("one file and one line add the contributing page's operator to the package, the command and the checks", () => {
  const copy = temporaryFolder();
  for (const path of ["package.json", "scripts", "src", "test/internal"])
    cpSync(join(ROOT, path), join(copy, path), { recursive: true });
  symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"), "junction");
  writeFileSync(join(copy, "src/ops/elementwise/hypot.ts"), CONTRIBUTED);
  appendFileSync(join(copy, "src/ops/registry.ts"), 'export * from "./elementwise/hypot.js";\n');
  const node = (...args) => execFileSync(process.execPath, args, { cwd: copy, encoding: "utf8" });
  node("scripts/build.js");

  const program = `import { hypot, openDevice } from "warpsmith";
    const device = openDevice("cpu");
    console.log(...hypot(...[[3, 0, 2 ** 70, 1], [-4, 0, 0, NaN]].map((it) => device.tensor(it, { shape: [4] }))).readSync());`;
  assert.equal(node("--input-type=module", "--eval", program), `5 0 ${2 ** 70} NaN\n`);
  assert.match(node("dist/cli/main.js", "operators"), /^hypot\(a, b, \{ out \}\)$/m);
  for (const device of ["cpu", "emulator"])
    assert.match(node("dist/cli/main.js", "doctor", "--device", device, "--match", "hypot"), /^hypot +ok \(/m);
});
