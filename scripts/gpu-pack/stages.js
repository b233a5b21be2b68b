import { readdirSync } from "node:fs";
import { callsOfSuite, DEFAULT_SUITES } from "#internal/cli";
import { rowLane, testLane, tuneLane } from "./lanes.js";

const named = (names) => names.map((name) => ({ name }));

/** The rows of `rows/LIST.js`. */
const rows = (list, wanted = () => true) => ({
  list: async (settings) => (await import(`./rows/${list}.js`)).list(settings).filter(wanted),
  lane: (context) => rowLane(list, context),
});

/**
 * In the order in which they run. A stage may use its `share` of the time that is left, so what one does not need goes
 * to the next, or else a fixed number of `seconds`. `limit` is the seconds for one item. What is timed runs alone.
 */
export const STAGES = {
  headline: { seconds: 110, limit: 45, ...rows("benchmarks", (row) => row.isHeadline) },
  corpus: { share: 1, limit: 90, list: () => named(["test/ptx/corpus.test.js"]), lane: testLane },
  "full-size": { share: 3, limit: 60, isParallel: true, ...rows("full-size") },
  operators: {
    share: 4,
    limit: 180,
    isParallel: true,
    list: () =>
      named(readdirSync(new URL("../../test/operators", import.meta.url)).map((file) => `test/operators/${file}`)),
    lane: testLane,
  },
  models: { share: 2, limit: 120, ...rows("models") },
  tune: {
    share: 2,
    limit: 60,
    list: ({ small }) =>
      named(small ? ["matmul 64x64 64x64"] : DEFAULT_SUITES.flatMap((suite) => callsOfSuite(suite, "gpu"))),
    lane: tuneLane,
  },
  figures: { share: 1, limit: 60, ...rows("figures") },
  bench: { share: 6, limit: 90, ...rows("benchmarks") },
};
