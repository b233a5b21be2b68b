// Installs the package into empty projects outside the checkout, from its tarball and from a git URL, and uses it.
// The arguments are other Node executables to try as well. It needs git and npm's registry.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, lstatSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const HERE = fileURLToPath(new URL(".", import.meta.url));
const ROOT = join(HERE, "../..");
const MAX_BYTES = 11e6;
const SOURCES = [
  ".gitignore",
  "CHANGELOG.md",
  "LICENSE",
  "README.md",
  "package.json",
  "package-lock.json",
  "scripts",
  "src",
  "test/internal",
  "tsconfig.json",
];
const INSTALL = ["install", "--no-audit", "--no-fund", "--prefer-offline"];
const DEMO = ["--no", "warpsmith", "demo", "--small", "--device", "cpu"];
const nodes = [process.execPath, ...process.argv.slice(2).map((path) => resolve(path))];
const scratch = mkdtempSync(join(tmpdir(), "warpsmith-package-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** Runs commands in a folder, with `node` first on the path and none of the settings that `npm run` passes down. */
function shell(cwd, node = process.execPath) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(WARPSMITH_|npm_(package|lifecycle|config_local))/.test(name),
  );
  const env = { ...Object.fromEntries(inherited), PATH: dirname(node) + delimiter + process.env.PATH };
  return (command, ...args) =>
    execFileSync(command, args, { cwd, env, encoding: "utf8", timeout: 300_000, stdio: ["ignore", "pipe", "inherit"] });
}

function install(name, ...args) {
  const project = join(scratch, name);
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  shell(project)("npm", ...INSTALL, ...args);
  return project;
}

const filesOf = (folder) => readdirSync(folder, { recursive: true }).sort();

function checkSize(project) {
  const stats = filesOf(join(project, "node_modules")).map((file) => lstatSync(join(project, "node_modules", file)));
  const bytes = stats.reduce((sum, { size }) => sum + size, 0);
  const onDisk = stats.reduce((sum, { blocks }) => sum + blocks * 512, 0);
  console.log(`with dependencies: ${(bytes / 1e6).toFixed(1)} MB, and ${(onDisk / 1e6).toFixed(1)} MB on disk`);
  assert.ok(Math.max(bytes, onDisk) < MAX_BYTES, "the package is too large");
}

function checkUse(project, node) {
  const run = shell(project, node);
  assert.match(run("npx", ...DEMO), /\nmatmul .* ok \(/);
  assert.match(run("npx", "--no", "warpsmith", "doctor", "--device", "cpu"), /Every check passed/);
  assert.match(run(node, "run.js"), /^main (\w+)\nworker \1\n$/);
  const canRequire = run(node, "-p", "process.features.require_module").trim() === "true";
  if (canRequire) run(node, "require.cjs");
  console.log(
    `Node ${run(node, "-v").trim()}: the demo, doctor, the program, a worker thread${canRequire ? ", require" : ""}`,
  );
}

function checkOnWasm(project, when, reason, ...flags) {
  const run = (...args) => shell(project)(process.execPath, ...flags, ...args);
  assert.equal(run("run.js"), "main wasm\nworker wasm\n");
  const doctor = run("node_modules/warpsmith/dist/cli/main.js", "doctor", "--match", "matmul");
  if (process.arch === "x64") assert.match(doctor, reason);
  console.log(`${when}: ${/Wasm SIMD, since.*/.exec(doctor)[0]}`);
}

shell(ROOT)("npm", "pack", "--silent", "--pack-destination", scratch);
const project = install("tarball", "--ignore-scripts", join(scratch, readdirSync(scratch)[0]));
const shipped = filesOf(join(project, "node_modules/warpsmith"));
assert.deepEqual(
  shipped.filter((file) => file.includes("internal")),
  [],
);
checkSize(project);

cpSync(HERE, project, { recursive: true });
shell(project)(process.execPath, join(ROOT, "node_modules/typescript/bin/tsc"), "-p", ".");
console.log("the types compile");
for (const node of nodes) checkUse(project, node);

checkOnWasm(
  project,
  "no executable memory",
  /Wasm SIMD, since .*executable memory/,
  "--require",
  "./no-executable-memory.cjs",
);
rmSync(join(project, "node_modules/@koromix"), { recursive: true });
checkOnWasm(project, "no build of koffi", /Wasm SIMD, since .*koffi/i);
rmSync(join(project, "node_modules/koffi"), { recursive: true });
checkOnWasm(project, "no koffi", /Wasm SIMD, since .*koffi/i);

// A repository of its own, so that uncommitted changes are checked too.
const repository = join(scratch, "repository");
for (const path of SOURCES) cpSync(join(ROOT, path), join(repository, path), { recursive: true });
const git = (...args) => shell(repository)("git", "-c", "user.name=test", "-c", "user.email=test@example.com", ...args);
git("init", "--quiet");
git("add", ".");
git("commit", "--quiet", "--message", "Sources");
const fromGit = install("git", `git+${pathToFileURL(repository)}`);
assert.deepEqual(filesOf(join(fromGit, "node_modules/warpsmith")), shipped);
assert.match(shell(fromGit)("npx", ...DEMO), /\nmatmul .* ok \(/);
console.log("a git URL gives the same files, and the demo runs");
