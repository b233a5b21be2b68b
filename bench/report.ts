import type { DeviceInfo } from "warpsmith";
import { formatRate, formatTable, formatTime } from "#internal/core";
import type { Ceilings } from "./ceilings.js";
import type { Comparison } from "./compare.js";
import type { Timing } from "./measure.js";

/** The workloads of one device, at one thread count. */
export interface Section {
  readonly device: DeviceInfo;
  readonly ceilings: Ceilings;
  /** Versions, by name. */
  readonly peers: Record<string, string>;
  readonly comparisons: Comparison[];
}

/** A measurement that is not a timed workload. */
export interface Figure {
  readonly name: string;
  readonly unit: string;
  readonly value: number;
  readonly peer?: number;
  readonly goal: string;
}

const percent = (share: number): string => `${Math.round(100 * share)}%`;
const timeCell = ({ milliseconds, spread }: Timing): string =>
  `${formatTime(milliseconds)} ±${percent(spread / 2).padStart(3)}`;
const geometricMean = (values: readonly number[]): number =>
  Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

/** A workload, or the geometric mean of a suite's. */
export interface Summary {
  readonly name: string;
  readonly goal?: number;
  readonly members: readonly Comparison[];
  readonly ours: Timing;
  /** Operations or bytes a second. */
  readonly rate: number;
  readonly peer?: Timing & { readonly name: string };
  readonly ratio?: number;
}

function summarise(name: string, members: readonly Comparison[], goal?: number): Summary {
  const mean = (of: (member: Comparison) => number): number => geometricMean(members.map(of));
  const timing = (of: (member: Comparison) => Timing): Timing => ({
    milliseconds: mean((it) => of(it).milliseconds),
    spread: mean((it) => of(it).spread),
  });
  const rate = mean((it) => (1000 * ("flops" in it.work ? it.work.flops : it.work.bytes)) / it.ours.milliseconds);
  const ours = timing((it) => it.ours);
  // A mean of the peer's times over fewer members than ours would give a false ratio.
  const first = members.every((it) => it.peer) ? members[0].peer : undefined;
  const peer = first && { ...timing((it) => it.peer as Timing), name: first.name };
  return { name, goal, members, ours, rate, peer, ratio: peer && peer.milliseconds / ours.milliseconds };
}

export function summariseSection({ comparisons }: Pick<Section, "comparisons">): Summary[] {
  return [...new Set(comparisons.map(({ suite, name }) => suite ?? name))].map((title) => {
    const members = comparisons.filter(({ suite, name }) => (suite ?? name) === title);
    const [{ suite, goal }] = members;
    return summarise(suite ? `${suite} (mean of ${members.length})` : title, members, goal);
  });
}

function row({ name, goal, members, ours, rate, peer, ratio = 0 }: Summary, ceilings?: Ceilings): string[] {
  const [unit, ceiling] = "flops" in members[0].work ? ["FLOP", ceilings?.flops] : ["B", ceilings?.bytes];
  const common = [name, timeCell(ours), formatRate(rate, unit), ceiling ? percent(rate / ceiling) : ""];
  if (!peer) return [...common, "none, so unchecked", "", "", ""];
  const verdict = goal === undefined ? "" : `${goal}× ${ratio >= goal ? "reached" : "missed"}`;
  const caveat = members.some((it) => it.peer?.whyNotCaptured) ? ", not captured" : "";
  return [...common, peer.name + caveat, timeCell(peer), `${ratio.toFixed(2)}×`, verdict];
}

export function formatComparisons(comparisons: Comparison[], everyMember: boolean, ceilings?: Ceilings): string {
  const rows = summariseSection({ comparisons }).flatMap((summary) => {
    const details = everyMember ? summary.members.filter(({ suite }) => suite) : [];
    return [summary, ...details.map((member) => summarise(`  ${member.name}`, [member]))].map((it) =>
      row(it, ceilings),
    );
  });
  return formatTable(["Workload", ">Warpsmith", ">Speed", ">Of ceiling", "Peer", ">Its time", ">Ratio", "Goal"], rows);
}

export function formatSection({ device, ceilings, peers, comparisons }: Section, everyMember: boolean): string {
  const setting = device.kind === "cpu" ? `${device.threads} thread(s), ${device.emitter}` : device.target;
  const versions = Object.entries(peers).map((peer) => peer.join(" "));
  return [
    `${device.kind}: ${device.name}, ${setting}. Peers: ${versions.join(", ") || "none installed (see docs/performance.md)"}`,
    `Ceilings: ${formatRate(ceilings.flops, "FLOP")}, and ${formatRate(ceilings.bytes, "B")} copying past the caches\n`,
    formatComparisons(comparisons, everyMember, ceilings),
  ].join("\n");
}

export const formatValue = (value: number | undefined): string =>
  value?.toFixed(value < 2 ? 2 : value < 20 ? 1 : 0) ?? "";

export function formatFigures(figures: readonly Figure[]): string {
  return formatTable(
    ["Figure", ">Warpsmith", ">Peer", "Unit", "Goal"],
    figures.map(({ name, unit, value, peer, goal }) => [name, formatValue(value), formatValue(peer), unit, goal]),
  );
}
