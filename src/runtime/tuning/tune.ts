import { setImmediate } from "node:timers/promises";
import { checkFunction, checkNumber, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import type { Device } from "../device.js";
import type { Call } from "../plan/plan.js";
import type { Choice } from "./choices.js";
import { type Candidate, candidateFor, Progress, Search } from "./search.js";
import type { Original } from "./stand-ins.js";
import { Testbed } from "./testbed.js";

export interface TuneOptions {
  /** The time budget for all problems together. A candidate that is under way when it ends is finished. Default 60. */
  readonly seconds?: number;
  /** Called after each candidate. `done` counts the problems that need no more time. */
  readonly onProgress?: (progress: { readonly problem: string; readonly done: number; readonly total: number }) => void;
}

export interface TunedProblem {
  readonly problem: string;
  /** What the winner takes, and what the cost model's plan does. */
  readonly milliseconds: number;
  readonly untunedMilliseconds: number;
  /** Where the winner departs from the cost model. */
  readonly choices: readonly Choice[];
  /** Counts of candidates: timed, faster but wrong, and left for lack of time. */
  readonly timed: number;
  readonly rejected: number;
  readonly untried: number;
}

export interface TuneReport {
  readonly tuned: readonly TunedProblem[];
  readonly skipped: readonly { readonly problem: string; readonly reason: string }[];
  /** Where the records went. Absent if there is no file, or if it could not be used. */
  readonly file?: string;
}

interface Job {
  readonly call: Call;
  readonly originals: readonly Original[];
  readonly untuned: Candidate;
  readonly progress: Progress;
}

const rounded = (milliseconds: number): number => Number(milliseconds.toPrecision(4));

async function runJob(
  device: Device,
  { call, originals, untuned, progress }: Job,
  goOn: () => boolean,
): Promise<TunedProblem | undefined> {
  const testbed = new Testbed(device, call);
  let search: Search | undefined;
  try {
    const runs = await testbed.calibrate(untuned.plan, originals);
    if (!runs) return undefined;
    search = new Search(call, testbed, untuned, runs, progress);
    // An earlier winner goes first, so that a short run does not undo a long one.
    await search.attempt(device.tuning.choicesFor(call.problem));
    // One step at least, or a budget that is spread thin would all go into setting up.
    let hasTime = true;
    while (hasTime && (await search.step())) hasTime = goOn();
    const milliseconds = await search.milliseconds();
    const { leader, ratio } = search;
    const { timed, rejected } = progress;
    return {
      problem: call.problem(),
      milliseconds: rounded(milliseconds),
      untunedMilliseconds: rounded(milliseconds / ratio),
      choices: leader.choices,
      timed,
      rejected,
      untried: search.untried().length,
    };
  } finally {
    search?.dispose();
    testbed.dispose();
  }
}

/**
 * Each problem gets an equal share of the time that is left. Unfinished problems are queued again, to use what others
 * leave.
 */
async function runJobs(
  device: Device,
  jobs: readonly Job[],
  deadline: number,
  { onProgress }: TuneOptions,
): Promise<TuneReport> {
  const outcomes = new Map<Job, TunedProblem | string>(jobs.map((job) => [job, "the time ran out"]));
  const queue = [...jobs];
  let isSaved = true;
  for (let job = queue.shift(); job && performance.now() < deadline; job = queue.shift()) {
    // Waiting also leaves the caller's scope, which would otherwise adopt the tuner's tensors.
    await setImmediate();
    device.checkOpen();
    const problem = job.call.problem();
    const now = performance.now();
    const end = now + (deadline - now) / (queue.length + 1);
    const result = await runJob(device, job, () => {
      onProgress?.({ problem, done: jobs.length - queue.length - 1, total: jobs.length });
      return performance.now() < end;
    });
    outcomes.set(job, result ?? "its results are all zero or NaN, and prove nothing");
    if (!result) continue;
    const { choices, milliseconds, untunedMilliseconds, untried } = result;
    isSaved = (await device.tuning.add({ problem, choices, milliseconds, untunedMilliseconds })) && isSaved;
    device.plans.clear();
    if (untried > 0) queue.push(job);
  }
  const { file } = device.tuning;
  return {
    tuned: [...outcomes.values()].filter((outcome) => typeof outcome !== "string"),
    skipped: [...outcomes].flatMap(([{ call }, reason]) =>
      typeof reason === "string" ? [{ problem: call.problem(), reason }] : [],
    ),
    ...(isSaved && file && { file }),
  };
}

export async function tune(device: Device, fn: () => unknown, options: TuneOptions): Promise<TuneReport> {
  const { seconds = 60, onProgress } = checkOptions("the options", options, ["seconds", "onProgress"]);
  const deadline = performance.now() + 1000 * checkNumber("seconds", seconds, 0);
  if (onProgress !== undefined) checkFunction("onProgress", onProgress);
  if (device.kind === "emulator")
    fail("UNSUPPORTED", 'the emulator\'s timings say nothing about a GPU; tune on "cuda" or "cpu"');
  const capture = device.scope(() => device.divert("tune", fn)[0]);
  // Nothing will be replayed, so the candidates may have the results' memory. The arguments are still needed.
  capture.memory.release();
  try {
    const jobs = new Map<string, Job>();
    for (const [call, originals] of capture.calls)
      if (!jobs.has(call.problem()))
        jobs.set(call.problem(), { call, originals, untuned: candidateFor(call, []), progress: new Progress() });
    const withChoices = [...jobs.values()].filter(({ untuned }) => untuned.decisions.length > 0);
    return await runJobs(device, withChoices, deadline, options);
  } finally {
    capture.release();
  }
}
