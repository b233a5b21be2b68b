// A user's formula once it has been traced: a list of steps, known everywhere by its text.
import { memoize } from "../../core/collections.js";
import { ACTIVATION_NAMES, type ActivationName } from "./activations.js";
import { BINARY, type BinaryName, COMPARISONS, type Comparison, UNARY, type UnaryName } from "./functions.js";

/** An operand is the number of an earlier step. */
export type Step =
  | { readonly kind: "input"; readonly index: number }
  | { readonly kind: "constant"; readonly value: number }
  | { readonly kind: "unary"; readonly name: UnaryName; readonly operands: readonly number[] }
  | { readonly kind: "activation"; readonly name: ActivationName; readonly operands: readonly number[] }
  | { readonly kind: "binary"; readonly name: BinaryName; readonly operands: readonly number[] }
  | { readonly kind: "comparison"; readonly name: Comparison; readonly operands: readonly number[] }
  | { readonly kind: "logic"; readonly name: "and" | "or" | "not"; readonly operands: readonly number[] }
  | { readonly kind: "select"; readonly name: "select"; readonly operands: readonly number[] };

export interface Program {
  readonly inputs: number;
  readonly steps: readonly Step[];
  readonly results: readonly number[];
  /** Whether the results were returned as an array. */
  readonly isList: boolean;
}

/** Each input and result takes registers and kernel parameters. */
export const MAX_ARITY = 16;

declare const traced: unique symbol;

// A formula is the text of its steps, so it can be a cache key just as the name of an activation is.
/** An elementwise formula, from `formula`. Its content is opaque. */
export type Formula<IsList extends boolean = false> = string & { readonly [traced]: IsList };

export function textOf(step: Step): string {
  if (step.kind === "input") return `x${step.index}`;
  if (step.kind === "constant") return Object.is(step.value, -0) ? "-0" : String(step.value);
  return `${step.kind}:${step.name}(${step.operands})`;
}

export function print({ steps, results, isList }: Program): Formula<boolean> {
  return `formula ${steps.map(textOf).join(" ")} -> ${isList ? `[${results}]` : results}` as Formula<boolean>;
}

/** For each function, what it takes: `n` for a number and `c` for a condition. */
const SIGNATURES: ReadonlyMap<string, string> = new Map([
  ...Object.keys(UNARY).map((name) => [`unary:${name}`, "n"] as const),
  ...ACTIVATION_NAMES.map((name) => [`activation:${name}`, "n"] as const),
  ...Object.keys(BINARY).map((name) => [`binary:${name}`, "nn"] as const),
  ...Object.keys(COMPARISONS).map((name) => [`comparison:${name}`, "nn"] as const),
  ...Object.entries({ "logic:and": "cc", "logic:or": "cc", "logic:not": "c", "select:select": "cnn" }),
]);

function parseStep(word: string): Step {
  const [, kind, name, operands] = /^(\w+):([\w-]+)\(([\d,]+)\)$/.exec(word) ?? [];
  if (kind) return { kind, name, operands: operands.split(",").map(Number) } as Step;
  return word[0] === "x" ? { kind: "input", index: Number(word.slice(1)) } : { kind: "constant", value: Number(word) };
}

function isSound({ inputs, steps, results }: Program): boolean {
  const types: string[] = [];
  const typesOf = (operands: readonly number[]): string => operands.map((it) => types[it] ?? "?").join("");
  for (const [place, step] of steps.entries()) {
    if (step.kind === "input" && (step.index !== place || place >= inputs)) return false;
    if ("operands" in step && typesOf(step.operands) !== SIGNATURES.get(`${step.kind}:${step.name}`)) return false;
    types.push(step.kind === "comparison" || step.kind === "logic" ? "c" : "n");
  }
  return inputs >= 1 && Math.max(inputs, results.length) <= MAX_ARITY && /^n+$/.test(typesOf(results));
}

/** Read back from the text, since a table of all the formulas ever traced could only grow. Null for any other string. */
const parse = memoize((text: string): Program | null => {
  const [, words, list, single] = /^formula (.+) -> (?:\[([\d,]+)\]|(\d+))$/.exec(text) ?? [];
  if (!words) return null;
  const steps = words.split(" ").map(parseStep);
  const inputs = steps.filter(({ kind }) => kind === "input").length;
  const program = { inputs, steps, results: (list ?? single).split(",").map(Number), isList: list !== undefined };
  return isSound(program) && print(program) === text ? program : null;
});

export function isFormula(value: unknown): value is Formula<boolean> {
  return typeof value === "string" && parse(value) !== null;
}

export function programOf(formula: Formula<boolean>): Program {
  return parse(formula) as Program;
}
