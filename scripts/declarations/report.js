// Compares the public surface with its checked-in report, or with --update rewrites the report.
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { DIST, readSurface, TYPES } from "./surface.js";

const REPORT = join(DIST, "../test/types/public-api.txt");
const { entries, declarations } = readSurface();

function faultsOf({ name, alias, module, parts, isExported, isMentioned }) {
  const file = relative(TYPES, module.file).replaceAll("\\", "/");
  const isOperator = isExported && file.startsWith("ops/") && /Function|Variable/.test(parts[0].node.type);
  return [
    isMentioned && !isExported && "is mentioned by a public signature, but no entry point exports it",
    alias !== name && "has the name of another public declaration",
    isOperator && !parts[0].doc.includes("@example") && "needs TSDoc with an @example",
  ].flatMap((fault) => (fault ? [`${name} (src/${file.replace(".d.ts", ".ts")}) ${fault}`] : []));
}

const withoutComments = (text) => text.replace(/\s*\/\*\*[\s\S]*?\*\//g, "").replace(/^declare /, "");
const section = (title, members) =>
  `// ${title}\n\n${members.map(([tag, { parts }]) => parts.map(({ text }) => `${tag}${withoutComments(text)}\n`).join("")).join("")}`;

const report = [
  "// The public surface, written by `npm run api:update`. A class marked `type` cannot be imported as a value.\n",
  ...entries.map(({ specifier, exports }) =>
    section(
      specifier,
      exports.map(({ isType, declaration }) => [
        isType && declaration.parts[0].node.type === "ClassDeclaration" ? "type " : "",
        declaration,
      ]),
    ),
  ),
  section(
    "Not exported, but part of the types above",
    declarations.filter(({ isExported }) => !isExported).map((declaration) => ["", declaration]),
  ),
].join("\n");

const faults = declarations.flatMap(faultsOf);
if (process.argv.includes("--update")) writeFileSync(REPORT, report);
else if (readFileSync(REPORT, "utf8") !== report) {
  spawnSync("diff", ["-u", REPORT, "-"], { input: report, stdio: ["pipe", "inherit", "inherit"] });
  faults.push("The public API differs from its report. If that is meant, and breaks nobody, run `npm run api:update`.");
}
for (const fault of faults) console.error(fault);
process.exitCode = faults.length > 0 ? 1 : 0;
