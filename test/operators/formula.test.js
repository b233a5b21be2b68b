import assert from "node:assert/strict";
import { test } from "node:test";
import {
  activate,
  activateBackward,
  conv,
  convAlgorithms,
  formula,
  layerNorm,
  linear,
  map,
  matmul,
  separableConv,
} from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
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
} from "../support/tensors.js";
import { assertEach, list, pytorch, shareOf, tensorsOn, upload } from "../support/training.js";

const leaky = (slope) => formula((x) => x.lt(0).select(x.mul(slope), x));
const mish = formula((x) => x.mul(x.exp().log1p().tanh()));
const mishOf = (x) => x * Math.tanh(Math.log1p(Math.exp(x)));
const gated = formula((sum, gate) => sum.activate("silu").mul(gate));
const gatedOf = (sum, gate) => (sum / (1 + Math.exp(-sum))) * gate;
const denseOf = (tensor) => new Dense(tensor.shape, tensor.readSync());

onMostDevices("formulas", (device) => {
  const t = tensorsOn(device);

  test("map takes any views and numbers, gives several results, and may work in place", () => {
    const both = formula((a, b, k) => [a.sub(b).mul(k), a.gt(0).and(b.le(0.5).not()).or(a.ge(0.9)).select(b, -1)]);
    checkProperty(
      device,
      2,
      { seed, rows: size(4), columns: size(50), dtype: realDType, a: placement, b: placement, out: placement },
      (it) => {
        const sample = sampler(device, it.seed);
        const shape = [2, it.rows, it.columns];
        const a = sample(shape, it.dtype, it.a);
        const b = sample([it.rows, 1], "f32", it.b);
        const [first, second] = map([a.tensor, b.tensor, 3], both, {
          out: [a.tensor, placed(device, shape, "f32", it.out)],
        });
        assert.equal(first, a.tensor);
        assertClose(
          first,
          a.dense.map((x, index) => 3 * (x - b.dense.at(index))),
        );
        const bound = it.dtype === "f64" ? 0.9 : Math.fround(0.9);
        assertClose(
          second,
          a.dense.map((x, index) => ((x > 0 && b.dense.at(index) > 0.5) || x >= bound ? b.dense.at(index) : -1)),
          0,
        );
      },
    );
    assert.deepEqual(
      list(
        map(
          [1, t([2, 3], "u8")],
          formula((a, b) => a.div(b.add(b))),
        ),
      ),
      [0.25, Math.fround(1 / 6)],
    );
  });

  test("closures with the same text and other constants are other formulas", () => {
    const x = t([[-8, 8]]);
    const weight = t([[1, 0]]);
    for (const slope of [0.5, 0.25]) {
      assert.deepEqual(list(activate(x, leaky(slope))), [-8 * slope, 8]);
      assert.deepEqual(list(linear(x, weight, { activation: leaky(slope) })), [-8 * slope]);
      assert.deepEqual(list(layerNorm(x, { eps: 0, activation: leaky(slope) })), [-slope, 1]);
    }
  });

  test("a formula ends a product of any shape, and a second input takes the addend", () => {
    const shapes = [
      [1, 40, 64],
      [40, 1, 64],
      [40, 48, 32],
      [8, 8, 2048],
    ];
    for (const [i, [m, n, k]] of shareOf(device, [...shapes.entries()])) {
      const sample = sampler(device, m);
      const dtype = i % 2 ? "f32" : "f16";
      const [a, b, bias, addend] = [[m, k], [k, n], [n], [m, n]].map((shape) => sample(shape, dtype));
      const options = { alpha: 0.5, bias: bias.tensor, out: device.empty({ shape: [m, n] }) };
      const plain = Dense.from([m, n], ([row, column]) => {
        let sum = 0;
        for (let j = 0; j < k; j++) sum += a.dense.at([row, j]) * b.dense.at([j, column]);
        return sum / 2 + bias.dense.values[column];
      });
      const result = matmul(a.tensor, b.tensor, { ...options, addend: addend.tensor, beta: 2, activation: gated });
      assertClose(
        result,
        plain.map((sum, index) => gatedOf(sum, 2 * addend.dense.at(index))),
      );
    }
  });

  if (device.info.target === "sm_90a")
    test("short and long formulas both end Hopper's product", () => {
      const [x, weight] = [1, 2].map((it) => sampler(device, it)([64, 64], "f16").tensor);
      const plain = denseOf(linear(x, weight, { out: device.empty({ shape: [64, 64] }) }));
      assertClose(
        linear(x, weight, { activation: leaky(0.5) }),
        plain.map((it) => Math.max(it, it / 2)),
      );
      assertClose(linear(x, weight, { activation: mish }), plain.map(mishOf));
    });

  test("a formula ends a convolution by every algorithm, and each stage of a separable one", () => {
    const sample = sampler(device, 2);
    const [x, weight, residual] = [
      [1, 8, 6, 6],
      [8, 8, 3, 3],
      [1, 8, 6, 6],
    ].map((shape) => sample(shape, "f32", "channels-last"));
    const options = { padding: 1, residual: residual.tensor, activation: gated };
    const plain = denseOf(conv(x.tensor, weight.tensor, { padding: 1 }));
    const algorithms = convAlgorithms(x.tensor, weight.tensor, options)
      .map(({ algorithm }) => algorithm)
      .sort();
    assert.equal(algorithms.length, 5);
    for (const algorithm of shareOf(device, algorithms))
      assertClose(
        conv(x.tensor, weight.tensor, { ...options, algorithm }),
        plain.map((sum, index) => gatedOf(sum, residual.dense.at(index))),
        1e-4,
      );

    for (const fused of shareOf(device, [false, true])) {
      const [depthwise, pointwise] = [
        [8, 1, 3, 3],
        [8, 8, 1, 1],
      ].map((shape) => sample(shape, "f32").tensor);
      const inner = denseOf(conv(x.tensor, depthwise, { groups: 8 })).map(mishOf);
      const outer = denseOf(conv(device.tensor(inner.values, { shape: inner.shape }), pointwise));
      const stages = { depthwise: { activation: mish }, pointwise: { activation: leaky(0.5) }, fused };
      assertClose(
        separableConv(x.tensor, depthwise, pointwise, stages),
        outer.map((it) => Math.max(it, it / 2)),
      );
    }
  });

  test("every function of a formula has PyTorch's slope", () => {
    const unary =
      "neg abs sign floor ceil round trunc square reciprocal sqrt rsqrt exp expm1 log log2 log1p sin cos erf tanh sigmoid";
    const binary = "add sub mul div floorDiv remainder pow maximum minimum";
    const [x, gradOutput] = ["x", "gradOutput"].map((name) => upload(device, `slope.${name}`));
    for (const name of shareOf(device, `${unary} ${binary}`.split(" "))) {
      const got = activateBackward(
        x,
        gradOutput,
        formula((it) => (binary.split(" ").includes(name) ? it[name](it.square().add(3).div(4)) : it[name]())),
      );
      assertClose(got, pytorch(`slope.${name}`));
    }
    // The branch that is not taken has no say, even where its slope is NaN.
    const safe = formula((it) => it.gt(0).select(it.sqrt(), it.activate("relu6").add(1)));
    assertEach(activateBackward(t([4, -4]), t([2, 2]), safe), [0.5, 0], 0);
    // A flat stretch stays flat under a root, whose slope at zero is infinite.
    for (const flat of shareOf(device, [
      (it) => it.activate("relu"),
      (it) => it.maximum(0),
      (it) => it.lt(0).select(0, it),
    ])) {
      const root = formula((it) => flat(it).sqrt());
      assertEach(activateBackward(t([4, -4, Number.NaN]), t([2, 2, 2]), root), [0.5, 0, Number.NaN], 0);
    }
  });

  test("bad formulas are refused by name", () => {
    const x = t([[1]]);
    let leaked;
    formula((it) => {
      leaked = it;
      return it;
    });
    for (const [body, message] of [
      [3, /^formula: body must be a function/],
      [() => 1, /declare 1 to 16 parameters/],
      [(it) => it * 2, /use its methods/],
      [(it) => Math.exp(it), /use its methods/],
      [(it) => it.lt(0), /returns must be .* got a condition/],
      [(it) => void it, /got undefined/],
      [(it) => it.add(leaked), /argument of add must be a number or come from this formula/],
      [(it) => it.mul(x), /got a Tensor/],
      [(it) => it.lt(0).and(it), /must be a condition/],
      [(it) => it.activate("elu"), /activate must be one of/],
      [(it) => (it.lt(0) ? it.neg() : it), /the condition that lt makes is never used; to JavaScript's if/],
      [(it) => (it.gt(0) && it.lt(1)).select(it, 0), /the condition that gt makes is never used/],
      [(it) => (it.gt(0).and(it.lt(1)) ? it.gt(0).select(it, 0) : it), /the condition that and makes is never used/],
      [(it) => (it.lt(it.mul(it.abs())) || it.gt(1)).select(it, 0), /a condition is followed by \|\|/],
      [(it) => it.add(1, 2), /add: it takes at most 1 arg/],
      [(it) => it.round(2), /round: it takes no arg/],
      [(it) => it.activate("gelu", "tanh"), /activate: it takes at most 1 arg/],
      [(it) => it.lt(0).select(1, 2, 3), /select: it takes at most 2 arg/],
      [(it) => it.lt(0).or(it.gt(1), it.eq(0.5)).select(1, 2), /or: it takes at most 1 arg/],
    ])
      assertThrows(() => formula(body), "INVALID_ARGUMENT", message);
    assertThrows(
      () => formula((it) => it, { name: "same" }),
      "INVALID_ARGUMENT",
      /^formula: .*1 argument, got an object as argument 2/,
    );
    assertThrows(() => activate(x, (it) => it), "INVALID_ARGUMENT", /or made by formula\(\), got a function/);
    assertThrows(
      () =>
        activate(
          x,
          formula((it) => [it]),
        ),
      "INVALID_ARGUMENT",
      /one result/,
    );
    assertThrows(() => matmul(x, x, { activation: gated }), "INVALID_ARGUMENT", /formula of 2 inputs/);
    assertThrows(
      () => matmul(x, x, { addend: x, beta: 0, activation: gated }),
      "INVALID_ARGUMENT",
      /formula of 2 inputs/,
    );
    assertThrows(() => map([x], gated), "INVALID_ARGUMENT", /^map: inputs must be an array of 2, got one of 1/);
    assertThrows(() => map([1, 2], gated), "INVALID_ARGUMENT", /^map: inputs must be a tensor or hold one/);
    assertThrows(() => map([x], "relu"), "INVALID_ARGUMENT", /made by formula/);
    assertThrows(
      () =>
        map(
          [x],
          formula((it) => [it, it]),
          { out: [x, x] },
        ),
      "INVALID_ARGUMENT",
      /overlaps/,
    );
  });

  test("a comment in a formula may hold ||", () => {
    const inside = formula((it) => {
      // Not it.lt(0) || it.gt(1), which JavaScript would decide.
      return it.lt(0).or(it.gt(1)).select(/* it.lt(0) || */ 0, it);
    });
    assert.deepEqual([...activate(device.tensor([-1, 0.5, 2], { shape: [3] }), inside).readSync()], [0, 0.5, 0]);
  });
});
