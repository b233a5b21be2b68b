import type { Subject } from "../../inspect/index.js";
import { type Problem, resultsOf } from "../problems/index.js";

/** Larger floating-point tensors hold zeros, which cost nothing until they are read. */
export const FILL_UP_TO = 2 ** 20;

export function callSubject(problem: Problem): Subject {
  return {
    title: `${problem.text}, in ${problem.dtype}`,
    run(device) {
      const { tensors, run } = problem.prepare(device, { fillUpTo: FILL_UP_TO });
      return new Map([...resultsOf(run()), ...tensors]);
    },
  };
}
