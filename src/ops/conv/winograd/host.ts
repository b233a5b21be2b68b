// The transforms on the CPU. Vectors run along the channels. A tile does not fit in the registers, so its columns are
// transformed into scratch memory, and its rows from there.

import type { Hardware } from "../../../backends/backend.js";
import {
  firstLanes,
  type HostInt,
  type HostParamsOf,
  HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  loopWhile,
  rarely,
  scratch,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import type { Precision } from "../../../core/dtypes.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { dot, type Spacing, spacingOf } from "../../../engines/axes.js";
import { finish } from "../../../engines/epilogue.js";
import { forEachItem, hostComputeCost, hostOf, launchItems, lineAt } from "../../../engines/host.js";
import { finiteLanes, hasNonFinite, someLane } from "../../../engines/host-finite.js";
import { KeptAffine } from "../../../engines/kept-affine.js";
import { i64, u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import { foldOnHost } from "../epilogue.js";
import { marginOf } from "../loops.js";
import { TAPS, transform } from "./matrices.js";
import {
  CHANNEL,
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

/** How many channels of a tile are transformed together. Half-done, they stay in the first-level cache. */
const BLOCK = 128;

/** The extra cache line keeps the pixels of a tile out of each other's cache sets. */
const PITCH = BLOCK + 16;

/** An item is one block of channels of one tile. */
function locate(p: HostParamsOf<typeof EXTENT_PARAMS>, item: HostInt, blockWidth: HostInt | number) {
  const [group, block, tile] = unravel(item, p.sizes);
  const [image, down, across] = unravel(tile.add(p.firstTile), [p.down, p.across]);
  const channel = block.mul(blockWidth);
  const count = p.channels.sub(channel).min(blockWidth);
  return { group, block, tile, image, channel, count, top: down.mul(p.step), left: across.mul(p.step) };
}

/** Stores lines that lie a constant distance apart, which takes one address for all. */
function storeLines(to: HostPointer, pitch: number, values: readonly HostVector[]): void {
  for (const [i, value] of values.entries()) to.at(i * pitch).store(value);
}

const loadLines = (from: HostPointer, count: number): HostVector[] =>
  range(count).map((i) => from.at(i * PITCH).load());

const gatherKernel = memoize((spec: StageSpec, spacing: Spacing, target: HostTarget) => {
  const { name, matrix, dtype, precision } = spec;
  const height = matrix.length;
  const side = matrix[0].length;
  const lanes = lanesOf(target, precision);
  const params = { ...gatherParams(spec), perChunk: u32, blockWidth: u32, blockStride: i64, fillsTo: u32 };
  return hostKernel({ name, target, precision, params }, (p, chunk) => {
    const halfway = scratch(precision, height * side * PITCH);
    const zeros = scratch(dtype, BLOCK);
    loop({ to: BLOCK, step: lanes }, (index) => zeros.at(index).store(HostVector.of(0)));
    forEachItem(chunk, p, (item) => {
      const { group, block, tile, image, channel, count, top, left } = locate(p, item, p.blockWidth);
      const plane = p.image.data.at(dot([image, group, channel], p.image.strides));
      const filled = count.ceilDiv(p.fillsTo).mul(p.fillsTo);
      const firstRow = top.add(p.starts[0]);
      loop(side, (j) => {
        const column = left.add(p.starts[1]).add(j);
        const margin = marginOf(column, p.columns).min(p.images.sub(1).sub(image));
        const start = plane.at(dot([firstRow, column], p.image.strides.slice(ROW)));
        const lines = range(side).map((i) => {
          const row = firstRow.add(i);
          const address = new IntVariable(start.at(p.image.strides[ROW].mul(i)).address);
          const step = new IntVariable(p.image.strides[CHANNEL]);
          when(margin.min(marginOf(row, p.rows)).lt(0), () => {
            address.set(zeros.address);
            step.set(0);
          });
          return lineAt(HostPointer.from(dtype, address), spacing, step);
        });
        const to = halfway.at(j.mul(PITCH));
        // Lanes past the last channel are cleared, since stale subnormals would be slow to multiply.
        const cleared = (): HostVector[] => matrix.map(() => HostVector.of(0));
        loop({ from: count.div(lanes).mul(lanes), to: filled, step: lanes }, (index) =>
          storeLines(to.at(index), side * PITCH, cleared()),
        );
        sweep(count, (index, partial) => {
          const cells = lines.map((line) => line.load(index, partial));
          const values = transform(matrix, cells);
          const mask = partial && firstLanes(partial);
          storeLines(to.at(index), side * PITCH, mask ? values.map((value) => value.bitwise("and", mask)) : values);
        });
      });
      const [pointStride, groupStride, , tileStride] = p.points.strides;
      const first = p.points.data.at(dot([group, block, tile], [groupStride, p.blockStride, tileStride]));
      loop(height, (i) => {
        const from = halfway.at(i.mul(side * PITCH));
        const to = range(height).map((j) => first.at(i.mul(height).add(j).mul(pointStride)));
        loop({ to: filled, step: lanes }, (index) => {
          for (const [j, value] of transform(matrix, loadLines(from.at(index), side)).entries())
            to[j].at(index).store(value);
        });
      });
    });
  });
});

/** The slow path, which replaces each NaN or infinity among `count` neighbouring channels by its plain sum. */
function redoSums(
  { x, filters, starts, rows, columns, channels }: HostParamsOf<OperandParams>,
  [image, group, filter, top, left]: readonly HostInt[],
  sums: HostPointer,
  count: HostInt,
): void {
  const isKept = finiteLanes(sums.load());
  // The loop ends once every lane is NaN, so the lanes that need no new sum start as NaN.
  const sum = new VectorVariable(firstLanes(count).select(isKept.select(Number.NaN, 0), Number.NaN));
  const channel = new IntVariable(0);
  loopWhile(
    () => channel.lt(someLane(sum.eq(sum)).mul(channels)),
    () => {
      loop(TAPS, (i) =>
        loop(TAPS, (j) => {
          const row = top.add(starts[0]).add(i);
          const column = left.add(starts[1]).add(j);
          const margin = marginOf(row, rows).min(marginOf(column, columns));
          const weights = filters.data
            .at(dot([filter, group, channel, i, j], filters.strides))
            .load({ count, stride: filters.strides[0] });
          when(
            margin.lt(0),
            () => sum.set(weights.fma(0, sum)),
            () => sum.set(weights.fma(x.data.at(dot([image, group, channel, row, column], x.strides)).splat(), sum)),
          );
        }),
      );
      channel.set(channel.add(1));
    },
  );
  sums.store(isKept.select(sums.load(), sum));
}

/** `spacings` are those of the channels of the image and of the addend. */
const scatterKernel = memoize((spec: ScatterSpec, spacings: readonly Spacing[], target: HostTarget) => {
  const { name, matrix, precision } = spec;
  const height = matrix.length;
  const side = matrix[0].length;
  const lanes = lanesOf(target, precision);
  const params = { ...scatterParams(spec), perChunk: u32 };
  return hostKernel({ name, target, precision, params }, (p, chunk) => {
    const [halfway, sums] = [side * height, height].map((lines) => scratch(precision, lines * PITCH));
    const { operands } = p;
    const folded = new KeptAffine(precision, BLOCK);
    forEachItem(chunk, p, (item) => {
      const { group, tile, image, channel, count, top, left } = locate(p, item, BLOCK);
      // The channels change only at a chunk's first item and at the first tile.
      when(item.sub(chunk.mul(p.perChunk)).min(tile).eq(0), () => {
        const first = group.mul(p.channels).add(channel);
        sweep(count, (index, partial) => folded.store(index, foldOnHost(p.epilogue, first.add(index), partial, 1)));
      });
      const first = p.points.data.at(dot([group, channel, tile], p.points.strides.slice(1)));
      loop(side, (j) => {
        const from = range(side).map((i) => first.at(j.add(i * side).mul(p.points.strides[POINT])));
        const to = halfway.at(j.mul(PITCH));
        const loadAll = (index: HostInt): HostVector[] => from.map((line) => line.at(index).load());
        loop({ to: count, step: lanes }, (index) =>
          storeLines(to.at(index), side * PITCH, transform(matrix, loadAll(index))),
        );
      });
      loop(p.rows.sub(top).min(height), (i) => {
        const from = halfway.at(i.mul(side * PITCH));
        // This total is finite only if all of the row's sums are.
        const total = new VectorVariable(0);
        loop({ to: count, step: lanes }, (index) => {
          const values = transform(matrix, loadLines(from.at(index), side));
          storeLines(sums.at(index), PITCH, values);
          if (operands) total.set(total.add(values.reduce((a, b) => a.add(b))));
        });
        const width = p.columns.sub(left).min(height);
        if (operands) {
          rarely(hasNonFinite(total).ne(0), () =>
            loop(width, (j) =>
              loop({ to: count, step: lanes }, (index) => {
                const pixel = [image, group, channel.add(index), top.add(i), left.add(j)];
                redoSums(operands, pixel, sums.at(j.mul(PITCH).add(index)), count.sub(index).min(lanes));
              }),
            ),
          );
        }
        loop(width, (j) => {
          const pixel = [image, group, channel, top.add(i), left.add(j)];
          const [output, addend] = [p.image, p.addend].map(
            (it, k) => it && lineAt(it.data.at(dot(pixel, it.strides)), spacings[k], it.strides[CHANNEL]),
          );
          const line = sums.at(j.mul(PITCH));
          sweep(count, (index, partial) => {
            const affine = folded.load(index);
            const value = finish(line.at(index).load(), affine, spec.activation, addend?.load(index, partial));
            output?.store(index, value, partial);
          });
        });
      });
    });
  });
});

/** The items along each of three axes, and the weight of one. An item is a block of channels of one tile. */
function workOf({ points }: Stage, blockWidth: number) {
  const [count, groups, channels, tiles] = points.shape;
  return { work: [groups, ceilDiv(channels, blockWidth), tiles], weight: count * Math.min(channels, blockWidth) };
}

/** Rough costs in cycles: per point of an item and of a vector, and per element that is moved alone. */
const CYCLES = { item: 12, vector: 7, element: 3.5 } as const;

function stageCost({ points }: Stage, images: readonly View[], pixels: number, hardware: Hardware): number {
  const { target } = hostOf(hardware);
  const [count, groups, channels, tiles] = points.shape;
  const lanes = lanesOf(target, points.dtype as Precision);
  const alone = images.reduce((sum, { strides }) => sum + (strides[CHANNEL] === 1 ? channels % lanes : channels), 0);
  const perPoint = ceilDiv(channels, BLOCK) * CYCLES.item + ceilDiv(channels, lanes) * CYCLES.vector;
  const cycles = groups * tiles * (count * perPoint + pixels * alone * CYCLES.element);
  return hostComputeCost(hardware, cycles);
}

export const hostGather: Algorithm<Gather> = defineAlgorithm("winograd/host-gather", "cpu", {
  name: "gather",
  cost: (stage, hardware) => stageCost(stage, [stage.image], stage.matrix[0].length ** 2, hardware),
  plan(stage, planner) {
    const spec = stageSpec(stage);
    const { target } = hostOf(planner.hardware);
    const { panels } = stage;
    const { width: blockWidth = BLOCK, stride: blockStride = BLOCK } = panels ?? {};
    const fillsTo = panels?.width ?? lanesOf(target, spec.precision);
    const { work, weight } = workOf(stage, blockWidth);
    const kernel = gatherKernel(spec, spacingOf(stage.image.strides[CHANNEL]), target);
    launchItems(planner, kernel, weight, { ...gatherArguments(stage, work), blockWidth, blockStride, fillsTo });
  },
});

export const hostScatter: Algorithm<Scatter> = defineAlgorithm("winograd/host-scatter", "cpu", {
  name: "scatter",
  cost: (stage, hardware) => stageCost(stage, imagesOf(stage), stage.matrix.length ** 2, hardware),
  plan(stage, planner) {
    const spacings = imagesOf(stage).map(({ strides }) => spacingOf(strides[CHANNEL]));
    const { work, weight } = workOf(stage, BLOCK);
    const kernel = scatterKernel(scatterSpec(stage), spacings, hostOf(planner.hardware).target);
    launchItems(planner, kernel, weight, scatterArguments(stage, work));
  },
});
