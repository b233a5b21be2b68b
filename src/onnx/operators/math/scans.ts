// Running totals along an axis.

import { checkAxis } from "../../../core/check.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast } from "../../../ops/composite.js";
import { mul } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { cumsum } from "../../../ops/scan/cumsum.js";
import { pad } from "../../../ops/shaping/pad.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { inputOf, integerOf } from "../common/inputs.js";
import { flipped } from "../common/movement.js";
import { converted } from "./casts.js";
import { summedType } from "./reductions.js";

/** Moves the elements `distance` places along an axis, and fills the gap. */
function shifted(x: Tensor, axis: number, distance: number, value: number): Tensor {
  const padding = x.shape.map((_, i): [number, number] => (i === axis ? [distance, -distance] : [0, 0]));
  return pad(x, { padding, value });
}

/** The Hillis–Steele scan, in log₂ n rounds. Narrow floats are rounded only at the end. */
function scan(x: Tensor, axis: number, identity: number, join: (a: Tensor, b: Tensor) => Tensor): Tensor {
  let totals = x.dtype === "f16" || x.dtype === "bf16" ? cast(x, "f32") : x;
  for (let distance = 1; distance < x.shape[axis]; distance *= 2)
    totals = join(shifted(totals, axis, distance, identity), totals);
  return cast(totals, x.dtype);
}

function cumulative(identity: number, inclusive: (x: Tensor, axis: number) => Tensor): Translation {
  return {
    attributes: ["exclusive", "reverse"],
    takesWidened: true,
    lower(call) {
      const x = call.input(0);
      const type = summedType(call);
      const axis = checkAxis("axis", integerOf(call, 1), x.rank);
      if (x.count === 0) return x;
      const oriented = (it: Operand): Operand => (call.flag("reverse") ? flipped(call, it, axis) : it);
      const terms = oriented(converted(call, x, type)).tensor;
      const totals = inclusive(call.flag("exclusive") ? shifted(terms, axis, 1, identity) : terms, axis);
      return converted(call, oriented(Operand.of(totals, type)), x.type);
    },
  };
}

/** Equal operands are set apart, since the difference of two infinities is NaN. */
const LOG_ADD_EXP = formula((a, b) => a.eq(b).select(0, a.sub(b).abs().neg()).exp().log1p().add(a.maximum(b)));

function logCumSumExp(call: Call): Tensor {
  const { tensor, rank } = inputOf(call, 0, "floats");
  return scan(tensor, checkAxis("axis", call.int("axis", 0), rank), -Infinity, (a, b) => map([a, b], LOG_ADD_EXP));
}

export const SCANS: Translations = {
  CumSum: cumulative(0, (x, axis) => cumsum(x, { axis })),
  CumProd: cumulative(1, (x, axis) => scan(x, axis, 1, mul)),
  LogCumSumExp: { attributes: ["axis"], lower: logCumSumExp },
};
