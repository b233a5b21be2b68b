import { type Entry, packVariables } from "../../compiler/ptx/model.js";
import { remember } from "../../core/collections.js";
import type { Allocation, Launcher } from "../backend.js";
import type { CpuMemory } from "./memory.js";

/** Where an entry's 64-bit integers lie among its parameters. No size or stride is as large as an address. */
function addressPlaces({ params }: Entry): number[] {
  return packVariables(params).offsets.filter((_, i) => /^[bsu]64$/.test(params[i].type));
}

/**
 * PTX runs as Wasm, which reaches only the heap. For one launch, each allocation outside it that a parameter points
 * into is copied in, and afterwards back unless only `inputs` point there. The copies take little time beside an
 * emulated kernel.
 */
export function withStaging(memory: CpuMemory, launch: Launcher, entry: Entry, inputs: readonly number[]): Launcher {
  const places = addressPlaces(entry);
  return (shape, params) => {
    if (memory.outsideHeap.size === 0) return launch(shape, params);
    const patched = new DataView(params.slice().buffer);
    const outside = [...memory.outsideHeap];
    const copies = new Map<Allocation, Allocation>();
    const written = new Set<Allocation>();
    const transfer = (to: Allocation, from: Allocation): Allocation => {
      memory.copy(to.address, from.address, to.bytes);
      return to;
    };
    try {
      for (const at of places) {
        const address = Number(patched.getBigUint64(at, true));
        const owner = outside.find((it) => address >= it.address && address < it.address + it.bytes);
        if (!owner) continue;
        const copy = remember(copies, owner, () => transfer(memory.allocateInHeap(owner.bytes), owner));
        patched.setBigUint64(at, BigInt(address - owner.address + copy.address), true);
        if (!inputs.includes(at)) written.add(owner);
      }
      launch(shape, new Uint8Array(patched.buffer));
      for (const [owner, copy] of copies) if (written.has(owner)) transfer(owner, copy);
    } finally {
      for (const copy of copies.values()) memory.free(copy);
    }
  };
}
