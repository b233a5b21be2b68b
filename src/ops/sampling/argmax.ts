import {
  firstLanes,
  type HostTarget,
  type HostVector,
  HostWords,
  hostKernel,
  lanesOf,
  reduceLanes,
  scratch,
  sweep,
  unravel as unravelOnHost,
  VectorVariable,
} from "../../compiler/host/index.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { MAX_INT32 } from "../../core/check.js";
import { memoize } from "../../core/collections.js";
import { precisionOf } from "../../core/dtypes.js";
import { maximum } from "../../core/functions.js";
import { ceilDiv } from "../../core/integers.js";
import { dot } from "../../engines/axes.js";
import { itemAndRank, offsetOf } from "../../engines/gpu.js";
import { forEachItem, launchItems, lineAt, narrowTarget } from "../../engines/host.js";
import { describeRows, RowReader, type Rows, type RowsSpec, rowsParams, threadsFor } from "../../engines/row-reader.js";
import { firstOfBest, type TeamReduction } from "../../engines/top-k.js";
import { block, elementType, kernel, output, u32, unravel, warp } from "../../kernel.js";
import { type Algorithm, defineAlgorithm, solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";

const MIN_THREADS = 128;
const MAX_THREADS = 1024;

/** Each row gets `team` threads: part of a warp, or a whole block. */
const argmaxKernel = memoize((spec: RowsSpec, width: number, team: number) => {
  const threads = team > WARP_SIZE ? team : MIN_THREADS;
  const real = elementType(precisionOf(spec.dtype));
  return kernel({ name: "argmax", threads, params: { ...rowsParams(spec), result: output(u32) } }, (p) => {
    const [row, lane] = itemAndRank(team, threads);
    const reduceTeam: TeamReduction = (value, combine) =>
      team > WARP_SIZE ? block.reduce(value, combine) : warp.reduce(value, combine, team);
    // Threads past the last row stay, with nothing to read, since the reductions need whole warps.
    const inside = row.lt(p.items);
    const coordinates = unravel(row, p.sizes);
    const reader = new RowReader(p.x.at(offsetOf(coordinates, p.strides)), spec.isContiguous ? 1 : p.step, real, width);
    const { index } = firstOfBest(reader, { lane, team, length: inside.select(p.length, 0) }, reduceTeam);
    p.result.store(offsetOf(coordinates, p.otherStrides[0]), index, { mask: inside.and(lane.eq(0)) });
  });
});

const gpuArgmax: Algorithm<Rows> = defineAlgorithm("sampling/argmax", "gpu", {
  name: "argmax",
  plan(rows, planner) {
    const { spec, args, width } = describeRows(rows);
    // Where neighbouring rows lie side by side, one thread for each row coalesces best.
    const isAcross = args.strides.at(-1) === 1 && args.items >= MIN_THREADS;
    const team = isAcross ? 1 : threadsFor(args.length / width, 1, MAX_THREADS);
    const perBlock = team > WARP_SIZE ? 1 : MIN_THREADS / team;
    planner.launch(argmaxKernel(spec, width, team), ceilDiv(args.items, perBlock), { ...args, result: rows.others[0] });
  },
});

const hostArgmaxKernel = memoize((spec: RowsSpec, target: HostTarget) => {
  const params = { ...rowsParams(spec), result: output(u32), perChunk: u32 };
  const precision = precisionOf(spec.dtype);
  const lanes = lanesOf(target, precision);
  return hostKernel({ name: "argmax", target, precision, params }, (p, chunk) => {
    forEachItem(chunk, p, (row) => {
      const coordinates = unravelOnHost(row, p.sizes);
      const line = lineAt(p.x.at(dot(coordinates, p.strides)), spec.isContiguous ? "contiguous" : "strided", p.step);
      // Each lane keeps its largest element, and the index where it first met that. Indices are integer lanes.
      const best = new VectorVariable(-Infinity);
      const at = new VectorVariable(0);
      const indices = new VectorVariable(HostWords.of((lane) => lane).vector);
      sweep(p.length, (index, count) => {
        const value = count ? firstLanes(count).select(line.load(index, count), -Infinity) : line.load(index);
        const next = maximum<HostVector>(best, value);
        at.set(next.eq(best).select(at, best.eq(best).select(indices, at)));
        best.set(next);
        indices.set(new HostWords(indices).add(lanes).vector);
      });
      const rowMax = reduceLanes(best, maximum);
      const candidates = best.eq(best).select(best.eq(rowMax).select(at, HostWords.of(MAX_INT32).vector), at);
      const first = scratch(precision, lanes);
      first.store(reduceLanes(candidates, (a, b) => new HostWords(a).min(new HostWords(b)).vector));
      p.result.at(dot(coordinates, p.otherStrides[0])).storeInt(first.loadInt());
    });
  });
});

const hostArgmax: Algorithm<Rows> = defineAlgorithm("sampling/host-argmax", "cpu", {
  name: "host-argmax",
  plan(rows, planner) {
    const { spec, args } = describeRows(rows);
    const chosen = hostArgmaxKernel(spec, narrowTarget(planner.hardware));
    launchItems(planner, chosen, args.length, { ...args, result: rows.others[0] });
  },
});

/** `rows.others` holds one tensor, which takes the indices. */
export function planArgmax(planner: Planner, rows: Rows): void {
  if (rows.x.count > 0) solve([gpuArgmax, hostArgmax], rows, planner);
}
