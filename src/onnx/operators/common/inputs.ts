// Reads and checks a node's inputs and attributes. ONNX never promotes, so types that differ mean a malformed model.

import { checkAxis } from "../../../core/check.js";
import { mapValues } from "../../../core/collections.js";
import type { DType } from "../../../core/dtypes.js";
import { isFloat, isReal } from "../../../core/dtypes.js";
import { fail, show } from "../../../core/errors.js";
import { broadcastShapes, type Shape, sameShape, showShape } from "../../../core/shapes.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translation, Translations } from "../../call.js";
import { dtypeOf, type ElementType, TYPE_OF_CODE } from "../../element-types.js";
import type { HostValues, Operand } from "../../operand.js";

export const isFloatType = (type: ElementType): boolean => isFloat(dtypeOf(type));
export const isIntegerType = (type: ElementType): boolean => type !== "bool" && !isFloatType(type);

const KINDS = {
  floats: (type) => isReal(dtypeOf(type)),
  integers: isIntegerType,
  numbers: (type) => isReal(dtypeOf(type)) || isIntegerType(type),
  bool: (type) => type === "bool",
} satisfies Record<string, (type: ElementType) => boolean>;

export type Kind = keyof typeof KINDS;

export function inputOf(call: Call, index: number, kind: Kind): Operand {
  const input = call.input(index);
  if (!KINDS[kind](input.type)) fail("UNSUPPORTED", `input ${index} must hold ${kind}, got ${input.type}`);
  return input;
}

/** The inputs of a node that takes one or more. */
export function allInputs(call: Call): Operand[] {
  call.input(0);
  return call.inputs.map((_, index) => call.input(index));
}

export function commonType(a: Operand, b: Operand): ElementType {
  return a.type === b.type
    ? a.type
    : fail("INVALID_FILE", `the inputs must have one type, got ${a.type} and ${b.type}`);
}

export function commonShape(a: Shape, b: Shape): Shape {
  if (b.length === 0 || sameShape(a, b)) return a;
  return broadcastShapes(a, b) ?? fail("INVALID_SHAPE", `${showShape(a)} and ${showShape(b)} do not broadcast`);
}

/** An input of integers, on the host. */
export function integersOf(call: Call, index: number): number[] {
  inputOf(call, index, "integers");
  return call.numbers(index);
}

export function integerOf(call: Call, index: number): number {
  inputOf(call, index, "integers");
  return call.number(index);
}

export const optionalInteger = (call: Call, index: number): number | undefined =>
  call.inputs[index] && integerOf(call, index);

export function checkOneElement(name: string, operand: Operand): Operand {
  return operand.count === 1 ? operand : fail("INVALID_SHAPE", `${name} must have one element, got ${operand.count}`);
}

/** The elements, from the device if the host does not know them. Only a translation's `run` can wait for that. */
export const readValues = async (operand: Operand): Promise<HostValues> =>
  operand.values ?? (await operand.tensor.read<DType>());

export const readNumber = async (name: string, operand: Operand): Promise<number> =>
  Number((await readValues(checkOneElement(name, operand)))[0]);

/** A list that old opsets give as an attribute, and new ones as an input. */
export function optionalList(call: Call, attribute: string, index: number): readonly number[] | undefined {
  return call.inputs[index] ? integersOf(call, index) : call.has(attribute) ? call.ints(attribute) : undefined;
}

export function requiredList(call: Call, attribute: string, index: number): readonly number[] {
  return optionalList(call, attribute, index) ?? fail("INVALID_FILE", `${attribute} is missing`);
}

/** Distinct axes, counted from the front. */
export function checkAxes(axes: readonly number[], rank: number): number[] {
  const checked = axes.map((axis) => checkAxis("an axis", axis, rank));
  if (checked.some((axis, i) => checked.indexOf(axis) < i))
    fail("INVALID_ARGUMENT", `an axis is named twice in ${show(axes)}`);
  return checked;
}

/** The type that an attribute names by its number in `TensorProto.DataType`. */
export function typeAttribute(node: Attributes, name: string, fallback?: ElementType): ElementType {
  if (fallback && !node.has(name)) return fallback;
  const code = node.int(name);
  return TYPE_OF_CODE[code] ?? fail("UNSUPPORTED", `${name} is the data type ${code}, which is not supported`);
}

/** Refuses the features that these attributes turn on. */
export function refuseFlags(node: Attributes, ...names: string[]): void {
  for (const name of names) if (node.flag(name)) fail("UNSUPPORTED", `${name} is not supported`);
}

/** For operators that never look at an element, and so take every type. */
export const forAnyType = (table: Translations): Translations =>
  mapValues(table, (translation): Translation => ({ ...translation, takesWidened: true }));
