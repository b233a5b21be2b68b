// One description for every call that works element by element on floats, so that rules need not know each operator.
import { isReal, sizeOf } from "../../core/dtypes.js";
import { BINARY, COMPARISONS, SIMPLE_POWERS, UNARY } from "../../engines/formula/functions.js";
import { type Formula, isFormula, programOf, type Step } from "../../engines/formula/program.js";
import { roundedWithin } from "../../ops/numeric.js";
import { type Node, Unknown, Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { isNumber, optionsOf, resultOf } from "./values.js";

export type Operand = Value | number | Unknown;

/** A function of operands and of other terms. A truth value is the number 0 or 1. */
export interface Term {
  /** As in a formula, or `"copy"`, or the text of a whole formula. */
  readonly name: string;
  readonly operands: readonly (Operand | Term)[];
}

export const ELEMENTWISE = [
  "add",
  "sub",
  "mul",
  "div",
  "binary",
  "unary",
  "activate",
  "swiglu",
  "clamp",
  "select",
  "compare",
  "copy",
  "map",
];

export const isTerm = (operand: Operand | Term): operand is Term =>
  typeof operand === "object" && "operands" in operand;

const term = (name: string, ...operands: unknown[]): Term => ({ name, operands: operands as Operand[] });

function binaryTerm(name: string, a: unknown, b: unknown): Term | undefined {
  // Products are far quicker than the general power.
  if (name === "pow" && b === 3) return term("mul", term("square", a), a);
  const simple = name === "pow" && SIMPLE_POWERS.get(b as number);
  if (simple) return term(simple, a);
  return name in BINARY ? term(name, a, b) : undefined;
}

/** A formula of one step is that step, unless an input that it ignores has a say in the result's type. */
function formulaTerm(formula: string, operands: readonly unknown[]): Term | undefined {
  if (!isFormula(formula)) return term(formula, ...operands);
  const { inputs, steps, results, isList } = programOf(formula as Formula);
  if (isList) return undefined;
  const last: Step = steps[results[0]];
  const isSingle =
    "operands" in last && last.operands.every((it) => it < inputs) && new Set(last.operands).size === inputs;
  return isSingle ? term(last.name, ...last.operands.map((it) => operands[it])) : term(formula, ...operands);
}

function floatTerm(node: Node): Term | undefined {
  const { name } = node.operation;
  const [a, b, c] = node.args;
  if (name === "copy") return isWidening(a as Value, resultOf(node)) ? term("copy", a) : undefined;
  // Wide integers alone may be computed in f64, and beside a float they would not be.
  const dtypes = node.inputs.map(({ dtype }) => dtype);
  if (!dtypes.some(isReal) && dtypes.some((dtype) => sizeOf(dtype) > 1)) return undefined;
  if (name in BINARY) return term(name, a, b);
  if (name === "binary") return binaryTerm(c as string, a, b);
  if (name === "unary") return (b as string) in UNARY ? term(b as string, a) : undefined;
  if (name === "activate") return formulaTerm(b as string, [a]);
  if (name === "map") return formulaTerm(b as string, a as unknown[]);
  if (name === "swiglu") return term("mul", term("silu", a), b);
  if (name === "select") return term("select", a, b, c);
  if (name !== "clamp") return undefined;
  const { min, max } = optionsOf(node);
  if (min === 0 && (max === undefined || max === 6)) return term(max === 6 ? "relu6" : "relu", a);
  const low = min === undefined ? a : term("maximum", a, min);
  return max === undefined ? (low as Term) : term("minimum", low, max);
}

/** Whether a conversion does just what a formula does as it loads an operand. */
function isWidening(from: Value, to: Value): boolean {
  if (isReal(from.dtype)) return sizeOf(from.dtype) < sizeOf(to.dtype);
  return ["bool", "u8", "i8"].includes(from.dtype) || (from.dtype === "i32" && sizeOf(to.dtype) >= 4);
}

function truthTerm(node: Node): Term | undefined {
  const { name } = node.operation;
  const [a, b, c] = node.args;
  // A comparison of narrow floats depends on their rounding, which a formula leaves out.
  if (node.inputs.every(({ dtype }) => dtype === "f32")) {
    if (name === "compare" && (c as string) in COMPARISONS)
      return term(c as string, a, isNumber(b) ? roundedWithin("f32", b) : b);
    if (name === "unary" && b === "isNaN") return term("ne", a, a);
  }
  if (node.inputs.some(({ dtype }) => dtype !== "bool")) return undefined;
  if (name === "unary" && b === "logicalNot") return term("eq", a, 0);
  const logic = name === "binary" && b instanceof Value && { logicalAnd: "mul", logicalOr: "maximum" }[c as string];
  return logic ? term(logic, a, b) : undefined;
}

/** What a node computes, if a formula can do the same. */
export function termOf(node: Node | undefined): Term | undefined {
  if (!node || !ELEMENTWISE.includes(node.operation.name)) return undefined;
  const { dtype } = resultOf(node);
  const found = isReal(dtype) ? floatTerm(node) : dtype === "bool" ? truthTerm(node) : undefined;
  const isOperand = (it: unknown): boolean => it instanceof Value || it instanceof Unknown || isNumber(it);
  return found && leavesOfTerm(found).every(isOperand) ? found : undefined;
}

export function leavesOfTerm({ operands }: Term): Operand[] {
  return operands.flatMap((operand) => (isTerm(operand) ? leavesOfTerm(operand) : [operand]));
}

/** The operands of a value that one function of that name makes from operands of its own dtype, a condition aside. */
export function operandsOf(graph: Rewriter, value: unknown, name: string): readonly Operand[] | undefined {
  const found = termOf(graph.producer(value));
  if (found?.name !== name || found.operands.some(isTerm)) return undefined;
  const operands = found.operands as Operand[];
  const hasOtherDType = (it: Operand): boolean => it instanceof Value && it.dtype !== (value as Value).dtype;
  return operands.slice(name === "select" ? 1 : 0).some(hasOtherDType) ? undefined : operands;
}

/** The first thing that `fit` makes of the two operands of a sum or product, taken in either order. */
export function eitherWay<T>(
  operands: readonly Operand[] | undefined,
  fit: (a: Operand, b: Operand) => T | undefined,
): T | undefined {
  return operands && (fit(operands[0], operands[1]) ?? fit(operands[1], operands[0]));
}

/** A value as another times a known number. */
export function asScaled(graph: Rewriter, value: unknown): { x: Value; factor: number } | undefined {
  const scaled = (x: Operand, factor: Operand): { x: Value; factor: number } | undefined =>
    x instanceof Value && isNumber(factor) && isNormal(factor) ? { x, factor } : undefined;
  const [dividend, divisor] = operandsOf(graph, value, "div") ?? [];
  return isNumber(divisor) ? scaled(dividend, 1 / divisor) : eitherWay(operandsOf(graph, value, "mul"), scaled);
}

/** A factor this tame can move to another place in a product without overflow that the trace would not have had. */
const isNormal = (factor: number): boolean => Math.abs(Math.log2(Math.abs(factor))) < 32;
