import {
  CACHE_LINE_BYTES,
  HostInt,
  type HostPointer,
  type HostTarget,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  loopWhile,
  scratch,
  unravel,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import type { Precision } from "../../../core/dtypes.js";
import { elementType, input, u32 } from "../../../kernel.js";
import { hostRowTileAt } from "../groups.js";
import { type OperandSpec, operandParams } from "../operand.js";
import { type ResultSpec, resultParams } from "../result.js";
import { MAX_BLOCK } from "./blocking.js";
import { multiplyStrip, PITCH, type Strip, type StripProduct } from "./microkernel.js";
import { type Block, packBlock, packedBlock, packRows } from "./pack.js";
import { lineReader } from "./reader.js";
import { rowWriter } from "./writer.js";

interface HostGemmSpec {
  readonly target: HostTarget;
  readonly precision: Precision;
  readonly a: OperandSpec;
  readonly packsRows?: boolean;
  /** Whether a chunk takes only one part of K. */
  readonly isSplitK?: boolean;
  readonly isGrouped?: boolean;
  /** Absent if B comes packed. */
  readonly b?: OperandSpec;
  readonly result: ResultSpec;
}

/** Cuts rows into strips. The last few are made equally tall, since a very short one cannot keep the FMA units busy. */
function forEachStrip(count: HostInt, most: number, body: (first: HostInt, rows: HostInt) => void): void {
  const first = new IntVariable(0);
  loopWhile(
    () => first.lt(count),
    () => {
      const left = count.sub(first);
      const rows = new IntVariable(most);
      when(left.lt(3 * most), () => rows.set(left.ceilDiv(left.ceilDiv(most))));
      body(first, rows);
      first.set(first.add(rows));
    },
  );
}

/** A chunk is one block of the result. */
export const hostGemmKernel = memoize((spec: HostGemmSpec) => {
  const { target, precision } = spec;
  const params = {
    a: operandParams(spec.a),
    b: spec.b && operandParams(spec.b),
    packed: spec.b ? undefined : input(elementType(precision)),
    result: resultParams(spec.result, precision),
    m: u32,
    n: u32,
    k: u32,
    splitK: spec.isSplitK ? { batches: u32, partDepth: u32 } : undefined,
    rowTiles: spec.isGrouped ? { list: input(u32), count: u32 } : undefined,
    paddedColumns: u32,
    blockRows: u32,
    blockColumns: u32,
    blockDepth: u32,
    /** One if K takes several blocks, so that every row's accumulators must be kept between them; else zero. */
    keepsAccumulators: u32,
  };
  return hostKernel({ name: "product", target, precision, params }, (p, chunk) => {
    const lanes = lanesOf(target, precision);
    const blocksDown = p.rowTiles?.count ?? p.m.ceilDiv(p.blockRows);
    const [place, across, down] = unravel(chunk, [p.n.ceilDiv(p.blockColumns), blocksDown]);
    const listed = p.rowTiles && hostRowTileAt(p.rowTiles.list, down);
    const [part, batch] = p.splitK ? unravel(place, [p.splitK.batches]) : [HostInt.of(0), listed?.group ?? place];
    const firstRow = listed?.firstRow ?? down.mul(p.blockRows);
    const firstColumn = across.mul(p.blockColumns);
    const height = (listed?.endRow ?? p.m).sub(firstRow).min(p.blockRows);
    const columns = p.n.sub(firstColumn).min(p.blockColumns);
    const readA = lineReader(spec.a, p.a, batch, lanes);
    const write = rowWriter(p.result, { spec: spec.result, precision, batch: place, firstColumn, columns });
    const blockAccumulators = scratch(precision, MAX_BLOCK.rows * PITCH.accumulators);

    const panelsOf = (block: Block): HostPointer => {
      if (p.packed) return packedBlock(p.packed, batch, block, p.paddedColumns, p.k);
      const panels = scratch(precision, MAX_BLOCK.depth * MAX_BLOCK.columns);
      if (spec.b && p.b)
        packBlock({ spec: spec.b, target, precision }, lineReader(spec.b, p.b, batch, lanes), block, panels);
      return panels;
    };

    // The first strip to meet a block of weights would stall on memory. So all strips of a block share the prefetching
    // of the next block, which is the next along K, or else the first of the next columns.
    const aheadOf = (packed: HostPointer, below: HostInt): StripProduct["ahead"] => {
      const next = (column: HostInt, firstDepth: HostInt): HostInt => {
        const block = { firstColumn: column, columns, firstDepth, depth: p.k.sub(firstDepth).min(p.blockDepth) };
        return packedBlock(packed, batch, block, p.paddedColumns, p.k).address;
      };
      const address = new IntVariable(next(firstColumn, below));
      when(p.k.le(below), () => address.set(next(firstColumn.add(p.blockColumns), HostInt.of(0))));
      const bytesPerIteration = HostInt.of(target.unroll * target.tile.vectors * target.vectorBytes);
      const strips = height.ceilDiv(target.tile.rows).max(1);
      return { address, step: bytesPerIteration.ceilDiv(strips).min(CACHE_LINE_BYTES) };
    };

    const partStart = part.mul(p.splitK?.partDepth ?? 0);
    const partDepth = p.splitK ? p.k.sub(partStart).min(p.splitK.partDepth) : p.k;
    // This runs once even if k is zero, to apply the epilogue. It skips a listed block that has no rows.
    loop({ to: partDepth.max(1).mul(p.rowTiles ? height.min(1) : 1), step: p.blockDepth }, (done) => {
      const firstDepth = partStart.add(done);
      const depth = partDepth.sub(done).min(p.blockDepth);
      const panels = panelsOf({ firstColumn, columns, firstDepth, depth });
      const ahead = p.packed && aheadOf(p.packed, firstDepth.add(depth));
      const ofBlock = { target, precision, panels, columns, depth, firstDepth: done, ahead };
      const multiply = (strip: Strip, first: HostInt, rows: HostInt): void => {
        const accumulators = blockAccumulators.at(first.mul(p.keepsAccumulators).mul(PITCH.accumulators));
        multiplyStrip({ ...ofBlock, strip, rows, accumulators });
        when(partDepth.le(done.add(depth)), () =>
          loop(rows, (row) => write(firstRow.add(first).add(row), accumulators.at(row.mul(PITCH.accumulators)))),
        );
      };
      if (spec.packsRows) {
        const stripAt = packRows(spec, readA, { firstRow, rows: height, firstDepth, depth });
        loop({ to: height, step: target.tile.rows }, (first) =>
          multiply(stripAt(first), first, height.sub(first).min(target.tile.rows)),
        );
        return;
      }
      const start = scratch(precision, target.tile.rows * PITCH.strip);
      forEachStrip(height, target.tile.rows, (first, rows) => {
        const top = firstRow.add(first);
        loop(rows, (row) => readA("depth", top.add(row), firstDepth, depth, start.at(row.mul(PITCH.strip))));
        multiply({ start, rowPitch: PITCH.strip, depthPitch: 1 }, first, rows);
      });
    });
  });
});
