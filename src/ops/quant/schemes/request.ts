// Checks the options that say how to quantize, and the scales that come with codes.

import { checkBoolean, checkChoice, checkOptions } from "../../../core/check.js";
import { type DType, precisionOf, REAL_DTYPES } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { type Shape, showShape } from "../../../core/shapes.js";
import { checkTyped } from "../../../engines/checks.js";
import type { Planned } from "../../../runtime/operator/index.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { View } from "../../../runtime/plan/view.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { TensorSpec } from "../../../runtime/tensor-spec.js";
import { type Blocks, checkBlocks, checkPerBlock, type Granularity } from "./blocks.js";
import { CODECS, codesPerElement, FORMATS, type QuantizationFormat } from "./codecs.js";
import { planFit, planGlobalScale, type Quantization, type Range } from "./plans.js";

/** The least and the largest value of each block. */
export interface ObservedRange {
  readonly min: Tensor;
  readonly max: Tensor;
}

export interface ScaleTensors {
  /** One for each block. A float, but e4m3 for nvfp4, and for mxfp4 a u8 that holds an exponent plus 127. */
  readonly scale: Tensor;
  /** The code of zero in each block: i8 for int8, and u8 for int4. Default: 0 and 8. */
  readonly zeroPoint?: Tensor;
  /** For nvfp4: one float that multiplies every scale. */
  readonly globalScale?: Tensor;
}

/** Parameters that are not given are fitted to `range`, or else to the values. */
export interface QuantizationOptions extends Partial<ScaleTensors>, Granularity {
  readonly format: QuantizationFormat;
  /** `false` fits a zero point too, for int8 and int4. Default `true`. */
  readonly symmetric?: boolean;
  readonly range?: ObservedRange;
}

export const PARAMETER_NAMES = ["scale", "zeroPoint", "globalScale"] as const;
export const QUANTIZATION_KEYS = ["format", "axis", "block", "symmetric", "range", ...PARAMETER_NAMES] as const;
export type ParameterName = (typeof PARAMETER_NAMES)[number];
type Given = Planned<Partial<ScaleTensors>>;
type ParameterSpec = TensorSpec & { dtype: DType };

/** The shape of the tensor of codes. */
export function checkCodesShape(format: QuantizationFormat, { shape, sizes }: Blocks): Shape {
  if (codesPerElement(format) === 1) return shape;
  const length = shape.at(-1) ?? 1;
  const size = sizes.at(-1) ?? 1;
  if (length % 2 === 0 && (size === 1 || size % 2 === 0)) return shape.with(-1, length / 2);
  return fail(
    "INVALID_SHAPE",
    `${format} has two codes in a byte, so the last axis and the blocks along it must be even, got ${showShape(shape)} in blocks of ${size}`,
  );
}

/** What each parameter must be. Floats are made in `precision`, and may be given in any dtype. */
function specsOf(format: QuantizationFormat, { counts }: Blocks, hasZeroPoint: boolean, precision: DType) {
  const { scaleDType = precision, dtype, zero } = CODECS[format];
  if (hasZeroPoint && zero === undefined) fail("INVALID_ARGUMENT", `${format} has no zero point; int8 and int4 do`);
  const specs = new Map<ParameterName, ParameterSpec>([["scale", { shape: counts, dtype: scaleDType }]]);
  if (hasZeroPoint) specs.set("zeroPoint", { shape: counts, dtype });
  if (format === "nvfp4") specs.set("globalScale", { shape: counts.map(() => 1), dtype: precision });
  return specs;
}

function checkGiven(prefix: string, name: ParameterName, given: Given, { shape, dtype }: ParameterSpec): View {
  const dtypes = dtype === "f32" || dtype === "f64" ? REAL_DTYPES : [dtype];
  return checkTyped(prefix + name, checkPerBlock(prefix + name, given[name], shape), dtypes);
}

function checkGlobalScale(format: QuantizationFormat, { globalScale }: Given): void {
  if (globalScale !== undefined && format !== "nvfp4")
    fail("INVALID_ARGUMENT", `${format} has no global scale; only nvfp4 does`);
}

export function checkRange(value: Planned<ObservedRange>, { counts }: Blocks): Range {
  checkOptions("range", value, ["min", "max"]);
  const [min, max] = (["min", "max"] as const).map((end) =>
    checkTyped(`range.${end}`, checkPerBlock(`range.${end}`, value[end], counts), REAL_DTYPES),
  );
  return { min, max };
}

/** How a tensor is to be quantized. */
export interface Request extends Omit<Quantization, "parameters"> {
  /** Each parameter as it was given, or else the shape and dtype of the one to fit. */
  readonly parameters: ReadonlyMap<ParameterName, View | TensorSpec>;
  /** The range to fit to, in place of the values. */
  readonly observed?: Range;
}

export function checkRequest(x: View, options: Planned<QuantizationOptions & { saturate?: boolean }>): Request {
  const format = checkChoice("format", options.format, FORMATS);
  const blocks = checkBlocks(x.shape, options, CODECS[format].defaultBlock);
  const hasZeroPoint = !checkBoolean("symmetric", options.symmetric ?? options.zeroPoint === undefined);
  const saturates = checkBoolean("saturate", options.saturate ?? true);
  if (!saturates && !format.startsWith("e"))
    fail("INVALID_ARGUMENT", `${format} has no code to overflow to, so saturate cannot be false`);
  checkGlobalScale(format, options);
  const specs = specsOf(format, blocks, hasZeroPoint, precisionOf(x.dtype));
  const isFitted = options.scale === undefined;
  if (options.zeroPoint !== undefined && (isFitted || !hasZeroPoint))
    fail("INVALID_ARGUMENT", "zeroPoint needs a scale, and cannot go with symmetric: true");
  if (!isFitted && options.range !== undefined) fail("INVALID_ARGUMENT", "give scale or range, not both");
  const observed = options.range === undefined ? undefined : checkRange(options.range, blocks);
  const parameters = new Map<ParameterName, View | TensorSpec>();
  for (const [name, spec] of specs)
    parameters.set(name, isFitted && options[name] === undefined ? spec : checkGiven("", name, options, spec));
  return { scheme: { format, hasZeroPoint, saturates }, blocks, parameters, observed };
}

const isMissing = ({ parameters }: Request, name: ParameterName): boolean =>
  parameters.has(name) && !(parameters.get(name) instanceof View);

/** Whether the scales are fitted to the values themselves, block by block. */
export const isDynamic = (request: Request): boolean => isMissing(request, "scale") && !request.observed;

/** `allocate` makes each parameter that was not given. */
export function quantizationFor(
  { scheme, blocks, parameters }: Request,
  allocate: (spec: TensorSpec, name: ParameterName) => View,
): Quantization {
  const views = [...parameters].map(([name, it]) => (it instanceof View ? it : allocate(it, name)));
  return { scheme, blocks, parameters: views };
}

/** Fills the parameters that were not given. */
export function planMissing(planner: Planner, request: Request, quantization: Quantization, x: View): void {
  if (isMissing(request, "globalScale")) planGlobalScale(planner, x, quantization.parameters[1]);
  if (isMissing(request, "scale")) planFit(planner, quantization, x, request.observed);
}

/** The parameters that come with the codes of a tensor of `shape`. `prefix` goes before their names in errors. */
export function checkStored(
  prefix: string,
  format: QuantizationFormat,
  shape: Shape,
  value: Given & Granularity,
): Quantization {
  const blocks = checkBlocks(shape, value, CODECS[format].defaultBlock);
  const hasZeroPoint = value.zeroPoint !== undefined;
  checkCodesShape(format, blocks);
  checkGlobalScale(format, value);
  const specs = specsOf(format, blocks, hasZeroPoint, "f32");
  const parameters = [...specs].map(([key, spec]) => checkGiven(prefix, key, value, spec));
  return { scheme: { format, hasZeroPoint, saturates: true }, blocks, parameters };
}
