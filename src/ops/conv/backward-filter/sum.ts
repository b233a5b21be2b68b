// Adds dense partial sums, `[parts, ...shape]`, into an output of that shape with any strides.

import * as host from "../../../compiler/host/index.js";
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { lastOf, memoize } from "../../../core/collections.js";
import { precisionOf, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../../core/integers.js";
import { coalesce, jointAxes } from "../../../core/shapes.js";
import {
  atLeastOneAxis,
  dot,
  sizeArguments,
  sizeParams,
  spacingOf,
  strideArguments,
  strideParams,
} from "../../../engines/axes.js";
import { forEachRun } from "../../../engines/gemm/host/runs.js";
import { offsetOf, streamingCost } from "../../../engines/gpu.js";
import { forEachItem, hostOf, hostStreamingCost, launchItems, lineAt } from "../../../engines/host.js";
import { bytesOf } from "../../../engines/views.js";
import {
  block,
  divisor,
  elementType,
  i64,
  input,
  kernel,
  loop,
  loopWhile,
  output,
  range,
  thread,
  u32,
  unravel,
  Vec,
  variable,
  warp,
} from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";

interface SumProblem {
  readonly partials: View;
  readonly target: View;
}

type SumSpec = ReturnType<typeof describe>["spec"];

const THREADS = 128;
/** Threads that one multiprocessor should have, to hide the latency of memory. */
const RESIDENT_THREADS = 1024;
/** The number of elements in one item of the host kernel. */
const SEGMENT = 1024;

const sumParams = ({ precision, dtype, axes }: SumSpec) => ({
  partials: input(elementType(precision)),
  target: output(elementType(dtype)),
  sizes: sizeParams(axes),
  strides: strideParams(axes),
  parts: u32,
  count: u32,
});

function describe({ partials, target }: SumProblem) {
  const axes = atLeastOneAxis(coalesce(jointAxes(target.shape, [target])), 1, 1);
  const strides = strideArguments(axes, 0);
  const run = lastOf(axes).size;
  const spacing = spacingOf(strides[axes.length - 1]);
  return {
    spec: { precision: precisionOf(partials.dtype), dtype: target.dtype, axes: axes.length, spacing },
    args: { partials, target, sizes: sizeArguments(axes), strides, parts: partials.shape[0], count: target.count },
    run,
  };
}

/** A warp takes `across` vectors. Where that is under 32, the lanes that share a vector share out its parts. */
const gpuKernel = memoize((spec: SumSpec, width: number) =>
  kernel({ name: "sum_parts", threads: THREADS, params: { ...sumParams(spec), across: divisor } }, (p) => {
    const [firstPart, inWarp] = unravel(thread.lane, [p.across]);
    const warpIndex = block.x.mul(THREADS / WARP_SIZE).add(thread.warp);
    const index = warpIndex.mul(p.across.value).add(inWarp).mul(width);
    const mask = index.lt(p.count);
    const totals = range(width).map(() => variable(p.partials.type.of(0)));
    loop({ from: firstPart, to: p.parts, step: u32.of(WARP_SIZE).div(p.across) }, (part) => {
      const { lanes } = p.partials.at(index).load(part.to(i64).mul(p.count.to(i64)), { width, mask });
      for (const [lane, total] of totals.entries()) total.update((sum) => sum.add(lanes[lane]));
    });
    const distance = variable(p.across.value);
    loopWhile(
      () => distance.get().lt(WARP_SIZE),
      () => {
        for (const total of totals) total.update((sum) => sum.add(warp.shuffleXor(sum, distance.get())));
        distance.update((it) => it.mul(2));
      },
    );
    const sums = Vec.of(totals.map((total) => total.get())).to(p.target.type);
    p.target.store(offsetOf(unravel(index, p.sizes), p.strides), sums, { mask: mask.and(firstPart.eq(0)) });
  }),
);

const gpuSum: Algorithm<SumProblem> = defineAlgorithm("conv-filter/sum", "gpu", {
  name: "sum",
  // The partial sums are written too, which the cost of a product leaves out.
  cost: ({ partials, target }, hardware) => streamingCost(hardware, bytesOf([partials, partials, target])),
  plan(problem, planner) {
    const { spec, args, run } = describe(problem);
    const widest = spec.spacing === "contiguous" ? problem.target.accessWidth([run, ...args.strides.slice(0, -1)]) : 1;
    const width = Math.min(widest, 16 / sizeOf(spec.precision));
    const vectors = args.count / width;
    const spare = (RESIDENT_THREADS * planner.hardware.target.multiprocessors) / vectors;
    const sharing = clamp(ceilPowerOfTwo(Math.min(spare, args.parts) / 2), 1, WARP_SIZE);
    const across = WARP_SIZE / sharing;
    planner.launch(gpuKernel(spec, width), ceilDiv(vectors * sharing, THREADS), { ...args, across });
  },
});

const hostKernel = memoize((spec: SumSpec, target: host.HostTarget) => {
  const params = { ...sumParams(spec), run: u32, items: u32, perChunk: u32 };
  return host.hostKernel({ name: "sum_parts", target, precision: spec.precision, params }, (p, chunk) => {
    forEachItem(chunk, p, (segment) => {
      const first = segment.mul(SEGMENT);
      forEachRun(p, first, p.count.sub(first).min(SEGMENT), ({ coordinates, done, length }) => {
        const source = p.partials.at(first.add(done));
        const line = lineAt(p.target.at(dot(coordinates, p.strides)), spec.spacing, p.strides[spec.axes - 1]);
        host.sweep(length, (index, count) => {
          const total = new host.VectorVariable(0);
          host.loop(p.parts, (part) => total.set(total.add(source.at(part.mul(p.count).add(index)).load({ count }))));
          line.store(index, total, count);
        });
      });
    });
  });
});

const hostSum: Algorithm<SumProblem> = defineAlgorithm("conv-filter/host-sum", "cpu", {
  name: "host-sum",
  cost: ({ partials, target }, hardware) => hostStreamingCost(hardware, bytesOf([partials, partials, target])),
  plan(problem, planner) {
    const { spec, args, run } = describe(problem);
    const items = ceilDiv(args.count, SEGMENT);
    const kernel = hostKernel(spec, hostOf(planner.hardware).target);
    launchItems(planner, kernel, SEGMENT * args.parts, { ...args, run, items });
  },
});

export const SUMS = [gpuSum, hostSum];
