import { isFloat, type NumericArray } from "../../core/dtypes.js";
import { isPlainObject } from "../../core/errors.js";
import { clamp, range, roundUp } from "../../core/integers.js";
import type { Graph } from "../capture/graph.js";
import type { Device } from "../device.js";
import type { Call, Plan } from "../plan/plan.js";
import { runPlan } from "../plan/run.js";
import { Tensor } from "../tensor.js";
import { agrees, rootMeanSquare, toleranceFor } from "./agreement.js";
import { type Original, StandIns } from "./stand-ins.js";

/** A plan's runs as a graph, so that the host's share of the time does not hide the device's. */
export type Runs = Graph<Tensor[]>;

/** One timing should last this long, to stand clear of the clock's resolution and the cost of a replay. */
const SAMPLE_MILLISECONDS = 1;
const MAX_RUNS = 64;
/** A problem so small that this many sets of it fit in the cache would be served from there in a program too. */
const MAX_SETS = 8;

/** Runs, times and checks the plans for one call, each in the same way. */
export class Testbed {
  private readonly sets: StandIns[] = [];
  private runs = 1;
  private expected: NumericArray[] = [];
  private tolerance = 0;

  constructor(
    private readonly device: Device,
    private readonly call: Call,
  ) {}

  /**
   * Takes the results of `reference` as the right ones, and gives its runs. Gives nothing if they are all zero or NaN,
   * since a wrong candidate could then pass.
   */
  async calibrate(reference: Plan, originals: readonly Original[]): Promise<Runs | undefined> {
    const outputSlots = reference.outputs.map(({ view }) => view.origin.slot);
    do {
      this.sets.push(new StandIns());
      this.sets.at(-1)?.fill(this.device, originals, outputSlots);
    } while (this.sets.length < this.setsWanted());
    const inputs = this.sets[0].args.filter((arg) => arg instanceof Tensor);
    const dtypes = [...inputs, ...reference.outputs.map(({ view }) => view)].map(({ dtype }) => dtype);
    this.tolerance = toleranceFor(
      dtypes,
      this.call.args.some((arg) => isPlainObject(arg) && arg.precision === "tf32"),
    );

    const single = this.prepare(reference);
    const milliseconds = await this.time(single).finally(() => this.discard(single));
    this.runs = roundUp(clamp(Math.ceil(SAMPLE_MILLISECONDS / milliseconds), 1, MAX_RUNS), this.sets.length);
    const runs = this.prepare(reference);
    this.expected = await this.resultsOf(runs);
    if (this.expected.some((values) => rootMeanSquare(values) > 0)) return runs;
    this.discard(runs);
    return undefined;
  }

  /** Compiles a plan, and runs it once, which also repacks its weights. */
  prepare(plan: Plan): Runs {
    const { device, sets, call } = this;
    const run = (index: number): Tensor[] => runPlan(device, plan, sets[index % sets.length].args, call.names);
    const runs = device.capture(() => {
      for (const index of range(this.runs - 1)) device.scope(() => void run(index + 1));
      return run(0);
    });
    runs.replay();
    return runs;
  }

  /** In milliseconds, for one run. */
  async time(runs: Runs): Promise<number> {
    return (await this.device.time(() => runs.replay())) / this.runs;
  }

  async isRight(runs: Runs): Promise<boolean> {
    const results = await this.resultsOf(runs);
    return results.every((got, i) => agrees(got, this.expected[i], isFloat(runs.result[i].dtype) ? this.tolerance : 0));
  }

  discard(runs: Runs): void {
    for (const tensor of runs.result) if (!this.sets[0].args.includes(tensor)) tensor.dispose();
    runs.dispose();
  }

  dispose(): void {
    for (const set of this.sets) set.dispose();
  }

  private resultsOf(runs: Runs): Promise<NumericArray[]> {
    this.sets[0].reset(runs.result);
    return Promise.all(runs.replay().map((tensor) => tensor.read()));
  }

  /** On a GPU the runs rotate through enough sets of arguments to push each other out of the L2 cache. */
  private setsWanted(): number {
    const bytes = this.sets[0].args.reduce((sum, { storage }) => sum + storage.allocation.bytes, 0);
    const wanted = Math.ceil((2 * Number(this.device.backend.details.cacheBytes ?? 0)) / bytes);
    return wanted <= MAX_SETS ? wanted : 1;
  }
}
