// The window engine: each output pixel is a formula of a box of input pixels, channel by channel. A backward pass runs
// on the inverse windows, so it gathers too, and needs no atomics.
import { MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { splitLarge } from "../split.js";
import type { WindowFormula } from "./formula.js";
import { gpuWindows } from "./gpu.js";
import { hostWindows } from "./host.js";
import { invert, type Rule } from "./rule.js";

export { type Axis, type Conversions, type Lanes, type Pixel, type WindowFormula, weightedSum } from "./formula.js";
export { cellsWithin, type KernelRule, spanOf, unlessEmpty } from "./rule.js";

/** The windows of a forward operator along one spatial axis. */
export interface Windows extends Rule {
  /** The number of windows. */
  readonly positions: number;
  /** Passed on to the formula. Default 0. */
  readonly margins?: readonly [before: number, after: number];
  readonly offset?: number;
  readonly ratio?: number;
}

export function planWindows(
  planner: Planner,
  formula: WindowFormula,
  windows: readonly Windows[],
  outputs: readonly View[],
  inputs: readonly View[],
): void {
  const axes = windows.map(({ positions, margins = [0, 0], offset = 0, ratio = 0, ...forward }) => {
    const window = formula.isBackward ? invert(forward, positions) : forward;
    const last = (formula.isBackward ? forward.size : positions) - 1;
    const ends = [
      (positions - 1) * forward.step + forward.end,
      last * window.step + window.end,
      forward.size + margins[1],
    ];
    if (Math.max(...ends) + margins[0] + (forward.dilation ?? 0) > MAX_INT32) {
      const [from, to] = [inputs, outputs].map(([{ shape }]) => showShape(shape));
      fail("UNSUPPORTED", `the windows from ${from} to ${to} need positions past 2^31 − 1`);
    }
    return { window, forward, margins, offset, ratio };
  });
  if (outputs[0].count === 0) return;
  for (const views of splitLarge([...outputs, ...inputs], [0, 1])) {
    const problem = { formula, axes, outputs: views.slice(0, outputs.length), inputs: views.slice(outputs.length) };
    solve([gpuWindows, hostWindows], problem, planner);
  }
}
