/// <reference lib="es2024.sharedmemory" />
// The address range behind the heap. Its native address is the same in every thread, and never changes.

import { MAX_PAGES, PAGE_BYTES } from "../../compiler/wasm/module.js";
import { fail, messageOf, WarpsmithError } from "../../core/errors.js";
import { ceilPowerOfTwo, formatBytes, roundUp } from "../../core/integers.js";
import { addressSpaceLeft, obtaining } from "../system.js";

/** Growing in large steps costs nothing, since untouched pages are not resident. */
const GROWTH_PAGES = 512;
const PLAIN_BYTES = { least: 2 ** 24, most: 2 ** 30 } as const;

export interface Arena {
  readonly capacity: number;
  /** What shares the capacity, for messages. */
  readonly purpose: string;
  buffer(): ArrayBufferLike;
  /** Makes the bytes up to `end` usable. */
  commit(end: number): void;
  /** Throws if the arena is not a Wasm memory. */
  wasmMemory(): WebAssembly.Memory;
}

function wasmArena(): Arena {
  const memory = new WebAssembly.Memory({ initial: 1, maximum: MAX_PAGES, shared: true });
  return {
    capacity: MAX_PAGES * PAGE_BYTES,
    purpose: "what runs as WebAssembly shares",
    buffer: () => memory.buffer,
    commit(end) {
      const pages = memory.buffer.byteLength / PAGE_BYTES;
      if (end <= pages * PAGE_BYTES) return;
      const wanted = Math.min(roundUp(Math.ceil(end / PAGE_BYTES), GROWTH_PAGES), MAX_PAGES);
      obtaining(`${formatBytes(end)} of tensors`, () => memory.grow(wanted - pages));
    },
    wasmMemory: () => memory,
  };
}

/** An arena that only native kernels can use. Most of the address space is left for large tensors' own pages. */
function plainArena(whyNotWasm: WarpsmithError): Arena {
  const share = Math.min(Math.max(addressSpaceLeft() / 8, PLAIN_BYTES.least), PLAIN_BYTES.most);
  const capacity = ceilPowerOfTwo(Math.floor(share));
  // A buffer with a maximum length starts on a page boundary, unlike one from `malloc`.
  const buffer = obtaining("the cpu device", () => new SharedArrayBuffer(capacity, { maxByteLength: capacity }));
  return {
    capacity,
    purpose: "kernels' scratch memory and small tensors share",
    buffer: () => buffer,
    commit() {},
    wasmMemory: () => fail(whyNotWasm.code, messageOf(whyNotWasm), { cause: whyNotWasm.cause }),
  };
}

export function reserveArena(): Arena {
  try {
    return obtaining("kernels that run as WebAssembly", wasmArena);
  } catch (error) {
    if (error instanceof WarpsmithError) return plainArena(error);
    throw error;
  }
}
