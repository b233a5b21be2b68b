// A small call never takes the kernels that are meant for large ones, so these are asked for as a tuning record would.
import type { Device, Tensor } from "../../index.js";
import { runPlan } from "../../runtime/plan/run.js";
import { candidateFor } from "../../runtime/tuning/search.js";

/** If `run` is one operator call with one result: that result by each algorithm that the cost model passed over. */
export function byOtherAlgorithms(device: Device, run: () => unknown): [label: string, result: Tensor][] {
  const [capture] = device.divert("doctor", run);
  try {
    if (capture.calls.size !== 1) return [];
    const [[call, originals]] = capture.calls;
    const { plan, decisions } = candidateFor(call, []);
    const decision = decisions.find(({ what }) => what === "algorithm");
    if (!decision || plan.outputs.length !== 1) return [];
    const args = originals.map(({ resource }) => resource);
    return decision.contenders
      .filter((text) => text !== decision.chosen)
      .map((text) => {
        const label: string = JSON.parse(text);
        const other = candidateFor(call, [{ what: decision.what, choice: label }]).plan;
        return [label, runPlan(device, other, args, call.names)[0]];
      });
  } finally {
    capture.release();
  }
}
