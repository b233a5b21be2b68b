// Writes the manual's table of ONNX operators from a run of the node tests.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { remember } from "#internal/core";
import { TRANSLATIONS } from "#internal/onnx";
import { ROOT } from "../support/tools.js";
import { FOLDER, readCase } from "./cases.js";

const PAGE = join(ROOT, "docs/onnx-operators.md");
const HEADING = "## Node tests\n";
/** Markdown tables of a few hundred short rows are easier to scan in several columns. */
const COLUMNS = 3;

const count = (results, test) => results.filter(test).length;
const isPassed = ({ outcome }) => outcome === "passed";
const isRefused = ({ outcome }) => outcome === "refused";
const listOf = (names) => names.map((name) => `\`${name}\``).join(", ");

function tableOf(rows) {
  const height = Math.ceil(rows.length / COLUMNS);
  const line = (cellsAt) =>
    `| ${Array.from({ length: COLUMNS }, (_, column) => cellsAt(column).join(" | ")).join(" | ")} |`;
  return [
    line(() => ["Operator", "Tests", "Passed", "Peer"]),
    line(() => ["---", "--:", "--:", "--:"]),
    ...Array.from({ length: height }, (_, row) => line((column) => rows[column * height + row] ?? ["", "", "", ""])),
  ].join("\n");
}

export function publishTable(results, peerVersion) {
  const byOperator = new Map();
  for (const result of results) remember(byOperator, readCase(result.name).subject, () => []).push(result);
  const isKnown = (name) => TRANSLATIONS.has(name) || name === "Constant";
  const tested = [...byOperator.keys()].sort();
  const rows = tested.filter(isKnown).map((name) => {
    const own = byOperator.get(name);
    return [name, own.length, count(own, isPassed), count(own, ({ byPeer }) => byPeer)];
  });
  const untested = [...TRANSLATIONS.keys()].filter((name) => !byOperator.has(name)).sort();
  const [theirs, others] = [true, false].map((side) => results.filter(({ byPeer }) => byPeer === side));
  const summary = (list) =>
    `${list.length} | ${count(list, isPassed)} | ${count(list, isRefused)} | ${count(list, (it) => !isPassed(it) && !isRefused(it))}`;
  const body = `
\`npm run test:onnx-nodes -- --publish\` writes this section. It runs the tests on numeric tensors that come with onnx
${readFileSync(join(FOLDER, "version.txt"), "utf8")} on the CPU, at their own tolerances. The peer is onnxruntime-node ${peerVersion}.

| Tests | In all | Passed | Refused by name | Other results |
| --- | --: | --: | --: | --: |
| That the peer passes | ${summary(theirs)} |
| That it does not | ${summary(others)} |

The other results are from tests that expect NumPy's random numbers, or its rounding error in an inverse DFT. A test of a
function's expanded body counts for that function.

${tableOf(rows)}

Supported, with no node test: ${listOf(untested.filter((name) => !name.includes(".")))}.

Supported in \`com.microsoft\`: ${listOf(untested.filter((name) => name.includes(".")).map((name) => name.split(".").at(-1)))}.

Not supported: ${listOf(tested.filter((name) => !isKnown(name)))}, and whatever else is not listed here.
`;
  const [head] = readFileSync(PAGE, "utf8").split(HEADING);
  writeFileSync(PAGE, head + HEADING + body);
}
