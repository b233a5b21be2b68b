// The benchmarks' shapes, against float64. A problem has
// - `inputs` and `output`, as specs, and a `call(tensors, options)` that writes to `options.out`;
// - `reference(values)`, a function from a row and a column of the result to a `Sum`. The result's `axes` are first
//   put in that order, and it has `columns`, by default those of the last axis;
// - what `toleranceOf` and `samplesOf` need to know of its sums.
import { openDevice } from "warpsmith";
import { mapValues } from "#internal/core";
import { candidateFor } from "#internal/runtime";
import { scaleOf } from "../../build/bench/measure.js";
import { prefer } from "../support/choices.js";
import { attention } from "./attention.js";
import { check } from "./check.js";
import { convolutions } from "./convolutions.js";
import { norms } from "./norms.js";
import { products } from "./products.js";

/** With `small` they are tiny, and `some(list, count)` keeps only the first few of a list. */
export function problems(small) {
  const scale = { size: scaleOf(small).size, some: (list, count) => (small ? list.slice(0, count) : list) };
  return [products, attention, norms, convolutions].flatMap((family) => family(scale));
}

/** The choices among algorithms that planning a problem meets, as the tuner sees them. Nothing is launched. */
function decisionsOf(device, problem, options, preferences = []) {
  return device.scope(() => {
    const tensors = mapValues(problem.inputs, ({ shape, dtype, layout }) => device.empty({ shape, dtype, layout }));
    const out = device.empty(problem.output);
    const [capture] = device.divert("test", () => problem.call(tensors, { ...options, out }));
    const [call] = capture.calls.keys();
    capture.release();
    return call ? candidateFor(call, preferences).decisions.filter(({ what }) => what.startsWith("algorithm")) : [];
  });
}

function isSupported(device, problem, options) {
  try {
    decisionsOf(device, problem, options);
    return true;
  } catch (error) {
    if (error.code === "UNSUPPORTED") return false;
    throw error;
  }
}

/** The algorithms that a caller can name, and the others that a tuning record can. */
function variantsOf(device, problem) {
  const names = (problem.algorithmNames?.(device) ?? []).filter((it) =>
    isSupported(device, problem, { algorithm: it }),
  );
  const preferences = decisionsOf(device, problem).flatMap(({ what, chosen, contenders }) =>
    contenders.filter((it) => it !== chosen).map((it) => ({ what, choice: JSON.parse(it) })),
  );
  return [
    ...names.map((algorithm) => ({ name: `${problem.name}, algorithm ${algorithm}`, options: { algorithm } })),
    ...preferences
      .filter(({ what, choice }) => what !== "algorithm" || !names.includes(choice.split("/")[1]))
      .map((preference) => ({ name: `${problem.name}, ${preference.what} ${preference.choice}`, preference })),
  ];
}

/** A row, as plain data, for each problem as it runs by default on a target, and for each algorithm that is forced. */
export function list({ small, target }) {
  const device = openDevice("emulator", { target, execute: false });
  const rows = problems(small).flatMap((problem) =>
    [{ name: problem.name }, ...(problem.triesEachAlgorithm ? variantsOf(device, problem) : [])].map((row) => ({
      ...row,
      problem: problem.name,
    })),
  );
  device.dispose();
  // The phases of a data gradient meet the same decision several times.
  return [...new Map(rows.map((row) => [row.name, row])).values()];
}

/** Throws if the row's result is wrong. */
export async function runRow(device, small, { problem: name, options, preference }, report) {
  const problem = problems(small).find((it) => it.name === name);
  prefer(device, preference ? { [preference.what]: preference.choice } : {});
  const isFollowed = ({ what, chosen }) => what === preference.what && JSON.parse(chosen) === preference.choice;
  if (preference && !decisionsOf(device, problem, options, [preference]).some(isFollowed))
    return { status: "skipped", reason: "that algorithm is left out, or is no choice on this device" };
  return check(device, problem, options, report);
}
