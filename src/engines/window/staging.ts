// The host kernel's vectors run along channels. Gathering them again for every cell of every window is slow, so a
// tensor whose channels lie apart, or do not fill a vector, goes through a channels-last copy.
import { sizeOf } from "../../core/dtypes.js";
import { ceilDiv, product } from "../../core/integers.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { COPY, planMap } from "../map/index.js";
import { viewsOf, type WindowProblem } from "./problem.js";

/** Images are staged this many bytes at a time, so that the copies stay in the cache from one launch to the next. */
const PART_BYTES = 2 ** 20;
const MAX_PARTS = 64;
/** If the copies would be larger than this, the kernel gathers the channels without staging. */
const MAX_BYTES = 2 ** 28;

export function withStaging(
  planner: Planner,
  problem: WindowProblem,
  lanes: number,
  plan: (problem: WindowProblem) => void,
): void {
  const [images, channels] = problem.outputs[0].shape;
  const padded = Math.max(channels, lanes);
  const needsCopy = (view: View): boolean => view.strides[1] !== 1 || padded > channels;
  const perImage = viewsOf(problem)
    .filter(needsCopy)
    .reduce((bytes, { shape, dtype }) => bytes + padded * product(shape.slice(2)) * sizeOf(dtype), 0);
  const count = Math.max(Math.floor(PART_BYTES / perImage), ceilDiv(images, MAX_PARTS));
  if (perImage === 0 || count * perImage > MAX_BYTES) {
    plan(problem);
    return;
  }
  for (let first = 0; first < images; first += count) {
    planner.reusingScratch(() => {
      const [inputs, outputs] = [problem.inputs, problem.outputs].map((views) =>
        views.map((whole) => {
          const view = whole.slice(0, first, Math.min(first + count, images));
          const spec = { shape: view.shape.with(1, padded), dtype: view.dtype, layout: "channels-last" } as const;
          return { view, copy: needsCopy(view) ? planner.scratch(spec) : undefined };
        }),
      );
      // What the spare channels hold reaches only the spare channels of the outputs.
      for (const { view, copy } of inputs) if (copy) planMap(planner, COPY, copy.slice(1, 0, channels), [view]);
      const [from, to] = [inputs, outputs].map((tensors) => tensors.map(({ view, copy }) => copy ?? view));
      plan({ ...problem, inputs: from, outputs: to });
      for (const { view, copy } of outputs) if (copy) planMap(planner, COPY, view, [copy.slice(1, 0, channels)]);
    });
  }
}
