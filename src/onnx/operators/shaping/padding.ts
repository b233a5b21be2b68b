// Operators that add and remove cells at the ends of axes.

import { checkInteger, MAX_INT32 } from "../../../core/check.js";
import { fail, show } from "../../../core/errors.js";
import { clamp, range } from "../../../core/integers.js";
import type { Scalar } from "../../../ops/numeric.js";
import { pad } from "../../../ops/shaping/pad.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";
import { Operand } from "../../operand.js";
import { isOnHost, scalar } from "../common/host.js";
import { checkAxes, checkOneElement, commonType, forAnyType, integersOf, requiredList } from "../common/inputs.js";
import { expanded, reshaped, sliced } from "../common/movement.js";
import { where } from "../math/logic.js";

type Sides = readonly [before: number, after: number];

const MODES = { reflect: "reflect", edge: "replicate", wrap: "circular" } as const;

const modeOf = (node: Attributes) => node.choice("mode", ["constant", "reflect", "edge", "wrap"], "constant");
const areNone = (padding: readonly Sides[]): boolean => padding.every(([before, after]) => before === 0 && after === 0);

/** Crops `x` by the negative pads, with a view, and gives the pads that are left. A crop may reach into the far pad. */
function crop(call: Call, x: Operand, given: readonly Sides[]): { kept: Operand; padding: Sides[] } {
  let kept = x;
  const padding = given.map(([before, after], axis): Sides => {
    const size = x.shape[axis];
    const total = before + size + after;
    if (total < 0)
      fail("INVALID_SHAPE", `the pads ${show([before, after])} crop more than the ${size} cells of axis ${axis}`);
    const count = Math.max(size + Math.min(before, 0) + Math.min(after, 0), 0);
    kept = sliced(call, kept, axis, Math.max(-before, 0), count);
    const leading = clamp(before, 0, total);
    return [leading, total - leading - count];
  });
  return { kept, padding };
}

function filled(x: Operand, padding: readonly Sides[], value: Scalar): Operand {
  return areNone(padding) ? x : Operand.of(pad(x.tensor, { padding, value }), x.type);
}

/** `pad` mirrors or wraps an axis only once, so wider pads take rounds. Each adds whole periods, until the last. */
function continued(x: Operand, padding: readonly Sides[], mode: keyof typeof MODES): Operand {
  // The mirror image of one cell is that cell.
  const edges = padding.map((sides, axis): Sides => (mode === "edge" || x.shape[axis] <= 1 ? sides : [0, 0]));
  let result = areNone(edges) ? x.tensor : pad(x.tensor, { padding: edges, mode: "replicate" });
  let left = padding.map((sides, axis): Sides => (sides === edges[axis] ? [0, 0] : sides));
  const shared = mode === "reflect" ? 1 : 0;
  while (!areNone(left)) {
    const { shape } = result;
    const round = left.map(([before, after], axis): Sides => {
      const period = x.shape[axis] - shared;
      const most = period > 0 ? Math.floor((shape[axis] - shared) / period) * period : 0;
      return [Math.min(before, most), Math.min(after, most)];
    });
    result = pad(result, { padding: round, mode: MODES[mode] });
    left = left.map(([before, after], axis) => [before - round[axis][0], after - round[axis][1]]);
  }
  return Operand.of(result, x.type);
}

function paddingOf(call: Call): Sides[] {
  const { rank } = call.input(0);
  const pads = requiredList(call, "pads", 1).map((cells) => checkInteger("a pad", cells, -MAX_INT32));
  const axes = call.inputs[3] ? checkAxes(integersOf(call, 3), rank) : range(rank);
  if (pads.length !== 2 * axes.length)
    fail("INVALID_SHAPE", `pads must have ${2 * axes.length} entries, got ${show(pads)}`);
  return range(rank).map((axis) => {
    const at = axes.indexOf(axis);
    return at < 0 ? [0, 0] : [pads[at], pads[at + axes.length]];
  });
}

function padNode(call: Call): Operand {
  const { kept: x, padding } = crop(call, call.input(0), paddingOf(call));
  const mode = modeOf(call);
  if (areNone(padding)) return x;
  if (mode !== "constant") return continued(x, padding, mode);
  const value = call.inputs[2];
  if (!value?.count) return filled(x, padding, call.float("value", 0));
  commonType(x, checkOneElement("constant_value", value));
  if (isOnHost(value)) return filled(x, padding, value.values[0]);
  const isInside = filled(expanded(call, scalar(call, "bool", 1), x.shape), padding, 0);
  return where(call, isInside, filled(x, padding, 0), reshaped(call, value, []));
}

function centerCropPad(call: Call): Operand {
  const x = call.input(0);
  const sizes = integersOf(call, 1);
  const axes = checkAxes(call.ints("axes", range(x.rank)), x.rank);
  if (sizes.length !== axes.length) fail("INVALID_SHAPE", `shape must have ${axes.length} entries, got ${show(sizes)}`);
  const given = x.shape.map((size, axis): Sides => {
    const growth = checkInteger("a size", sizes[axes.indexOf(axis)] ?? size, 0) - size;
    const before = Math.trunc(growth / 2);
    return [before, growth - before];
  });
  const { kept, padding } = crop(call, x, given);
  return filled(kept, padding, 0);
}

export const PADDING = forAnyType({
  Pad: { attributes: ["mode", "pads", "value"], check: modeOf, lower: padNode },
  CenterCropPad: { attributes: ["axes"], lower: centerCropPad },
});
