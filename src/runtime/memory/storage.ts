import type { Allocation, Backend } from "../../backends/backend.js";

export type Allocator = Pick<Backend, "allocate" | "free">;

/** For the storage of a placeholder, which has no memory. */
export const NOWHERE: Allocator = { allocate: () => ({ address: 0, bytes: 0 }), free() {} };

/** Something worked out from a storage's contents, such as repacked weights. */
export interface Derived {
  readonly allocation: Allocation;
  /** The version of the storage that it was made from. */
  version: number;
  /** How many graphs hold its address. */
  pins: number;
}

/** Enough for a few repackings of a whole storage, even to a wider dtype. Views that keep changing must not add more. */
const DERIVED_BUDGET = { factor: 16, bytes: 2 ** 20 } as const;

interface Holdings {
  readonly allocator: Allocator;
  readonly allocations: Allocation[];
}

function releaseAll({ allocator, allocations }: Holdings): void {
  for (const allocation of allocations.splice(0)) allocator.free(allocation);
}

// Only a backstop: finalizers never run during synchronous code, however much it allocates.
const forgotten = new FinalizationRegistry<Holdings>(releaseAll);

/**
 * Registering costs more than a launch, and most storages are released moments later. So new ones wait here until the
 * running code yields, or until there are this many.
 */
const MAX_UNWATCHED = 256;
const unwatched: Storage[] = [];
let isWatchQueued = false;

/** Device memory, shared by a tensor and its views, and freed when the last of them is disposed. */
export class Storage {
  readonly allocation: Allocation;
  /** Goes up with every write. */
  version = 0;
  /** While it has this version, it is a graph's result that no replay has filled. */
  unfilledVersion = -1;
  /** False for memory that is written so often that what was derived from it is never used twice. */
  keepsDerived = true;
  private references = 0;
  private derivatives: Map<string, Derived> | undefined;
  private readonly holdings: Holdings;

  constructor(
    readonly allocator: Allocator,
    bytes: number,
  ) {
    this.allocation = allocator.allocate(bytes);
    this.holdings = { allocator, allocations: [this.allocation] };
    if (allocator === NOWHERE) return;
    if (unwatched.push(this) >= MAX_UNWATCHED) Storage.watchSurvivors();
    if (isWatchQueued) return;
    isWatchQueued = true;
    queueMicrotask(Storage.watchAfterYield);
  }

  private static watchSurvivors(): void {
    for (const storage of unwatched.splice(0))
      if (storage.holdings.allocations.length > 0) forgotten.register(storage, storage.holdings);
  }

  private static watchAfterYield(): void {
    isWatchQueued = false;
    Storage.watchSurvivors();
  }

  retain(): void {
    this.references++;
  }

  release(): void {
    if (--this.references === 0) releaseAll(this.holdings);
  }

  /** Memory that lives as long as this storage. It is new or stale unless its version is this one's. */
  derived(key: string, bytes: number): Derived {
    this.derivatives ??= new Map();
    let entry = this.derivatives.get(key);
    if (!entry) {
      entry = { allocation: this.allocator.allocate(bytes), version: -1, pins: 0 };
      this.holdings.allocations.push(entry.allocation);
    }
    // Last in the map is the most recently used.
    this.derivatives.delete(key);
    this.derivatives.set(key, entry);
    return entry;
  }

  /** Frees the least recently used derived memory that is over the budget, but none of the last `inUse`. */
  trimDerived(inUse: number): void {
    const { derivatives, holdings } = this;
    if (!derivatives || derivatives.size <= inUse) return;
    const budget = Math.max(DERIVED_BUDGET.factor * this.allocation.bytes, DERIVED_BUDGET.bytes);
    let excess = this.keepsDerived ? -budget : 0;
    for (const { allocation } of derivatives.values()) excess += allocation.bytes;
    for (const [key, { allocation, pins }] of [...derivatives].slice(0, derivatives.size - inUse)) {
      if (excess <= 0) return;
      if (pins > 0) continue;
      derivatives.delete(key);
      holdings.allocations.splice(holdings.allocations.indexOf(allocation), 1);
      this.allocator.free(allocation);
      excess -= allocation.bytes;
    }
  }
}
