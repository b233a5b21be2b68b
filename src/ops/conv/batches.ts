// Algorithms whose workspace grows with the images take a large batch in parts, which all use the same workspace.
import { ceilDiv, clamp, range } from "../../core/integers.js";
import type { View } from "../../runtime/plan/view.js";
import type { ConvProblem } from "./problem.js";

/** The workspace of one part, which is enough work to fill any GPU. A single image may need more. */
const PART_BYTES = 2 ** 28;

/** How many images go in each part but the last. */
export function imagesPerPart(images: number, bytesPerImage: number): number {
  const most = clamp(Math.floor(PART_BYTES / Math.max(bytesPerImage, 1)), 1, Math.max(images, 1));
  return Math.max(ceilDiv(images, Math.max(ceilDiv(images, most), 1)), 1);
}

/** The problem for `count` images from `first` on, or as many as are left. */
export function someImages(problem: ConvProblem, first: number, count: number): ConvProblem {
  const { geometry, x, output, epilogue } = problem;
  const images = Math.min(count, geometry.images - first);
  const slice = (view: View): View => view.slice(0, first, first + images);
  return {
    ...problem,
    geometry: { ...geometry, images },
    x: slice(x),
    output: slice(output),
    epilogue: { ...epilogue, addend: epilogue.addend && slice(epilogue.addend) },
  };
}

export function splitBatch(problem: ConvProblem, count: number): ConvProblem[] {
  return range(ceilDiv(problem.geometry.images, count)).map((part) => someImages(problem, part * count, count));
}
