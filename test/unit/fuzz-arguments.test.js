// Every exported function, with a valid call, with other sizes and then with wrong arguments, on memory between guard pages.
import assert from "node:assert/strict";
import { writeSync } from "node:fs";
import { after, describe, test } from "node:test";
import { inspect } from "node:util";
import { openDevice } from "warpsmith";
import { kernel, u32 } from "warpsmith/kernel";
import { assertOwnError, CONTROLS, Dice, ODD_JSON, ODD_NUMBERS, scaled } from "../support/fuzz.js";
import { guardedDevice, whyNotGuarded } from "../support/guarded.js";
import { argumentsOf, FUNCTIONS, validCall } from "../support/valid-calls.js";

const MUTATIONS = 24;
const cycle = [];
cycle.push(cycle);
const ODD_VALUES = [
  ...ODD_JSON,
  ...[undefined, Number.NaN, -Infinity, 1n, Symbol(CONTROLS), () => {}, cycle, new Array(2), [1, 2], ["same"]],
  ...[new Map(), new Float32Array(2), Object.create(null), Object.create(Object.create({})), { [CONTROLS]: 1 }],
];

/** A kernel that touches a guard page ends the process, and this then shows which call it was. */
const announce = (text) => process.env.WARPSMITH_TEST_VERBOSE && writeSync(2, `${text}\n`);

/** A value on one line, with tensors as their dtypes and shapes. */
function spell(value, depth = 0) {
  if (value?.device) return String(value);
  if (depth > 3 || (!Array.isArray(value) && value?.constructor !== Object)) return inspect(value, { depth: 0 });
  const items = Object.entries(value).map(
    ([key, it]) => `${Array.isArray(value) ? "" : `${key}: `}${spell(it, depth + 1)}`,
  );
  return Array.isArray(value) ? `[${items}]` : `{${items}}`;
}

/** The errors, if any, of the calls that gave a promise. */
const outcomes = [];

function invoke(name, args) {
  const result = FUNCTIONS.get(name)(...args);
  if (result instanceof Promise)
    outcomes.push(
      result.then(
        () => undefined,
        (error) => error,
      ),
    );
}

/** A function lists its options when it meets one that it does not know. */
function optionsOf(name, args) {
  try {
    invoke(name, [...args.slice(0, -1), { ...args.at(-1), "?": 1 }]);
  } catch (error) {
    return /it takes (\w+(?:, \w+)*)$/.exec(error.message)?.[1].split(", ") ?? [];
  }
  return [];
}

/** Makes a call that may be refused, but only by a WarpsmithError. */
function attempt(name, makeArguments, describeCall) {
  if (process.env.WARPSMITH_TEST_VERBOSE) announce(describeCall());
  try {
    invoke(name, makeArguments());
  } catch (error) {
    assertOwnError(error, describeCall());
    assert.notEqual(error.code, "KERNEL_FAULT", describeCall());
  }
}

/** A call with other sizes. Equal sizes stay equal, and those under 9, such as a filter's, stay as they are. */
function resize(call, dice) {
  const largest = /\dx\d+x\d+x\d/.test(call) ? 11 : 39;
  const sizes = {};
  return call.replace(/(?<![\w.:-])[\dx]+(?![\w.])/g, (shape) =>
    shape.replace(/\d+/g, (size) => {
      sizes[size] ??= size < 9 ? size : 2 + dice.below(largest);
      return sizes[size];
    }),
  );
}

function fuzzOn(device, rounds) {
  const other = openDevice("cpu", { threads: 1 });
  after(() => device.dispose());
  const isTensor = (value) => value?.device === device && "shape" in value;

  function oddTensor(like, dice) {
    const { shape, dtype } = isTensor(like) ? like : { shape: [3], dtype: "f32" };
    const zeros = (spec) => device.zeros({ shape, dtype: dtype.startsWith("q") ? "f32" : dtype, ...spec });
    const resized = (change) => zeros({ shape: dice.replaceWithin(shape, change) });
    return dice.pick([
      () => (shape.length > 0 ? resized((size) => dice.pick([0, 1, size + 1])) : zeros()),
      () => zeros({ shape: dice.pick([[], [0], shape.slice(1), [1, ...shape].slice(0, 8), new Array(8).fill(1)]) }),
      () => zeros({ dtype: dice.pick(["f64", "f16", "e4m3", "i32", "u8", "bool"]) }),
      () => zeros({ shape: [2, 32], dtype: "q8_0" }),
      () => other.zeros({ shape: [3] }),
      () => device.alloc(8),
      () => {
        const disposed = zeros();
        disposed.dispose();
        return disposed;
      },
    ])();
  }

  function mutate(args, options, dice) {
    const odd = (old) => {
      if (dice.below(4) < (isTensor(old) ? 3 : 1)) return oddTensor(isTensor(old) ? old : args[0], dice);
      return dice.pick(dice.below(3) === 0 ? ODD_NUMBERS : ODD_VALUES);
    };
    if (options.length === 0 || dice.below(2) === 0) return dice.replaceWithin(args, odd);
    return args.with(-1, { ...args.at(-1), [dice.pick(options)]: odd() });
  }

  test("the methods of devices, tensors and what the operators make", async () => {
    const dice = new Dice("methods");
    const make = (name) => FUNCTIONS.get(name)(...validCall(name, device, dice).args);
    const x = device.zeros({ shape: [2, 3] });
    const spec = { shape: [2], dtype: "u8", layout: "contiguous" };
    const calls = [
      [device, "tensor", [1, 2], spec],
      [device, "tensorFromBytes", new Uint8Array(2), spec],
      [device, "zeros", spec],
      [device, "alloc", 8],
      ...["scope", "capture", "compile", "record", "time", "loadPtx"].map((method) => [device, method, () => {}]),
      [device, "launch", kernel({ name: "k", threads: 1, params: { n: u32 } }, () => {}), { grid: 1 }, { n: 1 }],
      [device.alloc(8), "write", new Uint8Array(2)],
      [x, "write", [1, 2, 3, 4, 5, 6]],
      [x, "permute", [1, 0]],
      [x, "slice", 1, 0, 2],
      [x, "reshape", [3, -1]],
      [FUNCTIONS.get("adam")([x]), "step", [device.zeros({ shape: [2, 3] })]],
      [make("kvCache"), "extend", 1, { sequences: [0] }],
      [make("planConv"), "run", { x, out: x }],
    ];
    for (const [owner, method, ...args] of calls) {
      for (let i = 0; i < rounds * MUTATIONS; i++) {
        const wrong = mutate(args, [], dice);
        // A valid grid of billions of blocks is no fault, but it takes minutes.
        if (Number.isInteger(wrong[1]?.grid) && wrong[1].grid > 100) continue;
        try {
          await owner[method](...wrong);
        } catch (error) {
          assertOwnError(error, `${method}(${wrong.map((it) => spell(it))})`);
        }
      }
    }
  });

  for (const name of FUNCTIONS.keys()) {
    test(name, async () => {
      const dice = new Dice(name);
      for (let round = 0; round < rounds; round++) {
        device.scope(() => {
          const dtype = ["f32", "f16", "f64", "bf16"][round % 4];
          const { call = name, args } = validCall(name, device, dice, dtype);
          announce(`${call} --dtype ${dtype}`);
          assert.doesNotThrow(() => invoke(name, args), call);
          if (call !== name) {
            const resized = resize(call, dice);
            attempt(
              name,
              () => argumentsOf(resized, device, dtype),
              () => `${resized} --dtype ${dtype}`,
            );
          }
          const options = optionsOf(name, args);
          for (const key of options) {
            const withNull = args.with(-1, { ...args.at(-1), [key]: null });
            assert.throws(
              () => FUNCTIONS.get(name)(...withNull),
              { code: "INVALID_ARGUMENT", message: /got null/ },
              key,
            );
          }
          for (let i = 0; i < MUTATIONS; i++) {
            const wrong = mutate(args, options, dice);
            attempt(
              name,
              () => wrong,
              () => `${name}(${wrong.map((it) => spell(it))})`,
            );
          }
        });
      }
      // A device that only plans has no data to give, so there even a valid call is rejected.
      for (const error of (await Promise.all(outcomes.splice(0))).filter(Boolean)) {
        assertOwnError(error, name);
        assert.notEqual(error.code, "KERNEL_FAULT", name);
      }
    });
  }
}

describe("only a WarpsmithError comes out, on the CPU", { skip: whyNotGuarded }, () =>
  fuzzOn(guardedDevice({ threads: 1 }, 2 ** 20), scaled(1)),
);

// Tracing GPU kernels is slow, so only a wider run does it.
if (scaled(1) > 1)
  describe("only a WarpsmithError comes out, in planning for a GPU", () =>
    fuzzOn(openDevice("emulator", { target: "sm_90a", execute: false }), scaled(0.5)));
