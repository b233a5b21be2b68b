import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { applyRotary, rope, ropeBackward, ropeFrequencies, swiglu } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  assertValuesClose,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";

function reference(x, positions, { rotaryDim = x.shape[3], theta = 10000, frequencies, style }, direction = 1) {
  const pairs = rotaryDim / 2;
  return x.map((value, [b, h, t, i]) => {
    if (i >= rotaryDim) return value;
    const [pair, isFirst] = style === "interleaved" ? [i >> 1, i % 2 === 0] : [i % pairs, i < pairs];
    const partner = x.at([b, h, t, i + (isFirst ? 1 : -1) * (style === "interleaved" ? 1 : pairs)]);
    const angle = direction * positions.at([b, t]) * (frequencies?.[pair] ?? theta ** (-pair / pairs));
    return value * Math.cos(angle) + (isFirst ? -partner : partner) * Math.sin(angle);
  });
}

onEachDevice("rope", (device) => {
  const integers = (values, shape) => ({
    tensor: device.tensor(values, { shape, dtype: "i32" }),
    dense: new Dense(shape, values),
  });

  test("applyRotary takes an angle for each pair or each element, on any view", () => {
    const arbitraries = {
      seed,
      pairs: size(24),
      tail: fc.constantFrom(0, 3),
      dtype: realDType,
      style: fc.constantFrom("half", "interleaved"),
      perPair: fc.boolean(),
      x: placement,
      inPlace: fc.boolean(),
    };
    checkProperty(device, 4, arbitraries, ({ pairs, style, ...it }) => {
      const random = sampler(device, it.seed);
      const x = random([2, 3, 5, 2 * pairs + it.tail], it.dtype, it.x);
      const [cos, sin] = [0, 1].map(() => random([2, 1, 5, it.perPair ? pairs : 2 * pairs], it.dtype));
      const want = x.dense.map((value, [b, h, t, i]) => {
        if (i >= 2 * pairs) return value;
        const [pair, isFirst, distance] = style === "half" ? [i % pairs, i < pairs, pairs] : [i >> 1, i % 2 === 0, 1];
        const partner = isFirst ? -x.dense.at([b, h, t, i + distance]) : x.dense.at([b, h, t, i - distance]);
        const place = [b, 0, t, it.perPair ? pair : i];
        return value * cos.dense.at(place) + partner * sin.dense.at(place);
      });
      const options = { style, rotaryDim: 2 * pairs, out: it.inPlace ? x.tensor : undefined };
      assertClose(applyRotary(x.tensor, cos.tensor, sin.tensor, options), want);
    });
    const [x, table] = [8, 3].map((width) => device.zeros({ shape: [2, width] }));
    assertThrows(() => applyRotary(x, table, table), "INVALID_SHAPE", /cos must have 4 or 8, got 3/);
  });

  test("both styles and directions, on any view", () => {
    const arbitraries = {
      seed,
      sizes: fc.tuple(size(3), size(5), size(6), size(24)),
      tail: fc.constantFrom(0, 0, 3, 16),
      dtype: realDType,
      style: fc.constantFrom(undefined, "half", "interleaved"),
      theta: fc.constantFrom(undefined, 500000),
      frequencies: fc.constantFrom(undefined, undefined, "f32", "f64", "bf16"),
      perBatch: fc.boolean(),
      backward: fc.boolean(),
      x: placement,
      out: maybe(fc.oneof(placement, fc.constant("in place"))),
    };
    checkProperty(device, 8, arbitraries, (it) => {
      const [batch, heads, length, pairs] = it.sizes;
      const random = sampler(device, it.seed);
      const shape = [batch, heads, length, 2 * pairs + it.tail];
      const x = random(shape, it.dtype, it.x);
      const where = it.perBatch ? [batch, length] : [length];
      const positions = integers(
        Array.from(random(where, "f32").dense.values, (u) => Math.round(50 + 99 * u)),
        where,
      );
      const given = it.frequencies && random([pairs], it.frequencies, "offset");
      const options = { style: it.style, theta: it.theta, rotaryDim: it.tail ? 2 * pairs : undefined };
      const out = it.out === "in place" ? x.tensor : it.out && placed(device, shape, it.dtype, it.out);
      assertClose(
        (it.backward ? ropeBackward : rope)(x.tensor, positions.tensor, {
          ...options,
          frequencies: given?.tensor,
          out,
        }),
        reference(x.dense, positions.dense, { ...options, frequencies: given?.dense.values }, it.backward ? -1 : 1),
      );
    });
  });

  test("as accurate at position 2³¹ − 1 as at the start", () => {
    const x = sampler(device, 1)([1, 2, 4, 128], "f32");
    const positions = integers([131071, 10_000_019, 2 ** 31 - 1, -(2 ** 31)], [4]);
    assertClose(rope(x.tensor, positions.tensor, { theta: 5e5 }), reference(x.dense, positions.dense, { theta: 5e5 }));
  });

  test("frequencies as a list, and a wider out", () => {
    const x = sampler(device, 2)([1, 3, 2, 16], "f16");
    const positions = integers([5, 70000], [1, 2]);
    const frequencies = ropeFrequencies({ rotaryDim: 16, theta: 77 });
    const out = placed(device, x.dense.shape, "f32");
    assert.equal(rope(x.tensor, positions.tensor, { frequencies, out }), out);
    assertClose(out, reference(x.dense, positions.dense, { theta: 77 }));
  });

  test("nothing to turn", () => {
    const x = sampler(device, 3)([1, 1, 1, 3], "f32");
    const positions = integers([9], [1]);
    assertClose(rope(x.tensor, positions.tensor, { rotaryDim: 0 }), x.dense, 0);
    assert.deepEqual(rope(device.empty({ shape: [1, 0, 1, 8] }), positions.tensor).shape, [1, 0, 1, 8]);
  });

  test("bad arguments are refused", () => {
    const x = device.zeros({ shape: [2, 1, 3, 8] });
    const positions = device.zeros({ shape: [3], dtype: "i32" });
    assertThrows(() => rope(x.reshape([2, 3, 8]), positions), "INVALID_SHAPE", /^rope: x must be \[batch, heads/);
    assertThrows(() => ropeBackward(x, positions.slice(0, 1)), "INVALID_SHAPE", /positions must be \[3\] or \[2, 3\]/);
    assertThrows(() => rope(x, device.zeros({ shape: [3] })), "INVALID_ARGUMENT", /positions is f32/);
    assertThrows(() => rope(x.slice(3, 1), positions), "INVALID_SHAPE", /heads of 7/);
    assertThrows(() => rope(x, positions, { rotaryDim: 3 }), "INVALID_ARGUMENT", /rotaryDim must be even/);
    assertThrows(() => rope(x, positions, { rotaryDim: 10 }), "INVALID_ARGUMENT", /from 0 to 8/);
    assertThrows(() => rope(x, positions, { theta: 0 }), "INVALID_ARGUMENT", /theta must be positive/);
    assertThrows(() => rope(x, positions, { style: "neox" }), "INVALID_ARGUMENT", /style must be one of/);
    assertThrows(() => rope(x, positions, { frequencies: [1] }), "INVALID_SHAPE", /frequencies must be \[4\]/);
  });

  test("swiglu broadcasts, and survives large gates", () => {
    checkProperty(device, 4, { seed, n: size(70), dtype: realDType, where: placement }, (it) => {
      const random = sampler(device, it.seed);
      const gate = random([3, it.n], it.dtype, it.where, (u) => (Math.abs(u) > 0.9 ? 1000 * u : 4 * u));
      const up = random([it.n], it.dtype);
      const want = gate.dense.map((g, index) => (g / (1 + Math.exp(-g))) * up.dense.at(index));
      assertClose(swiglu(gate.tensor, up.tensor), want);
    });
  });
});

test("Llama 3 scaling gives the frequencies of transformers", () => {
  const llama3 = { factor: 8, lowFrequencyFactor: 1, highFrequencyFactor: 4, originalLength: 8192 };
  const scaled = ropeFrequencies({ rotaryDim: 16, theta: 500000, llama3 });
  const want = [1.0, 0.1939228, 0.03760603, 0.007292665, 0.000524846, 3.428102e-5, 6.64787e-6, 1.289173e-6];
  assertValuesClose(
    scaled.map((frequency, i) => frequency / want[i]),
    want.map(() => 1),
    TOLERANCES.f32,
  );
  assertThrows(() => ropeFrequencies({ rotaryDim: 16, llama3: { factor: 8 } }), "INVALID_ARGUMENT", /llama3.lowFreq/);
});
