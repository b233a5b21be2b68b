import { getHeapStatistics } from "node:v8";
import { formatBytes } from "../core/integers.js";

/** V8's limit includes its young generation, which holds nothing for long. */
const YOUNG_BYTES = 48 * 2 ** 20;
/** V8 gives up before the heap is full, once collecting gains little. */
const USABLE_SHARE = 3 / 4;
/** The used size includes garbage, so at least this much room is always assumed. */
const LEAST_BYTES = 16 * 2 ** 20;

/** How many more bytes the JavaScript heap can hold. Running out of it aborts the process. */
export function heapRoom(): number {
  const { heap_size_limit: limit, used_heap_size: used } = getHeapStatistics();
  return Math.max(USABLE_SHARE * (limit - YOUNG_BYTES - used), LEAST_BYTES);
}

export function describeShortage(what: string, room: number): string {
  return `${what} may need more than the ${formatBytes(room)} left of the JavaScript heap; raise --max-old-space-size`;
}
