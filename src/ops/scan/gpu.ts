import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { lastOf, memoize } from "../../core/collections.js";
import { ceilDiv } from "../../core/integers.js";
import { narrow, widen } from "../../engines/cast.js";
import { offsetOf } from "../../engines/gpu.js";
import { refuse } from "../../engines/range-check.js";
import {
  block,
  elementType,
  exit,
  type Float,
  type I64,
  i64,
  kernel,
  loop,
  range,
  type Type,
  thread,
  unravel,
  Vec,
  variable,
  warp,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { describe, paramsOf, rangeOf, type ScanProblem, type ScanSpec } from "./problem.js";

const THREADS = 128;
/** A thread loads this many pieces before it stores any, to hide the memory's latency. */
const IN_FLIGHT = 4;

/** A warp takes a row that lies along memory, `width` elements to a lane. Otherwise each thread has its own. */
const scanKernel = memoize((spec: ScanSpec, team: number, width: number) =>
  kernel({ name: "cumsum", threads: THREADS, params: paramsOf(spec) }, (p) => {
    // Integers add as floats do, so one name for the type serves both.
    const type = elementType(spec.accumulator) as Type as Type<Float>;
    const row = block.x.mul(THREADS / team).add(thread.x.div(team));
    exit(row.ge(p.items));
    const starts = p.strides.map((strides) => offsetOf(unravel(row, p.sizes), strides));
    const carry = variable(p.inputs.at(1)?.load(starts[2]).to(type) ?? type.of(0));
    const { bias, bits } = rangeOf(spec);
    const seenBits = p.flag && variable(i64.of(0));
    loop({ to: p.length, step: IN_FLIGHT * team * width }, (first) => {
      const pieces = range(IN_FLIGHT).map((i) => {
        const piece = thread.x.rem(team).add(i * team);
        const column = first.add(piece.mul(width));
        const [to, from] = p.steps.map((step, tensor) => starts[tensor].add(column.to(i64).mul(width > 1 ? 1 : step)));
        const mask = column.lt(p.length);
        return { to, mask, values: widen(p.inputs[0].load(from, { width, mask }), spec.dtypes[1], type) };
      });
      for (const { to, mask, values } of pieces) {
        const own = [values.lanes[0]];
        for (const value of values.lanes.slice(1)) own.push(lastOf(own).add(value));
        const upTo = team === 1 ? own[0] : warp.scan(own[width - 1], (a, b) => a.add(b));
        const base = team === 1 ? carry.get() : carry.get().add(thread.lane.gt(0).select(warp.shuffleUp(upTo, 1), 0));
        const sums = Vec.of(own).add(base);
        p.output.store(to, narrow(sums, spec.dtypes[0]), { mask });
        seenBits?.update((seen) => sums.lanes.reduce((it: I64, sum) => it.or(sum.to(i64).add(bias)), seen));
        carry.update((sum) => sum.add(team === 1 ? upTo : warp.shuffle(upTo, WARP_SIZE - 1)));
      }
    });
    if (p.flag && seenBits) refuse(p.flag, seenBits.get().shr(bits).ne(0), i64.of(0));
  }),
);

export const gpuScan: Algorithm<ScanProblem> = defineAlgorithm("scan/scan", "gpu", {
  name: "scan",
  plan(problem, planner) {
    const { views, rows, along } = problem;
    const liesAlong =
      along.size >= WARP_SIZE / 2 && (lastOf(rows).size === 1 || along.strides[0] < lastOf(rows).strides[0]);
    const widths = range(2).map((i) =>
      liesAlong && along.strides[i] === 1
        ? views[i].accessWidth([along.size, ...rows.map(({ strides }) => strides[i])])
        : 1,
    );
    const team = liesAlong ? WARP_SIZE : 1;
    const { spec, args } = describe(problem, lastOf(rows).size);
    planner.launch(scanKernel(spec, team, Math.min(...widths)), ceilDiv(args.items, THREADS / team), args);
  },
});
