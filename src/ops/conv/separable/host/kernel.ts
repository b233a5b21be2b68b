import {
  HostInt,
  hostKernel,
  IntVariable,
  loop,
  loopWhile,
  scratch,
  unravel,
  when,
} from "../../../../compiler/host/index.js";
import { memoize } from "../../../../core/collections.js";
import { MAX_BLOCK } from "../../../../engines/gemm/host/blocking.js";
import { multiplyStrip, PITCH } from "../../../../engines/gemm/host/microkernel.js";
import { packedBlock } from "../../../../engines/gemm/host/pack.js";
import { rowWriter } from "../../../../engines/gemm/host/writer.js";
import { type ResultSpec, resultParams } from "../../../../engines/gemm/result.js";
import { elementType, input, u32 } from "../../../../kernel.js";
import { filterBlock } from "../../direct/host/filter-block.js";
import { type HostSpec, hostParams } from "../../direct/host/spec.js";

/** The scratch memory for the intermediate, in rows of one pixel by one block of depth. */
export const TILE_ROWS = MAX_BLOCK.rows;

/**
 * A chunk is a block of pixels for a span of the pointwise filters. The depthwise stage writes a few pixels at a
 * time straight into the strips that the product reads, and they are multiplied while still in the nearest cache.
 */
export const fusedKernel = memoize((spec: HostSpec, result: ResultSpec) => {
  const { target, precision } = spec;
  const params = {
    depthwise: hostParams(spec),
    panels: input(elementType(precision)),
    result: resultParams(result, precision),
    pixels: u32,
    columns: u32,
    paddedColumns: u32,
    blockPixels: u32,
    /** How many pixels the depthwise stage does at a time. */
    batchPixels: u32,
    spanColumns: u32,
    blockColumns: u32,
    blockDepth: u32,
    /** One if the intermediate is kept for later blocks of columns; else zero. */
    keepsTile: u32,
    /** One if the depth takes several blocks, so that each pixel's sums must be kept; else zero. */
    keepsAccumulators: u32,
  };
  return hostKernel({ name: "separable", target, precision, params }, (p, chunk) => {
    const [down, across] = unravel(chunk, [p.columns.ceilDiv(p.spanColumns)]);
    const firstPixel = down.mul(p.blockPixels);
    const spanStart = across.mul(p.spanColumns);
    const pixels = p.pixels.sub(firstPixel).min(p.blockPixels);
    const spanEnd = spanStart.add(p.spanColumns).min(p.columns);
    const batch = HostInt.of(0);
    const k = p.depthwise.filters;
    const tile = scratch(precision, TILE_ROWS * PITCH.strip);
    const blockSums = scratch(precision, TILE_ROWS * PITCH.accumulators);

    loop({ from: spanStart, to: spanEnd, step: p.blockColumns }, (firstColumn) => {
      const columns = spanEnd.sub(firstColumn).min(p.blockColumns);
      const write = rowWriter(p.result, { spec: result, precision, batch, firstColumn, columns });
      const isMissing = firstColumn.sub(spanStart).mul(p.keepsTile).eq(0);

      loop({ to: k, step: p.blockDepth }, (firstDepth) => {
        const depth = k.sub(firstDepth).min(p.blockDepth);
        const panels = packedBlock(p.panels, batch, { firstColumn, columns, firstDepth, depth }, p.paddedColumns, k);
        const convolve = filterBlock(spec, p.depthwise, firstDepth, depth);
        const tileRow = firstDepth.div(p.blockDepth).mul(p.blockPixels);

        loop({ to: pixels, step: p.batchPixels }, (first) => {
          const count = pixels.sub(first).min(p.batchPixels);
          const strips = tile.at(tileRow.add(first).mul(p.keepsTile).mul(PITCH.strip));
          when(isMissing, () =>
            convolve(firstPixel.add(first), count, (band, run) => {
              const start = strips.at(band.done.mul(PITCH.strip).add(run.done));
              return { output: { start, row: band.width.mul(PITCH.strip), pixel: PITCH.strip, filter: 1 } };
            }),
          );

          // The strips are equally tall, since a very short one cannot keep the FMA units busy.
          const done = new IntVariable(0);
          const stripsLeft = new IntVariable(count.ceilDiv(target.tile.rows));
          loopWhile(
            () => done.lt(count),
            () => {
              const rows = count.sub(done).ceilDiv(stripsLeft);
              const top = first.add(done);
              const strip = { start: strips.at(done.mul(PITCH.strip)), rowPitch: PITCH.strip, depthPitch: 1 };
              const accumulators = blockSums.at(top.mul(p.keepsAccumulators).mul(PITCH.accumulators));
              multiplyStrip({ target, precision, strip, rows, panels, columns, depth, accumulators, firstDepth });
              when(k.le(firstDepth.add(depth)), () =>
                loop(rows, (row) => write(firstPixel.add(top).add(row), accumulators.at(row.mul(PITCH.accumulators)))),
              );
              done.set(done.add(rows));
              stripsLeft.set(stripsLeft.sub(1));
            },
          );
        });
      });
    });
  });
});
