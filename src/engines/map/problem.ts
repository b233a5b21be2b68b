import type { Real } from "../../core/arithmetic.js";
import { lastOf } from "../../core/collections.js";
import { type DType, isFloat, sizeOf } from "../../core/dtypes.js";
import { ceilDiv } from "../../core/integers.js";
import type { JointAxis } from "../../core/shapes.js";
import { elementType, input, output, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { itemArguments, type Spacing, sizeParams, spacingOf, strideArguments, strideParams } from "../axes.js";
import { type LaneType, laneTypeOf, type WorkingDType } from "../host.js";
import { precisionOfAll } from "../views.js";
import type { IntegerFormula } from "./integers.js";
import { type Noise, noiseArguments, noiseParams } from "./noise.js";

/** With neither `apply` nor `integers`, the one input is converted to the output's dtype, whatever the two are. */
export interface MapFormula {
  /** Names the kernel, and with `variant` identifies the formula in caches. */
  readonly name: string;
  readonly variant?: unknown;
  /** What it gives an i8 or u8 output is a whole number that fits, which the CPU stores faster. */
  readonly storesCodes?: boolean;
  /** It computes in f64 whatever its tensors are. */
  readonly needsF64?: boolean;
  /** Gives a value for each output. It computes in f32, or in f64 if any tensor is. */
  apply?<V extends Real<V>>(inputs: readonly V[]): V | readonly V[];
  /** Computes in an integer type instead. Its inputs must be integers or bool. */
  readonly integers?: { readonly type: "i32" | "i64"; readonly apply: IntegerFormula };
}

/** A number is passed as a kernel argument, so changing it compiles no new kernel. */
export type MapInput = View | number | bigint | Noise;
export type InputKind = "tensor" | "scalar" | "noise";

export interface MapProblem {
  readonly formula: MapFormula;
  /** The outputs, then the tensors among the inputs. With noise, a last one numbers the elements and has no memory. */
  readonly views: readonly View[];
  readonly outputs: number;
  readonly kinds: readonly InputKind[];
  readonly scalars: readonly (number | bigint)[];
  readonly noise?: Noise;
  /** Ordered by the first output's strides. Vectors run along the last. */
  readonly axes: readonly JointAxis[];
}

/** What a map kernel is specialised on. */
export interface MapSpec {
  readonly formula: MapFormula;
  /** What the formula computes in, and what its scalars come in. */
  readonly working: WorkingDType;
  readonly axes: number;
  readonly outputs: number;
  readonly kinds: readonly InputKind[];
  readonly tensors: readonly { readonly dtype: DType; readonly spacing: Spacing }[];
  /** The tensors that are interleaved in memory with the next tensor, so that one access serves both. */
  readonly pairs: readonly number[];
  readonly noise?: { readonly counterIsTensor: boolean };
}

export const isCopy = ({ apply, integers }: MapFormula): boolean => !apply && !integers;

function workingDTypeOf({ formula, views }: MapProblem): WorkingDType {
  if (formula.integers) return formula.integers.type;
  const [{ dtype }] = views;
  if (isCopy(formula) && views.length === 1 && !isFloat(dtype) && sizeOf(dtype) >= 4) return "i64";
  return formula.needsF64 ? "f64" : precisionOfAll(views);
}

/** What the vectors of a host kernel hold. A copy goes by way of floats only where that changes no result. */
export function laneTypeOfMap(problem: MapProblem): LaneType {
  const [to, from] = problem.views.map(({ dtype }) => dtype);
  if (isCopy(problem.formula) && from) {
    const precision = Math.max(sizeOf(to), sizeOf(from)) === 8 ? "f64" : "f32";
    if (to === from && to !== "bool") return { precision, kind: "bits" };
    if (from === "i64" || !(isFloat(from) || isFloat(to))) return { precision, kind: "integers" };
  }
  return laneTypeOf(workingDTypeOf(problem));
}

function pairsOf({ views, outputs, axes }: MapProblem): number[] {
  const startsPair = (i: number): boolean => {
    const [first, second] = views.slice(i);
    return (
      i + 1 !== outputs &&
      lastOf(axes).strides[i] === 2 &&
      first.dtype === second?.dtype &&
      first.origin.slot === second.origin.slot &&
      first.origin.byteOffset + sizeOf(first.dtype) === second.origin.byteOffset &&
      axes.every(({ strides }) => strides[i] === strides[i + 1])
    );
  };
  return views.flatMap((_, i) => (startsPair(i) && !(i > 0 && startsPair(i - 1)) ? [i] : []));
}

export function specOf(problem: MapProblem): MapSpec {
  const { formula, views, outputs, kinds, axes, noise } = problem;
  const { strides } = lastOf(axes);
  const tensors = views.map(({ dtype }, i) => ({ dtype, spacing: spacingOf(strides[i]) }));
  return {
    formula,
    working: workingDTypeOf(problem),
    axes: axes.length,
    outputs,
    kinds,
    tensors,
    pairs: pairsOf(problem),
    noise: noise && { counterIsTensor: typeof noise.counter === "object" },
  };
}

/** Merges the lists of each kind of input into the order that the formula takes. */
export function interleave<T>(kinds: readonly InputKind[], byKind: Readonly<Record<InputKind, readonly T[]>>): T[] {
  const taken = { tensor: 0, scalar: 0, noise: 0 };
  return kinds.map((kind) => byKind[kind][taken[kind]++]);
}

const tensorInputs = <T>(all: readonly T[], { outputs, kinds }: MapSpec | MapProblem): T[] =>
  all.slice(outputs, outputs + kinds.filter((kind) => kind === "tensor").length);

export function mapParams(spec: MapSpec) {
  const { tensors, outputs, kinds, axes, noise } = spec;
  return {
    outputs: tensors.slice(0, outputs).map(({ dtype }) => output(elementType(dtype))),
    inputs: tensorInputs(tensors, spec).map(({ dtype }) => input(elementType(dtype))),
    scalars: kinds.filter((kind) => kind === "scalar").map(() => elementType(spec.working)),
    strides: tensors.map(() => strideParams(axes)),
    length: u32,
    noise: noise && noiseParams(noise.counterIsTensor),
    sizes: sizeParams(axes),
    items: u32,
  };
}

/** One item of work reaches `extentOf(axis)` elements along each axis. */
export function mapArguments(problem: MapProblem, extentOf: (axis: number) => number) {
  const { views, outputs, scalars, axes, noise } = problem;
  return {
    outputs: views.slice(0, outputs),
    inputs: tensorInputs(views, problem),
    // A parameter of any type takes a bigint, though only the 64-bit integers are typed so.
    scalars: scalars as readonly number[],
    strides: views.map((_, i) => strideArguments(axes, i)),
    length: lastOf(axes).size,
    noise: noise && noiseArguments(noise, lastOf(views)),
    ...itemArguments(axes.map(({ size }, axis) => ({ size: ceilDiv(size, extentOf(axis)) }))),
  };
}
