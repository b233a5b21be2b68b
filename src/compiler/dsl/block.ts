import { product, range } from "../../core/integers.js";
import { integer } from "../ptx/model.js";
import { WARP_SIZE } from "../ptx/targets.js";
import { special, thread } from "./geometry.js";
import type { U32 } from "./int.js";
import { shared } from "./memory.js";
import { checkMethods, FUNCTION } from "./signature.js";
import { trace } from "./trace.js";
import { ARITHMETIC, typeOf, VALUE, type Value } from "./value.js";
import { type Combine, combined, type Summable, warp } from "./warp.js";

/** Gives every thread the value that the last lane of each warp holds. */
function gatherFromWarps<V extends Value>(value: V): V[] {
  const warps = product(trace().threads) / WARP_SIZE;
  if (warps === 1) return [value];
  const slots = shared(typeOf(value), warps);
  slots.store(thread.warp, value, { mask: thread.lane.eq(WARP_SIZE - 1) });
  block.sync();
  const values = range(warps).map((index) => slots.load(index));
  // The next iteration would overwrite slots that slower warps still have to read.
  if (trace().block.inLoop) block.sync();
  return values;
}

/** This block's index in the grid, and its collective operations, which all its threads must reach. */
export const block = {
  get x(): U32 {
    return special("%ctaid.x");
  },
  get y(): U32 {
    return special("%ctaid.y");
  },
  get z(): U32 {
    return special("%ctaid.z");
  },

  /** Waits for the block, and makes each thread's earlier stores visible to the others. */
  sync: (): void => trace().emit("bar.sync", [integer(0)]),

  /**
   * An all-reduce: every thread gets the combination of all the values. `combine` must be associative and commutative.
   */
  reduce: <V extends Value>(value: V, combine: Combine<V>): V =>
    gatherFromWarps(warp.reduce(value, combine)).reduce((a, b) => combined(combine, a, b)),
  sum: <V extends Value & Summable<V>>(value: V): V => block.reduce(value, (a, b) => a.add(b)),
  min: <V extends Value & Summable<V>>(value: V): V => block.reduce(value, (a, b) => a.min(b)),
  max: <V extends Value & Summable<V>>(value: V): V => block.reduce(value, (a, b) => a.max(b)),

  /** An inclusive scan: each thread gets the combination of the threads up to and including itself. */
  scan<V extends Value>(value: V, combine: Combine<V>): V {
    const withinWarp = warp.scan(value, combine);
    const earlier = gatherFromWarps(withinWarp).slice(0, -1);
    return earlier.reduceRight(
      (sum, total, i) => thread.warp.gt(i).select(combined(combine, total, sum), sum),
      withinWarp,
    );
  },
};

checkMethods("block", block, {
  sync: {},
  reduce: { value: VALUE, combine: FUNCTION },
  sum: { value: ARITHMETIC },
  min: { value: ARITHMETIC },
  max: { value: ARITHMETIC },
  scan: { value: VALUE, combine: FUNCTION },
});
