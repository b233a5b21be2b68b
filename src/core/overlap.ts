import { fail } from "./errors.js";
import { type Strided, spanOf } from "./shapes.js";

export interface Placed extends Strided {
  /** Where the first element lies in the storage. */
  readonly offset: number;
}

const SEARCH_BUDGET = 100_000;

/**
 * Whether two views of one storage share an element. Interleaved views, such as two channel ranges of a
 * channels-last tensor, do not. If the search for a shared element runs out of budget, the answer is yes.
 */
export function overlaps(a: Placed, b: Placed): boolean {
  if (a.shape.includes(0) || b.shape.includes(0)) return false;
  // Counting b's indices from its far end turns a(i) = b(j) into Σ stride·count = target, all terms positive.
  const limits = new Map<number, number>();
  for (const { shape, strides } of [a, b]) {
    shape.forEach((size, axis) => {
      if (size > 1 && strides[axis] > 0) limits.set(strides[axis], (limits.get(strides[axis]) ?? 0) + size - 1);
    });
  }
  const terms = [...limits].sort(([x], [y]) => y - x);
  let budget = SEARCH_BUDGET;

  const reachable = (term: number, target: number, reach: number): boolean => {
    if (target < 0 || target > reach) return false;
    if (term === terms.length || budget-- < 0) return true;
    const [stride, limit] = terms[term];
    const rest = reach - stride * limit;
    const most = Math.min(limit, Math.floor(target / stride));
    for (let count = Math.max(0, Math.ceil((target - rest) / stride)); count <= most; count++) {
      if (reachable(term + 1, target - count * stride, rest)) return true;
    }
    return false;
  };
  return reachable(0, b.offset + spanOf(b) - 1 - a.offset, spanOf(a) + spanOf(b) - 2);
}

/** Whether two views name the same elements in the same order. */
export function coincide(a: Placed, b: Placed): boolean {
  const steps = ({ shape, strides }: Placed): string =>
    shape.flatMap((size, axis) => (size === 1 ? [] : [size, strides[axis]])).join();
  return a.offset === b.offset && steps(a) === steps(b);
}

/** Refuses a view in which several elements share one address, since writes to them would race. */
export function checkWritable<T extends Strided>(name: string, view: T): T {
  const axis = view.strides.findIndex((stride, i) => stride === 0 && view.shape[i] > 1);
  if (axis < 0 || view.shape.includes(0)) return view;
  return fail("INVALID_ARGUMENT", `${name} is expanded along axis ${axis}, so it cannot be written to; copy it first`);
}
