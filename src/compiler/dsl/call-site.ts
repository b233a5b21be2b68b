// Finds the line of the user's source that emitted an instruction.
import { readFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";
import { remember } from "../../core/collections.js";
import { PACKAGE_ROOT } from "../../core/package.js";

/** V8 formats `stack` when it is first read, which is only after a fault. */
export interface CallSite {
  stack?: string;
}

const FRAME = /at (?:.*? \()?(?:async )?(.+):(\d+):(\d+)\)?$/;
const LANGUAGE_FOLDER = /^src[\\/](core|compiler[\\/](dsl|tile))[\\/]/;

export function captureCallSite(): CallSite {
  const site: CallSite = {};
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 16;
  Error.captureStackTrace(site, captureCallSite);
  Error.stackTraceLimit = limit;
  return site;
}

const sourceMaps = new Map<string, { readonly map?: SourceMap }>();

function readSourceMap(file: string): { readonly map?: SourceMap } {
  try {
    return { map: new SourceMap(JSON.parse(readFileSync(`${file}.map`, "utf8"))) };
  } catch {
    return {};
  }
}

/** Follows the source map beside a compiled file, which Node does only under `--enable-source-maps`. */
function original(file: string, line: number, column: number): string {
  const entry = remember(sourceMaps, file, () => readSourceMap(file)).map?.findEntry(line - 1, column - 1);
  if (!entry || !("originalSource" in entry)) return `${file}:${line}`;
  const source = new URL(entry.originalSource, pathToFileURL(file));
  return `${source.protocol === "file:" ? fileURLToPath(source) : entry.originalSource}:${entry.originalLine + 1}`;
}

/** The innermost frame outside the kernel language itself, as `file:line`. */
export function describeCallSite({ stack = "" }: CallSite): string | undefined {
  for (const frame of stack.split("\n")) {
    const [, place, line, column] = FRAME.exec(frame) ?? [];
    if (!place || place.startsWith("node:")) continue;
    const source = original(place.startsWith("file:") ? fileURLToPath(place) : place, Number(line), Number(column));
    const isLanguage = source.startsWith(PACKAGE_ROOT) && LANGUAGE_FOLDER.test(source.slice(PACKAGE_ROOT.length));
    if (!isLanguage) return source;
  }
  return undefined;
}
