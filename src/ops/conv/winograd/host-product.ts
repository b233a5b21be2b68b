// The forward pass's products on the CPU. They differ from the GEMM engine's in three ways. Both operands are made
// in the layout that the loop reads, so nothing is packed. There are few rows, so the filters must arrive from memory
// while others are multiplied. And the sums are kept short, because the output transform magnifies their errors.
import type { Hardware } from "../../../backends/backend.js";
import {
  CACHE_LINE_BYTES,
  HostInt,
  type HostParamsOf,
  HostPointer,
  type HostTarget,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  loopWhile,
  scratch,
  unravel,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, range, roundUp } from "../../../core/integers.js";
import { dot } from "../../../engines/axes.js";
import { panelWidth } from "../../../engines/gemm/host/blocking.js";
import { CPU, forEachItem, hostComputeCost, hostOf, launchItems } from "../../../engines/host.js";
import { elementType, i64, input, output, u32 } from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { F4 } from "./matrices.js";
import { type Gather, TILE } from "./stages.js";

/** A sum starts again from zero after this many channels, and the runs are then added up. F(4×4) needs short ones. */
const runFor = (points: number): number => (points === F4.points ? 32 : 256);

/** Each row's address takes a general register, and more than six of them would spill. */
const stripRows = ({ tile }: HostTarget): number => Math.min(tile.rows, 6);

/** One panel of filters times a few tiles. */
interface Strip {
  readonly inputs: HostPointer;
  readonly sums: HostPointer;
  readonly panel: HostPointer;
  /** The next address to prefetch, and how far it moves for each vector of depth. */
  readonly ahead: IntVariable;
  readonly aheadStep: HostInt;
}

function productParams(precision: Precision) {
  const real = elementType(precision);
  const strides = { point: i64, group: i64, tile: i64 };
  const tensors = {
    inputs: { data: input(real), ...strides },
    sums: { data: output(real), ...strides },
    filters: input(real),
  };
  return { ...tensors, groups: u32, panels: u32, depth: u32, run: u32, tiles: u32, items: u32, perChunk: u32 };
}

type Params = HostParamsOf<ReturnType<typeof productParams>>;

function multiplyStrip(target: HostTarget, precision: Precision, p: Params, strip: Strip, rows: number): void {
  const { depth, run } = p;
  const { panel, ahead } = strip;
  const lanes = lanesOf(target, precision);
  const width = panelWidth(target, precision);
  const size = sizeOf(precision);
  const at = (address: HostInt): HostPointer => HostPointer.from(precision, address);
  const offsets = range(target.tile.vectors).map((vector) => vector * lanes);
  const filters = new IntVariable(panel.address);
  const totals = scratch(precision, rows * width);
  const lines = range(rows).map((row) => ({
    address: new IntVariable(strip.inputs.at(p.inputs.tile.mul(row)).address),
    cells: offsets.map((offset) => ({ sum: new VectorVariable(0), total: totals.at(row * width + offset) })),
  }));
  const cells = lines.flatMap((line) => line.cells);
  const step = target.unroll > 1 ? lanes : 1;
  const multiplyStep = (): void => {
    for (const k of range(step)) {
      const weightAt = (offset: number) => at(filters).at(k * width + offset);
      const weights = offsets.map((offset) => weightAt(offset).load());
      for (const line of lines) {
        const value = at(line.address).at(k).splat();
        for (const [i, { sum }] of line.cells.entries()) sum.set(value.fma(weights[i], sum));
      }
    }
    for (let offset = 0; offset < (lanes * width) / 2; offset += CACHE_LINE_BYTES / size)
      at(ahead).at(offset).prefetch();
    ahead.set(ahead.add(strip.aheadStep));
    for (const { address } of lines) address.set(address.add(step * size));
  };
  loop({ to: depth, step: run }, (first) => {
    when(first.ne(0), () => {
      for (const { sum, total } of cells) {
        total.store(sum);
        sum.set(0);
      }
    });
    const length = depth.sub(first).min(run);
    const end = filters.add(length.mul(width * size));
    loopWhile(
      () => filters.lt(end),
      () => {
        multiplyStep();
        filters.set(filters.add(step * width * size));
      },
    );
    when(first.ne(0), () => {
      for (const { sum, total } of cells) sum.set(sum.add(total.load()));
    });
  });
  for (const [row, line] of lines.entries()) {
    const to = strip.sums.at(p.sums.tile.mul(row));
    for (const [i, { sum }] of line.cells.entries()) to.at(offsets[i]).store(sum);
  }
}

/** An item is one panel of one point and group. Items follow the filters' memory. */
const gemmKernel = memoize((target: HostTarget, precision: Precision) => {
  const params = productParams(precision);
  return hostKernel({ name: "winograd_product", target, precision, params }, (p, chunk) => {
    const width = panelWidth(target, precision);
    const strips = p.tiles.ceilDiv(stripRows(target));
    // Each strip prefetches its share of the next panel, which keeps the memory evenly busy.
    const aheadStep = HostInt.of(width * target.vectorBytes).ceilDiv(strips.max(2));
    forEachItem(chunk, p, (item) => {
      const [point, group, across] = unravel(item, [p.groups, p.panels]);
      const [inputs, sums] = [p.inputs, p.sums].map((it) => it.data.at(dot([point, group], [it.point, it.group])));
      const panel = p.filters.at(item.mul(p.depth).mul(width));
      const ahead = new IntVariable(panel.at(p.depth.mul(width)).address);
      const first = new IntVariable(0);
      // The first few strips have one row more than the rest.
      const fewest = p.tiles.div(strips);
      const taller = p.tiles.rem(strips);
      loop(strips, (index) => {
        const rows = fewest.add(taller.sub(index).max(0).min(1));
        const from = inputs.at(first.mul(p.inputs.tile));
        const to = sums.at(first.mul(p.sums.tile).add(across.mul(width)));
        const strip = { inputs: from, sums: to, panel, ahead, aheadStep };
        for (let height = 1; height <= stripRows(target); height++)
          when(rows.eq(height), () => multiplyStrip(target, precision, p, strip, height));
        first.set(first.add(rows));
      });
    });
  });
});

/** The shape of the transformed filters: `[points, groups, panels, depth, width]`, padded with zeros. */
export function panelShape(hardware: Hardware, inputs: View, sums: View): number[] {
  const { target } = hostOf(hardware);
  const precision = inputs.dtype as Precision;
  const [points, groups, channels] = inputs.shape;
  const width = panelWidth(target, precision);
  return [points, groups, ceilDiv(sums.shape[2], width), roundUp(channels, lanesOf(target, precision)), width];
}

/** The panels as the destination of a gather, which sees output channels as channels and input channels as tiles. */
export function asPoints(filters: View, outputs: number): Pick<Gather, "points" | "panels"> {
  const [points, groups, , depth, width] = filters.shape;
  const [pointStride, groupStride, stride] = filters.strides;
  return {
    points: filters.restride([points, groups, outputs, depth], [pointStride, groupStride, 1, width]),
    panels: { width, stride },
  };
}

/** Rough costs in cycles. A strip of fewer rows than `latency` waits for its own results. */
const CYCLES = { item: 60, run: 20, latency: 4 } as const;

export function hostProductCost(hardware: Hardware, inputs: View, sums: View): number {
  const { target } = hostOf(hardware);
  const [points, groups, panels, depth, width] = panelShape(hardware, inputs, sums);
  const tiles = inputs.shape[TILE];
  const arithmetic = (depth * Math.max(tiles, CYCLES.latency) * target.tile.vectors) / 2;
  const fetching = (depth * width * sizeOf(inputs.dtype) * CPU.cyclesPerSecond) / CPU.bytesPerSecond;
  const perItem =
    Math.max(arithmetic, fetching) +
    CYCLES.item +
    ceilDiv(tiles, stripRows(target)) * ceilDiv(depth, runFor(points)) * CYCLES.run;
  const cycles = points * groups * panels * perItem;
  return hostComputeCost(hardware, cycles);
}

/** The rows of `inputs` must be padded with zeros to whole vectors, and those of `sums` have room for whole panels. */
export function planHostProduct(planner: Planner, inputs: View, filters: View, sums: View): void {
  const [points, groups, panels, depth, width] = filters.shape;
  const tiles = inputs.shape[TILE];
  const items = points * groups * panels;
  const strided = (data: View) => ({ data, point: data.strides[0], group: data.strides[1], tile: data.strides[TILE] });
  const kernel = gemmKernel(hostOf(planner.hardware).target, inputs.dtype as Precision);
  const tensors = { inputs: strided(inputs), sums: strided(sums), filters };
  const args = { ...tensors, groups, panels, depth, tiles, items, run: runFor(points) };
  launchItems(planner, kernel, (tiles * depth * width) / 16, args);
}
