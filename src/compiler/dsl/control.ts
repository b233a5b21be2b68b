// Control flow that runs on the GPU. JavaScript's own `if` and `for` run while tracing.

import { checkOptions } from "../../core/check.js";
import { fail, isPlainObject } from "../../core/errors.js";
import { range as upTo } from "../../core/integers.js";
import { named } from "../ptx/model.js";
import { Int, type IntName, type U32, u32 } from "./int.js";
import { guardOf, type Pred, pred } from "./predicate.js";
import { ANY, callBack, checkCall, checkKind, checkMethods, FUNCTION, NUMBER, optional, STRING } from "./signature.js";
import { trace } from "./trace.js";
import type { UntypedSelect } from "./untyped-select.js";
import { CONDITION, coerce, INTEGER, OPERAND, type Type, typeOf, VALUE, type Value } from "./value.js";

/** A register that can be assigned: the way to carry a value around a loop, or out of a branch. */
export class Variable<V extends Value> {
  private readonly type: Type<V>;
  private readonly cell: V;

  /** @internal */
  constructor(initial: V) {
    this.type = typeOf(initial);
    this.cell = this.type.wrap(trace().register(this.type.register));
    this.set(initial);
  }

  /** What it holds now. A later `set` does not change the result. */
  get(): V {
    return this.type.wrap(trace().move(trace().register(this.type.register), this.cell.operand));
  }

  set(value: V | UntypedSelect | number): void {
    trace().move(this.cell.register, coerce(this.type, value).operand);
  }

  update(change: (value: V) => V): void {
    this.set(change(this.get()));
  }
}

checkMethods("", Variable.prototype, { get: {}, set: { value: OPERAND }, update: { change: FUNCTION } });

/** A value that can be set again, so that it can carry a result out of a `loop` or a `when`. */
export function variable<V extends Value>(initial: V): Variable<V> {
  checkCall("variable", arguments, { initial: VALUE });
  return new Variable(initial);
}

function place(label: string): void {
  trace().body.push({ kind: "label", name: label });
}

function jump(label: string, condition?: Pred): void {
  if (condition?.known !== false) trace().emit("bra", [named(label)], { guard: guardOf(condition) });
}

function jumpUnless(label: string, condition: Pred): void {
  const { known, operand } = coerce(pred, condition);
  if (operand.kind === "register") trace().emit("bra", [named(label)], { guard: { kind: "not", register: operand } });
  else if (!known) jump(label);
}

/** Runs `then` in the threads where `condition` holds, and `otherwise` in the rest. */
export function when(condition: Pred, then: () => void, otherwise?: () => void): void {
  // biome-ignore lint/suspicious/noThenProperty: this only names a parameter.
  checkCall("when", arguments, { condition: CONDITION, then: FUNCTION, otherwise: optional(FUNCTION) });
  const { known } = coerce(pred, condition);
  if (known !== undefined) {
    trace().nested(false, () => (known ? then() : otherwise?.()));
    return;
  }
  const name = trace().uniqueName("$if");
  const end = `${name}_end`;
  jumpUnless(otherwise ? `${name}_else` : end, condition);
  trace().nested(false, then);
  if (otherwise) {
    jump(end);
    place(`${name}_else`);
    trace().nested(false, otherwise);
  }
  place(end);
}

/** Runs `body` for as long as `condition` holds. */
export function loopWhile(condition: () => Pred, body: () => void): void {
  checkCall("loopWhile", arguments, { condition: FUNCTION, body: FUNCTION });
  const name = trace().uniqueName("$while");
  place(name);
  trace().nested(true, () => {
    jumpUnless(`${name}_end`, checkKind("loopWhile: what condition returns", condition(), CONDITION));
    trace().nested(false, body);
    jump(name);
  });
  place(`${name}_end`);
}

export interface LoopBounds<I> {
  /** Default 0. */
  readonly from?: I | number;
  /** The first value that the counter does not take. */
  readonly to: I | number;
  /** Positive; default 1. */
  readonly step?: I | number;
}

/** Counts from zero up to `count`, or through `bounds`. The counter is a u32 unless a bound has another type. */
export function loop(count: number | LoopBounds<never>, body: (index: U32) => void): void;
export function loop<T extends IntName>(bounds: Int<T> | LoopBounds<Int<T>>, body: (index: Int<T>) => void): void;
export function loop(bounds: number | Int | LoopBounds<Int>, body: (index: never) => void): void {
  checkCall("loop", arguments, { bounds: ANY, body: FUNCTION });
  const {
    from = 0,
    to,
    step = 1,
  }: LoopBounds<Int> = isPlainObject(bounds as unknown)
    ? checkOptions("the bounds of a loop", bounds as LoopBounds<Int>, ["from", "to", "step"])
    : { to: bounds as Int | number };
  for (const [name, bound] of Object.entries({ from, to, step })) checkKind(`loop: ${name}`, bound, INTEGER);
  const knownStep = step instanceof Int ? step.known : step;
  if ((typeof knownStep === "number" || typeof knownStep === "bigint") && knownStep <= 0)
    fail("INVALID_ARGUMENT", `a loop's step must be positive, got ${knownStep}`);
  const typed = [from, to, step].find((bound) => bound instanceof Int);
  const first = coerce<Int>(typed ? typeOf(typed) : u32, from);
  // Comparing before the step, not after it, keeps a counter near the end of its type from wrapping round.
  const [end, stride] = [to, step].map((bound) => coerce(typeOf(first), bound));
  const lowest = first.type.kind === "signed" ? -(2n ** BigInt(first.type.bits - 1)) : 0n;
  const lastStart = (step === 1 ? end : end.max(stride.add(lowest))).sub(stride);
  const counter = variable(first);
  const name = trace().uniqueName("$loop");
  // With the test at the bottom an iteration takes one branch, not two.
  jumpUnless(`${name}_end`, first.lt(to));
  place(name);
  trace().nested(true, () => {
    const index = counter.get();
    const result = callBack(body, index as never);
    counter.set(index.add(step));
    jump(name, index.lt(lastStart));
    return result;
  });
  place(`${name}_end`);
}

/** Ends the threads where `condition` holds. */
export function exit(condition?: Pred): void {
  checkCall("exit", arguments, { condition: optional(CONDITION) });
  if (coerce(pred, condition ?? 1).known !== false) trace().emit("ret", [], { guard: guardOf(condition) });
}

/** Leaves a note in the printed PTX. */
export function comment(text: string): void {
  checkCall("comment", arguments, { text: STRING });
  trace().body.push({ kind: "comment", text: text.replace(/[^ -~]/g, "?") });
}

/** 0, 1, …, count − 1. Mapping over it in a kernel unrolls the loop. */
export function range(count: number): number[] {
  checkCall("range", arguments, { count: NUMBER });
  return upTo(count);
}
