// Copies whose two tensors are contiguous along different axes. Going tile by tile keeps the accesses to both wide.
import * as host from "../../compiler/host/index.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { lastOf, memoize } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { ceilDiv, product } from "../../core/integers.js";
import {
  block,
  elementType,
  i64,
  input,
  kernel,
  output,
  range,
  shared,
  type Type,
  thread,
  type U32,
  u8,
  u16,
  u32,
  unravel,
  Vec,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { dot, sizeArguments, sizeParams, strideArguments, strideParams } from "../axes.js";
import { cast } from "../cast.js";
import { offsetOf, streamingCost } from "../gpu.js";
import { forEachItem, hostOf, hostStreamingCost, type LaneType, launchItems, withSuitedVectors } from "../host.js";
import { bytesOf } from "../views.js";
import { isCopy, laneTypeOfMap, type MapProblem } from "./problem.js";

const TILE = 64;
const THREADS = 256;
/** With a shorter side, most of a block's threads would have nothing to move. */
const MIN_GPU_SIDE = 16;
/** A tiled copy reads and writes along memory, where the plain map only writes along it. */
const ADVANTAGE = 0.5;

interface Spec {
  readonly to: DType;
  readonly from: DType;
  /** The tiles span the last two of these axes: first the input's contiguous axis, then the output's. */
  readonly axes: number;
}

const inputAxis = ({ axes }: MapProblem): number => axes.findIndex(({ strides }) => strides[1] === 1);
const shorterSide = (problem: MapProblem): number =>
  Math.min(...[-1, inputAxis(problem)].map((axis) => problem.axes.at(axis)?.size ?? 0));

function obstacleOf(problem: MapProblem, minSide: number): string | undefined {
  const along = lastOf(problem.axes);
  const across = problem.axes[inputAxis(problem)];
  if (!isCopy(problem.formula) || !across || across === along || along.strides[0] !== 1)
    return "it is no transposition";
  return shorterSide(problem) < minSide ? `a side is shorter than ${minSide}` : undefined;
}

function paramsOf({ to, from, axes }: Spec) {
  return {
    output: output(elementType(to)),
    input: input(elementType(from)),
    strides: [strideParams(axes), strideParams(axes)],
    tiles: sizeParams(axes),
    sides: [u32, u32],
  };
}

function describe(problem: MapProblem) {
  const [to, from] = problem.views;
  const across = inputAxis(problem);
  const axes = problem.axes.toSpliced(across, 1).toSpliced(-1, 0, problem.axes[across]);
  const tiles = axes.map(({ size }, i) => ({ size: i < axes.length - 2 ? size : ceilDiv(size, TILE) }));
  const args = {
    output: to,
    input: from,
    strides: [strideArguments(axes, 0), strideArguments(axes, 1)],
    tiles: sizeArguments(tiles),
    sides: axes.slice(-2).map(({ size }) => size),
  };
  const spec = { to: to.dtype, from: from.dtype, axes: axes.length };
  return { spec, args, items: product(tiles.map(({ size }) => size)) };
}

/** Where one thread's accesses start in a tile. A warp takes 32 columns of `width` rows, one element for each bank. */
function placesOf(width: number): { row: U32; column: U32 }[] {
  const perRow = WARP_SIZE / width;
  const warpsAcross = TILE / WARP_SIZE;
  const column = thread.warp.rem(warpsAcross).mul(WARP_SIZE).add(thread.lane.rem(perRow).mul(width));
  const row = thread.warp.div(warpsAcross).mul(width).add(thread.lane.div(perRow));
  const rowsAtOnce = (THREADS * width) / TILE;
  return range(TILE / rowsAtOnce).map((i) => ({ row: row.add(i * rowsAtOnce), column }));
}

const gpuKernel = memoize((spec: Spec, [storeWidth, loadWidth]: readonly number[]) =>
  kernel({ name: "transpose", threads: THREADS, params: paramsOf(spec) }, (p) => {
    const origin = unravel(block.x, p.tiles).map((index, axis) => (axis < spec.axes - 2 ? index : index.mul(TILE)));
    const [down, right] = origin.slice(-2).map((first, i) => p.sides[i].sub(first));
    const to = p.output.at(offsetOf(origin, p.strides[0]));
    const from = p.input.at(offsetOf(origin, p.strides[1]));
    // Each element has a bank's word to itself, and the odd pitch spreads a column over all the banks.
    const bits: Type = { 8: u8, 16: u16 }[to.type.bits] ?? to.type;
    const cell: Type = to.type.bits < 32 ? u32 : to.type;
    const tile = shared(cell, TILE * (TILE + 1));

    const loads = placesOf(loadWidth).map(({ row, column }) => {
      const options = { width: loadWidth, mask: row.lt(right).and(column.lt(down)) };
      const values = from.at(row.to(i64).mul(p.strides[1][spec.axes - 1])).load(column, options);
      return { cells: tile.at(row.mul(TILE + 1).add(column)), values };
    });
    for (const { cells, values } of loads) {
      for (const [i, value] of cast(values, spec.from, spec.to).lanes.entries())
        cells.store(i, value.bitcast(bits).to(cell));
    }
    block.sync();
    for (const { row, column } of placesOf(storeWidth)) {
      const cells = tile.at(column.mul(TILE + 1).add(row));
      const values = Vec.of(
        range(storeWidth).map((i) =>
          cells
            .load(i * (TILE + 1))
            .to(bits)
            .bitcast(to.type),
        ),
      );
      to.at(row.to(i64).mul(p.strides[0][spec.axes - 2])).store(column, values, {
        mask: row.lt(down).and(column.lt(right)),
      });
    }
  }),
);

export const gpuTranspose: Algorithm<MapProblem> = defineAlgorithm("map/transpose", "gpu", {
  name: "transpose",
  obstacle: (problem) => obstacleOf(problem, MIN_GPU_SIDE),
  cost: ({ views }, hardware) => streamingCost(hardware, ADVANTAGE * bytesOf(views)),
  plan(problem, planner) {
    const { spec, args, items } = describe(problem);
    const widths = problem.views.map((view, i) =>
      view.accessWidth(problem.axes.map(({ size, strides }) => (strides[i] === 1 ? size : strides[i]))),
    );
    planner.launch(gpuKernel(spec, widths), items, args);
  },
});

const hostKernel = memoize((spec: Spec, { precision, kind }: LaneType, target: host.HostTarget) => {
  const lanes = host.lanesOf(target, precision);
  const params = { ...paramsOf(spec), items: u32, perChunk: u32 };
  return host.hostKernel({ name: "transpose", target, precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (item) => {
      const tile = host.unravel(item, p.tiles);
      const [to, from] = [p.output.as(spec.to, kind), p.input.as(spec.from, kind)].map((pointer, i) =>
        pointer.at(dot([...tile.slice(0, -2), host.HostInt.of(0)], p.strides[i])),
      );
      const toStep = p.strides[0][spec.axes - 2];
      const fromStep = p.strides[1][spec.axes - 1];
      // At a ragged edge the last square moves back and overlaps its neighbour, so that no vector is partial.
      const squares = (side: number, body: (first: host.HostInt) => void): void => {
        const start = tile[spec.axes - 2 + side].mul(TILE);
        const size = p.sides[side];
        host.loop({ from: start, to: start.add(TILE).min(size), step: lanes }, (at) => body(at.min(size.sub(lanes))));
      };
      squares(0, (row) =>
        squares(1, (column) => {
          const target = to.at(row.mul(toStep).add(column));
          const source = from.at(column.mul(fromStep).add(row));
          const vectors = host.transpose(range(lanes).map((i) => source.at(fromStep.mul(i)).load()));
          for (const [i, vector] of vectors.entries()) target.at(toStep.mul(i)).store(vector);
        }),
      );
    }),
  );
});

export const hostTranspose: Algorithm<MapProblem> = defineAlgorithm(
  "map/host-transpose",
  "cpu",
  withSuitedVectors(shorterSide, {
    name: "host-transpose",
    obstacle: (problem, hardware) =>
      obstacleOf(problem, host.lanesOf(hostOf(hardware).target, laneTypeOfMap(problem).precision)),
    cost: ({ views }, hardware) => hostStreamingCost(hardware, ADVANTAGE * bytesOf(views)),
    plan(problem, planner) {
      const { spec, args, items } = describe(problem);
      const chosen = hostKernel(spec, laneTypeOfMap(problem), hostOf(planner.hardware).target);
      launchItems(planner, chosen, problem.views[0].count / items, { ...args, items });
    },
  }),
);
