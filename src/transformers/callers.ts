// Tells transformers.js's calls from the program's own, since npm gives both the same copy of onnxruntime-node where it can.
import { readFileSync } from "node:fs";
import { remember } from "../core/collections.js";

const IN_PACKAGE = /[\\/]@huggingface[\\/]transformers[\\/]/;
/** Strings that every build of transformers.js has. They survive bundling and minifying, as its path does not. */
const MARKS = ["transformers.js_config", "An error occurred during model execution"];

const verdicts = new Map<string, boolean>();

function holdsTransformers(file: string): boolean {
  if (IN_PACKAGE.test(file)) return true;
  try {
    const source = readFileSync(file.startsWith("file:") ? new URL(file) : file);
    return MARKS.every((mark) => source.includes(mark));
  } catch {
    // Evaluated code and Node's own modules have no file.
    return false;
  }
}

type Callee = (...args: never[]) => unknown;

function fileThatCalled(callee: Callee): string | undefined {
  const { prepareStackTrace, stackTraceLimit } = Error;
  try {
    Error.prepareStackTrace = (_, frames) => frames[0]?.getFileName() ?? undefined;
    Error.stackTraceLimit = 1;
    const trace: { stack?: string } = {};
    Error.captureStackTrace(trace, callee);
    return trace.stack;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

/** `callee` is the function that is running. */
export function isCalledByTransformers(callee: Callee): boolean {
  const file = fileThatCalled(callee);
  return file !== undefined && remember(verdicts, file, holdsTransformers);
}
