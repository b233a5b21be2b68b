import { memoize } from "../../../../core/collections.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { finish } from "../../../../engines/epilogue.js";
import { type Core, fmaCore, tensorCore, type WarpStrip } from "../../../../engines/gemm/sm80/cores.js";
import { gatherLoader, type Loader } from "../../../../engines/gemm/sm80/loader.js";
import { prepareStores } from "../../../../engines/gemm/sm80/store.js";
import { columnWriter } from "../../../../engines/gemm/sm80/writer.js";
import {
  block,
  comment,
  divisor,
  elementType,
  type Float,
  kernel,
  loop,
  type ParamsOf,
  type Pointer,
  pipeline,
  SharedTile,
  shared,
  thread,
  type U32,
  u8,
  u32,
  unravel,
  type Value,
  Vec,
  variable,
} from "../../../../kernel.js";
import { stageFilters } from "../../direct/gpu/filters.js";
import { type WindowParams, windowParams } from "../../direct/gpu/spec.js";
import { placeOfRun, startOfRun, windowSums } from "../../direct/gpu/window.js";
import { pointwiseParams } from "../problem.js";
import { type FusedSpec, orient, STAGES, sharedLayout, threadsOf } from "./tilings.js";

/** A block's share of the intermediate, and the memory that it works in. */
interface BlockState {
  readonly spec: FusedSpec;
  /** The block's first run of pixels. */
  readonly firstRun: U32;
  /** Channels in a step. */
  readonly depth: number;
  readonly common: Pointer<Value, "shared">;
  /** The block's pixels by one step's channels. */
  held(step: U32): SharedTile<Float>;
}

/**
 * How many rows of the intermediate lie between neighbouring runs, and between a run's pixels. Runs that lie side by
 * side are stored without bank conflicts, but wide stores along the output's pixels need each run in one piece.
 */
function rowPitches({ result, tiling, window: { run } }: FusedSpec): { ofRuns: number; ofPixels: number } {
  return result.channelsAlong === "columns"
    ? { ofRuns: 1, ofPixels: tiling.pixels / run }
    : { ofRuns: run, ofPixels: 1 };
}

/** Computes `steps` steps of the intermediate. The common area is free again afterwards. */
function computeIntermediate(state: BlockState, p: ParamsOf<WindowParams>, firstStep: U32, steps: U32): void {
  const { window, tiling, isChannelsLast } = state.spec;
  const { lanes, width } = window;
  const { ofRuns, ofPixels } = rowPitches(state.spec);
  const threads = threadsOf(tiling);
  const [inBlock, lane] = isChannelsLast ? unravel(thread.x, [lanes]) : unravel(thread.x, [threads / lanes]).reverse();
  const index = state.firstRun.add(inBlock);
  const start = startOfRun(window, p, index);
  const memory = state.common.as(elementType(window.precision));
  comment("Depthwise stage.");
  loop(steps, (step) => {
    const filters = stageFilters(window, p, { memory, threads, first: firstStep.add(step).mul(state.depth), lane });
    const sums = windowSums(window, p, filters, start, index.lt(p.runs));
    const affines = filters.affines();
    const tile = state.held(step);
    for (const [pixel, ofPixel] of sums.entries()) {
      // Channels past the last meet weights of zero, which would not cancel an infinity.
      const values = ofPixel.map((sum, i) =>
        filters.first
          .add(i - (i % (window.access * window.repeat)))
          .lt(p.filters)
          .select(finish(sum, affines[i], window.activation), 0),
      );
      tile.at([inBlock.mul(ofRuns), lane.mul(width)], [pixel * ofPixels, 0]).store(0, Vec.of(values).to(tile.type));
    }
    block.sync();
  });
}

/** Adds the product of the steps that are held with the pointwise weights, which stream through the common area. */
function multiplyHeld(
  { spec, depth, common, held }: BlockState,
  { core, weights, firstStep, steps }: { core: Core; weights: Loader; firstStep: U32; steps: U32 },
  initial: readonly Float[],
): Float[] {
  const ring = common.as(elementType(spec.element));
  const stageOf = (stage: U32): SharedTile<Float> => weights.tile(ring.at(stage.mul(spec.tiling.filters * depth)));
  const slices = depth / core.sliceDepth;
  const current = variable(u32.of(0));
  comment("Pointwise stage.");
  return pipeline<Value, Float>({
    stages: STAGES,
    steps,
    slices,
    readAhead: false,
    initial,
    fill: (stage, step) => weights.start(stageOf(stage), firstStep.add(step).mul(depth)),
    read(stage, slice) {
      const step = current.get();
      if (slice === slices - 1) current.set(step.add(1));
      return core.read(...orient(spec, held(step), stageOf(stage)), slice * core.sliceDepth);
    },
    use: core.multiply,
  });
}

/**
 * A block computes the intermediate of one tile of pixels into shared memory, then multiplies it by one tile of
 * pointwise filters after another.
 */
export const fusedKernel = memoize((spec: FusedSpec) => {
  const { window, tiling, heldSteps, holdsAll } = spec;
  const element = elementType(spec.element);
  const real = elementType(window.precision);
  const depth = tiling.depthBytes / sizeOf(spec.element);
  const params = {
    depthwise: windowParams(window),
    ...pointwiseParams(spec),
    /** How many blocks share one tile of pixels, and how many filters each takes. */
    spans: divisor,
    spanFilters: u32,
  };
  const name = `separable_${spec.core}_${spec.element}_${tiling.pixels}x${tiling.filters}x${depth}`;

  return kernel({ name, threads: threadsOf(tiling), params, minBlocks: 1 }, (p) => {
    const { intermediateBytes, bytes, patch } = sharedLayout(spec);
    const memory = shared(u8, bytes, { align: 128 });
    const [pixelTile, span] = unravel(block.x, [p.spans]);
    const state: BlockState = {
      spec,
      depth,
      firstRun: pixelTile.mul(tiling.pixels / window.run),
      common: memory.at(intermediateBytes),
      held: (step) => new SharedTile(memory.as(element).at(step.mul(tiling.pixels * depth)), tiling.pixels, depth),
    };
    const zero = u32.of(0);
    const allSteps = p.depthwise.filters.add(depth - 1).div(depth);
    if (holdsAll) computeIntermediate(state, p.depthwise, zero, allSteps);

    const [warpDown, warpAcross] = unravel(thread.warp, [tiling.filters / tiling.warp.filters]);
    const warpPixel = warpDown.mul(tiling.warp.pixels);
    const warpFilter = warpAcross.mul(tiling.warp.filters);
    const core = (spec.core === "mma" ? tensorCore : fmaCore)(
      element,
      ...orient<WarpStrip>(
        spec,
        { major: "k", start: warpPixel, extent: tiling.warp.pixels },
        { major: spec.weights.major, start: warpFilter, extent: tiling.warp.filters },
      ),
    );
    /** Rows are padded to whole runs. A place in that padding maps to a pixel past the last, which is not stored. */
    const pixelAt = (place: U32): U32 => {
      const { axes } = p.depthwise;
      const last = window.spatialRank - 1;
      const { ofRuns, ofPixels } = rowPitches(spec);
      const run = state.firstRun.add(place.div(ofRuns).rem(tiling.pixels / window.run));
      const [line, inLine] = placeOfRun(window, p.depthwise, run);
      const x = inLine.mul(window.run).add(place.div(ofPixels).rem(window.run));
      const exists = x.lt(axes[last].output).and(run.lt(p.depthwise.runs));
      return exists.select(line.mul(axes[last].output).add(x), p.pixels);
    };
    const [m, n] = orient(spec, p.pixels, p.filters);
    const [rowAt, columnAt] = orient(spec, pixelAt, (it: U32) => it);

    const from = span.mul(p.spanFilters);
    loop({ from, to: from.add(p.spanFilters).min(p.filters), step: tiling.filters }, (first) => {
      const strip = { batch: zero, first, extent: tiling.filters, outerSize: p.filters, stageDepth: depth };
      const weights = gatherLoader(spec.weights, p.weights, { ...strip, depthSize: p.depthwise.filters }, window.width);
      const accumulators = core.places.map(() => variable(real.of(0)));
      const current = (): Float[] => accumulators.map((total) => total.get());
      const addSteps = (firstStep: U32, steps: U32): void => {
        if (!holdsAll) computeIntermediate(state, p.depthwise, firstStep, steps);
        for (const [i, sum] of multiplyHeld(state, { core, weights, firstStep, steps }, current()).entries())
          accumulators[i].set(sum);
      };
      if (holdsAll) addSteps(zero, allSteps);
      else loop({ to: allSteps, step: heldSteps }, (step) => addSteps(step, allSteps.sub(step).min(heldSteps)));

      comment("Epilogue.");
      const [firstRow, firstColumn] = orient(spec, warpPixel, first.add(warpFilter));
      const writing = { spec: spec.result, real, width: spec.width, batch: zero, m, n };
      const store = prepareStores({
        core,
        patch,
        firstColumn,
        width: spec.width,
        writerFor: (column) => columnWriter(p.result, writing, columnAt(column)),
      });
      store(current(), state.common.as(real).at(thread.warp.mul(patch.elements)), (row) => rowAt(firstRow.add(row)));
      block.sync();
    });
  });
});
