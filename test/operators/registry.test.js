// What holds for every operator, checked on its examples. A new operator is tested here with no further line.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { copy, openDevice, trace } from "warpsmith";
import { check, DEFINITIONS, parseProblem, resultsOf, worstError } from "#internal/cli";
import { bindCall, inferCall, Tensor, View } from "#internal/runtime";
import { DEVICE_NAMES, onMostDevices } from "../support/devices.js";
import { Dice, scaled } from "../support/fuzz.js";
import { assertThrows } from "../support/tensors.js";

const DTYPES = ["f32", "f16", "bf16", "f64"];
const isSweep = scaled(1) > 1;
const reference = openDevice("cpu", { threads: 1 });
after(() => reference.dispose());

const prepare = (device, call, dtype) => parseProblem(call.split(" "), dtype).prepare(device);

/**
 * A sweep runs every example in every dtype. Otherwise each example gets one dtype, and where there are many devices,
 * all but the first run only one example of every third operator.
 */
function casesOf({ name, examples }, place) {
  const calls = examples.map((words) => `${name} ${words}`);
  if (isSweep) return calls.flatMap((call) => DTYPES.map((dtype) => [call, dtype]));
  const dice = new Dice(`${name} ${place}`);
  const cases = calls.map((call) => [call, dice.pick(DTYPES)]);
  if (place === 0 || DEVICE_NAMES.length <= 2) return cases;
  return (new Dice(name).below(3) + place) % 3 === 0 ? [dice.pick(cases)] : [];
}

/** A tree of results, with the dtype, shape and strides of each tensor or view in its place. */
function outline(value) {
  if (value instanceof Tensor || value instanceof View) return [value.dtype, [...value.shape], [...value.strides]];
  if (typeof value !== "object" || value === null) return value;
  return Object.entries(value).map(([key, item]) => [key, outline(item)]);
}

/** The bits of a call's results and of its arguments afterwards. Its results must be as `infer` declares them. */
function bitsOf(device, definition, call, dtype, perform = (run) => run()) {
  const { args, tensors, run } = prepare(device, call, dtype);
  const { planned, found } = bindCall(definition.parameters, args);
  const result = perform(run);
  assert.deepEqual(outline(result), outline(inferCall(definition, planned, found.length).problem.result), call);
  return [...resultsOf(result), ...tensors].map(([name, tensor]) => [name, tensor.readSync()]);
}

function replaced(tree, old, fresh) {
  if (tree === old) return fresh;
  if (Array.isArray(tree)) return tree.map((item) => replaced(item, old, fresh));
  if (tree?.constructor !== Object) return tree;
  return Object.fromEntries(Object.entries(tree).map(([key, item]) => [key, replaced(item, old, fresh)]));
}

/** One float input is repeated along one axis, by a stride of zero and then in memory. */
function checkExpanded(device, call, dtype) {
  const problem = parseProblem(call.split(" "), dtype);
  const { args, tensors } = problem.prepare(device);
  const [{ written }] = trace(() => void problem.operator.call(...args)).dataflow.nodes;
  if (written.length > 0) return;
  const axes = [...tensors.values()]
    .filter((tensor) => tensor.dtype === dtype)
    .flatMap((tensor) => tensor.shape.flatMap((size, axis) => (size > 1 ? [[tensor, axis]] : [])));
  if (axes.length === 0) return;
  const [tensor, axis] = new Dice(`${call} ${dtype}`).pick(axes);
  const expanded = copy(tensor.slice(axis, 0, 1)).expand(tensor.shape);
  copy(expanded, { out: tensor });
  const [got, wanted] = [expanded, tensor].map((it) => resultsOf(problem.operator.call(...replaced(args, tensor, it))));
  for (const [i, [name, result]] of wanted.entries()) {
    const error = worstError(got[i][1].readSync(), result.readSync());
    assert.ok(error <= 1e-4, `${call}: ${name} has an error of ${error} with axis ${axis} of ${tensor} expanded`);
  }
}

let places = 0;
onMostDevices("the examples", (device) => {
  const place = places++;
  for (const definition of DEFINITIONS) {
    const cases = casesOf(definition, place);
    if (cases.length === 0) continue;
    test(definition.name, async () => {
      const covered = new Set();
      for (const [call, dtype] of cases) {
        const what = `${call} --dtype ${dtype}`;
        const { failure, wrong, error, launches } = await check(
          device,
          reference,
          call,
          dtype,
          isSweep ? new Set() : covered,
        );
        assert.equal(failure?.message, undefined, `${what}: ${failure?.message}`);
        assert.deepEqual(wrong, [], `${what}: an error of ${error}, by ${wrong}`);
        const emulated = launches.filter(({ ptx }) => device.kind === "cpu" && ptx).map(({ name }) => name);
        assert.deepEqual(emulated, [], `${what} has no host kernel for ${emulated}`);
        device.scope(() => {
          const first = bitsOf(device, definition, call, dtype);
          const replayed = bitsOf(device, definition, call, dtype, (run) => trace(run).run());
          assert.deepEqual(replayed, first, `${what} gave other bits the second time, from a trace`);
          if (isSweep && dtype === "f32") checkExpanded(device, call, dtype);
        });
      }
    });
  }
});

test("every operator has examples, and refuses unknown options and extra arguments", () => {
  for (const { name, parameters, options, examples } of DEFINITIONS) {
    assert.ok(examples.length > 0, name);
    const problem = parseProblem([name, ...examples[0].split(" ")], "f32");
    const { call } = problem.operator;
    reference.scope(() => {
      const { args } = problem.prepare(reference);
      assert.equal(args.length, parameters.length + (options ? 1 : 0), name);
      assertThrows(() => call(...args, 1), "INVALID_ARGUMENT", new RegExp(`^${name}: it takes at most \\d arg`));
      if (!options) return;
      const withOption = (option) => () => call(...args.slice(0, -1), { ...args.at(-1), ...option });
      assertThrows(withOption({ colour: 1 }), "INVALID_ARGUMENT", new RegExp(`^${name}: .*"colour"`));
    });
  }
});
