// Hands lists to the leader, a worker that takes the calling thread's place in the pool, and sees each to its end.
import type { Worker } from "node:worker_threads";
import type { HostKernel } from "../../compiler/host/kernel.js";
import { WarpsmithError } from "../../core/errors.js";
import { awaitChange, FAILURE, ROLL_CALL_MILLISECONDS } from "./job.js";
import { HEADER, SKIP, StepList } from "./list.js";
import { describeFailure, type Pool } from "./pool.js";

export interface Batch {
  /** Batches count from 1, in the order in which they run. */
  readonly number: number;
  readonly list: StepList;
  /** The kernels that the list names. A kernel that nothing refers to is retired. */
  readonly kernels: Map<number, HostKernel>;
  /** They are called as soon as the batch is known to be over, before any later work of the calling thread. */
  readonly listeners: ((error?: WarpsmithError) => void)[];
}

export const kernelFault = (kernel: HostKernel, why: string): WarpsmithError =>
  new WarpsmithError("KERNEL_FAULT", `the host kernel ${kernel.name} did not finish: ${why}`);

export function faultOf({ list: { words }, kernels }: Batch): WarpsmithError | undefined {
  if (words[HEADER.failure] === FAILURE.none) return undefined;
  return kernelFault(kernels.get(words[HEADER.failedKernel]) as HostKernel, describeFailure(words[HEADER.failure]));
}

const disposedError = (): WarpsmithError =>
  new WarpsmithError("DISPOSED", "the cpu device was disposed before the work was done");

export class Queue {
  /** The number of the last batch that was submitted, and of the last that is over. */
  submitted = 0;
  finished = 0;
  private readonly pending: Batch[] = [];
  /** The garbage collector does not count shared memory, so lists are reused. */
  private readonly spare: StepList[] = [];
  private leader: Worker | undefined;
  private state: "unstarted" | "started" | "disposed" = "unstarted";

  /** `params` is as `perform` takes it. `onProgress` is called when `finished` has grown. */
  constructor(
    private readonly pool: Pool,
    private readonly params: Int32Array,
    private readonly onProgress: () => void,
  ) {}

  get last(): Batch | undefined {
    return this.pending.at(-1);
  }

  start(): void {
    if (this.state !== "unstarted") return;
    this.state = "started";
    this.leader = this.pool.startLeader(this.params);
    this.leader
      ?.on("message", () => this.poll())
      .on("exit", () => this.takeOver())
      .unref();
  }

  /** The next batch, which must be submitted before another is opened. */
  open(): Batch {
    return { number: this.submitted + 1, list: this.spare.pop() ?? new StepList(), kernels: new Map(), listeners: [] };
  }

  submit(batch: Batch): void {
    const isNeeded = !batch.list.isEmpty || this.pending.length > 0;
    if (isNeeded) this.start();
    this.submitted++;
    this.pending.push(batch);
    if (this.state === "disposed") this.retire(disposedError());
    else if (isNeeded && this.leader) {
      if (this.pending.length === 1) this.leader.ref();
      this.pool.send(batch.list.words);
    } else {
      this.performHere(batch);
      this.retire(faultOf(batch));
    }
  }

  /** No earlier batch may be pending. */
  performHere({ list }: Batch): void {
    if (!list.isEmpty) this.pool.perform(list.words, this.params);
  }

  /** Skips what is left of a batch's ordinary steps. */
  cancel({ number, list }: Batch): void {
    if (number > this.finished) Atomics.store(list.words, HEADER.skip, SKIP.ordinary);
  }

  /** Takes note of what the leader has finished. */
  poll(): void {
    const { pending } = this;
    while (pending.length > 0 && Atomics.load(pending[0].list.words, HEADER.done) !== 0)
      this.retire(this.state === "disposed" ? disposedError() : faultOf(pending[0]));
  }

  /** Blocks until the batch of this number is over. */
  waitFor(number: number): void {
    for (this.poll(); this.finished < number; this.poll()) {
      if (awaitChange(this.pending[0].list.words, HEADER.done, 0, ROLL_CALL_MILLISECONDS)) continue;
      this.pool.rollCall();
      if (!this.pool.hasLeader) this.takeOver();
    }
  }

  /** Returns when no kernel runs any more. */
  dispose(): void {
    this.poll();
    this.state = "disposed";
    for (const { list } of this.pending) Atomics.store(list.words, HEADER.skip, SKIP.all);
    this.waitFor(this.submitted);
    this.leader = undefined;
    this.spare.length = 0;
  }

  private retire(error: WarpsmithError | undefined): void {
    const { list, listeners } = this.pending.shift() as Batch;
    this.finished++;
    if (this.pending.length === 0) this.leader?.unref();
    list.clear();
    this.spare.push(list);
    for (const listener of listeners) listener(error);
    this.onProgress();
  }

  /** The leader has ended. Unless it never began, its batches fail, and only the steps that must run are made up for. */
  private takeOver(): void {
    if (!this.leader) return;
    this.leader = undefined;
    this.poll();
    const hasBegun = this.pool.dismissLeader();
    while (this.pending.length > 0) {
      const [batch] = this.pending;
      if (this.state === "disposed") {
        this.retire(disposedError());
        continue;
      }
      if (hasBegun) this.cancel(batch);
      this.performHere(batch);
      this.retire(
        hasBegun
          ? new WarpsmithError("KERNEL_FAULT", "the background thread has ended; later work runs on the calling thread")
          : faultOf(batch),
      );
    }
  }
}
