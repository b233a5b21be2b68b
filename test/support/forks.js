// An operator that forks a side stream, and a way to run its plan with a wait left out.
import { planMap } from "#internal/engines";
import { Choices, defineOperator, runPlan } from "#internal/runtime";

const TWICE = { name: "twice", apply: ([x]) => x.add(x) };
const SUM = { name: "sum", apply: ([a, b]) => a.add(b) };

/** 6x, as 2·2x on the main stream plus a copy of 2x on the side. With `byKernel` it is 8x, and the side doubles too. */
export const forked = defineOperator({
  name: "forked",
  parameters: ["x"],
  options: ["byKernel"],
  infer: (results, x, { byKernel }) => ({ result: results.add({ shape: x.shape }), x, byKernel }),
  plan(planner, { result, x, byKernel }) {
    const [doubled, left, right] = [0, 1, 2].map(() => planner.scratch({ shape: x.shape }));
    const viaScratch = (to, step) =>
      planner.reusingScratch(() => {
        const temporary = planner.scratch({ shape: x.shape });
        step(temporary);
        planner.copy(to, temporary, 4 * x.count);
      });
    planMap(planner, TWICE, doubled, [x]);
    planner.concurrently(
      () => viaScratch(left, (to) => planMap(planner, TWICE, to, [doubled])),
      () =>
        viaScratch(right, (to) =>
          byKernel ? planMap(planner, TWICE, to, [doubled]) : planner.copy(to, doubled, 4 * x.count),
        ),
    );
    planMap(planner, SUM, result, [left, right]);
  },
  examples: [],
});

/** Runs the plan of `forked` after `edit` has changed the list of its steps. */
export function runEdited(x, options, edit) {
  const [capture] = x.device.divert("test", () => forked(x, options));
  const [call] = capture.calls.keys();
  capture.release();
  const plan = call.plan(new Choices());
  return runPlan(x.device, { ...plan, steps: edit(plan.steps) }, [x], call.names)[0];
}

export const withoutJoin = (steps) => steps.filter(({ kind, stream }) => kind !== "wait" || stream !== 0);
