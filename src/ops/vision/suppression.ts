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

  const kept: number[] = [];
  // A detector may compare millions of pairs, so the kept boxes lie side by side, each with its low corner first.
  const corners = new Float64Array(4 * candidates.length);
  for (const candidate of candidates) {
    if (kept.length >= options.limit) break;
    const place = 4 * kept.length;
    for (let axis = 0; axis < 2; axis++) {
      const from = 4 * candidate + axis;
      corners[place + axis] = Math.min(boxes[from], boxes[from + 2]);
      corners[place + axis + 2] = Math.max(boxes[from], boxes[from + 2]);
    }
    if (!overlapsEarlier(corners, place, most, round)) kept.push(candidate);
  }
  return kept;
}

/** Whether the box at `place` has an intersection over union of more than `most` with a box before it. */
function overlapsEarlier(corners: Float64Array, place: number, most: number, round: (x: number) => number): boolean {
  const left = corners[place];
  const top = corners[place + 1];
  const right = corners[place + 2];
  const bottom = corners[place + 3];
  const area = (right - left) * (bottom - top);
  for (let i = 0; i < place; i += 4) {
    if (corners[i] >= right || corners[i + 2] <= left || corners[i + 1] >= bottom || corners[i + 3] <= top) continue;
    const width = Math.min(right, corners[i + 2]) - Math.max(left, corners[i]);
    const shared = width * (Math.min(bottom, corners[i + 3]) - Math.max(top, corners[i + 1]));
    const other = (corners[i + 2] - corners[i]) * (corners[i + 3] - corners[i + 1]);
    if (shared > 0 && round(shared / (other + area - shared)) > most) return true;
  }
  return false;
}
