// Cache blocking on the CPU. A block of B stays in L2 while strips of A, each in L1, pass over it.

import type { Hardware } from "../../../backends/backend.js";
import { type HostTarget, lanesOf } from "../../../compiler/host/index.js";
import { minBy } from "../../../core/collections.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, clamp, range, roundUp } from "../../../core/integers.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { CPU, hostOf, WAKE_CYCLES } from "../../host.js";
import { operandSpec } from "../operand.js";
import type { GemmProblem } from "../problem.js";

/** Upper bounds on a block, in elements. They size the kernels' scratch memory. */
export const MAX_BLOCK = { rows: 516, columns: 256, depth: 576 } as const;

interface Blocking {
  readonly blockRows: number;
  readonly blockColumns: number;
  readonly blockDepth: number;
  readonly seconds: number;
}

/** How many columns of B the register tile covers. B is packed in panels of this width. */
export function panelWidth(target: HostTarget, precision: Precision): number {
  return target.tile.vectors * lanesOf(target, precision);
}

/** Rough costs in cycles: per element packed or fetched, and per chunk handed out. */
const CYCLES = { packA: 0.3, fetchB: 0.25, packB: 0.6, chunk: 2000 } as const;

/** With fewer rows, finding the line for each k costs more than gathering the elements one by one. */
const MIN_PACKED_ROWS = 24;

/** Whether A's rows lie side by side in memory, so that it is best read across them, a whole block at once. */
export function packsRows({ a, m }: GemmProblem): boolean {
  const { major, outer } = operandSpec(a);
  return major === "mn" && outer.isContiguous && m >= MIN_PACKED_ROWS;
}

/** By how much a block is shallower and wider than the caches' sizes suggest. */
interface Stretch {
  readonly depthParts: number;
  readonly width: number;
}

const STRETCHES: readonly Stretch[] = [1, 2, 4].flatMap((depthParts) =>
  [1, 0.5, 2].map((width) => ({ depthParts, width })),
);

/** The ways to share the product among the threads. */
function blockingsFor(problem: GemmProblem, hardware: Hardware, { depthParts, width }: Stretch): Blocking[] {
  const { n, parts, partDepth: k, precision, b, groups } = problem;
  // Groups are blocked as half as many batches of twice their mean height, so that few need B packed twice.
  const batches = groups ? ceilDiv(Math.min(groups.count, problem.m), 2) : problem.batches;
  const m = groups ? ceilDiv(problem.m, batches) : problem.m;
  const { target, threads } = hostOf(hardware);
  const panel = panelWidth(target, precision);
  const lanes = lanesOf(target, precision);
  // Even parts, rather than a short last one.
  const evenly = (size: number, parts: number, multiple: number): number =>
    roundUp(ceilDiv(Math.max(size, 1), parts), multiple);
  const blockDepth = evenly(k, Math.max(ceilDiv(k, MAX_BLOCK.depth), 1) * depthParts, 16);
  const cached = (width * target.cacheBytes) / 2 / sizeOf(precision) / blockDepth;
  const widest = MAX_BLOCK.columns * Math.min(width, 1);
  const mostColumns = clamp(Math.floor(roundUp(cached, 64) / panel) * panel, panel, widest);
  // If K fits one block, no accumulators outlive their strip, so a block can be of any height.
  const mostRows = k > blockDepth || packsRows(problem) ? MAX_BLOCK.rows : m;

  const tries = range(threads === 1 ? 1 : 4 * threads);
  return tries.flatMap((moreDown) =>
    tries.slice(0, 32).map((moreAcross): Blocking => {
      const blockRows = evenly(m, ceilDiv(m, mostRows) + moreDown, target.tile.rows);
      const blockColumns = evenly(n, ceilDiv(n, mostColumns) + moreAcross, panel);
      const chunks = parts * batches * ceilDiv(m, blockRows) * ceilDiv(n, blockColumns);
      const perDepth =
        (blockRows * blockColumns) / (2 * lanes) +
        blockRows * CYCLES.packA +
        blockColumns * (b.isWeight ? CYCLES.fetchB : CYCLES.packB);
      // Threads never finish quite together, so a part of one more round is lost.
      const rounds = ceilDiv(chunks, threads) + (chunks > 1 && threads > 1 ? 0.1 : 0);
      const cycles = rounds * ((k + 16) * perDepth + CYCLES.chunk) + (chunks > 1 && threads > 1 ? WAKE_CYCLES : 0);
      return { blockRows, blockColumns, blockDepth, seconds: cycles / CPU.cyclesPerSecond };
    }),
  );
}

const cheapest = (blockings: readonly Blocking[]): Blocking => minBy(blockings, ({ seconds }) => seconds);
const sizesOf = ({ seconds: _, ...sizes }: Blocking): Omit<Blocking, "seconds"> => sizes;

export function blockingFor(problem: GemmProblem, hardware: Hardware): Blocking {
  return cheapest(blockingsFor(problem, hardware, STRETCHES[0]));
}

/** How many of the ways to share a product among threads are offered to the tuner. */
const SHARINGS = 8;

/** The cost model knows nothing of how a block's shape suits the caches, so other shapes are for the tuner only. */
export function pickBlocking(problem: GemmProblem, planner: Planner): Omit<Blocking, "seconds"> {
  const { hardware } = planner;
  return planner.prefer("host blocking", sizesOf(blockingFor(problem, hardware)), () => {
    const [usual, ...stretched] = STRETCHES.map((stretch) => blockingsFor(problem, hardware, stretch));
    return [...stretched.map(cheapest), ...usual.sort((a, b) => a.seconds - b.seconds).slice(0, SHARINGS)].map(sizesOf);
  });
}
