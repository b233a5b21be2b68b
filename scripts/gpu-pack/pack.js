// Makes build/warpsmith-gpu.tar.xz: all that a GPU host without Node or a network needs to run the checks.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import { buildTestDriver, LIBRARY } from "../../test/driver/build.js";
import { ROOT } from "../../test/support/tools.js";

const NAME = "warpsmith-gpu";
const MAX_MIB = 45;
const CONTENTS = [
  "package.json",
  "LICENSE",
  "dist",
  "build/bench",
  "build/examples",
  "bench/peers/pytorch.py",
  "scripts/gpu-pack",
  "test/corpus/cases",
  "test/driver",
  "test/fixtures",
  "test/full-size",
  "test/operators",
  "test/ptx",
  "test/support",
];
const TEST_PACKAGES = ["fast-check", "@huggingface/jinja", "@huggingface/tokenizers"];
const LAUNCHER = `#!/bin/sh
here=$(dirname "$0")
exec "$here/node" "$here/scripts/gpu-pack/run.js" "$@"
`;

function dependenciesOf(manifest) {
  const { dependencies, optionalDependencies } = JSON.parse(readFileSync(manifest, "utf8"));
  return Object.keys({ ...dependencies, ...optionalDependencies });
}

/** The folders of some packages, and of those of their dependencies that are installed. */
function withDependencies(names) {
  return names.flatMap((name) => {
    const manifest = join(ROOT, "node_modules", name, "package.json");
    if (!existsSync(manifest)) return [];
    return [join("node_modules", name), ...withDependencies(dependenciesOf(manifest))];
  });
}

const linksShared = Object.entries(process.config.variables).some(
  ([key, value]) => key.startsWith("node_shared") && value === true,
);
if (process.platform !== "linux" || linksShared) {
  throw new Error(
    "the pack carries the Node that makes it, so run this on Linux with a self-contained build, such as nodejs.org's",
  );
}

const staging = mkdtempSync(join(tmpdir(), "warpsmith-pack-"));
const archive = join(ROOT, "build", `${NAME}.tar.xz`);
try {
  const testDriver = buildTestDriver() === undefined ? [relative(ROOT, LIBRARY)] : [];
  const packages = withDependencies([...dependenciesOf(join(ROOT, "package.json")), ...TEST_PACKAGES]);
  for (const path of [...CONTENTS, ...testDriver, ...packages]) {
    mkdirSync(dirname(join(staging, NAME, path)), { recursive: true });
    cpSync(join(ROOT, path), join(staging, NAME, path), { recursive: true, dereference: true });
  }
  cpSync(process.execPath, join(staging, NAME, "node"), { dereference: true });
  writeFileSync(join(staging, NAME, "run"), LAUNCHER, { mode: 0o755 });
  execFileSync("tar", ["-cJf", archive, "-C", staging, NAME], {
    env: { ...process.env, XZ_OPT: "-2 -T0" },
    stdio: "inherit",
  });
} finally {
  rmSync(staging, { recursive: true });
}

const mebibytes = statSync(archive).size / 2 ** 20;
if (mebibytes >= MAX_MIB) throw new Error(`the pack has ${mebibytes.toFixed(1)} MiB, and must stay under ${MAX_MIB}`);
console.log(
  `${relative(ROOT, archive)} (${mebibytes.toFixed(1)} MiB). On the GPU host: tar -xf ${NAME}.tar.xz && ${NAME}/run`,
);
