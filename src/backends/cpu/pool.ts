import { MessageChannel, type MessagePort, receiveMessageOnPort, type Worker } from "node:worker_threads";
import { ThreadGroup } from "../threads.js";
import { caller } from "./executable.js";
import {
  awaitChange,
  type Binder,
  type BoundKernel,
  binderFor,
  busyWord,
  CONTROL,
  type KernelMessage,
  type PortableKernel,
  runChunks,
  type Setting,
  type WorkerData,
} from "./job.js";

export interface Job {
  readonly kernel: number;
  readonly chunks: number;
  readonly params: number;
  /** Thread t works at `scratch + t × scratchStride`. */
  readonly scratch: number;
  readonly scratchStride: number;
}

/** How often a launch that waits for its workers checks that they are still alive. */
const ROLL_CALL_MILLISECONDS = 200;

interface Member {
  readonly thread: number;
  readonly worker: Worker;
  port: MessagePort;
}

/**
 * A launch blocks the event loop, so no `exit` event can tell of a worker's end. But its end closes its port: this side
 * closes too on reading that, and a closed port cannot be transferred.
 */
function isAlive(member: Member): boolean {
  try {
    receiveMessageOnPort(member.port);
    member.port = structuredClone(member.port, { transfer: [member.port] });
    return true;
  } catch {
    return false;
  }
}

/** Runs a launch's chunks on the calling thread and on workers. The join counts chunks, not threads. */
export class Pool {
  private readonly control: Int32Array;
  private readonly kernels = new Map<number, { readonly portable: PortableKernel; readonly bound: BoundKernel }>();
  private readonly unowned = new FinalizationRegistry<number>((id) => this.remove(id));
  private readonly group: ThreadGroup;
  private readonly bind: Binder;
  private workers: Member[] = [];
  private nextId = 0;
  private started = 1;

  constructor(
    private readonly setting: Setting,
    private readonly threads: number,
  ) {
    this.control = new Int32Array(new SharedArrayBuffer(4 * busyWord(threads)));
    this.group = new ThreadGroup("backends/cpu/worker", !(setting instanceof WebAssembly.Memory));
    this.bind = binderFor(setting, caller);
  }

  /** Why a worker could not start, or has ended. The other threads then do its share. */
  get workerError(): string | undefined {
    return this.group.error;
  }

  /** Gives the kernel's number, which holds as long as `owner` lives. */
  add(portable: PortableKernel, owner: object): number {
    const id = this.nextId++;
    this.kernels.set(id, { portable, bound: this.bind(portable) });
    this.unowned.register(owner, id);
    this.post([id, portable]);
    return id;
  }

  /** Returns when no thread works on the job any more, with what went wrong, if anything did. */
  run(job: Job): string | undefined {
    const { control } = this;
    const threads = Math.min(this.threads, job.chunks);
    if (this.started < threads) this.startWorkers(threads);
    control[CONTROL.kernel] = job.kernel;
    control[CONTROL.chunks] = job.chunks;
    control[CONTROL.params] = job.params;
    control[CONTROL.scratch] = job.scratch;
    control[CONTROL.scratchStride] = job.scratchStride;
    control[CONTROL.failed] = 0;
    Atomics.store(control, CONTROL.unfinished, job.chunks);
    Atomics.store(control, CONTROL.unclaimed, job.chunks);
    if (job.chunks > 1 && this.workers.length > 0) {
      Atomics.add(control, CONTROL.epoch, 1);
      Atomics.notify(control, CONTROL.epoch, job.chunks - 1);
    }
    runChunks(control, 0, this.kernelOf);
    for (;;) {
      const left = Atomics.load(control, CONTROL.unfinished);
      if (left <= 0) return control[CONTROL.failed] === 0 ? undefined : "it failed in one of its threads";
      if (!awaitChange(control, CONTROL.unfinished, left, ROLL_CALL_MILLISECONDS) && this.hasLostChunks())
        return "a worker thread ended in the middle of it; the other threads take over from the next call on";
    }
  }

  dispose(): void {
    this.group.stop();
    this.workers = [];
  }

  private readonly kernelOf = (id: number): BoundKernel => this.kernels.get(id)?.bound as BoundKernel;

  private post(message: KernelMessage): void {
    for (const { port } of this.workers) port.postMessage(message);
    Atomics.add(this.control, CONTROL.posted, 1);
  }

  private remove(id: number): void {
    this.kernels.delete(id);
    this.post([id]);
    // A worker that no launch wakes would never read its messages.
    Atomics.add(this.control, CONTROL.epoch, 1);
    Atomics.notify(this.control, CONTROL.epoch);
  }

  /** Whether a chunk was lost with a dead worker. Every chunk has been claimed by the time of this call. */
  private hasLostChunks(): boolean {
    const { control, workers } = this;
    this.workers = workers.filter(isAlive);
    if (this.workers.length < workers.length) this.group.error ??= "a worker thread has ended";
    const isBusy = this.workers.some(({ thread }) => Atomics.load(control, busyWord(thread)) === 1);
    return !isBusy && Atomics.load(control, CONTROL.unfinished) > 0;
  }

  private startWorkers(threads: number): void {
    for (; this.started < threads; this.started++) {
      const { control, setting, started: thread } = this;
      const { port1: port, port2: kernels } = new MessageChannel();
      for (const [id, { portable }] of this.kernels) port.postMessage([id, portable] satisfies KernelMessage);
      const worker = this.group.start({ control, setting, kernels, thread } satisfies WorkerData, [kernels]);
      if (worker) this.workers.push({ thread, worker, port });
    }
    this.group.admit();
  }
}
