// The kernel for a few rows of activations, which is bound by reading the weights. Four lanes share a line, and each
// unpacks whole groups of it, so no scale is computed twice. A tensor core may sum in any order that both operands
// agree on, so a lane's weights go into its fragment in the order in which they are stored.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { type DType, precisionOf, type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { commonAlignment } from "../../../../core/integers.js";
import type { WeightFormat } from "../../../../core/weight-format.js";
import { rowTileAt } from "../../../../engines/gemm/groups.js";
import { columnWriter } from "../../../../engines/gemm/sm80/writer.js";
import {
  block,
  type ConstPointer,
  comment,
  divisor,
  elementType,
  exit,
  type Float,
  f32,
  i64,
  input,
  kernel,
  loop,
  pipeline,
  range,
  shared,
  thread,
  type U32,
  u8,
  u32,
  unravel,
  Vec,
  variable,
  warp,
  when,
} from "../../../../kernel.js";
import { threadWeights } from "../../unpack/gpu-reader.js";
import { bytesFor, memoizeByFormat } from "../../unpack/planes.js";
import { applyGate, type LayerSpec, layerParams } from "../problem.js";
import { canUnderflow, exactDot, smallestScale } from "./f16-range.js";
import { lineStart, matricesAt, ROW_PARAMS } from "./lines.js";
import { fmaCore, tensorCore } from "./skinny-cores.js";
import { QUAD_LANES, rowCopier, rowLayout } from "./stage.js";

const WARP_LINES = 16;
/** Weights of a line that a lane unpacks at a time. */
const PIECE = 8;

export interface SkinnyShape {
  /** Rows of activations that a block takes. */
  readonly vectors: number;
  readonly warpsAcross: number;
  /** Warps that share the same lines, and split K between them. */
  readonly warpsDeep: number;
  readonly stages: number;
}

export interface SkinnySpec extends SkinnyShape, LayerSpec {
  readonly core: "mma" | "fma";
  readonly dtype: RealDType;
  /** The alignment of the rows of each plane. */
  readonly alignments: readonly number[];
  readonly hasAsyncCopy: boolean;
}

/** What a stage holds: the planes, and then the activations. */
export function stageLayout(format: WeightFormat, dtype: DType, { vectors, warpsAcross, warpsDeep }: SkinnyShape) {
  // A run is what one lane takes from a stage: a quarter of the largest block, or 128 bytes of plain floats.
  const run = format.code ? 64 : 128 / bytesFor(format, 1)[0];
  const runs = QUAD_LANES * warpsDeep;
  const lines = WARP_LINES * warpsAcross;
  const isSeparate = !format.code || format.blockSize <= run;
  const planes = bytesFor(format, run).map((bytes) => rowLayout(lines, bytes, runs, isSeparate));
  const x = rowLayout(vectors, run * sizeOf(dtype), runs, true);
  const offsets = range(planes.length + 1).map((i) => planes.slice(0, i).reduce((sum, { bytes }) => sum + bytes, 0));
  return { run, isSeparate, lines, depth: runs * run, planes, x, offsets, bytes: offsets[planes.length] + x.bytes };
}

/** The rows that a block takes, and with routing their matrix. */
function bandAt({ routing, vectors }: SkinnySpec, routes: ConstPointer<U32> | undefined, band: U32, m: U32) {
  if (!routes) return { group: undefined, firstRow: band.mul(vectors), endRow: m };
  return routing === "groups"
    ? rowTileAt(routes, band)
    : { group: routes.load(band), firstRow: band, endRow: band.add(1) };
}

export const skinnyKernel = memoizeByFormat((format, spec: SkinnySpec) => {
  const { vectors, warpsAcross, warpsDeep, stages, matrices } = spec;
  const element = elementType(spec.dtype);
  const precision = precisionOf(spec.dtype);
  const real = elementType(precision);
  const threads = warpsAcross * warpsDeep * WARP_SIZE;
  const layout = stageLayout(format, spec.dtype, spec);
  const { run, lines, depth, offsets } = layout;
  const routes = spec.routing && input(u32);
  const params = { ...ROW_PARAMS, ...layerParams(format, spec, precision), bands: divisor, routes };
  const name = `skinny_${format.name}_${spec.core}_${spec.dtype}_x${vectors}`;
  const sharedBytes = Math.max(stages * layout.bytes, warpsDeep * vectors * lines * sizeOf(precision));

  return kernel({ name, threads, params, minBlocks: 1 }, (p) => {
    const memory = shared(u8, sharedBytes, { align: 128 });
    // With several bands of rows, neighbouring blocks read the same weights, which then come from the cache.
    const [tile, band] = unravel(block.x, [p.bands]);
    const firstLine = tile.mul(lines);
    const { group, firstRow, endRow } = bandAt(spec, p.routes, band, p.m);
    if (spec.routing === "groups") exit(firstRow.ge(endRow));
    const planes = matricesAt(p.matrices, group);
    // Lines past the edge repeat the last one, and their sums are dropped.
    const locateLine = (plane: number, line: U32) =>
      lineStart(planes, plane, firstLine.add(line).min(p.n.mul(matrices).sub(1)));
    const copiers = layout.planes.map((plane, i) => {
      const source = {
        locate: (line: U32) => ({ start: locateLine(i, line) }),
        length: p.k.div(format.blockSize).mul(format.blockBytes[i]),
        width: commonAlignment(spec.alignments[i], [plane.rowBytes]),
      };
      return rowCopier(plane, source, threads, spec.hasAsyncCopy);
    });
    const locateRow = (row: U32) => ({
      start: p.x.at(firstRow.add(row).to(i64).mul(p.xRowBytes)),
      exists: firstRow.add(row).lt(endRow),
    });
    const length = p.k.mul(sizeOf(spec.dtype));
    copiers.push(rowCopier(layout.x, { locate: locateRow, length, width: 16 }, threads, spec.hasAsyncCopy));

    const core = spec.core === "mma" ? tensorCore(element, vectors) : fmaCore(real, vectors);
    const slice = thread.warp.rem(warpsDeep);
    const part = thread.lane.rem(QUAD_LANES);
    const line = thread.warp.div(warpsDeep).mul(WARP_LINES).add(thread.lane.div(QUAD_LANES));
    const ownRun = slice.mul(QUAD_LANES).add(part);
    const tensorsOf = (stage: U32) => offsets.map((offset) => memory.at(stage.mul(layout.bytes)).at(offset));

    const roundsToF16 = spec.core === "mma" && spec.dtype === "f16" && format.code !== undefined;
    const leastScale = roundsToF16 && canUnderflow(format) ? variable(f32.of(Infinity)) : undefined;

    const accumulators = pipeline<U32, Float>({
      stages,
      steps: p.k.add(depth - 1).div(depth),
      slices: 1,
      readAhead: false,
      initial: range(core.accumulators).map(() => real.of(0)),
      fill: (stage, step) => tensorsOf(stage).flatMap((tensor, i) => copiers[i](tensor, step)),
      read: (stage) => [stage],
      use([stage], initial) {
        const tensors = tensorsOf(stage);
        // A run that is part of a larger block is found from the start of the warp's four runs.
        const [start, unit] = layout.isSeparate ? [ownRun, 1] : [slice, QUAD_LANES];
        const weights = range(2).map((half) =>
          threadWeights(format, {
            rows: layout.planes.map(({ pitch, runBytes, padding }, i) =>
              tensors[i]
                .at(line.mul(pitch).add(start.mul(unit * runBytes + padding)))
                .at(half * (WARP_LINES / 2) * pitch),
            ),
            alignments: layout.planes.map(({ runBytes }) => commonAlignment(16, [unit * runBytes])),
            first: part.mul(run),
            step: run,
            end: unit * run,
          }),
        );
        for (let index = 0; leastScale && index < run; index += format.groupSize) {
          const scales = weights.map((it) => it.affine(index).scale.abs());
          leastScale.update((least) => scales.reduce((a, b) => b.eq(0).select(a, a.min(b)), least));
        }
        const { pitch, runBytes, padding } = layout.x;
        const rows = core.reads.map((row) =>
          tensors[layout.planes.length].at(row.mul(pitch).add(ownRun.mul(runBytes + padding))).as(element),
        );
        return range(run / PIECE).reduce<readonly Float[]>((partial, i) => {
          const values = weights.map((it) => it.values(i * PIECE, PIECE, spec.core === "fma"));
          const activations = rows.map((row) => row.load(i * PIECE, { width: PIECE }));
          return core.multiply(values, activations, partial);
        }, initial);
      },
    });

    comment("The warps that share a line add up their sums, in a fixed order.");
    const totals = memory.as(real);
    for (const { row, half, sum } of core.finish(accumulators)) {
      const mask = spec.core === "mma" ? row.lt(vectors) : part.eq(0);
      totals.at(slice.mul(vectors).add(row).mul(lines).add(line)).store(half * (WARP_LINES / 2), sum, { mask });
    }
    if (roundsToF16) {
      comment("A warp whose weights left f16's range does its part again in f32.");
      const nanIfOverflowed = accumulators.reduce((zero, sum) => sum.fma(0, zero), real.of(0));
      const overflowed = nanIfOverflowed.eq(0).not();
      const isOutOfRange = leastScale ? overflowed.or(leastScale.get().lt(smallestScale(format))) : overflowed;
      when(warp.any(isOutOfRange), () => {
        warp.sync();
        loop(endRow.sub(firstRow).min(vectors).mul(WARP_LINES), (item) => {
          const row = item.div(WARP_LINES);
          const own = thread.warp.div(warpsDeep).mul(WARP_LINES).add(item.rem(WARP_LINES));
          const rows = layout.planes.map((_, i) => locateLine(i, own));
          const bounds = { from: slice.mul(QUAD_LANES * run), to: p.k, step: depth };
          const sum = exactDot(format, { rows, alignments: spec.alignments }, locateRow(row).start, bounds);
          totals.store(slice.mul(vectors).add(row).mul(lines).add(own), sum, { mask: thread.lane.eq(0) });
        });
      });
    }
    block.sync();
    const columns = lines / matrices;
    const options = { spec: spec.result, real, width: 1, batch: u32.of(0), m: endRow, n: p.n };
    const write = columnWriter(p.result, options, tile.mul(columns).add(thread.index.rem(columns)));
    loop({ from: thread.index, to: vectors * columns, step: threads }, (place) => {
      const parts = range(warpsDeep).map((i) =>
        totals.at(place.mul(matrices)).load(i * vectors * lines, { width: matrices }),
      );
      write(firstRow.add(place.div(columns)), Vec.of([applyGate(spec.gate, parts.reduce((a, b) => a.add(b)).lanes)]));
    });
  });
});
