import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  copy,
  dequantize,
  fakeQuantize,
  fakeQuantizeBackward,
  observeRange,
  openDevice,
  quantize,
  scaledMatmul,
} from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { fixture, isPacked, LEVELS, nibbles, sweeps, unpack, varied } from "../support/quantizers.js";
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
} from "../support/tensors.js";

const list = (tensor) => Array.from(tensor.readSync());

/** The scale, by the format's rule, of values from `min` to `max`. nvfp4's is then rounded to e4m3. */
function scaleFor(format, symmetric, min, max) {
  const peak = Math.max(-min, max);
  const highest = Math.max(...LEVELS[format]);
  if (!symmetric) return (max - min) / (LEVELS[format].length - 1);
  return format === "mxfp4" ? 2 ** (Math.floor(Math.log2(peak)) - 2) : peak / (format === "int4" ? 7 : highest);
}

function assertQuantizes(quantized, values, symmetric) {
  const { format } = quantized;
  const { levels, blocks, scales, zeroOf } = unpack(quantized);
  const ends = scales.map(() => [0, 0]);
  for (const [i, block] of blocks.entries())
    ends[block] = [Math.min(ends[block][0], values[i]), Math.max(ends[block][1], values[i])];
  for (const [block, [min, max]] of ends.entries()) {
    const error = Math.abs(scales[block] / scaleFor(format, symmetric, min, max) - 1);
    assert.ok(error <= (format === "nvfp4" ? 2 ** -4 : 2e-7), `the scale of block ${block} is off by ${error}`);
    if (!symmetric) assert.ok(Math.abs(zeroOf(block) + min / scales[block] - LEVELS[format][0]) <= 0.5001);
  }
  for (const [i, block] of blocks.entries()) {
    const position = values[i] / scales[block] + zeroOf(block);
    const best = LEVELS[format].reduce((least, level) => Math.min(least, Math.abs(level - position)), Infinity);
    const slack = 4e-7 * Math.abs(values[i] / scales[block]);
    assert.ok(Math.abs(levels[i] - position) <= best + slack + 1e-12, `element ${i}: ${levels[i]} for ${position}`);
  }
}

onMostDevices("quantizers", (device) => {
  const one = (value, dtype = "f32") => device.tensor([value], { shape: [], dtype });

  for (const [index, format] of (sweeps(device) ? Object.keys(LEVELS) : []).entries()) {
    test(`${format} takes the nearest level, for any blocks and views`, () => {
      const even = size(40).map((n) => (isPacked(format) ? 2 * n : n));
      const granularity = fc.oneof(
        fc.constantFrom(
          { axis: 0 },
          { axis: 1 },
          { axis: 2 },
          format.endsWith("f4") || format.endsWith("p4") ? { block: 32 } : {},
        ),
        fc.record({ block: fc.oneof(fc.constantFrom(8, 16), even, fc.tuple(size(3), even)) }),
      );
      const shape = fc.tuple(size(2), size(5), even);
      const symmetric = format.startsWith("int") ? fc.boolean() : fc.constant(true);
      const arbitraries = { shape, granularity, symmetric, dtype: realDType, from: placement, to: placement, seed };
      checkProperty(
        device,
        1,
        varied(index, arbitraries),
        ({ shape, granularity, symmetric, dtype, from, to, seed }) => {
          const x = sampler(device, seed)(shape, dtype, from, (uniform) => 3 * uniform + 1);
          const options = { format, symmetric, ...granularity };
          const quantized = quantize(x.tensor, options);
          assertQuantizes(quantized, x.dense.values, symmetric);
          const { values } = unpack(quantized);
          assertClose(dequantize(quantized, { out: placed(device, shape, dtype, to) }), values);
          assertClose(fakeQuantize(x.tensor, { ...options, out: x.tensor }), values);
        },
      );
    });
  }

  for (const format of ["e4m3", "e5m2"]) {
    test(`${format} agrees with ml_dtypes on every code, tie and overflow`, () => {
      const { values, x, codes } = fixture(format);
      const scale = one(1);
      const largest = Math.max(...LEVELS[format]);
      const all = device.tensorFromBytes(
        Uint8Array.from(values.values, (_, code) => code),
        { shape: [256], dtype: format },
      );
      assert.deepEqual(list(dequantize({ format, codes: all, scale })), values.values);
      const cast = codes.values.map((code) => values.values[code]);
      const saturated = cast.map((value, i) => (Number.isFinite(value) ? value : Math.sign(x.values[i]) * largest));
      assert.deepEqual(list(copy(x.on(device), { dtype: format })), cast);
      for (const input of [x.on(device), x.on(device, "f64")]) {
        assert.deepEqual(list(quantize(input, { format, scale, saturate: false }).codes), cast);
        assert.deepEqual(list(quantize(input, { format, scale }).codes), saturated);
        assert.deepEqual(list(fakeQuantize(input, { format, scale })), saturated);
      }
    });
  }

  test("E2M1 and E8M0 agree with ml_dtypes on every code, tie and overflow", () => {
    const { values, x, codes } = fixture("e2m1");
    const options = { format: "mxfp4", block: x.shape[0], scale: one(127, "u8") };
    // The last two are NaNs, which have no code.
    const numbers = x.on(device).slice(0, 0, -2);
    const quantized = quantize(numbers, { ...options, block: numbers.shape[0] });
    assert.deepEqual(nibbles(quantized.codes.readSync()), codes.values.slice(0, -2));
    const rounded = codes.values.slice(0, -2).map((code) => values.values[code]);
    assert.deepEqual(list(dequantize(quantized)), rounded);
    assert.deepEqual(list(fakeQuantize(x.on(device), options)), [...rounded, Number.NaN, Number.NaN]);

    const powers = fixture("e8m0").values.values;
    const [ones, scale] = [powers.map(() => 0x22), [...powers.keys()]].map((bytes) =>
      device.tensor(bytes, { shape: [256], dtype: "u8" }),
    );
    assert.deepEqual(
      list(dequantize({ format: "mxfp4", block: 2, codes: ones, scale })),
      powers.flatMap((it) => [it, it]),
    );
  });

  test("mxfp4 and nvfp4 are torchao's bytes, and nf4 is bitsandbytes' codes", () => {
    for (const format of ["mxfp4", "nvfp4"]) {
      const quantized = quantize(fixture("blocks").x.on(device), { format });
      for (const [name, { values }] of Object.entries(fixture(format)))
        assert.deepEqual(list(quantized[name]), values, `${format} ${name}`);
    }
    const { x, weight, absmax } = fixture("nf4");
    const { codes, scale } = quantize(x.on(device), { format: "nf4" });
    assert.deepEqual(list(scale), absmax.values);
    assert.deepEqual(
      nibbles(codes.readSync()),
      weight.values.flatMap((byte) => [byte >> 4, byte & 15]),
    );
  });

  for (const [name, observing] of Object.entries({
    minMax: {},
    average: { momentum: 0.25 },
    channelAverage: { momentum: 0.25, axis: 0 },
  })) {
    test(`the ${name} observer, fake quantization and its gradient are PyTorch's`, () => {
      const want = fixture(name);
      const all = fixture("observed").batches.on(device);
      const batches = [0, 1, 2].map((i) => all.slice(0, i, i + 1).reshape([5, 24]));
      const empty = Object.fromEntries(
        Object.entries({ min: Infinity, max: -Infinity }).map(([end, value]) => [
          end,
          device.tensor(
            want.min.values.map(() => value),
            { shape: want.min.shape },
          ),
        ]),
      );
      const ranges = [undefined, empty].map((first) =>
        batches.reduce((range, x) => observeRange(x, { ...observing, range }), first),
      );
      assert.equal(ranges[1].min, empty.min);
      for (const range of ranges)
        for (const end of ["min", "max"]) assertValuesClose(list(range[end]), want[end].values, 1e-7);

      const x = device.tensor(
        list(batches[1]).map((value) => 1.5 * value),
        { shape: [5, 24] },
      );
      const common = { format: "int8", axis: observing.axis };
      const fitted = { ...common, symmetric: false, range: ranges[0] };
      assert.deepEqual(list(quantize(x, fitted).zeroPoint), want.zeroPoint.values);
      assertValuesClose(list(fakeQuantize(x, fitted)), want.y.values, 2e-7);
      const given = { ...common, scale: want.scale.on(device), zeroPoint: want.zeroPoint.on(device) };
      assert.deepEqual(list(fakeQuantize(x, given)), want.y.values);
      assert.ok(want.grad.values.includes(0));
      for (const options of [fitted, given])
        assertValuesClose(list(fakeQuantizeBackward(x, batches[0], options)), want.grad.values, 0);
    });
  }

  test("a float format's gradient stops only past its largest level", () => {
    const [gradient, x] = [
      [1, 2, 3, 4],
      [-900, -896, 3, 897],
    ].map((values) => device.tensor(values, { shape: [4] }));
    assert.deepEqual(list(fakeQuantizeBackward(x, gradient, { format: "e4m3", scale: one(2) })), [0, 2, 3, 0]);
    assert.deepEqual(list(fakeQuantizeBackward(x, gradient, { format: "e4m3" })), [1, 2, 3, 4]);
  });

  test("zeros stay zeros, and a NaN or an infinity spoils only its own block", () => {
    const rows = [0, Number.NaN, -Infinity].flatMap((value) => new Array(16).fill(0).with(5, value));
    const x = device.tensor(rows, { shape: [3, 16] });
    const cases = [
      { format: "int8" },
      { format: "int4", symmetric: false },
      { format: "mxfp4" },
      { format: "nvfp4", globalScale: one(1) },
    ];
    for (const options of cases)
      assert.deepEqual(
        list(dequantize(quantize(x, { ...options, axis: 0 }))),
        rows.map((_, i) => (i < 16 ? 0 : Number.NaN)),
      );
    assert.deepEqual(dequantize(quantize(device.empty({ shape: [0, 8] }), { format: "int4" })).shape, [0, 8]);
  });

  test("a NaN that neither a code nor a fitted scale can hold is refused", () => {
    const x = device.tensor([1, Number.NaN, 2, Number.NaN], { shape: [4] });
    for (const options of [
      { format: "int8", scale: one(1) },
      { format: "nf4", range: { min: one(-2), max: one(2) } },
    ])
      assertThrows(() => quantize(x, options).codes.readSync(), "INVALID_ARGUMENT", /no code for NaN.* got 2/);
  });

  test("values near either end of their dtype's range come back", () => {
    const sizes = { f32: [3e38, 1e-35, 1e-37, 1e-41], f64: [1.5e308, 1e-60, 1e-310] };
    for (const [options, dtype, step] of [
      [{ format: "int8", symmetric: false }, "f32", 2 / 255],
      [{ format: "int4", symmetric: false }, "f64", 2 / 15],
      [{ format: "e5m2" }, "f32", 1 / 4],
    ]) {
      const shares = [1, -1, 0.4, 0];
      const values = sizes[dtype].flatMap((size) => shares.map((share) => share * size));
      const x = device.tensor(values, { shape: [sizes[dtype].length, shares.length], dtype });
      for (const [i, value] of list(dequantize(quantize(x, { ...options, axis: 0 }), { dtype })).entries()) {
        const share = value / sizes[dtype][Math.floor(i / shares.length)];
        assert.ok(Math.abs(share - shares[i % shares.length]) <= 0.52 * step, `${value} for ${values[i]}`);
      }
    }
    const tiny = device.tensor(new Array(16).fill(6e-38), { shape: [16] });
    for (const value of list(fakeQuantize(tiny, { format: "nvfp4" }))) assert.ok(Math.abs(value / 6e-38 - 1) < 0.01);
    const range = observeRange(one(2 ** 127), { range: observeRange(one(-(2 ** 127))), momentum: 0.75 });
    assert.deepEqual(list(range.max), [2 ** 126]);
  });

  test("one launch quantizes each token, into out, for scaledMatmul", async () => {
    const draw = sampler(device, 1);
    const x = draw([5, 48], "f16");
    const weight = draw([48, 7], "f16");
    const [a, b] = [x, weight].map(({ tensor }, axis) => quantize(tensor, { format: "int8", axis }));
    const next = draw([5, 48], "f16");
    const launches = await device.record(() => quantize(next.tensor, { format: "int8", axis: 0, out: a }));
    assert.deepEqual(
      launches.map(({ algorithm }) => algorithm),
      [device.kind === "cpu" ? "host-row" : "row"],
    );
    assertQuantizes(a, next.dense.values, true);
    const [left, right] = [a, b].map((it) => unpack(it).values);
    const want = Dense.from([5, 7], ([i, j]) =>
      Dense.from([48], ([k]) => left.at([i, k]) * right.at([k, j])).values.reduce((p, q) => p + q),
    );
    assertClose(scaledMatmul(a.codes, b.codes, { scaleA: a.scale, scaleB: b.scale }), want);
  });
});

test("the quantizers refuse what they cannot do", () => {
  const device = openDevice("emulator", { execute: false });
  const [x, scale, zeroPoint] = [{ shape: [4, 6] }, { shape: [4] }, { shape: [4], dtype: "i8" }].map((spec) =>
    device.empty(spec),
  );
  const int8 = { format: "int8", axis: 0 };
  for (const [options, code, pattern] of [
    [undefined, "INVALID_ARGUMENT", /format must be one of/],
    [{ format: "fp8" }, "INVALID_ARGUMENT", /format must be one of/],
    [{ ...int8, block: 2 }, "INVALID_ARGUMENT", /axis or block/],
    [{ format: "int8", block: [1, 1, 1] }, "INVALID_SHAPE", /block is/],
    [{ format: "int4", block: 3 }, "INVALID_SHAPE", /must be even/],
    [{ format: "e4m3", symmetric: false }, "INVALID_ARGUMENT", /no zero point/],
    [{ ...int8, saturate: false }, "INVALID_ARGUMENT", /saturate/],
    [{ ...int8, zeroPoint }, "INVALID_ARGUMENT", /needs a scale/],
    [{ ...int8, scale, symmetric: false }, "INVALID_ARGUMENT", /zeroPoint must be a tensor/],
    [{ ...int8, scale, range: { min: scale, max: scale } }, "INVALID_ARGUMENT", /scale or range/],
    [{ ...int8, globalScale: scale }, "INVALID_ARGUMENT", /only nvfp4/],
    [{ format: "int8", axis: 1, scale }, "INVALID_SHAPE", /scale must be \[1, 6\]/],
    [{ ...int8, out: { codes: x } }, "INVALID_ARGUMENT", /out.codes is f32/],
    [{ ...int8, out: { zeroPoint } }, "INVALID_ARGUMENT", /make none/],
  ])
    assertThrows(() => quantize(x, options), code, pattern);
  assertThrows(() => dequantize({ ...quantize(x, int8), format: "e4m3" }), "INVALID_ARGUMENT", /t.codes is i8/);
  assertThrows(() => dequantize(null), "INVALID_ARGUMENT", /must be a tensor/);
  assertThrows(() => fakeQuantizeBackward(x, scale, int8), "INVALID_SHAPE", /gradOutput/);
  assertThrows(() => observeRange(x, { momentum: 2 }), "INVALID_ARGUMENT", /momentum/);
  device.dispose();
});
