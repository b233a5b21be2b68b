// Reads a large JSON object from a file that cannot be trusted. `JSON.parse` takes up to 30 times a text's size, so
// the bytes are measured first, and then parsed a few members at a time.
import { isAscii, transcode } from "node:buffer";
import { fail, isPlainObject, messageOf, show } from "../core/errors.js";
import { describeShortage, heapRoom } from "./heap-room.js";

/** V8 hashes a longer string by its length alone, so a table of many takes quadratic time. */
export const MAX_NAME_BYTES = 16_383;

export const JSON_LIMITS = {
  /** The limit of the safetensors library. */
  bytes: 100_000_000,
  nesting: 16,
  /** The members of the outermost object. */
  members: 2 ** 18,
  /** Values at any depth, in one member and in the whole text. */
  memberValues: 2 ** 19,
  values: 2 ** 22,
} as const;

const BATCH_BYTES = 2 ** 16;
/** The most heap that a value and its name take, apart from their characters: just parsed, and once checked. */
const VALUE_BYTES = { parsed: 160, kept: 24 } as const;
const code = (character: string): number => character.charCodeAt(0);
const QUOTE = code('"');
const BACKSLASH = code("\\");
const COMMA = code(",");
const COLON = code(":");
const OPEN_OBJECT = code("{");
const CLOSE_OBJECT = code("}");
const OPEN_ARRAY = code("[");
const CLOSE_ARRAY = code("]");

/** Whole members of the outermost object. Commas lie between batches. */
interface Batch {
  readonly start: number;
  readonly end: number;
  readonly values: number;
}

function closingQuote(bytes: Uint8Array, opening: number): number {
  let at = opening + 1;
  while (at < bytes.length && bytes[at] !== QUOTE) at += bytes[at] === BACKSLASH ? 2 : 1;
  return at;
}

/** Checks JSON against the limits and cuts it into batches, without parsing it. `problem` is a sentence's predicate. */
function measureJson(bytes: Uint8Array, reject: (problem: string) => never): Batch[] {
  const check = (count: number, limit: number, what: string): void => {
    if (count > limit) reject(`has more than the limit of ${limit} ${what}`);
  };
  check(bytes.length, JSON_LIMITS.bytes, "bytes");
  const batches: Batch[] = [];
  let isObject = false;
  let depth = 0;
  let members = 1;
  let values = 0;
  let valuesBeforeMember = 0;
  let stringBytes = 0;
  let batch = { start: 0, valuesBefore: 0 };
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      stringBytes = closingQuote(bytes, at) - at - 1;
      at += stringBytes + 1;
    } else if (byte === COLON) check(stringBytes, MAX_NAME_BYTES, "bytes in a name");
    else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) depth--;
    else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY || byte === COMMA) {
      // Each bracket or comma comes before one value at most, so counting them bounds the values.
      if (values++ === 0) isObject = byte === OPEN_OBJECT;
      check(values, JSON_LIMITS.values, "values");
      check(values - valuesBeforeMember, JSON_LIMITS.memberValues, "values in one entry");
      if (byte !== COMMA) check(++depth, JSON_LIMITS.nesting, "levels of nesting");
      else if (depth === 1 && isObject) {
        check(++members, JSON_LIMITS.members, "entries");
        valuesBeforeMember = values;
        if (at - batch.start < BATCH_BYTES) continue;
        batches.push({ start: batch.start, end: at, values: values - batch.valuesBefore });
        batch = { start: at + 1, valuesBefore: values };
      }
    }
  }
  return [...batches, { start: batch.start, end: bytes.length, values: values - batch.valuesBefore }];
}

/** Serialises `value`, and refuses it if `jsonMembers` could not read it back. */
export function encodeJson(what: string, value: object, indent?: number): Uint8Array {
  const reject = (problem: string): never =>
    fail("INVALID_ARGUMENT", `${what} could not be loaded again: it ${problem}; save fewer tensors or less metadata`);
  let bytes: Uint8Array;
  try {
    bytes = Buffer.from(JSON.stringify(value, null, indent) + (indent ? "\n" : ""));
  } catch {
    return reject("is longer than a string can be");
  }
  measureJson(bytes, reject);
  return bytes;
}

/** The members of the JSON object in `stored`. Errors name the `path`, and `what` part of the file it is. */
export function* jsonMembers(path: string, what: string, stored: Uint8Array): Generator<[string, unknown]> {
  const reject = (problem: string, cause?: unknown): never =>
    fail("INVALID_FILE", `${path}: ${what} ${problem}`, { cause });
  const bytes = stored[0] === 0xff && stored[1] === 0xfe ? transcode(stored, "utf16le", "utf8") : stored;
  const batches = measureJson(bytes, reject);
  const room = heapRoom();
  let keptBytes = 0;
  for (const { start, end, values } of batches) {
    const slice = bytes.subarray(start, end);
    // The text lies in the heap beside the strings parsed from it. An escape can widen those to two bytes a character.
    const textBytes = (isAscii(slice) ? 1 : 2) * slice.length;
    keptBytes += slice.includes(BACKSLASH) ? 2 * slice.length : textBytes;
    if (keptBytes + textBytes + VALUE_BYTES.parsed * values > room)
      fail("INVALID_FILE", `${path}: ${describeShortage(what, room)}`);
    keptBytes += VALUE_BYTES.kept * values;
    const whole = Buffer.concat([Buffer.from(start > 0 ? "{" : ""), slice, Buffer.from(end < bytes.length ? "}" : "")]);
    let parsed: unknown;
    try {
      parsed = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(whole));
    } catch (cause) {
      const place = start > 0 ? `, counting from byte ${start - 1}` : "";
      reject(`is not JSON (${messageOf(cause).replace(/[^ -~]/g, "?")}${place})`, cause);
    }
    const members = Object.entries(
      isPlainObject(parsed) ? parsed : reject(`must be a JSON object, got ${show(parsed)}`),
    );
    if (members.length === 0 && batches.length > 1) reject(`is not JSON (a stray comma near byte ${start || end})`);
    yield* members;
  }
}
