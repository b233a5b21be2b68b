// Greedy non-maximum suppression. Each choice depends on those before it, and there are few, so it runs on the host.
import type { NumericArray } from "../../core/dtypes.js";

export interface Suppression {
  readonly iouThreshold: number;
  readonly scoreThreshold?: number;
  readonly limit: number;
}

/**
 * The indices of the boxes that stay, best first. A box is four numbers: two opposite corners, in either order. Overlaps
 * and thresholds are rounded as the boxes and scores are, so an overlap that is meant to equal the threshold does.
 */
export function suppress(boxes: NumericArray, scores: NumericArray, options: Suppression): number[] {
  const [round, roundScore] = [boxes, scores].map((it) => (it instanceof Float64Array ? Number : Math.fround));
  const least = options.scoreThreshold === undefined ? undefined : roundScore(options.scoreThreshold);
  const most = round(options.iouThreshold);
  const candidates: number[] = [];
  for (let i = 0; i < scores.length; i++)
    if (least === undefined ? !Number.isNaN(scores[i]) : scores[i] > least) candidates.push(i);
  candidates.sort((a, b) => scores[b] - scores[a] || a - b);

  const overlapAlong = (a: number, b: number): number =>
    Math.min(Math.max(boxes[a], boxes[a + 2]), Math.max(boxes[b], boxes[b + 2])) -
    Math.max(Math.min(boxes[a], boxes[a + 2]), Math.min(boxes[b], boxes[b + 2]));
  const areaOf = (a: number): number => Math.abs((boxes[a + 2] - boxes[a]) * (boxes[a + 3] - boxes[a + 1]));
  const overlaps = (a: number, b: number): boolean => {
    const shared = Math.max(overlapAlong(a, b), 0) * Math.max(overlapAlong(a + 1, b + 1), 0);
    return shared > 0 && round(shared / (areaOf(a) + areaOf(b) - shared)) > most;
  };
  const kept: number[] = [];
  for (const candidate of candidates) {
    if (kept.length >= options.limit) break;
    if (!kept.some((index) => overlaps(4 * index, 4 * candidate))) kept.push(candidate);
  }
  return kept;
}
