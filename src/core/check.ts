// Checks on arguments from untyped callers. Each returns the value, narrowed.
import { fail, isPlainObject, show } from "./errors.js";

export const MAX_INT32 = 2 ** 31 - 1;

export function checkOptions<T extends object>(name: string, options: T, known: readonly (keyof T & string)[]): T {
  if (!isPlainObject(options)) fail("INVALID_ARGUMENT", `${name} must be a plain object, got ${show(options)}`);
  for (const key of Object.keys(options)) {
    if (!(known as readonly string[]).includes(key)) {
      fail("INVALID_ARGUMENT", `unknown key ${show(key)} in ${name}; it takes ${known.join(", ") || "none"}`);
    }
    // Null is refused because `??` would replace it with the default, and a destructuring would not.
    if (options[key] === null)
      fail("INVALID_ARGUMENT", `${key} must be given a value or left out of ${name}, got null`);
  }
  return options;
}

export function checkInteger(name: string, value: unknown, min: number, max: number = MAX_INT32): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) return value;
  const unbounded = max >= MAX_INT32 && !(typeof value === "number" && value > max);
  const bounds = unbounded ? `of at least ${min}` : `from ${min} to ${max}`;
  return fail("INVALID_ARGUMENT", `${name} must be an integer ${bounds}, got ${show(value)}`);
}

export function checkNumber(name: string, value: unknown, min = -Infinity): number {
  if (typeof value === "number" && Number.isFinite(value) && value >= min) return value;
  const bound = min > -Infinity ? ` of at least ${min}` : "";
  return fail("INVALID_ARGUMENT", `${name} must be a finite number${bound}, got ${show(value)}`);
}

export function checkChoice<const T>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  const listed = choices.map((choice) => show(choice)).join(", ");
  return fail("INVALID_ARGUMENT", `${name} must be one of ${listed}, got ${show(value)}`);
}

export function checkBoolean(name: string, value: unknown): boolean {
  return checkChoice(name, value, [true, false]);
}

export function checkString(name: string, value: unknown): string {
  return typeof value === "string" ? value : fail("INVALID_ARGUMENT", `${name} must be a string, got ${show(value)}`);
}

export function checkFunction<T>(name: string, value: T): T {
  if (typeof value === "function") return value;
  return fail("INVALID_ARGUMENT", `${name} must be a function, got ${show(value)}`);
}

/** An axis of a tensor of `rank` dimensions; negative ones count from the end. */
export function checkAxis(name: string, value: unknown, rank: number): number {
  if (rank === 0) fail("INVALID_SHAPE", `${name} names an axis, but the tensor has none`);
  return (checkInteger(name, value, -rank, rank - 1) + rank) % rank;
}

/** One integer for all spatial axes, or one for each. */
export function checkPerAxis(name: string, value: unknown, axes: number, min: number): number[] {
  if (!Array.isArray(value)) return new Array<number>(axes).fill(checkInteger(name, value, min));
  if (value.length !== axes) {
    fail("INVALID_ARGUMENT", `${name} must be a number, or ${axes} of them (one per spatial axis), got ${show(value)}`);
  }
  return Array.from(value, (item, axis) => checkInteger(`${name}[${axis}]`, item, min));
}
