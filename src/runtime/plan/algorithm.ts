import type { Hardware } from "../../backends/backend.js";
import { minBy } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import type { Planner } from "./planner.js";

/** How an algorithm judges and plans a problem. */
export interface Method<Problem> {
  /** What `device.record` reports and what users force. Several algorithms may share a name. */
  readonly name: string;
  /** Why it cannot solve the problem on this hardware, or undefined if it can. Absent if it always can. */
  obstacle?(problem: Problem, hardware: Hardware): string | undefined;
  /** An estimate of its time, in seconds. Only the order matters, so one that competes with no other has none. */
  cost?(problem: Problem, hardware: Hardware): number;
  plan(problem: Problem, planner: Planner): void;
}

export interface AlgorithmIdentity {
  /** Unique, as in `"conv/strips"`. Users' tuning records hold it, so it must never change. */
  readonly id: string;
  readonly name: string;
  /** `"gpu"` launches PTX, `"cpu"` launches host kernels, and `"any"` is built from other algorithms. */
  readonly runsOn: "gpu" | "cpu" | "any";
}

/** One way to solve a family's problems. */
export interface Algorithm<Problem> extends Required<Method<Problem>>, AlgorithmIdentity {}

/** The algorithms of the families that are loaded so far, by id. Importing `ops/index.ts` loads them all. */
export const LOADED_ALGORITHMS = new Map<string, AlgorithmIdentity>();

export function defineAlgorithm<Problem>(
  id: string,
  runsOn: AlgorithmIdentity["runsOn"],
  method: Method<NoInfer<Problem>>,
): Algorithm<Problem> {
  if (LOADED_ALGORITHMS.has(id)) throw new RangeError(`two algorithms have the id ${id}`);
  const algorithm = { obstacle: () => undefined, cost: () => 0, ...method, id, runsOn };
  LOADED_ALGORITHMS.set(id, algorithm);
  return algorithm;
}

interface Ranked<Problem> {
  readonly algorithm: Algorithm<Problem>;
  readonly cost: number;
}

/** Names and ids to pass over, so that a user can avoid an algorithm that fails on their GPU. */
const EXCLUDED = new Set(process.env.WARPSMITH_EXCLUDE_ALGORITHMS?.match(/[^,\s]+/g));

/** The words in `WARPSMITH_EXCLUDE_ALGORITHMS` that match no algorithm. Call it only once every family is loaded. */
export function unknownExclusions(): string[] {
  const known = [...LOADED_ALGORITHMS.values()].flatMap(({ id, name }) => [id, name]);
  return [...EXCLUDED].filter((word) => !known.includes(word));
}

const runsOn = (algorithm: AlgorithmIdentity, { host }: Hardware): boolean =>
  algorithm.runsOn !== (host ? "gpu" : "cpu");

/** Why the algorithm may not be planned, if so. Unlike its own `obstacle`, this checks the device and exclusions. */
export function obstacleOf<Problem>(
  algorithm: Algorithm<Problem>,
  problem: Problem,
  hardware: Hardware,
): string | undefined {
  const excluded = [algorithm.name, algorithm.id].find((word) => EXCLUDED.has(word));
  if (excluded) return `WARPSMITH_EXCLUDE_ALGORITHMS names "${excluded}"`;
  if (!runsOn(algorithm, hardware)) return "it is for another kind of device";
  const obstacle = algorithm.obstacle(problem, hardware);
  if (obstacle !== undefined || EXCLUDED.size === 0) return obstacle;
  // A step for which no algorithm is left makes the cost of the whole infinite.
  return Number.isFinite(algorithm.cost(problem, hardware))
    ? undefined
    : `"${algorithm.name}" is built on an algorithm that WARPSMITH_EXCLUDE_ALGORITHMS names`;
}

/** The algorithms that can do the problem, cheapest first. Ties keep their order. */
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
  planner.algorithmIds.push(algorithm.id);
  algorithm.plan(problem, planner);
  planner.algorithmIds.pop();
  planner.algorithm = outer;
}

/** The algorithms whose workspace is within the limit. If there are none it fails, but a dry run gets the smallest. */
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

/**
 * Plans with the cheapest algorithm that can do the problem in the workspace allowed, and gives its name.
 * With `forced`, only algorithms of that name compete. A tuning record may prefer another of the competitors.
 */
export function solve<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  planner: Planner,
  forced = "auto",
): string {
  const { hardware } = planner;
  const named = algorithms.filter((it) => runsOn(it, hardware) && (forced === "auto" || it.name === forced));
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
  const chosen = planner.pick(
    planner.algorithm ? `algorithm within ${planner.algorithm}` : "algorithm",
    fitting(ranked, problem, planner, forced === "auto" ? "this problem" : `the algorithm "${forced}"`),
    ({ cost }) => cost,
    ({ algorithm }) => algorithm.id,
  ).algorithm;
  planWith(chosen, problem, planner);
  return chosen.name;
}

/** What `solve` would cost, for algorithms that are built on others. */
export function leastCost<Problem>(
  algorithms: readonly Algorithm<Problem>[],
  problem: Problem,
  hardware: Hardware,
): number {
  return byCost(algorithms, problem, hardware).at(0)?.cost ?? Infinity;
}

export interface Candidate<Name extends string = string> {
  readonly algorithm: Name;
  readonly workspaceBytes: number;
}

/** The workspace that forcing each name would take, cheapest name first. Names that are over the limit are left out. */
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
