// How a host kernel finds out that it must take a slow path for NaNs and infinities.
import { type HostInt, type HostVector, reduceLanes } from "../compiler/host/index.js";

/** A mask of the lanes that are neither NaN nor infinite. */
export const finiteLanes = (value: HostVector): HostVector => value.mul(0).eq(0);

/** One if a mask holds in any lane, else zero. */
export function someLane(mask: HostVector): HostInt {
  return reduceLanes(mask, (a, b) => a.bitwise("or", b))
    .select(1, 0)
    .toInt();
}

/** One if any lane is NaN or infinite, else zero. */
export const hasNonFinite = (value: HostVector): HostInt => someLane(finiteLanes(value).bitwise("xor", 0xffffffff));
