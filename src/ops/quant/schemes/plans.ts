// The quantizers' launches: a reduction finds each block's range, and a map converts its elements.
import type { Real } from "../../../core/arithmetic.js";
import { chunked } from "../../../core/collections.js";
import { isFloat, precisionOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { COPY, type MapFormula, planMap } from "../../../engines/map/index.js";
import { between, checkRange } from "../../../engines/range-check.js";
import { planReduce, type ReduceFormula, sumsFormula } from "../../../engines/reduce/index.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { TensorSpec } from "../../../runtime/tensor-spec.js";
import { type Blocks, checkBlocks, regionsOf } from "./blocks.js";
import { CODECS, codesPerElement, splitByte } from "./codecs.js";
import { fit, globalScaleFor, Quantizer, type Scheme } from "./formulas.js";
import { planRowwise } from "./rowwise.js";

/** A tensor's quantization, with a value in each parameter for each block or one for all. */
export interface Quantization {
  readonly scheme: Scheme;
  readonly blocks: Blocks;
  readonly parameters: readonly View[];
}

export interface Range {
  readonly min: View;
  readonly max: View;
}

type Finish = ReduceFormula["finish"];

const rangeOf = <V extends Real<V>>(value: V): readonly V[] =>
  [-Infinity, Infinity].map((end) => value.eq(value).select(value, value.constant(end)));

/** Reduces each block to its least and largest value, which are both infinite if it holds a NaN. */
export function planRanges(
  planner: Planner,
  formula: Pick<ReduceFormula, "name" | "variant" | "finish">,
  blocks: Blocks,
  tensors: { x: View; outputs: readonly View[]; extras?: readonly View[]; scalars?: readonly number[] },
): void {
  const merge: ReduceFormula["merge"] = (a, b) => [a[0].atMost(b[0]), a[1].atLeast(b[1])];
  const start: ReduceFormula["start"] = (elements) =>
    elements.map(([value]) => rangeOf(value)).reduce((a, b) => merge(a, b));
  const { x, outputs, extras = [], scalars } = tensors;
  for (const region of regionsOf(blocks)) {
    planReduce(
      planner,
      { ...formula, identity: [Infinity, -Infinity], start, merge },
      { inputs: [region.elements(x)], outputs: outputs.map(region.blocks), extras: extras.map(region.blocks), scalars },
    );
  }
}

/** Fills the parameters, from the values of `x` or from a range that was observed. */
export function planFit(planner: Planner, quantization: Quantization, x: View, seen?: Range): void {
  const { scheme, blocks, parameters } = quantization;
  const [outputs, extras] = scheme.format === "nvfp4" ? [[parameters[0]], [parameters[1]]] : [parameters, []];
  const finish: Finish = ([min, max], [globalScale]) => fit(scheme, min, max, globalScale);
  const formula = { name: `fit_${scheme.format}`, variant: scheme, finish };
  if (seen) {
    const apply: MapFormula["apply"] = ([min, max, globalScale]) => fit(scheme, min, max, globalScale);
    planMap(planner, { ...formula, apply }, outputs, [seen.min, seen.max, ...extras]);
  } else if (!planRowwise(planner, quantization, x)) planRanges(planner, formula, blocks, { x, outputs, extras });
}

export function planGlobalScale(planner: Planner, x: View, output: View): void {
  const finish: Finish = ([min, max]) => [globalScaleFor(min, max)];
  planRanges(planner, { name: "globalScale", finish }, checkBlocks(x.shape, {}), { x, outputs: [output] });
}

const COUNT_NANS: ReduceFormula = {
  ...sumsFormula("countNans", 1, ([value]) => [value.eq(value).select(value.constant(0), value.constant(1))]),
  finish: ([count]) => [count.atMost(2 ** 30)],
};

/** Refuses a NaN in `x` where neither a code nor a fitted scale could represent it. */
export function refuseNans(planner: Planner, { format }: Scheme, x: View): void {
  if (isFloat(CODECS[format].dtype) || x.count === 0) return;
  const shape = x.shape.map(() => 1);
  const count = planner.scratch({ shape, dtype: precisionOf(x.dtype) });
  planReduce(planner, COUNT_NANS, { inputs: [x], outputs: [count] });
  const integer = planner.scratch({ shape, dtype: "i32" });
  planMap(planner, COPY, integer, [count]);
  const expected = `a number, since ${format} has no code for NaN and the scale is not fitted; counting the NaNs`;
  checkRange(planner, { ...between("x", integer, 0, 0, "no NaN"), expected });
}

/** Applies `convert` to the inputs' elements, with the quantizer of their block. */
export function planEach(
  planner: Planner,
  name: string,
  { scheme, blocks, parameters }: Quantization,
  [output, ...inputs]: readonly View[],
  convert: <V extends Real<V>>(quantizer: Quantizer<V>, values: readonly V[]) => V,
): void {
  const formula: MapFormula = {
    name: `${name}_${scheme.format}`,
    variant: scheme,
    storesCodes: true,
    apply: (values) => convert(new Quantizer(scheme, values.slice(inputs.length)), values),
  };
  for (const { elements, blocks: perBlock } of regionsOf(blocks))
    planMap(planner, formula, elements(output), [...inputs.map((it) => elements(it)), ...parameters.map(perBlock)]);
}

/** The elements at even places along an axis, and those at odd ones. */
function alternating(view: View, axis: number): View[] {
  const size = view.shape[axis];
  const stride = view.strides[axis];
  return range(2).map((i) =>
    view.restride(view.shape.with(axis, size / 2), view.strides.with(axis, 2 * stride), i * stride),
  );
}

/**
 * Calls `plan` for each region of 4-bit codes. If a byte's two codes belong to two blocks, it gets the parameters of
 * both.
 */
function eachPair(
  { blocks, parameters }: Quantization,
  values: View,
  codes: View,
  plan: (values: View[], codes: View, parameters: View[]) => void,
): void {
  const isShared = blocks.sizes.at(-1) !== 1;
  const axis = 2 * values.rank - (isShared ? 1 : 2);
  for (const region of regionsOf(blocks)) {
    const own = parameters.map(region.blocks);
    const both = isShared ? own : range(2).flatMap((i) => own.map((view) => alternating(view, axis)[i]));
    plan(alternating(region.elements(values), axis), region.elements(codes, 2), both);
  }
}

function pairOf<V extends Real<V>>({ scheme, parameters }: Quantization, values: readonly V[]): Quantizer<V>[] {
  const [first, second = first] = chunked(values, parameters.length).map((own) => new Quantizer(scheme, own));
  return [first, second];
}

export function planEncode(planner: Planner, quantization: Quantization, x: View, codes: View): void {
  const { scheme } = quantization;
  const formula: MapFormula = {
    name: `quantize_${scheme.format}`,
    variant: scheme,
    storesCodes: true,
    apply([low, high, ...parameters]) {
      const [first, second] = pairOf(quantization, parameters);
      return second.encode(high).fma(16, first.encode(low));
    },
  };
  if (codesPerElement(scheme.format) === 1)
    planEach(planner, "quantize", quantization, [codes, x], (quantizer, [value]) => quantizer.encode(value));
  else eachPair(quantization, x, codes, (values, bytes, own) => planMap(planner, formula, bytes, [...values, ...own]));
}

/**
 * A parameter with each value repeated `repeats` times along each axis, and converted by `formula`, to fill `spec`. The
 * copy is kept until the parameter is next written.
 */
export function planRepeated(
  planner: Planner,
  parameter: View,
  repeats: readonly number[],
  spec: TensorSpec,
  formula = COPY,
): View {
  const blocks = checkBlocks(spec.shape, { block: repeats });
  return planner.derived(parameter, `${formula.name} in blocks of ${blocks.sizes}`, spec, (into) => {
    for (const region of regionsOf(blocks))
      planMap(planner, formula, region.elements(into), [region.blocks(parameter)]);
  });
}

export function planDecode(planner: Planner, quantization: Quantization, codes: View, output: View): void {
  const { scheme } = quantization;
  const formula: MapFormula = {
    name: `dequantize_${scheme.format}`,
    variant: scheme,
    apply([byte, ...parameters]) {
      const [first, second] = pairOf(quantization, parameters);
      const [low, high] = splitByte(byte);
      return [first.decode(low), second.decode(high)];
    },
  };
  if (codesPerElement(scheme.format) === 1)
    planEach(planner, "dequantize", quantization, [output, codes], (quantizer, [code]) => quantizer.decode(code));
  else
    eachPair(quantization, output, codes, (values, bytes, own) => planMap(planner, formula, values, [bytes, ...own]));
}
