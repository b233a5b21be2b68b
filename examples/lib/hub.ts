// Fetches a model's files from the Hugging Face Hub, once, into the user's cache.
import { createWriteStream, existsSync, statSync } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";

const BAR_WIDTH = 30;
/** A connection that stays silent this long counts as none. */
const SILENCE_MILLISECONDS = 60_000;
/** Marks a file that the Hub does not have, so that later runs need no network to learn that. */
const ABSENT = ".absent";

function showProgress(name: string, done: number, total: number): void {
  const filled = Math.round((BAR_WIDTH * done) / total);
  const megabytes = (bytes: number): string => (bytes / 1e6).toFixed(1);
  const line = `${name} [${"#".repeat(filled).padEnd(BAR_WIDTH, "-")}] ${megabytes(done)} of ${megabytes(total)} MB`;
  if (process.stderr.isTTY) process.stderr.write(`\r${line}${done === total ? "\n" : ""}`);
  else if (done === total) console.error(line);
}

async function download(repo: string, file: string, destination: string, isOptional: boolean): Promise<void> {
  const abort = new AbortController();
  const watchdog = setTimeout(() => abort.abort(new Error("the connection timed out")), SILENCE_MILLISECONDS);
  const partial = `${destination}.${process.pid}.partial`;
  try {
    const { HF_ENDPOINT = "https://huggingface.co", HF_TOKEN } = process.env;
    // Without compression the length that the server states is the file's.
    const headers = { "accept-encoding": "identity", ...(HF_TOKEN && { authorization: `Bearer ${HF_TOKEN}` }) };
    const response = await fetch(`${HF_ENDPOINT}/${repo}/resolve/main/${file}`, { headers, signal: abort.signal });
    if (isOptional && response.status === 404) {
      await response.body?.cancel();
      return await writeFile(destination + ABSENT, "");
    }
    if (!response.ok || !response.body) throw new Error(`HTTP ${response.status} for ${file}`);
    const reader = response.body.getReader();
    const total = Number(response.headers.get("content-length"));
    let done = 0;
    await pipeline(async function* () {
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        watchdog.refresh();
        done += next.value.length;
        if (done <= total) showProgress(file, done, total);
        yield next.value;
      }
    }, createWriteStream(partial));
    if (done < total) throw new Error(`the download of ${file} broke off`);
    await rename(partial, destination);
  } finally {
    clearTimeout(watchdog);
    await rm(partial, { force: true });
  }
}

/** The folder that holds the model's files: `model` itself if that is a folder, else one in the cache. */
export async function modelFolder(
  model: string,
  files: readonly string[],
  optional: readonly string[] = [],
): Promise<string> {
  if (existsSync(model)) {
    if (statSync(model).isDirectory()) return model;
    throw new Error(`${model} is a file; pass the folder that holds it and config.json`);
  }
  if (!/^\w[\w.-]*\/\w[\w.-]*$/.test(model))
    throw new Error(`${model} is neither a folder nor a Hub name such as owner/model`);
  const folder = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "warpsmith", "models", model);
  await mkdir(folder, { recursive: true });
  for (const file of [...files, ...optional]) {
    const path = join(folder, file);
    const isOptional = optional.includes(file);
    if (existsSync(path) || (isOptional && existsSync(path + ABSENT))) continue;
    await download(model, file, path, isOptional).catch((cause: Error) => {
      const reason = cause.message.split("\n")[0];
      throw new Error(`cannot download ${model} (${reason}); put its files in a folder and pass --model FOLDER`, {
        cause,
      });
    });
  }
  return folder;
}
