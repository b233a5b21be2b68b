// An operator whose candidates differ in ways that a test controls, and a clock that counts launches.
import { planMap } from "#internal/engines";
import { Operator } from "#internal/runtime";

const FORMULAS = {
  right: { name: "twice", apply: ([x]) => x.add(x) },
  wrong: { name: "nearlyTwice", apply: ([x]) => x.mul(2.002) },
};

/** By the cost model `usual` is the best. By launches it is `quick`, apart from two that get the wrong result. */
export const WAYS = [
  { name: "usual", launches: 4 },
  { name: "slow", launches: 6 },
  { name: "wrong", launches: 1 },
  { name: "quick", launches: 2, scratch: 16 },
  { name: "unfinished", launches: 1 },
];

/** 2x. */
export const doubler = (ways = WAYS) =>
  new Operator({
    name: "double",
    parameters: ["x"],
    options: ["out", "workspace", "maxWorkspaceBytes"],
    infer: (results, x, { out }) => ({ x, result: results.add({ shape: x.shape }, out, { inPlace: [x] }) }),
    plan(planner, { x, result }) {
      const { name, launches, scratch = 0 } = planner.pick("way", ways, (way) => 1 + ways.indexOf(way));
      planner.scratch({ shape: [scratch] });
      const [to, from] = [result, x].map((view) => (name === "unfinished" ? view.slice(0, 1, x.shape[0]) : view));
      for (let i = 0; i < launches; i++) planMap(planner, FORMULAS[name] ?? FORMULAS.right, to, [from]);
    },
  }).call;

export const launchCount = async (device, fn) => (await device.record(fn)).length;

/** Makes the device's time a millisecond for each launch, so that the winner is known. */
export function countingLaunches(device) {
  device.backend.time = (work) => launchCount(device, work);
  return device;
}
