// Keeps a CPU device's work in the order of its calls, while some of it runs in the background.
import type { HostKernel } from "../../compiler/host/kernel.js";
import { WarpsmithError } from "../../core/errors.js";
import type { Allocation, Background, BackgroundRun, Footprint } from "../backend.js";
import { DeferredFrees } from "./deferred-frees.js";
import type { Job } from "./job.js";
import { HEADER, SKIP } from "./list.js";
import { type CpuMemory, HEAP_ADDRESS, heapOffsetOf } from "./memory.js";
import type { Pool } from "./pool.js";
import { type Batch, faultOf, Queue } from "./queue.js";

/** The batch that is being written. */
interface Draft {
  readonly batch: Batch;
  readonly onStop: () => void;
  /** The memory that was allocated for it, with the count of `steps` for as long as no step can have touched it. */
  readonly allocated: Map<Allocation, number>;
  steps: number;
}

const NOTHING: Footprint = { reads: [], writes: [] };

function outcomeOf<T>({ listeners }: Batch, result: () => T): Promise<T> {
  return new Promise((resolve, reject) => listeners.push((error) => (error ? reject(error) : resolve(result()))));
}

export class CpuStream implements Background {
  /** Whether a batch is being written or pending. If not, all work is done at once. */
  isBusy = false;
  private draft: Draft | undefined;
  private level: number = SKIP.ordinary;
  private readonly queue: Queue;
  private readonly freed = new DeferredFrees((allocation) => this.memory.free(allocation));
  /** By number, the last batch that uses an allocation in any way, and the last that writes to it. */
  private readonly lastUse = new WeakMap<Allocation, number>();
  private readonly lastWrite = new WeakMap<Allocation, number>();

  constructor(
    private readonly memory: CpuMemory,
    private readonly pool: Pool,
    params: Int32Array,
  ) {
    this.queue = new Queue(pool, params, () => {
      this.freed.release(this.queue.finished);
      this.isBusy = this.draft !== undefined || this.queue.last !== undefined;
    });
  }

  start(): void {
    this.queue.start();
  }

  begin(footprint: Footprint, onStop: () => void): BackgroundRun {
    const { batch } = this.open(footprint, onStop);
    let isCancelled = false;
    return {
      done: outcomeOf(batch, () => {}),
      submit: () => {
        if (isCancelled) this.queue.cancel(batch);
        this.submit(batch);
      },
      cancel: () => {
        isCancelled = true;
        // Until then a read may still need the steps.
        if (this.draft?.batch !== batch) this.queue.cancel(batch);
      },
    };
  }

  include({ reads, writes }: Footprint): void {
    const { number } = (this.draft as Draft).batch;
    for (const allocation of reads) this.lastUse.set(allocation, number);
    for (const allocation of writes) this.noteWrite(allocation, number);
  }

  uninterrupted<T>(work: () => T): T {
    const { level } = this;
    this.level = SKIP.all;
    try {
      return work();
    } finally {
      this.level = level;
    }
  }

  guard(flag: Allocation): boolean {
    if (!this.draft || this.level === SKIP.all) return false;
    this.step(this.draft).guard(heapOffsetOf(flag));
    return true;
  }

  drain(): void {
    if (!this.isBusy) return;
    const { queue, draft } = this;
    queue.waitFor(queue.submitted);
    if (!draft) return;
    // This thread has to wait anyway, so it leads the pool itself.
    const { batch } = draft;
    queue.performHere(batch);
    const fault = faultOf(batch);
    const isStopped = batch.list.words[HEADER.stopped] !== 0;
    batch.list.clear();
    this.freed.release(batch.number);
    if (fault) throw fault;
    if (isStopped) draft.onStop();
  }

  /** Adds a launch to the draft. Without one it waits for all batches, and gives false: the launch is the caller's. */
  defer(source: HostKernel, job: Job, params: Uint8Array): boolean {
    const { draft } = this;
    if (!draft) {
      this.drain();
      return false;
    }
    this.pool.prepare(job.chunks);
    draft.batch.kernels.set(job.kernel, source);
    this.step(draft).launch(job, params);
    return true;
  }

  allocate(bytes: number): Allocation {
    const { draft } = this;
    if (!draft) return this.obtain(bytes);
    const reused = this.freed.take(bytes);
    const allocation = reused ?? this.obtain(bytes);
    draft.allocated.set(allocation, reused ? -1 : draft.steps);
    this.noteWrite(allocation, draft.batch.number);
    return allocation;
  }

  free(allocation: Allocation): void {
    if (this.isBusy) this.freed.add(allocation, this.draft?.batch.number ?? this.queue.submitted);
    else this.memory.free(allocation);
  }

  write(to: Allocation, offset: number, bytes: Uint8Array): void {
    const { draft, memory } = this;
    if (!draft && this.isBusy) this.queue.waitFor(this.lastUse.get(to) ?? 0);
    if (!draft || draft.allocated.get(to) === draft.steps) {
      memory.write(to, offset, bytes);
      return;
    }
    const staged = this.obtain(bytes.length);
    memory.write(staged, 0, bytes);
    const copy = (): void => this.copy(to.address + offset, staged.address, bytes.length);
    // A new tensor gets its values whatever befalls the run, as it does where they are written at once.
    if (draft.allocated.has(to)) this.uninterrupted(copy);
    else copy();
    this.noteWrite(to, draft.batch.number);
    this.free(staged);
  }

  zero(allocation: Allocation): void {
    if (!this.mustQueue(this.lastUse, allocation)) this.memory.zero(allocation);
    else
      this.inDraft((draft) => {
        this.step(draft).zero(heapOffsetOf(allocation), allocation.bytes);
        this.noteWrite(allocation, draft.batch.number);
      });
  }

  copy(to: number, from: number, bytes: number): void {
    if (this.draft) this.step(this.draft).copy(to - HEAP_ADDRESS, from - HEAP_ADDRESS, bytes);
    else {
      this.drain();
      this.memory.copy(to, from, bytes);
    }
  }

  readSync(from: Allocation, offset: number, into: Uint8Array): Uint8Array {
    if (this.draft) this.drain();
    else if (this.isBusy) this.queue.waitFor(this.lastWrite.get(from) ?? 0);
    return this.memory.read(from, offset, into);
  }

  read(from: Allocation, offset: number, into: Uint8Array): Uint8Array | Promise<Uint8Array> {
    const { memory } = this;
    if (!this.mustQueue(this.lastWrite, from)) return memory.read(from, offset, into);
    // The leader may be on to a batch that overwrites the memory before this thread gets to it.
    const snapshot = this.obtain(into.length);
    return this.inDraft(({ batch }) => {
      this.uninterrupted(() => this.copy(snapshot.address, from.address + offset, into.length));
      this.lastUse.set(from, batch.number);
      const bytes = outcomeOf(batch, () => memory.read(snapshot, 0, into));
      batch.listeners.push(() => memory.free(snapshot));
      return bytes;
    });
  }

  /** A batch's failure goes to its own caller, and not here. */
  async synchronize(): Promise<void> {
    const last = this.draft?.batch ?? this.queue.last;
    if (last) await new Promise((resolve) => last.listeners.push(resolve));
  }

  dispose(): void {
    this.queue.dispose();
    this.draft?.batch.list.clear();
  }

  private open(footprint: Footprint, onStop: () => void): Draft {
    this.draft = { batch: this.queue.open(), onStop, allocated: new Map(), steps: 0 };
    this.isBusy = true;
    this.include(footprint);
    return this.draft;
  }

  private submit(batch: Batch): void {
    this.draft = undefined;
    this.queue.submit(batch);
  }

  /** Adds steps to the draft, or else to a batch of their own. */
  private inDraft<T>(add: (draft: Draft) => T): T {
    if (this.draft) return add(this.draft);
    const draft = this.open(NOTHING, () => {});
    try {
      return this.uninterrupted(() => add(draft));
    } finally {
      this.submit(draft.batch);
    }
  }

  /** The list, ready for one more step. */
  private step(draft: Draft): Batch["list"] {
    draft.steps++;
    draft.batch.list.level = this.level;
    return draft.batch.list;
  }

  private noteWrite(allocation: Allocation, batch: number): void {
    this.lastUse.set(allocation, batch);
    this.lastWrite.set(allocation, batch);
  }

  private mustQueue(last: WeakMap<Allocation, number>, allocation: Allocation): boolean {
    if (!this.isBusy) return false;
    this.queue.poll();
    return this.draft !== undefined || (last.get(allocation) ?? 0) > this.queue.finished;
  }

  /** Memory that no batch uses. Rather than run out, it waits for what has been freed. */
  private obtain(bytes: number): Allocation {
    try {
      return this.memory.allocate(bytes);
    } catch (error) {
      if (this.freed.isEmpty || !(error instanceof WarpsmithError)) throw error;
      this.drain();
      return this.memory.allocate(bytes);
    }
  }
}
