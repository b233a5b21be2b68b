// Running sums on the CPU.

import {
  firstLanes,
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  type HostTarget,
  HostVector,
  HostWords,
  hostKernel,
  type Lanes,
  lanesOf,
  loop,
  scratch,
  sweep,
  transpose,
  unravel,
  VectorVariable,
  when,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import { ceilDiv, product, roundUp } from "../../core/integers.js";
import { dot } from "../../engines/axes.js";
import { forEachItem, hostOf, laneTypeOf, launchItems, narrowTarget } from "../../engines/host.js";
import { refuseOnHost } from "../../engines/range-check.js";
import { range, u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { describe, paramsOf, rangeOf, type ScanProblem, type ScanSpec } from "./problem.js";

/** The most rows in an item that sweeps across them. Their sums stay in L1. */
const MAX_SPAN = 1024;

interface HostScanSpec extends ScanSpec {
  /** For each tensor, whether neighbouring rows are neighbours in memory. */
  readonly contiguous: readonly boolean[];
  /** Whether the output and the input are contiguous along a row. */
  readonly liesAlong: boolean;
  /** Whether an item has many vectors of rows, and not just one. */
  readonly sweeps: boolean;
}

/** `width` is the size of the last axis of the rows, and an item has `span` of them. */
const hostParams = (spec: ScanSpec) => ({ ...paramsOf(spec), width: u32, span: u32, perChunk: u32 });
type Params = HostParamsOf<ReturnType<typeof hostParams>>;

/** What becomes of the sums: a kernel either stores them, or checks that they fit. */
interface Sink {
  add(sum: HostVector, value: HostVector): HostVector;
  /** `valid` masks the lanes of a partial vector. */
  check?(sum: HostVector, valid?: HostVector): void;
}

/** Each lane walks one row, with its sum in a register. `count` marks a partial vector of rows. */
function walk(spec: HostScanSpec, lanes: number, p: Params, starts: HostPointer[], sink: Sink, count?: HostInt): void {
  const apart = p.strides.map(lastOf);
  const access = (i: number): Lanes => ({ count, stride: spec.contiguous[i] ? undefined : apart[i] });
  const valid = count && firstLanes(count);
  const sum = new VectorVariable(starts.at(2)?.load(access(2)) ?? 0);
  const advance = (value: HostVector): HostVector => {
    const next = sink.add(sum, value);
    sum.set(next);
    sink.check?.(next, valid);
    return next;
  };
  // Rows that lie along memory are transposed in registers, a square at a time.
  const pitches = starts.map(({ dtype }, i) => apart[i].mul(sizeOf(dtype)));
  const rowsAt = (i: number, column: HostInt): (() => HostPointer) => {
    const { dtype } = starts[i];
    let next = starts[i].at(column);
    return () => {
      const row = next;
      next = row.as("u8").at(pitches[i]).as(dtype);
      return row;
    };
  };
  const square = (column: HostInt): void => {
    const nextInput = rowsAt(1, column);
    const sums = transpose(range(lanes).map(() => nextInput().load())).map(advance);
    if (sink.check) return;
    const nextOutput = rowsAt(0, column);
    for (const vector of transpose(sums)) nextOutput().store(vector);
  };
  const from = spec.liesAlong && !count ? loop({ to: p.length.sub(lanes - 1), step: lanes }, square) : 0;
  loop({ from, to: p.length }, (column) => {
    const next = advance(starts[1].at(column.mul(p.steps[1])).load(access(1)));
    if (!sink.check) starts[0].at(column.mul(p.steps[0])).store(next, access(0));
  });
}

/** Where memory runs across the rows, walking down one vector of them would miss the cache at every step. */
function sweepAcross(spec: HostScanSpec, p: Params, starts: HostPointer[], sink: Sink, rows: HostInt): void {
  const sums = scratch(laneTypeOf(spec.accumulator).precision, MAX_SPAN);
  sweep(rows, (row, count) => sums.at(row).store(starts.at(2)?.at(row).load({ count }) ?? HostVector.of(0)));
  loop(p.length, (column) => {
    const [to, from] = p.steps.map((step, i) => starts[i].at(column.mul(step)));
    sweep(rows, (row, count) => {
      const sum = sums.at(row);
      const next = sink.add(sum.load(), from.at(row).load({ count }));
      sum.store(next);
      if (sink.check) sink.check(next, count && firstLanes(count));
      else to.at(row).store(next, { count });
    });
  });
}

const scanKernel = memoize((spec: HostScanSpec, target: HostTarget) => {
  const { precision, kind } = laneTypeOf(spec.accumulator);
  const lanes = lanesOf(target, precision);
  const { bias, bits } = rangeOf(spec);
  return hostKernel({ name: "cumsum", target, precision, params: hostParams(spec) }, (p, chunk) => {
    const { flag } = p;
    const seenBits = new VectorVariable(0);
    const check: Sink["check"] = (sum, valid) => {
      const biased = new HostWords(sum).add(bias).vector;
      seenBits.set(seenBits.bitwise("or", valid?.bitwise("and", biased) ?? biased));
    };
    const sink: Sink = {
      add: (sum, value) => (kind === "floats" ? sum.add(value) : sum.bitwise("addBits", value)),
      check: flag && check,
    };
    forEachItem(chunk, p, (item) => {
      const coordinates = unravel(item, p.sizes);
      const first = lastOf(coordinates).mul(p.span);
      const starts = [p.output, ...p.inputs].map((pointer, i) =>
        pointer.as(spec.dtypes[i], kind).at(dot(coordinates.with(-1, first), p.strides[i])),
      );
      const rows = p.width.sub(first).min(p.span);
      if (spec.sweeps) return sweepAcross(spec, p, starts, sink, rows);
      const walkRows = (count?: HostInt): void => walk(spec, lanes, p, starts, sink, count);
      when(rows.lt(lanes), () => walkRows(rows), walkRows);
    });
    if (flag) when(new HostWords(seenBits).shr(bits).ne(0).any(), () => refuseOnHost(flag, 0));
  });
});

export const hostScan: Algorithm<ScanProblem> = defineAlgorithm("scan/host-scan", "cpu", {
  name: "host-scan",
  plan(problem, planner) {
    // Eight lanes at most: sixteen rows that are a power of two apart would overflow a set of the cache.
    const { rows, along } = problem;
    const target = narrowTarget(planner.hardware);
    const { size: width, strides } = lastOf(rows);
    const lanes = lanesOf(target, laneTypeOf(problem.accumulator).precision);
    const contiguous = strides.map((stride) => stride === 1);
    const perThread = ceilDiv(product(rows.map(({ size }) => size)), hostOf(planner.hardware).threads);
    const sweeps = contiguous.every(Boolean) && Math.min(width, perThread) >= 4 * lanes;
    const span = sweeps ? Math.min(roundUp(perThread, 4 * lanes), MAX_SPAN) : lanes;
    const { spec, args } = describe(problem, ceilDiv(width, span));
    const liesAlong = args.steps.every((step) => step === 1);
    const chosen = scanKernel({ ...spec, contiguous, liesAlong, sweeps }, target);
    launchItems(planner, chosen, along.size * Math.min(width, span), { ...args, width, span });
  },
});
