import { percent } from "../../../inspect/format.js";
import type { ModelReport } from "../../../inspect/model/report.js";
import { html, type Markup } from "../markup.js";
import { factsMarkup, pageOf, tableMarkup } from "../page.js";
import { plural, type Table } from "../sections.js";
import { arenaChart } from "./arena.js";
import { Breakdown, describeTiming, fileFacts, hasRows, portTables, verdictOf } from "./sections.js";

const MAX_STEPS = 5000;
const MAX_ROWS = 200;
const MAX_CHARTS = 8;
const MAX_CELL = 48;

const tablesMarkup = (...tables: Table[]): Markup => html`${tables.filter(hasRows).map(tableMarkup)}`;

function timeMarkup(breakdown: Breakdown): Markup {
  const bars = breakdown.totals().map(
    ({
      operator,
      steps,
      milliseconds,
      share,
    }) => html`<span>${operator}</span><i style="width: ${(100 * share).toFixed(1)}%"></i>
<span class="right">${plural(steps, "step")}</span><span class="right">${breakdown.time(milliseconds)}</span><span class="right">${percent(share)}</span>`,
  );
  return html`<section><h2>${breakdown.isEstimate ? "Estimated time" : "Time"} by operator</h2><div class="mix wide">${bars}</div>
${tablesMarkup(breakdown.segmentsTable(MAX_ROWS))}</section>`;
}

function memoryMarkup(breakdown: Breakdown, report: ModelReport): Markup {
  const charts = breakdown
    .bySize()
    .slice(0, MAX_CHARTS)
    .sort((a, b) => a.number - b.number)
    .map(
      (it) => html`<h3>The arena${breakdown.segments.length > 1 && ` in segment ${it.number}`}</h3>
<div class="scroll">${arenaChart(it)}</div>`,
    );
  const legend = html`<p>Each box is a temporary, as wide as its life and as tall as its bytes. Amber ones are workspaces.</p>`;
  return html`<section class="memory"><h2>Memory</h2>${factsMarkup(breakdown.memoryFacts(report))}
${charts.length > 0 && legend}${charts}${tablesMarkup(breakdown.blocksTable())}</section>`;
}

export function modelPage(report: ModelReport): string {
  const { subject, missing, notes, execution } = report;
  const breakdown = execution && new Breakdown(execution);
  const header = html`<p><strong>${verdictOf(report)}</strong> ${execution && describeTiming(execution)}</p>
${notes.map((note) => html`<p>${note}</p>`)}`;
  const refusal =
    missing.length > 0 &&
    html`<section><h2>What is missing</h2>${missing.map((it) => html`<div class="warning fault">${it}</div>\n`)}</section>`;
  const summary = html`<section><h2>Model</h2>${factsMarkup([...fileFacts(report), ...(breakdown?.facts() ?? [])])}
${tablesMarkup(...portTables(report, MAX_ROWS, MAX_CELL))}</section>`;
  const details =
    breakdown &&
    html`${timeMarkup(breakdown)}${memoryMarkup(breakdown, report)}
<section class="wide-tables"><h2>The fused graph</h2>${tablesMarkup(breakdown.stepsTable(MAX_STEPS, MAX_CELL, "--json has all"))}</section>`;
  return pageOf(subject, header, html`${refusal}${summary}${details}`);
}
