// What each call of the language takes. A kernel's body is often plain JavaScript, where nothing else checks that.
import { refuseExtraArguments } from "../../core/arity.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import { UntypedSelect } from "./untyped-select.js";

/** Says what is wrong with a value, in words that follow its name, or gives nothing. */
export type Kind = (value: unknown) => string | undefined;
/** The parameters of a call in their order, or the keys of an object. */
export type Signature = Readonly<Record<string, Kind>>;
type Method = (this: unknown, ...args: unknown[]) => unknown;

export function kind(description: string, fits: (value: unknown) => boolean): Kind {
  return (value) =>
    fits(value)
      ? undefined
      : ` must be ${description}, got ${value instanceof UntypedSelect ? UntypedSelect.ADVICE : show(value)}`;
}

/** Accepts anything, for an argument that the call checks itself. */
export const ANY: Kind = () => undefined;
export const BOOLEAN: Kind = kind("true or false", (value) => typeof value === "boolean");
export const STRING: Kind = kind("a string", (value) => typeof value === "string");
export const NUMBER: Kind = kind("a number", (value) => typeof value === "number" || typeof value === "bigint");
export const FUNCTION: Kind = kind("a function such as () => …", (value) => typeof value === "function");

/** A count that tracing unrolls a loop over, so it needs an upper limit. */
const MAX_COUNT = 2 ** 16;

export function multipleOf(step: number, least: number = step): Kind {
  const description = `${step > 1 ? `a multiple of ${step}` : "an integer"} from ${least} to ${MAX_COUNT}`;
  return kind(description, (it) => typeof it === "number" && it % step === 0 && it >= least && it <= MAX_COUNT);
}

export const COUNT: Kind = multipleOf(1);
export const OFFSET: Kind = kind("an integer", Number.isInteger);

export function optional(own: Kind): Kind {
  return (value) => (value === undefined ? undefined : own(value));
}

export function listOf(item: Kind, length?: number): Kind {
  return (value) => {
    if (!Array.isArray(value) || value.length !== (length ?? Math.min(value.length, MAX_COUNT)))
      return ` must be an array${length === undefined ? "" : ` of ${length}`}, got ${show(value)}`;
    for (let i = 0; i < value.length; i++) {
      const problem = item(value[i]);
      if (problem) return `[${i}]${problem}`;
    }
    return undefined;
  };
}

/** An object with no other keys than these. */
export function record(fields: Signature): Kind {
  const keys = Object.keys(fields);
  const kinds = Object.values(fields);
  return (value) => {
    if (!isPlainObject(value)) return ` must be a plain object, got ${show(value)}`;
    for (const key in value)
      if (!keys.includes(key)) return ` has the unknown key ${show(key)}; it takes ${keys.join(", ")}`;
    for (let i = 0; i < keys.length; i++) {
      const problem = kinds[i](value[keys[i]]);
      if (problem) return `.${keys[i]}${problem}`;
    }
    return undefined;
  };
}

/** Checks one value, such as an argument or what a callback returns. */
export function checkKind<T>(name: string, value: T, own: Kind): T {
  const problem = own(value);
  return problem ? fail("INVALID_ARGUMENT", name + problem) : value;
}

export function checkCall(call: string, args: ArrayLike<unknown>, signature: Signature): void {
  let count = 0;
  for (const name in signature) {
    const problem = signature[name](args[count++]);
    if (problem) fail("INVALID_ARGUMENT", `${call}: ${name}${problem}`);
  }
  if (args.length > count) refuseExtraArguments(call, count, Array.from(args));
}

function detached(call: string): never {
  return fail(
    "INVALID_ARGUMENT",
    `${call} is a method, and was called without its object; wrap it in an arrow function`,
  );
}

const TAKE_NOTHING = new WeakSet<object>();

/** Runs a user's body. A method without parameters gets no arguments, so that `loop(n, consumer.release)` works. */
export function callBack<A extends unknown[]>(body: (...args: A) => unknown, ...args: A): unknown {
  return TAKE_NOTHING.has(body) ? (body as () => unknown)() : body(...args);
}

/** Puts a check before each of these methods. `owner` names a namespace or a class, and is empty for a prototype. */
export function checkMethods<T extends object>(
  owner: string,
  target: T,
  signatures: { readonly [K in keyof T]?: Signature },
): T {
  const methods = target as Record<string, Method>;
  for (const [name, signature] of Object.entries(signatures) as [string, Signature][]) {
    const method = methods[name];
    const call = owner ? `${owner}.${name}` : name;
    const kinds = Object.values(signature);
    methods[name] = function (...args) {
      if (!owner && this === undefined) detached(call);
      // Walking the signature by its names is slow, and needed only for the message.
      let isWrong = args.length > kinds.length;
      for (let i = 0; i < kinds.length; i++) isWrong ||= kinds[i](args[i]) !== undefined;
      if (isWrong) checkCall(call, args, signature);
      return method.apply(this, args);
    };
    if (kinds.length === 0) TAKE_NOTHING.add(methods[name]);
  }
  return target;
}

/**
 * For arithmetic, which runs thousands of times in a trace and checks its operands as it coerces them. Every method but
 * the `inner` ones must get just the arguments that it declares, which are two at most.
 */
export function checkArities(prototype: object, inner: readonly string[]): void {
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (typeof value !== "function" || name === "constructor" || inner.includes(name)) continue;
    const method: Method = value;
    const count = method.length;
    (prototype as Record<string, Method>)[name] = function (a, b) {
      if (this === undefined) detached(name);
      // A rest parameter would make an array for each instruction.
      if (arguments.length > count) refuseExtraArguments(name, count, Array.from(arguments));
      else if (arguments.length < count) fail("INVALID_ARGUMENT", `${name} lacks an argument; it takes ${count}`);
      return method.call(this, a, b);
    };
  }
}
