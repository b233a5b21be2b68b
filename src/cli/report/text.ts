import { GPUS, type Gpu } from "../../compiler/ptx/gpus.js";
import { printable } from "../../core/errors.js";
import { formatTable } from "../../core/table.js";
import { clip, count, percent, placeName } from "../../inspect/format.js";
import type { KernelReport, Report, Warning } from "../../inspect/report.js";
import { DISCLAIMER, describeCall, describeLaunch, factsOf, leading, listingsOf, tablesOf } from "./sections.js";

const MAX_LINES = 24;
const MAX_CODE = 48;

export const indent = (text: string): string => text.replace(/^(?=.)/gm, "  ");
export const oneLine = (text: string): string => printable(text).replace(/\n/g, "\\n");
export const row = (label: string, value: string, detail: string): string =>
  `${label.padEnd(20)}${value.padStart(12)}  ${detail}`;

function warningText({ rule, message, at }: Warning): string {
  const place = at ? `\n  at ${oneLine(placeName(at))}: ${oneLine(at.code)}` : "";
  return `warning [${rule}] ${message}${place}`;
}

function kernelText(kernel: KernelReport, gpu: Gpu): string {
  const { name, counters, whyNotCounted, warnings } = kernel;
  const listings = listingsOf(kernel).map((listing) => {
    const shares = leading(listing, 5).map(([kind, share]) => `${percent(share)} ${kind}`);
    return row(listing.title, count(listing.instructions), shares.join(", "));
  });
  const tables = (counters ? tablesOf(counters, MAX_LINES) : []).map(({ title, headings, rows }) => {
    const cells = rows.map((it) =>
      it.cells.map((cell, i) => oneLine(headings[i] === "Code" ? clip(cell, MAX_CODE) : cell)),
    );
    return formatTable(headings.with(0, title), cells);
  });
  const parts = [
    [...factsOf(kernel, gpu).map(({ label, value, detail }) => row(label, value, detail)), ...listings].join("\n"),
    ...(whyNotCounted ? [`No counters: ${whyNotCounted}`] : tables),
    warnings.map(warningText).join("\n") || "No warnings.",
  ];
  return `${name} (${describeLaunch(kernel)})\n\n${indent(parts.join("\n\n"))}`;
}

export function reportText(report: Report): string {
  const { subject, target, gpu, notes, kernels } = report;
  const head = [oneLine(subject), `For ${target} (${gpu}). ${DISCLAIMER}`, describeCall(report) ?? [], notes].flat();
  const body = kernels.map((kernel) => kernelText(kernel, GPUS[target]));
  return printable([head.join("\n"), ...(body.length > 0 ? body : ["Nothing was launched."])].join("\n\n"));
}
