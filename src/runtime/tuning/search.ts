// Hill climbing from the cost model's plan: change one decision, and keep the change if it is faster and right.
import { setImmediate } from "node:timers/promises";
import { minBy } from "../../core/collections.js";
import { type ErrorCode, WarpsmithError } from "../../core/errors.js";
import type { Call, Plan } from "../plan/plan.js";
import { type Choice, Choices, canonical, type Decision } from "./choices.js";
import type { Runs, Testbed } from "./testbed.js";

/** A challenger must take less than this share of the leader's time, so that noise alone changes nothing. */
const MARGIN = 0.97;
const ROUNDS = 5;
/** A challenger that takes this many times as long in two rounds is timed no further. */
const HOPELESS = 1.25;
/** These say that a candidate does not suit this call or this device. Any other error ends the tuning. */
const UNSUITABLE: readonly ErrorCode[] = ["UNSUPPORTED", "WORKSPACE_REQUIRED", "OUT_OF_MEMORY"];

export interface Candidate {
  readonly plan: Plan;
  readonly decisions: readonly Decision[];
  /** The preferences that had an effect. */
  readonly choices: readonly Choice[];
}

export function candidateFor(call: Call, preferences: readonly Choice[]): Candidate {
  const decisions: Decision[] = [];
  const plan = call.plan(new Choices(preferences, decisions));
  const choices = preferences.filter((it) =>
    decisions.some(({ what, chosen }) => what === it.what && chosen === canonical(it.choice)),
  );
  return { plan, decisions, choices };
}

const pathOf = (decisions: readonly Decision[]): string => decisions.map(({ chosen }) => chosen).join(" ");
const median = (values: readonly number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1];

/** What outlasts a search, so that another for the same call can go on from there. */
export class Progress {
  /** How many plans have been timed, counting the untuned one. */
  timed = 1;
  rejected = 0;
  /** The changes that have been made, each with the decisions before it. */
  readonly tried = new Set<string>();
}

export class Search {
  /** The leader's time divided by the untuned plan's. Each step is measured side by side. */
  ratio = 1;
  private readonly triedPlans = new Set<string>();
  private readonly mostWorkspace: number;

  constructor(
    private readonly call: Call,
    private readonly testbed: Testbed,
    public leader: Candidate,
    private leaderRuns: Runs,
    private readonly progress: Progress,
  ) {
    const { slot, bytes } = leader.plan.workspace;
    // A caller's buffer that was large enough before tuning must still be.
    this.mostWorkspace = slot < call.names.length ? bytes : Infinity;
    this.triedPlans.add(pathOf(leader.decisions));
  }

  /** The changes to the leader that are still to be tried. `rank` is the place in the cost model's order. */
  untried(): { key: string; rank: number; what: string; text: string }[] {
    return this.leader.decisions.flatMap(({ what, chosen, contenders }, index, all) => {
      const before = pathOf(all.slice(0, index));
      return contenders
        .map((text, rank) => ({ key: `${before} ${what} ${text}`, rank, what, text }))
        .filter(({ key, text }) => text !== chosen && !this.progress.tried.has(key));
    });
  }

  /**
   * Tries one change: every decision's second-best option comes before any third-best. Gives false once nothing is
   * left.
   */
  async step(): Promise<boolean> {
    const changes = this.untried();
    if (changes.length === 0) return false;
    const { key, what, text } = minBy(changes, ({ rank }) => rank);
    this.progress.tried.add(key);
    if (await this.attempt([...this.leader.choices, { what, choice: JSON.parse(text) }])) this.progress.timed++;
    return true;
  }

  /** Gives whether the preferences led to a new plan that could run. */
  async attempt(preferences: readonly Choice[]): Promise<boolean> {
    // On the CPU nothing else gives the event loop a turn.
    await setImmediate();
    let runs: Runs | undefined;
    try {
      const candidate = candidateFor(this.call, preferences);
      const path = pathOf(candidate.decisions);
      if (this.triedPlans.has(path) || candidate.plan.workspace.bytes > this.mostWorkspace) return false;
      this.triedPlans.add(path);
      runs = this.testbed.prepare(candidate.plan);
      const ratio = await this.race(runs);
      if (!(ratio < MARGIN)) return true;
      if (await this.testbed.isRight(runs)) {
        [this.leader, this.leaderRuns, runs] = [candidate, runs, this.leaderRuns];
        this.ratio *= ratio;
      } else this.progress.rejected++;
      return true;
    } catch (error) {
      if (error instanceof WarpsmithError && UNSUITABLE.includes(error.code)) return false;
      throw error;
    } finally {
      if (runs) this.testbed.discard(runs);
    }
  }

  /** The leader's time. Of two timings, the shorter was less disturbed by other processes. */
  async milliseconds(): Promise<number> {
    return Math.min(await this.testbed.time(this.leaderRuns), await this.testbed.time(this.leaderRuns));
  }

  dispose(): void {
    this.testbed.discard(this.leaderRuns);
  }

  /** The challenger's time over the leader's. The two alternate, so that a slow spell of the machine hits both. */
  private async race(challenger: Runs): Promise<number> {
    const theirs: number[] = [];
    const leaders: number[] = [];
    const bestRatio = (): number => Math.min(...theirs) / Math.min(...leaders);
    while (theirs.length < ROUNDS && (theirs.length < 2 || bestRatio() < HOPELESS)) {
      theirs.push(await this.testbed.time(challenger));
      leaders.push(await this.testbed.time(this.leaderRuns));
    }
    return Math.max(bestRatio(), median(theirs.map((time, round) => time / leaders[round])));
  }
}
