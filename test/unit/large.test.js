// Offsets past 2³¹ and counts past 65,535, really executed. Untouched pages cost nothing, so a few rows that lie
// gibibytes apart make a small problem with huge offsets. Each result must match that of the same values held
// compactly, which the operators' own tests hold to float64.
import assert from "node:assert/strict";
import { totalmem } from "node:os";
import { after, before, describe, test } from "node:test";
import * as ws from "warpsmith";
import { f32, input, kernel, output, thread } from "warpsmith/kernel";
import { countOf } from "../support/arrays.js";
import { whyNotEmitter } from "../support/emitters.js";
import { scaled } from "../support/fuzz.js";
import { assertThrows, assertValuesClose, randomSource } from "../support/tensors.js";

const dtype = "f16";
const TOLERANCE = 0.01;
const reference = ws.openDevice("cpu", { threads: 1, emitter: "wasm" });
const emulator = ws.openDevice("emulator");
const cpus = ["wasm", ...(whyNotEmitter("avx2") ? [] : ["auto"])].map((emitter) => [
  `cpu:${emitter}`,
  ws.openDevice("cpu", { threads: 2, emitter }),
]);
after(() => {
  for (const device of [reference, emulator, ...cpus.map(([, cpu]) => cpu)]) device.dispose();
});

/**
 * Makes views whose axes lie in memory in some `order`, outermost first. The last index along the outermost, which
 * needs a size of three or more, is over `span` elements from the first.
 */
function farApart(device, type, span) {
  const arena = device.empty({ shape: [1.5 * span + 2 ** 22], dtype: type });
  let start = 0;
  const view = (shape, order = [0, 1]) => {
    const [count, ...rest] = order.map((axis) => shape[axis]);
    const pitch = 64 * Math.ceil((span + 1) / (count - 1) / 64);
    const rows = arena.slice(0, start, start + count * pitch).reshape([count, pitch]);
    start += 2 ** 12;
    const stored = rows.slice(1, 0, countOf(rest)).reshape([count, ...rest]);
    return stored.permute(shape.map((_, axis) => order.indexOf(axis)));
  };
  return { view, dispose: () => arena.dispose() };
}

/** Far images in channels-last memory, far channels, and far rows of pixels. Axes that a tensor lacks are left out. */
const ORDERS = ["0231", "1023", "2031"].map((order) => [...order].map(Number));

function orderFor(shape, order) {
  const present = order.filter((axis) => axis < shape.length);
  return shape[present[0]] >= 3 ? present : present.toSorted();
}

/** Runs `call` on tensors from `place`, and on compact ones with the same values. */
function assertMatchesCompact(shapes, call, place) {
  const random = randomSource(shapes.length);
  const values = shapes.map((shape) => new Float32Array(countOf(shape)).map(random));
  reference.scope(() => {
    const want = call(...shapes.map((shape, i) => reference.tensor(values[i], { shape, dtype })), {});
    const inputs = shapes.map(place);
    for (const [i, input] of inputs.entries()) input.write(values[i]);
    assertValuesClose(call(...inputs, { out: place(want.shape) }).readSync(), want.readSync(), TOLERANCE);
  });
}

const conv = (options) => (x, w, out) => ws.conv(x, w, { padding: 1, ...options, ...out });
const integers = ({ device }, values) => device.tensor(values, { shape: [values.length], dtype: "i32" });
const moe = (algorithm) => (x, logits, gate, down, out) =>
  ws.moe(x, logits, { gate, up: gate, down, topK: 2, algorithm, ...out });
const experts = [
  [4, 8],
  [4, 3],
  [3, 8, 8],
  [3, 8, 8],
];
const images = [3, 8, 6, 6];
const filters = [8, 8, 3, 3];

/** The shapes of the inputs, and the call, which is given them and then its `out` option. */
// biome-ignore format: a table
const FAR_CASES = {
  "matmul": [[[24, 16], [16, 24]], ws.matmul],
  "batched matmul": [[[3, 17, 8], [3, 8, 24]], ws.matmul],
  "rope": [[[3, 3, 4, 16]], (x, out) => ws.rope(x, integers(x, [5, 0, 9, 2]), out)],
  "grouped matmul": [[[24, 16], [3, 16, 24]], (a, b, out) => ws.groupedMatmul(a, b, integers(a, [5, 5, 20]), out)],
  "moe of a few tokens": [experts, moe("per-token")],
  "moe of many tokens": [experts, moe("grouped")],
  "linear": [[[24, 16], [24, 16]], ws.linear],
  "linear of a few rows": [[[12, 64], [24, 64]], ws.linear],
  "gemv": [[[8, 16], [16]], ws.gemv],
  "transposed gemv": [[[8, 16], [8]], (a, x, out) => ws.gemv(a, x, { transpose: true, ...out })],
  "implicit-gemm conv": [[images, filters], conv({ algorithm: "implicit-gemm" })],
  "winograd conv": [[images, filters], conv({ algorithm: "winograd" })],
  "im2col conv": [[images, filters], conv({ algorithm: "im2col" })],
  "fft conv": [[images, filters], conv({ algorithm: "fft" })],
  "pointwise conv": [[images, [8, 8, 1, 1]], conv({ padding: 0, algorithm: "direct" })],
  "separableConv": [[images, [8, 1, 3, 3], [8, 8, 1, 1]], (x, d, p, out) => ws.separableConv(x, d, p, { padding: 1, fused: true, ...out })],
  "convTranspose": [[images, filters], ws.convTranspose],
  "depthwise conv": [[images, [8, 1, 3, 3]], conv({ groups: 8 })],
  "convBackwardData": [[images, filters], (dy, w, out) => ws.convBackwardData(dy, w, { inputShape: [3, 8, 11, 11], stride: 2, padding: 1, ...out })],
  "convBackwardFilter": [[images, images], (x, dy, out) => ws.convBackwardFilter(x, dy, { filterShape: filters, padding: 1, ...out })],
  "maxPool": [[images], (x, out) => ws.maxPool(x, { size: 2, ...out })],
  "adaptiveAvgPool": [[images], (x, out) => ws.adaptiveAvgPool(x, { outputSize: 2, ...out })],
  "maxPoolBackward": [[images, [3, 8, 3, 3]], (x, dy, out) => ws.maxPoolBackward(x, dy, { size: 2, ...out })],
  "groupNormBackward": [[images, images], (x, dy, { out }) => ws.groupNormBackward(x, dy, { groups: 2, out: { gradInput: out } }).gradInput],
  "deformConvBackward": [[images, [3, 2, 6, 6], [8, 8, 1, 1], images], (x, at, w, dy, { out }) => ws.deformConvBackward(x, at, w, dy, { out: { gradOffsets: out } }).gradOffsets],
  "gru": [[[3, 3, 8], [24, 8]], (x, w, { out }) => ws.gru(x, { weight_ih_l0: w, weight_hh_l0: w }, { out: { output: out } }).output],
  "softmax": [[[3, 40]], ws.softmax],
  "rmsNorm": [[[3, 40], [40]], (x, weight, out) => ws.rmsNorm(x, { weight, ...out })],
  "addRmsNorm": [[[3, 40], [3, 40]], (x, residual, { out }) => ws.addRmsNorm(x, residual, out && { out: { output: out } }).output],
  "add": [[[3, 40], [3, 40]], ws.add],
  "transpose": [[[24, 16]], (x, out) => ws.copy(x.permute([1, 0]), out)],
  "reduce": [[images], (x, out) => ws.reduce(x, "sum", { axes: [0, 2], ...out })],
  "cumsum": [[[3, 40]], ws.cumsum],
  "gather": [[[3, 40]], (x, out) => ws.gather(x, integers(x, [2, 0, 2]), out)],
  "pad": [[[3, 40]], (x, out) => ws.pad(x, { padding: [2, 0], mode: "reflect", ...out })],
  "dropout": [[[3, 40]], (x, out) => ws.dropout(x, { seed: 1, ...out })],
  "embeddingBackward": [[[3, 40]], (dy, out) => ws.embeddingBackward(dy, integers(dy, [2, 0, 2]), { tableShape: [3, 40], ...out })],
  "attention": [[[3, 3, 3, 8], [3, 3, 4, 8], [3, 3, 4, 8]], ws.attention],
};

// Wasm has 4 GiB, so on the CPU an f16 reaches only byte offsets past 2³¹, and element offsets take 8 bits.
for (const [name, device, span, reach] of [
  ["emulator", emulator, 2 ** 32, "2³² elements"],
  ...cpus.map((cpu) => [...cpu, 2 ** 30, "2³¹ bytes"]),
]) {
  describe(`offsets past ${reach} on ${name}`, () => {
    let far;
    before(() => {
      far = farApart(device, dtype, span);
    });
    after(() => far.dispose());
    for (const [title, [shapes, call]] of Object.entries(FAR_CASES)) {
      test(title, () => {
        // Each order is another kernel to emulate, so only a sweep gives the emulator them all.
        const count = device === emulator && scaled(1) === 1 ? 1 : shapes[0].length > 2 ? 3 : 2;
        for (const order of ORDERS.slice(0, count))
          device.scope(() => assertMatchesCompact(shapes, call, (shape) => far.view(shape, orderFor(shape, order))));
      });
    }
  });
}

for (const [name, device] of [["emulator", emulator], ...cpus]) {
  test(`8-bit weights and copies past 2³¹ elements on ${name}`, () => {
    device.scope(() => {
      const far = farApart(device, "e4m3", 2 ** 31);
      const weight = far.view([3, 2]);
      const copied = far.view([3, 2]);
      weight.write([1, 2, 3, 4, 5, 6]);
      assert.deepEqual([...ws.copy(weight, { out: copied }).readSync()], [1, 2, 3, 4, 5, 6]);
      assert.deepEqual([...ws.linear(device.tensor([1, 10], { shape: [2] }), weight).readSync()], [21, 43, 65]);
    });
  });
}

test("overflowMask reads assignments past 2³¹ elements", () => {
  emulator.scope(() => {
    const assignments = farApart(emulator, "i32", 2 ** 31).view([3, 2]);
    assignments.write([0, 1, 1, 0, 2, 1]);
    const { dropped, counts } = ws.overflowMask(assignments, { experts: 3, capacity: 2 });
    assert.deepEqual([...dropped.readSync(), ...counts.readSync()], [0, 0, 0, 0, 0, 1, 2, 3, 1]);
  });
});

test("a transfer and a kernel both cross a 4 GiB boundary, and memory has limits", () => {
  emulator.scope(() => {
    const straddling = emulator.empty({ shape: [2 ** 30 + 8] }).slice(0, 2 ** 30 - 4, 2 ** 30 + 8);
    const written = straddling.slice(0, 0, 8);
    written.write([1, 2, 3, 4, 5, 6, 7, 8]);
    ws.add(written, written, { out: written });
    assert.deepEqual([...straddling.readSync()], [2, 4, 6, 8, 10, 12, 14, 16, NaN, NaN, NaN, NaN]);
  });
  assertThrows(() => emulator.empty({ shape: [2 ** 32 + 1] }), "OUT_OF_MEMORY", /limit is 16 GiB/);
  assertThrows(
    () => ws.openDevice("cpu", { emitter: "wasm" }).empty({ shape: [2 ** 30] }),
    "OUT_OF_MEMORY",
    /shares 4 GiB/,
  );
});

const [, native] = cpus.find(([name]) => name === "cpu:auto") ?? [];
const needsNative = {
  skip: (!native || totalmem() < 7 * 2 ** 30) && "it needs AVX2 and 7 GiB",
};

test(
  "the CPU holds more than 4 GiB, and both kinds of kernel reach what lies outside Wasm's memory",
  needsNative,
  () => {
    native.scope(() => {
      const farEnd = native.empty({ shape: [5 * 2 ** 28] }).slice(0, 5 * 2 ** 28 - 4);
      farEnd.write([1, 2, 3, 4]);
      assert.deepEqual([...ws.add(farEnd, farEnd, { out: farEnd }).readSync()], [2, 4, 6, 8]);
      const twice = kernel({ name: "twice", threads: 4, params: { x: input(f32), y: output(f32) } }, ({ x, y }) =>
        y.store(thread.x, x.load(thread.x).mul(2)),
      );
      assertThrows(() => native.launch(twice, { grid: 1 }, { x: farEnd, y: farEnd }), "OUT_OF_MEMORY", /shares 4 GiB/);
    });
    native.scope(() => {
      native.empty({ shape: [2 ** 29] });
      const outside = native.empty({ shape: [2, 2 ** 20] }).slice(1, 8, 12);
      const [x, y] = [0, 1].map((row) => outside.slice(0, row, row + 1));
      x.write([1, 2, 3, 4]);
      const shift = kernel({ name: "shift", threads: 4, params: { x: input(f32), y: output(f32) } }, (p) =>
        p.y.store(thread.x, p.x.load(thread.x).add(10)),
      );
      native.launch(shift, { grid: 1 }, { x, y });
      assert.deepEqual([...outside.readSync()], [1, 2, 3, 4, 11, 12, 13, 14]);
    });
  },
);

test("what lies outside Wasm's memory is copied back only if a PTX kernel may have written it", needsNative, (t) => {
  native.scope(() => {
    native.empty({ shape: [2 ** 29] });
    const [x, y, z] = [0, 1, 2].map(() => native.empty({ shape: [2 ** 20] }).slice(0, 0, 4));
    x.write([1, 2, 3, 4]);
    const memory = native.backend.allocator;
    assert.ok([x, y, z].every(({ storage }) => memory.outsideHeap.has(storage.allocation)));
    const copy = t.mock.method(memory, "copy");
    const transfersOf = ({ storage }) =>
      copy.mock.calls.filter((it) => it.arguments.includes(storage.allocation.address)).length;
    const shift = kernel({ name: "shift", threads: 4, params: { x: input(f32), y: output(f32) } }, (p) =>
      p.y.store(thread.x, p.x.load(thread.x).add(10)),
    );
    native.launch(shift, { grid: 1 }, { x, y });
    assert.deepEqual([x, y].map(transfersOf), [1, 2]);
    // Bare PTX does not say which of its pointers it writes through.
    native.loadPtx(shift.ptx("sm_80")).kernel("shift").launch({ grid: 1, block: 4 }, [y, z]);
    assert.deepEqual([...z.readSync()], [21, 22, 23, 24]);
  });
});

/** Like `FAR_CASES`, for `n` rows or images. */
// biome-ignore format: a table
const manyRows = (n) => ({
  "matmul": [[[n, 8], [8, 1]], ws.matmul],
  "linear": [[[1, 2], [n, 2]], ws.linear],
  "transposed gemv": [[[n, 2], [n]], (a, x, out) => ws.gemv(a, x, { transpose: true, ...out })],
  "depthwise conv": [[[n, 2, 1, 1], [2, 1, 1, 1]], (x, w, out) => ws.conv(x, w, { groups: 2, ...out })],
  "convBackwardFilter": [[[n, 1, 1], [n, 1, 1]], (x, dy, out) => ws.convBackwardFilter(x, dy, { filterShape: [1, 1, 1], ...out })],
  "conv": [[[n, 1, 1, 1], [1, 1, 1, 1]], ws.conv],
  "maxPool": [[[n, 1, 2]], (x, out) => ws.maxPool(x, { size: 2, ...out })],
  "batchNormTraining": [[[n, 2]], (x, { out }) => ws.batchNormTraining(x, { out: { output: out } }).output],
  "softmax": [[[n, 2]], ws.softmax],
  "rmsNorm": [[[n, 2]], ws.rmsNorm],
  "add": [[[n, 2], [n, 1]], ws.add],
  "reduce": [[[n, 2]], (x, out) => ws.reduce(x, "max", { axes: 1, ...out })],
  "cumsum": [[[n, 2]], ws.cumsum],
});

for (const [name, device] of [["emulator", emulator], cpus.at(-1)]) {
  describe(`more than 65,535 rows or images on ${name}`, () => {
    for (const [title, [shapes, call]] of Object.entries(manyRows(65600))) {
      test(title, () =>
        device.scope(() => assertMatchesCompact(shapes, call, (shape) => device.empty({ shape, dtype }))),
      );
    }
  });
}

test("dense problems past 2³¹ elements are planned along grid.x alone", async () => {
  const device = ws.openDevice("emulator", { execute: false });
  const t = (...shape) => device.empty({ shape, dtype, layout: shape.length > 3 ? "channels-last" : "contiguous" });
  const rows = t(2 ** 20 + 8, 4096);
  const batch = t(70000, 64, 24, 24);
  for (const call of [
    () => ws.matmul(t(70000, 192, 192), t(70000, 192, 192)),
    () => ws.matmul(t(70000, 1, 192), t(70000, 192, 192)),
    () => ws.linear(rows, t(4096, 4096)),
    () => ws.gemv(rows, t(4096)),
    () => ws.conv(batch, t(64, 64, 3, 3), { padding: 1 }),
    () => ws.convBackwardData(batch, t(64, 64, 3, 3), { inputShape: batch.shape, padding: 1 }),
    () => ws.maxPool(batch, { size: 2 }),
    () => ws.softmax(rows),
    () => ws.addRmsNorm(rows, rows),
    () => ws.add(rows, rows),
    () => ws.copy(rows.permute([1, 0])),
    () => ws.reduce(t(3, 2 ** 31 + 8), "sum", { axes: 0 }),
    () => ws.cumsum(t(2 ** 32 + 5)),
    () => ws.dropout(rows, { seed: 1 }),
    () => ws.embeddingBackward(t(4, 4096), device.empty({ shape: [4], dtype: "i32" }), { tableShape: rows.shape }),
    () => ws.crossEntropyBackward(rows, device.empty({ shape: [2 ** 20 + 8], dtype: "i32" })),
    () => ws.attention(...new Array(3).fill(device.empty({ shape: [70000, 8, 64, 64], dtype }))),
  ]) {
    const grids = (await device.record(call)).map(({ grid }) => grid);
    assert.ok(
      grids.every(([x, y, z]) => x < 2 ** 31 && y === 1 && z === 1),
      String(call),
    );
    assert.ok(
      grids.some(([x]) => x > 65535),
      String(call),
    );
  }
  assertThrows(() => ws.gemv(t(2 ** 31, 1), t(1)), "UNSUPPORTED", /limit is 2147479552/);
});
