// Running sums on the CPU.

import {
  firstLanes,
  type HostInt,
  type HostPointer,
  type HostTarget,
  type HostVector,
  HostWords,
  hostKernel,
  type Lanes,
  lanesOf,
  loop,
  transpose,
  unravel,
  VectorVariable,
  when,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { ceilDiv } from "../../core/integers.js";
import { dot } from "../../engines/axes.js";
import { forEachItem, hostStreamingCost, laneTypeOf, narrowTarget, share } from "../../engines/host.js";
import { refuseOnHost } from "../../engines/range-check.js";
import { bytesOf } from "../../engines/views.js";
import { range, u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { argumentsOf, paramsOf, rangeOf, type ScanProblem, type ScanSpec, specOf } from "./problem.js";

/** Each lane takes a row. `contiguous` says, for each tensor, whether neighbouring rows are neighbours in memory. */
const scanKernel = memoize((spec: ScanSpec, contiguous: readonly boolean[], liesAlong: boolean, target: HostTarget) => {
  const { precision, kind } = laneTypeOf(spec.accumulator);
  const { bias, bits } = rangeOf(spec);
  const lanes = lanesOf(target, precision);
  const params = { ...paramsOf(spec), width: u32, perChunk: u32 };
  return hostKernel({ name: "cumsum", target, precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (item) => {
      const coordinates = unravel(item, p.sizes);
      const first = coordinates[spec.axes - 1].mul(lanes);
      const starts = [p.output, ...p.inputs].map((pointer, i) =>
        pointer.as(spec.dtypes[i], kind).at(dot(coordinates.with(-1, first), p.strides[i])),
      );
      const apart = p.strides.map((strides) => strides[spec.axes - 1]);
      const walk = (count?: HostInt): void => {
        const access = (i: number): Lanes => ({ count, stride: contiguous[i] ? undefined : apart[i] });
        const sum = new VectorVariable(starts.at(2)?.load(access(2)) ?? 0);
        const seenBits = p.flag && new VectorVariable(0);
        const advance = (value: HostVector): HostVector => {
          const next = kind === "floats" ? sum.add(value) : sum.bitwise("addBits", value);
          sum.set(next);
          seenBits?.set(new HostWords(next).add(bias).vector.bitwise("or", seenBits));
          return next;
        };
        // Rows that lie along memory are transposed in registers, a square at a time.
        const square = (column: HostInt): void => {
          const at = (i: number, row: number): HostPointer => starts[i].at(column.add(apart[i].mul(row)));
          const sums = transpose(range(lanes).map((row) => at(1, row).load())).map(advance);
          if (p.flag) return;
          for (const [row, vector] of transpose(sums).entries()) at(0, row).store(vector);
        };
        const from = liesAlong && !count ? loop({ to: p.length.sub(lanes - 1), step: lanes }, square) : 0;
        loop({ from, to: p.length }, (column) => {
          const next = advance(starts[1].at(column.mul(p.steps[1])).load(access(1)));
          if (!p.flag) starts[0].at(column.mul(p.steps[0])).store(next, access(0));
        });
        const { flag } = p;
        if (!flag || !seenBits) return;
        const overflows = new HostWords(seenBits).shr(bits).ne(0).vector;
        when((count ? overflows.bitwise("and", firstLanes(count)) : overflows).any(), () => refuseOnHost(flag, 0));
      };
      const left = p.width.sub(first);
      when(left.lt(lanes), () => walk(left), walk);
    }),
  );
});

export const hostScan: Algorithm<ScanProblem> = defineAlgorithm("scan/host-scan", "cpu", {
  name: "host-scan",
  obstacle: () => undefined,
  cost: ({ views }, hardware) => hostStreamingCost(hardware, bytesOf(views)),
  plan(problem, planner) {
    // Each lane walks a row of its own, and sixteen rows that are a power of two apart overflow a set of the cache.
    const { rows, along } = problem;
    const target = narrowTarget(planner.hardware);
    const { size: width, strides } = lastOf(rows);
    const lanes = lanesOf(target, laneTypeOf(problem.accumulator).precision);
    const args = argumentsOf(problem, [...rows.slice(0, -1), { size: ceilDiv(width, lanes) }]);
    const { chunks, perChunk } = share(planner.hardware, args.items, along.size * lanes);
    const liesAlong = args.steps.every((step) => step === 1);
    const chosen = scanKernel(
      specOf(problem),
      strides.map((stride) => stride === 1),
      liesAlong,
      target,
    );
    planner.launchHost(chosen, chunks, { ...args, width, perChunk });
  },
});
