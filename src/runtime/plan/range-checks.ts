// Kernels cannot throw. A kernel that meets an id out of range raises a flag in device memory, and the host throws for
// it.
import type { Allocation, Backend } from "../../backends/backend.js";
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

  constructor(private readonly backend: Backend) {}

  get address(): number {
    return this.memory.address;
  }

  /** Notes checks that are about to be launched. */
  watch(checks: Iterable<RangeCheck>): void {
    if (this.backend.details.execute === false) return;
    for (const check of checks) this.launched.set(check.id, check);
  }

  /** Throws if a check has failed, and lowers the flag. It waits for the device. */
  throwIfRaised(): void {
    if (this.launched.size === 0) return;
    const bytes = this.backend.readSync(this.memory, 0, this.memory.bytes);
    this.report(bytes, this.lower());
  }

  /** Like `throwIfRaised`, for the work that is enqueued so far, and without blocking. */
  async rejectIfRaised(): Promise<void> {
    if (this.launched.size === 0) return;
    const bytes = this.backend.read(this.memory, 0, this.memory.bytes);
    const checks = this.lower();
    this.report(await bytes, checks);
  }

  private get memory(): Allocation {
    if (!this.allocation) {
      this.allocation = this.backend.allocate(4 * FLAG.shape[0]);
      this.backend.zero(this.allocation);
    }
    return this.allocation;
  }

  private lower(): Checks {
    const checks = this.launched;
    this.launched = new Map();
    this.backend.zero(this.memory);
    return checks;
  }

  private report(bytes: Uint8Array, checks: Checks): void {
    const words = new DataView(bytes.buffer, bytes.byteOffset);
    const check = checks.get(words.getUint32(0, true));
    if (!check) return;
    const complaint = `${check.call}: ${check.complaint(words.getInt32(4, true), words.getInt32(8, true))}`;
    fail("INVALID_ARGUMENT", this.backend.kind === "cpu" ? complaint : `an earlier call failed: ${complaint}`);
  }
}
