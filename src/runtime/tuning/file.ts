// The file of tuning records. A reader sees the old file or the new one, and writers take turns.
import {
  chmodSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, resolve } from "node:path";
import { errnoOf, isPlainObject, messageOf, printable, show } from "../../core/errors.js";
import type { Choice } from "./choices.js";
import { withLock } from "./lock.js";

const FORMAT = 1;
/** Room for some 100,000 records. */
const MAX_BYTES = 64 * 2 ** 20;

export interface TuningRecord {
  readonly device: string;
  readonly driver: string;
  readonly problem: string;
  /** Where the winner departs from the cost model. */
  readonly choices: readonly Choice[];
  /** For people: what the winner took, and what the cost model's choice did. */
  readonly milliseconds?: number;
  readonly untunedMilliseconds?: number;
}

/** Fields that this version does not know are carried along. */
interface Contents {
  readonly format: number;
  readonly records: readonly TuningRecord[];
}

const isChoice = (value: unknown): boolean =>
  isPlainObject(value) && typeof value.what === "string" && "choice" in value;

function isRecord(value: unknown): boolean {
  if (!isPlainObject(value) || !Array.isArray(value.choices)) return false;
  return (
    [value.device, value.driver, value.problem].every((it) => typeof it === "string") && value.choices.every(isChoice)
  );
}

function parse(bytes: Uint8Array): unknown {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return text.trim() === "" ? { format: FORMAT, records: [] } : JSON.parse(text);
  } catch (error) {
    throw new Error(`it is damaged (${messageOf(error).replace(/\s+/g, " ")})`);
  }
}

function read(path: string): Contents {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) return { format: FORMAT, records: [] };
  if (!stats.isFile()) throw new Error("it is not a regular file");
  if (stats.size > MAX_BYTES) throw new Error(`it has ${stats.size} bytes, and the limit is ${MAX_BYTES}`);
  const contents = parse(readFileSync(path));
  const { format, records } = isPlainObject(contents) ? contents : ({} as Record<string, unknown>);
  if (typeof format === "number" && format > FORMAT)
    throw new Error(`it has format ${format}, from a newer Warpsmith, and this one reads ${FORMAT}`);
  if (format !== FORMAT) throw new Error(`it is damaged (format must be ${FORMAT}, got ${show(format)})`);
  if (!Array.isArray(records)) throw new Error(`it is damaged (records must be an array, got ${show(records)})`);
  const broken = records.findIndex((record) => !isRecord(record));
  if (broken >= 0) throw new Error(`it is damaged (record ${broken} lacks a device, driver, problem or choices)`);
  return contents as Contents;
}

const warned = new Set<string>();

function warn(path: string, error: unknown): void {
  const message = printable(`the tuning file ${path} is ignored and left as it is: ${messageOf(error)}`);
  if (!warned.has(message)) process.emitWarning(message, { type: "WarpsmithWarning", code: "WARPSMITH_TUNING_FILE" });
  warned.add(message);
}

/** None if there is no file. One that cannot be used gives a warning, since tuning only ever adds speed. */
export function loadRecords(path: string): readonly TuningRecord[] {
  try {
    return read(path).records;
  } catch (error) {
    warn(path, error);
    return [];
  }
}

/** Renaming onto a symbolic link would replace the link. Its target need not exist yet. */
function followLinks(path: string): string {
  try {
    return realpathSync(path);
  } catch (error) {
    if (errnoOf(error) !== "ENOENT") throw error;
  }
  try {
    return followLinks(resolve(dirname(path), readlinkSync(path)));
  } catch {
    return path;
  }
}

/** One record to a line, which keeps a diff short. */
function print({ records, ...rest }: Contents): string {
  const lines = records.map((record) => `  ${JSON.stringify(record)}`);
  return `${JSON.stringify(rest).slice(0, -1)},"records":[\n${lines.join(",\n")}\n]}\n`;
}

function replace(path: string, text: string): void {
  const partial = `${path}.${process.pid}.partial`;
  try {
    writeFileSync(partial, text, { flush: true });
    const old = statSync(path, { throwIfNoEntry: false });
    if (old) chmodSync(partial, old.mode);
    renameSync(partial, path);
  } finally {
    rmSync(partial, { force: true });
  }
}

/** Calls `action` with the real path of the file, while no other writer can change it. */
async function whileLocked(path: string, action: (target: string) => void): Promise<void> {
  // Not even a lock goes beside a file that cannot be used.
  read(path);
  const target = followLinks(path);
  mkdirSync(dirname(target), { recursive: true });
  await withLock(target, () => action(target));
}

/** Why no record could be saved, if so. It goes through a writer's steps, but leaves the file as it is. */
export function obstacleToSaving(path: string): Promise<string | undefined> {
  return whileLocked(path, () => {}).then(() => undefined, messageOf);
}

/** Adds a record to what the file holds by now, in place of any for the same problem. Gives whether it could. */
export async function saveRecord(path: string, record: TuningRecord): Promise<boolean> {
  try {
    await whileLocked(path, (target) => {
      const contents = read(target);
      const isOther = (it: TuningRecord): boolean =>
        it.device !== record.device || it.driver !== record.driver || it.problem !== record.problem;
      replace(target, print({ ...contents, records: [...contents.records.filter(isOther), record] }));
    });
    return true;
  } catch (error) {
    warn(path, error);
    return false;
  }
}
