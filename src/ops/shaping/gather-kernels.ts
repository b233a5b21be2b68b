import * as host from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { type DType, sizeOf } from "../../core/dtypes.js";
import { ceilDiv, product } from "../../core/integers.js";
import { coalesce, type JointAxis, jointAxes, layoutOf } from "../../core/shapes.js";
import { atLeastOneAxis, byFirstStride, dot, sizeParams, strideArguments, strideParams } from "../../engines/axes.js";
import { offsetOf } from "../../engines/gpu.js";
import { forEachItem, launchItems, narrowTarget } from "../../engines/host.js";
import { asI32 } from "../../engines/indices.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { FLAG_PARAMS, type FlagArguments, refuse } from "../../engines/range-check.js";
import { splitLarge } from "../../engines/split.js";
import { block, elementType, i64, input, kernel, output, range, thread, u32, unravel } from "../../kernel.js";
import { type Algorithm, defineAlgorithm, solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { spread } from "./places.js";

interface GatherProblem {
  /** The result, the indices, and the source as it would be read if every index were zero. */
  readonly views: readonly View[];
  readonly axes: readonly JointAxis[];
  /** The source's size and stride along the axis that is indexed. */
  readonly limit: number;
  readonly step: number;
  /** Without a flag, an index out of range gives zero. */
  readonly flag?: FlagArguments;
}

const THREADS = 256;
/** An element takes two dependent loads, so each thread has several elements in flight to hide the latency. */
const IN_FLIGHT = 4;
const HOST_SEGMENT = 4096;

function paramsOf(dtype: DType, axes: number) {
  return {
    output: output(elementType(dtype)),
    indices: input(u32),
    source: input(elementType(dtype)),
    strides: range(3).map(() => strideParams(axes)),
    sizes: sizeParams(axes),
    items: u32,
    limit: u32,
    step: i64,
  };
}

/** Items are numbered through the axes, with `lastSize` of them along the last. */
function argumentsOf({ views, axes, limit, step }: GatherProblem, lastSize: number) {
  const [output, indices, source] = views;
  const strides = range(3).map((i) => strideArguments(axes, i));
  const sizes = axes.map(({ size }) => size).with(-1, lastSize);
  return { output, indices, source, strides, sizes: sizes.slice(1), items: product(sizes), limit, step };
}

/** Whether each index names a run of elements that lie side by side, in the source as in the result. */
function copiesRuns({ axes }: GatherProblem): boolean {
  const [to, at, from] = lastOf(axes).strides;
  return to === 1 && at === 0 && from === 1;
}

const gpuKernel = memoize((dtype: DType, axes: number, width: number, hasFlag: boolean) => {
  const params = { ...paramsOf(dtype, axes), flag: hasFlag ? FLAG_PARAMS : undefined };
  return kernel({ name: "gather", threads: THREADS, params }, (p) => {
    const elements = range(IN_FLIGHT).map((i) => {
      const first = block.x.mul(IN_FLIGHT * THREADS).add(thread.x);
      const item = first.add(i * THREADS);
      const coordinates = unravel(item, p.sizes).map((it, axis) => (axis === axes - 1 ? it.mul(width) : it));
      const [to, at, from] = p.strides.map((strides) => offsetOf(coordinates, strides));
      const mask = item.lt(p.items);
      // Read as unsigned, a negative index is past the limit too.
      const index = p.indices.load(at, { mask });
      const value = p.source.load(from.add(index.to(i64).mul(p.step)), { width, mask: mask.and(index.lt(p.limit)) });
      return { to, mask, index, value };
    });
    for (const { to, mask, value } of elements) p.output.store(to, value, { mask });
    if (p.flag) for (const { mask, index } of elements) refuse(p.flag, mask.and(index.ge(p.limit)), index);
  });
});

const gpuGather: Algorithm<GatherProblem> = defineAlgorithm("gather/gather", "gpu", {
  name: "gather",
  plan(problem, planner) {
    const { views, axes, step, flag } = problem;
    const outer = axes.slice(0, -1);
    const length = lastOf(axes).size;
    const widths = [0, 2].map((i) => views[i].accessWidth([length, step, ...outer.map(({ strides }) => strides[i])]));
    const width = copiesRuns(problem) ? Math.min(...widths) : 1;
    const args = argumentsOf(problem, length / width);
    const chosen = gpuKernel(args.output.dtype, axes.length, width, flag !== undefined);
    planner.launch(chosen, ceilDiv(args.items, IN_FLIGHT * THREADS), { ...args, flag });
  },
});

const hostKernel = memoize((dtype: DType, axes: number, inRuns: boolean, target: host.HostTarget) => {
  const params = { ...paramsOf(dtype, axes), length: u32, perChunk: u32 };
  return host.hostKernel({ name: "gather", target, precision: "f32", params }, (p, chunk) => {
    const zeros = host.scratch("f32", host.lanesOf(target, "f32"));
    zeros.store(host.HostVector.of(0));
    forEachItem(chunk, p, (item) => {
      const coordinates = host.unravel(item, p.sizes);
      const first = coordinates[axes - 1].mul(HOST_SEGMENT);
      const starts = [p.output, p.indices, p.source].map((pointer, i) =>
        pointer.at(dot(coordinates.with(-1, first), p.strides[i])),
      );
      const length = p.length.sub(first).min(HOST_SEGMENT);
      const pick = (index: host.HostInt, copy: (offset: host.HostInt) => void, clear: () => void): void =>
        host.when(index.max(0).min(p.limit.sub(1)).eq(index), () => copy(index.mul(p.step)), clear);
      // Vectors of f32 move any bytes unchanged. What is left of a run goes an element at a time.
      const perVector = target.vectorBytes / sizeOf(dtype);
      const whole = inRuns ? length.div(perVector).mul(perVector) : 0;
      const fill = (source: (column: host.HostInt) => host.HostPointer): void =>
        void host.loop({ to: whole, step: perVector }, (column) =>
          starts[0].at(column).as("f32").store(source(column).as("f32").load()),
        );
      if (inRuns)
        pick(
          starts[1].loadInt(),
          (offset) => {
            const run = starts[2].at(offset);
            fill((column) => run.at(column));
          },
          () => fill(() => zeros),
        );
      host.loop({ from: whole, to: length }, (column) => {
        const [to, at, from] = starts.map((start, i) => start.at(column.mul(p.strides[i][axes - 1])));
        pick(
          at.loadInt(),
          (offset) => to.copyFrom(from.at(offset)),
          () => to.copyFrom(zeros),
        );
      });
    });
  });
});

const hostGather: Algorithm<GatherProblem> = defineAlgorithm("gather/host-gather", "cpu", {
  name: "host-gather",
  plan(problem, planner) {
    const { axes } = problem;
    const length = lastOf(axes).size;
    const args = argumentsOf(problem, ceilDiv(length, HOST_SEGMENT));
    const chosen = hostKernel(args.output.dtype, axes.length, copiesRuns(problem), narrowTarget(planner.hardware));
    launchItems(planner, chosen, 4 * Math.min(length, HOST_SEGMENT), { ...args, length });
  },
});

export function planGather(
  planner: Planner,
  { result, x, indices, along }: { result: View; x: View; indices: View; along: number },
  flag?: FlagArguments,
): void {
  const { shape } = result;
  const { dtype } = x;
  if (result.count === 0) return;
  const picked = result.dtype === dtype ? result : planner.scratch({ shape, dtype, layout: layoutOf(result) });
  const whole = [picked, spread(x, asI32(planner, indices), along), x.restride(shape, x.strides.with(along, 0))];
  for (const views of splitLarge(whole, range(x.rank))) {
    const axes = atLeastOneAxis(coalesce(jointAxes(views[0].shape, views).sort(byFirstStride)), views.length);
    solve([gpuGather, hostGather], { views, axes, limit: x.shape[along], step: x.strides[along], flag }, planner);
  }
  if (picked !== result) planMap(planner, COPY, result, [picked]);
}
