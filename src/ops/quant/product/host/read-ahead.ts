// Software prefetching. Each lane reads a short stream of its own, which the hardware prefetcher cannot follow. So
// while one vector of lines is multiplied, the next lines are requested in order, at the same pace.

import {
  CACHE_LINE_BYTES,
  type HostInt,
  type HostParamsOf,
  HostPointer,
  type HostTarget,
  IntVariable,
  scratch,
  when,
} from "../../../../compiler/host/index.js";
import { ceilDiv, range } from "../../../../core/integers.js";
import type { PlaneParams } from "../../unpack/planes.js";

export function readAhead(
  { hasPrefetch }: HostTarget,
  { data, rowBytes }: HostParamsOf<PlaneParams>[number],
  { first, lanes, n }: { readonly first: HostInt; readonly lanes: number; readonly n: HostInt },
  blockBytes: number,
) {
  const bytes = lanes * blockBytes;
  // Wasm cannot prefetch. Loads in order set the processor's prefetcher going instead, but must stay inside the matrix.
  const sink = hasPrefetch ? undefined : scratch("u8", bytes);
  const line = sink ? first.add(2 * lanes).min(n.sub(lanes)) : first.add(lanes);
  const address = new IntVariable(data.at(line.mul(rowBytes)).address);
  const step = sink && new IntVariable(bytes);
  if (sink && step) {
    when(n.lt(lanes), () => {
      address.set(sink.address);
      step.set(0);
    });
  }
  return {
    /** Prefetches `blocks` blocks' worth of bytes for each line, in `parts` equal calls. This is call number `part`. */
    request(part: number, parts: number, blocks: number): void {
      const count = ceilDiv(blocks * bytes, CACHE_LINE_BYTES);
      for (const i of range(count).filter((i) => Math.floor((i * parts) / count) === part)) {
        const place = HostPointer.from("u8", address).at(i * CACHE_LINE_BYTES);
        if (sink) sink.at(i).copyFrom(place);
        else place.prefetch();
      }
    },
    advance: (blocks: number) => address.set(address.add(step?.mul(blocks) ?? blocks * bytes)),
  };
}
