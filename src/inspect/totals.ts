// The figures that follow from the counters.

import type { Gpu, Pipe } from "../compiler/ptx/gpus.js";
import { remember } from "../core/collections.js";
import type { Counters, OperandTraffic, Traffic } from "./report.js";

/** An operand under this size stays in the caches, so it is moved once however often it is read. */
const CACHED_BYTES = 2 ** 20;

export const sumOf = <T>(items: readonly T[], term: (item: T) => number | undefined): number =>
  items.reduce((sum, item) => sum + (term(item) ?? 0), 0);

export interface Totals {
  /** Each byte that is read, and each that is written, once. */
  readonly fewestBytes: number;
  readonly movedBytes: number;
  readonly pastL1Bytes: number;
  /** The share of the sectors' bytes that was asked for; undefined if none moved. */
  readonly sectorUse?: number;
}

function charged({ bytes }: OperandTraffic, traffic: Traffic, field: keyof Traffic): number {
  return bytes < CACHED_BYTES ? Math.min(traffic[field], Math.max(bytes, traffic.distinctBytes)) : traffic[field];
}

/** The totals of one launch, or of a call's several. A call's scratch memory does not count toward the fewest bytes. */
export function totalsOf(...launches: readonly Counters[]): Totals {
  const uses = launches.flatMap(({ operands }) =>
    operands.flatMap((operand) => (["read", "written"] as const).map((way) => ({ operand, way, ...operand[way] }))),
  );
  const needed = new Map<string, { bytes: number }>();
  for (const { operand, way, distinctBytes } of uses) {
    if (operand.scratch && launches.length > 1) continue;
    const sum = remember(needed, `${way} ${operand.name}`, () => ({ bytes: 0 }));
    sum.bytes = Math.min(sum.bytes + distinctBytes, operand.bytes);
  }
  const moved = sumOf(uses, (it) => it.movedBytes);
  return {
    fewestBytes: sumOf([...needed.values()], (it) => it.bytes),
    movedBytes: sumOf(uses, (it) => charged(it.operand, it, "movedBytes")),
    pastL1Bytes: sumOf(uses, (it) => charged(it.operand, it, "pastL1Bytes")),
    sectorUse: moved > 0 ? sumOf(uses, (it) => it.usedBytes) / moved : undefined,
  };
}

/** Where a kernel stands under a GPU's roof. These are limits from published peaks, and no measure of its speed. */
export interface Roofline {
  /** The unit that its arithmetic keeps busiest. */
  readonly pipe: Pipe;
  readonly flops: number;
  /** FLOP per byte, if the caches catch every reuse. */
  readonly intensity: number;
  /** FLOP per byte, if the caches catch no reuse between blocks. */
  readonly uncachedIntensity: number;
  readonly bound: "memory" | "arithmetic";
}

export function rooflineOf(counters: Counters, { flopsPerSecond, bytesPerSecond }: Gpu): Roofline | undefined {
  const { fewestBytes, pastL1Bytes } = totalsOf(counters);
  const pipes = Object.entries(counters.flops) as [Pipe, number][];
  const [busiest] = pipes.sort(([a, ofA], [b, ofB]) => ofB / flopsPerSecond[b] - ofA / flopsPerSecond[a]);
  if (!busiest || fewestBytes === 0) return undefined;
  const [pipe, flops] = busiest;
  const intensity = flops / fewestBytes;
  const bound = intensity * bytesPerSecond < flopsPerSecond[pipe] ? "memory" : "arithmetic";
  return { pipe, flops, intensity, uncachedIntensity: flops / pastL1Bytes, bound };
}
