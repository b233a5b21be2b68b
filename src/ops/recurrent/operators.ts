// Makes the operators for one step and for whole sequences, of either kind of cell.
import { checkBoolean, checkOptions } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { type Shape, sameShape, showShape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkDTypeAmong,
  checkOptionalReal,
  checkReal,
  checkShaped,
  checkTyped,
  type PrecisionOption,
} from "../../engines/checks.js";
import { asFloats, COPY, planMap } from "../../engines/map/index.js";
import { between, checkRange } from "../../engines/range-check.js";
import { operator } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { planCumsum } from "../scan/index.js";
import { type Progress, planStep } from "./cells.js";
import { planLinear } from "./linear.js";
import { type CellKind, checkLayers, type Layer, type Named, sequenceSuffixes } from "./weights.js";

const STATES = { lstm: ["hidden", "cell"], gru: ["hidden"] } as const;

type Views = { readonly [Key in "output" | "hidden" | "cell"]?: View };
interface Options extends Omit<Views, "output">, PrecisionOption {
  readonly lengths?: View;
  readonly batchFirst?: boolean;
  readonly out?: Views;
}

/** The first state, which is zeros unless it is given, and the tensors for the last. `leading` are their first axes. */
function checkStates(
  planner: Planner,
  { dtype }: View,
  layer: Layer,
  leading: Shape,
  options: Options,
  nameOf = (key: string) => `out.${key}`,
) {
  const pairs = STATES[layer.kind].map((key) => {
    const shape = [...leading, key === "hidden" ? layer.outputSize : layer.size];
    const why = leading.length > 1 ? "layers × directions by batch by features" : "batch by features";
    const given = options[key] === undefined ? undefined : checkShaped(key, options[key], shape, why);
    const first = given
      ? checkDTypeAmong(key, given, key === "cell" ? [dtype, "f32"] : [dtype])
      : planner.scratch({ shape, dtype });
    if (!given) planMap(planner, COPY, first, [0]);
    const name = nameOf(key);
    return [
      first,
      planner.result({ shape, dtype: first.dtype }, checkOptionalReal(name, options.out?.[key]), {
        name,
        inPlace: [given],
      }),
    ];
  });
  return { first: pairs.map(([view]) => view), last: pairs.map(([, view]) => view) };
}

export const cellOperator = (name: string, kind: CellKind) =>
  operator(name, ["x", "weights"], (planner, x: View, weights: Named, options: Options) => {
    checkOptions("the options", options, [...STATES[kind], "precision", "out"]);
    if (checkReal("x", x).rank !== 2) fail("INVALID_SHAPE", `x must be [batch, features], got ${showShape(x.shape)}`);
    const [[layer]] = checkLayers(kind, x, weights, [[""]], checkAllowsTf32(options));
    // A GRU's cell has one result, so its `out` is that tensor.
    const out =
      kind === "gru"
        ? { hidden: options.out as View | undefined }
        : checkOptions("out", options.out ?? {}, STATES[kind]);
    const { first, last } = checkStates(
      planner,
      x,
      layer,
      [x.shape[0]],
      { ...options, out },
      kind === "gru" ? () => "out" : undefined,
    );
    const gates = planLinear(planner, x, layer.inputWeight, layer.inputBias, layer.allowTf32);
    planStep(planner, layer, { gates, before: first, after: last });
    return { hidden: last[0], ...(kind === "lstm" && { cell: last[1] }) };
  });

/** One index of the first axis. */
const pick = (view: View, index: number): View =>
  view.restride(view.shape.slice(1), view.strides.slice(1), index * view.strides[0]);

interface Pass {
  /** `[time, batch, features]` */
  readonly input: View;
  readonly output: View;
  readonly first: readonly View[];
  readonly last: readonly View[];
  readonly progress?: Progress;
  readonly isReversed: boolean;
}

/** In reverse, a short sequence holds its first state until its own last step comes. */
function planPass(planner: Planner, layer: Layer, { input, output, first, last, progress, isReversed }: Pass): void {
  const { dtype } = input;
  const steps = input.shape[0];
  // The input's share of the gates depends on no state, so one large product serves all steps.
  const gates = planLinear(planner, input, layer.inputWeight, layer.inputBias, layer.allowTf32);
  const running = first.map(({ shape }, i) => planner.scratch({ shape, dtype: i === 0 ? dtype : precisionOf(dtype) }));
  const planSteps = (from: number, count: number, before: readonly View[], after: readonly View[]): void =>
    planner.loop(count, (moving) => {
      const now = (view: View): View =>
        moving(pick(view, isReversed ? steps - 1 - from : from), isReversed ? -view.strides[0] : view.strides[0]);
      const step = { gates: now(gates), before, after, output: now(output) };
      planStep(planner, layer, { ...step, progress: progress && { ...progress, reached: now(progress.reached) } });
    });
  if (steps === 0) for (const [i, view] of last.entries()) planMap(planner, COPY, view, [first[i]]);
  if (steps > 0) planSteps(0, 1, first, steps === 1 ? last : running);
  planSteps(1, steps - 2, running, running);
  if (steps > 1) planSteps(steps - 1, 1, running, last);
}

/** Kernels count the steps in f32. */
const MAX_COUNTED_STEPS = 2 ** 24;

function checkLengths(planner: Planner, value: unknown, steps: number, batch: number): View {
  const lengths = checkTyped("lengths", value, ["i32"]);
  if (!sameShape(lengths.shape, [batch]))
    fail("INVALID_SHAPE", `lengths must be [${batch}], one for each sequence, got ${showShape(lengths.shape)}`);
  if (steps > MAX_COUNTED_STEPS) fail("UNSUPPORTED", `with lengths there may be up to 2^24 steps, got ${steps}`);
  checkRange(planner, between("lengths", lengths, 0, steps, "a number of steps"));
  return lengths;
}

/** `reached` has an element for each step. */
function planProgress(planner: Planner, lengths: View, steps: number): Progress {
  const reached = planner.scratch({ shape: [steps], dtype: "f32" });
  planMap(planner, COPY, reached, [1]);
  planCumsum(planner, reached, reached, "f32");
  return { lengths: asFloats(planner, lengths, "f32").unsqueeze(1), reached };
}

export const sequenceOperator = (kind: CellKind) =>
  operator(kind, ["x", "weights"], (planner, x: View, weights: Named, options: Options) => {
    const { out = {}, batchFirst = false } = checkOptions("the options", options, [
      ...STATES[kind],
      "lengths",
      "batchFirst",
      "precision",
      "out",
    ]);
    checkOptions("out", out, ["output", ...STATES[kind]]);
    const order = checkBoolean("batchFirst", batchFirst) ? [1, 0, 2] : [0, 1, 2];
    if (checkReal("x", x).rank !== 3)
      fail(
        "INVALID_SHAPE",
        `x must be [${batchFirst ? "batch, time" : "time, batch"}, features], got ${showShape(x.shape)}`,
      );
    const layers = checkLayers(kind, x, weights, sequenceSuffixes(weights), checkAllowsTf32(options));
    const directions = layers[0].length;
    const { outputSize } = layers[0][0];
    const [steps, batch] = x.permute(order).shape;
    const spec = { shape: x.shape.with(2, directions * outputSize), dtype: x.dtype };
    const output = planner.result(spec, checkOptionalReal("out.output", out.output), { name: "out.output" });
    const { first, last } = checkStates(planner, x, layers[0][0], [layers.length * directions, batch], options);
    const lengths = options.lengths === undefined ? undefined : checkLengths(planner, options.lengths, steps, batch);
    const progress = lengths && planProgress(planner, lengths, steps);

    const inner = range(Math.min(layers.length - 1, 2)).map(() =>
      planner.scratch({ ...spec, shape: [steps, batch, spec.shape[2]] }),
    );
    const flows = [
      x.permute(order),
      ...range(layers.length - 1).map((depth) => inner[depth % 2]),
      output.permute(order),
    ];
    for (const [index, layer] of layers.flat().entries()) {
      const depth = Math.floor(index / directions);
      const direction = index % directions;
      planner.reusingScratch(() =>
        planPass(planner, layer, {
          input: flows[depth],
          output: flows[depth + 1].slice(2, direction * outputSize, (direction + 1) * outputSize),
          first: first.map((view) => pick(view, index)),
          last: last.map((view) => pick(view, index)),
          progress,
          isReversed: direction === 1,
        }),
      );
    }
    return { output, hidden: last[0], ...(kind === "lstm" && { cell: last[1] }) };
  });
