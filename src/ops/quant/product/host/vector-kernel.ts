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
import { MAX_BLOCK } from "../../../../engines/gemm/host/blocking.js";
import { lineReader } from "../../../../engines/gemm/host/reader.js";
import { memoizeByFormat } from "../../unpack/planes.js";
import { prepareRow, recordSize } from "./activations.js";
import { dotLines } from "./dot-lines.js";
import { bandAt, type HostLayerSpec, hostLayerParams, matricesOf } from "./layer.js";
import { BLOCK, multiplierFor } from "./multipliers.js";
import { rowFinisher } from "./redo.js";
import { linesFrom } from "./tile.js";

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
  return hostKernel({ name, target, precision: "f32", params: hostLayerParams(format, spec) }, (p, chunk) => {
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
      const accumulators = matrices.map((planes) => {
        const own = scratch("f32", MAX_BLOCK.columns + lanes);
        loop({ to: columns, step: lanes }, (column) => {
          const sum = dotLines(format, planes, linesFrom(firstColumn.add(column), p.n, lanes), row);
          own.at(column).store(sum);
        });
        return own;
      });
      rowFinisher(format, spec, multiplier, { p, matrices, read, firstColumn, columns, lanes })(index, accumulators);
    });
  });
});
