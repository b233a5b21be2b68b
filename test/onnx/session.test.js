// onnxruntime-node's interface.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { mul, openDevice } from "warpsmith";
import ort, { InferenceSession, Tensor } from "warpsmith/onnx";
import { encodeModel, node, runNode, tensor } from "../support/onnx.js";

const device = openDevice("cpu", { threads: 1 });
// The device keeps its flag for indices out of range from the first use on.
assert.ok(device.rangeFlag.address >= 0);
const ROWS = { type: "float32", dims: ["batch", 2] };
const MODEL = encodeModel({
  inputs: { x: ROWS },
  constants: { w: tensor("float32", [10, 20]), table: tensor("float32", new Array(100).fill(1)) },
  nodes: [node("Add", ["x", "w"], ["sum"]), node("Neg", ["x"], ["negated"])],
  outputs: { sum: ROWS, negated: ROWS, x: ROWS, table: { type: "float32", dims: [100] } },
});
const rows = (...values) => new Tensor("float32", values, [values.length / 2, 2]);

/** Also checks that the session leaves nothing on the device. */
async function withSession(model, options, use) {
  const before = device.memory().liveBytes;
  const session = await InferenceSession.create(model, { device, ...options });
  await use(session);
  await session.release();
  assert.equal(device.memory().liveBytes, before);
}

test("it can be imported by name, as a default, and by require", () => {
  const required = createRequire(import.meta.url)("warpsmith/onnx");
  assert.ok(ort.Tensor === Tensor && required.InferenceSession === InferenceSession);
  assert.match(ort.env.versions.node, /^\d+\./);
  assert.equal(ort.listSupportedBackends()[0].name, "cpu");
});

test("Tensor takes each of onnxruntime's forms", async () => {
  const described = ({ type, data, dims, size }) => [type, data, dims, size];
  const floats = Float32Array.of(1, 2);
  assert.equal(new Tensor("float32", floats).data, floats);
  assert.deepEqual(described(new Tensor(floats, [2, 1])), ["float32", floats, [2, 1], 2]);
  assert.deepEqual(described(new Tensor("int64", [7], [])), ["int64", BigInt64Array.of(7n), [], 1]);
  assert.deepEqual(described(new Tensor([true, false])), ["bool", Uint8Array.of(1, 0), [2], 2]);
  assert.deepEqual(described(new Tensor(Uint8ClampedArray.of(9))), ["uint8", Uint8Array.of(9), [1], 1]);
  assert.equal(new Tensor("uint4", new Uint8Array(2), [3]).size, 3);
  const reshaped = new Tensor(floats).reshape([1, 2]);
  assert.deepEqual([reshaped.dims, reshaped.location, await reshaped.getData()], [[1, 2], "cpu", floats]);
  reshaped.dispose();
  assert.throws(() => reshaped.data, { code: "DISPOSED" });
  assert.throws(() => new Tensor(floats, [3]), { code: "INVALID_SHAPE", message: /length 3, got 2/ });
  for (const args of [[], [[1]], ["float", floats], ["int32", floats], ["int64", [0.5]], ["int4", [1]]])
    assert.throws(() => new Tensor(...args), { code: "INVALID_ARGUMENT" });
});

test("every type passes in and out", async () => {
  const feeds = [
    ...["float32", "float64", "int8", "int16", "int32", "int64"].map((type) => tensor(type, [-3, 0, 100])),
    ...["uint8", "uint16", "uint32", "uint64", "float16"].map((type) => tensor(type, [-1, 0, 1])),
    ...["int4", "uint4"].map((type) => tensor(type, [0x9f, 0x07], [3])),
    tensor("bool", [1], []),
    tensor("float32", [], [2, 0]),
  ];
  for (const feed of feeds) {
    const [{ type, data, dims }] = await runNode(device, "Identity", [feed]);
    assert.deepEqual([type, dims, data.buffer], [feed.type, feed.dims, feed.data.buffer]);
  }
});

test("names and metadata, with free dimensions overridden", async () => {
  await withSession(MODEL, {}, ({ inputNames, outputNames, inputMetadata, outputMetadata }) => {
    assert.deepEqual([inputNames, outputNames], [["x"], ["sum", "negated", "x", "table"]]);
    assert.deepEqual(inputMetadata, [{ name: "x", isTensor: true, type: "float32", shape: ["batch", 2] }]);
    assert.deepEqual(outputMetadata[3].shape, [100]);
  });
  await withSession(MODEL, { freeDimensionOverrides: { batch: 3 } }, async (session) => {
    assert.deepEqual(session.outputMetadata[0].shape, [3, 2]);
    await assert.rejects(session.run({ x: rows(1, 2) }), { message: /shape \[3, 2\], got \[1, 2\]/ });
  });
});

test("a model comes from part of an ArrayBuffer", async () => {
  const { buffer } = Uint8Array.of(255, ...MODEL, 255);
  const session = await InferenceSession.create(buffer, 1, MODEL.length, { device });
  assert.deepEqual(session.inputNames, ["x"]);
  await session.release();
  await assert.rejects(InferenceSession.create(buffer, 3, MODEL.length), { message: /byteLength/ });
});

test("a URL that names no file is refused", () =>
  assert.rejects(InferenceSession.create(new URL("file:///a%2Fb.onnx")), {
    code: "INVALID_ARGUMENT",
    message: /no file/,
  }));

test("fetches choose the outputs, and may be written into", () =>
  withSession(MODEL, {}, async (session) => {
    const x = rows(1, 2);
    assert.deepEqual(Object.keys(await session.run({ x }, ["negated"], { tag: "t" })), ["negated"]);
    const sum = rows(0, 0);
    const results = await session.run({ x }, { sum, negated: null });
    assert.equal(results.sum, sum);
    assert.deepEqual([...sum.data, ...results.negated.data], [11, 22, -1, -2]);
    await assert.rejects(session.run({ x }, { sum: rows(0, 0, 0, 0) }), { code: "INVALID_SHAPE" });
    for (const fetches of [[], ["y"], { sum: null, y: null }, { y: null }, null, 1])
      await assert.rejects(session.run({ x }, fetches), { code: "INVALID_ARGUMENT" });
  }));

test("an output that is not fetched is not computed", () => {
  const nodes = [node("Gather", ["x", "i"], ["bad"]), node("Neg", ["x"], ["y"])];
  return withSession(encodeModel({ inputs: ["x", "i"], nodes, outputs: ["bad", "y"] }), {}, async (session) => {
    const feeds = { x: rows(1, 2), i: new Tensor("int64", [5]) };
    assert.deepEqual([...(await session.run(feeds, ["y"])).y.data], [-1, -2]);
    await assert.rejects(session.run(feeds), { code: "INVALID_ARGUMENT" });
  });
});

test("wrong feeds are refused by name", () =>
  withSession(MODEL, {}, async (session) => {
    const refusals = [
      [undefined, /feeds must be an object/],
      [{}, /"x" is missing/],
      [{ x: rows(1, 2), w: rows(1, 2) }, /"w", which is no input/],
      [{ x: [1, 2] }, /"x": it must be a Tensor/],
      [{ x: new Tensor("int32", [1, 2], [1, 2]) }, /must be float32, got int32/],
      [{ x: new Tensor("float32", [1, 2]) }, /shape \[batch, 2\], got \[2\]/],
      [{ x: new Tensor("float32", [1], [1, 1]) }, /shape \[batch, 2\], got \[1, 1\]/],
      [{ x: tensor("float32", [1], [1, 2]) }, /length 2, got 1/],
      [{ x: { type: "float32", data: Int32Array.of(1, 2), dims: [1, 2] } }, /must be a Float32Array/],
    ];
    for (const [feeds, message] of refusals)
      await assert.rejects(session.run(feeds), { name: "WarpsmithError", message });
  }));

test("runs overlap, keep their own feeds, and finish before a release", () =>
  withSession(MODEL, {}, async (session) => {
    const x = rows(0, 0);
    const runs = [1, 2, 3].map((value) => {
      x.data.fill(value);
      return device.scope(() => [session.run({ x })])[0];
    });
    const released = session.release();
    await assert.rejects(session.run({ x }), { code: "DISPOSED" });
    await released;
    const sums = (await Promise.all(runs)).map(({ sum }) => sum.data[0]);
    assert.deepEqual(sums, [11, 12, 13]);
  }));

test("an aborted run rejects with the signal's reason", () =>
  withSession(MODEL, {}, async (session) => {
    const controller = new AbortController();
    const start = () => session.run({ x: rows(1, 2) }, { signal: controller.signal });
    const running = start();
    controller.abort("enough");
    for (const run of [running, start()]) await assert.rejects(run, (reason) => reason === "enough");
    await assert.rejects(session.run({ x: rows(1, 2) }, { terminate: true }), { message: /terminated/ });
  }));

test("a run that draws random numbers stops at an abort too", () => {
  const model = encodeModel({ inputs: { x: ROWS }, nodes: [node("RandomUniformLike", ["x"], ["y"])], outputs: ["y"] });
  return withSession(model, {}, async (session) => {
    const { pool } = device.backend;
    const lists = [];
    const controller = new AbortController();
    // The device gets no work until the run has rejected.
    pool.send = (list) => lists.push(list);
    const running = session.run({ x: rows(1, 2) }, { signal: controller.signal }).catch((reason) => reason);
    controller.abort("enough");
    const outcome = await Promise.race([running, setImmediate("still running")]);
    delete pool.send;
    for (const list of lists) pool.send(list);
    await device.synchronize();
    assert.equal(outcome, "enough");
  });
});

test("outputs stay on the device, with memory of their own", () =>
  withSession(MODEL, { preferredOutputLocation: "gpu-buffer" }, async (session) => {
    const own = device.tensor([1, 2], { shape: [2] });
    const x = Tensor.fromGpuBuffer(own, { dims: [1, 2], dispose: () => own.dispose() });
    const first = await session.run({ x });
    assert.throws(() => first.sum.data, { message: /getData/ });
    for (const { gpuBuffer } of [first.x, first.table]) mul(gpuBuffer, 0, { out: gpuBuffer });
    assert.deepEqual([...own.readSync()], [1, 2]);
    const running = session.run({ x: first.sum }, { sum: null, table: null, negated: x });
    for (const output of Object.values(first)) output.dispose();
    const { sum, table } = await running;
    assert.deepEqual([sum.location, ...(await sum.getData(true)), sum.location], ["gpu-buffer", 21, 42, "cpu"]);
    assert.deepEqual([(await table.getData(true))[0], ...own.readSync()], [1, -11, -22]);
    x.dispose();
    await assert.rejects(session.run({ x }), { code: "DISPOSED" });
  }));

test("sessions share a device, which closes after them and their outputs", async () => {
  const options = { executionProviders: ["coreml", { name: "cpu", useArena: true }], intraOpNumThreads: 1 };
  const a = await InferenceSession.create(MODEL, { ...options, preferredOutputLocation: { sum: "gpu-buffer" } });
  const b = await InferenceSession.create(MODEL, { ...options, graphOptimizationLevel: "all", extra: { session: {} } });
  assert.deepEqual([a.device === b.device, a.device.info.threads], [true, 1]);
  const { sum, negated } = await a.run({ x: rows(1, 2) });
  await Promise.all([a.release(), b.release(), b.release()]);
  assert.deepEqual([negated.location, ...(await sum.getData(true))], ["cpu", 11, 22]);
  assert.throws(() => a.device.memory(), { code: "DISPOSED" });
});

test("options that cannot be met are refused", async () => {
  const refusals = [
    [{ executionProviders: ["webgpu"] }, "UNSUPPORTED"],
    [{ executionProviders: [{ name: "cuda", deviceId: 999 }] }, "NO_DEVICE"],
    [{ extra: { optimization: { enable_gelu_approximation: "1" } } }, "UNSUPPORTED"],
    [{ optimizedModelFilePath: "a.onnx" }, "UNSUPPORTED"],
    [{ preferredOutputLocation: "texture" }, "UNSUPPORTED"],
    [{ preferredOutputLocation: { y: "cpu" } }, "INVALID_ARGUMENT"],
    [{ intraOpNumThreads: -1 }, "INVALID_ARGUMENT"],
    [{ threads: 1 }, "INVALID_ARGUMENT"],
  ];
  for (const [options, code] of refusals) await assert.rejects(InferenceSession.create(MODEL, options), { code });
});

test("names such as __proto__ are plain data", () => {
  const model = encodeModel({
    inputs: ["constructor"],
    nodes: [node("Neg", ["constructor"], ["__proto__"])],
    outputs: ["__proto__"],
  });
  return withSession(model, {}, async (session) => {
    await assert.rejects(session.run({}), { message: /"constructor" is missing/ });
    const [[name, { data }]] = Object.entries(await session.run({ constructor: rows(1, 2) }));
    assert.deepEqual([name, ...data], ["__proto__", -1, -2]);
  });
});
