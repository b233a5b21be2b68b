// One row of activations, which each chunk prepares and multiplies by its lines.

import {
  HostInt,
  type HostTarget,
  hostKernel,
  lanesOf,
  loop,
  scratch,
  unravel,
} from "../../../../compiler/host/index.js";
import { range } from "../../../../core/integers.js";
import { MAX_BLOCK } from "../../../../engines/gemm/host/blocking.js";
import { lineReader } from "../../../../engines/gemm/host/reader.js";
import { rowWriter } from "../../../../engines/gemm/host/writer.js";
import { divisor } from "../../../../kernel.js";
import { memoizeByFormat } from "../../unpack/planes.js";
import { applyGate } from "../problem.js";
import { prepareRow, recordSize } from "./activations.js";
import { dotLines } from "./dot-lines.js";
import { bandAt, type HostLayerSpec, layerParams, matricesOf } from "./layer.js";
import { BLOCK, multiplierFor } from "./multipliers.js";
import { finishAccumulators } from "./redo.js";

/** The row's records stay in the thread's scratch memory. */
export const MAX_VECTOR_DEPTH = 2 ** 15;

/**
 * A chunk is a tile of lines, and with picks one of the rows. Each chunk prepares its row for itself, which costs less
 * than another launch would.
 */
export const vectorKernel = memoizeByFormat((format, spec: HostLayerSpec, target: HostTarget) => {
  const multiplier = multiplierFor(format, spec.method, target);
  const lanes = lanesOf(target, "f32");
  const name = `gemv_${format.name}_${multiplier.name}`;
  const params = { ...layerParams(format, spec), tiles: divisor };
  return hostKernel({ name, target, precision: "f32", params }, (p, chunk) => {
    const zero = HostInt.of(0);
    const [index, tile] = spec.routing ? unravel(chunk, [p.tiles]) : [zero, chunk];
    const matrices = matricesOf(p.matrices, bandAt(spec.routing, p, index, 1));
    const pitch = recordSize(multiplier);
    const records = scratch("f32", (MAX_VECTOR_DEPTH / BLOCK) * pitch);
    const read = lineReader(spec.x, p.x, zero, lanes);
    prepareRow(multiplier, { format, read, row: index, depth: p.k }, records, pitch, lanes);
    const row = { target, n: p.n, multiplier, records, end: records.at(p.k.div(BLOCK).mul(pitch)).address };

    const from = tile.mul(p.tileLines);
    const to = from.add(p.n.sub(from).min(p.tileLines));
    loop({ from, to, step: MAX_BLOCK.columns }, (firstColumn) => {
      const columns = to.sub(firstColumn).min(MAX_BLOCK.columns);
      const eachVector = (body: (column: HostInt) => void): void => void loop({ to: columns, step: lanes }, body);
      const accumulators = matrices.map((planes) => {
        const own = scratch("f32", MAX_BLOCK.columns + lanes);
        eachVector((column) => {
          const first = firstColumn.add(column);
          const last = p.n.sub(1);
          const lines = range(lanes).map((lane) => first.add(lane).min(last));
          const sum = dotLines(format, planes, lines, row);
          own.at(column).store(sum);
        });
        if (multiplier.name !== "floats" || spec.globalScale)
          finishAccumulators(format, planes, own, {
            read,
            row: index,
            n: p.n,
            k: p.k,
            globalScale: p.globalScale,
            firstColumn,
            columns,
            lanes,
          });
        return own;
      });
      if (accumulators.length > 1)
        eachVector((column) =>
          accumulators[0].at(column).store(
            applyGate(
              spec.gate,
              accumulators.map((it) => it.at(column).load()),
            ),
          ),
        );
      rowWriter(p.result, { spec: spec.result, precision: "f32", batch: zero, firstColumn, columns })(
        index,
        accumulators[0],
      );
    });
  });
});
