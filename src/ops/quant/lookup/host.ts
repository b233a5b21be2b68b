import {
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  lanesOf,
  loop,
  scratch,
  sweep,
  transpose,
  unravel,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { precisionOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import type { WeightFormat } from "../../../core/weight-format.js";
import { dot } from "../../../engines/axes.js";
import { forEachItem, hostOf, type Line, launchItems, lineAt } from "../../../engines/host.js";
import { u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { laneWeights } from "../unpack/host-reader.js";
import { QUAD } from "../unpack/unpacker.js";
import { formatOf, lengthOf, type RowsProblem, type RowsSpec, rowsArguments, rowsParams, rowsSpec } from "./problem.js";

/** The lanes take neighbouring blocks, and their values are then transposed back into the order of the row. */
function dequantizeRow(format: WeightFormat, row: HostPointer, length: HostInt, to: Line, lanes: number): void {
  const { blockSize, blockBytes } = format;
  const blocks = length.div(blockSize);
  const values = scratch("f32", lanes * blockSize);
  loop({ to: blocks, step: lanes }, (first) => {
    const own = range(lanes).map((lane) => row.at(first.add(lane).min(blocks.sub(1)).mul(blockBytes[0])));
    const weights = laneWeights(format, [own]);
    for (let index = 0; index < blockSize; index += lanes) {
      const columns = range(lanes / QUAD).flatMap((quad) => weights.values(index + QUAD * quad, true));
      for (const [lane, vector] of transpose(columns).entries()) values.at(lane * blockSize + index).store(vector);
    }
    const done = first.mul(blockSize);
    loop({ to: length.sub(done).min(lanes * blockSize), step: lanes }, (index) =>
      to.store(done.add(index), values.at(index).load()),
    );
  });
}

const rowsKernel = memoize((spec: RowsSpec, target: HostTarget) => {
  const format = formatOf(spec);
  const precision = precisionOf(spec.table.dtype);
  const params = { ...rowsParams(spec), items: u32, perChunk: u32 };
  return hostKernel({ name: spec.hasIds ? "embedding" : "dequantize", target, precision, params }, (p, chunk) => {
    forEachItem(chunk, p, (item) => {
      const coordinates = unravel(item, p.sizes);
      const to = lineAt(p.output.at(dot(coordinates, p.outputStrides)), spec.output.spacing, p.outputStep);
      const copyRow = (offset: HostInt): void => {
        if (format) dequantizeRow(format, p.table.at(offset), p.length, to, lanesOf(target, precision));
        else {
          const from = lineAt(p.table.at(offset), spec.table.spacing, p.tableStep);
          sweep(p.length, (index, count) => to.store(index, from.load(index, count), count));
        }
      };
      const source = dot(coordinates, p.tableStrides);
      if (!p.ids) return copyRow(source);
      const { data, strides, count, stride } = p.ids;
      const id = data.at(dot(coordinates, strides)).loadInt();
      // The id's distance from the nearer end of the table is negative if it lies beyond either.
      when(
        id.min(count.sub(1).sub(id.max(0))).lt(0),
        () => sweep(p.length, (index, partial) => to.store(index, HostVector.of(0), partial)),
        () => copyRow(id.mul(stride).add(source)),
      );
    });
  });
});

export const hostLookup: Algorithm<RowsProblem> = defineAlgorithm("quant/host-rows", "cpu", {
  name: "host-rows",
  plan(problem, planner) {
    const items = problem.output.count / lengthOf(problem);
    const chosen = rowsKernel(rowsSpec(problem), hostOf(planner.hardware).target);
    launchItems(planner, chosen, lengthOf(problem), { ...rowsArguments(problem), items });
  },
});
