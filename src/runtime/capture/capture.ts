// While a device captures, work is written down here instead of being launched.
import type { Backend } from "../../backends/backend.js";
import type { Launch } from "../launch/kernels.js";
import type { Resource } from "../memory/resource.js";
import type { Derived, Storage } from "../memory/storage.js";
import type { Call } from "../plan/plan.js";
import type { RangeCheck } from "../plan/range-checks.js";
import type { Original } from "../tuning/stand-ins.js";
import { GraphMemory } from "./memory.js";

/** A launch with its parameters frozen, a copy, a wait or a fill. */
export interface Command {
  /** `stream` overrides the stream that the command was captured on. */
  readonly run: (stream?: number) => void;
  /** What `device.record` reports for it. */
  readonly launch?: Launch;
}

/** The commands that compute a derived tensor from its source, for example by repacking weights. */
export interface Refresh {
  readonly source: Storage;
  readonly derived: Derived;
  readonly commands: readonly Command[];
}

/** Bookkeeping on the host that must go with every replay, such as handing out the pages of a KV cache. */
export interface Prelude {
  /** Throws if the replay must not happen. All preludes are checked before any runs. */
  check(): void;
  run(): void;
}

export class Capture {
  readonly preludes: Prelude[] = [];
  readonly memory: GraphMemory;
  readonly written = new Set<Storage>();
  readonly checks = new Set<RangeCheck>();
  /** The first contents of tensors that were made from values in the capture, and that it then overwrites. */
  readonly resets = new Map<Storage, Uint8Array>();
  /** The distinct operator calls, with the arguments of each one's first use, for the tuner. */
  readonly calls = new Map<Call, Original[]>();
  private entries: (Command | Refresh)[] = [];
  private readonly retained = new Set<Storage>();
  private readonly constants = new Set<Storage>();
  /** For each derived tensor that is in use, the version of its source when it was last computed. */
  private readonly pinned = new Map<Derived, number>();

  constructor(
    private readonly backend: Backend,
    /** The call that captures, for errors. */
    readonly purpose: string,
  ) {
    this.memory = new GraphMemory(backend);
  }

  add(command: Command): void {
    this.entries.push(command);
  }

  addCall(call: Call, args: readonly Resource[], results: readonly Resource[]): void {
    for (const { storage } of args) this.use(storage, false);
    for (const { storage } of results) this.use(storage, true);
    if (this.calls.has(call)) return;
    this.calls.set(
      call,
      args.map((resource) => ({
        resource,
        storage: resource.storage,
        hasValues: resource.storage.allocator !== this.memory,
      })),
    );
  }

  /** Notes a tensor that was filled from the host during the capture. */
  addConstant(storage: Storage): void {
    if (this.backend.details.execute !== false) this.constants.add(storage);
  }

  /** Keeps memory that a command refers to alive. */
  use(storage: Storage, isWritten: boolean): void {
    if (storage.allocator !== this.memory && !this.retained.has(storage)) {
      storage.retain();
      this.retained.add(storage);
    }
    if (!isWritten) return;
    this.written.add(storage);
    const { allocation } = storage;
    if (this.constants.delete(storage))
      this.resets.set(storage, this.backend.readSync(allocation, 0, allocation.bytes));
  }

  /**
   * `launch` computes `derived`. It is captured even if `derived` is up to date, since the source may be written later.
   */
  derive(source: Storage, derived: Derived, launch: () => void): void {
    if (this.pinned.get(derived) === source.version) return;
    if (!this.pinned.has(derived)) derived.pins++;
    this.pinned.set(derived, source.version);
    const start = this.entries.length;
    launch();
    this.entries.push({ source, derived, commands: this.entries.splice(start) as Command[] });
  }

  /** Ends the capture. */
  seal(): void {
    this.memory.seal();
    for (const storage of this.written)
      if (storage.allocator === this.memory) storage.unfilledVersion = storage.version;
  }

  /** What every replay runs, and the refreshes that only a write from outside makes necessary. */
  split(): { commands: Command[]; refreshes: Refresh[] } {
    const commands: Command[] = [];
    const refreshes: Refresh[] = [];
    for (const entry of this.entries) {
      if ("run" in entry) commands.push(entry);
      else if (this.written.has(entry.source)) commands.push(...entry.commands);
      else refreshes.push(entry);
    }
    return { commands, refreshes };
  }

  /** Lets go of all the memory. Doing so twice is safe. */
  release(): void {
    for (const derived of this.pinned.keys()) derived.pins--;
    for (const storage of this.retained) storage.release();
    this.memory.release();
    for (const held of [this.pinned, this.retained, this.written, this.resets, this.constants, this.calls])
      held.clear();
    this.entries = [];
  }
}
