import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { adjustCapacities, expertCapacity, overflowMask } from "warpsmith";
import { countOf } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import { assertThrows, checkProperty, randomSource, seed, size } from "../support/tensors.js";

const MAX = 2 ** 31 - 1;
const listOf = (tensor) => Array.from(tensor.readSync());
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function overflowReference(ids, experts, capacityOf) {
  const counts = new Array(experts).fill(0);
  const dropped = Array.from(ids, (id) => Number(id < 0 || id >= experts || counts[id]++ >= capacityOf(id)));
  return { dropped, counts };
}

/** Hands out the slots one at a time, each to the expert with the fewest per token; ties go to the lower id. */
function apportion(counts, { base, min = 4, max = MAX }) {
  const slots = counts.map(() => min);
  for (let left = (base - min) * counts.length; left > 0; left--) {
    const open = [...counts.keys()].filter((e) => slots[e] < max);
    const busy = open.filter((e) => counts[e] > 0);
    const weight = (e) => BigInt(busy.length > 0 ? counts[e] : 1);
    const needier = (a, b) => (BigInt(slots[b]) * weight(a) < BigInt(slots[a]) * weight(b) ? b : a);
    slots[(busy.length > 0 ? busy : open).reduce(needier)]++;
  }
  return slots;
}

test("expertCapacity is exact for decimal factors", () => {
  const count = fc.integer({ min: 1, max: 5000 });
  fc.assert(
    fc.property(count, count, fc.integer({ min: 1, max: 8 }), fc.nat(300), (tokens, experts, topK, extra) => {
      const want = Math.max(Math.ceil((tokens * topK * (100 + extra)) / (100 * experts)), 4);
      assert.equal(expertCapacity({ tokens, experts, topK, factor: (100 + extra) / 100 }), want);
    }),
    { seed: 1 },
  );
  assert.equal(expertCapacity({ tokens: 400, experts: 8, factor: 1.1 }), 55);
  assert.equal(expertCapacity({ tokens: 1024, experts: 8 }), 160);
  assert.equal(expertCapacity({ tokens: 1, experts: 8, min: 0 }), 1);
  assert.equal(expertCapacity({ tokens: 1, experts: 8, factor: 1e300, max: 9 }), 9);
});

test("expertCapacity refuses bad input by name", () => {
  for (const [change, pattern] of [
    [{ tokens: 0 }, /^expertCapacity: tokens must be/],
    [{ experts: undefined }, /experts must be/],
    [{ topK: 1.5 }, /topK must be/],
    [{ factor: 0.5 }, /factor must be/],
    [{ factor: Infinity }, /factor must be/],
    [{ factor: 1e21 }, /too large/],
    [{ max: 3 }, /min must be at most max/],
    [{ k: 2 }, /unknown key/],
  ])
    assertThrows(() => expertCapacity({ tokens: 64, experts: 8, ...change }), "INVALID_ARGUMENT", pattern);
});

onMostDevices("capacity", (device) => {
  const integers = (values) => device.tensor(values, { shape: [values.length], dtype: "i32" });
  /** Every other element of a tensor twice as long. */
  const spaced = (values) => {
    const pairs = integers(values.flatMap((value) => [-7, value])).reshape([values.length, 2]);
    return pairs.slice(1, 1, 2).reshape([values.length]);
  };
  const placed = (shape, dtype, where) => {
    if (where === "contiguous" || shape.length === 0) return device.zeros({ shape, dtype });
    const last = shape.length - 1;
    if (where === "offset") return device.zeros({ shape: shape.with(last, shape[last] + 1), dtype }).slice(last, 1);
    return device.zeros({ shape: shape.toReversed(), dtype }).permute(shape.map((_, axis) => last - axis));
  };
  const placement = fc.constantFrom("contiguous", "offset", "reversed");

  test("overflowMask keeps each expert's first assignments, on any view", () => {
    const shape = fc.oneof(fc.array(size(10, 0), { maxLength: 3 }), fc.tuple(size(2500), size(4)));
    const experts = fc.oneof(size(9), size(300), fc.constant(5000));
    const options = { perExpert: fc.boolean(), where: placement, out: maybe(placement) };
    checkProperty(device, 20, { seed, shape, experts, ...options }, (it) => {
      const random = randomSource(it.seed);
      const ids = Array.from({ length: countOf(it.shape) }, () => Math.floor((it.experts + 2) * random() ** 2) - 1);
      const tensor = placed(it.shape, "i32", it.where);
      tensor.write(ids);
      const even = Math.ceil(ids.length / it.experts);
      const limits = Array.from({ length: it.experts }, () => Math.floor(even * (1 + 1.2 * random())));
      const out = it.out && { dropped: placed(it.shape, "bool", it.out), counts: spaced(limits) };
      const capacity = it.perExpert ? spaced(limits) : even;
      const { dropped, counts } = overflowMask(tensor, { experts: it.experts, capacity, out });
      assert.deepEqual([dropped.dtype, dropped.shape, counts.dtype], ["bool", it.shape, "i32"]);
      assert.deepEqual(
        { dropped: listOf(dropped), counts: listOf(counts) },
        overflowReference(ids, it.experts, (id) => (it.perExpert ? limits[id] : even)),
      );
    });
  });

  test("overflowMask spreads over blocks, and works in a workspace full of anything", async () => {
    const ids = Array.from({ length: 20000 }, (_, i) => (i % 7 === 0 ? 0 : i % 3));
    const workspace = device.alloc(100000);
    workspace.write(new Uint8Array(100000).fill(0xff));
    const tensor = integers(ids);
    let got;
    const launches = await device.record(() => {
      got = overflowMask(tensor, { experts: 3, capacity: 6000, workspace });
    });
    assert.ok(device.kind === "cpu" || launches[0].grid[0] > 1);
    assert.deepEqual(listOf(got.dropped), overflowReference(ids, 3, () => 6000).dropped);
    const small = { experts: 3, capacity: 1, workspace: device.alloc(16) };
    if (device.kind === "cpu") assert.deepEqual(listOf(overflowMask(tensor, small).counts), listOf(got.counts));
    else assertThrows(() => overflowMask(tensor, small), "WORKSPACE_REQUIRED", /needs \d+/);
  });

  const count = fc.oneof(fc.constantFrom(0, 0, 1, 6, MAX, MAX - 1, -3), fc.nat(50), fc.nat(MAX));
  const counts = fc.array(count, { maxLength: 140, size: "max" });

  test("adjustCapacities is exact where products pass 64 bits", () => {
    const upTo = (max) => fc.oneof(size(1000), fc.integer({ min: 1, max: MAX }), fc.integer({ min: 1, max }));
    const options = { base: upTo(MAX), tokens: upTo(2 ** 40), min: fc.nat(9), max: maybe(fc.integer({ min: 9 })) };
    checkProperty(device, 25, { counts, options: fc.record(options), inPlace: fc.boolean() }, (it) => {
      const { base, tokens, min, max = MAX } = it.options;
      const want = it.counts.map((n) => {
        const product = BigInt(base) * BigInt(n) * BigInt(it.counts.length);
        return clamp(Number((product + BigInt(tokens - 1)) / BigInt(tokens)), min, max);
      });
      const tensor = spaced(it.counts);
      assert.deepEqual(listOf(adjustCapacities(tensor, { ...it.options, out: it.inPlace ? tensor : undefined })), want);
    });
  });

  test("conserve hands out exactly base × experts, the neediest first", () => {
    const few = fc.array(fc.constantFrom(0, 0, 0, 2, 3, 6), { maxLength: 70, size: "max" });
    const bounds = { min: fc.nat(5), over: fc.integer({ min: 1, max: 12 }), room: maybe(fc.nat(12)) };
    checkProperty(device, 16, { counts: fc.oneof(counts, few), ...bounds, inPlace: fc.boolean() }, (it) => {
      const base = it.min + it.over;
      const options = { base, min: it.min, max: it.room === undefined ? undefined : base + it.room, conserve: true };
      const tensor = spaced(it.counts);
      const got = adjustCapacities(tensor, { ...options, out: it.inPlace ? tensor : undefined });
      assert.deepEqual(listOf(got), apportion(it.counts, options));
    });
  });

  test("conserve with no load, with many experts, and with the largest capacities", () => {
    const conserved = (values, options) => listOf(adjustCapacities(integers(values), { conserve: true, ...options }));
    assert.deepEqual(conserved([0, 0, 0], { base: 10 }), [10, 10, 10]);
    assert.deepEqual(conserved([0, 9, 0], { base: 10, tokens: 9 }), [4, 22, 4]);
    assert.deepEqual(conserved([0, 9, 0], { base: 10, max: 15 }), [8, 15, 7]);
    assert.deepEqual(conserved([1, 5, 0], { base: 4 }), [4, 4, 4]);
    assert.deepEqual(conserved([1, MAX, 0], { base: MAX }), [MAX, MAX, MAX]);
    assert.deepEqual(conserved([1, MAX], { base: MAX - 1 }), [MAX - 2, MAX]);
    const many = Array.from({ length: 600 }, (_, e) => e % 5);
    assert.deepEqual(conserved(many, { base: 6 }), apportion(many, { base: 6 }));
  });

  test("bad input is refused by name", () => {
    const ids = integers([0, 1]);
    const floats = device.zeros({ shape: [2] });
    const mask = (change) => () => overflowMask(ids, { experts: 2, capacity: 1, ...change });
    assertThrows(() => overflowMask(floats, { experts: 2, capacity: 1 }), "INVALID_ARGUMENT", /assignments is f32/);
    assertThrows(() => overflowMask(ids), "INVALID_ARGUMENT", /experts must be/);
    assertThrows(mask({ experts: 0 }), "INVALID_ARGUMENT", /experts must be/);
    assertThrows(mask({ capacity: -1 }), "INVALID_ARGUMENT", /capacity must be/);
    assertThrows(mask({ capacity: floats }), "INVALID_ARGUMENT", /capacity is f32/);
    assertThrows(mask({ capacity: integers([1]) }), "INVALID_SHAPE", /capacity must be \[2\]/);
    assertThrows(mask({ out: { dropped: floats } }), "INVALID_ARGUMENT", /out.dropped is f32/);
    assertThrows(mask({ out: { counts: ids } }), "INVALID_ARGUMENT", /out.counts overlaps assignments/);
    const adjust = (change) => () => adjustCapacities(ids, { base: 8, tokens: 1, ...change });
    assertThrows(() => adjustCapacities(ids.reshape([1, 2]), { base: 8 }), "INVALID_SHAPE", /counts must be/);
    assertThrows(adjust({ tokens: undefined }), "INVALID_ARGUMENT", /tokens must be/);
    assertThrows(adjust({ conserve: 1 }), "INVALID_ARGUMENT", /conserve must be/);
    assertThrows(adjust({ conserve: true, min: 9 }), "INVALID_ARGUMENT", /bounds forbid.*at least min \(9\)/);
    assertThrows(adjust({ conserve: true, max: 7 }), "INVALID_ARGUMENT", /bounds forbid.*at most max \(7\)/);
  });
});
