// The pointwise stage: one step's intermediate times all the weights, which stay in shared memory.

import { tensorCore } from "../../../../engines/gemm/sm80/cores.js";
import { gatherLoader } from "../../../../engines/gemm/sm80/loader.js";
import { prepareStores } from "../../../../engines/gemm/sm80/store.js";
import { columnWriter } from "../../../../engines/gemm/sm80/writer.js";
import {
  elementType,
  type Float,
  type Pointer,
  range,
  type SharedTile,
  thread,
  type U32,
  u32,
  unravel,
} from "../../../../kernel.js";
import { pixelOf, type Turn } from "../../direct/strips/walk.js";
import { CHUNK, type FusedParams, type FusedSpec, fusedLayout } from "./spec.js";

/** Starts to copy the weights into `memory`. */
export function fetchWeights(spec: FusedSpec, p: FusedParams, memory: Pointer<Float, "shared">): SharedTile<Float> {
  const zero = u32.of(0);
  const all = { batch: zero, first: zero, extent: spec.filters, outerSize: p.filters };
  const depths = { stageDepth: fusedLayout(spec).channels, depthSize: p.depthwise.filters };
  const loader = gatherLoader(spec.weights, p.weights, { ...all, ...depths }, CHUNK);
  const tile = loader.tile(memory);
  loader.start(tile, zero)();
  return tile;
}

/** The pixel of the output that a row of the intermediate holds. If there is none, one past the last. */
function pixelAt(spec: FusedSpec, p: FusedParams, turn: Turn, place: U32): U32 {
  const [height, width] = p.depthwise.axes.map(({ output }) => output);
  const [row, inRun, run] = unravel(place, [spec.window.run, fusedLayout(spec).runs]);
  const { y, x, exists } = pixelOf(p, turn, row, run.mul(spec.window.run).add(inRun));
  return exists.select(turn.image.mul(height).add(y).mul(width).add(x), p.pixels);
}

/** Gives the function that does a step. Its sums pass through `patches`. */
export function pointwiseStage(
  spec: FusedSpec,
  p: FusedParams,
  intermediate: SharedTile<Float>,
  weights: SharedTile<Float>,
): (turn: Turn, patches: Pointer<Float, "shared">) => void {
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

  return (turn, patches) => {
    const sums = range(channels / core.sliceDepth).reduce<readonly Float[]>(
      (partial, slice) => core.multiply(core.read(intermediate, weights, slice * core.sliceDepth), partial),
      core.places.map(() => core.zero),
    );
    store(sums, patches.at(thread.warp.mul(patch.elements)), (row) => pixelAt(spec, p, turn, firstPixel.add(row)));
  };
}
