import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv, product } from "../../../core/integers.js";
import { offsetOf, streamingCost } from "../../../engines/gpu.js";
import { bytesOf } from "../../../engines/views.js";
import {
  block,
  elementType,
  type Float,
  i64,
  kernel,
  loop,
  range,
  thread,
  unravel,
  Vec,
  variable,
  warp,
  when,
} from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { gpuRows } from "../problem.js";
import { addScore } from "../slow-path.js";
import {
  addWeighted,
  type MergeProblem,
  type MergeSpec,
  mergeArguments,
  mergeParams,
  mergeSpecOf,
  reciprocalOrZero,
  viewsOf,
} from "./problem.js";

const THREADS = 128;
/** A deep stack is shared among this many lanes: one alone would wait for memory once for every layer. */
const DEEP_STACK_LANES = 16;

/** An item is `width` elements of one row, and `lanes` neighbouring threads share its layers. */
const mergeKernel = memoize((spec: MergeSpec, width: number, lanes: number) => {
  const real = elementType(spec.precision);
  return kernel({ name: "merge_attention", threads: THREADS, params: mergeParams(spec) }, (p) => {
    const item = block.x.mul(THREADS / lanes).add(thread.x.div(lanes));
    const [batch, head, query, piece] = unravel(item.min(p.items.sub(1)), [
      p.heads,
      p.queries,
      spec.output.size / width,
    ]);
    const row = [batch, head, query];
    const place = [batch, head, query, piece.mul(width)];
    const lane = thread.x.rem(lanes);

    const forEachLayer = (body: (level: Float, sum: Float | 1, values: () => readonly Float[]) => void): void =>
      loop({ from: lane, to: p.depth, step: lanes }, (layer) => {
        for (const [i, { output, logSumExp }] of p.parts.entries()) {
          const [values, statistic] = [output, logSumExp].map(({ data, strides, step }) =>
            data.at(offsetOf(place.slice(0, strides.length), strides)).at(layer.to(i64).mul(step)),
          );
          const [level, sum] = statistic.load(0, { width: spec.parts[i].isPaired ? 2 : 1 }).to(real).lanes;
          body(level, sum ?? 1, () => values.load(0, { width }).to(real).lanes);
        }
      });

    const highest = variable(real.of(LOWEST[spec.precision]));
    const weights = variable(real.of(0));
    forEachLayer((level, share) => {
      const next = addScore<Float>({ peak: highest.get(), total: weights.get() }, level, share);
      highest.set(next.peak);
      weights.set(next.total);
    });
    const peak = warp.max(highest.get(), lanes);
    const total = warp.sum(weights.get().mul(highest.get().sub(peak).exp()), lanes);
    // With weights that add up to one, no sum overflows on the way.
    const reciprocal = reciprocalOrZero<Float>(total);
    const sums = range(width).map(() => variable(real.of(0)));
    forEachLayer((level, share, values) => {
      const weight = level.sub(peak).exp().mul(share).mul(reciprocal);
      for (const [i, value] of values().entries()) sums[i].update((sum) => addWeighted(sum, weight, value));
    });
    const means = Vec.of(sums.map((cell) => warp.sum(cell.get(), lanes)));

    when(item.lt(p.items).and(lane.eq(0)), () => {
      const { output, logSumExp } = p;
      output.data.store(offsetOf(place, output.strides), means.to(output.data.type));
      logSumExp?.data.store(offsetOf(row, logSumExp.strides), peak.add(total.log()).to(logSumExp.data.type), {
        mask: piece.eq(0),
      });
    });
  });
});

export const gpuMerge: Algorithm<MergeProblem> = defineAlgorithm("attention/merge", "gpu", {
  name: "merge",
  obstacle: () => undefined,
  cost: (problem, hardware) => streamingCost(hardware, problem.depth * bytesOf(viewsOf(problem))),
  plan(problem, planner) {
    const spec = mergeSpecOf(problem, gpuRows);
    const width = Math.min(...[spec, ...spec.parts].map(({ output }) => output.width));
    // Only split keys make a stack, and its depth must not choose the kernel, since it follows the lengths.
    const lanes = problem.depth > 1 ? DEEP_STACK_LANES : 1;
    const items = product(problem.output.shape) / width;
    const args = { ...mergeArguments(problem), items };
    planner.launch(mergeKernel(spec, width, lanes), ceilDiv(items * lanes, THREADS), args);
  },
});
