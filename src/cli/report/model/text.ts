import { printable } from "../../../core/errors.js";
import { formatTable } from "../../../core/table.js";
import type { ModelReport } from "../../../inspect/model/report.js";
import type { Fact, Table } from "../sections.js";
import { indent, row } from "../text.js";
import { Breakdown, describeTiming, fileFacts, hasRows, portTables, verdictOf } from "./sections.js";

/** A graph of up to `whole` steps is printed in full, and of a longer one the `slowest`. */
const STEPS = { whole: 80, slowest: 30 } as const;
const MAX_PORTS = 8;
const MAX_SEGMENTS = 24;
const MAX_CELL = 36;

const factsText = (facts: readonly Fact[]): string =>
  indent(facts.map(({ label, value, detail }) => row(label, value, detail)).join("\n"));

function tableText({ title, headings, rows }: Table): string {
  const cells = rows.map((it) => it.cells);
  return `${title}\n${indent(formatTable(headings, cells))}`;
}

export function modelText(report: ModelReport, steps?: number | "all"): string {
  const { subject, missing, notes, execution } = report;
  const ports = portTables(report, MAX_PORTS, MAX_CELL).filter(hasRows).map(tableText);
  if (!execution) {
    const head = [subject, `${verdictOf(report)} What is missing:`, ...missing.map(indent), ...notes];
    return printable([head.join("\n"), factsText(fileFacts(report)), ...ports].join("\n\n"));
  }
  const breakdown = new Breakdown(execution);
  const isShort = execution.segments.flatMap((it) => it.steps).length <= STEPS.whole;
  const most = steps === "all" ? Infinity : (steps ?? (isShort ? STEPS.whole : STEPS.slowest));
  const tables = [
    breakdown.segmentsTable(MAX_SEGMENTS),
    breakdown.stepsTable(most, MAX_CELL, "--steps all prints every one"),
    breakdown.totalsTable(),
  ];
  const parts = [
    [subject, `${verdictOf(report)} ${describeTiming(execution)}`, ...notes].join("\n"),
    factsText([...fileFacts(report), ...breakdown.facts()]),
    ...ports,
    ...tables.filter(hasRows).map(tableText),
    `Memory\n${factsText(breakdown.memoryFacts(report))}`,
    ...[breakdown.blocksTable()].filter(hasRows).map(tableText),
  ];
  return printable(parts.join("\n\n"));
}
