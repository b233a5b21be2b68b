// A CPU device whose every allocation lies against a page that cannot be read or written. A kernel that strays there
// ends the process if it is machine code, and is a KERNEL_FAULT if it is Wasm.
import assert from "node:assert/strict";
import { openDevice, WarpsmithError } from "warpsmith";
import { addressOf, heapOffsetOf, koffi } from "#internal/backends";
import { roundUp } from "#internal/core";
import { addRedZones } from "./red-zones.js";

const NO_ACCESS = 0;
const READ_WRITE = 3;
/** All ones: a NaN in every float dtype, so reading what nothing wrote shows in the result. */
const POISON = 0xff;
/** Growing the heap opens all its pages again, so it grows once, beforehand. */
const HEAP_BYTES = 2 ** 31;

export const whyNotGuarded = process.platform === "win32" && "guard pages need mprotect";

/** Two allocations in three end at a guard page, and the others start at one. The slack on the other side is checked. */
export function guardedDevice(options, maxBytes = Infinity) {
  const device = openDevice("cpu", options);
  const memory = device.backend.allocator;
  const { heap } = memory;
  heap.free(heap.allocate(HEAP_BYTES), HEAP_BYTES);
  const libc = koffi().load(null);
  const page = libc.func("getpagesize", "int", [])();
  const mprotect = libc.func("mprotect", "int", ["uintptr_t", "size_t", "int"]);
  const base = addressOf(heap.view(0, 1));
  const protect = ({ start, end }, access) => {
    for (const at of [start - page, end]) assert.equal(mprotect(base + at, page, access), 0);
  };
  const places = new Map();
  const free = memory.free.bind(memory);
  const dispose = memory.dispose.bind(memory);
  const allocate = memory.allocate.bind(memory);
  let state = 1;

  memory.allocate = (bytes) => {
    if (bytes > maxBytes) throw new WarpsmithError("OUT_OF_MEMORY", `the guarded device refuses ${bytes} bytes`);
    if (bytes > HEAP_BYTES / 2) return allocate(bytes);
    const block = memory.allocateInHeap(roundUp(bytes, page) + 3 * page);
    const start = roundUp(heapOffsetOf(block), page) + page;
    const end = start + roundUp(bytes, page);
    state = (state * 48271) % 2147483647;
    const offset = state % 3 === 0 ? start : end - bytes;
    const allocation = { address: block.address - heapOffsetOf(block) + offset, bytes };
    heap.view(start, end - start).fill(POISON);
    places.set(allocation, { block, start, end, slack: offset === start ? start + bytes : start });
    protect({ start, end }, NO_ACCESS);
    return allocation;
  };
  memory.free = (allocation) => {
    const place = places.get(allocation);
    if (!place) return free(allocation);
    places.delete(allocation);
    protect(place, READ_WRITE);
    const slack = heap.view(place.slack, place.end - place.start - allocation.bytes);
    const isClean = Buffer.alloc(slack.length, POISON).equals(slack);
    free(place.block);
    assert.ok(isClean, `a kernel wrote beside an allocation of ${allocation.bytes} bytes`);
  };
  memory.dispose = () => {
    for (const allocation of [...places.keys()]) memory.free(allocation);
    dispose();
  };
  addRedZones(device);
  return device;
}
