// Every operator that takes quantized weights, with weights from every source, against float64.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as W from "warpsmith";
import { DEQUANTIZING, UNPACKING_ALGORITHMS } from "#internal/ops";
import { Dense } from "../support/arrays.js";
import { quantized } from "../support/blocks.js";
import { onEachDevice } from "../support/devices.js";
import { sweeps, unpack } from "../support/quantizers.js";
import { assertClose, assertThrows, randomSource, sampler, TOLERANCES } from "../support/tensors.js";

/** Weights may be rounded to the activations' dtype, and on the CPU activations and NF4's levels to 16 bits. */
const ROUNDED = { ...TOLERANCES, f32: 1e-4, f16: 2e-3, bf16: 1.6e-2 };
const EXPERTS = 5;
const HIDDEN = 64;
const INNER = 96;
const silu = (x) => x / (1 + Math.exp(-x));
const range = (length) => [...Array(length).keys()];

/** Packs integers into words, lowest first. */
function wordsOf(integers, bits) {
  const all = integers.reduceRight((high, value) => (high << BigInt(bits)) | BigInt(value), 0n);
  return range((integers.length * bits) / 32).map((i) => Number(BigInt.asIntN(32, all >> BigInt(32 * i))));
}

/** A random GPTQ layer in groups of 32, and its values. */
function gptqLayer(device, [n, k], bits, isActOrder, seed) {
  const random = randomSource(seed);
  const draw = (rows, columns, make) => range(rows).map(() => range(columns).map(make));
  const integer = () => Math.floor(((random() + 1) / 2) * 2 ** bits);
  const codes = draw(n, k, integer);
  const zeros = draw(k / 32, n, integer);
  const scales = draw(k / 32, n, () => Math.round(64 * random()) / 2 ** (6 + bits));
  const groupOf = range(k).map((column) => (isActOrder ? (column * 7 + seed) % k : column) >> 5);
  const tensor = (rows, dtype) => device.tensor(rows.flat(), { shape: [rows.length, rows[0].length], dtype });
  const packed = (rows) =>
    tensor(
      rows.map((row) => wordsOf(row, bits)),
      "i32",
    );
  const layer = {
    format: "gptq_v2",
    qweight: W.copy(packed(codes).permute([1, 0]), { layout: "contiguous" }),
    qzeros: packed(zeros),
    scales: tensor(scales, "f16"),
    gIdx: device.tensor(groupOf, { shape: [k], dtype: "i32" }),
  };
  const values = codes.flatMap((row, i) => row.map((code, j) => (code - zeros[groupOf[j]][i]) * scales[groupOf[j]][i]));
  return { layer, values };
}

// Each source gives `{ weight, values }` for `[n, k]` or `[experts, n, k]`.
const ggml = (dtype) => (device, shape, seed) => {
  // A slice of a larger tensor, as the gate and the up of a fused checkpoint are.
  const axis = shape.length - 2;
  const weight = quantized(device, shape.with(axis, shape[axis] + 1), dtype, "whole", seed).tensor.slice(axis, 1);
  return { weight, values: weight.readSync() };
};
const rounded = (options) => (device, shape, seed) => {
  const weight = W.quantize(sampler(device, seed)(shape, "f32").tensor, options);
  return { weight, values: unpack(weight).values.values };
};
const gptq = (bits, isActOrder) => (device, shape, seed) => {
  // The second expert's columns are in order, whatever those of the others are.
  const layers = range(shape.at(-3) ?? 1).map((i) =>
    gptqLayer(device, shape.slice(-2), bits, isActOrder && i !== 1, seed + i),
  );
  const weight = W.importWeight(shape.length > 2 ? layers.map(({ layer }) => layer) : layers[0].layer);
  return { weight, values: layers.flatMap(({ values }) => values) };
};

/** `[name, source, dtype of the activations]`. */
const SOURCES = [
  ["q4_1", ggml("q4_1"), "f16"],
  ["act-order GPTQ", gptq(3, true), "f32"],
  ["e4m3 in tiles", rounded({ format: "e4m3", block: [5, 40] }), "f16"],
  ["int4 with zero points", rounded({ format: "int4", block: 32, symmetric: false }), "bf16"],
  ["nvfp4", rounded({ format: "nvfp4", block: 16 }), "f32"],
  ["q8_0", ggml("q8_0"), "f64"],
];

/** Compiling takes most of the time, so the default run gives every source only to the CPU's native kernels. */
function sourcesFor(device) {
  if (process.env.WARPSMITH_TEST_DEVICES || (device.kind === "cpu" && device.info.emitter !== "wasm")) return SOURCES;
  return SOURCES.slice(0, device.kind === "cuda" ? 0 : 1);
}

/** One row times the transpose of one matrix of a stack. */
function times(row, { values }, n, matrix = 0) {
  const k = row.length;
  return range(n).map((line) => row.reduce((sum, value, i) => sum + value * values[(matrix * n + line) * k + i], 0));
}

function gated(row, gate, up, n, matrix) {
  const raised = times(row, up, n, matrix);
  return times(row, gate, n, matrix).map((value, i) => silu(value) * raised[i]);
}

function rowsOf({ dense: { shape, values } }) {
  return range(shape[0]).map((row) => Array.from(values.slice(row * shape[1], (row + 1) * shape[1])));
}

const denseOf = (rows) => new Dense([rows.length, rows[0].length], rows.flat());

function checkMoe(device, [gate, up, down], dtype, tokens, options) {
  const draw = sampler(device, tokens);
  const x = draw([tokens, HIDDEN], dtype, "contiguous", (uniform) => uniform / 2);
  const logits = draw([tokens, EXPERTS], "f64");
  const taken = range(EXPERTS).fill(0);
  const want = rowsOf(x).map((row, token) => {
    const scores = rowsOf(logits)[token];
    const chosen = range(EXPERTS)
      .sort((a, b) => scores[b] - scores[a])
      .slice(0, 2);
    const total = chosen.reduce((sum, expert) => sum + Math.exp(scores[expert]), 0);
    const sums = range(HIDDEN).fill(0);
    for (const expert of chosen.filter((it) => taken[it]++ < (options.capacity ?? Infinity))) {
      const values = times(gated(row, gate, up, INNER, expert), down, HIDDEN, expert);
      for (const [i, value] of values.entries()) sums[i] += (value * Math.exp(scores[expert])) / total;
    }
    return sums;
  });
  const got = W.moe(x.tensor, logits.tensor, {
    gate: gate.weight,
    up: up.weight,
    down: down.weight,
    topK: 2,
    ...options,
  });
  // Each of the three products brings its own error.
  assertClose(got, denseOf(want), 3 * ROUNDED[dtype]);
}

/** One group is empty, one is longer than a band of the skinny kernels, and two rows belong to none. */
function checkGrouped(device, stack, n, dtype, size = 1) {
  const ends = [3, 3, 4, 39, 41];
  const a = sampler(device, 5)([43, HIDDEN], dtype, "contiguous", (uniform) => size * uniform);
  const want = rowsOf(a).map((row, i) => {
    const group = ends.findIndex((end) => i < end);
    return group < 0 ? range(n).fill(0) : times(row, stack, n, group);
  });
  const got = W.groupedMatmul(a.tensor, stack.weight, device.tensor(ends, { shape: [EXPERTS], dtype: "i32" }), {
    transpose: true,
  });
  assertClose(got, denseOf(want), ROUNDED[dtype]);
}

onEachDevice("quantized weights from every source", (device) => {
  for (const [name, source, dtype] of sourcesFor(device)) {
    test(`${name}: linear, gatedLinear and embedding`, () => {
      const [gate, up] = [1, 2].map((seed) => source(device, [32, HIDDEN], seed));
      const x = sampler(device, 3)([3, HIDDEN], dtype);
      assertClose(
        W.linear(x.tensor, gate.weight),
        denseOf(rowsOf(x).map((row) => times(row, gate, 32))),
        ROUNDED[dtype],
      );
      const want = denseOf(rowsOf(x).map((row) => gated(row, gate, up, 32)));
      assertClose(W.gatedLinear(x.tensor, gate.weight, up.weight), want, 2 * ROUNDED[dtype]);

      const ids = [31, 0, 32, 7, -1, 7];
      const rows = ids.map((id) => range(HIDDEN).map((i) => gate.values[id * HIDDEN + i] ?? 0));
      const given = device.tensor(ids, { shape: [2, 3], dtype: "i32" });
      assertClose(
        W.embedding(gate.weight, given, { dtype, outOfRange: "zero" }),
        new Dense([2, 3, HIDDEN], rows.flat()),
      );
      assertThrows(
        () => W.embedding(gate.weight, given, { dtype }).readSync(),
        "INVALID_ARGUMENT",
        /a row of the table/,
      );
    });

    test(`${name}: moe, groupedMatmul and dequantize on stacks`, () => {
      const shapes = [
        [INNER, HIDDEN],
        [INNER, HIDDEN],
        [HIDDEN, INNER],
      ];
      const stacks = shapes.map((shape, i) => source(device, [EXPERTS, ...shape], 10 * i + 1));
      checkMoe(device, stacks, dtype, 2, { algorithm: "per-token" });
      if (device.kind === "cpu") checkMoe(device, stacks, dtype, 7, { algorithm: "per-token", capacity: 3 });
      checkMoe(device, stacks, dtype, 4, { algorithm: "grouped", capacity: 2 });
      const [gate, , down] = stacks;
      checkGrouped(device, gate, INNER, dtype);
      assertClose(W.dequantize(down.weight, { dtype }), new Dense([EXPERTS, HIDDEN, INNER], down.values));

      // Without `transpose`, the sum runs down the columns.
      const a = sampler(device, 4)([2, HIDDEN], dtype);
      const want = rowsOf(a).map((row) =>
        range(INNER).map((j) =>
          row.reduce((sum, value, i) => sum + value * down.values[(2 * HIDDEN + i) * INNER + j], 0),
        ),
      );
      const ends = device.tensor([0, 0, 2, 2, 2], { shape: [EXPERTS], dtype: "i32" });
      assertClose(W.groupedMatmul(a.tensor, down.weight, ends), denseOf(want));
    });
  }

  if (!sweeps(device)) return;
  test("the experts' three weights may each come from another source", () => {
    const gate = ggml("q5_0")(device, [EXPERTS, INNER, HIDDEN], 1);
    const up = gptq(8, false)(device, [EXPERTS, INNER, HIDDEN], 2);
    const { tensor, dense } = sampler(device, 3)([EXPERTS, HIDDEN, INNER], "f16");
    checkMoe(device, [gate, up, { weight: tensor, values: dense.values }], "f32", 1, {});
  });

  test("a global scale may have any float dtype", () => {
    const globalScale = device.tensor([2 ** -9], { shape: [], dtype: "f16" });
    const matrix = rounded({ format: "nvfp4", block: 16, globalScale })(device, [32, HIDDEN], 1);
    const x = sampler(device, 3)([3, HIDDEN], "f32");
    assertClose(
      W.linear(x.tensor, matrix.weight),
      denseOf(rowsOf(x).map((row) => times(row, matrix, 32))),
      ROUNDED.f32,
    );
  });

  const kernels =
    device.kind === "cpu" ? [] : [...UNPACKING_ALGORITHMS.filter(({ runsOn }) => runsOn === "gpu"), DEQUANTIZING.codes];
  for (const [index, algorithm] of kernels.entries()) {
    test(`${algorithm.name} takes groups, with an expert beyond f16's range`, (context) => {
      context.mock.method(algorithm, "cost", () => 0);
      const plan = context.mock.method(algorithm, "plan");
      // Each algorithm has its own size, so that it finds no plan of another's.
      const shape = [EXPERTS, 17 + index, HIDDEN];
      const values = Dense.from(shape, ([expert], i) => Math.sin(i) * (expert === 3 ? 1e6 : 3e4));
      const weight = W.quantize(device.tensor(values.values, { shape }), { format: "int8", block: 32 });
      checkGrouped(device, { weight, values: unpack(weight).values.values }, shape[1], "f16", 1e-3);
      assert.ok(plan.mock.callCount() > 0);
    });
  }
});

test("decoding takes no workspace for the experts that it does not use, nor embedding for the other rows", async () => {
  const device = W.openDevice("emulator", { target: "sm_90a", execute: false });
  const empty = (shape, dtype = "bf16") => device.empty({ shape, dtype });
  const sources = {
    q4_k: (shape) => empty(shape, "q4_k"),
    mxfp4: (shape) => W.quantize(empty(shape), { format: "mxfp4" }),
    e4m3: (shape) => W.quantize(empty(shape), { format: "e4m3", block: [128, 128] }),
  };
  for (const [name, source] of Object.entries(sources)) {
    const [gate, up, down] = [
      [64, 1024, 2048],
      [64, 1024, 2048],
      [64, 2048, 1024],
    ].map(source);
    // fp8 is not unpacked in registers, so it needs the codes and the values of two experts.
    const workspace = device.alloc((2 ** 16 + (name === "e4m3" ? 2 * 3.1 * 2 ** 21 : 0)) | 0);
    const launches = await device.record(() =>
      W.moe(empty([1, 2048]), empty([1, 64]), { gate, up, down, topK: 2, workspace }),
    );
    assert.equal(launches.filter((it) => it.name.startsWith("skinny_")).length, name === "e4m3" ? 0 : 2, name);

    const table = source([32000, 4096]);
    const lookups = await device.record(() => W.embedding(table, empty([3], "i32")));
    assert.ok(lookups.at(-1).grid[0] <= 48, name);
  }
  device.dispose();
});

test("weights that do not go together are refused", () => {
  const device = W.openDevice("emulator", { execute: false });
  const empty = (shape, dtype = "f32") => device.empty({ shape, dtype });
  const [int8, nf4] = ["int8", "nf4"].map((format) => W.quantize(empty([4, 64]), { format }));
  const stack = W.quantize(empty([3, 4, 64]), { format: "int8" });
  const layer = (n) => ({
    format: "gptq",
    qweight: empty([8, n], "i32"),
    qzeros: empty([2, n / 8], "i32"),
    scales: empty([2, n]),
  });
  for (const [action, code, pattern] of [
    [() => W.gatedLinear(empty([64]), int8, nf4), "INVALID_ARGUMENT", /gate is int8 and up is nf4/],
    [() => W.linear(empty([64]), stack), "INVALID_SHAPE", /must agree on in/],
    [() => W.embedding(stack, empty([1], "i32")), "INVALID_SHAPE", /\[rows, columns\]/],
    [() => W.dequantize({ ...stack, order: empty([2, 64], "i32") }), "INVALID_SHAPE", /i32\[64\] or i32\[3, 64\]/],
    [() => W.groupedMatmul(empty([2, 64]), stack, empty([3], "i32")), "INVALID_SHAPE", /b must be \[groups, 64, n\]/],
    [() => W.importWeight([layer(8), layer(16)]), "INVALID_SHAPE", /must be alike/],
    [() => W.importWeight([layer(8), { ...layer(8), format: "awq" }]), "INVALID_ARGUMENT", /format must be/],
    [() => W.importWeight([]), "INVALID_ARGUMENT", /plain object or a list/],
  ])
    assertThrows(action, code, pattern);
  device.dispose();
});
