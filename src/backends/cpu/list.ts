// A list of steps, packed into shared memory. One thread writes it, and whichever leads the pool performs it.
import { nativeMemory } from "../ffi.js";
import { FAILURE, type Job, leadJob, type Seat, type Setting } from "./job.js";

/** The words in front of the steps. */
export const HEADER = {
  /** The index after the last step. */
  end: 0,
  /** The index of the first step that is not done. */
  cursor: 1,
  /** One of `SKIP`. The list's owner may raise it at any time. */
  skip: 2,
  /** Set by a guard that found its flag raised. */
  stopped: 3,
  /** One of `FAILURE`, and the kernel that it befell. */
  failure: 4,
  failedKernel: 5,
  /** The leader's last word on the list. */
  done: 6,
  words: 8,
} as const;

/** Which steps are left out. A step's own level is the lowest that skips it. */
export const SKIP = { none: 0, ordinary: 1, all: 2 } as const;

const KIND = { launch: 0, copy: 1, zero: 2, guard: 3 } as const;
/** A step's words. A launch's parameters follow them. */
const STEP = {
  kind: 0,
  level: 1,
  kernel: 2,
  chunks: 3,
  scratch: 4,
  scratchStride: 5,
  paramWords: 6,
  words: 8,
} as const;
/** The doubles that other steps have in place of a launch's words. Addresses count from the start of the heap. */
const RANGE = { to: 1, from: 2, bytes: 3 } as const;
const FIRST_BYTES = 1024;

export class StepList {
  /** The level of the steps that are added from now on. */
  level: number = SKIP.ordinary;
  words: Int32Array = new Int32Array(new SharedArrayBuffer(FIRST_BYTES));
  private bytes = new Uint8Array(this.words.buffer);
  private doubles = new Float64Array(this.words.buffer);

  constructor() {
    this.clear();
  }

  get isEmpty(): boolean {
    return this.words[HEADER.end] === HEADER.words;
  }

  clear(): void {
    this.words.fill(0, 0, HEADER.words);
    this.words[HEADER.end] = HEADER.words;
    this.words[HEADER.cursor] = HEADER.words;
  }

  launch({ kernel, chunks, scratch, scratchStride }: Job, params: Uint8Array): void {
    // An even number of words keeps the doubles aligned.
    const paramWords = 2 * Math.ceil(params.length / 8);
    const at = this.add(KIND.launch, paramWords);
    const { words } = this;
    words[at + STEP.kernel] = kernel;
    words[at + STEP.chunks] = chunks;
    words[at + STEP.scratch] = scratch;
    words[at + STEP.scratchStride] = scratchStride;
    words[at + STEP.paramWords] = paramWords;
    this.bytes.set(params, 4 * (at + STEP.words));
  }

  copy(to: number, from: number, bytes: number): void {
    this.addRange(KIND.copy, to, from, bytes);
  }

  zero(to: number, bytes: number): void {
    this.addRange(KIND.zero, to, 0, bytes);
  }

  /** Skips the ordinary steps that follow, unless the word at `flag` is zero. */
  guard(flag: number): void {
    this.addRange(KIND.guard, 0, flag, 4);
  }

  private addRange(kind: number, to: number, from: number, bytes: number): void {
    const at = this.add(kind, 0) / 2;
    this.doubles[at + RANGE.to] = to;
    this.doubles[at + RANGE.from] = from;
    this.doubles[at + RANGE.bytes] = bytes;
  }

  private add(kind: number, paramWords: number): number {
    const at = this.words[HEADER.end];
    const end = at + STEP.words + paramWords;
    if (end > this.words.length) {
      const buffer = new SharedArrayBuffer(8 * end);
      const words = new Int32Array(buffer);
      words.set(this.words);
      this.words = words;
      this.bytes = new Uint8Array(buffer);
      this.doubles = new Float64Array(buffer);
    }
    this.words[HEADER.end] = end;
    this.words[at + STEP.kind] = kind;
    this.words[at + STEP.level] = this.level;
    return at;
  }
}

/** Takes addresses that count from the start of the heap. */
export interface Mover {
  copy(to: number, from: number, bytes: number): void;
  zero(to: number, bytes: number): void;
}

export function moverFor(setting: Setting): Mover {
  if (setting instanceof WebAssembly.Memory) {
    const view = (offset: number, bytes: number): Uint8Array => {
      // This thread may not have heard yet that another has grown the memory.
      if (offset + bytes > setting.buffer.byteLength) setting.grow(0);
      return new Uint8Array(setting.buffer, offset, bytes);
    };
    return {
      copy: (to, from, bytes) => view(to, bytes).set(view(from, bytes)),
      zero: (to, bytes) => view(to, bytes).fill(0),
    };
  }
  const { base } = setting;
  const { copy, zero } = nativeMemory();
  return {
    copy: (to, from, bytes) => copy(base + to, base + from, bytes),
    zero: (to, bytes) => zero(base + to, bytes),
  };
}

/** Runs a list from its cursor on. `params` is the part of the heap where kernels find their parameters. */
export function perform(list: Int32Array, seat: Seat, mover: Mover, params: Int32Array): void {
  const doubles = new Float64Array(list.buffer);
  const end = list[HEADER.end];
  let level: number = SKIP.ordinary;
  const isSkipped = (): boolean =>
    Atomics.load(list, HEADER.skip) >= level ||
    (level === SKIP.ordinary && (list[HEADER.stopped] !== 0 || list[HEADER.failure] !== FAILURE.none));

  const launch = (at: number): void => {
    for (let i = 0; i < list[at + STEP.paramWords]; i++) params[i] = list[at + STEP.words + i];
    const job: Job = {
      kernel: list[at + STEP.kernel],
      chunks: list[at + STEP.chunks],
      params: params.byteOffset,
      scratch: list[at + STEP.scratch],
      scratchStride: list[at + STEP.scratchStride],
    };
    const failure = leadJob(seat, job, isSkipped);
    if (failure === FAILURE.none || list[HEADER.failure] !== FAILURE.none) return;
    list[HEADER.failure] = failure;
    list[HEADER.failedKernel] = job.kernel;
  };

  const move = (kind: number, at: number): void => {
    const bytes = doubles[at + RANGE.bytes];
    if (kind === KIND.zero) mover.zero(doubles[at + RANGE.to], bytes);
    else if (kind === KIND.copy) mover.copy(doubles[at + RANGE.to], doubles[at + RANGE.from], bytes);
    else {
      // The flag may lie outside the heap, where no typed array reaches.
      mover.copy(params.byteOffset, doubles[at + RANGE.from], bytes);
      list[HEADER.stopped] |= params[0];
    }
  };

  for (let at = list[HEADER.cursor]; at < end; list[HEADER.cursor] = at) {
    const kind = list[at + STEP.kind];
    level = list[at + STEP.level];
    if (!isSkipped()) kind === KIND.launch ? launch(at) : move(kind, at / 2);
    at += STEP.words + (kind === KIND.launch ? list[at + STEP.paramWords] : 0);
  }
}
