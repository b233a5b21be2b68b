// Where a device's time goes, kernel by kernel.
import type { Backend } from "../../backends/backend.js";
import { remember } from "../../core/collections.js";
import { formatTable, formatTime } from "../../core/table.js";
import type { Launch } from "./kernels.js";

/** All the launches of one kernel. */
export interface KernelProfile {
  readonly name: string;
  readonly algorithm: string;
  readonly launches: number;
  readonly milliseconds: number;
  /** Whether it ran as PTX compiled to WebAssembly. On the CPU that is many times slower than a host kernel. */
  readonly emulated: boolean;
}

type Tally = { -readonly [Key in keyof KernelProfile]: KernelProfile[Key] };

export class Profile {
  private readonly tallies = new Map<string, Tally>();
  private readonly pending = new Set<Promise<void>>();

  constructor(private readonly backend: Backend) {}

  /** The slowest first. */
  get kernels(): KernelProfile[] {
    return [...this.tallies.values()].sort((a, b) => b.milliseconds - a.milliseconds);
  }

  measure({ name, algorithm, ptx }: Launch, run: () => void): void {
    const isGpu = this.backend.kind === "cuda";
    const tally = remember(this.tallies, `${name} ${algorithm}`, () => ({
      name,
      algorithm,
      launches: 0,
      milliseconds: 0,
      emulated: !isGpu && ptx !== undefined,
    }));
    tally.launches++;
    if (isGpu) this.measureByEvents(tally, run);
    else {
      this.backend.background?.drain();
      const start = performance.now();
      run();
      tally.milliseconds += performance.now() - start;
    }
  }

  /** Resolves once a GPU has finished all that was measured. */
  async settled(): Promise<void> {
    await Promise.all(this.pending);
  }

  private measureByEvents(tally: Tally, run: () => void): void {
    const done: Promise<void> = this.backend
      .time(run)
      .then((milliseconds) => {
        tally.milliseconds += milliseconds;
      })
      // A fault reaches the program through its next read or synchronize.
      .catch(() => {})
      .finally(() => this.pending.delete(done));
    this.pending.add(done);
  }
}

/** For `WARPSMITH_PROFILE`: a profile that is printed when the process ends. */
export function profileUntilExit(backend: Backend): Profile {
  const profile = new Profile(backend);
  process.once("exit", () => {
    const { kernels } = profile;
    const total = kernels.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
    const rows = kernels.map(({ name, algorithm, launches, milliseconds, emulated }) => [
      name,
      algorithm,
      String(launches),
      formatTime(milliseconds),
      `${((100 * milliseconds) / (total || 1)).toFixed(1)}%`,
      emulated ? "emulated" : "",
    ]);
    const table = formatTable(["Kernel", "Algorithm", ">Launches", ">Time", ">Share", ""], rows);
    if (rows.length > 0)
      console.error(`\nWarpsmith spent ${formatTime(total)} in kernels on ${backend.kind}\n\n${table}`);
  });
  return profile;
}
