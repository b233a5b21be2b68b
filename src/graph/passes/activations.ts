// Recognises GELU, SiLU and hardswish, however they are spelt. Each is x times a gate, so an expression is brought to the
// form plain(x) + gated(x) · gate(argument(x)), with three polynomials, and compared by its coefficients.
import { type DType, isReal } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import type { ActivationName } from "../../engines/formula/activations.js";
import { isFormula, programOf } from "../../engines/formula/program.js";
import { activate } from "../../ops/elementwise/activate.js";
import { Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { isTerm, type Operand, type Term, termOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import { callOf, isNumber, resultOf, sameType } from "./values.js";

/** Coefficients, from the constant up. */
type Polynomial = readonly number[];

interface Form {
  readonly plain: Polynomial;
  readonly gate?: { readonly name: string; readonly argument: Polynomial; readonly gated: Polynomial };
}

const TANH_SCALE = Math.sqrt(2 / Math.PI);
const CUBIC = [0, TANH_SCALE, 0, 0.044715 * TANH_SCALE];

const KNOWN: readonly [ActivationName, Required<Form>][] = [
  ["gelu", { plain: [0, 0.5], gate: { name: "erf", argument: [0, Math.SQRT1_2], gated: [0, 0.5] } }],
  ["gelu-tanh", { plain: [0, 0.5], gate: { name: "tanh", argument: CUBIC, gated: [0, 0.5] } }],
  ["silu", { plain: [], gate: { name: "sigmoid", argument: [0, 1], gated: [0, 1] } }],
  ["hardswish", { plain: [], gate: { name: "relu6", argument: [3, 1], gated: [0, 1 / 6] } }],
];
const GATES = KNOWN.map(([, { gate }]) => gate.name);

/** The longest spelling, GELU's tanh form with its products written out, is this many calls deep. */
const MAX_DEPTH = 9;
const MAX_DEGREE = 3;

/** A constant may be off by its own rounding, and by that of a factor, and no more. */
const TOLERANCES: Partial<Record<DType, number>> = { f64: 2 ** -48, f32: 2 ** -22, f16: 2 ** -10, bf16: 2 ** -7 };

const sum = (a: Polynomial, b: Polynomial): Polynomial =>
  range(Math.max(a.length, b.length)).map((i) => (a[i] ?? 0) + (b[i] ?? 0));

const times = (a: Polynomial, b: Polynomial): Polynomial =>
  a.reduce<Polynomial>((total, factor, i) => sum(total, [...new Array(i).fill(0), ...b.map((it) => it * factor)]), []);

function addForms(a: Form, b: Form): Form | undefined {
  return a.gate && b.gate ? undefined : { plain: sum(a.plain, b.plain), gate: a.gate ?? b.gate };
}

function multiplyForms(a: Form, b: Form): Form | undefined {
  if (b.gate) return a.gate ? undefined : multiplyForms(b, a);
  const plain = times(a.plain, b.plain);
  return plain.length > MAX_DEGREE + 1
    ? undefined
    : { plain, gate: a.gate && { ...a.gate, gated: times(a.gate.gated, b.plain) } };
}

/** A formula as a tree of its steps. */
function unfolded(term: Term): Operand | Term {
  if (!isFormula(term.name)) return term;
  const { steps, results } = programOf(term.name);
  const parts: (Operand | Term)[] = [];
  for (const step of steps) {
    if ("operands" in step) parts.push({ name: step.name, operands: step.operands.map((it) => parts[it]) });
    else parts.push(step.kind === "input" ? term.operands[step.index] : step.value);
  }
  return parts[results[0]];
}

/** The y of min(max(y, 0), 1), which is how a hard sigmoid ends. */
function underUnitClamp({ name, operands: [low, max] }: Term): Operand | Term | undefined {
  const fits = name === "minimum" && max === 1 && isTerm(low) && low.name === "maximum" && low.operands[1] === 0;
  return fits ? low.operands[0] : undefined;
}

const gateOf = (name: string, argument: Form | undefined, factor = 1): Form | undefined =>
  argument && !argument.gate
    ? { plain: [], gate: { name, argument: times(argument.plain, [factor]), gated: [1 / factor] } }
    : undefined;

function formOf(graph: Rewriter, operand: Operand | Term, x: Value, depth: number): Form | undefined {
  if (operand === x) return { plain: [0, 1] };
  if (isNumber(operand)) return { plain: [operand] };
  if (depth > MAX_DEPTH) return undefined;
  if (!isTerm(operand)) {
    const term = operand instanceof Value && sameType(operand, x) && termOf(graph.producer(operand));
    return term ? formOf(graph, unfolded(term), x, isFormula(term.name) ? depth + 1 : depth) : undefined;
  }
  const inner = (it: Operand | Term): Form | undefined => formOf(graph, it, x, depth + 1);
  const { name, operands } = operand;
  const clamped = underUnitClamp(operand);
  if (clamped !== undefined) return gateOf("relu6", inner(clamped), 6);
  if (GATES.includes(name)) return gateOf(name, inner(operands[0]));
  const a = ["add", "mul", "div", "square"].includes(name) ? inner(operands[0]) : undefined;
  if (!a) return undefined;
  if (name === "div") return isNumber(operands[1]) ? multiplyForms(a, { plain: [1 / operands[1]] }) : undefined;
  const b = name === "square" ? a : inner(operands[1]);
  return b && (name === "add" ? addForms : multiplyForms)(a, b);
}

function nameOf({ plain, gate }: Form, tolerance: number): ActivationName | undefined {
  const agree = (got: Polynomial, wanted: Polynomial): boolean =>
    sum(got, times(wanted, [-1])).every((error, i) => Math.abs(error) <= tolerance * Math.abs(wanted[i] ?? 0));
  const fits = (known: Required<Form>): boolean =>
    gate?.name === known.gate.name &&
    agree(plain, known.plain) &&
    agree(gate.argument, known.gate.argument) &&
    agree(gate.gated, known.gate.gated);
  return KNOWN.find(([, known]) => fits(known))?.[0];
}

const GATED: Rule = {
  name: "x times a gate",
  on: ["mul", "div"],
  apply(node, graph) {
    const result = resultOf(node);
    if (!isReal(result.dtype)) return undefined;
    // x is a factor of the result, and so lies at most three products away.
    const factorsOf = (value: Value): readonly Value[] => callOf(graph, value, "mul", "div")?.inputs ?? [];
    const near = factorsOf(result).flatMap((it) => [
      it,
      ...factorsOf(it).flatMap((inner) => [inner, ...factorsOf(inner)]),
    ]);
    for (const x of new Set(near)) {
      const form = formOf(graph, result, x, 0);
      const name = form && nameOf(form, TOLERANCES[result.dtype] as number);
      if (name) return graph.add(activate, [x, name, {}], result);
    }
    return undefined;
  },
};

export const ACTIVATIONS = rewriting("activations", [GATED]);
