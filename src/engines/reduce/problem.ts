import type { Real } from "../../core/arithmetic.js";
import { lastOf } from "../../core/collections.js";
import { type DType, isFloat, type Precision, sizeOf } from "../../core/dtypes.js";
import type { JointAxis } from "../../core/shapes.js";
import { elementType, type Float, i64, input, range, type Type, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import {
  itemArguments,
  type Spacing,
  sizeParams,
  spacingOf,
  strideArguments,
  stridedInput,
  stridedOutput,
} from "../axes.js";
import type { WorkingDType } from "../host.js";

/** The dtype of the states. If it is an integer, a formula may use only `add`, `sub`, `mul`, `min` and `max`. */
export type Accumulator = WorkingDType;

/** How a state changes when the first input is multiplied by a factor, which lets the engine keep it in range. */
export interface Rescaling {
  /** The power of the factor in each number of the state: 0 for a count, 1 for a sum or a mean, 2 for squares. */
  readonly degrees: readonly number[];
  /** Set where a root is taken, so that squares too small for a float still matter. */
  readonly mindsUnderflow?: boolean;
}

/** A state of a few numbers summarises a set of elements. The engine merges states in an order that is fixed. */
export interface ReduceFormula {
  /** Names the kernel, and with `variant` identifies the formula in caches. */
  readonly name: string;
  readonly variant?: unknown;
  /** If set, `finish` gets the state of the values divided by a power of two, followed by that power: usually one. */
  readonly rescaling?: Rescaling;
  /** The state of no elements. With an integer accumulator, an infinity stands for that end of its range. */
  readonly identity: readonly number[];
  /** The state of one or more elements, each of which lists the inputs' values. */
  start<V extends Real<V>>(elements: readonly (readonly V[])[]): readonly V[];
  merge<V extends Real<V>>(a: readonly V[], b: readonly V[]): readonly V[];
  /** The outputs' values. */
  finish<V extends Real<V>>(state: readonly V[], extras: readonly V[], scalars: readonly V[]): readonly V[];
}

/** One launch, which reduces one axis, whole or in parts. Between stages the tensors hold states. */
export interface Stage {
  readonly formula: ReduceFormula;
  readonly precision: Accumulator;
  readonly isFirst: boolean;
  readonly isLast: boolean;
  readonly sources: readonly View[];
  readonly extras: readonly View[];
  readonly outputs: readonly View[];
  readonly scalars: readonly number[];
  readonly gate?: View;
  /** The parts, then the axes that stay. Strides are those of the sources, the extras and the outputs. */
  readonly rows: readonly JointAxis[];
  /** Its size is that of a part. */
  readonly along: JointAxis;
  /** The size of the last part. */
  readonly rest: number;
  /** Whether vectors run across the last axis of the rows, and not along the axis that is reduced. */
  readonly across: boolean;
}

interface TensorSpec {
  readonly dtype: DType;
  /** Along the axis that vectors run along. */
  readonly spacing: Spacing;
}

/** What a reduction kernel is specialised on. */
export interface StageSpec extends Pick<Stage, "formula" | "precision" | "isFirst" | "isLast" | "across"> {
  readonly rowAxes: number;
  readonly scalars: number;
  readonly hasGate: boolean;
  /** A fixed source is the same all along the axis that is reduced. */
  readonly sources: readonly (TensorSpec & { readonly isFixed: boolean })[];
  readonly extras: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
}

export const stateType = ({ precision }: StageSpec): Type<Float> => elementType(precision as Precision);

export function identityOf({ formula, precision }: StageSpec): readonly (number | bigint)[] {
  if (isFloat(precision)) return formula.identity;
  const span = 1n << BigInt(8 * sizeOf(precision));
  const lowest = precision === "u32" ? 0n : -span / 2n;
  return formula.identity.map((value) =>
    value === Infinity ? lowest + span - 1n : value === -Infinity ? lowest : value,
  );
}

export const lastRowAxis = ({ rows }: Stage): JointAxis => lastOf(rows);

function mapTensors<T>({ sources, extras, outputs }: Stage, describe: (view: View, index: number) => T) {
  let index = 0;
  const next = (view: View): T => describe(view, index++);
  return { sources: sources.map(next), extras: extras.map(next), outputs: outputs.map(next) };
}

export function specOf(stage: Stage): StageSpec {
  const { formula, precision, isFirst, isLast, across, rows, along, scalars, gate } = stage;
  const { strides } = across ? lastRowAxis(stage) : along;
  const tensors = mapTensors(stage, ({ dtype }, i) => ({
    dtype,
    spacing: spacingOf(strides[i]),
    isFixed: along.strides[i] === 0,
  }));
  const counts = { rowAxes: rows.length, scalars: scalars.length };
  return { formula, precision, isFirst, isLast, across, hasGate: gate !== undefined, ...counts, ...tensors };
}

export function stageParams(spec: StageSpec) {
  return {
    sources: spec.sources.map(({ dtype }) => ({ ...stridedInput(dtype, spec.rowAxes), step: i64 })),
    extras: spec.extras.map(({ dtype }) => stridedInput(dtype, spec.rowAxes)),
    outputs: spec.outputs.map(({ dtype }) => stridedOutput(dtype, spec.rowAxes)),
    scalars: range(spec.scalars).map(() => stateType(spec)),
    gate: spec.hasGate ? input(stateType(spec)) : undefined,
    sizes: sizeParams(spec.rowAxes),
    items: u32,
    length: u32,
    lastPart: u32,
    rest: u32,
  };
}

/** An item is `run` neighbours along the last axis of the rows. */
export function stageArguments(stage: Stage, run: number) {
  const { rows, along, rest, scalars, gate } = stage;
  return {
    ...mapTensors(stage, (data, i) => ({ data, strides: strideArguments(rows, i), step: along.strides[i] })),
    scalars,
    gate,
    ...itemArguments([...rows.slice(0, -1), { size: Math.ceil(lastRowAxis(stage).size / run) }]),
    length: along.size,
    lastPart: rows[0].size - 1,
    rest,
  };
}
