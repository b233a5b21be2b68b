import { readFileSync } from "node:fs";
import { isAbsolute, relative } from "node:path";
import type { SourceLookup } from "../backends/backend.js";
import type { Instruction } from "../compiler/ptx/model.js";
import { printInstruction } from "../compiler/ptx/printer.js";
import { remember } from "../core/collections.js";
import { PACKAGE_ROOT } from "../core/package.js";
import type { Place } from "./report.js";

export type Locate = (instruction: Instruction) => Place;

function linesOf(file: string): string[] {
  try {
    return readFileSync(file, "utf8").split(/\r?\n/);
  } catch {
    // The published package has source maps, but not the sources.
    return [];
  }
}

/** A path relative to the working directory or to the package, if the file lies in either. */
function shorten(file: string): string {
  const paths = [process.cwd(), PACKAGE_ROOT].map((folder) => relative(folder, file));
  return paths.find((path) => !path.startsWith("..") && !isAbsolute(path)) ?? file;
}

/** Finds where instructions came from: a line of TypeScript if one is known, else their own line of PTX. */
export function locator(sourceOf: SourceLookup | undefined): Locate {
  const files = new Map<string, string[]>();
  const places = new Map<Instruction, Place>();
  return (instruction) =>
    remember(places, instruction, (): Place => {
      const { line: ptxLine = 0 } = instruction;
      const printed = printInstruction(instruction).replace(/ +/g, " ");
      const [, file, line] = /^(.*):(\d+)$/.exec(sourceOf?.(ptxLine) ?? "") ?? [];
      if (!file) return { ptxLine, code: printed };
      const code = remember(files, file, () => linesOf(file))[Number(line) - 1]?.trim();
      return { ptxLine, source: `${shorten(file)}:${line}`, code: code || printed };
    });
}
