// The emulator, with every launch counted, and large ones sampled.
import type { Allocation, Launcher, LaunchShape, SourceLookup } from "../../backends/backend.js";
import { DEFAULT_STEP_LIMIT, EmulatorBackend } from "../../backends/emulator/backend.js";
import type { Box } from "../../backends/emulator/hopper/boxes.js";
import type { Observer } from "../../backends/emulator/observer.js";
import type { Entry, Instruction } from "../../compiler/ptx/model.js";
import type { Target } from "../../compiler/ptx/targets.js";
import { WarpsmithError } from "../../core/errors.js";
import { Instrumented } from "./probes.js";
import { type Sampling, sample } from "./sampling.js";
import { Tally } from "./tally.js";

/** How often a block really runs each `wgmma` or TMA load. It is enough for many laps of any pipeline's stages. */
const FULL_RUNS = 128;

export interface CountedLaunch {
  readonly name: string;
  readonly ptx: string;
  readonly shape: LaunchShape;
  readonly sourceOf?: SourceLookup;
  /** The counts of the blocks that ran to their end. */
  readonly tally?: Tally;
  /** A fault, or a feature that the emulator lacks. */
  readonly error?: WarpsmithError;
}

class Counter implements Observer {
  /** The entries of the module that is being loaded. */
  programs = new Map<string, Instrumented>();
  /** The counts of the launch that is running. */
  tally!: Tally;
  /** How often the block that is running has come to each `wgmma` and TMA load. */
  private readonly runs = new Map<Instruction, number>();

  constructor(private readonly sampling: Sampling) {}

  instrument(entry: Entry): Entry {
    const program = new Instrumented(entry, () => this.tally.traces);
    this.programs.set(entry.name, program);
    return program.entry;
  }

  bulkCopy(instruction: Instruction, box: Box, stores: boolean): void {
    this.tally.bulkCopy(instruction, box, stores);
  }

  /** A persistent kernel's one block can run for minutes. What it multiplies does not change what is counted. */
  skips(instruction: Instruction): boolean {
    const runs = (this.runs.get(instruction) ?? 0) + 1;
    this.runs.set(instruction, runs);
    return this.sampling === "auto" && runs > FULL_RUNS;
  }

  *select(count: number): Iterable<number> {
    for (const index of sample(count, this.sampling, () => this.tally.work)) {
      this.runs.clear();
      yield index;
      this.tally.collect();
    }
  }
}

/** Runs `action`. A kernel's fault or an unsupported instruction is returned, not thrown. */
function attempt<T>(action: () => T): T | WarpsmithError {
  try {
    return action();
  } catch (error) {
    if (error instanceof WarpsmithError && (error.code === "KERNEL_FAULT" || error.code === "UNSUPPORTED"))
      return error;
    throw error;
  }
}

export class CountingBackend extends EmulatorBackend {
  readonly launches: CountedLaunch[] = [];
  /** Every allocation so far, including those that were freed. */
  readonly allocations: Allocation[] = [];
  private readonly counter: Counter;

  /** With `sampling` 0, launches are only listed. */
  constructor(
    target: Target,
    private readonly sampling: Sampling,
  ) {
    const counter = new Counter(sampling);
    super(target, DEFAULT_STEP_LIMIT, counter);
    this.counter = counter;
  }

  /** Fresh memory counts as zeros here, since the blocks that would have written it may not have been run. */
  override allocate(bytes: number): Allocation {
    const allocation = super.allocate(bytes);
    this.checked.markWritten(allocation, 0, bytes);
    this.allocations.push(allocation);
    return allocation;
  }

  override load(ptx: string, sourceOf?: SourceLookup): (entry: string) => Launcher {
    const { counter } = this;
    const programs = new Map<string, Instrumented>();
    counter.programs = programs;
    const launcherOf = this.sampling === 0 ? undefined : attempt(() => super.load(ptx, sourceOf));
    return (name) => (shape, params) => {
      const launch = { name, ptx, shape, sourceOf };
      if (typeof launcherOf !== "function") this.launches.push({ ...launch, error: launcherOf });
      else {
        const tally = new Tally(programs.get(name) as Instrumented);
        counter.tally = tally;
        this.launches.push({ ...launch, tally, error: attempt(() => launcherOf(name)(shape, params)) || undefined });
      }
    };
  }
}
