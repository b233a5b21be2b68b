// Opens the files that a model comes from.
import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { fail } from "../../core/errors.js";
import { onFile, readExactly } from "../../io/files.js";
import { bytesOf } from "../element-types.js";
import { checkLimit } from "./limits.js";

/** What is often found in place of a model, by how it starts. No model starts like any of them. */
const MISTAKES: readonly (readonly [RegExp, string])[] = [
  [/^$/, "it is empty"],
  [/^version https:\/\/git-lfs/, "it is a Git LFS pointer; fetch the file itself with `git lfs pull`"],
  [/^(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)/i, "it is an HTML or XML page, perhaps from a failed download"],
  [/^.{4}ORTM/s, "it is in onnxruntime's own .ort format; use the .onnx file that it was made from"],
  [/^GGUF/, "it is a GGUF file"],
  [/^PK.{2}/s, "it is a zip archive, such as a PyTorch checkpoint; unpack it, or export it to ONNX"],
];

export function checkNotMistaken(bytes: Uint8Array): void {
  const start = String.fromCharCode(...bytes.subarray(0, 64));
  for (const [pattern, what] of MISTAKES) if (pattern.test(start)) fail("INVALID_FILE", `not an ONNX model: ${what}`);
}

export async function withRegularFile<T>(
  path: string,
  use: (file: FileHandle, size: number) => Promise<T>,
): Promise<T> {
  // Without the flag, opening a FIFO waits for a writer.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const stats = await file.stat();
    if (!stats.isFile()) fail("INVALID_FILE", `it is ${stats.isDirectory() ? "a folder" : "not a regular file"}`);
    return await use(file, stats.size);
  } finally {
    await file.close();
  }
}

export function readModelFile(path: string): Promise<Uint8Array> {
  return onFile(path, () =>
    withRegularFile(path, (file, size) => {
      checkLimit("bytes", size);
      return readExactly(file, bytesOf(Buffer.allocUnsafeSlow(size)), 0);
    }),
  );
}
