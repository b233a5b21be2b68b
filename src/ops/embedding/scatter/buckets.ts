// A stable counting sort of the tokens by id. The atomics only count, and a last pass makes the order deterministic.

import { lazy } from "../../../core/collections.js";
import { ceilDiv } from "../../../core/integers.js";
import { threadItem } from "../../../engines/gpu.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { exit, input, kernel, loop, output, type ParamsOf, type U32, u32, variable } from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { planCumsum } from "../../scan/plan.js";
import type { ScatterProblem } from "./problem.js";

const THREADS = 256;
const PARAMS = {
  ids: input(u32),
  tokens: u32,
  rows: u32,
  skipped: u32,
  starts: output(u32),
  slots: output(u32),
  arrived: output(u32),
};

/** A kernel with a thread for each token that adds to the gradient. */
function forEachToken(name: string, body: (p: ParamsOf<typeof PARAMS>, token: U32, id: U32) => void) {
  return lazy(() =>
    kernel({ name, threads: THREADS, params: PARAMS }, (p) => {
      const token = threadItem(THREADS, p.tokens);
      const id = p.ids.load(token);
      exit(id.ge(p.rows).or(id.eq(p.skipped)));
      body(p, token, id);
    }),
  );
}

const count = forEachToken("countIds", (p, token, id) => p.slots.store(token, p.starts.atomic("add", id.add(1), 1)));

const place = forEachToken("placeTokens", (p, token, id) =>
  p.arrived.store(p.starts.load(id).add(p.slots.load(token)), token),
);

/** A token's place in its bucket is the number of earlier tokens there. The result overwrites `slots`. */
const rank = forEachToken("rankTokens", (p, token, id) => {
  const from = p.starts.load(id);
  const to = p.starts.load(id.add(1));
  const position = variable(from);
  loop({ from, to }, (at) => position.update((it) => it.add(p.arrived.load(at).lt(token).to(u32))));
  p.slots.store(position.get(), token);
});

/** Row r's tokens are those in `order` from `starts[r]` up to `starts[r + 1]`, earliest first. */
export function planBuckets(planner: Planner, { ids, output: table, skipped }: ScatterProblem) {
  const tokens = ids.count;
  const rows = table.shape[0];
  const [starts, slots, arrived] = [rows + 1, tokens, tokens].map((size) =>
    planner.scratch({ shape: [size], dtype: "u32" }),
  );
  const args = { ids, tokens, rows, skipped, starts, slots, arrived };
  const blocks = ceilDiv(tokens, THREADS);
  planMap(planner, COPY, starts, [0]);
  planner.launch(count(), blocks, args);
  planCumsum(planner, starts, starts, "u32");
  planner.launch(place(), blocks, args);
  planner.launch(rank(), blocks, args);
  return { starts, order: slots };
}
