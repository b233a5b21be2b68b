// The definitions of one step and of whole sequences, for either kind of cell.

import { checkBoolean, checkOptions } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import type { Shape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkOptionalReal,
  checkReal,
  checkShaped,
  checkSizes,
  checkTyped,
  type PrecisionOption,
} from "../../engines/checks.js";
import { checkIndices } from "../../engines/indices.js";
import { COPY, planMap, scratchCopy } from "../../engines/map/index.js";
import { between, checkRange } from "../../engines/range-check.js";
import { pick } from "../../engines/split.js";
import type { Signature } from "../../runtime/operator/definition.js";
import { defineOperator, type Planner, type Results, type Tensor, type View } from "../../runtime/operator/index.js";
import { planCumsum } from "../scan/plan.js";
import { type Progress, planLinear, planStep } from "./cells.js";
import { type CellKind, checkLayers, checkNamed, type Layer, type Settings, sequenceSuffixes } from "./weights.js";

const STATES = { lstm: ["hidden", "cell"], gru: ["hidden"] } as const;
const OPTIONS = { lstm: [...STATES.lstm, "quantizeHidden"], gru: [...STATES.gru, "linearBeforeReset"] } as const;

type ResultName = "output" | "hidden" | "cell";
interface Options<T> extends PrecisionOption {
  readonly hidden?: T;
  readonly cell?: T;
  readonly lengths?: T;
  readonly batchFirst?: boolean;
  readonly linearBeforeReset?: boolean;
  readonly quantizeHidden?: boolean;
  readonly out?: { readonly [Name in ResultName]?: T };
}

/** Each of the four operators takes some of these options, and has its own type of result. */
type Recurrence = (x: Tensor, weights: Readonly<Record<string, Tensor>>, options?: Options<Tensor>) => unknown;

/** The hidden state, or an LSTM's cell. */
interface State {
  /** Left out, it is zeros. */
  readonly first?: View;
  readonly last: View;
}

const checkSettings = (options: Options<View>): Settings => ({
  allowTf32: checkAllowsTf32(options),
  linearBeforeReset: checkBoolean("linearBeforeReset", options.linearBeforeReset ?? true),
  quantizeHidden: checkBoolean("quantizeHidden", options.quantizeHidden ?? false),
});

/** `leading` are the states' axes before the features. `outName` replaces what errors call the last state. */
function addStates(
  results: Results,
  { dtype }: View,
  layer: Layer,
  leading: Shape,
  options: Options<View>,
  outName?: string,
): State[] {
  return STATES[layer.kind].map((key) => {
    const shape = [...leading, key === "hidden" ? layer.outputSize : layer.size];
    const why = leading.length > 1 ? "layers × directions by batch by features" : "batch by features";
    const first = options[key] === undefined ? undefined : checkShaped(key, options[key], shape, why);
    if (first) checkTyped(key, first, key === "cell" ? [dtype, "f32"] : [dtype]);
    const name = outName ?? `out.${key}`;
    const out = checkOptionalReal(name, options.out?.[key]);
    return { first, last: results.add({ shape, dtype: first?.dtype ?? dtype }, out, { name, inPlace: [first] }) };
  });
}

function planFirstStates(planner: Planner, states: readonly State[], { dtype }: View): View[] {
  return states.map(({ first, last }) => {
    if (first) return first;
    const zeros = planner.scratch({ shape: last.shape, dtype });
    planMap(planner, COPY, zeros, [0]);
    return zeros;
  });
}

const lastStatesOf = ([hidden, cell]: readonly State[]) => ({ hidden: hidden.last, ...(cell && { cell: cell.last }) });

export function defineCell<F extends Signature>(kind: CellKind, examples: readonly string[]): F {
  const operator: Recurrence = defineOperator({
    name: `${kind}Cell`,
    parameters: ["x", "weights"],
    options: [...OPTIONS[kind], "precision", "out"],
    infer(results, x, weights, options) {
      const [batch] = checkSizes("x", checkReal("x", x), ["batch", "features"]).shape;
      const [[layer]] = checkLayers(kind, x, checkNamed(weights), [[""]], checkSettings(options));
      // A GRU's cell has one result, so its `out` is that tensor.
      const isSingle = kind === "gru";
      const out = isSingle ? { hidden: options.out as View } : checkOptions("out", options.out ?? {}, STATES[kind]);
      const states = addStates(results, x, layer, [batch], { ...options, out }, isSingle ? "out" : undefined);
      return { result: isSingle ? states[0].last : lastStatesOf(states), x, layer, states };
    },
    plan(planner, { x, layer, states }) {
      const before = planFirstStates(planner, states, x);
      const gates = planLinear(planner, x, layer.inputWeight, layer.inputBias, layer.allowTf32);
      planStep(planner, layer, { gates, before, after: states.map(({ last }) => last) });
    },
    examples,
  });
  return operator as Signature as F;
}

interface Pass {
  /** `[time, batch, features]` */
  readonly input: View;
  readonly output: View;
  readonly first: readonly View[];
  readonly last: readonly View[];
  readonly progress?: Progress;
  readonly isReversed: boolean;
}

/** One direction of one layer. In reverse, a short sequence keeps its first state until its own last step comes. */
function planPass(planner: Planner, layer: Layer, { input, output, first, last, progress, isReversed }: Pass): void {
  const { dtype } = input;
  const steps = input.shape[0];
  // The input's part of the gates depends on no state, so one large product serves all steps.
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

function checkLengths(value: unknown, [steps, batch]: Shape): View {
  const lengths = checkSizes("lengths", checkIndices("lengths", value), [batch], ", one for each sequence");
  if (steps > MAX_COUNTED_STEPS) fail("UNSUPPORTED", `with lengths there may be up to 2^24 steps, got ${steps}`);
  return lengths;
}

/** Checks the lengths. `reached` has an element for each step. */
function planProgress(planner: Planner, lengths: View, steps: number): Progress {
  checkRange(planner, between("lengths", lengths, 0, steps, "a number of steps"));
  const reached = planner.scratch({ shape: [steps], dtype: "f32" });
  planMap(planner, COPY, reached, [1]);
  planCumsum(planner, reached, reached, "f32");
  return { lengths: scratchCopy(planner, lengths, "f32").unsqueeze(1), reached };
}

interface SequenceProblem {
  readonly result: unknown;
  /** Both are `[time, batch, features]`. */
  readonly input: View;
  readonly output: View;
  /** By depth, and then by direction. */
  readonly layers: readonly (readonly Layer[])[];
  readonly states: readonly State[];
  readonly lengths?: View;
}

/** Whether one step's gates are less than a 64×64 tile for each multiprocessor, so that both directions fit at once. */
function leavesGpuIdle({ hardware: { host, target } }: Planner, input: View, { hiddenWeight }: Layer): boolean {
  return !host && input.shape[1] * hiddenWeight.shape[0] < 64 * 64 * target.multiprocessors;
}

function planSequence(planner: Planner, { input, output, layers, states, lengths }: SequenceProblem): void {
  const first = planFirstStates(planner, states, input);
  const progress = lengths && planProgress(planner, lengths, input.shape[0]);
  // Between the layers, two buffers alternate as input and output.
  const buffers = range(Math.min(layers.length - 1, 2)).map(() =>
    planner.scratch({ shape: output.shape, dtype: input.dtype }),
  );
  const activations = [input, ...range(layers.length - 1).map((depth) => buffers[depth % 2]), output];
  for (const [depth, directions] of layers.entries()) {
    const passes = directions.map((layer, direction) => (): void => {
      const index = depth * directions.length + direction;
      planPass(planner, layer, {
        input: activations[depth],
        output: activations[depth + 1].slice(2, direction * layer.outputSize, (direction + 1) * layer.outputSize),
        first: first.map((view) => pick(view, index)),
        last: states.map(({ last }) => pick(last, index)),
        progress,
        isReversed: direction === 1,
      });
    });
    if (passes.length === 2 && leavesGpuIdle(planner, input, directions[0])) planner.concurrently(passes[0], passes[1]);
    else for (const pass of passes) planner.reusingScratch(pass);
  }
}

export function defineSequence<F extends Signature>(kind: CellKind, examples: readonly string[]): F {
  const operator: Recurrence = defineOperator({
    name: kind,
    parameters: ["x", "weights"],
    options: [...OPTIONS[kind], "lengths", "batchFirst", "precision", "out"],
    infer(results, x, weights, options) {
      const { out = {}, batchFirst = false } = options;
      checkOptions("out", out, ["output", ...STATES[kind]]);
      const order = checkBoolean("batchFirst", batchFirst) ? [1, 0, 2] : [0, 1, 2];
      const axes = order.map((axis) => ["time", "batch", "features"][axis]);
      const input = checkSizes("x", checkReal("x", x), axes).permute(order);
      const named = checkNamed(weights);
      const layers = checkLayers(kind, x, named, sequenceSuffixes(named), checkSettings(options));
      const directions = layers[0].length;
      const spec = { shape: x.shape.with(2, directions * layers[0][0].outputSize), dtype: x.dtype };
      const output = results.add(spec, checkOptionalReal("out.output", out.output), { name: "out.output" });
      const states = addStates(results, x, layers[0][0], [layers.length * directions, input.shape[1]], options);
      const lengths = options.lengths === undefined ? undefined : checkLengths(options.lengths, input.shape);
      const result = { output, ...lastStatesOf(states) };
      return { result, input, output: output.permute(order), layers, states, lengths };
    },
    plan: planSequence,
    examples,
  });
  return operator as Signature as F;
}
