// The map engine: each output element is a formula of the inputs' elements at the same place.

import type { DType } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import { jointAxes } from "../../core/shapes.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";
import { inMemoryOrder } from "../axes.js";
import { splitLarge } from "../split.js";
import { gpuMap } from "./gpu.js";
import { hostMap } from "./host.js";
import type { Noise } from "./noise.js";
import type { InputKind, MapFormula, MapInput } from "./problem.js";
import { gpuTranspose, hostTranspose } from "./transpose.js";

export type { MapFormula, MapInput };

/** Its input may be a number, which fills the output. */
export const COPY: MapFormula = { name: "copy" };

const ALGORITHMS = [gpuTranspose, gpuMap, hostTranspose, hostMap];

const kindOf = (input: MapInput): InputKind =>
  input instanceof View ? "tensor" : typeof input === "object" ? "noise" : "scalar";

/** The outputs have one shape, and the inputs must broadcast to it. One input at most is noise. */
export function planMap(
  planner: Planner,
  formula: MapFormula,
  output: View | readonly View[],
  inputs: readonly MapInput[],
): void {
  const outputs = [output].flat();
  const [{ shape, count, rank }] = outputs;
  if (count === 0) return;
  const noise = inputs.find((input): input is Noise => kindOf(input) === "noise");
  const whole = [
    ...outputs,
    ...inputs.filter((input) => input instanceof View).map((view) => view.broadcast("an input", shape)),
    ...(noise ? [unallocated({ shape, dtype: "u32" })] : []),
  ];
  const scalars = inputs.filter((input) => typeof input !== "object");
  const common = { formula, outputs: outputs.length, kinds: inputs.map(kindOf), scalars, noise };
  for (const views of splitLarge(whole, range(rank)))
    solve(
      ALGORITHMS,
      { ...common, views, axes: inMemoryOrder(jointAxes(views[0].shape, views), views.length, 1) },
      planner,
    );
}

/** A contiguous copy in scratch memory, converted to `dtype`. */
export function scratchCopy(planner: Planner, view: View, dtype: DType): View {
  const copy = planner.scratch({ shape: view.shape, dtype });
  planMap(planner, COPY, copy, [view]);
  return copy;
}
