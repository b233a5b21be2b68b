import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { attention, attentionBackward, kvCache, openDevice } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { assertClose, assertThrows, checkProperty, placement, realDType, sampler, seed } from "../support/tensors.js";

const denseOf = (tensor) => new Dense(tensor.shape, tensor.readSync());
const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

/** What attention would find in a layer: for each sequence and token, its keys and then its values. */
function contentsOf({ keys, values, kvLengths, blockTable }) {
  const pools = [keys, values].map(denseOf);
  const table = blockTable && denseOf(blockTable);
  const [, heads, pageSize, dim] = keys.shape;
  return Array.from(kvLengths.readSync(), (length, b) =>
    times(length, (j) => {
      const page = table ? table.at([b, Math.floor(j / pageSize)]) : b;
      return pools.flatMap((pool) =>
        times(heads * dim, (i) => pool.at([page, Math.floor(i / dim), j % pageSize, i % dim])),
      );
    }),
  );
}

onMostDevices("KV caches", (device) => {
  const SEQUENCES = 3;
  const CAPACITY = 12;
  const sequence = fc.nat(SEQUENCES - 1);
  const action = fc.oneof(
    { weight: 4, arbitrary: fc.record({ extend: fc.nat(4), range: fc.tuple(sequence, sequence), where: placement }) },
    { weight: 2, arbitrary: fc.record({ fork: sequence, to: sequence }) },
    { weight: 2, arbitrary: fc.record({ rollBack: sequence, tokens: fc.nat(3) }) },
    { weight: 1, arbitrary: fc.record({ free: sequence }) },
  );

  test("any series of appends, forks, roll-backs and frees keeps what lists would", () => {
    const arbitraries = {
      seed,
      dtype: realDType,
      dim: fc.constantFrom(3, 16),
      paging: fc.constantFrom({}, { pageSize: 4, pages: 5 }, { pageSize: 3 }, { pageSize: 1, pages: 20 }),
      actions: fc.array(action, { minLength: 16, maxLength: 24 }),
    };
    checkProperty(device, 3, arbitraries, ({ dtype, dim, paging, ...it }) => {
      const cache = kvCache(device, {
        layers: 2,
        heads: 2,
        dim,
        capacity: CAPACITY,
        sequences: SEQUENCES,
        dtype,
        ...paging,
      });
      const random = sampler(device, it.seed);
      const lists = times(SEQUENCES, () => []);
      const allPages = cache.freePages;
      const extend = ({ extend: tokens, range, where }) => {
        const start = Math.min(...range);
        const end = Math.max(...range) + 1;
        const pagesBefore = cache.freePages;
        let step;
        try {
          step = cache.extend(tokens, { sequences: [start, end] });
        } catch (error) {
          assert.equal(error.code, "OUT_OF_MEMORY");
          assert.ok(paging.pages || lists.slice(start, end).some(({ length }) => length + tokens > CAPACITY));
          assert.equal(cache.freePages, pagesBefore);
          return;
        }
        const own = lists.slice(start, end);
        assert.deepEqual(
          [...step.positions.readSync()],
          own.flatMap(({ length }) => times(tokens, (t) => length + t)),
        );
        const [k, v] = times(2, () => random([end - start, 2, tokens, dim], dtype, where));
        step.append(1, k.tensor, v.tensor);
        step.append(0, v.tensor, k.tensor);
        const token = (b, t) =>
          [k, v].flatMap(({ dense }) => times(2 * dim, (i) => dense.at([b, Math.floor(i / dim), t, i % dim])));
        for (const [b, list] of own.entries()) list.push(...times(tokens, (t) => token(b, t)));
      };
      const nothing = device.empty({ shape: [SEQUENCES, 2, 0, dim] });
      for (const next of it.actions) {
        if ("extend" in next) extend(next);
        else if ("fork" in next) {
          cache.fork(next.fork, next.to);
          lists[next.to] = [...lists[next.fork]];
        } else if ("free" in next) {
          cache.free(next.free);
          lists[next.free] = [];
        } else {
          const tokens = Math.min(next.tokens, lists[next.rollBack].length);
          cache.rollBack(next.rollBack, tokens);
          lists[next.rollBack].length -= tokens;
        }
        assert.deepEqual(
          cache.lengths,
          lists.map(({ length }) => length),
        );
        assert.deepEqual(contentsOf(cache.extend(0).append(1, nothing, nothing)), lists);
      }
      for (const index of lists.keys()) cache.free(index);
      assert.equal(cache.freePages, allPages);
      cache.dispose();
    });
  });

  for (const paging of [{}, { pageSize: 2, pages: 5 }]) {
    test(`one graph serves every step of a ${paging.pages ? "paged" : "contiguous"} cache, until that is full`, () => {
      const geometry = { layers: 1, heads: 1, dim: 1, sequences: 2, capacity: paging.pages ? 64 : 6, dtype: "f16" };
      const cache = device.scope(() => kvCache(device, { ...geometry, ...paging }));
      const prompt = device.tensor([1, 2, 3], { shape: [1, 1, 3, 1] });
      cache.extend(3, { sequences: [0, 1] }).append(0, prompt, prompt);
      cache.fork(0, 1);
      assert.equal(cache.freePages, paging.pages && 3);
      const next = device.zeros({ shape: [2, 1, 1, 1] });
      const graph = device.capture(() => cache.extend(1).append(0, next, next));
      assert.deepEqual(cache.lengths, [3, 3]);
      const replay = (values) => {
        next.write(values);
        graph.replay();
      };
      const keys = () => contentsOf(graph.result).map((tokens) => tokens.map(([key]) => key).join());
      for (const value of [4, 5, 6]) replay([value, -value]);
      assertThrows(
        () => replay([7, -7]),
        "OUT_OF_MEMORY",
        /^replay: the KV cache is full: (sequence 0 holds 6 of 6|it has 0 free)/,
      );
      assert.deepEqual(keys(), ["1,2,3,4,5,6", "1,2,3,-4,-5,-6"]);
      cache.rollBack(0, 1);
      cache.free(1);
      replay([8, -8]);
      assert.deepEqual(keys(), ["1,2,3,4,5,8", "-8"]);
      cache.dispose();
      assertThrows(() => graph.replay(), "DISPOSED", /KV cache/);
      graph.dispose();
    });
  }

  test("what is too large for the dtype saturates, and a NaN stays", () => {
    const k = device.tensor([1e9, -1e9, Infinity, Number.NaN, 3], { shape: [1, 1, 1, 5] });
    for (const [dtype, largest, infinite] of [
      ["e4m3", 448, 448],
      ["e5m2", 57344, 57344],
      ["f16", 65504, Infinity],
    ]) {
      const cache = kvCache(device, { layers: 1, heads: 1, dim: 5, capacity: 1, dtype });
      const want = [largest, -largest, infinite, Number.NaN, 3];
      assert.deepEqual(contentsOf(cache.extend(1).append(0, k, k)), [[[...want, ...want]]]);
      cache.dispose();
    }
  });

  test("each layer's scales reach attention and its gradients, in a graph too", () => {
    const scales = { keyScale: [1, 24], valueScale: 3000 };
    const cache = kvCache(device, { layers: 2, heads: 1, dim: 16, capacity: 5, dtype: "e4m3", ...scales });
    // Once they are divided by the scales, e4m3 holds these exactly.
    const [q, k, v] = [1 / 2 ** 12, 24 * 8, 3000].map(
      (unit, i) => sampler(device, 2 * i)([1, 1, 5, 16], "f32", "contiguous", (u) => unit * Math.round(8 * u)).tensor,
    );
    const passes = (keys, values, where) => {
      const saved = attention(q, keys, values, { ...where, returnLogSumExp: true });
      return { ...saved, ...attentionBackward(q, keys, values, q, { ...where, ...saved }) };
    };
    const graph = device.capture(() => {
      const { keys, values, ...where } = cache.extend(5).append(1, k, v);
      return passes(keys, values, where);
    });
    const got = graph.replay();
    for (const [name, want] of Object.entries(passes(k, v))) assertClose(got[name], denseOf(want));
    graph.dispose();
    cache.dispose();
  });

  test("a replay that one cache refuses leaves the others alone", () => {
    const [roomy, tight] = [8, 3].map((capacity) => kvCache(device, { layers: 1, heads: 1, dim: 8, capacity }));
    const graph = device.capture(() => [roomy, tight, tight].map((cache) => cache.extend(1).positions));
    assert.deepEqual(
      graph.replay().map((positions) => positions.readSync()[0]),
      [0, 0, 1],
    );
    assertThrows(() => graph.replay(), "OUT_OF_MEMORY", /holds 2 of 3 tokens, and needs 2 more/);
    assert.deepEqual([roomy.lengths, tight.lengths], [[1], [2]]);
  });

  test("a step that is used outside its own graph never writes to another sequence's page", () => {
    const cache = kvCache(device, { layers: 1, heads: 1, dim: 1, capacity: 4, sequences: 2, pageSize: 2 });
    const [mine, theirs] = [7, 3].map((value) => device.tensor([value], { shape: [1, 1, 1, 1] }));
    const eager = cache.extend(1, { sequences: [0, 1] });
    const appendEager = device.capture(() => eager.append(0, mine, mine));
    appendEager.replay();
    cache.free(0);
    const other = cache.extend(1, { sequences: [1, 2] }).append(0, theirs, theirs);
    assertThrows(() => appendEager.replay(), "INVALID_ARGUMENT", /freed after this step/);

    const extend = device.capture(() => cache.extend(1, { sequences: [0, 1] }));
    const appendCaptured = device.capture(() => extend.result.append(0, mine, mine));
    assertThrows(() => extend.result.append(0, mine, mine), "INVALID_ARGUMENT", /replay its graph first/);
    assertThrows(() => appendCaptured.replay(), "INVALID_ARGUMENT", /replay its graph first/);
    cache.free(0);
    extend.replay().append(0, mine, mine);
    extend.replay();
    assert.deepEqual(contentsOf(appendCaptured.replay()).flat(3), [7, 7, 7, 7]);
    assert.deepEqual(contentsOf(other).flat(3), [3, 3]);
  });

  test("bad arguments are refused", () => {
    const geometry = { layers: 2, heads: 2, dim: 4, capacity: 8 };
    assertThrows(
      () => kvCache(device, { ...geometry, pages: 3 }),
      "INVALID_ARGUMENT",
      /^kvCache: pages needs a pageSize/,
    );
    assertThrows(() => kvCache(device, { ...geometry, dtype: "i8" }), "INVALID_ARGUMENT", /dtype must be one of/);
    assertThrows(() => kvCache(device, { ...geometry, keyScale: [1] }), "INVALID_ARGUMENT", /each of the 2 layers/);
    assertThrows(() => kvCache(device, { ...geometry, valueScale: [1, -1] }), "INVALID_ARGUMENT", /valueScale\[1\]/);
    const cache = kvCache(device, geometry);
    const k = device.zeros({ shape: [1, 2, 3, 4] });
    const step = cache.extend(3);
    assertThrows(() => step.append(2, k, k), "INVALID_ARGUMENT", /^append: layer must be an integer from 0 to 1/);
    assertThrows(() => step.append(0, k, k.slice(2, 1)), "INVALID_SHAPE", /v must be \[1, 2, 3, 4\]/);
    assertThrows(() => cache.extend(1, { sequences: [0, 2] }), "INVALID_ARGUMENT", /sequences\[1\]/);
    assertThrows(() => cache.rollBack(0, 4), "INVALID_ARGUMENT", /tokens must be an integer from 0 to 3/);
    assertThrows(() => device.capture(() => cache.free(0)), "INVALID_ARGUMENT", /cannot be part of device.capture/);
    cache.free(0);
    assertThrows(() => step.append(0, k, k), "INVALID_ARGUMENT", /freed after this step/);
  });
});

test("attention reads a paged 8-bit cache as it does the same keys laid end to end", () => {
  const device = openDevice("emulator");
  const cache = kvCache(device, { layers: 1, heads: 1, dim: 16, capacity: 9, pageSize: 3, dtype: "e4m3" });
  const [q, k, v] = times(
    3,
    (i) => sampler(device, 2 * i)([1, 1, 7, 16], "f16", "contiguous", (u) => Math.round(8 * u) / 8).tensor,
  );
  const { keys, values, ...where } = cache.extend(7).append(0, k, v);
  assertClose(attention(q, keys, values, { causal: true, ...where }), denseOf(attention(q, k, v, { causal: true })));
  device.dispose();
});
