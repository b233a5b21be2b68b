// Seeded damage to text, bytes and values. WARPSMITH_TEST_SEED picks other cases, and WARPSMITH_TEST_SCALE more of them.
import assert from "node:assert/strict";
import { WarpsmithError } from "warpsmith";
import { randomSource } from "./tensors.js";

/** How many cases to run, where `npm test` runs `count`. */
export const scaled = (count) => Math.ceil(count * Number(process.env.WARPSMITH_TEST_SCALE ?? 1));

export class Dice {
  /** Each `topic` has its own sequence, so one test's cases do not depend on another's. */
  constructor(topic) {
    const seed = Number(process.env.WARPSMITH_TEST_SEED ?? 1);
    this.next = randomSource([...topic].reduce((hash, it) => Math.imul(hash ^ it.charCodeAt(0), 16777619), seed << 8));
  }

  below(count) {
    return Math.floor(((this.next() + 1) / 2) * count);
  }

  pick(items) {
    return items[this.below(items.length)];
  }

  /** A copy of a list in which a few items were dropped, doubled, swapped, or replaced by one of `others`. */
  damage(original, others) {
    const items = [...original];
    for (let left = 1 + this.below(2); left > 0; left--) {
      const at = this.below(items.length);
      const other = this.below(items.length);
      this.pick([
        () => items.splice(at, 1 + this.below(3)),
        () => items.splice(at, 0, items[other]),
        () => items.splice(at, 1, items[other]),
        () => items.splice(at, 1, this.pick(others)),
        () => items.splice(at, 1, this.pick(others)),
      ])();
    }
    return items;
  }

  /** A copy of nested arrays and plain objects in which one part, at any depth, is `replace(part)`. */
  replaceWithin(value, replace) {
    const isNested = Array.isArray(value) || value?.constructor === Object;
    const key = isNested ? this.pick(Object.keys(value)) : undefined;
    if (key === undefined) return replace(value);
    const part = this.below(3) === 0 ? replace(value[key]) : this.replaceWithin(value[key], replace);
    return Object.assign(Array.isArray(value) ? [] : {}, value, { [key]: part });
  }
}

export const ODD_NUMBERS = [0, -0, 1, -1, 2, 3, 7, 0.5, 1e-320, 65536, 2 ** 31 - 1, 2 ** 31, 2 ** 32, 2 ** 53, 1e300];
/** What a terminal would obey: escapes of 7 and 8 bits, and a change of the writing direction. */
export const CONTROLS = "\x1b[2J\x9b2J\u202e";
export const ODD_JSON = [...ODD_NUMBERS, null, true, "", "constructor", CONTROLS, [], [[]], [-1], [2 ** 40, 0], {}];

/** Only a WarpsmithError may come out of bad input, with a message that is safe to print. */
export function assertOwnError(error, input) {
  assert.ok(error instanceof WarpsmithError, `${input}\nthrew ${error?.stack}`);
  assert.doesNotMatch(error.message, /(?!\n)[\p{Cc}\p{Bidi_Control}]/u, input);
}
