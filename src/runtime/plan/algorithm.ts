import type { Hardware } from "../../backends/backend.js";
import { minBy } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import type { Planner } from "./planner.js";

/** One way to solve a family's problems. Several may share a name, such as a GPU's and the CPU's. */
export interface Algorithm<Problem> {
  readonly name: string;
  /** Why it cannot solve the problem on this hardware; undefined if it can. */
  obstacle(problem: Problem, hardware: Hardware): string | undefined;
  /** An estimate of its time, in seconds. Only the order matters. */
  cost(problem: Problem, hardware: Hardware): number;
  plan(problem: Problem, planner: Planner): void;
}

interface Ranked<Problem> {
  readonly algorithm: Algorithm<Problem>;
  readonly cost: number;
}

/** Names to pass over, so that one algorithm that fails on some GPU does not stop all others. */
const EXCLUDED = new Set(process.env.WARPSMITH_EXCLUDE_ALGORITHMS?.match(/[^,\s]+/g));

/** The algorithm's own obstacle, or its exclusion. Ask this, and not the algorithm, whether it may be planned. */
export function obstacleOf<Problem>(
  algorithm: Algorithm<Problem>,
  problem: Problem,
  hardware: Hardware,
): string | undefined {
  if (EXCLUDED.has(algorithm.name)) return `WARPSMITH_EXCLUDE_ALGORITHMS names "${algorithm.name}"`;
  const obstacle = algorithm.obstacle(problem, hardware);
  if (obstacle !== undefined || EXCLUDED.size === 0) return obstacle;
  // A step for which no algorithm is left makes the cost of the whole infinite.
  return Number.isFinite(algorithm.cost(problem, hardware))
    ? undefined
    : `"${algorithm.name}" is built on an algorithm that WARPSMITH_EXCLUDE_ALGORITHMS names`;
}

/** The algorithms that can do the problem, cheapest first. Equals keep their order. */
function byCost<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  hardware: Hardware,
): Ranked<Problem>[] {
  return algorithms
    .filter((algorithm) => obstacleOf(algorithm, problem, hardware) === undefined)
    .map((algorithm) => ({ algorithm, cost: algorithm.cost(problem, hardware) }))
    .sort((a, b) => a.cost - b.cost);
}

/** An algorithm that is built from others reports their launches as its own. */
function planWith<Problem>(algorithm: Algorithm<Problem>, problem: Problem, planner: Planner): void {
  const outer = planner.algorithm;
  planner.algorithm ||= algorithm.name;
  algorithm.plan(problem, planner);
  planner.algorithm = outer;
}

/** Those whose workspace is within the limit. If there are none it fails, or in a dry run gives the smallest. */
function fitting<Problem>(
  ranked: readonly Ranked<Problem>[],
  problem: Problem,
  planner: Planner,
  who: string,
): readonly Ranked<Problem>[] {
  if (planner.workspaceLimit === Infinity) return ranked;
  const sized = ranked.map((it) => ({
    ...it,
    bytes: planner.workspaceAfter((dry) => planWith(it.algorithm, problem, dry)),
  }));
  const least = minBy(sized, ({ bytes }) => bytes);
  planner.checkWorkspace(who, least.bytes);
  return least.bytes > planner.workspaceLimit ? [least] : sized.filter(({ bytes }) => bytes <= planner.workspaceLimit);
}

/** What a tuning record calls it. Namesakes are numbered, in the order of the family's list. */
function labelOf<Problem>(algorithm: Algorithm<Problem>, algorithms: readonly Algorithm<Problem>[]): string {
  const place = algorithms.filter(({ name }) => name === algorithm.name).indexOf(algorithm);
  return place === 0 ? algorithm.name : `${algorithm.name} ${place + 1}`;
}

function choose<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  planner: Planner,
  forced: string,
): Algorithm<Problem> {
  const { hardware } = planner;
  const named = algorithms.filter(({ name }) => forced === "auto" || name === forced);
  const ranked = byCost(named, problem, hardware);
  if (ranked.length === 0) {
    const reasons =
      [...new Set(named.map((algorithm) => obstacleOf(algorithm, problem, hardware)))].join("; ") ||
      "it is not implemented";
    fail(
      "UNSUPPORTED",
      `${forced === "auto" ? "no algorithm can" : `the algorithm "${forced}" cannot`} do this problem: ${reasons}`,
    );
  }
  return planner.choices.decide(
    planner.algorithm ? `algorithm within ${planner.algorithm}` : "algorithm",
    fitting(ranked, problem, planner, forced === "auto" ? "this problem" : `the algorithm "${forced}"`),
    ({ cost }) => cost,
    ({ algorithm }) => labelOf(algorithm, algorithms),
  ).algorithm;
}

/**
 * Plans with the cheapest algorithm that can do the problem in the workspace allowed, or the cheapest such of those
 * named `forced`. A tuning record may prefer another of these. Nothing else stands in. Gives its name.
 */
export function solve<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  planner: Planner,
  forced = "auto",
): string {
  const chosen = choose(algorithms, problem, planner, forced);
  planWith(chosen, problem, planner);
  return chosen.name;
}

/** What `solve` would cost, for algorithms that are built on others. */
export function leastCost<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  hardware: Hardware,
): number {
  return Math.min(
    ...algorithms.map((it) => (obstacleOf(it, problem, hardware) ? Infinity : it.cost(problem, hardware))),
  );
}

export interface Candidate<Name extends string = string> {
  readonly algorithm: Name;
  readonly workspaceBytes: number;
}

/** For each name, what forcing it would take. Cheapest first, and without those that are over the planner's limit. */
export function candidates<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  planner: Planner,
): Candidate[] {
  return byCost(algorithms, problem, planner.hardware)
    .map(({ algorithm: it }) => ({
      algorithm: it.name,
      workspaceBytes: planner.workspaceAfter((dry) => it.plan(problem, dry)),
    }))
    .filter(({ workspaceBytes }) => workspaceBytes <= planner.workspaceLimit)
    .filter(({ algorithm }, index, all) => all.findIndex((other) => other.algorithm === algorithm) === index);
}
