import { MessageChannel, type MessagePort, receiveMessageOnPort, type Worker } from "node:worker_threads";
import { ThreadGroup } from "../threads.js";
import { caller } from "./executable.js";
import {
  type Binder,
  type BoundKernel,
  binderFor,
  busyWord,
  CONTROL,
  dropChunks,
  FAILURE,
  type Job,
  joinJob,
  type KernelMessage,
  leadJob,
  type PortableKernel,
  type Seat,
  type Setting,
  type WorkerData,
} from "./job.js";
import { moverFor, perform } from "./list.js";

export const describeFailure = (failure: number): string =>
  failure === FAILURE.trap
    ? "it failed in one of its threads"
    : "a worker thread ended in the middle of it; the other threads take over from the next call on";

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

/** Runs a launch's chunks on workers, and on the calling thread or the leader. The join counts chunks, not threads. */
export class Pool implements Seat {
  readonly control: Int32Array;
  private readonly kernels = new Map<number, { readonly portable: PortableKernel; readonly bound: BoundKernel }>();
  private readonly unowned = new FinalizationRegistry<number>((id) => this.remove(id));
  private readonly group: ThreadGroup;
  private readonly bind: Binder;
  private workers: Member[] = [];
  private leader: Member | undefined;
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

  get hasLeader(): boolean {
    return this.leader !== undefined;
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
    this.prepare(job.chunks);
    const failure = leadJob(this, job);
    return failure === FAILURE.none ? undefined : describeFailure(failure);
  }

  /** Runs a list on the calling thread. */
  perform(list: Int32Array, params: Int32Array): void {
    perform(list, this, moverFor(this.setting), params);
  }

  /** Starts the workers that a job of this many chunks can use. */
  prepare(chunks: number): void {
    const threads = Math.min(this.threads, chunks);
    if (this.started >= threads) return;
    for (; this.started < threads; this.started++) {
      const member = this.startMember(this.started);
      if (member) this.workers.push(member);
    }
    this.group.admit();
  }

  /** The leader posts a message for each list that it is done with. No job may be run while it has one. */
  startLeader(params: Int32Array): Worker | undefined {
    this.leader = this.startMember(0, params);
    this.group.admit();
    return this.leader?.worker;
  }

  send(list: Int32Array): void {
    this.leader?.port.postMessage(list);
    this.announce();
  }

  /** For a leader that has ended: waits until no worker is on its last job. Gives whether it ever took lists. */
  dismissLeader(): boolean {
    this.leader = undefined;
    this.group.error ??= "the background thread has ended";
    dropChunks(this.control);
    joinJob(this);
    return Atomics.load(this.control, CONTROL.leading) === 1;
  }

  rollCall(): void {
    if (this.leader && !isAlive(this.leader)) this.leader = undefined;
    for (const member of this.workers) if (!isAlive(member)) this.dismiss(member);
  }

  dispose(): void {
    this.group.stop();
    this.workers = [];
    this.leader = undefined;
  }

  readonly kernelOf = (id: number): BoundKernel => this.kernels.get(id)?.bound as BoundKernel;

  private post(message: KernelMessage): void {
    for (const { port } of this.workers) port.postMessage(message);
    this.leader?.port.postMessage(message);
    this.announce();
  }

  private announce(): void {
    Atomics.add(this.control, CONTROL.posted, 1);
    Atomics.notify(this.control, CONTROL.posted);
  }

  private remove(id: number): void {
    this.kernels.delete(id);
    this.post([id]);
    // A worker that no launch wakes would never read its messages.
    Atomics.add(this.control, CONTROL.epoch, 1);
    Atomics.notify(this.control, CONTROL.epoch);
  }

  private dismiss(member: Member): void {
    if (!this.workers.includes(member)) return;
    this.workers = this.workers.filter((other) => other !== member);
    this.group.error ??= "a worker thread has ended";
    Atomics.store(this.control, busyWord(member.thread), 0);
  }

  private startMember(thread: number, params?: Int32Array): Member | undefined {
    const { control, setting } = this;
    const { port1: port, port2: kernels } = new MessageChannel();
    for (const [id, { portable }] of this.kernels) port.postMessage([id, portable] satisfies KernelMessage);
    const worker = this.group.start({ control, setting, kernels, thread, params } satisfies WorkerData, [kernels]);
    if (!worker) return undefined;
    const member = { thread, worker, port };
    worker.on("exit", () => this.dismiss(member));
    return member;
  }
}
