// Puts a run's results into docs/performance.md, as tables and a chart.
// usage: node build/bench/publish.js [build/bench.json]
import { readFileSync, writeFileSync } from "node:fs";
import { formatRate, formatTime } from "#internal/core";
import { ratioChart } from "./chart.js";
import { type Figure, formatValue, type Section, summariseSection } from "./report.js";

const PAGE = new URL("../../docs/performance.md", import.meta.url);
const CHART = new URL("../../docs/performance.svg", import.meta.url);
const RESULTS = /(?<=<!-- results -->\n)[\s\S]*(?=<!-- end of results -->)/;

const markdown = (headings: readonly string[], rows: readonly (readonly string[])[]): string =>
  [headings.map((it) => it.replace(/^>/, "")), headings.map((it) => (it.startsWith(">") ? "--:" : "---")), ...rows]
    .map((cells) => `| ${cells.join(" | ")} |\n`)
    .join("");

const file = process.argv[2] ?? "build/bench.json";
const { node, small, sections, figures }: { node: string; small: boolean; sections: Section[]; figures: Figure[] } =
  JSON.parse(readFileSync(file, "utf8"));
if (small) throw new Error(`${file} comes from a run with --small, which measures nothing`);

const settings = [...new Set(sections.map(({ device }) => Number(device.threads ?? 0)))];
const labels = settings.map((threads) => (threads === 0 ? "GPU" : `${threads} thread${threads > 1 ? "s" : ""}`));
const columns = settings.map((threads) =>
  sections
    .filter(({ device }) => Number(device.threads ?? 0) === threads)
    .flatMap((section, index) =>
      summariseSection(section).map((it) =>
        index > 0 ? { ...it, name: `${it.name}, ${section.device.emitter}` } : it,
      ),
    ),
);
const rows = columns[0]
  .filter(({ peer }) => peer)
  .map(({ name, goal, peer }) => ({
    name,
    goal,
    peer,
    results: columns.map((column) => column.find((it) => it.name === name)),
  }));
const [{ device, ceilings }] = sections;
const peers = Object.entries(Object.assign({}, ...sections.map((section) => section.peers))).map((it) => it.join(" "));

const text = `
${device.name}, Node ${node.slice(1)}. Peers: ${peers.join(", ")}. Ceilings, on ${labels[0]}: ${formatRate(ceilings.flops, "FLOP")} and ${formatRate(ceilings.bytes, "B")}.

![How many times as fast as each peer](performance.svg)

${markdown(
  ["Workload", "Peer", ">Goal", ...labels.flatMap((label) => [`>${label}`, ">Ratio"])],
  rows.map(({ name, goal, peer, results }) => [
    name,
    peer?.name ?? "",
    goal ? `${goal}×` : "",
    ...results.flatMap((it) =>
      it?.ratio
        ? [formatTime(it.ours.milliseconds), `${it.ratio.toFixed(2)}×${goal && it.ratio < goal ? " (missed)" : ""}`]
        : ["", ""],
    ),
  ]),
)}
${markdown(
  ["Figure", ">Warpsmith", ">Peer", "Unit", "Goal"],
  figures.map(({ name, value, peer, unit, goal }) => [name, formatValue(value), formatValue(peer), unit, goal]),
)}
`;
writeFileSync(
  PAGE,
  readFileSync(PAGE, "utf8").replace(RESULTS, () => text),
);
const bars = rows.flatMap(({ name, goal, results }) =>
  goal ? [{ name, goal, ratios: results.map((it) => it?.ratio ?? 0) }] : [],
);
writeFileSync(CHART, ratioChart(labels, bars));
