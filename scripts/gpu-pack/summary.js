// What the runner prints. The most important part comes last, since a host may keep only the end of the output.
import { remember } from "#internal/core";
import { formatComparisons, formatFigures } from "../../build/bench/report.js";
import { STATUSES } from "./results.js";

const LISTED_NAMES = 3;
const LISTED_REASONS = 8;

function remarksOn({ reason, step, algorithms, comparison }) {
  const { whyNotCaptured, unavailable = {} } = comparison?.peer ?? {};
  return [
    reason?.split("\n")[0],
    step && `at "${step}"`,
    step && algorithms && `by ${algorithms.join(", ")}`,
    whyNotCaptured && `the peer is not captured, so its time includes Python's: ${whyNotCaptured}`,
    ...Object.entries(unavailable).map(([variant, why]) => `the peer lacks ${variant}: ${why}`),
  ]
    .filter(Boolean)
    .join("; ");
}

export function formatItem(item) {
  const remarks = remarksOn(item);
  return `${item.status}: ${item.name} (${item.seconds} s)${remarks && `: ${remarks}`}`;
}

/** Its status and counts, and then the items that need a remark, with those that share one together. */
export function formatStage(name, { status, reason, items = [] }) {
  const counts = STATUSES.map((each) => [items.filter((it) => it.status === each).length, each]).filter(([n]) => n > 0);
  const groups = new Map();
  for (const item of items.toSorted((a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status)))
    if (remarksOn(item)) remember(groups, `${item.status} (${remarksOn(item)})`, () => []).push(item.name);
  const lines = [...groups].slice(0, LISTED_REASONS).map(([title, names]) => {
    const more = names.length > LISTED_NAMES ? `; and ${names.length - LISTED_NAMES} more` : "";
    return `  ${title}: ${names.slice(0, LISTED_NAMES).join("; ")}${more}`;
  });
  const detail = reason ?? (counts.map((count) => count.join(" ")).join(", ") || "nothing to run");
  return [`${name}: ${status} (${detail})`, ...lines].join("\n");
}

/** The latest timings of `stages` in the results, whichever command took them. */
export function formatTimings(results, stages, device) {
  const measured = results.finished(["figures"], device);
  const figures = results.finished(stages, device).flatMap((it) => it.figures ?? []);
  const comparisons = results.finished(stages, device).flatMap((it) => it.comparison ?? []);
  const ceilings = measured.find((it) => it.ceilings)?.ceilings;
  return [
    ...(figures.length > 0 ? [formatFigures(figures)] : []),
    // A suite's mean would hide that the headline has only one of its members.
    ...(comparisons.length > 0 ? [formatComparisons(comparisons, !stages.includes("bench"), ceilings)] : []),
  ];
}
