// The wording and the tables that a model's text and page share. Steps are numbered from 1, across all segments.
import { remember } from "../../../core/collections.js";
import { formatBytes } from "../../../core/integers.js";
import { formatTime } from "../../../core/table.js";
import { clip, count, percent, plainName } from "../../../inspect/format.js";
import type { Execution, ModelReport, PortReport, SegmentReport, StepReport } from "../../../inspect/model/report.js";
import { sumOf } from "../../../inspect/totals.js";
import { DISCLAIMER, type Fact, plural, type Table, withoutEmptyColumns } from "../sections.js";

const MAX_BLOCKS = 5;

export interface Segment extends SegmentReport {
  readonly number: number;
  /** The number of its first step. */
  readonly start: number;
}

export interface Total {
  readonly operator: string;
  readonly steps: number;
  readonly milliseconds: number;
  readonly share: number;
}

export const verdictOf = ({ runs }: ModelReport): string => (runs ? "This model runs." : "This model cannot run.");

export function describeTiming({ timing }: Execution): string {
  if (timing.source === "estimate")
    return `Planned for ${timing.target} (${timing.gpu}). Times are estimates from cost models. ${DISCLAIMER}`;
  if (timing.kind === "emulator") return `Times are those of the emulator (${timing.device}). ${DISCLAIMER}`;
  return `Measured on ${timing.kind === "cpu" ? "the CPU" : "the GPU"} (${timing.device}), after a warm-up.`;
}

/** Formats the numbers of one report, and lays them out. */
export class Breakdown {
  readonly segments: readonly Segment[];
  readonly isEstimate: boolean;
  /** Each with its time in a whole run of the model. */
  private readonly steps: readonly (StepReport & { number: number; segment: Segment; spent: number })[];
  private readonly milliseconds: number;

  constructor(private readonly execution: Execution) {
    let next = 1;
    this.segments = execution.segments.map((segment, i) => {
      next += segment.steps.length;
      return { ...segment, number: i + 1, start: next - segment.steps.length };
    });
    this.steps = this.segments.flatMap((segment) =>
      segment.steps.map((it, i) => ({
        ...it,
        number: segment.start + i,
        segment,
        spent: segment.runs * it.milliseconds,
      })),
    );
    this.milliseconds = sumOf(this.steps, ({ spent }) => spent);
    this.isEstimate = execution.timing.source === "estimate";
  }

  time(milliseconds: number): string {
    return (this.isEstimate ? "~" : "") + formatTime(milliseconds);
  }

  facts(): Fact[] {
    const { timing } = this.execution;
    const launches = sumOf(this.steps, ({ launches, segment }) => launches * segment.runs);
    const segments = this.segments.length > 1 ? ` and ${plural(this.segments.length, "segment")}` : "";
    const sum = this.time(this.milliseconds);
    return [
      { label: "Launches", value: count(launches), detail: `in ${plural(this.steps.length, "step")}${segments}` },
      timing.source === "estimate"
        ? { label: "Estimated time", value: sum, detail: "the sum of the steps; not a measurement" }
        : { label: "Time", value: this.time(timing.runMilliseconds), detail: `a whole run; ${sum} step by step` },
    ];
  }

  memoryFacts({ weights }: ModelReport): Fact[] {
    const { foldedBytes, packedBytes } = this.execution;
    const facts = [
      { label: "Weights", value: formatBytes(weights.bytes), detail: "as the file holds them" },
      { label: "Folded constants", value: formatBytes(foldedBytes), detail: "computed once" },
      { label: "Packed weights", value: formatBytes(packedBytes), detail: "in the layouts that kernels read" },
    ];
    const [largest] = this.bySize();
    if (!largest) return [...facts, { label: "Arena", value: formatBytes(0), detail: "there are no temporaries" }];
    const blocks = this.segments.flatMap((it) => it.blocks);
    const temporaries = plural(blocks.length, "temporary", "temporaries");
    const { peak, start, steps, arenaBytes } = largest;
    return [
      ...facts,
      {
        label: "Arena",
        value: formatBytes(arenaBytes),
        detail: `for ${temporaries} of ${formatBytes(sumOf(blocks, ({ bytes }) => bytes))} in all`,
      },
      {
        label: "Alive at the peak",
        value: formatBytes(peak.bytes),
        detail: `at step ${start + peak.step} (${steps[peak.step].operator})`,
      },
    ];
  }

  /** The segments that have an arena, the largest first. */
  bySize(): Segment[] {
    return this.segments.filter((it) => it.arenaBytes > 0).sort((a, b) => b.arenaBytes - a.arenaBytes);
  }

  /** By operator, the slowest first. */
  totals(): Total[] {
    const groups = new Map<string, number[]>();
    for (const { operator, spent } of this.steps) remember(groups, operator, () => []).push(spent);
    return Array.from(groups, ([operator, times]) => {
      const milliseconds = sumOf(times, Number);
      return { operator, steps: times.length, milliseconds, share: this.shareOf(milliseconds) };
    }).sort((a, b) => b.milliseconds - a.milliseconds);
  }

  totalsTable(): Table {
    const rows = this.totals().map((it) => [
      it.operator,
      count(it.steps),
      this.time(it.milliseconds),
      percent(it.share),
    ]);
    return tableOf("By operator", ["Operator", ">Steps", this.timeHeading, ">Share"], rows);
  }

  /** With more steps than `most`, it keeps the slowest. `width` is the most characters in a cell. */
  stepsTable(most: number, width: number, hint: string): Table {
    const kept = this.steps
      .toSorted((a, b) => b.spent - a.spent)
      .slice(0, most)
      .sort((a, b) => a.number - b.number);
    const rows = kept.map(({ number, segment, operator, fused, result, algorithms, launches, spent, node }) => [
      `${number}`,
      this.segments.length > 1 ? `${segment.number}` : "",
      clip(fused.length > 0 ? `${operator} + ${fused.join(", ")}` : operator, width),
      clip(result, width),
      clip(algorithms.join(", "), width - 12) + (launches > 1 ? ` (${launches})` : ""),
      this.time(spent),
      `${(100 * this.shareOf(spent)).toFixed(1)}%`,
      node ? plainName(node.name.includes(node.operator) ? node.name : `${node.operator} ${node.name}`, width) : "",
    ]);
    return tableOf(
      kept.length < this.steps.length ? `The slowest ${kept.length} of ${this.steps.length} steps (${hint})` : "Steps",
      [">#", ">Segment", "Operator", "Result", "Algorithm (launches)", this.timeHeading, ">Share", "ONNX node"],
      rows,
    );
  }

  segmentsTable(most: number): Table {
    const all = this.segments.length > 1 || this.segments[0]?.runs > 1 ? this.segments : [];
    const rows = all.slice(0, most).map(({ number, start, steps, runs, arenaBytes }) => {
      const spent = runs * sumOf(steps, ({ milliseconds }) => milliseconds);
      const range = `${start}–${start + steps.length - 1}`;
      return [`${number}`, range, count(runs), formatBytes(arenaBytes), this.time(spent), percent(this.shareOf(spent))];
    });
    const title = all.length > most ? `The first ${most} of ${all.length} segments` : "Segments";
    return tableOf(title, [">Segment", ">Steps", ">Runs", ">Arena", this.timeHeading, ">Share"], rows);
  }

  blocksTable(): Table {
    const rows = this.segments
      .flatMap((segment) => segment.blocks.map((block) => ({ ...block, segment })))
      .sort((a, b) => b.bytes - a.bytes)
      .slice(0, MAX_BLOCKS)
      .map(({ holds, bytes, offset, firstStep, lastStep, segment: { start, steps } }) => [
        holds,
        formatBytes(bytes),
        formatBytes(offset),
        `${start + firstStep}–${start + lastStep}`,
        steps[firstStep]?.operator ?? "",
      ]);
    return tableOf("The largest blocks", ["Holds", ">Size", ">Offset", ">Alive in steps", "Made by"], rows);
  }

  private get timeHeading(): string {
    return this.isEstimate ? ">Estimate" : ">Time";
  }

  private shareOf(milliseconds: number): number {
    return milliseconds / (this.milliseconds || 1);
  }
}

function tableOf(title: string, headings: readonly string[], rows: readonly string[][]): Table {
  return withoutEmptyColumns({ title, headings, rows: rows.map((cells) => ({ cells, flagged: false })) });
}

export function fileFacts({ opsets, nodes, weights }: ModelReport): Fact[] {
  const versions = clip(opsets.map(({ domain, version }) => `${domain} ${version}`).join(", "), 200);
  return [
    {
      label: "ONNX nodes",
      value: count(nodes),
      detail: versions && `of the opset${opsets.length > 1 ? "s" : ""} ${versions}`,
    },
    {
      label: "Weights",
      value: formatBytes(weights.bytes),
      detail: `${plural(weights.elements, "element")} in ${plural(weights.tensors, "tensor")}`,
    },
  ];
}

export function portTables({ inputs, outputs }: ModelReport, most: number, width: number): Table[] {
  const tableFor = (title: string, ports: readonly PortReport[]): Table =>
    tableOf(
      ports.length > most ? `${title} (${most} of ${ports.length}; --json has all)` : title,
      ["Name", "Declared", "In this run", "Values"],
      ports
        .slice(0, most)
        .map(({ name, declared, actual = "", values = "" }) => [
          plainName(name, width),
          clip(declared, 2 * width),
          actual,
          values,
        ]),
    );
  return [tableFor("Inputs", inputs), tableFor("Outputs", outputs)];
}

export const hasRows = ({ rows }: Table): boolean => rows.length > 0;
