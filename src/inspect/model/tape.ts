// A planner holds no data, but some models read sizes or conditions back from their device. Which tensors they read does
// not depend on the device, so the reads of a run on the CPU can answer the planner's, in order.
import type { Allocation } from "../../backends/backend.js";
import { fail } from "../../core/errors.js";
import type { Device } from "../../runtime/device.js";

/** Thrown by a planner that is asked for data and has no tape. */
export class DataNeeded {}

/** Keeps a copy of what is read from `device`, which must not be used for anything else afterwards. */
export function recordReads({ backend, rangeFlag }: Device): Uint8Array[] {
  const tape: Uint8Array[] = [];
  const flag = rangeFlag.address;
  const { read, readSync } = backend;
  const recorded = (from: Allocation, offset: number, length: number): Uint8Array => {
    const bytes = readSync.call(backend, from, offset, length);
    if (from.address !== flag) tape.push(bytes.slice());
    return bytes;
  };
  backend.readSync = recorded;
  backend.read = async (from, ...range) =>
    from.address === flag ? read.call(backend, from, ...range) : recorded(from, ...range);
  return tape;
}

export function replayReads({ backend }: Device, tape: readonly Uint8Array[] | undefined): void {
  let next = 0;
  backend.readSync = (_from, _offset, length) => {
    if (!tape) throw new DataNeeded();
    const bytes = tape[next++];
    if (bytes?.length !== length)
      fail("INVALID_ARGUMENT", "its sizes depend on data, and cannot be found without a run");
    return bytes;
  };
}
