// Between the lanes of an f32 host vector and the integers that steer a kernel.
import type { Hardware } from "../../backends/backend.js";
import { type HostInt, type HostVector, scratch } from "../../compiler/host/index.js";
import { lastOf } from "../../core/collections.js";
import { hostObstacle } from "../../engines/host.js";
import type { View } from "../../runtime/plan/view.js";

/** Host kernels keep indices in f32 lanes, where a sum with this has them as its low bits. */
const MAX_HOST_INDEX = 2 ** 23;
const BITS_OF_MAX_INDEX = 0x4b000000;

/** Why a host kernel cannot find an index in each row of `x`, if so. */
export function hostIndexObstacle(hardware: Hardware, x: View): string | undefined {
  return (
    hostObstacle(hardware, "f32", [x.dtype]) ??
    (lastOf(x.shape) > MAX_HOST_INDEX ? "the rows are too long for host kernels" : undefined)
  );
}

/** The first lane, which must hold a whole number below `MAX_HOST_INDEX`. */
export function toInteger(value: HostVector): HostInt {
  const staging = scratch("f32", 16);
  staging.store(value.add(MAX_HOST_INDEX));
  return staging.loadInt().sub(BITS_OF_MAX_INDEX);
}
