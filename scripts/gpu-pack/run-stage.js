import { range } from "#internal/core";

/** With less left than this, no item is started. */
const LEAST_SECONDS = 1;

/**
 * Runs `items` in `lanes` lanes for at most `seconds`. What is learnt goes into the items themselves, and `onChange`
 * hears of it at once.
 */
export async function runStage(openLane, items, { lanes, seconds, limit }, onChange) {
  const deadline = performance.now() + 1000 * seconds;
  const secondsLeft = () => (deadline - performance.now()) / 1000;
  const queue = [...items];

  async function outcomeOf(lane, item, update) {
    const failure = await lane.prepare?.(secondsLeft());
    if (failure) return failure;
    const left = secondsLeft();
    return lane.run(item, Math.min(limit, left), update, left / (queue.length + 1));
  }

  async function runItem(lane, item) {
    const start = performance.now();
    const update = (facts) => onChange(Object.assign(item, facts), false);
    update({ status: "interrupted", reason: "the runner was stopped" });
    const outcome = await outcomeOf(lane, item, update);
    Object.assign(item, { reason: undefined, seconds: Math.round((performance.now() - start) / 100) / 10 }, outcome);
    // It did not get its whole limit, so it may not have hung.
    if (item.status === "timed out" && secondsLeft() < LEAST_SECONDS)
      Object.assign(item, { status: "interrupted", reason: "the stage's time ran out" });
    if (["passed", "no peer", "skipped"].includes(item.status)) item.step = undefined;
    onChange(item, true);
  }

  await Promise.all(
    range(lanes).map(async () => {
      const lane = openLane();
      while (queue.length > 0 && secondsLeft() >= LEAST_SECONDS) await runItem(lane, queue.shift());
      await lane.close?.();
    }),
  );
  for (const item of queue) item.reason = "the stage's time ran out";
}
