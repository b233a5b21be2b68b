import { ceilDiv, range } from "../../../core/integers.js";

/** A page that a sequence is given, at one place in its table. */
interface Grant {
  readonly sequence: number;
  readonly index: number;
  readonly page: number;
  /** For a copy on write: the shared page that this one replaces, and must start as a copy of. */
  readonly copyOf?: number;
}

/** The host's record of which sequences hold which pages. Pages are reference-counted, and copied on write. */
export class PageAllocator {
  readonly tables: number[][];
  private readonly refCounts: Uint32Array;
  private readonly free: number[];

  constructor(
    sequences: number,
    pages: number,
    private readonly pageSize: number,
  ) {
    this.tables = range(sequences).map(() => []);
    this.refCounts = new Uint32Array(pages);
    this.free = range(pages).reverse();
  }

  get freePages(): number {
    return this.free.length;
  }

  /** How many pages `grow` would take. */
  needed(lengths: readonly number[], growth: readonly number[]): number {
    const released = new Map<number, number>();
    let pages = 0;
    for (const [sequence, table] of this.tables.entries()) {
      if (growth[sequence] === 0) continue;
      pages += ceilDiv(lengths[sequence] + growth[sequence], this.pageSize) - table.length;
      const open = this.openPage(sequence, lengths[sequence]);
      if (open === undefined) continue;
      // The last holder of a shared page keeps it.
      const gone = released.get(open) ?? 0;
      if (this.refCounts[open] - gone > 1) pages++;
      released.set(open, gone + 1);
    }
    return pages;
  }

  /** Gives each sequence pages of its own for all the slots that it is about to write. */
  grow(lengths: readonly number[], growth: readonly number[]): Grant[] {
    const grants: Grant[] = [];
    for (const [sequence, table] of this.tables.entries()) {
      if (growth[sequence] === 0) continue;
      const grant = (index: number, copyOf?: number): void => {
        const page = this.free.pop() as number;
        table[index] = page;
        this.refCounts[page] = 1;
        grants.push({ sequence, index, page, copyOf });
      };
      const open = this.openPage(sequence, lengths[sequence]);
      if (open !== undefined && this.refCounts[open] > 1) {
        this.refCounts[open]--;
        grant(table.length - 1, open);
      }
      while (table.length * this.pageSize < lengths[sequence] + growth[sequence]) grant(table.length);
    }
    return grants;
  }

  /** Gives the sequence `to`, which must be empty, the same pages as `from`. */
  share(from: number, to: number): void {
    this.tables[to] = [...this.tables[from]];
    for (const page of this.tables[to]) this.refCounts[page]++;
  }

  /** Lets go of the pages past a length. */
  shrink(sequence: number, length: number): void {
    for (const page of this.tables[sequence].splice(ceilDiv(length, this.pageSize)).reverse())
      if (--this.refCounts[page] === 0) this.free.push(page);
  }

  /** A sequence's last page, if that has room left. */
  private openPage(sequence: number, length: number): number | undefined {
    return length % this.pageSize === 0 ? undefined : this.tables[sequence].at(-1);
  }
}
