import { type FileHandle, open, rename, rm } from "node:fs/promises";
import { fail, messageOf, WarpsmithError } from "../core/errors.js";
import type { Shape } from "../core/shapes.js";

/** A tensor that a header lists, and where its data lies. */
export interface Extent {
  readonly name: string;
  readonly shape: Shape;
  /** The byte offset of its data in the file. */
  readonly start: number;
  readonly bytes: number;
}

/** Runs a file operation, and turns a system error into `INVALID_FILE`. */
export async function onFile<T>(path: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (cause) {
    if (cause instanceof WarpsmithError) throw cause;
    return fail("INVALID_FILE", `${path}: ${messageOf(cause)}`, { cause });
  }
}

export function withFile<T>(path: string, flags: "r" | "wx", use: (file: FileHandle) => Promise<T>): Promise<T> {
  return onFile(path, async () => {
    const file = await open(path, flags);
    return use(file).finally(() => file.close());
  });
}

export async function readExactly(file: FileHandle, into: Uint8Array, position: number): Promise<Uint8Array> {
  for (let done = 0; done < into.length; ) {
    const { bytesRead } = await file.read(into, done, into.length - done, position + done);
    if (bytesRead === 0) throw new RangeError("the file ends early");
    done += bytesRead;
  }
  return into;
}

export interface PendingFile {
  readonly path: string;
  write(file: FileHandle): Promise<void>;
}

/** Writes every file under a temporary name before any takes its place, so that a failure leaves the old ones whole. */
export async function replaceFiles(files: readonly PendingFile[]): Promise<void> {
  const suffix = `.${process.pid}-${Math.random().toString(36).slice(2)}.partial`;
  try {
    for (const { path, write } of files)
      await withFile(path + suffix, "wx", (file) => write(file).then(() => file.sync()));
    for (const { path } of files) await onFile(path, () => rename(path + suffix, path));
  } finally {
    await Promise.allSettled(files.map(({ path }) => rm(path + suffix, { force: true })));
  }
}
