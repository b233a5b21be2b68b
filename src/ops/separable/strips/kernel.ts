import { memoize } from "../../../core/collections.js";
import {
  asyncCopy,
  block,
  comment,
  elementType,
  kernel,
  loop,
  range,
  SharedTile,
  shared,
  type U32,
  u8,
  u32,
  when,
} from "../../../kernel.js";
import { depthwiseStage } from "./depthwise.js";
import { fetchRows, type Stage } from "./input-rows.js";
import { fetchWeights, pointwiseStage } from "./pointwise.js";
import { type StripSpec, stripLayout, stripParams, THREADS } from "./spec.js";
import { walkOfBlock } from "./walk.js";

/**
 * One block to a multiprocessor walks down strips of columns, a few rows at a step. It loads both weights once, and
 * each row of its strip once, while the steps before it are computed.
 */
export const stripKernel = memoize((spec: StripSpec) => {
  const { rows, stages } = spec;
  const { channels, columns, pixels, weightBytes, intermediateBytes, stageBytes, bytes } = stripLayout(spec);
  const [element, real] = [elementType(spec.element), elementType(spec.window.precision)];
  const name = `separable_strips_${spec.element}_${rows}x${columns}x${channels}x${spec.filters}`;

  return kernel({ name, threads: THREADS, params: stripParams(spec), minBlocks: 1 }, (p) => {
    const memory = shared(u8, bytes, { align: 128 });
    const intermediate = new SharedTile(memory.at(weightBytes).as(element), pixels, channels);
    const ring = memory.at(weightBytes + intermediateBytes);
    const stageOf = (index: U32): Stage => ring.at(index.rem(stages).mul(stageBytes)).as(element);
    const { turns, turnAt } = walkOfBlock(p, rows);
    const fetch = (index: U32): void => {
      when(index.lt(turns), () => fetchRows(spec, p, turnAt(index), stageOf(index)));
      asyncCopy.commit();
    };

    comment("Load the weights, and fill all stages but one.");
    const weights = fetchWeights(spec, p, memory.as(element));
    for (const index of range(stages - 1)) fetch(u32.of(index));
    const pointwise = pointwiseStage(spec, p, intermediate, weights);
    const depthwise = depthwiseStage(spec, p, stageOf(u32.of(stages - 1)).as(real), intermediate);

    loop(turns, (index) => {
      const [turn, stage] = [turnAt(index), stageOf(index)];
      asyncCopy.wait(stages - 2);
      // Past this, everyone has also left the intermediate and the stage of the turn before.
      block.sync();
      fetch(index.add(stages - 1));
      comment("Depthwise stage.");
      depthwise(turn, stage);
      when(turn.isLeadIn.not(), () => {
        block.sync();
        comment("Pointwise stage.");
        pointwise(turn, stage.as(real));
      });
    });
  });
});
