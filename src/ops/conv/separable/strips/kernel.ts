import { memoize } from "../../../../core/collections.js";
import { tensorCore } from "../../../../engines/gemm/sm80/cores.js";
import { gatherLoader } from "../../../../engines/gemm/sm80/loader.js";
import { prepareStores } from "../../../../engines/gemm/sm80/store.js";
import { columnWriter } from "../../../../engines/gemm/sm80/writer.js";
import {
  block,
  comment,
  elementType,
  type Float,
  kernel,
  type Pointer,
  range,
  SharedTile,
  shared,
  thread,
  type U32,
  u8,
  u32,
  unravel,
  Vec,
  when,
} from "../../../../kernel.js";
import { depthwiseStage } from "../../direct/strips/depthwise.js";
import { startRing } from "../../direct/strips/ring.js";
import { type Iteration, pixelOf } from "../../direct/strips/walk.js";
import { CHUNK, type FusedParams, type FusedSpec, fusedLayout, fusedParams } from "./spec.js";

/** Starts to copy the weights into `memory`. */
function fetchWeights(spec: FusedSpec, p: FusedParams, memory: Pointer<Float, "shared">): SharedTile<Float> {
  const zero = u32.of(0);
  const all = { batch: zero, first: zero, extent: spec.filters, outerSize: p.filters };
  const depths = { stageDepth: fusedLayout(spec).channels, depthSize: p.depthwise.filters };
  const loader = gatherLoader(spec.weights, p.weights, { ...all, ...depths }, CHUNK);
  const tile = loader.tile(memory);
  loader.start(tile, zero)();
  return tile;
}

/** The pixel of the output that a row of the intermediate holds. If there is none, one past the last. */
function pixelAt(spec: FusedSpec, p: FusedParams, iteration: Iteration, place: U32): U32 {
  const [height, width] = p.depthwise.axes.map(({ output }) => output);
  const [row, inRun, run] = unravel(place, [spec.window.run, fusedLayout(spec).runs]);
  const { y, x, exists } = pixelOf(p, iteration, row, run.mul(spec.window.run).add(inRun));
  return exists.select(iteration.image.mul(height).add(y).mul(width).add(x), p.pixels);
}

/** Returns the pointwise stage of one step: the intermediate times all weights. Its epilogue goes through `patches`. */
function pointwiseStage(
  spec: FusedSpec,
  p: FusedParams,
  intermediate: SharedTile<Float>,
  weights: SharedTile<Float>,
): (iteration: Iteration, patches: Pointer<Float, "shared">) => void {
  const { warp, patch, channels } = fusedLayout(spec);
  const [warpDown, warpAcross] = unravel(thread.warp, [spec.filters / warp.filters]);
  const firstPixel = warpDown.mul(warp.pixels);
  const firstFilter = warpAcross.mul(warp.filters);
  const core = tensorCore(
    intermediate.type,
    { major: "k", start: firstPixel, extent: warp.pixels },
    { major: spec.weights.major, start: firstFilter, extent: warp.filters },
  );
  const real = elementType(spec.window.precision);
  const writing = { spec: spec.result, real, width: CHUNK, batch: u32.of(0), m: p.pixels, n: p.filters };
  const store = prepareStores({
    core,
    patch,
    firstColumn: firstFilter,
    width: CHUNK,
    writerFor: (column) => columnWriter(p.result, writing, column),
  });

  return (iteration, patches) => {
    const sums = range(channels / core.sliceDepth).reduce<readonly Float[]>(
      (partial, slice) => core.multiply(core.read(intermediate, weights, slice * core.sliceDepth), partial),
      core.places.map(() => core.zero),
    );
    store(sums, patches.at(thread.warp.mul(patch.elements)), (row) => pixelAt(spec, p, iteration, firstPixel.add(row)));
  };
}

/**
 * A persistent kernel: each multiprocessor has one block, which walks down strips of columns a few rows at a step. The
 * block loads both weights once, and loads each input row once, while earlier steps are being computed.
 */
export const stripKernel = memoize((spec: FusedSpec) => {
  const { window, threads, rows } = spec;
  const { channels, runs, columns, pixels, weightBytes, intermediateBytes, stageBytes, bytes } = fusedLayout(spec);
  const element = elementType(spec.element);
  const real = elementType(window.precision);
  const name = `separable_strips_${spec.element}_${rows}x${columns}x${channels}x${spec.filters}`;

  return kernel({ name, threads, params: fusedParams(spec), minBlocks: 1 }, (p) => {
    const memory = shared(u8, bytes, { align: 128 });
    const intermediate = new SharedTile(memory.at(weightBytes).as(element), pixels, channels);
    const work = { stretch: block.x, firstChannel: u32.of(0) };

    comment("Load the weights, and fill all stages but one.");
    const weights = fetchWeights(spec, p, memory.as(element));
    const ring = startRing(spec, p, work, memory.at(weightBytes + intermediateBytes), stageBytes);
    const pointwise = pointwiseStage(spec, p, intermediate, weights);
    const depthwise = depthwiseStage(spec, p, work, ring.spare);

    ring.forEachIteration((iteration, stage) => {
      comment("Depthwise stage.");
      depthwise(iteration, stage, ({ row, run, inRun, channel }, values) => {
        // Spare channels meet pointwise weights of zero, which would not cancel an infinity.
        const kept = spec.hasSpareChannels ? values.map((it) => channel.lt(p.depthwise.filters).select(it, 0)) : values;
        // Each row of the image has the first pixel of every run, then the second of each.
        intermediate.at([row.mul(columns).add(run), channel], [inRun * runs, 0]).store(0, Vec.of(kept).to(element));
      });
      when(iteration.isLeadIn.not(), () => {
        block.sync();
        comment("Pointwise stage.");
        pointwise(iteration, stage.as(real));
      });
    });
  });
});
