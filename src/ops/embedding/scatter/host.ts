// Each chunk owns a range of the table's rows, and goes through all the tokens in order, adding those that are its own.

import {
  type HostInt,
  type HostTarget,
  HostVector,
  hostKernel,
  loop,
  sweep,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import type { DType, Precision } from "../../../core/dtypes.js";
import { type Spacing, spacingOf } from "../../../engines/axes.js";
import { forEachItem, hostOf, type Line, launchItems, lineAt } from "../../../engines/host.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { precisionOfAll } from "../../../engines/views.js";
import { input, u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { type ScatterProblem, scatterArguments, scatterParams } from "./problem.js";

const scatterKernel = memoize((dtype: DType, precision: Precision, spacings: Spacing[], target: HostTarget) => {
  const params = {
    ...scatterParams(dtype, precision),
    ids: input(u32),
    tokens: u32,
    skipped: u32,
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "embeddingBackward", target, precision, params }, (p, chunk) => {
    const rowOf = (id: HostInt): Line => lineAt(p.output.at(id.mul(p.toStrides[0])), spacings[1], p.toStrides[1]);
    forEachItem(chunk, p, (id) => {
      const row = rowOf(id);
      sweep(p.columns, (index, count) => row.store(index, HostVector.of(0), count));
    });
    const first = chunk.mul(p.perChunk);
    const last = first.add(p.items.sub(first).min(p.perChunk)).sub(1);
    loop(p.tokens, (token) => {
      const id = p.ids.at(token).loadInt();
      const add = (): void => {
        const row = rowOf(id);
        const terms = lineAt(p.gradOutput.at(token.mul(p.fromStrides[0])), spacings[0], p.fromStrides[1]);
        sweep(p.columns, (index, count) =>
          row.store(index, row.load(index, count).add(terms.load(index, count)), count),
        );
      };
      when(id.max(first).min(last).eq(id), () => when(id.ne(p.skipped), add));
    });
  });
});

export const hostScatter: Algorithm<ScatterProblem> = defineAlgorithm("embedding-backward/host-scatter", "cpu", {
  name: "host-scatter",
  plan({ ids, gradOutput, output, skipped }, planner) {
    const items = output.shape[0];
    const precision = precisionOfAll([gradOutput, output]);
    const accumulators =
      output.dtype === precision ? output : planner.scratch({ shape: output.shape, dtype: precision });
    const spacings = [gradOutput, accumulators].map(({ shape, strides }) => spacingOf(shape[1] > 1 ? strides[1] : 1));
    const chosen = scatterKernel(gradOutput.dtype, precision, spacings, hostOf(planner.hardware).target);
    const args = { ...scatterArguments(gradOutput, accumulators), ids, tokens: ids.count, skipped, items };
    launchItems(planner, chosen, (output.count + gradOutput.count) / items, args);
    if (accumulators !== output) planMap(planner, COPY, output, [accumulators]);
  },
});
