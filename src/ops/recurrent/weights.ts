// Reads the parameters of PyTorch's recurrent modules by their own names.
import { checkOptions } from "../../core/check.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { showShape } from "../../core/shapes.js";
import { checkPerChannel, checkShaped, checkTyped } from "../../engines/checks.js";
import { checkView, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";

/** A module's `state_dict`: `weight_ih_l0`, `bias_hh_l1_reverse` and so on, or `weight_ih` and so on for a cell. */
export type RecurrentWeights = Readonly<Record<string, Tensor>> | ReadonlyMap<string, Tensor>;
type Named = Readonly<Record<string, View>>;

export const GATES = { lstm: 4, gru: 3 } as const;
export type CellKind = keyof typeof GATES;

/** What a call's options say about all its layers. */
export interface Settings {
  readonly allowTf32: boolean;
  /** Whether a GRU resets the hidden state's product, and not the state itself. */
  readonly linearBeforeReset: boolean;
  readonly quantizeHidden: boolean;
}

/** One direction of one layer. */
export interface Layer extends Settings {
  readonly kind: CellKind;
  /** The features of each gate. */
  readonly size: number;
  /** The features of the hidden state: `size`, unless it is projected. */
  readonly outputSize: number;
  readonly inputWeight: View;
  readonly hiddenWeight: View;
  readonly inputBias?: View;
  readonly hiddenBias?: View;
  readonly projection?: View;
}

const STEMS = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

export function checkNamed(weights: unknown): Named {
  const named: unknown = weights instanceof Map ? Object.fromEntries(weights) : weights;
  if (isPlainObject(named)) return named as Named;
  return fail("INVALID_ARGUMENT", `weights must be an object or a Map of tensors by name, got ${show(weights)}`);
}

/** For each layer, the suffix of each direction's names. */
export function sequenceSuffixes(weights: Named): string[][] {
  const has = (name: string): boolean => name in weights;
  let layers = 1;
  while (has(`weight_ih_l${layers}`)) layers++;
  return range(layers).map((layer) => [`_l${layer}`, ...(has("weight_ih_l0_reverse") ? [`_l${layer}_reverse`] : [])]);
}

/** Gives a layer for each suffix. The last axis of `x` has the input's features. */
export function checkLayers(
  kind: CellKind,
  x: View,
  weights: Named,
  suffixes: readonly (readonly string[])[],
  settings: Settings,
): Layer[][] {
  const [[first]] = suffixes;
  const isProjected = kind === "lstm" && `weight_hr${first}` in weights;
  const stems = isProjected ? [...STEMS, "weight_hr"] : STEMS;
  const names = suffixes.flat().flatMap((suffix) => stems.map((stem) => stem + suffix));
  checkOptions("weights", weights, names);

  const { shape } = checkView(`weights.weight_hh${first}`, weights[`weight_hh${first}`]);
  const rows = shape[0];
  const size = shape[0] / GATES[kind];
  if (shape.length !== 2 || !Number.isInteger(size))
    fail(
      "INVALID_SHAPE",
      `weights.weight_hh${first} must be [${GATES[kind]} × hidden, hidden], got ${showShape(shape)}`,
    );
  const outputSize = isProjected ? shape[1] : size;
  const matrix = (name: string, wanted: readonly number[], why: string): View =>
    checkTyped(`weights.${name}`, checkShaped(`weights.${name}`, weights[name], wanted, why), [x.dtype]);
  const bias = (name: string): View | undefined =>
    weights[name] === undefined ? undefined : checkPerChannel(`weights.${name}`, weights[name], rows, x.dtype);
  return suffixes.map((directions, depth) => {
    const features = depth === 0 ? x.shape[x.rank - 1] : directions.length * outputSize;
    return directions.map((suffix) => ({
      kind,
      size,
      outputSize,
      inputWeight: matrix(`weight_ih${suffix}`, [rows, features], "gates by the layer's input features"),
      hiddenWeight: matrix(`weight_hh${suffix}`, [rows, outputSize], "gates by the hidden state"),
      inputBias: bias(`bias_ih${suffix}`),
      hiddenBias: bias(`bias_hh${suffix}`),
      projection: isProjected
        ? matrix(`weight_hr${suffix}`, [outputSize, size], "the hidden state by the cell")
        : undefined,
      ...settings,
    }));
  });
}
