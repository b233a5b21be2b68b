import { named } from "../ptx/model.js";
import { WARP_SIZE } from "../ptx/targets.js";
import { type U32, u32 } from "./int.js";
import { trace } from "./trace.js";
import { compute } from "./value.js";

export function special(name: string): U32 {
  return compute(u32, "mov.u32", named(name));
}

function threadCoordinate(axis: number): U32 {
  return trace().threads[axis] === 1 ? u32.of(0) : special(`%tid.${"xyz"[axis]}`);
}

/** This thread's index in its block (`threadIdx`). */
export const thread = {
  get x(): U32 {
    return threadCoordinate(0);
  },
  get y(): U32 {
    return threadCoordinate(1);
  },
  get z(): U32 {
    return threadCoordinate(2);
  },
  /** The thread's flat index in the block, with x counting fastest. */
  get index(): U32 {
    const [width, height] = trace().threads;
    return thread.z.mul(height).add(thread.y).mul(width).add(thread.x);
  },
  get lane(): U32 {
    return thread.index.rem(WARP_SIZE);
  },
  get warp(): U32 {
    return thread.index.div(WARP_SIZE);
  },
};

/** How many blocks the launch has along each axis. */
export const grid = {
  get x(): U32 {
    return special("%nctaid.x");
  },
  get y(): U32 {
    return special("%nctaid.y");
  },
  get z(): U32 {
    return special("%nctaid.z");
  },
};
