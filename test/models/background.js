// Seeded mixes of eager calls, background runs, aborts, transfers and frees give what a sequential model does.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate, setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { add, embedding, formula, map, matmul, openDevice } from "warpsmith";
import { inBackground, uninterrupted } from "#internal/runtime";
import { whyNotEmitter } from "../support/emitters.js";
import { assertRejects } from "../support/tensors.js";
import "../support/no-tuning.js";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");
const SEEDS = 3;
const ACTIONS = 1000;
/** Enough for several chunks. */
const SPEC = { shape: [2 ** 16], dtype: "i32" };

const same = (value) => new Int32Array(SPEC.shape[0]).fill(value);
const check = (values, value) => assert.ok(Buffer.from(values.buffer).equals(Buffer.from(same(value).buffer)));
const run = (device, work, reads, writes, signal) =>
  inBackground(device, () => device.scope(work), {
    reads: reads.map(({ tensor }) => tensor.storage),
    writes: writes.map(({ tensor }) => tensor.storage),
    signal,
  });

/** Each action takes three cells: a tensor, and the value that all its elements have once earlier work is done. */
function actionsOn(device, below, waits) {
  const table = device.zeros({ shape: [2, 2] });
  const replace = (cell, tensor, value) => {
    cell.tensor.dispose();
    Object.assign(cell, { tensor, value: value | 0 });
  };
  const sum = (a, b, c) => {
    add(a.tensor, b.tensor, { out: c.tensor });
    c.value = (a.value + b.value) | 0;
  };
  const write = (a) => {
    a.value = below(1000);
    a.tensor.write(same(a.value));
  };
  const read = ({ tensor, value }) => waits.push(tensor.read().then((values) => check(values, value)));
  const readSync = (a) => check(a.tensor.readSync(), a.value);
  const chain = (a, length) => {
    let total = device.zeros(SPEC);
    for (let i = 0; i < length; i++) {
      const parts = [total, device.tensor(same(i), SPEC)];
      parts.push(add(a.tensor, parts[1]));
      total = add(total, parts[2]);
      for (const part of parts) part.dispose();
    }
    return total;
  };
  const plain = [sum, sum, write, read, read, readSync];
  return [
    ...plain,
    () => (below(4) === 0 ? setTimeout(1) : setImmediate()),
    () => (below(8) === 0 ? device.synchronize() : undefined),
    (a) => replace(a, device.zeros(SPEC), 0),
    ...Array(3).fill((...cells) => {
      const work = () => {
        for (let i = below(5); i > 0; i--) plain[below(plain.length)](cells[below(3)], cells[below(3)], cells[2]);
      };
      waits.push(run(device, work, cells, cells).done);
    }),
    ...Array(3).fill((a, b) => {
      const length = below(6);
      const { result, done } = run(device, () => chain(a, length), [a], []);
      waits.push(done);
      replace(b, result, length * a.value + (length * (length - 1)) / 2);
    }),
    (a, b) => {
      const controller = new AbortController();
      const work = () => [chain(a, 4), uninterrupted(device, () => sum(a, a, b)), chain(a, 2)];
      const { result, done } = run(device, work, [a], [b], controller.signal);
      for (const tensor of result) tensor?.dispose();
      waits.push(done.catch((reason) => assert.equal(reason, "stop")));
      if (below(2) === 0) controller.abort("stop");
      else setImmediate().then(() => controller.abort("stop"));
    },
    (a, b) => {
      const id = 2 + below(1000);
      const work = () => {
        sum(a, a, b);
        embedding(table, device.tensor([id], { shape: [1], dtype: "i32" }));
        add(a.tensor, a.tensor, { out: a.tensor });
      };
      const { done } = run(device, work, [], [a, b]);
      waits.push(assertRejects(done, "INVALID_ARGUMENT", new RegExp(`\\b${id}\\b`)));
    },
    // New kernels that nothing but the list refers to, and scratch memory that grows.
    () => {
      if (below(12) > 0) return;
      const [size, shift] = [8 + below(200), below(1e6)];
      const work = () => {
        const shifted = formula((x) => x.add(shift));
        const square = device.zeros({ shape: [size, size] });
        return map([matmul(square, square)], shifted);
      };
      const { result, done } = run(device, work, [], []);
      collect();
      waits.push(
        done,
        result.read().then((values) => assert.ok(values.every((value) => value === shift))),
      );
      result.dispose();
    },
  ];
}

async function stress(options, seed) {
  let state = seed;
  const below = (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  const device = openDevice("cpu", options);
  const { heap } = device.backend.allocator;
  const waits = [];
  const actions = actionsOn(device, below, waits);
  const cells = Array.from({ length: 6 }, (_, value) => ({ tensor: device.tensor(same(value), SPEC), value }));
  const pick = () => cells[below(cells.length)];
  const { liveBytes } = device.memory();
  for (let i = 0; i < ACTIONS; i++) {
    const pause = actions[below(actions.length)](pick(), pick(), pick());
    if (pause instanceof Promise) await pause;
  }
  await Promise.all(waits);
  for (const { tensor, value } of cells) check(await tensor.read(), value);
  // The range checks' flag stays.
  assert.equal(device.memory().liveBytes, liveBytes + 12);

  const [{ tensor }] = cells;
  const long = () => void Array.from({ length: 2000 }, () => add(tensor, tensor, { out: tensor }));
  const last = Array.from({ length: 3 }, () => run(device, long, [], [cells[0]]).done.catch((error) => error.code));
  device.dispose();
  assert.equal((await Promise.all(last)).at(-1), "DISPOSED");
  assert.deepEqual([heap.used, device.info.workerError], [0, undefined]);
}

for (const emitter of ["avx2", "wasm"])
  for (const threads of [1, 3])
    test(`${emitter} on ${threads} threads`, { skip: whyNotEmitter(emitter) }, async () => {
      for (let seed = 1; seed <= SEEDS; seed++) await stress({ emitter, threads }, 7919 * seed + threads);
    });
