// Nothing that a caller passes or returns is dropped without a word.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as warpsmith from "warpsmith";
import * as io from "warpsmith/io";
import { range } from "warpsmith/kernel";
import { Dice } from "../support/fuzz.js";
import { entry } from "../support/ptx.js";
import { assertThrows } from "../support/tensors.js";
import { FUNCTIONS, validCall } from "../support/valid-calls.js";

const { add, adam, expertCapacity, openDevice, planConv } = warpsmith;
const device = openDevice("cpu", { threads: 1 });
const vector = (...values) => device.tensor(values, { shape: [values.length] });
const TOO_MANY = [...new Array(8), 1];

test("every exported function refuses an extra argument", () => {
  // `trace` passes any number of arguments on to the function that it traces.
  for (const [name, fn] of [...FUNCTIONS, ...Object.entries(io)].filter(([key]) => key !== "trace"))
    assertThrows(() => fn(...TOO_MANY), "INVALID_ARGUMENT", new RegExp(`^${name}: it takes at most \\d arg`));
  assertThrows(() => add(vector(1), 1, {}, 2), "INVALID_ARGUMENT", /at most 3 arguments, got 2 as argument 4/);
  assertThrows(() => range(1, 4), "INVALID_ARGUMENT", /^range: it takes at most 1 argument/);
});

test("so does every public method", () => {
  const make = (name) => FUNCTIONS.get(name)(...validCall(name, device, new Dice(name)).args);
  const module = device.loadPtx(entry(""));
  const methods = [
    [device, "tensor tensorFromBytes empty zeros alloc tensorMap scope launch loadPtx record profile capture compile"],
    [device, "tune time memory synchronize"],
    [vector(1), "read readSync write permute slice reshape"],
    [device.alloc(4), "read write"],
    [device.capture(() => {}), "replay"],
    [make("planConv"), "run"],
    [make("adam"), "step"],
    [make("kvCache"), "extend fork rollBack free"],
    [make("kvCache").extend(1), "append"],
    [module, "kernel"],
    [module.kernel("test"), "launch"],
  ];
  for (const [owner, names] of methods)
    for (const name of names.split(" "))
      assertThrows(() => owner[name](...TOO_MANY), "INVALID_ARGUMENT", new RegExp(`^${name}: it takes`));
});

test("undefined and {} count as left out, and a function may be the callback of map", () => {
  assert.equal(add(vector(1), 1, {}, undefined, {}).readSync()[0], 2);
  assert.deepEqual([{ tokens: 80, experts: 2 }].map(expertCapacity), [50]);
});

test("slice takes a step", () => {
  const x = device.tensor([0, 1, 2, 3, 4, 5, 6, 7, 8, 9], { shape: [2, 5] });
  assert.deepEqual([...x.slice(1, 0, 5, 2).readSync()], [0, 2, 4, 5, 7, 9]);
  assert.deepEqual([...add(x.slice(-1, 1, undefined, 3), 10).readSync()], [11, 14, 16, 19]);
  assert.deepEqual(
    [x.slice(1, 2, 2, 3).shape, x.slice(1, 2, 4, 2 ** 50).strides],
    [
      [2, 0],
      [5, 1],
    ],
  );
  x.slice(1, 1, 5, 2).write([-1, -3, -6, -8]);
  assert.deepEqual([...x.readSync()], [0, -1, 2, -3, 4, 5, -6, 7, -8, 9]);
  for (const step of [0, -1, 1.5, null]) assertThrows(() => x.slice(1, 0, 5, step), "INVALID_ARGUMENT", /step must be/);
  const blocks = device.zeros({ shape: [4, 64], dtype: "q8_0" });
  assert.deepEqual(blocks.slice(0, 0, 4, 2).shape, [2, 64]);
  assertThrows(() => blocks.slice(1, 0, 64, 2), "INVALID_SHAPE", /must stay the innermost/);
});

test("scope keeps what is returned in Maps, Sets and instances, and frees the rest", () => {
  const hidden = Symbol("hidden");
  class Layer {
    device = device;
    self = this;
    values = new Float32Array(1e6);
    parts = new Map([[vector(1), new Set([{ deep: [vector(2)] }])]]);
    [hidden] = vector(3);
    get costly() {
      throw new Error("a getter was called");
    }
  }
  const before = device.memory().liveAllocations;
  const layer = device.scope(() => device.scope(() => vector(9) && new Layer()));
  const [[key, [{ deep }]]] = layer.parts;
  assert.deepEqual(
    [key, deep[0], layer[hidden]].map((it) => it.readSync()[0]),
    [1, 2, 3],
  );
  assert.equal(device.memory().liveAllocations, before + 3);
});

test("a graph's result cannot be read before its first replay", () => {
  const graph = device.capture(() => add(vector(1), 1));
  assertThrows(() => graph.result.readSync(), "INVALID_ARGUMENT", /replay its graph first/);
  assert.equal(graph.replay().readSync()[0], 2);
});

test("scope finds a tensor under any key, and on a tensor or a function", () => {
  const key = Symbol("key");
  const [object, tensor, fn] = device.scope(() => [
    Object.defineProperty({ [key]: vector(1) }, "hidden", { value: vector(2) }),
    Object.assign(vector(0), { grad: vector(3) }),
    Object.assign(() => {}, { weight: vector(4) }),
  ]);
  assert.deepEqual(
    [object[key], object.hidden, tensor.grad, fn.weight].map((it) => it.readSync()[0]),
    [1, 2, 3, 4],
  );
});

test("scope keeps the tensors of a plan or an optimizer that it returns", () => {
  const plan = device.scope(() => planConv(vector(1, 2).reshape([1, 1, 2]), vector(3).reshape([1, 1, 1])));
  assert.deepEqual([...plan.run({ out: device.empty(plan.output) }).readSync()], [3, 6]);
  const weight = vector(1);
  device.scope(() => adam([weight], { learningRate: 0.5, eps: 0 })).step([vector(4)]);
  assert.ok(Math.abs(weight.readSync()[0] - 0.5) < 1e-6);
});

test("a tensor that its scope could not see says so", () => {
  const get = device.scope(() => {
    const x = vector(1);
    return () => x;
  });
  assertThrows(
    () => add(get(), 1),
    "DISPOSED",
    /the scope that it was made in did not return it, or only in a closure/,
  );
});
