// The transforms on a GPU. A thread holds one tile of a few neighbouring channels in registers.

import type { Hardware } from "../../../backends/backend.js";
import { chunked, memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, commonAlignment, roundUp } from "../../../core/integers.js";
import { finish } from "../../../engines/epilogue.js";
import { offsetOf, streamingCost, threadItem } from "../../../engines/gpu.js";
import {
  allOf,
  elementType,
  type Float,
  type I32,
  type I64,
  i32,
  i64,
  kernel,
  loop,
  type ParamsOf,
  type Pred,
  range,
  type U32,
  u32,
  unravel,
  Vec,
  variable,
  when,
} from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import { foldOnGpu } from "../epilogue.js";
import { type Matrix, TAPS, transform } from "./matrices.js";
import {
  CHANNEL,
  COLUMN,
  type EXTENT_PARAMS,
  type Gather,
  gatherArguments,
  gatherParams,
  imagesOf,
  type OperandParams,
  POINT,
  ROW,
  type Scatter,
  type ScatterSpec,
  type Stage,
  type StageSpec,
  scatterArguments,
  scatterParams,
  scatterSpec,
  stageSpec,
} from "./stages.js";

const THREADS = 128;

/** Neighbouring threads follow the points' memory, so that their accesses coalesce. */
interface Mapping {
  readonly along: "channels" | "tiles";
  /** Channels per thread. */
  readonly width: number;
  /** For contiguous rows: the pixels in one access, and the pixels of a tile before the first aligned access. */
  readonly run: number;
  readonly lead: number;
}

/** The accesses that one row of a tile takes, each as its columns. */
function runsOf({ run, lead }: Mapping, side: number): number[][] {
  const pieces = [...chunked(range(lead), 1), ...chunked(range(side).slice(lead), run)];
  return pieces.flatMap((piece) => (piece.length === run ? [piece] : chunked(piece, 1)));
}

/** One row or column of a thread's tile. */
interface Position {
  readonly index: I64;
  readonly isInside: Pred;
}

/** Finds the thread's work, and ends a thread that has none. */
function locate(p: ParamsOf<typeof EXTENT_PARAMS>, { along, width }: Mapping, side: number, starts?: readonly I32[]) {
  const item = threadItem(THREADS, p.items);
  const [group, middle, last] = unravel(item, p.sizes);
  const [tile, channel] = along === "channels" ? [middle, last.mul(width)] : [last, middle.mul(width)];
  const [image, ...place] = unravel(tile.add(p.firstTile), [p.down, p.across]);
  const [rows, columns] = [image.lt(p.images).select(p.rows, 0), p.columns].map((size, axis) =>
    range(side).map((i): Position => {
      const index = place[axis]
        .mul(p.step)
        .to(i32)
        .add(starts ? starts[axis].add(i) : i);
      return { index: index.to(i64), isInside: index.to(u32).lt(size) };
    }),
  );
  return {
    group,
    channel,
    rows,
    columns,
    /** Where one of the tile's rows starts. */
    placeOf: (row: number): U32[] => [image, group, channel, place[0].mul(p.step).add(row), place[1].mul(p.step)],
    pixelOffset: (strides: readonly I64[]): ((row: Position, column: Position) => I64) => {
      const plane = offsetOf([image, group, channel], strides);
      return (row, column) => plane.add(row.index.mul(strides[ROW])).add(column.index.mul(strides[COLUMN]));
    },
    pointOffset: (strides: readonly I64[]): ((point: number) => I64) => {
      const first = offsetOf([group, channel, tile] satisfies U32[], strides.slice(1));
      return (point) => first.add(strides[POINT].mul(point));
    },
  };
}

/** matrix × tile × matrixᵀ, handed over a row at a time so that its registers are soon free again. */
function transformTile(
  matrix: Matrix,
  read: (row: number, column: number) => Vec<Float>,
  write: (row: number, values: readonly Vec<Float>[]) => void,
): void {
  const byLane = (line: readonly Vec<Float>[]): Vec<Float>[] => {
    const laneOf = (lane: number): Float[] => line.map((it) => it.lanes[lane]);
    const lanes = line[0].lanes.map((_, lane) => transform(matrix, laneOf(lane)));
    return matrix.map((_, i) => Vec.of(lanes.map((values) => values[i])));
  };
  const side = range(matrix[0].length);
  const columns = side.map((column) => byLane(side.map((row) => read(row, column))));
  for (const row of matrix.keys()) write(row, byLane(columns.map((column) => column[row])));
}

const gatherKernel = memoize((spec: StageSpec, mapping: Mapping) => {
  const { name, matrix } = spec;
  return kernel({ name, threads: THREADS, params: gatherParams(spec) }, (p) => {
    const { rows, columns, pixelOffset, pointOffset } = locate(p, mapping, matrix[0].length, p.starts);
    const pixel = pixelOffset(p.image.strides);
    const point = pointOffset(p.points.strides);
    const tile = rows.map((row) =>
      runsOf(mapping, columns.length).flatMap(([j, ...rest]) => {
        const access = { width: mapping.width * (1 + rest.length), mask: row.isInside.and(columns[j].isInside) };
        return chunked(p.image.data.load(pixel(row, columns[j]), access).lanes, mapping.width);
      }),
    );
    transformTile(
      matrix,
      (i, j) => Vec.of(tile[i][j]).to(elementType(spec.precision)),
      (i, line) => {
        for (const [j, values] of line.entries()) p.points.data.store(point(i * matrix.length + j), values);
      },
    );
  });
});

/**
 * The slow path, which replaces each NaN or infinite output by its plain sum. `line` holds a few channels of
 * neighbouring pixels, and the coordinates are those of the first pixel.
 */
function redoSums(
  { x, filters, starts, rows, columns, channels }: ParamsOf<OperandParams>,
  [image, group, filter, top, left]: readonly U32[],
  line: readonly Vec<Float>[],
): Vec<Float>[] {
  const real = line[0].type;
  const isKept = (value: Float) => value.abs().lt(Infinity);
  const results = line.map(({ lanes }) => lanes.map(variable));
  when(allOf(line.flatMap(({ lanes }) => lanes.map(isKept))).not(), () => {
    const sums = line.map(({ lanes }) => lanes.map(() => variable(real.of(0))));
    loop(channels.mul(TAPS * TAPS), (term) => {
      const [channel, i, j] = unravel(term, [TAPS, TAPS]);
      const weights = line[0].lanes.map((_, lane) =>
        filters.data.load(offsetOf([filter.add(lane), group, channel, i, j], filters.strides)).to(real),
      );
      // As a u32 a negative position is huge, so one comparison covers both edges.
      const row = top.add(i).add(starts[0].to(u32));
      const cells = x.data.at(offsetOf([image, group, channel, row], x.strides));
      for (const [pixel, ofPixel] of sums.entries()) {
        const column = left.add(j).to(i32).add(starts[1]).add(pixel).to(u32);
        const mask = row.lt(rows).and(column.lt(columns));
        const value = cells.load(column.to(i64).mul(x.strides[COLUMN]), { mask }).to(real);
        for (const [lane, sum] of ofPixel.entries()) sum.update((it) => value.fma(weights[lane], it));
      }
    });
    for (const [pixel, ofPixel] of results.entries())
      for (const [lane, result] of ofPixel.entries())
        result.update((it) => isKept(it).select(it, sums[pixel][lane].get()));
  });
  return results.map((ofPixel) => Vec.of(ofPixel.map((result) => result.get())));
}

const scatterKernel = memoize((spec: ScatterSpec, mapping: Mapping) => {
  const { name, matrix } = spec;
  const { width } = mapping;
  const real = elementType(spec.precision);
  const params = scatterParams(spec);
  // Left to itself, ptxas spills in the slow path's loop to fit one more block.
  return kernel({ name, threads: THREADS, params, minBlocks: params.operands && 1 }, (p) => {
    const { group, channel, rows, columns, placeOf, pixelOffset, pointOffset } = locate(p, mapping, matrix.length);
    const pixel = pixelOffset(p.image.strides);
    const point = pointOffset(p.points.strides);
    const addend = p.addend && { data: p.addend.data, pixel: pixelOffset(p.addend.strides) };
    const affines = range(width).map((lane) =>
      foldOnGpu(p.epilogue, group.mul(p.channels).add(channel).add(lane), real),
    );
    transformTile(
      matrix,
      (i, j) => p.points.data.load(point(i * matrix[0].length + j), { width }).to(real),
      (i, transformed) => {
        const line = p.operands ? redoSums(p.operands, placeOf(i), transformed) : transformed;
        const masks = columns.map(({ isInside }) => isInside.and(rows[i].isInside));
        // The addend may be the output, so no load can pass a store: a row's loads all go first.
        const runs = runsOf(mapping, columns.length);
        const addends = runs.map(([j, ...rest]) =>
          addend?.data
            .load(addend.pixel(rows[i], columns[j]), { width: width * (1 + rest.length), mask: masks[j] })
            .to(real),
        );
        for (const [k, run] of runs.entries()) {
          const sums = Vec.concat(run.map((j) => line[j]));
          const values = sums.map((sum, at) =>
            finish(sum, affines[at % width], spec.activation, addends[k]?.lanes[at]),
          );
          p.image.data.store(pixel(rows[i], columns[run[0]]), values.to(p.image.data.type), { mask: masks[run[0]] });
        }
      },
    );
  });
});

function mappingOf({ points, tiling }: Stage, images: readonly View[], firstColumn = 0) {
  const [, groups, channels, tiles] = points.shape;
  const width = Math.min(...[points, ...images].map((view) => view.widthAlong(CHANNEL)));
  const along = points.strides[CHANNEL] === 1 ? "channels" : "tiles";
  const work = along === "channels" ? [groups, tiles, channels / width] : [groups, channels / width, tiles];
  const run =
    width > 1 ? 1 : commonAlignment(Math.min(...images.map((view) => view.widthAlong(COLUMN))), [tiling.step]);
  const lead = roundUp(firstColumn, run) - firstColumn;
  const mapping: Mapping = { along, width, run, lead };
  return { mapping, work, blocks: ceilDiv((groups * tiles * channels) / width, THREADS) };
}

/** The overlap of the tiles comes from the cache. */
function trafficCost({ points, tiling }: Stage, images: readonly View[], hardware: Hardware): number {
  const pixels = (points.count / points.shape[POINT]) * tiling.step ** 2;
  const perPixel = images.reduce((sum, { dtype }) => sum + sizeOf(dtype), 0);
  return streamingCost(hardware, points.count * sizeOf(points.dtype) + pixels * perPixel);
}

export const gpuGather: Algorithm<Gather> = defineAlgorithm("winograd/gather", "gpu", {
  name: "gather",
  obstacle: ({ panels }) => panels && "only host kernels write panels",
  cost: (stage, hardware) => trafficCost(stage, [stage.image], hardware),
  plan(stage, planner) {
    const { mapping, work, blocks } = mappingOf(stage, [stage.image], stage.starts[1]);
    planner.launch(gatherKernel(stageSpec(stage), mapping), blocks, gatherArguments(stage, work));
  },
});

export const gpuScatter: Algorithm<Scatter> = defineAlgorithm("winograd/scatter", "gpu", {
  name: "scatter",
  cost: (stage, hardware) => trafficCost(stage, imagesOf(stage), hardware),
  plan(stage, planner) {
    const { mapping, work, blocks } = mappingOf(stage, imagesOf(stage));
    planner.launch(scatterKernel(scatterSpec(stage), mapping), blocks, scatterArguments(stage, work));
  },
});
