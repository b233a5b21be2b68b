import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  activateBackward,
  add,
  binary,
  clamp,
  compare,
  concat,
  copy,
  div,
  formula,
  map,
  mul,
  select,
  sub,
  swiglu,
  unary,
} from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { remainderOf } from "../support/extremes.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  randomSource,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";
import { assertEach, list, pytorch, shareOf, tensorsOn, upload } from "../support/training.js";

const words = (text) => text.split(" ");
const EXACT = words("neg abs sign floor ceil round trunc square");
const UNARY = [...EXACT, ...words("reciprocal sqrt rsqrt exp expm1 log log2 log1p sin cos erf tanh sigmoid")];
const ARITHMETIC = words("add sub mul div floorDiv remainder pow maximum minimum");
const BITWISE = words("bitwiseAnd bitwiseOr bitwiseXor shiftLeft shiftRight");
const COMPARISONS = words("eq ne lt le gt ge");
const ULP = { f32: 2 ** -23, f64: 2 ** -52 };
const cases = (dtypes, names) => dtypes.flatMap((dtype) => names.map((name) => [dtype, name]));
const typed = (tensor) => [tensor.dtype, ...list(tensor)];

onMostDevices("pointwise", (device) => {
  const t = tensorsOn(device);

  test("functions of floats treat zeros, infinities and NaN as PyTorch does", () => {
    const tests = words("isNaN isInfinite isFinite logicalNot");
    for (const [dtype, name] of shareOf(device, cases(["f32", "f64"], [...UNARY, ...tests]))) {
      const result = unary(upload(device, "special.x", dtype), name);
      assert.equal(result.dtype, tests.includes(name) ? "bool" : dtype);
      assertEach(result, pytorch(`special.${name}`).values, 4 * ULP[dtype], `${name} in ${dtype}`);
    }
    const names = [...ARITHMETIC, ...COMPARISONS, ...words("logicalAnd logicalOr logicalXor")];
    for (const [dtype, name] of shareOf(device, cases(["f32", "f64"], names))) {
      const x = upload(device, "special.x", dtype);
      const result = (COMPARISONS.includes(name) ? compare : binary)(x.reshape([-1, 1]), x, name);
      // Which of two zeros is the larger differs among PyTorch's own kernels.
      const signless = (values) => (name.endsWith("mum") ? values.map((it) => it + 0) : values);
      assert.equal(result.dtype, ARITHMETIC.includes(name) ? dtype : "bool");
      assertEach(
        { readSync: () => signless(result.readSync()) },
        signless(pytorch(`special.${name}`).values),
        2 * ULP[dtype],
        `${name} in ${dtype}`,
      );
    }
  });

  test("elementary functions are within a few ulp over their whole range", () => {
    const random = randomSource(3);
    for (const dtype of shareOf(device, ["f32", "f64"])) {
      const [top, far] = dtype === "f32" ? [87, 1e6] : [708, 1e14];
      const draws = {
        positive: (u, i) => (i % 2 ? Math.exp(1.04 * top * u - 0.04 * top) : 1 + u ** 9 / 2),
        exponent: (u) => top * u ** 7,
        angle: (u) => far * u ** 15,
        aboveMinusOne: (u, i) => (i % 2 ? u ** 11 : Math.exp(top * u)),
        power: (u) => u * 0.9,
      };
      const inputs = Object.values(draws).map((draw) =>
        t(
          Array.from({ length: 500 }, (_, i) => draw(random(), i)),
          dtype,
        ),
      );
      const all = formula((x, e, angle, above, y) => [
        x.log(),
        x.log2(),
        e.exp(),
        e.expm1(),
        angle.sin(),
        angle.cos(),
        above.log1p(),
        x.pow(y),
        angle.remainder(y),
      ]);
      const [x, e, angle, above, y] = inputs.map(list);
      const wanted = [
        x.map(Math.log),
        x.map(Math.log2),
        e.map(Math.exp),
        e.map(Math.expm1),
        angle.map(Math.sin),
        angle.map(Math.cos),
        above.map(Math.log1p),
        x.map((it, i) => it ** y[i]),
        angle.map((it, i) => remainderOf(it, y[i])),
      ];
      for (const [i, result] of map(inputs, all).entries())
        assertEach(result, wanted[i], 3 * ULP[dtype], `function ${i} in ${dtype}`);
    }
    assert.deepEqual(list(binary(t([2, 2, 10, 0.5]), t([3, -140, 200, 149]), "pow")), [
      8,
      2 ** -140,
      Infinity,
      2 ** -149,
    ]);
    assert.deepEqual(list(unary(t([8, 2 ** -149, 2 ** 127]), "log2")), [3, -149, 127]);
    assert.deepEqual(list(binary(t([1, -1], "f64"), 0.1, "floorDiv")), [9, -10]);
  });

  test("functions of integers wrap and round as PyTorch's do", () => {
    const names = [...EXACT, "bitwiseNot", ...ARITHMETIC, ...BITWISE, "eq", "lt", "ge"];
    // On the CPU these run the GPU's kernels, so no device need take them all.
    for (const [dtype, name] of shareOf(device, cases(["i32", "i8", "u8"], names), { hasHostKernels: false })) {
      const a = upload(device, `${dtype}.a`);
      const b = upload(device, `${dtype}.b`);
      const want = pytorch(`${dtype}.${name}`);
      const result =
        want.shape.length === 1
          ? unary(a, name)
          : (COMPARISONS.includes(name) ? compare : binary)(a.reshape([-1, 1]), b, name);
      assert.equal(result.dtype, want.dtype, name);
      assertEach(result, want.values, 0, `${name} in ${dtype}`);
    }
  });

  test("dtypes are promoted, and numbers stand for tensors", () => {
    const bytes = t([200, 3], "u8");
    const truths = t([true, false], "bool");
    const large = t([2 ** 32 - 1, 5], "u32");
    for (const [call, want] of shareOf(device, [
      [() => add(bytes, t([-100, 100], "i8")), ["i32", 100, 103]],
      [() => add(bytes, 100), ["u8", 44, 103]],
      [() => mul(bytes, 0.5), ["f32", 100, 1.5]],
      [() => sub(bytes, t([0.5, 1], "f16")), ["f16", 199.5, 2]],
      [() => div(bytes, 8), ["f32", 25, 0.375]],
      [() => add(truths, truths), ["bool", 1, 0]],
      [() => add(truths, 1), ["i32", 2, 1]],
      [() => unary(truths, "bitwiseNot"), ["bool", 0, 1]],
      [() => unary(t([4, 9], "i32"), "sqrt"), ["f32", 2, 3]],
      [() => add(large, 1), ["u32", 0, 6]],
      [() => binary(large, 2, "floorDiv"), ["u32", 2 ** 31 - 1, 2]],
      [() => binary(t([5, -(2 ** 31)], "i32"), t([-2, -1], "i32"), "floorDiv"), ["i32", -3, -(2 ** 31)]],
      [() => compare(large, t([-1, 5], "i32"), "gt"), ["bool", 1, 0]],
      [() => compare(t([2 ** 24 + 1], "i32"), 2 ** 24, "eq"), ["bool", 0]],
      [() => compare(t([0.1], "f16"), 0.1, "eq"), ["bool", 1]],
      [() => binary(t([-0, 9]), 0.5, "pow"), ["f32", -0, 3]],
      [() => select(truths, t([2 ** 31 - 1, 0], "i32"), -5), ["i32", 2 ** 31 - 1, -5]],
      [() => select(truths, 0, -Infinity), ["f32", 0, -Infinity]],
      [() => clamp(bytes, { min: 5, max: 300 }), ["u8", 200, 5]],
      [() => clamp(t([Number.NaN, -4, 4]), { min: 2, max: 1 }), ["f32", Number.NaN, 1, 1]],
      [() => clamp(t([-4, 4]), { max: t([-5, 5]) }), ["f32", -5, 4]],
    ]))
      assert.deepEqual(typed(call()), want, String(call));
    assert.deepEqual(
      [0, -0].flatMap((zero) => list(mul(t([1]), zero))),
      [0, -0],
    );
  });

  test("mixed floats are promoted in either order, and no operand is narrowed on the way", () => {
    const half = t([1], "f16");
    const single = t([70000.5]);
    const no = t([false], "bool");
    const sum = formula((a, b) => a.add(b));
    const wide = t([2 ** 24 + 1], "i32");
    const out = (dtype) => ({ out: t([0], dtype) });
    for (const [call, want] of shareOf(device, [
      [() => add(half, single), ["f32", 70001.5]],
      [() => add(single, half), ["f32", 70001.5]],
      [() => sub(t([2 ** -10], "f16"), t([1024], "bf16")), ["f32", 2 ** -10 - 1024]],
      [() => mul(t([1]), t([0.1], "f64")), ["f64", 0.1]],
      [() => binary(half, single, "maximum"), ["f32", 70000.5]],
      [() => select(no, half, single), ["f32", 70000.5]],
      [() => clamp(half, { min: single }), ["f32", 70000.5]],
      [() => swiglu(t([64], "f16"), single), ["f32", 64 * 70000.5]],
      [() => map([half, single], sum), ["f32", 70001.5]],
      [() => activateBackward(half, single, "relu"), ["f32", 70000.5]],
      [() => concat([half, single]), ["f32", 1, 70000.5]],
      [() => concat([t([1.125], "e4m3"), t([512], "e5m2")]), ["f16", 1.125, 512]],
      [() => concat([t([1], "e4m3"), t([1001], "i32")]), ["f32", 1, 1001]],
      [() => add(half, t([2]), out("bf16")), ["bf16", 3]],
      [() => mul(t([0.5], "f16"), t(2 ** 16)), ["f16", 2 ** 15]],
      [() => mul(t(2 ** 16), t([0.5], "f16")), ["f16", 2 ** 15]],
      [() => add(t(1, "f16"), t(70000.5)), ["f32", 70001.5]],
      [() => mul(t([1], "i32"), t(0.1, "f64")), ["f64", 0.1]],
      [() => mul(t([0.5], "f16"), 2 ** 16), ["f16", 2 ** 15]],
      [() => mul(t([2 ** -100, 0]), 2 ** 200), ["f32", 2 ** 100, 0]],
      [() => div(t([2 ** -100], "bf16"), 2 ** -200), ["bf16", 2 ** 100]],
      [() => compare(t([0, 1], "f16"), 1e-10, "lt"), ["bool", 1, 0]],
      [() => compare(t([Infinity, 1]), 1e300, "gt"), ["bool", 1, 0]],
      [() => compare(wide, 2 ** 24 + 0.5, "gt"), ["bool", 1]],
      [() => map([wide, 2], sum, out("i32")), ["i32", 2 ** 24 + 3]],
      [() => map([wide, -(2 ** 24)], sum), ["f32", 1]],
      [() => add(t([true], "bool"), t([true], "bool"), out("i32")), ["i32", 1]],
      [() => unary(t([200], "u8"), "bitwiseNot", out("i32")), ["i32", 55]],
    ]))
      assert.deepEqual(typed(call()), want, String(call));
  });

  test("compare and select on any views, with broadcasting", () => {
    const drawn = {
      seed,
      rows: size(5),
      columns: size(70),
      dtype: realDType,
      a: placement,
      b: placement,
      out: placement,
    };
    checkProperty(device, 2, drawn, (it) => {
      const sample = sampler(device, it.seed);
      const shape = [2, it.rows, it.columns];
      const a = sample(shape, it.dtype, it.a);
      const b = sample(shape.slice(1), it.dtype, it.b);
      const result = select(compare(a.tensor, b.tensor, "lt"), a.tensor, 2, {
        out: placed(device, shape, it.dtype, it.out),
      });
      assertClose(
        result,
        a.dense.map((x, index) => (x < b.dense.at(index) ? x : 2)),
        0,
      );
    });
  });

  test("copy transposes tile by tile, whatever the sides and dtypes", async () => {
    const pair = fc.constantFrom(
      ["f32", "f32"],
      ["f16", "f16"],
      ["bf16", "f32"],
      ["f64", "f64"],
      ["e4m3", "e4m3"],
      ["f32", "f64"],
    );
    checkProperty(
      device,
      3,
      {
        seed,
        channels: size(140, 16),
        pixels: size(140, 16),
        pair,
        last: fc.boolean(),
        margin: fc.constantFrom("offset", "padded", "contiguous"),
      },
      (it) => {
        const shape = [2, it.channels, it.pixels];
        const places = [it.margin, "padded-channels-last"];
        const x = sampler(device, it.seed)(shape, it.pair[0], places[Number(it.last)]);
        assertClose(copy(x.tensor, { out: placed(device, shape, it.pair[1], places[Number(!it.last)]) }), x.dense, 0);
      },
    );
    const integers = Dense.from([17, 40], (_, flat) => 0x7fa00000 - flat);
    const turned = device.tensor(integers.values, { shape: integers.shape, dtype: "i32" }).permute([1, 0]);
    const launches = await device.record(() => assert.deepEqual(list(copy(turned)), list(turned)));
    assert.deepEqual(
      launches.map(({ name }) => name),
      ["transpose"],
    );
  });

  test("bad input is refused by name", () => {
    const floats = t([1]);
    const integers = t([1], "i32");
    const truths = t([true], "bool");
    assertThrows(() => unary(floats, "tan"), "INVALID_ARGUMENT", /^unary: operation must be one of "neg"/);
    assertThrows(() => unary(floats, "bitwiseNot"), "UNSUPPORTED", /integers or bool, got f32/);
    assertThrows(() => unary(truths, "neg"), "UNSUPPORTED", /logicalNot/);
    assertThrows(() => unary(t([1], "e4m3"), "abs"), "UNSUPPORTED", /x is e4m3/);
    assertThrows(() => binary(floats, 1, "bitwiseOr"), "UNSUPPORTED", /integers or bool/);
    assertThrows(() => sub(truths, truths), "UNSUPPORTED", /^sub: .*two bool/);
    assertThrows(() => add(integers, t([1], "u32")), "UNSUPPORTED", /i32 and u32/);
    assertThrows(() => div(integers, 2, { out: integers }), "UNSUPPORTED", /out is i32/);
    assertThrows(() => add(integers, 2, { out: truths }), "INVALID_ARGUMENT", /out is bool/);
    assertThrows(() => compare(floats, floats, "<"), "INVALID_ARGUMENT", /comparison must be one of/);
    assertThrows(() => select(floats, 1, 0), "INVALID_ARGUMENT", /condition is f32/);
    assertThrows(
      () => select(truths, t([1], "u8"), 256),
      "INVALID_ARGUMENT",
      /ifFalse must be a number that u8 can hold/,
    );
    assertThrows(() => clamp(floats, {}), "INVALID_ARGUMENT", /min or max/);
    assertThrows(() => clamp(t([5], "u8"), { min: 300 }), "INVALID_ARGUMENT", /min must be a number that u8 can hold/);
    assertThrows(() => binary(t([5], "i8"), -200, "minimum"), "INVALID_ARGUMENT", /b must be a number that i8/);
  });

  test("one-byte dtypes convert exactly, and on the CPU in host kernels", async () => {
    const bytes = Uint8Array.from({ length: 259 }, (_, i) => i);
    for (const dtype of device.kind === "cpu" ? ["u8", "i8", "e4m3", "e5m2"] : []) {
      const codes = device.tensorFromBytes(bytes, { shape: [7, 37], dtype }).permute([1, 0]);
      const want = [...codes.readSync()];
      const launches = await device.record(() => {
        const floats = copy(codes, { dtype: "f32" });
        const isInteger = dtype.endsWith("8");
        for (const result of [floats, copy(codes), isInteger ? div(codes, 1) : copy(floats, { dtype })])
          assert.deepEqual([...result.readSync()], want, dtype);
      });
      assert.deepEqual(
        launches.map(({ ptx }) => ptx),
        [undefined, undefined, undefined],
      );
    }
    assert.deepEqual([...copy(t([-1, -128, 5], "i8"), { dtype: "u8" }).readSync()], [255, 128, 5]);
  });
});
