// Kernels cannot throw. A kernel that meets an id out of range raises a flag in device memory, and the host throws for
// it.
import { type Allocation, type Backend, MAIN_STREAM, withoutInterruption } from "../../backends/backend.js";
import { fail } from "../../core/errors.js";

/** The id of the first check that failed, or zero, then the low and the high word of the value that it refused. */
export const FLAG = { shape: [3], dtype: "u32" } as const;

let lastId = 0;

/** A place in a plan where values are checked. */
export class RangeCheck {
  readonly id: number;

  constructor(
    /** The operator's name. */
    readonly call: string,
    /** Words the error, given the refused value as an i32. Only an i64 has a high word. */
    readonly complaint: (value: number, highWord: number) => string,
  ) {
    lastId = (lastId % (2 ** 32 - 1)) + 1;
    this.id = lastId;
  }
}

type Checks = ReadonlyMap<number, RangeCheck>;

/** One device's flag. A read costs nothing extra unless a check has been launched since the last one. */
export class RangeFlag {
  private allocation: Allocation | undefined;
  private launched = new Map<number, RangeCheck>();
  private isIsolated = false;

  constructor(private readonly backend: Backend) {}

  get address(): number {
    return this.memory.address;
  }

  /** Notes checks that are about to be launched. */
  watch(checks: Iterable<RangeCheck>): void {
    if (this.backend.details.execute === false) return;
    for (const check of checks) this.launched.set(check.id, check);
  }

  /** Lets nothing more run on the CPU if a check has failed. In the background the error comes when the run ends. */
  checkpoint(): void {
    if (this.launched.size > 0 && !this.backend.background?.guard(this.memory)) this.throwIfRaised();
  }

  /** Throws if a check has failed, and lowers the flag. It waits for the device. */
  throwIfRaised(): void {
    if (this.launched.size === 0) return;
    const bytes = this.backend.readSync(this.memory, 0, this.memory.bytes);
    this.report(bytes, this.lower(), this.isIsolated);
  }

  /** Like `throwIfRaised`, for the work that is enqueued so far, and without blocking. */
  async rejectIfRaised(): Promise<void> {
    if (this.launched.size === 0) return;
    const bytes = this.backend.read(this.memory, 0, this.memory.bytes);
    // A read in the middle of a run must leave the run its error.
    const checks = this.isIsolated ? this.launched : this.lower();
    this.report(await bytes, checks, false);
  }

  /**
   * Sets the state of earlier checks aside, in order with the launches. The function that it gives brings that state
   * back, and rejects if a check in between has failed. There is only one flag, since graphs hold its address.
   */
  isolate(): () => Promise<void> {
    const { backend, launched: earlier } = this;
    const saved = earlier.size > 0 ? backend.allocate(this.memory.bytes) : undefined;
    if (saved) {
      this.copy(saved, this.memory);
      this.lower();
    }
    this.isIsolated = true;
    return async () => {
      this.isIsolated = false;
      const bytes = this.launched.size > 0 ? backend.read(this.memory, 0, this.memory.bytes) : undefined;
      const checks = bytes && this.lower();
      if (saved) {
        this.copy(this.memory, saved);
        backend.free(saved);
        this.launched = earlier;
      }
      if (checks) this.report(await bytes, checks, true);
    };
  }

  private get memory(): Allocation {
    if (!this.allocation) {
      this.allocation = this.backend.allocate(4 * FLAG.shape[0]);
      this.zero();
    }
    return this.allocation;
  }

  private lower(): Checks {
    const checks = this.launched;
    this.launched = new Map();
    this.zero();
    return checks;
  }

  private zero(): void {
    withoutInterruption(this.backend, () => this.backend.zero(this.memory));
  }

  private copy(to: Allocation, from: Allocation): void {
    withoutInterruption(this.backend, () => this.backend.copy(to.address, from.address, to.bytes, MAIN_STREAM));
  }

  private report(bytes: Uint8Array, checks: Checks, isOwn: boolean): void {
    const words = new DataView(bytes.buffer, bytes.byteOffset);
    const check = checks.get(words.getUint32(0, true));
    if (!check) return;
    const complaint = `${check.call}: ${check.complaint(words.getInt32(4, true), words.getInt32(8, true))}`;
    fail("INVALID_ARGUMENT", isOwn || this.backend.kind === "cpu" ? complaint : `an earlier call failed: ${complaint}`);
  }
}
