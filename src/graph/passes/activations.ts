// Recognises GELU, SiLU and hardswish, however they are spelt. Each is x times a gate, so an expression is brought to the
// form plain(x) + gated(x) · gate(argument(x)), with three polynomials, and compared by its coefficients.
import { type DType, isReal } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import type { ActivationName } from "../../engines/formula/activations.js";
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

function formOf(graph: Rewriter, operand: Operand | Term, x: Value, depth: number): Form | undefined {
  if (operand === x) return { plain: [0, 1] };
  if (isNumber(operand)) return { plain: [operand] };
  const term = isTerm(operand)
    ? operand
    : operand instanceof Value && sameType(operand, x) && termOf(graph.producer(operand));
  if (!term || depth > MAX_DEPTH || !["add", "mul", "div", "square", ...GATES].includes(term.name)) return undefined;
  const { name, operands } = term;
  const a = formOf(graph, operands[0], x, depth + 1);
  if (!a) return undefined;
  if (GATES.includes(name)) return a.gate ? undefined : { plain: [], gate: { name, argument: a.plain, gated: [1] } };
  if (name === "div") return isNumber(operands[1]) ? multiplyForms(a, { plain: [1 / operands[1]] }) : undefined;
  const b = name === "square" ? a : formOf(graph, operands[1], x, depth + 1);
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
