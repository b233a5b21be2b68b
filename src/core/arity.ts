// JavaScript drops the arguments that a function does not declare. A caller who passes one expects it to count.
import { blame, fail, isPlainObject, show } from "./errors.js";

/** `list.map(f)` passes each item's index and the list too, which mean nothing to `f`. */
const isArrayCallback = ([item, index, list, ...rest]: readonly unknown[]): boolean =>
  rest.length === 0 && typeof index === "number" && Array.isArray(list) && Object.is(list[index], item);

/** An extra `undefined` or `{}` sets nothing, so it is let through. */
const isEmpty = (value: unknown): boolean =>
  value === undefined || (isPlainObject(value) && Object.keys(value).length === 0);

export function refuseExtraArguments(call: string, arity: number, args: readonly unknown[]): void {
  const place = args.findIndex((value, i) => i >= arity && !isEmpty(value));
  if (place < 0 || isArrayCallback(args)) return;
  const takes = arity === 0 ? "no arguments" : `at most ${arity} argument${arity > 1 ? "s" : ""}`;
  fail("INVALID_ARGUMENT", `${call}: it takes ${takes}, got ${show(args[place])} as argument ${place + 1}`);
}

/** How many parameters a function declares, the optional ones included. */
type Arity<F> = F extends (...args: infer A) => unknown ? Required<A>["length"] : never;
type Arities<T> = { readonly [Name in Exclude<keyof T, "toString">]?: Arity<T[Name]> };

/**
 * Makes an exported function that is not an operator behave like one: it refuses extra arguments, and its errors start
 * with its name. The compiler checks the count.
 */
export function publicFunction<F extends (...args: never[]) => unknown>(
  name: string,
  arity: NoInfer<Arity<F>>,
  body: F,
): F {
  const call = (...args: never[]): unknown => {
    try {
      if (args.length > arity) refuseExtraArguments(name, arity, args);
      const result = body(...args);
      return result instanceof Promise ? result.catch((error) => blame(name, error)) : result;
    } catch (error) {
      return blame(name, error);
    }
  };
  return Object.defineProperty(call, "name", { value: name }) as F;
}

/** Makes the public methods of a class refuse extra arguments. The compiler checks each count. */
export function limitArguments<T extends object>({ prototype }: { prototype: T }, arities: NoInfer<Arities<T>>): void {
  const methods = prototype as Record<string, (...args: unknown[]) => unknown>;
  for (const [name, arity] of Object.entries(arities) as [string, number][]) {
    const method = methods[name];
    methods[name] = function (this: T, ...args) {
      if (args.length > arity) refuseExtraArguments(name, arity, args);
      return method.apply(this, args);
    };
  }
}
