// Planning the walk: how an image is cut into strips and steps, and what a step costs.
import type { Target } from "../../../../compiler/ptx/targets.js";
import { ceilDiv } from "../../../../core/integers.js";
import type { View } from "../../../../runtime/plan/view.js";
import type { Geometry } from "../../geometry.js";
import { type Filtering, filteringArguments } from "../problem.js";
import { carriedRows, type StripSpec, stripShape } from "./spec.js";

export type Cut = ReturnType<typeof cutIntoStrips>;

/** `strips` lie side by side in one image. `steps` counts those of all strips of all images. */
export function cutIntoStrips({ images, axes: [vertical, horizontal] }: Geometry, spec: StripSpec) {
  const stripSteps = ceilDiv(vertical.output, spec.rows);
  const strips = ceilDiv(horizontal.output, stripShape(spec).columns);
  return { strips, stripColumns: ceilDiv(horizontal.output, strips), stripSteps, steps: images * strips * stripSteps };
}

/** A copy of padding reads nothing, but still has an address. The stride of an axis of one could misalign that. */
function alignedInPadding(x: View): View {
  const strides = x.strides.map((stride, axis) => (x.shape[axis] > 1 ? stride : 0));
  return x.restride(x.shape, strides);
}

/** The steps are divided into `stretches`, which must not outnumber them. */
export function stripArguments(problem: Filtering, { steps, ...cut }: Cut, stretches: number) {
  return {
    depthwise: filteringArguments({ ...problem, x: alignedInPadding(problem.x) }),
    ...cut,
    stripIterations: cut.stripSteps + 1,
    stretchSteps: Math.floor(steps / stretches),
    longStretches: steps % stretches,
  };
}

/** Instructions that a thread issues beside multiply-adds, counted in machine code: per value, row and iteration. */
const INSTRUCTIONS = { read: 1.25, finished: 2.75, row: 15, iteration: 200 } as const;

/** How long a multiprocessor takes to issue the depthwise work of these steps and lead-ins. */
export function issuingSeconds(spec: StripSpec, steps: number, leadIns: number, { rates }: Target): number {
  const { window, down, across, threads, rows } = spec;
  const read = down.stride * (stripShape(spec).span + across.taps - across.stride) * INSTRUCTIONS.read;
  const row = INSTRUCTIONS.row + window.width * (read + window.run * (down.taps * across.taps + INSTRUCTIONS.finished));
  const step = INSTRUCTIONS.iteration + rows * row;
  const leadIn = INSTRUCTIONS.iteration + carriedRows(down) * row;
  // Eight warps fill some three quarters of the issue slots.
  return (threads * (steps * step + leadIns * leadIn)) / (0.75 * rates.instructions);
}
