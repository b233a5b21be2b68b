import { setImmediate, setTimeout } from "node:timers/promises";
import type { Worker } from "node:worker_threads";
import { ThreadGroup } from "../threads.js";
import type { Context } from "./context.js";
import { RESULT } from "./driver.js";

export interface WaiterData {
  readonly libraries: readonly string[];
  readonly context: number;
  readonly blocks: boolean;
}

/**
 * Sleeps on events in a thread of its own, since a timer can be 15 ms late on Windows. koffi's asynchronous calls would
 * not do: they run on the few threads that serve Node's files, where no context is current.
 */
export class Waiter {
  private readonly threads = new ThreadGroup("backends/cuda/waiter-thread", true);
  /**
   * An exit waits for a thread that is inside the driver, so a kernel that hangs would keep the process from ending.
   * Windows stops such a kernel, and has no short sleeps. Elsewhere the thread naps between queries.
   */
  private readonly blocks = process.platform === "win32";
  private worker: Worker | undefined;
  private state: "absent" | "starting" | "ready" | "ended" = "absent";
  /** The resolver of each pending wait. The thread answers them in order. */
  private readonly sleepers: (() => void)[] = [];

  constructor(private readonly context: Context) {}

  /** Why the thread failed, if it did. Waits then fall back on a timer. */
  get error(): string | undefined {
    return this.threads.error;
  }

  /** Resolves when it is worth asking for the event again. The answer, or the fault, comes from that query. */
  pause(event: number): Promise<void> {
    if (this.state === "absent") this.start();
    if (this.state !== "ready") return this.state === "starting" ? setImmediate() : setTimeout(1);
    this.worker?.ref();
    this.worker?.postMessage(event);
    return new Promise((resolve) => this.sleepers.push(resolve));
  }

  /** The stream must be idle. */
  dispose(): void {
    this.state = "ended";
    this.threads.stop();
    for (const wake of this.sleepers.splice(0)) wake();
  }

  private start(): void {
    const { driver, handle } = this.context;
    const data: WaiterData = { libraries: driver.libraries, context: handle, blocks: this.blocks };
    this.worker = this.threads.start(data);
    this.threads.admit();
    this.state = this.worker ? "starting" : "ended";
    this.worker
      ?.on("message", (result: number) => this.receive(result))
      .on("exit", () => this.dispose())
      .unref();
  }

  private receive(result: number): void {
    if (this.state === "ended") return;
    this.state = "ready";
    this.sleepers.shift()?.();
    if (this.sleepers.length === 0) this.worker?.unref();
    if (result === RESULT.success) return;
    this.threads.error = `waiting in another thread failed with error ${result}`;
    this.dispose();
  }
}
