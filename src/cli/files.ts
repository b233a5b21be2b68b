import { writeFileSync } from "node:fs";
import { fail, messageOf } from "../core/errors.js";

/** Runs a file operation. `what` ends the sentence "cannot …" in its error. */
export function tryTo<T>(what: string, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    return fail("INVALID_FILE", `cannot ${what}: ${messageOf(cause)}`, { cause });
  }
}

export const writeOutput = (file: string, text: string): void =>
  tryTo(`write ${file}`, () => writeFileSync(file, text));
