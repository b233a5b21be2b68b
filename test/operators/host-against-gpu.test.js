// The host kernels of routing, ranking, KV caches and attention, against the GPU kernels on the emulator.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  adjustCapacities,
  attention,
  attentionBackward,
  kvCache,
  mergeAttention,
  openDevice,
  permuteTokens,
  rope,
  routeTopK,
  unpermuteTokens,
} from "warpsmith";
import { countOf } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { assertValuesClose, placed, REAL_DTYPES, randomSource, sampler, TOLERANCES } from "../support/tensors.js";

const emulator = openDevice("emulator");
after(() => emulator.dispose());

const SPECIAL = [Number.NaN, Infinity, -Infinity, 0, -0, 1e-40, -1e-40, 3e38, -3e38];
const read = (result) => (result.readSync ? [Array.from(result.readSync())] : Object.values(result).flatMap(read));

function filled(device, shape, dtype, draw) {
  const random = randomSource(countOf(shape));
  const values = Array.from({ length: countOf(shape) }, (_, i) => draw(random(), i));
  return device.tensor(values, { shape, dtype });
}

const expected = new Map();

onEachDevice("host kernels", (device) => {
  if (device.kind !== "cpu") return;

  /** `call` makes its tensors on the device that it is given. Each of its results has a tolerance, by default none. */
  async function assertSame(name, call, tolerances = []) {
    if (!expected.has(name)) expected.set(name, read(call(emulator)));
    let got;
    const launches = await device.record(() => {
      got = read(call(device));
    });
    const emulated = launches.filter(({ ptx }) => ptx).map((launch) => launch.name);
    assert.deepEqual(emulated, [], name);
    for (const [i, want] of expected.get(name).entries()) {
      if (tolerances[i]) assertValuesClose(got[i], want, tolerances[i]);
      else assert.deepEqual(got[i], want, name);
    }
  }

  test("a KV cache stores the same numbers, at ties and at the ends of the range", async () => {
    // Multiples of 1/16 of a power of two lie on and between fp8's steps. The nudge shows a double rounding.
    const draw = (u, i) =>
      SPECIAL[i] ?? Math.round(32 * u) * 2 ** ((i % 41) - 24) * (1 + ((i % 3) - 1) * 2 ** (i % 2 ? -22 : -40));
    for (const [source, dtype, keyScale] of [
      ...REAL_DTYPES.flatMap((source, i) => [
        [source, "e4m3", i % 2 ? 0.3 : 1],
        [source, "e5m2", i % 2 ? 1 : 3],
      ]),
      ["f64", "f16", 1],
      ["bf16", "f64", 3],
    ]) {
      await assertSame(`${source} to ${dtype}`, (on) => {
        const cache = kvCache(on, { layers: 1, heads: 2, dim: 37, capacity: 11, dtype, keyScale, pageSize: 4 });
        const v = filled(on, [1, 2, 37, 11], source, draw).permute([0, 1, 3, 2]);
        const { keys, values } = cache.extend(11).append(0, filled(on, v.shape, source, draw), v);
        return [keys, values];
      });
    }
  });

  test("routeTopK picks the same experts among ties, zeros, infinities and NaN", async () => {
    const draw = (u, i) => (i % 3 ? Math.round(4 * u) : SPECIAL[Math.floor(Math.abs(u) ** 0.3 * SPECIAL.length)]);
    for (const [i, dtype] of REAL_DTYPES.entries()) {
      const weights = REAL_DTYPES[(i + 1) % 4];
      const call = (on) => {
        const logits = filled(on, [3, 40, 11], dtype, draw).slice(1, 0, 37);
        const k = i % 2 ? 11 : 3;
        return routeTopK(logits, { k, out: { weights: placed(on, [3, 37, k], weights, "reversed") } });
      };
      await assertSame(`routes of ${dtype}`, call, [0, Math.max(TOLERANCES[weights], 1e-6)]);
    }
  });

  test("ids and capacities at the ends of the 32-bit range", async () => {
    const ends = [-(2 ** 31), 2 ** 31 - 1, -1, 5];
    const integers = (on, shape, most) =>
      filled(on, shape, "i32", (u, i) => (i % 5 ? Math.floor(Math.abs(u) * most) : ends[(i / 5) % 4]));
    await assertSame("permuteTokens", (on) => {
      const x = filled(on, [53, 3], "f32", (u) => u);
      const assignments = integers(on, [3, 53], 7).permute([1, 0]);
      return permuteTokens(x, assignments, { experts: 7, capacity: integers(on, [7], 30) });
    });
    await assertSame("adjustCapacities", (on) => {
      const counts = integers(on, [43], 2 ** 31);
      const base = 2 ** 31 - 5;
      return [
        adjustCapacities(counts, { base, tokens: Number.MAX_SAFE_INTEGER }),
        adjustCapacities(counts, { base: 1000, conserve: true }),
      ];
    });
    await assertSame("no rows", (on) => {
      const slots = filled(on, [2, 2], "i32", () => -1);
      return unpermuteTokens(on.zeros({ shape: [0, 3] }), slots);
    });
  });

  test("attention and rope with f64 beside narrow dtypes, and heads of any size", async () => {
    const tolerances = new Array(7).fill(TOLERANCES.f16);
    for (const [dtype, stored, other] of [
      ["f64", "e4m3", "f16"],
      ["f32", "bf16", "f64"],
    ]) {
      const call = (on) => {
        const random = sampler(on, 1);
        const q = random([1, 2, 9, 8], dtype).tensor;
        const k = random([1, 1, 13, 8], stored).tensor;
        const mask = random([9, 13], other).tensor;
        const out = { output: on.empty({ shape: q.shape, dtype: other }) };
        const saved = attention(q, k, k, { mask, returnLogSumExp: true, out });
        const step = attention(q.slice(2, 0, 1), k, k, { mask: mask.slice(0, 0, 1) });
        return [saved, step, attentionBackward(q, k, k, q, { mask, ...saved }), mergeAttention([saved, saved]).output];
      };
      await assertSame(`attention in ${dtype}`, call, tolerances);
    }
    const call = (on) => {
      const x = sampler(on, 1)([1, 1, 2, 4102], "f64").tensor;
      const positions = on.tensor([-3, 70000], { shape: [2], dtype: "i32" });
      return rope(x, positions, { out: on.empty({ shape: x.shape, dtype: "f16" }) });
    };
    await assertSame("rope", call, tolerances);
  });
});
