import { isMainThread, type MessagePort, Worker } from "node:worker_threads";
import { lazy } from "../core/collections.js";
import { messageOf } from "../core/errors.js";
import { entryFile } from "../core/package.js";
import { nativeTargets } from "./cpu/detect.js";
import { functionAt, install } from "./cpu/executable.js";
import { addressOf } from "./ffi.js";
import { GATE } from "./gate.js";
import { addressSpaceAdvice, addressSpaceLeft } from "./system.js";

/** How long to wait for a worker at the gate, in case it has died. */
const PATIENCE_MILLISECONDS = 5000;
/** By default V8 reserves 512 MiB of address space for each worker's compiled JavaScript. */
const CODE_RANGE_MIB = 16;
/**
 * V8 aborts the process if a new thread finds no address space. This is what one needs, and as much again for tensors.
 */
const ROOM_BYTES = 256 * 2 ** 20;

/** `hold(gate, _, spins)` opens the gate, and spins until nobody is inside or `spins` iterations have passed. */
// biome-ignore format: one instruction a line
const HOLD = Uint8Array.of(
  0xc7, 0x07, 1, 0, 0, 0, // mov dword [rdi], 1
  0xf3, 0x90, // again: pause
  0x83, 0x7f, 4, 0, // cmp dword [rdi + 4], 0
  0x74, 5, // je done
  0x48, 0xff, 0xca, // dec rdx
  0x75, -13, // jne again
  0xc3, // done: ret
);
/** This many iterations take a few seconds. */
const HOLD_SPINS = 2 ** 27;
const hold = lazy(() => functionAt(install(HOLD)));

/** The groups that have workers. An exit ends those too, and must wait for them as `stop` does. */
const RUNNING = new Set<ThreadGroup>();
const watchExit = lazy(() =>
  process.on("exit", () => {
    for (const group of RUNNING) group.settle();
  }),
);

/** Workers that never keep the process alive, and that are not ended while they load koffi. */
export class ThreadGroup {
  /** Why a worker could not start, or has ended. */
  error: string | undefined;
  private readonly gate = new Int32Array(new SharedArrayBuffer(4 * GATE.words));
  private readonly workers: Worker[] = [];
  private newcomers = 0;

  /** `entry` is a module that the build lists as a program. If it `loadsKoffi`, it does so first, inside the gate. */
  constructor(
    private readonly entry: string,
    private readonly loadsKoffi: boolean,
  ) {}

  /** The worker gets `data` and `gate`. Call `admit` after the last of several. */
  start(data: object, transferList: MessagePort[] = []): Worker | undefined {
    if (addressSpaceLeft() < ROOM_BYTES * (this.newcomers + 2)) {
      this.error = `there is no room for another thread${addressSpaceAdvice()}`;
      return undefined;
    }
    const note = (error: unknown): void => {
      this.error = messageOf(error);
    };
    try {
      Atomics.store(this.gate, GATE.open, 0);
      // The parent's flags, such as a loader or `--test`, would only slow a worker down or break it.
      const worker = new Worker(entryFile(this.entry), {
        workerData: { ...data, gate: this.gate },
        transferList,
        execArgv: [],
        env: {},
        resourceLimits: { codeRangeSizeMb: CODE_RANGE_MIB },
      });
      worker.on("error", note).unref();
      this.workers.push(worker);
      this.newcomers++;
      RUNNING.add(this);
      watchExit();
      return worker;
    } catch (error) {
      note(error);
      return undefined;
    }
  }

  /**
   * Lets the new workers load koffi. If this thread is itself a worker, it can be terminated at any time, and would end
   * its own workers with no `exit` event. So it waits for them in machine code, which cannot be interrupted.
   */
  admit(): void {
    const { gate, newcomers } = this;
    this.newcomers = 0;
    if (!isMainThread && this.loadsKoffi && typeof nativeTargets().avx2 !== "string") {
      this.awaitInside((count) => count >= newcomers);
      hold()(addressOf(gate), 0, HOLD_SPINS);
    } else Atomics.store(gate, GATE.open, 1);
  }

  /** Returns once the workers can be ended. */
  settle(): void {
    Atomics.store(this.gate, GATE.stopping, 1);
    this.awaitInside((count) => count === 0);
  }

  stop(): void {
    RUNNING.delete(this);
    this.settle();
    for (const worker of this.workers.splice(0)) void worker.terminate();
  }

  private awaitInside(isReached: (count: number) => boolean): void {
    const { gate } = this;
    for (let count = Atomics.load(gate, GATE.inside); !isReached(count); count = Atomics.load(gate, GATE.inside))
      if (Atomics.wait(gate, GATE.inside, count, PATIENCE_MILLISECONDS) === "timed-out") return;
  }
}
