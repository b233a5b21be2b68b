import { memoize } from "../../../../core/collections.js";
import { block, comment, elementType, kernel, SharedTile, shared, u8, u32, Vec, when } from "../../../../kernel.js";
import { depthwiseStage } from "../../direct/strips/depthwise.js";
import { startRing } from "../../direct/strips/ring.js";
import { fetchWeights, pointwiseStage } from "./pointwise.js";
import { type FusedSpec, fusedLayout, fusedParams } from "./spec.js";

/**
 * One block to a multiprocessor walks down strips of columns, a few rows at a step. It loads both weights once, and
 * each row of its strip once, while the steps before it are computed.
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
    const share = { stretch: block.x, firstChannel: u32.of(0) };

    comment("Load the weights, and fill all stages but one.");
    const weights = fetchWeights(spec, p, memory.as(element));
    const ring = startRing(spec, p, share, memory.at(weightBytes + intermediateBytes), stageBytes);
    const pointwise = pointwiseStage(spec, p, intermediate, weights);
    const depthwise = depthwiseStage(spec, p, share, ring.spare);

    ring.forEachTurn((turn, stage) => {
      comment("Depthwise stage.");
      depthwise(turn, stage, ({ row, run, inRun, channel }, values) => {
        // Spare channels meet pointwise weights of zero, which would not cancel an infinity.
        const kept = spec.hasSpareChannels ? values.map((it) => channel.lt(p.depthwise.filters).select(it, 0)) : values;
        // Each row of the image has the first pixel of every run, then the second of each.
        intermediate.at([row.mul(columns).add(run), channel], [inRun * runs, 0]).store(0, Vec.of(kept).to(element));
      });
      when(turn.isLeadIn.not(), () => {
        block.sync();
        comment("Pointwise stage.");
        pointwise(turn, stage.as(real));
      });
    });
  });
});
