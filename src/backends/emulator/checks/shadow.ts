// What is remembered about each piece of memory: its last write and two of its reads.
import { commonAlignment } from "../../../core/integers.js";
import { BEFORE_ANY_LAUNCH } from "./clocks.js";

/** A cell is three stamps of two words each: a time, then who made the access. */
export const CELL = { write: 0, read: 2, otherRead: 4, words: 6 } as const;

const PAGE_BITS = 14;
export const PAGE_BYTES = 1 << PAGE_BITS;
const COARSEST_SHIFT = 4;

/**
 * The cells of one page. A cell starts out covering 16 bytes, and is split when a narrower access arrives, so
 * that the checks are exact to the byte yet a 16-byte access usually meets a single cell.
 */
class Page {
  shift = COARSEST_SHIFT;
  cells: Int32Array;

  constructor(bytes: number, written: boolean) {
    this.cells = new Int32Array(Math.ceil(bytes / 2 ** COARSEST_SHIFT) * CELL.words);
    if (written) this.settle(0, this.cells.length);
  }

  /** Splits cells until none covers more than `bytes`, a power of two. */
  refine(bytes: number): void {
    const extra = this.shift - (31 - Math.clz32(bytes));
    if (extra <= 0) return;
    const coarse = this.cells;
    const fine = new Int32Array(this.cells.length << extra);
    for (let cell = 0; cell * CELL.words < fine.length; cell++) {
      for (let i = 0; i < CELL.words; i++) fine[cell * CELL.words + i] = coarse[(cell >> extra) * CELL.words + i];
    }
    this.cells = fine;
    this.shift -= extra;
  }

  /** Marks a run of cells as written long ago, and never read. */
  settle(from: number, to: number): void {
    this.cells.fill(0, from, to);
    for (let at = from; at < to; at += CELL.words) this.cells[at + CELL.write] = BEFORE_ANY_LAUNCH;
  }
}

/** The cells of one allocation. Pages are made when a kernel first touches them. */
export class Shadow {
  private readonly pages: (Page | undefined)[];
  private readonly hostWrote: Uint8Array;

  constructor(private readonly bytes: number) {
    this.hostWrote = new Uint8Array(Math.ceil(bytes / PAGE_BYTES));
    this.pages = new Array(this.hostWrote.length).fill(undefined);
  }

  get arrays(): Int32Array[] {
    return this.pages.flatMap((page) => (page ? [page.cells] : []));
  }

  /** The page of an aligned access, with cells no wider than it. */
  page(offset: number, bytes: number): Page {
    const index = offset >>> PAGE_BITS;
    this.pages[index] ??= new Page(this.sizeOfPage(index), this.hostWrote[index] === 1);
    const page = this.pages[index];
    if (bytes < 1 << page.shift) page.refine(bytes);
    return page;
  }

  noteHostWrite(offset: number, length: number): void {
    for (const [index, from, to] of this.pieces(offset, length)) {
      if (to - from === this.sizeOfPage(index)) {
        this.pages[index] = undefined;
        this.hostWrote[index] = 1;
      } else {
        const page = this.page(index * PAGE_BYTES, commonAlignment(2 ** COARSEST_SHIFT, [from, to]));
        page.settle((from >> page.shift) * CELL.words, (to >> page.shift) * CELL.words);
      }
    }
  }

  /** Calls `visit` with each run of bytes in a range that nothing has written. */
  forEachUnwritten(offset: number, length: number, visit: (from: number, to: number) => void): void {
    for (const [index, from, to] of this.pieces(offset, length)) {
      const page = this.pages[index];
      const start = index * PAGE_BYTES;
      if (!page && !this.hostWrote[index]) visit(start + from, start + to);
      for (let at = from; page && at < to; ) {
        const end = Math.min(((at >> page.shift) + 1) << page.shift, to);
        if (page.cells[(at >> page.shift) * CELL.words + CELL.write] === 0) visit(start + at, start + end);
        at = end;
      }
    }
  }

  /** Back to never written. */
  clear(): void {
    for (const page of this.pages) page?.cells.fill(0);
  }

  /** Keeps which bytes were written, and forgets when and by whom. */
  forgetHistory(): void {
    for (const page of this.pages) {
      for (let at = 0; page && at < page.cells.length; at += CELL.words) {
        if (page.cells[at + CELL.write] !== 0) page.settle(at, at + CELL.words);
      }
    }
  }

  private sizeOfPage(index: number): number {
    return Math.min(PAGE_BYTES, this.bytes - index * PAGE_BYTES);
  }

  private *pieces(offset: number, length: number): Iterable<[page: number, from: number, to: number]> {
    for (let index = Math.floor(offset / PAGE_BYTES); length > 0 && index * PAGE_BYTES < offset + length; index++) {
      const start = index * PAGE_BYTES;
      yield [index, Math.max(offset - start, 0), Math.min(offset + length - start, PAGE_BYTES)];
    }
  }
}
