// Compiled functions, against the same calls made directly. The passes have tests of their own.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import * as w from "warpsmith";
import { block, f32, input, kernel, output, thread } from "warpsmith/kernel";
import { Compiler, compileWith, PASSES } from "#internal/graph";
import { onEachDevice } from "../support/devices.js";
import { assertThrows, checkProperty } from "../support/tensors.js";

const double = kernel({ name: "double", threads: 4, params: { x: input(f32), y: output(f32) } }, ({ x, y }) => {
  const i = block.x.mul(4).add(thread.x);
  y.store(i, x.load(i).mul(2));
});

const isWritable = (a) => !a.strides.includes(0);

/** Each takes two square tensors of whole numbers and gives one, exactly. Some write to the first, or to a part of it. */
const MOVES = [
  (a, b) => w.add(a, b),
  (a, b) => w.binary(a, b, "maximum"),
  (a) => w.mul(a, a.shape[0] % 3),
  (a) => a.permute([1, 0]),
  (a) => a.slice(0, -1).expand(a.shape),
  (a) => w.concat([a.slice(1, 1), a.slice(1, 0, 1)], { axis: 1 }),
  (a) => w.copy(a).reshape([-1]).reshape(a.shape),
  (a, b) => w.sub(a, 1, { out: isWritable(a) ? a : undefined }) && b,
  (a, b) => w.copy(w.unary(b, "neg").slice(0, 0, 1), { out: (isWritable(a) ? a : w.copy(a)).slice(0, -1) }) && a,
  (a) => w.add(a.device.zeros({ shape: a.shape }), a),
  (a) => {
    const values = Array.from({ length: a.shape[0] ** 2 }, (_, i) => i);
    const counter = a.device.tensor(values, { shape: a.shape });
    return w.add(counter, a, { out: counter });
  },
  (a) => w.add(a, a.device.tensor(Array.from(a.shape, () => a.shape[0]).slice(1), { shape: [1] })),
];

onEachDevice("jit", (device) => {
  const tensorOf = (values, shape = [values.length]) => device.tensor(values, { shape });
  const counting = (shape, from = 0) =>
    tensorOf(
      Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => ((i + from) % 7) - 3),
      shape,
    );
  const valuesOf = (tensor) => [...tensor.readSync()];

  test("random programs with views and writes agree at every size, and leave the same values and no memory behind", () => {
    const move = fc.tuple(fc.nat(MOVES.length - 1), fc.nat(), fc.nat());
    const sizes = fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 3, maxLength: 4 });
    checkProperty(device, 6, { moves: fc.array(move, { minLength: 4, maxLength: 10 }), sizes }, ({ moves, sizes }) => {
      const outcome = (wrap) =>
        device.scope(() => {
          const closedOver = counting([5, 5], 2);
          const run = wrap((...made) => {
            const [size] = made[0].shape;
            made.push(closedOver.slice(0, 0, size).slice(1, 0, size));
            for (const [which, a, b] of moves) made.push(MOVES[which](made[a % made.length], made[b % made.length]));
            return made.slice(-3);
          });
          const seen = sizes.flatMap((size) => {
            const [x, y] = [0, 1].map((from) => counting([size, size], from));
            const results = [...run(x, y), ...run(y, x), ...run(x, x), x, y, closedOver];
            // Adding zero makes −0 equal to 0.
            return results.map((it) => [
              it.strides,
              valuesOf(it).map((value) => value + 0),
              results.findIndex(({ storage }) => storage === it.storage),
            ]);
          });
          run.dispose?.();
          return seen;
        });
      const expected = outcome((program) => program);
      const { liveBytes } = device.memory();
      assert.deepEqual(outcome(w.jit), expected);
      assert.equal(device.memory().liveBytes, liveBytes);
    });
  });

  test("it is traced once for each signature, optimised twice in all, and loads no kernel for a new length", () => {
    const counts = { traces: 0, passes: 0 };
    const compiler = new Compiler([...PASSES, { name: "count", run: () => counts.passes++ }]);
    const weight = counting([8, 8]);
    const plain = (x, scale) => w.softmax(w.div(w.linear(x, weight), scale * x.shape[0]));
    const compiled = compileWith(compiler, (...inputs) => ++counts.traces && plain(...inputs));
    const check = (length, scale) => {
      const x = counting([length, 8]);
      const expected = valuesOf(plain(x, scale));
      for (const [i, value] of valuesOf(compiled(x, scale)).entries()) assert.ok(Math.abs(value - expected[i]) < 1e-6);
    };
    for (const length of [33, 34, 33]) check(length, 2);
    const { backend } = device;
    const { load, loadHost } = backend;
    const refuse = () => assert.fail("a kernel was loaded");
    Object.assign(backend, { load: refuse, loadHost: refuse });
    try {
      for (const length of [35, 36, 37, 34]) check(length, 2);
      check(35, 3);
    } finally {
      Object.assign(backend, { load, loadHost });
    }
    assert.deepEqual(counts, { traces: 6, passes: 2 });
    compiled.dispose();
  });

  test("work on closed-over tensors is done once, and again after a write", async () => {
    const table = tensorOf([1, 2]);
    const compiled = w.jit((x) => {
      w.softmax(x);
      return w.add(x, w.cumsum(w.mul(table, 10)));
    });
    const x = tensorOf([1, 1]);
    assert.deepEqual(valuesOf(compiled(x)), [11, 31]);
    assert.equal((await device.record(() => compiled(x))).length, 1);
    table.write([3, 4]);
    assert.deepEqual(valuesOf(compiled(x)), [31, 71]);
    table.dispose();
    assertThrows(() => compiled(x), "DISPOSED", /closed over/);
    compiled.dispose();
    assertThrows(() => compiled(x), "DISPOSED", /compiled function/);
  });

  test("a constant that is returned is the caller's to change", () => {
    const table = tensorOf([1, 2]);
    const compiled = w.jit(() => ({ doubled: w.mul(table, 2), table, label: "same" }));
    compiled().doubled.write([0, 0]);
    const result = compiled();
    assert.deepEqual([valuesOf(result.doubled), result.table === table, result.label], [[2, 4], true, "same"]);
  });

  test("temporaries share one arena, and a long function on a GPU replays as a graph", () => {
    const chain = (x) => Array.from({ length: 8 }).reduce((y) => w.cumsum(y), x);
    const compiled = w.jit(chain);
    const inputs = [0, 1, 2].map((from) => counting([66], from).slice(0, 1, 65));
    const { liveBytes } = device.memory();
    const { capture } = device;
    let captures = 0;
    device.capture = (fn) => ++captures && capture.call(device, fn);
    try {
      for (const x of inputs) device.scope(() => assert.deepEqual(valuesOf(compiled(x)), valuesOf(chain(x))));
    } finally {
      delete device.capture;
    }
    assert.equal(captures, device.kind === "cpu" ? 0 : 1);
    assert.ok(device.memory().liveBytes - liveBytes <= 4 * 256);
    assert.match(compiled.explain(inputs[0]), /= cumsum\(%0\)\n.*\narena: 512 bytes/s);
    compiled.dispose();
    assert.equal(device.memory().liveBytes, liveBytes);
  });

  if (device.kind === "cpu")
    test("temporaries that were packed as weights do not pile up over the sizes", () => {
      const compiled = w.jit((x) => w.linear(x, w.cumsum(x)));
      const liveAfter = (rows) => {
        device.scope(() => void compiled(counting([rows, 64])));
        return device.memory().liveBytes;
      };
      const [first, ...later] = [96, 80, 64, 48].map(liveAfter);
      assert.ok(Math.max(...later) <= first);
      compiled.dispose();
    });

  test("inputs that are equally aligned may still start at different places in a vector", () => {
    const chain = (x) => Array.from({ length: 4 }).reduce((y) => w.cumsum(y), w.add(x.slice(0, 3), 1));
    const compiled = w.jit(chain);
    for (const start of [1, 1, 3, 3, 5]) {
      const x = counting([20]).slice(0, start, start + 11);
      assert.deepEqual(valuesOf(compiled(x)), valuesOf(chain(x)));
    }
    compiled.dispose();
  });

  test("your own kernels and an optimizer's step keep their order", () => {
    const weight = tensorOf([1, 1, 1, 1]);
    const optimizer = w.sgd([weight], { learningRate: 0.5 });
    const step = w.jit((x) => {
      const twice = device.empty({ shape: [4] });
      device.launch(double, { grid: 1 }, { x: w.mul(x, weight), y: twice });
      optimizer.step([w.mul(twice, 2)]);
      return w.add(weight, 0);
    });
    const x = tensorOf([1, 2, 3, 4]);
    assert.deepEqual(
      [0, 1, 2].map(() => valuesOf(step(x))),
      [
        [-1, -3, -5, -7],
        [1, 9, 25, 49],
        [-1, -27, -125, -343],
      ],
    );
  });

  test("it works inside a trace, another compiled function and a capture", () => {
    const x = tensorOf([1, 2]);
    const gain = tensorOf([1, 1]);
    const square = w.jit((a) => w.mul(w.mul(a, a), w.add(gain, gain)));
    assert.deepEqual(valuesOf(w.jit((a) => square(square(a)))(x)), [8, 128]);
    const captured = device.capture(() => square(x));
    x.write([2, 3]);
    gain.write([5, 5]);
    assert.deepEqual(valuesOf(captured.replay()), [40, 90]);
    captured.dispose();
  });

  test("runs that overlap each get their own result or error, and an abort loses nothing", async () => {
    const table = counting([4, 2]);
    const compiled = w.jit((ids) => w.cumsum(w.embedding(table, ids)));
    const idsOf = (id) => device.tensor([id], { shape: [1], dtype: "i32" });
    const ids = [0, 9, 2, 1].map(idsOf);
    (await compiled.runAsync([ids[0]])).dispose();
    const { liveBytes } = device.memory();
    const runs = ids.map((it, i) =>
      compiled.runAsync([it], { signal: i === 3 ? AbortSignal.abort("stop") : undefined }),
    );
    const [first, refused, third, aborted] = await Promise.allSettled(runs);
    assert.deepEqual(
      [valuesOf(first.value), valuesOf(third.value)],
      [
        [-3, -5],
        [1, 3],
      ],
    );
    assert.deepEqual([refused.reason.code, aborted.reason], ["INVALID_ARGUMENT", "stop"]);
    for (const { value } of [first, third]) value.dispose();
    assert.equal(device.memory().liveBytes, liveBytes);
  });

  test("bad calls are refused by name", async () => {
    const compiled = w.jit((x) => w.add(x, 1));
    const x = tensorOf([1]);
    assertThrows(() => w.jit(5), "INVALID_ARGUMENT", /^jit: fn must be a function/);
    assertThrows(() => compiled(new Float32Array(1)), "INVALID_ARGUMENT", /^jit: an input is a Float32Array/);
    assertThrows(() => w.jit((it) => it.readSync())(x), "INVALID_ARGUMENT", /a read cannot be part of a trace/);
    const cache = w.kvCache(device, { layers: 1, heads: 1, dim: 8, capacity: 4 });
    assertThrows(() => w.jit(() => cache.extend(1))(), "INVALID_ARGUMENT", /KV cache.*use device.capture/);
    await assert.rejects(compiled.runAsync(x), { message: /^runAsync: inputs must be an array/ });
    await assert.rejects(compiled.runAsync([x], { signal: 1 }), { message: /signal must be an AbortSignal/ });
  });
});
