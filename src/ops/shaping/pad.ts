import { checkChoice, checkInteger, MAX_INT32 } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { checkShape, layoutOf } from "../../core/shapes.js";
import { checkList, type OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { checkView, defineOperator, type Tensor, type View } from "../../runtime/operator/index.js";
import { checkFill } from "../numeric.js";

const MODES = ["constant", "reflect", "replicate", "circular"] as const;
type Mode = (typeof MODES)[number];

export interface PadOptions extends OutOption {
  /** For each of the last axes, in their order: `[before, after]`, or one number for both. A negative one crops. */
  readonly padding: readonly (number | readonly [before: number, after: number])[];
  /** Default `"constant"`. */
  readonly mode?: Mode;
  /** What `"constant"` fills with. Default 0. */
  readonly value?: number | bigint;
}

function checkSides(name: string, value: unknown, mode: Mode, size: number): number[] {
  const check = (side: string, cells: unknown): number => checkInteger(side, cells, -size, MAX_INT32);
  const sides = Array.isArray(value) ? checkList(name, value, check, 2) : new Array<number>(2).fill(check(name, value));
  const kept = size + Math.min(sides[0], 0) + Math.min(sides[1], 0);
  if (kept < 0)
    fail("INVALID_ARGUMENT", `${name} is ${show(value)}, which crops more than the ${size} elements of its axis`);
  const most = {
    constant: MAX_INT32,
    replicate: kept > 0 ? MAX_INT32 : 0,
    reflect: Math.max(kept - 1, 0),
    circular: kept,
  }[mode];
  checkInteger(`${name}, for "${mode}" on an axis that keeps ${kept},`, Math.max(...sides, 0), 0, most);
  return sides;
}

/** A view of what fills `count` cells on one side of `inner`. */
function borderOf(inner: View, mode: Exclude<Mode, "constant">, axis: number, count: number, isBefore: boolean): View {
  const size = inner.shape[axis];
  const [first, step] = {
    reflect: [isBefore ? count : size - 2, -1],
    replicate: [isBefore ? 0 : size - 1, 0],
    circular: [isBefore ? size - count : 0, 1],
  }[mode];
  const stride = inner.strides[axis];
  return inner.restride(inner.shape.with(axis, count), inner.strides.with(axis, step * stride), first * stride);
}

/**
 * Adds cells at the ends of the last axes. Unlike PyTorch's, `padding` lists the axes in their own order.
 *
 * @example
 * const framed = pad(images, { padding: [1, [2, 0]], mode: "reflect" }); // a row above and below, two columns at the left
 */
export const pad: (x: Tensor, options: PadOptions) => Tensor = defineOperator({
  name: "pad",
  parameters: ["x"],
  options: ["padding", "mode", "value", "out"],
  infer(results, x, options) {
    const { padding, value, out } = options;
    const { rank, dtype } = checkView("x", x);
    const mode = checkChoice("mode", options.mode ?? "constant", MODES);
    if (!Array.isArray(padding) || padding.length > rank)
      fail("INVALID_ARGUMENT", `padding must be an array with an entry for up to ${rank} axes, got ${show(padding)}`);
    if (value !== undefined && mode !== "constant")
      fail("INVALID_ARGUMENT", `value is for the mode "constant", got "${mode}"`);
    const skipped = rank - padding.length;
    const sides = x.shape.map((size, axis) =>
      axis < skipped ? [0, 0] : checkSides(`padding[${axis - skipped}]`, padding[axis - skipped], mode, size),
    );
    const sizes = x.shape.map((size, axis) => size + sides[axis][0] + sides[axis][1]);
    const result = results.add({ shape: checkShape("the result", sizes), dtype, layout: layoutOf(x) }, out);
    return { result, x, sides, mode, fill: checkFill("value", value ?? 0, result.dtype) };
  },
  plan(planner, { result, x, sides, mode, fill }) {
    const kept = sides.reduce(
      (view, [before, after], axis) => view.slice(axis, Math.max(-before, 0), x.shape[axis] + Math.min(after, 0)),
      x,
    );
    const starts = sides.map(([before]) => Math.max(before, 0));
    /** The result, with its first `axes` axes cut down to the cells that `x` covers. */
    const inside = (axes: number): View =>
      starts.slice(0, axes).reduce((view, start, axis) => view.slice(axis, start, start + kept.shape[axis]), result);
    planMap(planner, COPY, inside(x.rank), [kept]);
    // Each axis extends what the later ones have filled, which takes care of the corners.
    for (let axis = x.rank - 1; axis >= 0; axis--) {
      const outer = inside(axis);
      const inner = inside(axis + 1);
      const borders = [
        outer.slice(axis, 0, starts[axis]),
        outer.slice(axis, starts[axis] + kept.shape[axis], result.shape[axis]),
      ];
      for (const [side, border] of borders.entries())
        planMap(planner, COPY, border, [
          mode === "constant" ? fill : borderOf(inner, mode, axis, border.shape[axis], side === 0),
        ]);
    }
  },
  examples: [
    "37x200 padding=[1,[2,0]]",
    "2x3x7x9:channels-last padding=[2,[3,-1]] mode=reflect",
    "7x9 padding=2,3 mode=circular",
    "37x35:transposed padding=1,1 mode=replicate",
    "7x9:i32:0..99 padding=[[0,3]] value=-100",
  ],
  workloads: [{ call: "32x64x112x112:channels-last padding=1,1" }],
});
