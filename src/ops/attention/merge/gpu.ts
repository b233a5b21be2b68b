import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv, product } from "../../../core/integers.js";
import { offsetOf } from "../../../engines/gpu.js";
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
} from "./problem.js";

const THREADS = 128;
/** This many lanes share the splits of a row. A single thread would wait for memory once for every split. */
const SPLIT_LANES = 16;

/** An item is `width` elements of one row, and `lanes` neighbouring threads share its splits. */
const mergeKernel = memoize((spec: MergeSpec, width: number, lanes: number) => {
  const real = elementType(spec.precision);
  return kernel({ name: "merge_attention", threads: THREADS, params: mergeParams(spec) }, (p) => {
    const item = block.x.mul(THREADS / lanes).add(thread.x.div(lanes));
    const pieces = spec.output.size / width;
    const [batch, head, query, piece] = unravel(item.min(p.items.sub(1)), [p.heads, p.queries, pieces]);
    const row = [batch, head, query];
    const place = [batch, head, query, piece.mul(width)];
    const lane = thread.x.rem(lanes);

    const forEachSplit = (body: (splitMax: Float, splitSum: Float | 1, values: () => readonly Float[]) => void): void =>
      loop({ from: lane, to: p.splits, step: lanes }, (split) => {
        for (const [i, { output, logSumExp }] of p.parts.entries()) {
          const [values, statistic] = [output, logSumExp].map(({ data, strides, step }) =>
            data.at(offsetOf(place.slice(0, strides.length), strides)).at(split.to(i64).mul(step)),
          );
          const [splitMax, splitSum] = statistic.load(0, { width: spec.parts[i].hasMaxAndSum ? 2 : 1 }).to(real).lanes;
          body(splitMax, splitSum ?? 1, () => values.load(0, { width }).to(real).lanes);
        }
      });

    // m = max mᵢ, and l = Σ lᵢ e^(mᵢ − m). A part with a log-sum-exp has mᵢ = Lᵢ and lᵢ = 1.
    const laneMax = variable(real.of(LOWEST[spec.precision]));
    const laneSum = variable(real.of(0));
    forEachSplit((splitMax, splitSum) => {
      const next = addScore<Float>({ rowMax: laneMax.get(), rowSum: laneSum.get() }, splitMax, splitSum);
      laneMax.set(next.rowMax);
      laneSum.set(next.rowSum);
    });
    const rowMax = warp.max(laneMax.get(), lanes);
    const rowSum = warp.sum(laneSum.get().mul(laneMax.get().sub(rowMax).exp()), lanes);
    // O = Σ (lᵢ e^(mᵢ − m) / l) Oᵢ. These weights add up to one, so no sum overflows on the way.
    const reciprocal = reciprocalOrZero<Float>(rowSum);
    const accumulator = range(width).map(() => variable(real.of(0)));
    forEachSplit((splitMax, splitSum, values) => {
      const weight = splitMax.sub(rowMax).exp().mul(splitSum).mul(reciprocal);
      for (const [i, value] of values().entries()) accumulator[i].update((sum) => addWeighted(sum, weight, value));
    });
    const merged = Vec.of(accumulator.map((cell) => warp.sum(cell.get(), lanes)));

    when(item.lt(p.items).and(lane.eq(0)), () => {
      const { output, logSumExp } = p;
      output.data.store(offsetOf(place, output.strides), merged.to(output.data.type));
      if (!logSumExp) return;
      const { data, strides } = logSumExp;
      data.store(offsetOf(row, strides), rowMax.add(rowSum.log()).to(data.type), { mask: piece.eq(0) });
    });
  });
});

export const gpuMerge: Algorithm<MergeProblem> = defineAlgorithm("attention/merge", "gpu", {
  name: "merge",
  plan(problem, planner) {
    const spec = mergeSpecOf(problem, gpuRows);
    const width = Math.min(...[spec, ...spec.parts].map(({ output }) => output.width));
    // The number of splits follows the sequence's length, so only whether there are any may choose the kernel.
    const lanes = problem.splits > 1 ? SPLIT_LANES : 1;
    const items = product(problem.output.shape) / width;
    const args = { ...mergeArguments(problem), items };
    planner.launch(mergeKernel(spec, width, lanes), ceilDiv(items * lanes, THREADS), args);
  },
});
