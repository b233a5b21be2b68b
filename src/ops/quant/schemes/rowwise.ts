// Where blocks are runs along one axis, the row engine takes each as a row. It gives a short row only the threads that
// the row can use, and can encode it while it is still in registers.

import { range } from "../../../core/integers.js";
import { planRows, type RowFormula } from "../../../engines/row/index.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { regionsOf } from "./blocks.js";
import { codesPerElement } from "./codecs.js";
import { fit, nanAsInfinity, Quantizer } from "./formulas.js";
import type { Quantization } from "./plans.js";

/** A thread block takes a whole row, so a few rows longer than this would leave most of the device idle. */
const LONGEST_ROW = 2 ** 16;

/** Fits the parameters, and fills `codes` too if they are given, in one launch. Says whether it could. */
export function planRowwise(planner: Planner, quantization: Quantization, x: View, codes?: View): boolean {
  const { scheme, blocks, parameters } = quantization;
  const [axis, ...others] = range(x.rank).filter((i) => blocks.sizes[i] > 1);
  if (axis === undefined || others.length > 0 || blocks.sizes[axis] > LONGEST_ROW || x.count === 0) return false;
  // Without codes to follow, the engine takes each row to be contiguous.
  if (codes ? codesPerElement(scheme.format) > 1 : x.strides[axis] !== 1) return false;
  const [fitted, extras] = scheme.format === "nvfp4" ? [[parameters[0]], [parameters[1]]] : [parameters, []];
  const encodes = codes !== undefined;
  const formula: RowFormula = {
    name: `${encodes ? "quantize" : "fit"}Rows_${scheme.format}`,
    variant: scheme,
    apply(row) {
      const [value, globalScale] = row.inputs;
      const max = row.reduce("max", (at) => nanAsInfinity(scheme.hasZeroPoint ? value(at) : value(at).abs()));
      const min = scheme.hasZeroPoint ? row.reduce("max", (at) => nanAsInfinity(value(at).neg())) : max;
      const own = fit(scheme, min.neg(), max, globalScale && row.reduce("max", (at) => nanAsInfinity(globalScale(at))));
      for (const [i, parameter] of own.entries()) row.report(encodes ? 1 + i : i, parameter);
      if (!encodes) return;
      const quantizer = new Quantizer(scheme, own);
      row.store(0, (at) => quantizer.encode(value(at)));
    },
  };
  for (const region of regionsOf(blocks)) {
    const values = region.elements(x);
    const reports = fitted.map((view) => region.blocks(view).broadcast("a scale", values.shape));
    planRows(planner, formula, 2 * axis + 1, {
      outputs: [...(codes ? [region.elements(codes)] : []), ...reports],
      inputs: [values, ...extras.map(region.blocks)],
    });
  }
  return true;
}
