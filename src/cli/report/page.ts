// The report as one HTML file, with no script and nothing to fetch.

import { GPUS, type Gpu } from "../../compiler/ptx/gpus.js";
import { count, percent, placeName } from "../../inspect/format.js";
import type { KernelReport, Listing, Report, Warning } from "../../inspect/report.js";
import { html, type Markup } from "./markup.js";
import { rooflinePlot } from "./roofline.js";
import {
  DISCLAIMER,
  describeCall,
  describeLaunch,
  type Fact,
  factsOf,
  leading,
  listingsOf,
  type Table,
  tablesOf,
} from "./sections.js";
import { STYLE } from "./style.js";

const MAX_LINES = 200;

function warningMarkup({ rule, message, at }: Warning): Markup {
  const place = at && html`<code>${placeName(at)}: ${at.code}</code>`;
  return html`<div class="warning${rule === "fault" && " fault"}"><b>${rule}</b>${message}${place}</div>`;
}

function mixMarkup(listing: Listing & { readonly title: string }): Markup {
  const bars = leading(listing, 7).map(
    ([kind, share]) =>
      html`<span>${kind}</span><i style="width: ${(100 * share).toFixed(1)}%"></i><span class="right">${percent(share)}</span>`,
  );
  return html`<div class="mix"><p><strong>${listing.title}</strong> ${count(listing.instructions)}</p>${bars}</div>`;
}

/** A line's code goes under its name, which leaves the width to the numbers. */
export function tableMarkup({ title, headings, rows }: Table): Markup {
  const code = headings.indexOf("Code");
  const columns = headings.filter((_, i) => i !== code);
  const align = (heading: string): Markup | false => heading.startsWith(">") && html` class="right"`;
  const body = rows.map(({ cells, flagged }) => {
    const under = code >= 0 && html`<small title="${cells[code]}">${cells[code]}</small>`;
    const row = columns.map((heading, i) => html`<td${align(heading)}>${cells[i]}${i === 0 && under}</td>`);
    return html`<tr${flagged && html` class="flagged"`}>${row}</tr>\n`;
  });
  const head = columns.map((heading) => html`<th${align(heading)}>${heading.replace(/^>/, "")}</th>`);
  return html`<h3>${title}</h3><div class="scroll"><table><tr>${head}</tr>\n${body}</table></div>`;
}

export function factsMarkup(facts: readonly Fact[]): Markup {
  const items = facts.map(
    ({ label, value, detail }) => html`<div><dt>${label}</dt><dd><b>${value}</b>${detail}</dd></div>\n`,
  );
  return html`<dl class="facts">${items}</dl>`;
}

export function pageOf(subject: string, header: Markup, main: Markup): string {
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${subject} · Warpsmith</title><style>${STYLE}</style></head>
<body><header><p class="brand">Warpsmith inspector</p><h1>${subject}</h1>
${header}</header>
<main>${main}</main></body></html>
`.text;
}

function kernelMarkup(kernel: KernelReport, number: number, gpu: Gpu): Markup {
  const { name, counters, whyNotCounted, warnings } = kernel;
  return html`<section id="kernel-${number}">
<h2><span>${number}</span>${name}</h2><p>${describeLaunch(kernel)}</p>
${factsMarkup(factsOf(kernel, gpu))}
${whyNotCounted && html`<p class="reason">No counters: ${whyNotCounted}</p>`}
${warnings.length > 0 ? warnings.map(warningMarkup) : html`<p class="clean">No warnings</p>`}
<h3>Instructions</h3><div class="mixes">${listingsOf(kernel).map(mixMarkup)}</div>
${counters && tablesOf(counters, MAX_LINES).map(tableMarkup)}
</section>\n`;
}

export function reportPage(report: Report): string {
  const { subject, target, notes, kernels } = report;
  const gpu = GPUS[target];
  const plot = rooflinePlot(kernels, gpu);
  const roofline =
    plot &&
    html`<section><h2>Roofline</h2>
<p>The roof is the ${gpu.name}'s published peaks. A mark is the most that a kernel <em>could</em> reach, not its speed:
filled if the caches catch every reuse, hollow if they catch none between blocks.</p><div class="scroll">${plot}</div>
<p class="legend">${kernels.map(({ name }, i) => html`<a href="#kernel-${i + 1}"><b>${i + 1}</b> ${name}</a>`)}</p></section>`;
  const remarks = [describeCall(report) ?? [], notes, kernels.length === 0 ? "Nothing was launched." : []].flat();
  return pageOf(
    subject,
    html`<p>For ${target} (${gpu.name}). <strong>${DISCLAIMER}</strong></p>${remarks.map((it) => html`<p>${it}</p>`)}`,
    html`${roofline}\n${kernels.map((kernel, i) => kernelMarkup(kernel, i + 1, gpu))}`,
  );
}
