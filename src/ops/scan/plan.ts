import { COPY, planMap } from "../../engines/map/index.js";
import type { FlagArguments } from "../../engines/range-check.js";
import { type Accumulator, planReduce, SUM, TOTAL } from "../../engines/reduce/index.js";
import { splitIntoRows } from "../../engines/split.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { gpuScan } from "./gpu.js";
import { hostScan } from "./host.js";

/** A row is cut into segments if it is long enough for rounding errors to pile up, or if rows are too few to share out. */
const LONG_SEGMENT = 4096;
const SHORT_SEGMENT = 512;
const ENOUGH_ROWS = { gpu: 4096, host: 8 } as const;
/** Where neighbouring rows are adjacent in memory, each gets a thread and not a warp, so a GPU needs many more rows. */
const ACROSS = { enoughRows: 65536, segment: 128 } as const;

function segmentOf({ hardware }: Planner, { shape, strides, rank, count }: View): number {
  const rows = count / shape[rank - 1];
  const liesAcross = shape.some((size, axis) => size > 1 && strides[axis] < strides[rank - 1]);
  if (!hardware.host && liesAcross && rows < ACROSS.enoughRows) return ACROSS.segment;
  return rows < ENOUGH_ROWS[hardware.host ? "host" : "gpu"] ? SHORT_SEGMENT : LONG_SEGMENT;
}

/** Each scan runs along the last axis. Its views are the output, the input, and optionally each row's starting value. */
function planScans(planner: Planner, accumulator: Accumulator, scans: readonly View[][], overflow?: string): void {
  const parts = scans.flatMap((views) => (views[0].count > 0 ? splitIntoRows(views, views[0].rank - 1) : []));
  const planAll = (dtype: Accumulator, flag?: FlagArguments): void => {
    for (const part of parts) solve([gpuScan, hostScan], { ...part, accumulator: dtype, flag }, planner);
  };
  if (overflow) {
    const flag = planner.flag(() => overflow);
    planner.checking(() => planAll(accumulator, flag));
    // The CPU must refuse before it writes, so there the check is a pass of its own. The sums then need only 32 bits.
    if (planner.hardware.host) planAll("i32");
  } else planAll(accumulator);
}

/**
 * The running sums along the last axis. `output` may be `x`. With `overflow`, the accumulator must be i64, and a sum that
 * does not fit `output` is refused with that message.
 */
export function planCumsum(planner: Planner, output: View, x: View, accumulator: Accumulator, overflow?: string): void {
  const last = x.rank - 1;
  const length = x.shape[x.rank - 1];
  const segment = segmentOf(planner, output);
  if (x.count === 0 || length <= 2 * segment) {
    planScans(planner, accumulator, [[output, x]], overflow);
    return;
  }
  const segments = Math.floor(length / segment);
  const cut = (view: View): View =>
    view.restride(
      [...x.shape.slice(0, last), segments, segment],
      view.strides.toSpliced(last, 0, segment * view.strides[last]),
    );
  // What comes before each segment, and before the rest of the row.
  const before = planner.scratch({ shape: x.shape.with(last, segments + 1), dtype: accumulator });
  const totals = before.slice(last, 1, segments + 1);
  planMap(planner, COPY, before.slice(last, 0, 1), [0]);
  const formula = accumulator === "f32" || accumulator === "f64" ? TOTAL : SUM;
  planReduce(planner, formula, { outputs: [totals.unsqueeze(last + 1)], inputs: [cut(x)], accumulator });
  planCumsum(planner, totals, totals, accumulator);
  const whole = [cut(output), cut(x), before.slice(last, 0, segments).unsqueeze(last + 1)];
  const rest = [output, x].map((view) => view.slice(last, segments * segment, length));
  planScans(planner, accumulator, [whole, [...rest, before.slice(last, segments, segments + 1)]], overflow);
}
