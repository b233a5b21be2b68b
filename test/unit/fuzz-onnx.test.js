// Damaged ONNX models either run or are refused with a WarpsmithError, and leave nothing on the device.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { openDevice } from "warpsmith";
import { InferenceSession } from "warpsmith/onnx";
import { product } from "#internal/core";
import { TRANSLATIONS } from "#internal/onnx";
import { assertOwnError, CONTROLS, Dice, scaled } from "../support/fuzz.js";
import { encodeModel, float, node, nodeProto, tensor } from "../support/onnx.js";

const device = openDevice("cpu", { threads: 1 });
// The device keeps its flag for indices out of range from the first use on.
assert.ok(device.rangeFlag.address >= 0);
const { liveBytes } = device.memory();
const FEEDS = { x: tensor("float32", [1, -2, 3, 4, 5, -6], [2, 3]), n: tensor("int64", [2], []) };
const OPERATORS = [...TRANSLATIONS.keys(), "Constant", "local.F", "constructor", CONTROLS];
const ODD_BYTES = [0, 1, 2, 7, 8, 10, 0x1b, 0x7f, 0x80, 0xff];
const ODD_INTEGERS = [0, 1, -1, 2, 3, 7, 10, -100, 2 ** 31, 2 ** 40, -(2 ** 62)];
const NAMES = ["", "x", "n", "w", "y", "shape", "c", "s", "list", "__proto__"];

const SUM = { inputs: ["s", "row"], nodes: [node("Add", ["s", "row"], ["t"])], outputs: ["t", "t"] };
const BRANCH = { nodes: [node("local.F", ["s"], ["t"])], outputs: ["t"] };
const STEP = {
  inputs: ["i", "c", "s"],
  nodes: [node("If", ["c"], ["u"], { then_branch: BRANCH, else_branch: BRANCH })],
  outputs: ["c", "u", "i"],
};
const CONSTANTS = { w: tensor("float32", [1, 2, 3]), shape: tensor("int64", [3, -1]) };
const NODES = [
  [
    node("Reshape", ["x", "shape"], ["s"]),
    node("MatMul", ["w", "s"], ["t"]),
    node("Softmax", ["t"], ["y"], { axis: 0 }),
  ],
  [node("Loop", ["n", "", "x"], ["y", "all"], { body: STEP })],
  [node("Scan", ["w", "x"], ["last", "y"], { body: SUM, num_scan_inputs: 1, scan_input_axes: [0] })],
  [node("SplitToSequence", ["x"], ["list"], { axis: 1 }), node("SequenceAt", ["list", "n"], ["y"])],
];
const MODELS = NODES.map((nodes) => ({
  graph: {
    inputs: { x: { type: "float32", dims: [2, 3] }, n: { type: "int64" } },
    constants: CONSTANTS,
    nodes,
    outputs: ["y"],
  },
  body: [node("Constant", [], ["k"], { value_float: float(2) }), node("Mul", ["x", "k"], ["y"])],
}));

function encode({ graph, body }) {
  const functions = [{ domain: "local", name: "F", input: ["x"], output: ["y"], node: body.map(nodeProto) }];
  return encodeModel(graph, { functions });
}

/** Replaces a part of a model by another of its kind, so that the model can still be written. */
function mutate(dice, part) {
  if (typeof part === "number") return dice.pick(ODD_INTEGERS);
  if (typeof part === "string") return part.endsWith("32") || part.endsWith("64") ? "int32" : dice.pick(NAMES);
  if (Array.isArray(part)) return part.length === 0 ? part : dice.damage(part, part).filter((it) => it !== undefined);
  if (ArrayBuffer.isView(part))
    return part.with(0, (part instanceof BigInt64Array ? BigInt : Number)(dice.pick(ODD_INTEGERS)));
  if (part.operator && dice.below(2)) return { ...part, operator: dice.pick(OPERATORS), attributes: {} };
  return dice.replaceWithin(part, (inner) => (inner === part ? part : mutate(dice, inner)));
}

async function fuzz(topic, count, damage) {
  const dice = new Dice(topic);
  const outcomes = { ran: 0, refused: 0 };
  for (let run = 0; run < scaled(count); run++) {
    const [bytes, note] = damage(dice, dice.pick(MODELS));
    // Damage can make a loop endless, which is no fault of the file's.
    const signal = AbortSignal.timeout(300);
    try {
      const session = await InferenceSession.create(bytes, { device });
      await session.run(FEEDS, { signal }).finally(() => session.release());
      outcomes.ran++;
    } catch (error) {
      if (error !== signal.reason) assertOwnError(error, `case ${run}: ${note()}`);
      outcomes.refused++;
    }
    if (device.memory().liveBytes > liveBytes) assert.fail(`case ${run} leaks: ${note()}`);
  }
  assert.ok(outcomes.ran > 0 && outcomes.refused > scaled(count) / 8, inspect(outcomes));
}

test("bytes", () =>
  fuzz("onnx bytes", 50, (dice, model) => {
    const whole = encode(model);
    // Most changes of length stop at the first check, so most cases keep it.
    const bytes = dice.below(4)
      ? whole.with(dice.below(whole.length), dice.pick(ODD_BYTES))
      : dice.damage(whole, ODD_BYTES);
    return [Uint8Array.from(bytes), () => Buffer.from(bytes).toString("base64")];
  }));

test("structure", () =>
  fuzz("onnx structure", 30, (dice, model) => {
    const damaged = dice.replaceWithin(model, (part) => mutate(dice, part));
    return [encode(damaged), () => inspect(damaged, { depth: 12, breakLength: 200 })];
  }));

const TYPES = ["float32", "float32", "float32", "int64", "int64", "int32", "uint8", "int8", "bool", "float16", "int16"];
const SHAPES = [[], [1], [2], [0], [2, 2], [2, 0], [1, 2, 2], [1, 2, 2], [1, 2, 2, 2], [1, 2, 2, 2], [2, 1, 1, 1]];
const SMALL = [0, 1, 1, 1, 2, 2, -1, 3, -5];
const WORDS = ["", "NOTSET", "SAME_UPPER", "linear", "reflect", "add", "ij,jk->ik", "constructor"];

function oddTensor(dice, like) {
  const type = like && dice.below(2) ? like.type : dice.pick(TYPES);
  const dims = like && dice.below(2) ? like.dims : dice.pick(SHAPES);
  const values = Array.from({ length: product(dims) }, () => dice.pick(SMALL));
  return tensor(type, type === "bool" ? values.map((it) => it & 1) : values, dims);
}

function oddAttribute(dice) {
  const integer = () => dice.pick(dice.below(8) ? SMALL : ODD_INTEGERS);
  const list = () => Array.from({ length: dice.pick([0, 1, 2, 2, 4]) }, integer);
  const others = [() => float(dice.pick([0.5, -1, NaN])), () => dice.pick(WORDS), () => oddTensor(dice)];
  return dice.pick([integer, integer, integer, list, list, ...others])();
}

test("any operator on any inputs", () =>
  fuzz("onnx nodes", 50, (dice) => {
    const [operator, { attributes: names = [] }] = dice.pick([...TRANSLATIONS]);
    const attributes = Object.fromEntries(names.filter(() => !dice.below(3)).map((it) => [it, oddAttribute(dice)]));
    const constants = { a: oddTensor(dice) };
    for (const name of "bcd") constants[name] = oddTensor(dice, constants.a);
    const inputs = [..."abcdbcd"].slice(0, dice.pick([0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 7]));
    const given = inputs.map((name) => (dice.below(6) ? name : dice.pick(["", "x", "n"])));
    const outputs = ["y", "z", "v"].slice(0, dice.pick([1, 1, 1, 2, 3]));
    const graph = { inputs: FEEDS, constants, nodes: [node(operator, given, outputs, attributes)], outputs };
    const opset = 7 + dice.below(23);
    return [encodeModel(graph, { opset }), () => inspect({ opset, ...graph }, { depth: 12, breakLength: 200 })];
  }));
