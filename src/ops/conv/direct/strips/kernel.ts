import { memoize } from "../../../../core/collections.js";
import { offsetOf } from "../../../../engines/gpu.js";
import { block, comment, divisor, kernel, shared, u8, unravel, Vec } from "../../../../kernel.js";
import { destinationParams } from "../problem.js";
import { depthwiseStage } from "./depthwise.js";
import { startRing } from "./ring.js";
import { type StripSpec, stageBytesOf, stripParams, stripShape } from "./spec.js";
import { pixelOf } from "./walk.js";

/** A block takes a slab of the channels along one stretch. Each thread stores its own 16 bytes of a pixel. */
export const depthwiseStripKernel = memoize((spec: StripSpec, resident: number) => {
  const { element, window, threads, rows, stages } = spec;
  const { channels, columns } = stripShape(spec);
  const stageBytes = stageBytesOf(spec);
  const name = `depthwise_strips_${element}_${rows}x${columns}x${channels}`;
  const params = { ...stripParams(spec), ...destinationParams(2, element, undefined), slabs: divisor };

  return kernel({ name, threads, params, minBlocks: resident }, (p) => {
    // Blocks that share pixels are neighbours, so that they want the parts of a line at about the same time.
    const [stretch, slab] = unravel(block.x, [p.slabs]);
    const work = { stretch, firstChannel: slab.mul(channels) };

    comment("Fill all stages but one, and load the filters through that.");
    const ring = startRing(spec, p, work, shared(u8, stages * stageBytes, { align: 128 }), stageBytes);
    const depthwise = depthwiseStage(spec, p, work, ring.spare);

    ring.forEachIteration((iteration, stage) =>
      depthwise(iteration, stage, ({ row, run, inRun, channel }, values) => {
        const { y, x, exists } = pixelOf(p, iteration, row, run.mul(window.run).add(inRun));
        const mask = exists.and(channel.lt(p.depthwise.filters)).and(iteration.isLeadIn.not());
        const { data, strides } = p.output;
        const offset = offsetOf([iteration.image, channel, y, x], [strides[0], 1, strides[2], strides[3]]);
        data.store(offset, Vec.of(values).to(data.type), { mask });
      }),
    );
  });
});
