// Each row of the table sums its own tokens, so no two threads ever add to one place.

import { memoize } from "../../../core/collections.js";
import type { DType, Precision } from "../../../core/dtypes.js";
import { ceilDiv, clamp } from "../../../core/integers.js";
import { offsetOf, threadItem } from "../../../engines/gpu.js";
import { planReduce, SUM } from "../../../engines/reduce/index.js";
import { splitLarge } from "../../../engines/split.js";
import { precisionOfAll } from "../../../engines/views.js";
import { divisor, elementType, i64, input, kernel, loop, range, u32, unravel, Vec, variable } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { planBuckets } from "./buckets.js";
import { type ScatterProblem, scatterArguments, scatterParams } from "./problem.js";

const THREADS = 256;
/** Each token needs two dependent loads, so a thread keeps this many tokens in flight. */
const IN_FLIGHT = 4;
/** Where the average row has many tokens, they are dealt to several threads, about this many to each. */
const TOKENS_PER_PART = 32;
const MAX_PARTS = 256;

const sumKernel = memoize((from: DType, to: DType, precision: Precision, width: number) => {
  const params = {
    ...scatterParams(from, to),
    starts: input(u32),
    order: input(u32),
    partStride: i64,
    sizes: [divisor, divisor],
    items: u32,
  };
  return kernel({ name: "embeddingBackward", threads: THREADS, params }, (p) => {
    const real = elementType(precision);
    const item = threadItem(THREADS, p.items);
    const [row, part, piece] = unravel(item, p.sizes);
    const column = piece.mul(width);
    const parts = p.sizes[0].value;
    const end = p.starts.load(row.add(1));
    const accumulators = range(width).map(() => variable(real.of(0)));
    loop({ from: p.starts.load(row).add(part), to: end, step: parts.mul(IN_FLIGHT) }, (first) => {
      const terms = range(IN_FLIGHT).map((i) => {
        const at = first.add(parts.mul(i));
        const mask = at.lt(end);
        return p.gradOutput
          .load(offsetOf([p.order.load(at, { mask }), column], p.fromStrides), { width, mask })
          .to(real);
      });
      const { lanes } = terms.reduce((a, b) => a.add(b));
      for (const [lane, sum] of accumulators.entries()) sum.update((before) => before.add(lanes[lane]));
    });
    const values = Vec.of(accumulators.map((sum) => sum.get())).to(p.output.type);
    p.output.store(offsetOf([part, row, column], [p.partStride, ...p.toStrides]), values);
  });
});

export const gpuScatter: Algorithm<ScatterProblem> = defineAlgorithm("embedding-backward/sorted-sums", "gpu", {
  name: "sorted-sums",
  plan(problem, planner) {
    const { ids, gradOutput, output } = problem;
    const [rows, columns] = output.shape;
    const precision = precisionOfAll([gradOutput, output]);
    const { starts, order } = planBuckets(planner, problem);
    const parts = clamp(Math.floor(ids.count / rows / TOKENS_PER_PART), 1, MAX_PARTS);
    const totals =
      parts > 1 ? planner.scratch({ shape: [parts, rows, columns], dtype: precision }) : output.unsqueeze(0);
    const width = Math.min(gradOutput.widthAlong(1), totals.widthAlong(2));
    const bounds = starts.restride(totals.shape, [0, 1, 0]);
    for (const [to, ownStarts] of splitLarge([totals, bounds], [1])) {
      const items = to.count / width;
      planner.launch(sumKernel(gradOutput.dtype, to.dtype, precision, width), ceilDiv(items, THREADS), {
        ...scatterArguments(gradOutput, to),
        starts: ownStarts,
        order,
        partStride: to.strides[0],
        sizes: [parts, columns / width],
        items,
      });
    }
    if (parts > 1) planReduce(planner, SUM, { outputs: [output.unsqueeze(0)], inputs: [totals] });
  },
});
