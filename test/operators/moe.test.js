import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  groupedMatmul,
  loadBalanceLoss,
  loadStatistics,
  moe,
  permuteTokens,
  routerZLoss,
  routeTopK,
  unpermuteTokens,
} from "warpsmith";
import { Dense, sumOver } from "../support/arrays.js";
import { onEachDevice, smallGpu } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const sum = (values) => values.reduce((a, b) => a + b, 0);
const dot = (a, b) => sum(a.map((value, i) => value * b[i]));
const softmaxOf = (row) => row.map((logit) => Math.exp(logit) / sum(row.map(Math.exp)));

function rowsOf({ shape, values }) {
  const length = shape.at(-1);
  return times(values.length / length, (i) => Array.from(values.subarray(i * length, (i + 1) * length)));
}

function route(row, k) {
  const ids = [...row.keys()].sort((a, b) => row[b] - row[a] || a - b).slice(0, k);
  return { ids, weights: softmaxOf(ids.map((id) => row[id])) };
}

/** Tells for each assignment in turn whether it fits. */
function doorkeeper(experts, capacityOf) {
  const counts = new Array(experts).fill(0);
  return (id) => id >= 0 && id < experts && counts[id]++ < capacityOf(id);
}

function layer(x, logits, { gate, up, down }, topK, capacityOf) {
  const fits = doorkeeper(gate.shape[0], capacityOf);
  const [experts, inner, hidden] = gate.shape;
  const [gates, ups, downs] = [gate, up, down].map(rowsOf);
  const expert = (id, token) => {
    const active = times(inner, (i) => {
      const g = dot(gates[id * inner + i], token);
      return (g / (1 + Math.exp(-g))) * dot(ups[id * inner + i], token);
    });
    return times(hidden, (i) => dot(downs[id * hidden + i], active));
  };
  const results = rowsOf(x).flatMap((token, t) => {
    const { ids, weights } = route(Array.from(logits.values.subarray(t * experts, (t + 1) * experts)), topK);
    const outputs = ids.map((id) => (fits(id) ? expert(id, token) : new Array(hidden).fill(0)));
    return times(hidden, (i) => sum(outputs.map((output, j) => weights[j] * output[i])));
  });
  return new Dense(x.shape, results);
}

function checkGrouped(device, { ends, m, n, k, dtype, stored = dtype, ...it }) {
  const random = sampler(device, it.seed ?? 1);
  const a = random([m, k], dtype, it.a);
  const b = random(it.isTransposed ? [ends.length, n, k] : [ends.length, k, n], stored, it.b);
  const want = Dense.from([m, n], ([row, column]) => {
    const group = ends.findIndex((end) => row < end);
    const at = (i) => (it.isTransposed ? [group, column, i] : [group, i, column]);
    return group < 0 ? 0 : sumOver([k], ([i]) => a.dense.at([row, i]) * b.dense.at(at(i)));
  });
  const matrices = it.isTransposed ? b.tensor.permute([0, 2, 1]) : b.tensor;
  const out = placed(device, [m, n], dtype, it.out);
  assertClose(
    groupedMatmul(a.tensor, matrices, device.tensor(ends, { shape: [ends.length], dtype: "i32" }), {
      out,
      precision: it.precision,
    }),
    want,
    it.tolerance,
  );
}

onEachDevice("mixture of experts", (device) => {
  const integers = (values, shape = [values.length]) => device.tensor(values, { shape, dtype: "i32" });
  /** The option, and what it gives each expert. */
  const capacityFor = (kind, experts, most) => {
    if (kind === undefined) return [undefined, () => Infinity];
    const of = (id) => (kind === "number" ? most : (id % (most + 2)) - 1);
    return [kind === "number" ? most : integers(times(experts, of)), of];
  };
  const capacity = maybe(fc.constantFrom("number", "tensor"));

  test("routeTopK orders ties by id, on any view", () => {
    const arbitraries = { seed, tokens: size(40), experts: size(150), k: size(8), dtype: realDType, where: placement };
    checkProperty(device, 2, arbitraries, (it) => {
      const logits = sampler(device, it.seed)(
        [2, it.tokens, it.experts],
        it.dtype,
        it.where,
        (u) => Math.round(12 * u) / 4,
      );
      const k = Math.min(it.k, it.experts);
      const shape = [2, it.tokens, Math.min(it.k, it.experts)];
      const got = routeTopK(logits.tensor, { k, out: { weights: placed(device, shape, it.dtype, it.where) } });
      const want = rowsOf(logits.dense).map((row) => route(row, k));
      assertClose(
        got.experts,
        new Dense(
          shape,
          want.flatMap(({ ids }) => ids),
        ),
        0,
      );
      assertClose(
        got.weights,
        new Dense(
          shape,
          want.flatMap(({ weights }) => weights),
        ),
      );
    });
  });

  test("without normalize, a token's result shrinks by the share of the experts that it passes over", () => {
    const sample = sampler(device, 1);
    const [x, gate, up, down] = [
      [1, 4],
      [3, 4, 4],
      [3, 4, 4],
      [3, 4, 4],
    ].map((shape) => sample(shape, "f32"));
    const logits = new Dense([1, 3], [Math.log(5), Math.log(2), Math.log(3)]);
    const options = { gate: gate.tensor, up: up.tensor, down: down.tensor, topK: 2, normalize: false };
    const normalized = layer(x.dense, logits, { gate: gate.dense, up: up.dense, down: down.dense }, 2, () => Infinity);
    assertClose(
      moe(x.tensor, device.tensor(logits.values, { shape: [1, 3] }), options),
      normalized.map((value) => 0.8 * value),
    );
  });

  test("routeTopK gives distinct ids whatever the logits hold", () => {
    const rows = [new Array(4).fill(-Infinity), [1, NaN, Infinity, NaN], [-Infinity, -Infinity, 900, -Infinity]];
    const { experts, weights } = routeTopK(device.tensor(rows.flat(), { shape: [3, 4] }), { k: 3 });
    assert.deepEqual([...experts.readSync()], [0, 1, 2, 1, 3, 2, 2, 0, 1]);
    assert.deepEqual([...weights.readSync()], [0, 0, 0, NaN, NaN, NaN, 1, 0, 0]);
  });

  test("permuteTokens sorts stably and drops the overflow, and unpermuteTokens sums what is left", () => {
    const sizes = fc.tuple(size(90, 0), size(3), size(40), size(40));
    checkProperty(
      device,
      2,
      { seed, sizes, dtype: realDType, where: placement, capacity, weighted: fc.boolean() },
      (it) => {
        const [tokens, topK, experts, hidden] = it.sizes;
        const random = sampler(device, it.seed);
        const x = random([tokens, hidden], it.dtype, it.where);
        const ids = Array.from(
          random([tokens * topK], "f32").dense.values,
          (u) => Math.floor((experts + 2) * u * u) - 1,
        );
        const [limit, limitOf] = capacityFor(it.capacity, experts, 4);
        const { rows, ends, slots } = permuteTokens(x.tensor, integers(ids, [tokens, topK]), {
          experts,
          capacity: limit,
        });
        const fits = doorkeeper(experts, limitOf);
        const order = [...ids.keys()].filter((i) => fits(ids[i])).sort((a, b) => ids[a] - ids[b]);
        assert.deepEqual(
          [...slots.readSync()],
          ids.map((_, i) => order.indexOf(i)),
        );
        assert.deepEqual(
          [...ends.readSync()],
          times(experts, (e) => order.filter((i) => ids[i] <= e).length),
        );
        const source = ([row, column]) =>
          row < order.length ? x.dense.at([Math.floor(order[row] / topK), column]) : 0;
        assertClose(rows, Dense.from([ids.length, hidden], source), 0);

        const weights = it.weighted ? random([tokens, topK], it.dtype, it.where) : undefined;
        const share = (t) =>
          sumOver([topK], ([j]) => (order.includes(t * topK + j) ? (weights?.dense.at([t, j]) ?? 1) : 0));
        const out = placed(device, [tokens, hidden], it.dtype, it.where);
        assertClose(
          unpermuteTokens(rows, slots, { weights: weights?.tensor, out }),
          x.dense.map((value, [t]) => value * share(t)),
        );
      },
    );
  });

  test("groupedMatmul with uneven and empty groups, on any view", () => {
    const counts = fc.array(fc.oneof(fc.constant(0), size(9), size(80)), { minLength: 1, maxLength: 5 });
    const sizes = { counts, spare: fc.constantFrom(0, 7), n: size(40), k: size(40, 0) };
    const views = { a: placement, b: placement, out: placement, isTransposed: fc.boolean() };
    checkProperty(device, device.kind === "cpu" ? 4 : 1, { seed, dtype: realDType, ...sizes, ...views }, (it) => {
      const ends = it.counts.map((_, group) => sum(it.counts.slice(0, group + 1)));
      checkGrouped(device, { ...it, ends, m: ends.at(-1) + it.spare });
    });
  });

  test("groupedMatmul with groups of several tiles, and empty ones", () => {
    if (device.kind !== "cpu")
      checkGrouped(device, { ends: [3, 3, 140, 141], m: 150, n: 72, k: 16, dtype: "f16", isTransposed: true });
    else
      checkGrouped(device, {
        ends: [1, 1, 38, 40, 45],
        m: 47,
        n: 300,
        k: 21,
        dtype: "f32",
        stored: "bf16",
        isTransposed: true,
      });
    checkGrouped(device, { ends: [0, 9, 9, 24, 24], m: 24, n: 8, k: 8, dtype: "f16", a: "reversed" });
  });

  test("moe by either path, with and without a capacity", () => {
    const sizes = fc.tuple(
      fc.oneof(fc.tuple(size(20)), fc.tuple(size(3), size(4))),
      size(5),
      size(3),
      size(24),
      size(24),
    );
    const arbitraries = { seed, sizes, dtype: realDType, capacity, x: placement, out: maybe(placement) };
    checkProperty(device, device.kind === "cpu" ? 3 : 1, arbitraries, (it) => {
      const [leading, experts, wanted, inner, hidden] = it.sizes;
      const random = sampler(device, it.seed);
      const [x, logits] = [hidden, experts].map((length) => random([...leading, length], it.dtype, it.x));
      const [gate, up, down] = [
        [inner, hidden],
        [inner, hidden],
        [hidden, inner],
      ].map((shape) => random([experts, ...shape], it.dtype));
      const topK = Math.min(wanted, experts);
      const [limit, limitOf] = capacityFor(it.capacity, experts, 2);
      const want = layer(x.dense, logits.dense, { gate: gate.dense, up: up.dense, down: down.dense }, topK, limitOf);
      for (const algorithm of ["per-token", "grouped"]) {
        const out = it.out && placed(device, want.shape, it.dtype, it.out);
        const options = { gate: gate.tensor, up: up.tensor, down: down.tensor, topK, capacity: limit, algorithm, out };
        // The gate, the product and each expert's result are rounded on the way.
        assertClose(moe(x.tensor, logits.tensor, options), want, 4 * TOLERANCES[it.dtype]);
      }
    });
  });

  test("moe by either path on experts with no contiguous axis, also after they are written", () => {
    const random = sampler(device, 2);
    const [x, logits] = [9, 3].map((length) => random([2, length], "f32"));
    const stacks = times(3, () => device.empty({ shape: [9, 9, 3] }).permute([2, 0, 1]));
    for (const algorithm of ["per-token", "grouped", "per-token"]) {
      const [gate, up, down] = times(3, () => random([3, 9, 9], "f32").dense);
      for (const [i, { values }] of [gate, up, down].entries()) stacks[i].write(values);
      const got = moe(x.tensor, logits.tensor, { gate: stacks[0], up: stacks[1], down: stacks[2], topK: 2, algorithm });
      const want = layer(x.dense, logits.dense, { gate, up, down }, 2, () => Infinity);
      assertClose(got, want, 4 * TOLERANCES.f32);
    }
  });

  test("moe picks its path by the number of tokens, and an idle expert's weights have no effect", async () => {
    const random = sampler(device, 1);
    const weights = times(3, () => random([4, 16, 16], "f16"));
    for (const { tensor } of weights) tensor.slice(0, 3).write(new Array(256).fill(NaN));
    for (const [tokens, path] of [
      [1, "per-token"],
      [40, "grouped"],
    ]) {
      const x = random([tokens, 16], "f16");
      const logits = random([tokens, 4], "f32");
      logits.tensor.slice(1, 3).write(new Array(tokens).fill(-9));
      const [gate, up, down] = weights.map(({ tensor }) => tensor);
      const graph = device.capture(() => moe(x.tensor, logits.tensor, { gate, up, down, topK: 2 }));
      assert.equal((await device.record(() => graph.replay())).at(-1).algorithm, path);
      const [g, u, d] = weights.map(({ dense }) => dense);
      const want = layer(
        x.dense,
        new Dense([tokens, 4], logits.tensor.readSync()),
        { gate: g, up: u, down: d },
        2,
        () => Infinity,
      );
      assertClose(graph.result, want, 4 * TOLERANCES.f16);
      graph.dispose();
    }
  });

  test("the losses and the statistics", () => {
    const arbitraries = { seed, tokens: size(200), experts: size(12, 2), dtype: realDType, where: placement, capacity };
    checkProperty(device, 1, arbitraries, ({ tokens, experts, ...it }) => {
      const logits = sampler(device, it.seed)([tokens, experts], it.dtype, it.where, (u) => 3 * u + 20);
      const rows = rowsOf(logits.dense);
      const ids = rows.flatMap((row) => route(row, 2).ids);
      const assignments = integers(ids, [tokens, 2]);
      const counts = times(experts, (e) => ids.filter((id) => id === e).length);
      const scalar = (value) => new Dense([], [value]);
      const balance = (experts * sum(rows.map((row) => dot(softmaxOf(row), counts)))) / (tokens * ids.length);
      assertClose(loadBalanceLoss(logits.tensor, assignments), scalar(0.01 * balance));
      assertClose(loadBalanceLoss(logits.tensor, assignments, { alpha: 3 }), scalar(3 * balance));
      assertClose(
        routerZLoss(logits.tensor),
        scalar(sum(rows.map((row) => Math.log(sum(row.map(Math.exp))) ** 2)) / tokens),
      );

      const [limit, limitOf] = capacityFor(it.capacity, experts, 9);
      const got = loadStatistics(assignments, { experts, capacity: limit });
      const fits = doorkeeper(experts, limitOf);
      const mean = ids.length / experts;
      assert.deepEqual([...got.counts.readSync()], counts);
      assertClose(got.dropRate, scalar(ids.filter((id) => !fits(id)).length / ids.length));
      assertClose(got.variation, scalar(Math.sqrt(sum(counts.map((count) => (count - mean) ** 2)) / experts) / mean));
    });
  });

  test("no tokens", () => {
    const x = device.zeros({ shape: [0, 4] });
    const logits = device.zeros({ shape: [0, 2] });
    const none = integers([], [0, 1]);
    const weights = device.zeros({ shape: [2, 4, 4] });
    assert.deepEqual(moe(x, logits, { gate: weights, up: weights, down: weights }).shape, [0, 4]);
    assert.deepEqual([...permuteTokens(x, none, { experts: 2 }).ends.readSync()], [0, 0]);
    const { dropRate, variation } = loadStatistics(none, { experts: 2 });
    const scalars = [routerZLoss(logits), loadBalanceLoss(logits, none), dropRate, variation];
    assert.deepEqual(
      scalars.map((it) => it.readSync()[0]),
      [0, 0, 0, 0],
    );
  });

  test("bad arguments are refused", () => {
    const [x, logits, gate, down] = [
      [3, 4],
      [3, 2],
      [2, 6, 4],
      [2, 4, 6],
    ].map((shape) => device.zeros({ shape }));
    const options = { gate, up: gate, down };
    assertThrows(() => routeTopK(logits, { k: 3 }), "INVALID_ARGUMENT", /^routeTopK: k must be an integer from 1 to 2/);
    assertThrows(() => moe(x, logits.slice(0, 1), options), "INVALID_SHAPE", /^moe: logits must be \[3, experts\]/);
    assertThrows(() => moe(x, logits, { ...options, down: gate }), "INVALID_SHAPE", /down must be \[2, 4, 6\]/);
    assertThrows(() => moe(x, logits, { gate, down }), "INVALID_ARGUMENT", /up must be a tensor/);
    assertThrows(() => moe(x, logits, { ...options, algorithm: null }), "INVALID_ARGUMENT", /algorithm must be/);
    assertThrows(() => moe(x, logits, { ...options, out: x }), "INVALID_ARGUMENT", /out overlaps x/);
    assertThrows(() => moe(x, logits, { ...options, workspace: device.alloc(8) }), "WORKSPACE_REQUIRED", /needs/);
    assertThrows(() => groupedMatmul(x, down, integers([3])), "INVALID_SHAPE", /ends must be \[2\]/);
    assertThrows(() => groupedMatmul(x, gate, integers([1, 3])), "INVALID_SHAPE", /b must be \[groups, 4, n\]/);
    assertThrows(() => permuteTokens(x, logits, { experts: 2 }), "INVALID_ARGUMENT", /assignments is f32/);
    assertThrows(() => loadBalanceLoss(logits, integers([0], [1, 1])), "INVALID_SHAPE", /must be \[3, topK\]/);
  });
});

test("one block on Hopper works through the tiles of several groups, and tf32 reaches the tensor cores", async () => {
  const device = smallGpu("sm_90a");
  const problem = { ends: [5, 5, 150, 151], m: 160, n: 40, k: 72, isTransposed: true };
  for (const [kernel, options] of [
    [/^product_wgmma_bf16/, { dtype: "bf16", isTransposed: false }],
    [/^product_wgmma_f32/, { dtype: "f32", precision: "tf32", tolerance: 4e-3 }],
  ]) {
    const launches = await device.record(() => checkGrouped(device, { ...problem, ...options }));
    assert.match(launches[1].name, kernel);
  }
  device.dispose();
});
