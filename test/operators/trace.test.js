// Traced graphs, against the same calls made directly.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import fc from "fast-check";
import * as w from "warpsmith";
import { block, f32, input, kernel, output, thread } from "warpsmith/kernel";
import { onEachDevice } from "../support/devices.js";
import { assertThrows, checkProperty, sampler, seed } from "../support/tensors.js";

const double = kernel({ name: "double", threads: 4, params: { x: input(f32), y: output(f32) } }, ({ x, y }) => {
  const i = block.x.mul(4).add(thread.x);
  y.store(i, x.load(i).mul(2));
});

/** Each takes two `[6, 6]` tensors and gives one. Some write to the first, or to a part of it. */
const MOVES = [
  (a, b) => w.add(a, b),
  (a, b) => w.matmul(a, b, { activation: "tanh" }),
  (a) => a.permute([1, 0]),
  (a) => a.slice(0, 2, 3).expand([6, 6]),
  (a) => w.concat([a.slice(1, 1, 6, 2), a.slice(1, 0, 6, 2)], { axis: 1 }),
  (a, b) => w.addRmsNorm(a, b).sum,
  (a) => w.copy(a).reshape([36]).reshape([6, 6]),
  (a, b) => w.mul(a, 0.5, { out: a.strides.includes(0) ? undefined : a }) && b,
  (a, b) => w.copy(w.softmax(b).slice(0, 0, 2), { out: (a.strides.includes(0) ? w.copy(a) : a).slice(0, 3, 5) }) && a,
  (a) => w.add(a.device.zeros({ shape: [6, 6] }), a),
  (a) => {
    const counter = a.device.tensor(new Float32Array(36).fill(1), { shape: [6, 6] });
    return w.add(counter, a, { out: counter });
  },
];

onEachDevice("trace", (device) => {
  const tensorOf = (values, shape = [values.length]) => device.tensor(values, { shape });

  test("random programs with views and writes give the same bits, and leave the same bits behind", () => {
    const move = fc.tuple(fc.nat(MOVES.length - 1), fc.nat(), fc.nat());
    checkProperty(device, 8, { moves: fc.array(move, { minLength: 4, maxLength: 10 }), seed }, ({ moves, seed }) => {
      const outcome = (wrap) => {
        const sample = sampler(device, seed);
        const [x, y, closedOver, other] = [0, 1, 2, 3].map(() => sample([6, 6], "f32").tensor);
        const program = (...made) => {
          made.push(closedOver);
          for (const [which, a, b] of moves) made.push(MOVES[which](made[a % made.length], made[b % made.length]));
          return made.slice(-3);
        };
        const run = wrap(program, other);
        return [...run(x, y), ...run(y, x), x, y, closedOver, other].map((it) => it.readSync());
      };
      const traced = outcome((program, like) => {
        const graph = w.trace(program, like, like);
        return (...inputs) => graph.run(...inputs);
      });
      assert.deepEqual(
        traced,
        outcome((program) => program),
      );
    });
  });

  test("tracing launches and allocates nothing, and a run keeps only its results", async () => {
    const x = device.zeros({ shape: [1024] });
    const chain = (y) =>
      device.scope(() => {
        x.slice(0, 1).dispose();
        for (let i = 0; i < 20; i++) y = w.add(y, 1);
        return y;
      });
    const { liveBytes, peakBytes } = device.memory();
    assert.deepEqual(await device.record(() => w.trace((y) => chain(y.expand([2 ** 30, 1024])), x)), []);
    const y = w.trace(chain, x).run(x);
    assert.deepEqual(y.readSync(), new Float32Array(1024).fill(20));
    assert.equal(device.memory().liveBytes, liveBytes + 4096);
    assert.ok(device.memory().peakBytes <= Math.max(peakBytes, liveBytes + 2 * 4096));
  });

  test("your own kernels, raw PTX and an optimizer's step are repeated", () => {
    const raw = device.loadPtx(double.ptx("sm_75")).kernel("double");
    const weight = tensorOf([1, 1, 1, 1]);
    const optimizer = w.sgd([weight], { learningRate: 0.5 });
    const graph = w.trace((x) => {
      const [twice, fourTimes] = [0, 1].map(() => device.empty({ shape: [4] }));
      device.launch(double, { grid: 1 }, { x, y: twice });
      raw.launch({ grid: 1, block: 4 }, [twice, fourTimes]);
      optimizer.step([fourTimes]);
    }, weight);
    const [custom, ptx] = graph.dataflow.nodes.filter(({ operation }) => operation.name.startsWith("launch"));
    assert.deepEqual(
      [custom, ptx].map(({ written }) => written.map(({ id }) => id)),
      [[1], [1, 2]],
    );
    assert.deepEqual([...weight.readSync()], [1, 1, 1, 1]);
    for (let step = 0; step < 2; step++) graph.run(tensorOf([1, 2, 3, 4]));
    assert.deepEqual([...weight.readSync()], [-3, -7, -11, -15]);
  });

  test("a convolution's plan is repeated", () => {
    const x = tensorOf([1, 2, 3], [1, 1, 3]);
    const plan = w.planConv(x, tensorOf([1, 10], [1, 1, 2]));
    const graph = w.trace((a) => plan.run({ x: w.add(a, 1), out: device.empty(plan.output) }), x);
    assert.deepEqual([...graph.run(x).readSync()], [32, 43]);
    plan.dispose();
  });

  test("a graph runs inside a capture and inside another trace", () => {
    const x = tensorOf([1, 2]);
    const square = w.trace((a) => w.mul(a, a), x);
    const fourth = w.trace((a) => square.run(square.run(a)), x);
    assert.equal(fourth.dataflow.nodes.length, 2);
    const captured = device.capture(() => fourth.run(x));
    x.write([2, 3]);
    assert.deepEqual([...captured.replay().readSync()], [16, 81]);
    captured.dispose();
  });

  test("expand repeats a tensor without memory, and cannot be written to", () => {
    const column = tensorOf([1, 2], [2, 1]);
    const wide = column.expand([2, -1, 3]);
    assert.deepEqual(
      [wide.shape, wide.strides],
      [
        [2, 2, 3],
        [0, 1, 0],
      ],
    );
    assert.deepEqual([...wide.readSync()], [1, 1, 1, 2, 2, 2, 1, 1, 1, 2, 2, 2]);
    assert.deepEqual([...column.expand([2, 0]).readSync()], []);
    assertThrows(() => wide.write(new Array(12).fill(0)), "INVALID_ARGUMENT", /expanded along axis 0/);
    assertThrows(() => w.add(wide, 1, { out: wide }), "INVALID_ARGUMENT", /out is expanded/);
    assertThrows(() => w.sgd([wide], { learningRate: 1 }).step([w.copy(wide)]), "INVALID_ARGUMENT", /expanded/);
    const pair = tensorOf([1, 2, 3, 4]);
    assertThrows(() => w.copy(pair.slice(0, 0, 1).expand([4]), { out: pair }), "INVALID_ARGUMENT", /overlaps/);
    w.copy(pair.slice(0, 0, 1).expand([3]), { out: pair.slice(0, 1) });
    assert.deepEqual([...pair.readSync()], [1, 1, 1, 1]);
    for (const shape of [[3, 1], [2], [-1, 2, 1], 2, [2, 1.5]])
      assertThrows(() => column.expand(shape), "INVALID_SHAPE", /^expand: /);
  });
});

const device = w.openDevice("cpu");
const x = device.zeros({ shape: [2, 2] });

test("a graph prints as one line for each call", () => {
  const weight = device.zeros({ shape: [3, 2], dtype: "f16" });
  const graph = w.trace(
    ({ rows }, scale) => {
      const { output, sum } = w.addRmsNorm(rows, rows.permute([1, 0]));
      w.mul(sum, scale, { out: sum });
      assert.match(inspect(sum), /f32\[2, 2\] on cpu> \(no values/);
      return new Map([
        ["y", w.linear(output, weight, { activation: "relu" })],
        ["sum", sum],
      ]);
    },
    { rows: x },
    2,
  );
  const listing = `graph({ rows: %0: f32[2, 2] }, 2) {
  %4: f16[3, 2] = constant
  %1: f32[2, 2] = permute(%0, [1, 0])
  %2: f32[2, 2], %3: f32[2, 2] = addRmsNorm(%0, %1)
  mul(%3, 2, { out: %3 })
  %5: f32[2, 3] = linear(%2, %4, { activation: "relu" })
  return { "y" => %5, "sum" => %3 }
}`;
  assert.deepEqual([String(graph), inspect(graph)], [listing, listing]);
});

test("a graph keeps its own copy of options and values", () => {
  const values = Float32Array.of(1, 2);
  const options = { axis: 0 };
  const graph = w.trace(() => w.cumsum(device.tensor(values, { shape: [2, 1] }), options));
  values.fill(9);
  options.axis = 1;
  assert.deepEqual([...graph.run().readSync()], [1, 3]);
});

test("a run refuses inputs unlike those that were traced, and a constant that is gone", () => {
  const bias = device.zeros({ shape: [2] });
  const graph = w.trace(({ a }, n) => w.add(w.add(a, n, { out: a }), bias.reshape([1, 2])), { a: x }, 1);
  const refused = (inputs, pattern, code = "INVALID_ARGUMENT") =>
    assertThrows(() => graph.run(...inputs), code, pattern);
  refused([{ a: x }, 2], /^run: inputs\[1\] was traced as 1/);
  refused([{ a: x }], /an array of 2, got an array of 1/);
  refused([{ b: x }, 1], /the key "a"/);
  refused([[x], 1], /traced as an object of 1, got an array/);
  refused([{ a: w.copy(x, { dtype: "f16" }) }, 1], /traced as f32\[2, 2\], got tensor f16/);
  refused([{ a: bias }, 1], /got tensor f32\[2\]/, "INVALID_SHAPE");
  refused([{ a: w.openDevice("emulator").zeros({ shape: [2, 2] }) }, 1], /on the emulator/);
  const { liveAllocations } = device.memory();
  bias.dispose();
  assert.equal(device.memory().liveAllocations, liveAllocations - 1);
  refused([{ a: x }, 1], /closed over/, "DISPOSED");
  assert.deepEqual([...x.readSync()], [0, 0, 0, 0]);
});

test("a run that fails frees what it made", () => {
  const ids = device.tensor([0], { shape: [1], dtype: "i32" });
  const graph = w.trace((table) => w.embedding(w.add(table, 1), ids), x);
  graph.run(x).dispose();
  ids.write([7]);
  const { liveBytes } = device.memory();
  assertThrows(() => graph.run(x), "INVALID_ARGUMENT", /^embedding: /);
  assert.equal(device.memory().liveBytes, liveBytes);
});

test("a trace refuses what needs values, and its placeholders end with it", () => {
  const cache = w.kvCache(device, { layers: 1, heads: 1, dim: 2, capacity: 4 });
  const step = cache.extend(1);
  const token = device.zeros({ shape: [1, 1, 1, 2] });
  const needValues = [
    (a) => a.readSync(),
    () => x.write([1, 2, 3, 4]),
    () => device.synchronize(),
    () => device.capture(() => {}),
    () => w.trace(() => {}),
    () => device.alloc(16),
    () => token.dispose(),
    () => w.add(token, 1) && token.dispose(),
    () => cache.extend(1),
    () => step.append(0, token, token),
  ];
  for (const fn of needValues) assertThrows(() => w.trace(fn, x), "INVALID_ARGUMENT", /cannot be part of a trace/);
  assertThrows(() => w.trace(async () => {}), "INVALID_ARGUMENT", /must not be async/);
  assertThrows(() => w.trace((a) => new Set([a]), x), "INVALID_ARGUMENT", /^trace: the result is a Set/);
  assertThrows(() => w.trace((a) => w.matmul(a, token.reshape([1, 2])), x), "INVALID_SHAPE", /^matmul: /);
  assert.deepEqual([...token.readSync()], [0, 0]);
  const replace = (state) => Object.assign(state, { x: w.add(state.x, 1) });
  assertThrows(() => w.trace(replace, { x }), "INVALID_ARGUMENT", /^trace: fn changed/);
  const joined = w.trace((named) => w.concat(Object.values(named)), { a: x, b: x });
  assertThrows(() => joined.run({ b: x, a: x }), "INVALID_ARGUMENT", /another order/);
  const cycle = [];
  cycle.push(cycle);
  assertThrows(() => w.trace(() => {}, cycle), "INVALID_ARGUMENT", /refers to itself/);

  let escaped;
  w.trace((a) => {
    escaped = w.add(a, 1);
  }, x);
  assertThrows(() => w.add(escaped, 1), "DISPOSED", /a trace that has ended/);
  assert.deepEqual([...w.add(x, 1).readSync()], [1, 1, 1, 1]);
});
