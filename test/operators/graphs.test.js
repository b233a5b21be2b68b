import assert from "node:assert/strict";
import { test } from "node:test";
import { add, addRmsNorm, conv, copy, linear, mul, planConv, rmsNorm } from "warpsmith";
import { f32, input, kernel, output, thread } from "warpsmith/kernel";
import { onEachDevice } from "../support/devices.js";
import { entry } from "../support/ptx.js";
import { assertRejects, assertThrows, randomSource } from "../support/tensors.js";

const twice = kernel({ name: "twice", threads: 4, params: { x: input(f32), y: output(f32) } }, ({ x, y }) => {
  y.store(thread.x, x.load(thread.x).mul(2));
});

onEachDevice("graphs", (device) => {
  const random = randomSource(5);
  const draw = (shape) => Array.from({ length: shape.reduce((a, b) => a * b) }, random);
  const sample = (...shape) => device.tensor(draw(shape), { shape });
  const vector = (...values) => device.tensor(values, { shape: [values.length] });
  const values = (tensor) => [...tensor.readSync()];
  /** FFT keeps the filters' spectrum on every device, as the CPU keeps repacked weights. */
  const spectral = (x, weight) => conv(x, weight, { algorithm: "fft" });

  test("a replay gives the bits of the calls, on what the inputs hold now", async () => {
    const x = sample(16, 8);
    const weight = sample(8, 8);
    const block = () => addRmsNorm(linear(rmsNorm(x), weight, { activation: "relu" }), x);
    const graph = device.capture(block);
    for (const input of [x, weight, x]) {
      input.write(draw(input.shape));
      const { output, sum } = graph.replay();
      assert.equal(output, graph.result.output);
      assert.deepEqual([values(output), values(sum)], Object.values(block()).map(values));
    }
    assert.deepEqual(await device.record(() => graph.replay()), await device.record(block));
    graph.dispose();
  });

  test("capturing runs nothing, and each replay runs everything once", async () => {
    const total = vector(0, 10);
    const one = vector(1, 1);
    let graph;
    const launches = await device.record(() => {
      graph = device.capture(() => add(total, one, { out: total }));
    });
    assert.deepEqual([launches, values(total)], [[], [0, 10]]);
    for (let i = 0; i < 3; i++) graph.replay();
    graph.dispose();
    assert.deepEqual(values(total), [3, 13]);
    assert.equal(device.capture(() => 7).replay(), 7);
  });

  test("tensors that are made in fn start afresh in each replay", () => {
    const x = vector(1, 2);
    const graph = device.capture(() =>
      [device.zeros({ shape: [2] }), vector(10, 20)].map((sum) => add(sum, mul(x, vector(3, 3)), { out: sum })),
    );
    for (let i = 0; i < 2; i++) assert.deepEqual(graph.replay().flatMap(values), [3, 6, 13, 26]);
  });

  test("it keeps its memory alive, and apart from everybody else's", () => {
    const graph = device.scope(() => {
      const x = vector(1, 2, 3, 4);
      const y = vector(1, 1, 1, 1);
      return device.capture(() => device.scope(() => add(mul(add(x, y), x), y)));
    });
    const bystanders = Array.from({ length: 8 }, () => vector(9, 9, 9, 9));
    assert.deepEqual(values(graph.replay()), [3, 7, 13, 21]);
    graph.dispose();
    bystanders.push(...Array.from({ length: 8 }, () => vector(9, 9, 9, 9)));
    assert.deepEqual(values(graph.result), [3, 7, 13, 21]);
    assert.deepEqual([...new Set(bystanders.flatMap(values))], [9]);
  });

  test("temporaries share memory within a graph, and all of it comes back", (t) => {
    const x = vector(1, 2, 3, 4);
    add(x, x).dispose();
    const allocate = t.mock.method(device.backend, "allocate");
    const free = t.mock.method(device.backend, "free");
    const graph = device.capture(() => {
      let sum = add(x, x);
      for (let i = 0; i < 10; i++) {
        const next = add(sum, x);
        sum.dispose();
        sum = next;
      }
      return sum;
    });
    assert.deepEqual([allocate.mock.callCount(), free.mock.callCount()], [2, 0]);
    assert.deepEqual(values(graph.replay()), [12, 24, 36, 48]);
    for (const held of [x, graph.result, graph, graph]) held.dispose();
    assert.equal(free.mock.callCount(), 3);
  });

  test("what is derived from weights follows writes from outside, and is not made again otherwise", async () => {
    const x = sample(1, 1, 6);
    const weight = sample(1, 1, 3);
    const graph = device.capture(() => spectral(x, weight));
    const count = async () => (await device.record(() => graph.replay())).length;
    const first = await count();
    const second = await count();
    assert.ok(first > second);
    weight.write(draw([3]));
    assert.equal(await count(), first);
    const want = values(spectral(x, copy(weight)));
    assert.deepEqual(values(graph.result), want);
    weight.dispose();
    assert.deepEqual(values(graph.replay()), want);
  });

  test("a graph may update weights, for its own later calls and for everybody else's", () => {
    const x = sample(1, 1, 6);
    const start = sample(1, 1, 3);
    const step = (weight) => [spectral(x, weight), spectral(x, add(weight, start, { out: weight }))];
    const captured = copy(start);
    const called = copy(start);
    const graph = device.capture(() => step(captured));
    for (let i = 0; i < 2; i++) {
      assert.deepEqual(graph.replay().map(values), step(called).map(values));
      assert.deepEqual(values(spectral(x, captured)), values(spectral(x, called)));
    }
  });

  test("it takes kernels of your own, raw PTX and kept plans", async () => {
    const x = vector(1, 2, 3, 4);
    const y = device.empty({ shape: [4] });
    const word = device.alloc(4);
    const raw = device.loadPtx(entry("st.global.u32 [%rd1], 7;", "sm_75")).kernel("test");
    const plan = planConv(y.reshape([1, 1, 4]), vector(1, 1).reshape([1, 1, 2]));
    const graph = device.capture(() => {
      device.launch(twice, { grid: 1 }, { x, y });
      raw.launch({ grid: 1, block: 1 }, [word]);
      return plan.run({ out: device.empty(plan.output) });
    });
    for (const borrowed of [x, y, plan]) borrowed.dispose();
    assert.deepEqual(values(graph.replay()), [6, 10, 14]);
    assert.deepEqual([...(await word.read())], [7, 0, 0, 0]);
  });

  test("what cannot be captured is refused, and the device carries on", async () => {
    const x = vector(1);
    const buffer = device.alloc(4);
    const graph = device.capture(() => add(x, x));
    for (const [fn, pattern] of [
      [() => x.read(), /a read cannot be part of device.capture/],
      [() => x.readSync(), /a read/],
      [() => buffer.read(), /a read/],
      [() => x.write([2]), /a write/],
      [() => buffer.write(new Uint8Array(4)), /a write/],
      [() => device.synchronize(), /device.synchronize/],
      [() => device.time(() => {}), /device.time/],
      [() => device.capture(() => {}), /device.capture cannot/],
      [() => graph.replay(), /a replay/],
      [async () => {}, /must not be async/],
      [() => Promise.resolve(), /must not be async/],
      [3, /must be a function/],
    ]) {
      assertThrows(() => device.capture(fn), "INVALID_ARGUMENT", pattern);
    }
    assert.deepEqual(values(graph.replay()), [2]);
    graph.dispose();
    assertThrows(() => graph.replay(), "DISPOSED", /^replay: the graph/);
    await assertRejects(device.time(3), "INVALID_ARGUMENT", /must be a function/);
  });

  test("compile loads every kernel, and launches none", async (t) => {
    const x = sample(1, 2, 5);
    const weight = sample(3, 2, 2);
    const out = device.zeros({ shape: [1, 3, 4] });
    const call = () => conv(x, weight, { activation: "tanh", out });
    assert.deepEqual(await device.record(() => device.compile(call)), []);
    assert.ok(values(out).every((value) => value === 0));
    const loads = ["load", "loadHost"]
      .filter((name) => device.backend[name])
      .map((name) => t.mock.method(device.backend, name));
    assert.ok(values(call()).every((value) => value !== 0));
    assert.ok(loads.every(({ mock }) => mock.callCount() === 0));
  });
});
