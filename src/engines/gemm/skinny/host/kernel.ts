// The skinny host kernels read the matrix once, where it lies. Only the few vectors are copied.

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
  unravel,
  VectorVariable,
} from "../../../../compiler/host/index.js";
import { memoize } from "../../../../core/collections.js";
import type { Precision } from "../../../../core/dtypes.js";
import { elementType, input, u32 } from "../../../../kernel.js";
import { dot } from "../../../axes.js";
import { hostRowTileAt } from "../../groups.js";
import { MAX_BLOCK } from "../../host/blocking.js";
import { lineReader } from "../../host/reader.js";
import { rowWriter } from "../../host/writer.js";
import { type ResultSpec, resultParams } from "../../result.js";
import { type SkinnySpec, skinnyParams } from "../problem.js";
import { addColumns, addDotProducts, type HostShape, PADDING, pitchesOf } from "./loops.js";

/** A chunk is one tile of the matrix's lines, over one slice of the depth. */
export const skinnyHostKernel = memoize((spec: SkinnySpec, target: HostTarget, shape: HostShape) => {
  const { precision } = spec;
  const [name, accumulate] = spec.b.major === "k" ? ["gemv_rows", addDotProducts] : ["gemv_columns", addColumns];

  return hostKernel({ name, target, precision, params: skinnyParams(spec) }, (p, chunk) => {
    const lanes = lanesOf(target, precision);
    const [sliceOfAll, tile] = unravel(chunk, [p.tiles]);
    const [batch, slice] = unravel(sliceOfAll, [p.slices]);
    const firstLine = tile.mul(p.tileLines);
    const firstDepth = slice.mul(p.sliceDepth);
    const listed = p.rowTiles && hostRowTileAt(p.rowTiles, batch);
    const firstRow = listed?.firstRow ?? 0;
    const rows = listed?.endRow.sub(firstRow).min(shape.mostVectors) ?? p.m;
    // An entry without rows has nothing to read.
    const hasWork = p.rowTiles ? rows.min(1) : 1;
    const lines = p.n.sub(firstLine).min(p.tileLines);
    const sliceDepth = p.k.sub(firstDepth).min(p.sliceDepth).mul(hasWork);
    const lineStride = p.b.outer.strides[0];
    const depthStride = p.b.depth.strides[0];
    const matrixBatch = listed?.group ?? p.picks?.at(batch).loadInt() ?? batch;
    const origin = p.b.data.at(p.b.offset.add(dot(unravel(matrixBatch, p.b.batch.sizes), p.b.batch.strides)));
    const readVector = lineReader(spec.a, p.a, batch, lanes);

    const { vectorPitch, accumulatorPitch } = pitchesOf(shape);
    const vectors = scratch(precision, shape.mostVectors * vectorPitch);
    const accumulators = scratch(precision, shape.mostVectors * accumulatorPitch);
    // The last group of vectors is filled up with copies of the last one, whose results are dropped.
    const paddedRows = rows.ceilDiv(shape.vectors).mul(shape.vectors);
    const accumulatorsOf = (row: HostInt): HostPointer => accumulators.at(row.mul(accumulatorPitch));
    loop(paddedRows, (row) =>
      loop({ to: lines.add(lanes), step: lanes }, (line) => accumulatorsOf(row).at(line).store(HostVector.of(0))),
    );

    loop({ to: sliceDepth, step: shape.blockDepth }, (done) => {
      const from = firstDepth.add(done);
      const depth = sliceDepth.sub(done).min(shape.blockDepth);
      loop(paddedRows, (row) => {
        const copy = vectors.at(row.mul(vectorPitch));
        readVector("depth", row.min(rows.sub(1)).add(firstRow), from, depth, copy);
        copy.at(depth).store(HostVector.of(0));
      });
      const matrix = origin.at(firstLine.mul(lineStride).add(from.mul(depthStride)));
      const stride = spec.b.major === "k" ? lineStride : depthStride;
      accumulate({ shape, lanes, matrix, stride, lines, depth, rows, vectors, accumulators });
    });

    loop({ to: lines, step: MAX_BLOCK.columns }, (line) => {
      const firstColumn = firstLine.add(line);
      const columns = lines.sub(line).min(MAX_BLOCK.columns);
      const write = rowWriter(p.result, { spec: spec.result, precision, batch: sliceOfAll, firstColumn, columns });
      loop(rows, (row) => write(row.add(firstRow), accumulatorsOf(row).at(line)));
    });
  });
});

/** Adds up split-K's partial results in order, and applies the epilogue. A chunk is one batch. */
export const reduceHostKernel = memoize((spec: ResultSpec, target: HostTarget, precision: Precision) => {
  const result = resultParams(spec, precision);
  const params = { partials: input(elementType(precision)), result, m: u32, n: u32, slices: u32 };
  return hostKernel({ name: "split_k_reduce", target, precision, params }, (p, batch) => {
    const totals = scratch(precision, MAX_BLOCK.columns + PADDING);
    const perSlice = p.m.mul(p.n);
    loop({ to: p.n, step: MAX_BLOCK.columns }, (firstColumn) => {
      const columns = p.n.sub(firstColumn).min(MAX_BLOCK.columns);
      const write = rowWriter(p.result, { spec, precision, batch, firstColumn, columns });
      loop(p.m, (row) => {
        const first = p.partials.at(batch.mul(p.slices).mul(perSlice).add(row.mul(p.n)).add(firstColumn));
        sweep(columns, (column, count) => {
          const total = new VectorVariable(0);
          loop(p.slices, (slice) => total.set(total.add(first.at(slice.mul(perSlice).add(column)).load({ count }))));
          totals.at(column).store(total);
        });
        write(row, totals);
      });
    });
  });
});
