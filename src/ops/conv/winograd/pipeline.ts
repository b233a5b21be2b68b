// What the forward pass and the filter gradient share. Each describes its work once, to a `Pipeline` that either plans
// the launches or only adds up their costs.

import type { Hardware } from "../../../backends/backend.js";
import { CACHE_LINE_BYTES } from "../../../compiler/host/index.js";
import { minBy } from "../../../core/collections.js";
import { type Precision, precisionOf, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../core/integers.js";
import { panelWidth } from "../../../engines/gemm/host/blocking.js";
import { gemmCost, type Product, planGemm } from "../../../engines/gemm/index.js";
import { streamingCost } from "../../../engines/gpu.js";
import { withSuitedVectors } from "../../../engines/host.js";
import { type MapFormula, planMap } from "../../../engines/map/index.js";
import { splitAxis } from "../../../engines/split.js";
import { leastCost, type Method, solve } from "../../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../../runtime/plan/planner.js";
import { MAX_ALIGNMENT, type View } from "../../../runtime/plan/view.js";
import type { Geometry } from "../geometry.js";
import { gpuGather, gpuScatter } from "./gpu.js";
import { hostGather, hostScatter } from "./host.js";
import { type Scheme, TAPS } from "./matrices.js";
import { CHANNEL, COLUMN, type Gather, ROW, type Scatter, type Tiling, tilingOf } from "./stages.js";

const GATHERS = [gpuGather, hostGather];
const SCATTERS = [gpuScatter, hostScatter];

const SUM: MapFormula = { name: "sum", apply: ([a, b]) => a.add(b) };

/** With a `planner` it plans each step. Without one it adds the step's cost to `seconds`. */
export class Pipeline {
  seconds = 0;

  constructor(
    readonly hardware: Hardware,
    readonly planner?: Planner,
  ) {}

  scratch(count: number, dtype: Precision): View {
    return this.planner?.scratch({ shape: [count], dtype }) ?? unallocated({ shape: [count], dtype });
  }

  /** Calls `body` with the first tile of each batch, and once even if there are no tiles. */
  forEachBatch(tiles: number, batch: number, body: (firstTile: number) => void): void {
    const before = this.seconds;
    body(0);
    if (this.planner) for (let first = batch; first < tiles; first += batch) body(first);
    else this.seconds += (this.seconds - before) * Math.max(ceilDiv(tiles, batch) - 1, 0);
  }

  gather(stage: Gather): void {
    if (!this.planner) this.seconds += leastCost(GATHERS, stage, this.hardware);
    else if (stage.points.count > 0) solve(GATHERS, stage, this.planner);
  }

  scatter(stage: Scatter): void {
    if (!this.planner) this.seconds += leastCost(SCATTERS, stage, this.hardware);
    else if (stage.points.count > 0) solve(SCATTERS, stage, this.planner);
  }

  multiply(product: Product): void {
    if (this.planner) planGemm(this.planner, product);
    else this.seconds += gemmCost(this.hardware, product);
  }

  /** sum += addend */
  accumulate(sum: View, addend: View): void {
    if (this.planner) planMap(this.planner, SUM, sum, [sum, addend]);
    else this.seconds += streamingCost(this.hardware, 3 * sum.count * sizeOf(sum.dtype));
  }
}

/** Kernels number tiles, and their pieces of work, in 32 bits. */
const MAX_COUNT = 2 ** 30;
const MAX_CHANNELS = 2 ** 22;

function geometryObstacle(geometry: Geometry): string | undefined {
  const { axes, groups, inputChannels, outputChannels } = geometry;
  const listed = (key: "taps" | "stride" | "dilation"): string => axes.map((axis) => axis[key]).join("×");
  if (axes.length !== 2) return `it needs 2 spatial axes, and there are ${axes.length}`;
  if (axes.some(({ taps }) => taps !== TAPS)) return `it needs a 3×3 filter, and this one is ${listed("taps")}`;
  for (const key of ["stride", "dilation"] as const)
    if (axes.some((axis) => axis[key] !== 1)) return `it needs a ${key} of 1, and this one is ${listed(key)}`;
  if (Math.max(tilesOf(geometry, 2).count, groups * inputChannels * outputChannels) > MAX_COUNT)
    return "it takes at most 2^30 tiles of 2×2 outputs, and 2^30 pairs of channels";
  if (groups * Math.max(inputChannels, outputChannels) > MAX_CHANNELS) return "it takes at most 2^22 channels";
  return undefined;
}

/** An algorithm that takes the cheapest of the schemes that `schemesFor` and the workspace allow. */
export function winograd<Problem extends { readonly geometry: Geometry; readonly output: View }>(
  schemesFor: (problem: Problem, hardware: Hardware) => readonly Scheme[],
  describe: (pipeline: Pipeline, problem: Problem, scheme: Scheme) => void,
): Method<Problem> {
  const secondsOf = (problem: Problem, hardware: Hardware, scheme: Scheme): number => {
    const pipeline = new Pipeline(hardware);
    describe(pipeline, problem, scheme);
    return pipeline.seconds;
  };
  const fewerChannels = ({ geometry }: Problem): number => Math.min(geometry.inputChannels, geometry.outputChannels);
  return withSuitedVectors(fewerChannels, {
    name: "winograd",
    obstacle: ({ geometry }) => geometryObstacle(geometry),
    cost: (problem, hardware) =>
      problem.output.count > 0
        ? Math.min(...schemesFor(problem, hardware).map((it) => secondsOf(problem, hardware, it)))
        : 0,
    plan(problem, planner) {
      if (problem.output.count === 0) return;
      const all = schemesFor(problem, planner.hardware);
      const planBy = (to: Planner, it: Scheme): void => describe(new Pipeline(to.hardware, to), problem, it);
      const bytesOf = (it: Scheme): number => planner.workspaceAfter((dry) => planBy(dry, it));
      const limit = planner.workspaceLimit;
      const fitting = limit === Infinity ? all : all.filter((it) => bytesOf(it) <= limit);
      const schemes = fitting.length > 0 ? fitting : [minBy(all, bytesOf)];
      const cost = (it: Scheme): number => secondsOf(problem, planner.hardware, it);
      const scheme = planner.pick("winograd tile", schemes, cost, ({ tile }) => tile);
      planBy(planner, scheme);
    },
  });
}

/** Whether the arithmetic is f32, and the result is wide enough to keep its last bits. */
export function showsF32Errors(x: View, output: View): boolean {
  return precisionOf(x.dtype) === "f32" && sizeOf(output.dtype) >= 4;
}

export function tilesOf({ images, axes }: Geometry, tile: number): { tiling: Tiling; count: number } {
  const tiling = tilingOf(tile, axes[0].output, axes[1].output);
  return { tiling, count: images * tiling.down * tiling.across };
}

/** A filter is one tile. */
export const WHOLE_FILTER = { tiling: tilingOf(TAPS, TAPS, TAPS), firstTile: 0 } as const;

/** `[N, groups × C, H, W]` as `[N, groups, C, H, W]`. */
export const imageOf = (view: View, groups: number): View => splitAxis(view, 1, groups);

/** `[groups × K, C, 3, 3]` as `[K, groups, C, 3, 3]`. */
export const filterImageOf = (view: View, groups: number): View => splitAxis(view, 0, groups).permute([1, 0, 2, 3, 4]);

/** The gather of the input, which reads no pixel that is in no window, even for a tile that overhangs the output. */
export function inputStage({ groups, axes }: Geometry, x: View, { input }: Scheme) {
  const [rows, columns] = axes.map((axis) => Math.max(Math.min(axis.input, axis.output + TAPS - 1 - axis.before), 0));
  return {
    name: "winograd_input",
    matrix: input,
    image: imageOf(x, groups).slice(ROW, 0, rows).slice(COLUMN, 0, columns),
    starts: axes.map(({ before }) => -before),
  };
}

/** The workspace for the points of one batch of tiles. On the CPU it should stay in the last-level cache. */
const BATCH_BYTES = { host: 4 * 2 ** 20, gpu: 256 * 2 ** 20 } as const;

/** How many tiles fit in that workspace. */
export function tilesPerBatch({ host }: Hardware, geometry: Geometry, scheme: Scheme, precision: Precision): number {
  const { groups, inputChannels, outputChannels } = geometry;
  const step = host ? panelWidth(host, precision) : 8;
  const channels = groups * (roundUp(inputChannels, step) + roundUp(outputChannels, step));
  const bytes = scheme.points * channels * sizeOf(precision);
  return Math.max(Math.floor(BATCH_BYTES[host ? "host" : "gpu"] / bytes), 1);
}

/** The size of the fewest equal parts of `count` that have at most `most` each. */
export function evenPart(count: number, most: number): number {
  return count > 0 ? ceilDiv(count, ceilDiv(count, most)) : 1;
}

/**
 * Workspace for `tiles` tiles of `image`. On a GPU the points follow the image's layout, so that both sides of a
 * transform coalesce. On the CPU their channels are contiguous, and padded to whole panels.
 */
export function pointsFor(pipeline: Pipeline, image: View, points: number, tiles: number, precision: Precision): View {
  const [, groups, channels] = image.shape;
  const { host } = pipeline.hardware;
  const size = sizeOf(precision);
  const isByChannel = host !== undefined || Math.abs(image.strides[CHANNEL]) <= Math.abs(image.strides[COLUMN]);
  const pitch = roundUp(isByChannel ? channels : tiles, host ? panelWidth(host, precision) : MAX_ALIGNMENT / size);
  const perGroup = pitch * (isByChannel ? tiles : channels);
  // An odd number of cache lines keeps a tile's points out of each other's cache sets.
  const perPoint = host
    ? roundUp(groups * perGroup, (2 * CACHE_LINE_BYTES) / size) + CACHE_LINE_BYTES / size
    : groups * perGroup;
  return pipeline
    .scratch(points * perPoint, precision)
    .restride([points, groups, channels, tiles], [perPoint, perGroup, ...(isByChannel ? [1, pitch] : [pitch, 1])]);
}
