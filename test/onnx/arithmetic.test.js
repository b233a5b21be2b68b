// What onnxruntime cannot vouch for: the edges of each type, the host's arithmetic, accuracy, and random numbers.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { InferenceSession, Tensor } from "warpsmith/onnx";
import "../support/no-tuning.js";
import { constant, encodeModel, float, node, runGraph, runNode, tensor, typeCode } from "../support/onnx.js";
import { assertRejects } from "../support/tensors.js";

const device = openDevice("cpu", { threads: 1 });
after(() => device.dispose());

const longs = (values, dims) => tensor("int64", values, dims);
const floats = (values, dims) => tensor("float32", values, dims);

/** With constants, which the host computes on where it can, and with feeds. */
async function check(operator, inputs, attributes, want) {
  for (const given of [inputs.map(constant), inputs]) {
    const [{ type, data, dims }] = await runNode(device, operator, given, attributes);
    assert.deepEqual({ type, data: [...data], dims }, { ...want, data: [...want.data] }, operator);
  }
}

test("integer division truncates, and Mod takes the sign that fmod asks for", async () => {
  const big = 2n ** 62n + 1n;
  const operands = [longs([-7, 7, -1, -big]), longs([2, -2, 3, 2])];
  await check("Div", operands, {}, longs([-3, -3, 0, -big / 2n]));
  await check("Mod", operands, { fmod: 1 }, longs([-1, 1, -1, -1]));
  await check("Mod", operands, {}, longs([1, -1, 2, 1]));
  for (const zero of [longs([0]), constant(longs([0]))])
    await assertRejects(() => runNode(device, "Div", [constant(longs([1])), zero]), "INVALID_ARGUMENT", /zero/);
});

test("integers wrap in their own type", async () => {
  const shorts = (values) => tensor("int16", values);
  await check("Add", [shorts([32767, -32768]), shorts([1, -1])], {}, shorts([-32768, 32767]));
  await check("Cast", [longs([65535, 2n ** 40n + 3n])], { to: typeCode("int16") }, shorts([-1, 3]));
  const ints = (values, dims) => tensor("int32", values, dims);
  const big = 2 ** 31 - 1;
  await check("Mul", [ints([big, 3]), ints([big, -4])], {}, ints([1, -12]));
  await check("ReduceSum", [ints([big, 2])], {}, ints([-big]));
  await check("MatMul", [ints([big, -3], [1, 2]), ints([big, 5], [2, 1])], {}, ints([-14], [1, 1]));
});

test("u64 keeps its order and its value past 2^63", async () => {
  const unsigned = (values) => tensor("uint64", values);
  const a = [2n ** 64n - 1n, 2n ** 63n, 5n, 2n ** 64n - 2n];
  const b = [3n, 2n ** 63n - 1n, 2n ** 63n + 1n, 2n ** 63n];
  const operands = [unsigned(a), unsigned(b)];
  await check("Div", operands, {}, unsigned(a.map((it, i) => it / b[i])));
  await check("Less", operands, {}, tensor("bool", [0, 0, 1, 0]));
  await check(
    "BitShift",
    [unsigned(a), unsigned([1, 0, 64, 63])],
    { direction: "RIGHT" },
    unsigned([a[0] / 2n, a[1], 0, 1]),
  );
  await check("Cast", [unsigned(a)], { to: typeCode("float32") }, floats(a.map(Number)));
  await check(
    "Cast",
    [floats([2 ** 63 + 2 ** 40, 7.9])],
    { to: typeCode("uint64") },
    unsigned([2n ** 63n + 2n ** 40n, 7]),
  );
});

test("a cast to fp8 saturates unless told not to, and one to four bits rounds", async () => {
  const x = floats([0.3, -2.6, 9, 1e6, -Infinity]);
  for (const [attributes, want] of [
    [{ to: 17 }, [0.3125, -2.5, 9, 448, -448]],
    [{ to: 17, saturate: 0 }, [0.3125, -2.5, 9, Number.NaN, Number.NaN]],
    [{ to: 19 }, [0.3125, -2.5, 8, 57344, -57344]],
    [{ to: 19, saturate: 0 }, [0.3125, -2.5, 8, Infinity, -Infinity]],
    [{ to: typeCode("int4") }, [0, -3, 0, 0, 0]],
    [{ to: typeCode("uint4") }, [0, 0, 9, 0, 0]],
  ]) {
    const nodes = [node("Cast", ["x"], ["narrow"], attributes), node("Cast", ["narrow"], ["y"], { to: 1 })];
    const { y } = await runGraph(device, { nodes, outputs: ["y"] }, { x });
    assert.deepEqual([...y.data], want);
  }
});

test("BitCast keeps every bit, a NaN's too", async () => {
  const bits = [0x7d01, 0xfc00, 0x0001];
  await check("BitCast", [tensor("float16", bits)], { to: typeCode("int16") }, tensor("int16", bits));
  await check("BitCast", [tensor("int16", bits)], { to: typeCode("float16") }, tensor("float16", bits));
  await check("BitCast", [floats([1, -2])], { to: typeCode("uint32") }, tensor("uint32", [0x3f800000, 0xc0000000]));
});

test("arithmetic on shapes launches nothing", async () => {
  const nodes = [
    node("Shape", ["x"], ["shape"]),
    node("Gather", ["shape", "last"], ["width"]),
    node("Cast", ["width"], ["real"], { to: typeCode("float32") }),
    node("Sqrt", ["real"], ["root"]),
    node("Ceil", ["root"], ["rounded"]),
    node("Cast", ["rounded"], ["side"], { to: typeCode("int64") }),
    node("ReduceProd", ["shape"], ["count"]),
    node("Div", ["count", "side"], ["rows"]),
    node("Unsqueeze", ["side", "front"], ["columns"]),
    node("Concat", ["rows", "columns"], ["pair"], { axis: 0 }),
    node("Less", ["pair", "last"], ["isOpen"]),
    node("Where", ["isOpen", "last", "pair"], ["target"]),
    node("Reshape", ["x", "target"], ["y"]),
  ];
  const graph = { nodes, constants: { last: longs([-1], []), front: longs([0]) }, outputs: ["y"] };
  const x = floats(new Array(160).fill(1), [10, 16]);
  const launches = await device.record(async () =>
    assert.deepEqual((await runGraph(device, graph, { x })).y.dims, [40, 4]),
  );
  assert.deepEqual(launches, []);
});

test("an empty tensor can be reshaped with an open size, and joined to any other", async () => {
  await check("Reshape", [floats([], [0, 2, 3]), longs([0, -1])], {}, floats([], [0, 6]));
  await check("Concat", [longs([]), longs([1, 2], [1, 2])], { axis: 1 }, longs([1, 2], [1, 2]));
});

test("Pad mirrors and wraps more than once, and Range outgrows the host", async () => {
  const inputs = [longs([1, 2, 3]), longs([5, 4])];
  await check("Pad", inputs, { mode: "reflect" }, longs([2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3]));
  await check("Pad", inputs, { mode: "wrap" }, longs([2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1]));
  const terms = Array.from({ length: 20000 }, (_, i) => 5 - 3 * i);
  await check(
    "Range",
    [5, -59993, -3].map((it) => longs([it], [])),
    {},
    longs(terms),
  );
});

for (const [type, epsilon] of [
  ["float32", 2 ** -24],
  ["float64", 2 ** -53],
])
  test(`the circular and hyperbolic functions are within 3 ulp in ${type}`, async () => {
    const sizes = [
      0, 1e-30, 1e-9, 1e-4, 0.3, 0.414, 0.415, 0.7, 0.9999, 1, 1.0001, 2.41, 2.42, 19, 21, 89, 710, 1e9, 1e30,
    ];
    const x = tensor(type, [...sizes, ...sizes.map((it) => -it), Infinity, -Infinity, Number.NaN]);
    const outputs = ["Tan", "Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"];
    const results = await runGraph(device, { nodes: outputs.map((it) => node(it, ["x"], [it])), outputs }, { x });
    for (const name of outputs)
      for (const [i, want] of x.data.map(Math[name.toLowerCase()]).entries()) {
        const got = results[name].data[i];
        const isClose = Number.isFinite(want) && Math.abs(got - want) < 6 * epsilon * Math.abs(want);
        assert.ok(Object.is(got, want) || isClose, `${name}(${x.data[i]}) is ${got}, and should be ${want}`);
      }
  });

/** The results of two runs of one session. */
async function drawTwice(operator, attributes, x) {
  const graph = { nodes: [node(operator, x ? ["x"] : [], ["y"], attributes)], inputs: x && { x }, outputs: ["y"] };
  const session = await InferenceSession.create(encodeModel(graph), { device });
  const run = async () => [...(await session.run(x ? { x: new Tensor(x.type, x.data, x.dims) } : {})).y.data];
  const draws = [await run(), await run()];
  await session.release();
  return draws;
}

const meanOf = (values) => values.reduce((a, b) => a + b) / values.length;
const assertNear = (got, want, slack) => assert.ok(Math.abs(got - want) < slack, `${got} should be near ${want}`);

test("random numbers are new at every run, and repeat only with a seed", async () => {
  const seeded = { shape: [8], seed: float(0.5) };
  const draws = await drawTwice("RandomUniform", seeded);
  assert.notDeepEqual(draws[0], draws[1]);
  assert.deepEqual(await drawTwice("RandomUniform", seeded), draws);
  assert.notDeepEqual(
    await drawTwice("RandomUniform", { shape: [8] }),
    await drawTwice("RandomUniform", { shape: [8] }),
  );
});

test("random numbers follow their distributions", async () => {
  const seed = float(1);
  const x = floats(new Array(10000).fill(0.25));
  const [uniform] = await drawTwice("RandomUniformLike", { seed, low: float(2), high: float(4) }, x);
  assert.ok(uniform.every((it) => it >= 2 && it <= 4));
  assertNear(meanOf(uniform), 3, 0.025);
  const [normal] = await drawTwice("RandomNormalLike", { seed, mean: float(1), scale: float(2) }, x);
  assertNear(meanOf(normal), 1, 0.08);
  assertNear(meanOf(normal.map((it) => Number(Math.abs(it - 1) < 2))), 0.6827, 0.02);
  assertNear(meanOf((await drawTwice("Bernoulli", { seed }, x))[0]), 0.25, 0.02);
  const chances = [0.1, 0, 0.6, 0.3];
  const [classes] = await drawTwice("Multinomial", { seed, sample_size: 10000 }, floats(chances.map(Math.log), [1, 4]));
  for (const [i, chance] of chances.entries())
    assertNear(meanOf(classes.map((it) => Number(it === i))), chance, chance ? 0.02 : 1e-9);
});

test("a malformed node is refused", async () => {
  const x = longs([1, 2, 3]);
  for (const [operator, inputs, attributes, code, pattern] of [
    ["Add", [x, floats([1])], {}, "INVALID_FILE", /one type/],
    ["Add", [x, longs([1, 2])], {}, "INVALID_SHAPE", /broadcast/],
    ["Sqrt", [x], {}, "UNSUPPORTED", /floats/],
    ["Gather", [x, longs([-4])], {}, "INVALID_ARGUMENT", /index|indices/],
    ["Reshape", [x, longs([2, -1])], {}, "INVALID_SHAPE", /reshaped/],
    ["Expand", [x, longs([2])], {}, "INVALID_SHAPE", /broadcast/],
    ["Slice", [x, longs([0]), longs([1]), longs([0]), longs([0])], {}, "INVALID_ARGUMENT", /step/],
    ["Transpose", [x], { perm: [0, 0] }, "INVALID_ARGUMENT", /twice/],
    ["Concat", [x, longs([1], [1, 1])], { axis: 0 }, "INVALID_SHAPE", /join/],
    ["Cast", [x], { to: 8 }, "UNSUPPORTED", /data type 8/],
  ])
    for (const given of [inputs, inputs.map(constant)])
      await assertRejects(() => runNode(device, operator, given, attributes), code, pattern);
});
