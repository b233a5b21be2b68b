import { gcd } from "../../core/integers.js";

/** How much of each launch to run: every block, at least this many, or as many as take about half a second. */
export type Sampling = "all" | number | "auto";

/** The work that automatic sampling aims for, in thread-instructions. */
const BUDGET = 4e6;
const GOLDEN = 0.618034;

/**
 * The blocks to run, of `count`. They are spread evenly, and each is followed by its mirror image, so that work which
 * grows along the grid, as under a causal mask, averages out at once.
 */
export function* sample(count: number, sampling: Sampling, workSoFar: () => number): Iterable<number> {
  if (sampling === "all" || (sampling !== "auto" && sampling >= count)) {
    for (let index = 0; index < count; index++) yield index;
    return;
  }
  const pairs = Math.ceil(count / 2);
  let stride = Math.round(GOLDEN * pairs);
  while (gcd(stride, pairs) !== 1) stride++;
  // The first and last blocks are the least typical, so the walk starts away from them.
  for (let done = 0, index = stride % pairs; done < count; index = (index + stride) % pairs) {
    for (const block of new Set([index, count - 1 - index])) {
      yield block;
      done++;
      if (sampling === "auto" && done === 1 && count > 2 && workSoFar() > 8 * BUDGET) return;
    }
    if (sampling !== "auto") {
      if (done >= sampling) return;
    } else if (workSoFar() > BUDGET && (workSoFar() * count) / done > 3 * BUDGET) return;
  }
}
