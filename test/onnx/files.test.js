// Reading models: their tensors, functions and external data, and the refusal of bad ones.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { openDevice } from "warpsmith";
import { InferenceSession } from "warpsmith/onnx";
import { encodeModel, float, graphProto, node, nodeProto, tensor } from "../support/onnx.js";
import { temporaryFolder } from "../support/process.js";

const device = openDevice("cpu", { threads: 1 });
const folder = temporaryFolder();
afterEach(() => assert.equal(device.memory().liveBytes, 0));

const X = { x: tensor("float32", [1, -2]) };
const load = (model, options) => InferenceSession.create(model, { device, ...options });
const isInvalid = (model, message) => assert.rejects(load(model), { code: "INVALID_FILE", message });

async function run(model, feeds = {}, options = {}) {
  const session = await load(model, options);
  const results = await session.run(feeds).finally(() => session.release());
  return Object.values(results).map(({ data }) => [...data]);
}

/** A graph with `fields` of `GraphProto` as they are given. */
function modelOf(graph, fields, more) {
  const whole = { nodes: [], outputs: ["y"], ...graph };
  return encodeModel(whole, { graph: { ...graphProto(whole), ...fields }, ...more });
}

const holding = (proto) => modelOf({}, { initializer: [{ name: "y", dataType: 1, ...proto }] });

function write(path, contents) {
  mkdirSync(dirname(join(folder, path)), { recursive: true });
  writeFileSync(join(folder, path), contents);
  return join(folder, path);
}

function external(location, count, { offset = 0, dataType = 1 } = {}) {
  const externalData = Object.entries({ location, offset: `${offset}` }).map(([key, value]) => ({ key, value }));
  return { dataType, dims: [BigInt(count)], dataLocation: 1, externalData };
}

const call = (name, inputs, outputs, attributes) => node(`local.${name}`, inputs, outputs, attributes);
const define = (name, nodes, more) => ({ domain: "local", name, input: ["x"], output: ["y"], node: nodes, ...more });

test("elements come from each of the typed fields", async () => {
  const cases = [
    [{ floatData: [1.5, -2] }, [1.5, -2]],
    [{ dataType: 11, doubleData: [0.1, 2] }, [0.1, 2]],
    [{ dataType: 5, int32Data: [-300, 7] }, [-300, 7]],
    [{ dataType: 6, int32Data: [-(2 ** 31), 1] }, [-(2 ** 31), 1]],
    [{ dataType: 22, int32Data: [0x9f] }, [0x9f]],
    [{ dataType: 7, int64Data: [2n ** 63n - 1n, -(2n ** 53n) - 1n] }, [2n ** 63n - 1n, -(2n ** 53n) - 1n]],
    [{ dataType: 12, uint64Data: [2n ** 32n - 1n, 0n] }, [2 ** 32 - 1, 0]],
    [{ dataType: 13, uint64Data: [2n ** 64n - 1n, 1n] }, [2n ** 64n - 1n, 1n]],
  ];
  for (const [proto, values] of cases) assert.deepEqual(await run(holding({ dims: [2n], ...proto })), [values]);
  const nodes = [node("Constant", [], ["y"], { value_ints: [2n ** 63n - 1n] })];
  assert.deepEqual(await run(modelOf({ nodes })), [[2n ** 63n - 1n]]);
});

test("sparse initializers are made dense", async () => {
  const values = { name: "y", dataType: 1, dims: [2n], floatData: [5, 6] };
  const sparse = (dims, int64Data, shape = [2n, 2n]) =>
    modelOf({}, { sparseInitializer: [{ values, dims: shape, indices: { dataType: 7, dims, int64Data } }] });
  assert.deepEqual(await run(sparse([2n], [1n, 2n])), [[0, 5, 6, 0]]);
  assert.deepEqual(await run(sparse([2n, 2n], [0n, 1n, 1n, 1n])), [[0, 5, 0, 6]]);
  await isInvalid(sparse([2n], [1n, 4n]), /index 4 lies outside/);
  await isInvalid(sparse([2n], [1n, 2n], [2n ** 40n]), /bytes in sparse tensors/);
});

test("nodes may come in any order, and initializers may be listed as inputs", async () => {
  const branch = { nodes: [node("Neg", ["sum"], ["z"])], outputs: ["z"] };
  const nodes = [
    node("If", ["c"], ["y"], { then_branch: branch, else_branch: branch }),
    node("Add", ["x", "w"], ["sum"]),
  ];
  const constants = { w: X.x, c: tensor("bool", [1]) };
  assert.deepEqual(await run(modelOf({ inputs: ["w", "x"], nodes, constants }), X), [[-2, 4]]);
});

test("functions nest, with references, defaults, overloads and their own opsets", async () => {
  const referring = (proto, name, refAttrName) => ({
    ...nodeProto(proto),
    attribute: [{ name, type: 1, refAttrName }],
  });
  const functions = [
    define("Outer", [referring(call("Leaky", ["x"], ["y"]), "slope", "outer")]),
    define("Leaky", [referring(node("LeakyRelu", ["x"], ["y"]), "alpha", "slope")], {
      attributeProto: [{ name: "slope", type: 1, f: 0.5 }],
    }),
    // Only up to opset 10 is the bound an attribute.
    define("Leaky", [nodeProto(node("Clip", ["x"], ["y"], { max: float(0) }))], {
      overload: "old",
      opsetImport: [{ domain: "", version: 10n }],
    }),
    define("Bound", [nodeProto(node("Clip", ["x", "min"], ["y"]))], { input: ["x", "min"], output: ["y", "x"] }),
  ];
  const calls = [
    nodeProto(call("Outer", ["x"], ["a"], { outer: float(2) })),
    nodeProto(call("Outer", ["x"], ["y"])),
    { ...nodeProto(call("Leaky", ["x"], ["b"])), overload: "old" },
    nodeProto(call("Bound", ["x"], ["", "c"])),
  ];
  const model = modelOf({ inputs: X, outputs: ["a", "y", "b", "c"] }, { node: calls }, { functions });
  assert.equal((await run(model, X)).join(" "), "1,-4 1,-1 0,-2 1,-2");
});

test("one refusal lists all that is missing", async () => {
  const branch = { nodes: [node("Frob", [], ["z"])], outputs: ["z"] };
  const nodes = [
    node("If", ["x"], ["a"], { then_branch: branch, else_branch: branch }),
    node("Softmax", ["short"], ["b"], { odd: 1 }),
    call("F", ["x"], ["y"]),
  ];
  const functions = [define("F", [nodeProto(node("ai.onnx.ml.Scaler", ["x"], ["y"]))])];
  const graph = graphProto({
    inputs: { ...X, short: { type: "int4" }, wide: { type: "bfloat16" } },
    nodes,
    outputs: ["y"],
  });
  graph.input.push({ name: "list", type: { value: { case: "sequenceType", value: {} } } });
  graph.initializer.push({ name: "words", dataType: 8 });
  const error = await load(modelOf({}, graph, { functions, opset: 99 })).catch((it) => it);
  assert.equal(error.code, "UNSUPPORTED");
  for (const part of ["Frob", "ai.onnx.ml.Scaler", "attribute odd", "of i4", "bf16", "sequences", "string", "opset 99"])
    assert.ok(error.message.includes(part), `${part} in ${error.message}`);
  await assert.rejects(load(modelOf({ inputs: X, nodes: [node("Relu", ["x"], ["y"])] }, {}, { opset: 6 })), /opset 6/);
});

test("with static shapes, what only a translation refuses is refused at load", async () => {
  const nodes = [node("Cast", ["x"], ["bits"], { to: 22 }), node("Softmax", ["bits"], ["y"])];
  await assert.rejects(load(modelOf({ inputs: X, nodes })), {
    code: "UNSUPPORTED",
    message: /Softmax "y": inputs of i4/,
  });
});

test("external data comes from beside the model, from a cache's links, or from the caller", async () => {
  const data = new Uint8Array(Float32Array.from({ length: 101 }, (_, i) => i).buffer);
  const expected = [Array.from({ length: 100 }, (_, i) => i + 1)];
  const model = holding(external("./sub/w.bin", 100, { offset: 4 }));
  const path = write("plain/sub/w.bin", data);
  assert.deepEqual(await run(write("plain/m.onnx", model)), expected);
  for (const given of [data, data.buffer, new Blob([data]), path])
    assert.deepEqual(await run(model, {}, { externalData: [{ path: "sub/w.bin", data: given }] }), expected);
  await isInvalid(model, /externalData/);

  write("hub/blobs/a", holding(external("m.data", 100, { offset: 4 })));
  write("hub/blobs/b", data);
  const snapshot = dirname(write("hub/snapshots/main/config.json", "{}"));
  symlinkSync("../../blobs/a", join(snapshot, "m.onnx"));
  symlinkSync("../../blobs/b", join(snapshot, "m.data"));
  assert.deepEqual(await run(join(snapshot, "m.onnx")), expected);

  const attribute = [{ name: "value", type: 4, t: external("sub/w.bin", 1, { offset: 8 }) }];
  const filling = [{ ...nodeProto(node("ConstantOfShape", ["shape"], ["y"])), attribute }];
  const filled = modelOf({ constants: { shape: tensor("int64", [2]) } }, { node: filling });
  assert.deepEqual(await run(write("plain/filled.onnx", filled)), [[2, 2]]);
});

test("external data may lie past 4 GiB, and take several pieces", async () => {
  const count = 2 ** 20 + 3;
  const path = write("far/w.bin", "");
  truncateSync(path, 2 ** 32);
  const values = new Float32Array(count).fill(7, -4);
  writeFileSync(path, values, { flag: "a" });
  const session = await load(write("far/m.onnx", holding(external("w.bin", count, { offset: 2 ** 32 }))));
  assert.deepEqual((await session.run({})).y.data, values);
  await session.release();
});

test("external data cannot leave the model's folder, or its file", async () => {
  const outside = write("kept-out/w.bin", new Uint8Array(4));
  const inside = dirname(write("kept/w.bin", new Uint8Array(4)));
  symlinkSync(outside, join(inside, "link"));
  symlinkSync(dirname(outside), join(inside, "through"));
  const using = (...args) => write("kept/m.onnx", holding(external(...args)));
  for (const location of [
    outside,
    "../kept-out/w.bin",
    "a/../../kept-out/w.bin",
    "..\\w",
    "C:w",
    "link",
    "through/w.bin",
  ])
    await isInvalid(using(location, 1), /outside the model's folder/);
  await isInvalid(using("w.bin", 2 ** 40), /it has 4 bytes/);
  await isInvalid(using("w.bin", 1, { offset: -4 }), /offset "-4"/);
  await isInvalid(using("gone", 1), /"gone".*ENOENT/);
});

test("what is no model is named", async () => {
  await isInvalid(folder, /a folder/);
  await isInvalid(join(folder, "gone.onnx"), /ENOENT/);
  await isInvalid(new Uint8Array(), /empty/);
  await isInvalid(Buffer.from("version https://git-lfs.github.com/spec/v1\n"), /Git LFS/);
  await isInvalid(Buffer.from("\n<!DOCTYPE html>"), /HTML/);
  await isInvalid(Buffer.from("\x14\0\0\0ORTM"), /\.ort/);
  await isInvalid(holding({ dims: [9n], rawData: new Uint8Array(36) }).subarray(0, 40), /cut short/);
  truncateSync(write("huge.onnx", ""), 2 ** 31);
  await isInvalid(join(folder, "huge.onnx"), /more than 2147483647 bytes/);
  if (process.platform === "win32") return;
  execFileSync("mkfifo", [join(folder, "fifo")]);
  await isInvalid(join(folder, "fifo"), /not a regular file/);
});

test("malformed graphs and tensors are refused", async () => {
  const of = (...nodes) => modelOf({ inputs: X, nodes });
  await isInvalid(of(node("Neg", ["y"], ["a"]), node("Neg", ["a"], ["y"])), /cycle/);
  await isInvalid(of(node("Neg", ["z"], ["y"])), /nothing makes the value "z"/);
  await isInvalid(of(node("Neg", ["x"], ["y"]), node("Neg", ["x"], ["y"])), /"y" is made twice/);
  await isInvalid(holding({ dims: [2n ** 40n, 2n ** 40n] }), /no tensor can have/);
  await isInvalid(holding({ dims: [-1n] }), /no tensor can have/);
  await isInvalid(
    holding({ dims: [3n], rawData: new Uint8Array(8) }),
    /tensor "y": f32\[3\] takes 12 bytes, but it has 8/,
  );
  await isInvalid(holding({ dataType: 7, dims: [2n ** 40n], int64Data: [1n] }), /but it has 8/);
});

test("models that explode are refused", async () => {
  const calling = (functions) => modelOf({ inputs: X, nodes: [call("F0", ["x"], ["y"])] }, {}, { functions });
  const chain = (length, body) => Array.from({ length }, (_, i) => define(`F${i}`, body(`F${i + 1}`).map(nodeProto)));
  await isInvalid(calling(chain(1, () => [call("F0", ["x"], ["y"])])), /calls itself/);
  await isInvalid(calling(chain(70, (next) => [call(next, ["x"], ["y"])])), /levels of subgraphs and function calls/);
  let graph = { nodes: [], outputs: ["x"] };
  for (let i = 0; i < 40; i++) graph = { nodes: [node("If", ["x"], ["y"], { then_branch: graph })], outputs: ["y"] };
  await isInvalid(encodeModel(graph), /levels of nested messages/);
});

test("a session keeps none of the file alive", async () => {
  setFlagsFromString("--expose-gc");
  const constants = { w: tensor("float32", new Float32Array(100)), shape: tensor("int64", [1]) };
  const nodes = [node("ConstantOfShape", ["shape"], ["z"], { value: tensor("float32", [1]) })];
  const branch = { constants, nodes: [...nodes, node("Add", ["z", "w"], ["sum"])], outputs: ["sum"] };
  const file = new WeakRef(
    encodeModel({
      inputs: ["c"],
      nodes: [node("If", ["c"], ["y"], { then_branch: branch, else_branch: branch })],
      outputs: ["y"],
    }).slice().buffer,
  );
  const session = await load(file.deref());
  await setImmediate();
  runInNewContext("gc")();
  assert.equal(file.deref(), undefined);
  await session.release();
});
