// Records what a user's function does to its arguments.
import { publicFunction, refuseExtraArguments } from "../../core/arity.js";
import { checkChoice, checkFunction } from "../../core/check.js";
import { mapValues, remember } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { ACTIVATION_NAMES, type ActivationName } from "./activations.js";
import {
  BINARY,
  type BinaryName,
  COMPARISONS,
  type Comparison,
  SIMPLE_POWERS,
  UNARY,
  type UnaryName,
} from "./functions.js";
import { type Formula, MAX_ARITY, print, type Step, textOf } from "./program.js";

/** One element, as a formula sees it. The methods mean what `unary`, `binary` and `compare` do. */
export interface Expression
  extends Readonly<Record<UnaryName, () => Expression>>,
    Readonly<Record<BinaryName, (other: Expression | number) => Expression>>,
    Readonly<Record<Comparison, (other: Expression | number) => Condition>> {
  activate(activation: ActivationName): Expression;
}

/** The outcome of a comparison in a formula. */
export interface Condition {
  and(other: Condition): Condition;
  or(other: Condition): Condition;
  not(): Condition;
  select(ifTrue: Expression | number, ifFalse: Expression | number): Expression;
}

type Method = (...args: unknown[]) => unknown;

function refuseValue(): never {
  return fail(
    "INVALID_ARGUMENT",
    "an element has no value while the formula is traced; use its methods (add, lt, select)",
  );
}

function refuseTruth(clue: string): never {
  return fail(
    "INVALID_ARGUMENT",
    `${clue}; to JavaScript's if, ?:, &&, || and ! a condition is always true, so use its methods (select, and, or, not)`,
  );
}

/** `||` skips its right side, which leaves nothing unused to show for it. So the source is searched for it. */
const CONDITION_BEFORE_OR = /\.(?:eq|ne|lt|le|gt|ge|and|or|not)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\s*\|\|/;
const COMMENTS = /\/\*[\s\S]*?\*\/|\/\/.*/g;

class Tracer {
  readonly steps: Step[] = [];
  /** The conditions that no method has taken yet, and what made each. */
  readonly unused = new Map<unknown, string>();
  private readonly byText = new Map<string, number>();
  private readonly places = { expression: new Map<unknown, number>(), condition: new Map<unknown, number>() };

  expression(step: Step): Expression {
    const self = this.add(step);
    const operandsOf = (name: string, other: unknown): number[] => [
      self,
      this.operand(`the argument of ${name}`, other),
    ];
    const binary = (name: BinaryName, other: unknown): Expression => {
      const simple = name === "pow" && SIMPLE_POWERS.get(other as number);
      return simple ? made[simple]() : this.expression({ kind: "binary", name, operands: operandsOf(name, other) });
    };
    const compare = (name: Comparison, other: unknown): Condition =>
      this.condition({ kind: "comparison", name, operands: operandsOf(name, other) });
    const made: Expression = {
      ...mapValues(UNARY, (_, name) => () => this.expression({ kind: "unary", name, operands: [self] })),
      ...mapValues(BINARY, (_, name) => (other: unknown) => binary(name, other)),
      ...mapValues(COMPARISONS, (_, name) => (other: unknown) => compare(name, other)),
      activate: (activation) => {
        const name = checkChoice("the argument of activate", activation, ACTIVATION_NAMES);
        return this.expression({ kind: "activation", name, operands: [self] });
      },
    };
    return this.own("expression", made, self);
  }

  operand(name: string, value: unknown): number {
    if (typeof value === "number") return this.add({ kind: "constant", value });
    const got = this.places.condition.has(value) ? "a condition; use its select(1, 0)" : show(value);
    return (
      this.places.expression.get(value) ??
      fail("INVALID_ARGUMENT", `${name} must be a number or come from this formula's inputs, got ${got}`)
    );
  }

  private condition(step: Extract<Step, { kind: "comparison" | "logic" }>): Condition {
    const self = this.add(step);
    const use = (): number => {
      this.unused.delete(condition);
      return self;
    };
    const logic = (name: "and" | "or", other: unknown): Condition => {
      const second =
        this.places.condition.get(other) ??
        fail("INVALID_ARGUMENT", `the argument of ${name} must be a condition of this formula, got ${show(other)}`);
      this.unused.delete(other);
      return this.condition({ kind: "logic", name, operands: [use(), second] });
    };
    const made: Condition = {
      and: (other) => logic("and", other),
      or: (other) => logic("or", other),
      not: () => this.condition({ kind: "logic", name: "not", operands: [use()] }),
      select: (ifTrue, ifFalse) => {
        const operands = [use(), this.operand("ifTrue", ifTrue), this.operand("ifFalse", ifFalse)];
        return this.expression({ kind: "select", name: "select", operands });
      },
    };
    const condition = this.own("condition", made, self);
    this.unused.set(condition, step.name);
    return condition;
  }

  private own<T extends object>(kind: "expression" | "condition", made: T, place: number): T {
    const methods = mapValues(
      made as Record<string, Method>,
      (method, name): Method =>
        (...args) => {
          refuseExtraArguments(name, method.length, args);
          return method(...args);
        },
    );
    this.places[kind].set(methods, place);
    return Object.assign(methods, { [Symbol.toPrimitive]: refuseValue }) as T;
  }

  /** A step that is asked for twice is done once. */
  private add(step: Step): number {
    return remember(this.byText, textOf(step), () => this.steps.push(step) - 1);
  }
}

/**
 * Traces an elementwise formula, for `map` or as an `activation`. `body` runs once, now, with one argument for each
 * parameter that it declares. It returns one result, or for `map` an array of them.
 *
 * @example
 * const mish = formula((x) => x.mul(x.exp().log1p().tanh()));
 * const y = conv(image, weight, { bias, activation: mish });
 */
export const formula = publicFunction(
  "formula",
  1,
  (body: (...inputs: Expression[]) => Expression | readonly Expression[]): Formula<boolean> => {
    const inputs = checkFunction("body", body).length;
    if (inputs < 1 || inputs > MAX_ARITY)
      fail("INVALID_ARGUMENT", `body must declare 1 to ${MAX_ARITY} parameters, without defaults, got ${inputs}`);
    const tracer = new Tracer();
    const outcome = body(...range(inputs).map((index) => tracer.expression({ kind: "input", index })));
    const returned = [outcome].flat();
    if (returned.length < 1 || returned.length > MAX_ARITY)
      fail("INVALID_ARGUMENT", `body must return 1 to ${MAX_ARITY} results, got ${returned.length}`);
    const results = returned.map((result) => tracer.operand("what body returns", result));
    for (const name of tracer.unused.values()) refuseTruth(`the condition that ${name} makes is never used`);
    if (CONDITION_BEFORE_OR.test(String(body).replace(COMMENTS, ""))) refuseTruth("a condition is followed by ||");
    return print({ inputs, steps: [...tracer.steps], results, isList: Array.isArray(outcome) });
  },
) as {
  (body: (...inputs: Expression[]) => Expression): Formula;
  (body: (...inputs: Expression[]) => readonly Expression[]): Formula<true>;
};
