export type ErrorCode =
  | "INVALID_ARGUMENT"
  | "INVALID_SHAPE"
  | "INVALID_PTX"
  | "INVALID_FILE"
  | "UNSUPPORTED"
  | "WORKSPACE_REQUIRED"
  | "OUT_OF_MEMORY"
  | "DISPOSED"
  | "NO_DEVICE"
  | "DRIVER"
  | "KERNEL_FAULT";

export type FaultKind = "out-of-bounds" | "misaligned" | "race" | "uninitialized" | "deadlock";

export interface ErrorDetails {
  readonly kind?: FaultKind;
  readonly bytes?: number;
  readonly cause?: unknown;
}

/** Escapes the control characters in untrusted text, so that a terminal does not obey them. Line breaks stay. */
export function printable(text: string): string {
  return text.replace(/(?!\n)[\p{Cc}\p{Bidi_Control}]/gu, (character) =>
    character === "\t" ? " " : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Every error that Warpsmith throws. Branch on `code`; the message is for people. */
export class WarpsmithError extends Error {
  override readonly name = "WarpsmithError";
  readonly code: ErrorCode;
  /** What the emulator caught, on a `KERNEL_FAULT`. */
  declare readonly kind?: FaultKind;
  /** The size that would do, on a `WORKSPACE_REQUIRED`. */
  declare readonly bytes?: number;

  constructor(code: ErrorCode, message: string, { cause, ...details }: ErrorDetails = {}) {
    // Messages quote files, paths and names, and end up in terminals.
    super(printable(message), cause === undefined ? undefined : { cause });
    this.code = code;
    Object.assign(this, details);
  }
}

export function fail(code: ErrorCode, message: string, details?: ErrorDetails): never {
  throw new WarpsmithError(code, message, details);
}

/** Rethrows, with the name of the call in front. Hot paths use it to avoid the closure of `within`. */
export function blame(call: string, error: unknown): never {
  if (error instanceof WarpsmithError && !error.message.startsWith(`${call}:`))
    error.message = `${call}: ${error.message}`;
  throw error;
}

/** Runs `action`, putting the name of the call in front of any error message. */
export function within<T>(call: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    return blame(call, error);
  }
}

export function withinAsync<T>(call: string, action: () => Promise<T>): Promise<T> {
  return action().catch((error) => blame(call, error));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A short rendering of any value, for the "got ..." part of a message. */
export function show(value: unknown, depth = 0): string {
  if (typeof value === "string") return JSON.stringify(value.length > 60 ? `${value.slice(0, 60)}…` : value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  if (!Array.isArray(value)) return isPlainObject(value) ? "an object" : `a ${value.constructor?.name}`;
  if (depth > 1) return "[…]";
  const items = value.slice(0, 8).map((item) => show(item, depth + 1));
  return `[${items.join(", ")}${value.length > 8 ? ", …" : ""}]`;
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  // The last test is slow. It lets objects from another realm (a `vm` context) pass too.
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** The code of a failed system call, such as `"ENOENT"`. */
export const errnoOf = (error: unknown): string | undefined => (error as { code?: string }).code;
