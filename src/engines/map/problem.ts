import type { Real } from "../../core/arithmetic.js";
import { lastOf } from "../../core/collections.js";
import { type DType, type Precision, sizeOf } from "../../core/dtypes.js";
import type { JointAxis } from "../../core/shapes.js";
import { elementType, type Int, i32, i64, input, output, type Type, u32 } from "../../kernel.js";
import { View } from "../../runtime/plan/view.js";
import { type Spacing, spacingOf, strideArguments, strideParams } from "../axes.js";
import { precisionOfAll } from "../views.js";

/** With neither `apply` nor `integers`, the one input is converted to the output's dtype, whatever the two are. */
export interface MapFormula {
  /** Names the kernel, and with `variant` identifies the formula in caches. */
  readonly name: string;
  readonly variant?: unknown;
  /** Its tensors may be i8, u8 or fp8 on the CPU too. What it gives an integer output is a whole number that fits. */
  readonly hasCodes?: boolean;
  /** It computes in f64 whatever its tensors are. */
  readonly needsF64?: boolean;
  /** Gives a value for each output. It computes in f32, or in f64 if any tensor is. */
  apply?<V extends Real<V>>(inputs: readonly V[]): V | readonly V[];
  /** Computes in an integer type instead. The CPU has no host kernel for it. */
  readonly integers?: { readonly type: "i32" | "i64"; apply(inputs: readonly Int[]): Int };
}

/** An input that is uniform in [0, 1). It depends on these and on the element's row-major index, and on nothing else. */
export interface Noise {
  readonly seed: number;
  /** A number, or a u32 tensor of one element. */
  readonly counter: number | View;
}

/** A number is a kernel's argument, so another one compiles nothing. */
export type MapInput = View | number | Noise;
export type InputKind = "tensor" | "scalar" | "noise";

export interface MapProblem {
  readonly formula: MapFormula;
  /** The outputs, then the tensors among the inputs. With noise, a last one numbers the elements and has no memory. */
  readonly views: readonly View[];
  readonly outputs: number;
  readonly kinds: readonly InputKind[];
  readonly scalars: readonly number[];
  readonly noise?: Noise;
  /** Ordered by the first output's strides. Vectors run along the last. */
  readonly axes: readonly JointAxis[];
}

/** What a map kernel is specialised on. */
export interface MapSpec {
  readonly formula: MapFormula;
  readonly precision: Precision;
  readonly axes: number;
  readonly outputs: number;
  readonly kinds: readonly InputKind[];
  readonly tensors: readonly { readonly dtype: DType; readonly spacing: Spacing }[];
  /** The tensors whose elements take turns in memory with those of the next, so that the two move as one. */
  readonly pairs: readonly number[];
}

export const isCopy = ({ apply, integers }: MapFormula): boolean => !apply && !integers;

export const precisionOfMap = ({ formula, views }: MapProblem): Precision =>
  formula.needsF64 ? "f64" : precisionOfAll(views);

/** Host vectors load and store f32 bit for bit, so a plain copy of 32-bit integers can pass for one of floats. */
export function asHostDTypes(problem: MapProblem): MapProblem {
  const [to, from] = problem.views;
  if (!isCopy(problem.formula) || to.dtype !== from?.dtype || sizeOf(to.dtype) !== 4) return problem;
  return { ...problem, views: [to, from].map(({ shape, strides, origin }) => new View("f32", shape, strides, origin)) };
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
  const { formula, views, outputs, kinds, axes } = problem;
  const { strides } = lastOf(axes);
  const tensors = views.map(({ dtype }, i) => ({ dtype, spacing: spacingOf(strides[i]) }));
  return {
    formula,
    precision: precisionOfMap(problem),
    axes: axes.length,
    outputs,
    kinds,
    tensors,
    pairs: pairsOf(problem),
  };
}

/** The type that the formula computes in, and that its scalars come in. */
export function workingType({ formula, precision, tensors }: MapSpec): Type {
  if (formula.integers) return formula.integers.type === "i64" ? i64 : i32;
  const fillsWideIntegers = isCopy(formula) && (tensors[0].dtype === "i32" || tensors[0].dtype === "u32");
  return fillsWideIntegers ? i64 : elementType(precision);
}

/** The formula's inputs in order, from those of each kind. */
export function interleave<T>(kinds: readonly InputKind[], byKind: Readonly<Record<InputKind, readonly T[]>>): T[] {
  const taken = { tensor: 0, scalar: 0, noise: 0 };
  return kinds.map((kind) => byKind[kind][taken[kind]++]);
}

const tensorInputs = <T>(all: readonly T[], { outputs, kinds }: MapSpec | MapProblem): T[] =>
  all.slice(outputs, outputs + kinds.filter((kind) => kind === "tensor").length);

export function mapParams(spec: MapSpec) {
  const { tensors, outputs, kinds, axes } = spec;
  return {
    outputs: tensors.slice(0, outputs).map(({ dtype }) => output(elementType(dtype))),
    inputs: tensorInputs(tensors, spec).map(({ dtype }) => input(elementType(dtype))),
    scalars: kinds.filter((kind) => kind === "scalar").map(() => workingType(spec)),
    strides: tensors.map(() => strideParams(axes)),
    length: u32,
  };
}

export function mapArguments(problem: MapProblem) {
  const { views, outputs, scalars, axes } = problem;
  return {
    outputs: views.slice(0, outputs),
    inputs: tensorInputs(views, problem),
    scalars,
    strides: views.map((_, i) => strideArguments(axes, i)),
    length: lastOf(axes).size,
  };
}
