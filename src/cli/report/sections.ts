// The wording and the tables that the text and the page share.

import type { Gpu } from "../../compiler/ptx/gpus.js";
import { formatBytes, product } from "../../core/integers.js";
import { count, percent, placeName } from "../../inspect/format.js";
import type { Counters, KernelReport, LineCounters, Listing, Report, Traffic } from "../../inspect/report.js";
import { rooflineOf, sumOf, type Totals, totalsOf } from "../../inspect/totals.js";

export const DISCLAIMER = "Nothing here was measured on a GPU.";

export interface Fact {
  readonly label: string;
  readonly value: string;
  readonly detail: string;
}

export interface Table {
  readonly title: string;
  /** A heading that starts with ">" heads a column of numbers. */
  readonly headings: readonly string[];
  readonly rows: readonly { readonly cells: readonly string[]; readonly flagged: boolean }[];
}

export const plural = (n: number, noun: string, nouns = `${noun}s`): string => `${count(n)} ${n === 1 ? noun : nouns}`;
const ratio = (a: number, b: number): string => `${(a / b).toFixed(2)}×`;
const extent = (sizes: readonly number[]): string => sizes.join("×").replace(/(×1)+$/, "");

export function describeLaunch({ algorithm, grid, block, counters }: KernelReport): string {
  const sample =
    counters && counters.blocksRun < counters.blocks ? `, counted from a sample of ${counters.blocksRun}` : "";
  return `${algorithm}: ${extent(grid)} block${product(grid) > 1 ? "s" : ""} of ${extent(block)} threads${sample}`;
}

function describeTraffic({ movedBytes, fewestBytes, pastL1Bytes }: Totals): string {
  const cached =
    pastL1Bytes < 0.99 * movedBytes ? `, or ${ratio(pastL1Bytes, fewestBytes)} past an ideal L1 cache` : "";
  return `${ratio(movedBytes, fewestBytes)} the fewest possible${cached}`;
}

/** The combined traffic of a call that launches several kernels. */
export function describeCall({ kernels }: Report): string | undefined {
  const counted = kernels.flatMap(({ counters }) => counters ?? []);
  const totals = totalsOf(...counted);
  if (kernels.length < 2 || counted.length < kernels.length || totals.fewestBytes === 0) return undefined;
  return `Together the ${kernels.length} kernels move ${formatBytes(totals.movedBytes)}: ${describeTraffic(totals)}.`;
}

function resourceFacts({ resources }: KernelReport): Fact[] {
  const { source, registers, spillBytes, stackBytes, sharedBytes, occupancy } = resources;
  const { blocks, warps, maxWarps, limitedBy } = occupancy;
  const [about, estimated] = source === "estimate" ? ["~", " (estimate)"] : ["", ""];
  const stack = stackBytes > 0 ? `, a stack frame of ${formatBytes(stackBytes)}` : "";
  const spills = source === "estimate" ? "spills unknown" : spillBytes ? `${spillBytes} bytes spilled` : "no spills";
  return [
    { label: "Registers", value: about + registers, detail: `${spills}${stack}${estimated || " (ptxas)"}` },
    {
      label: "Occupancy",
      value: about + percent(warps / maxWarps),
      detail: `${plural(blocks, "block")} per multiprocessor, limited by ${limitedBy}${estimated}`,
    },
    { label: "Shared memory", value: formatBytes(sharedBytes), detail: "per block" },
  ];
}

function counterFacts(counters: Counters, gpu: Gpu): Fact[] {
  const { lines, activeLanes } = counters;
  const totals = totalsOf(counters);
  const roofline = rooflineOf(counters, gpu);
  const conflicts = (inLoops: boolean): number =>
    sumOf(lines, (it) => (it.inMainLoop || !inLoops ? it.bankConflicts : 0));
  const requests = sumOf(lines, ({ kind, requests }) => (kind.startsWith("shared") ? requests : 0));
  const requested = sumOf(lines, (it) => it.movedBytes);
  const splits = sumOf(lines, (it) => it.divergent);
  const facts: (Fact | false | undefined)[] = [
    totals.sectorUse !== undefined && {
      label: "Bytes moved",
      value: formatBytes(totals.movedBytes),
      detail:
        describeTraffic(totals) + (totals.movedBytes < 0.99 * requested ? "; an operand under 1 MiB counts once" : ""),
    },
    totals.sectorUse !== undefined && {
      label: "Sector use",
      value: percent(totals.sectorUse),
      detail: "of the 32-byte sectors moved",
    },
    requests > 0 && {
      label: "Bank conflicts",
      value: count(conflicts(false)),
      detail: `in ${plural(requests, "request")}${conflicts(false) > 0 ? `; ${count(conflicts(true))} in main loops` : ""}`,
    },
    { label: "Active lanes", value: percent(activeLanes), detail: `${count(splits)} divergent branches` },
    roofline && {
      label: "Intensity",
      value: `${count(roofline.intensity)} FLOP/B`,
      detail: `in ${roofline.pipe}, where ${roofline.bound} is the limit`,
    },
  ];
  return facts.filter((fact) => typeof fact === "object");
}

export function factsOf(kernel: KernelReport, gpu: Gpu): Fact[] {
  return [...resourceFacts(kernel), ...(kernel.counters ? counterFacts(kernel.counters, gpu) : [])];
}

export function listingsOf({ ptx, counters, machineCode }: KernelReport): (Listing & { readonly title: string })[] {
  const listings = {
    "PTX as written": ptx,
    "PTX as run, by warp": counters?.executed,
    "Machine code": machineCode,
    "Its main loop": machineCode?.mainLoop,
  };
  return Object.entries(listings).flatMap(([title, listing]) => (listing ? [{ ...listing, title }] : []));
}

/** The most frequent kinds, with their shares, and then the rest as one. */
export function leading({ instructions, mix }: Listing, most: number): (readonly [string, number])[] {
  const shares = Object.entries(mix).map(([kind, n]) => [kind, n / instructions] as const);
  if (shares.length <= most + 1) return shares;
  return [...shares.slice(0, most), ["other", sumOf(shares.slice(most), ([, share]) => share)]];
}

function lineRow(line: LineCounters): Table["rows"][number] {
  const { kind, requests, width, usedBytes = 0, movedBytes, bankConflicts, divergent, code } = line;
  return {
    cells: [
      placeName(line),
      line.inMainLoop ? `${kind} ↻` : kind,
      count(requests),
      width ? `${width} B` : "",
      movedBytes ? formatBytes(movedBytes) : "",
      movedBytes ? percent(usedBytes / movedBytes) : "",
      bankConflicts === undefined ? "" : count(bankConflicts),
      divergent ? percent(divergent / requests) : "",
      code,
    ],
    flagged: Boolean(bankConflicts) || usedBytes < 0.95 * (movedBytes ?? 0),
  };
}

export function withoutEmptyColumns({ title, headings, rows }: Table): Table {
  const isUsed = (_: string, column: number): boolean => rows.some(({ cells }) => cells[column] !== "");
  return {
    title,
    headings: headings.filter(isUsed),
    rows: rows.map((row) => ({ ...row, cells: row.cells.filter(isUsed) })),
  };
}

/** With more lines than `most`, it keeps the flagged ones and the busiest. */
export function tablesOf({ operands, lines }: Counters, most: number): Table[] {
  const moved = ({ movedBytes }: Traffic): string => (movedBytes > 0 ? formatBytes(movedBytes) : "");
  const operandRows = operands.map(({ name, bytes, read, written }) => {
    const use = (read.usedBytes + written.usedBytes) / (read.movedBytes + written.movedBytes);
    return { cells: [name, formatBytes(bytes), moved(read), moved(written), percent(use)], flagged: use < 0.95 };
  });
  const kept = lines
    .map((line, index) => ({ ...lineRow(line), index, requests: line.requests }))
    .sort((a, b) => Number(b.flagged) - Number(a.flagged) || b.requests - a.requests)
    .slice(0, most)
    .sort((a, b) => a.index - b.index);
  return [
    { title: "By operand", headings: ["Operand", ">Size", ">Read", ">Written", ">Sector use"], rows: operandRows },
    {
      title: kept.length < lines.length ? `By line (${kept.length} of ${lines.length}; --json has all)` : "By line",
      headings: [
        "Line",
        "Kind (↻ main loop)",
        ">Requests",
        ">Width",
        ">Moved",
        ">Sector use",
        ">Conflicts",
        ">Divergent",
        "Code",
      ],
      rows: kept,
    },
  ]
    .filter(({ rows }) => rows.length > 0)
    .map(withoutEmptyColumns);
}
