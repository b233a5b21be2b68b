import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  activateBackward,
  adam,
  adamW,
  add,
  clipGradNorm,
  copy,
  crossEntropy,
  crossEntropyBackward,
  dropout,
  embeddingBackward,
  linear,
  linearBackward,
  sgd,
  softmaxBackward,
} from "warpsmith";
import { range } from "#internal/core";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { ACTIVATIONS } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  REAL_DTYPES,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";
import { list, pytorch, shareOf, tensorsOn, upload } from "../support/training.js";

const OPTIMIZERS = {
  sgd: (it) => sgd(it),
  dampened: (it) => sgd(it, { learningRate: 0.1, momentum: 0.8, dampening: 0.3, weightDecay: 0.05 }),
  nesterov: (it) => sgd(it, { learningRate: 0.1, momentum: 0.9, nesterov: true }),
  adam: (it) => adam(it),
  decayed: (it) => adam(it, { learningRate: 0.05, betas: [0.7, 0.9], eps: 0.01, weightDecay: 0.2 }),
  adamW: (it) => adamW(it, { learningRate: 0.1 }),
};

/** Philox4x32-10, in BigInt. */
function philox(counter, key) {
  let words = counter.map(BigInt);
  let keys = key.map(BigInt);
  for (let round = 0; round < 10; round++) {
    const p = 0xd2511f53n * words[0];
    const q = 0xcd9e8d57n * words[2];
    words = [(q >> 32n) ^ words[1] ^ keys[0], q, (p >> 32n) ^ words[3] ^ keys[1], p].map((it) =>
      BigInt.asUintN(32, it),
    );
    keys = [keys[0] + 0x9e3779b9n, keys[1] + 0xbb67ae85n].map((it) => BigInt.asUintN(32, it));
  }
  return words.map(Number);
}

test("the reference generator gives Random123's known answer", () => {
  assert.deepEqual(philox([0, 0, 0, 0], [0, 0]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
});

onMostDevices("training", (device) => {
  const t = tensorsOn(device);
  const inputs = (prefix, dtype, ...names) => names.map((name) => upload(device, `${prefix}.${name}`, dtype));

  test("the gradients of activations, softmax and linear are autograd's", () => {
    for (const dtype of shareOf(device, REAL_DTYPES)) {
      // Narrow floats compute as f32 does.
      for (const name of Object.keys(ACTIVATIONS).slice(dtype.endsWith("16") ? -2 : 0))
        assertClose(
          activateBackward(...inputs("activation", dtype, "x", "gradOutput"), name),
          pytorch(`activation.${name}`),
        );

      const y = upload(device, "softmax.y", dtype === "f64" ? dtype : "f32");
      const gradY = upload(device, "softmax.gradOutput", dtype);
      assertClose(softmaxBackward(y, gradY, { axis: 1, out: gradY }), pytorch("softmax.gradInput"));

      const [x, weight, gradOutput] = inputs("linear", dtype, "x", "weight", "gradOutput");
      const gradients = linearBackward(x, weight, gradOutput);
      assert.deepEqual(Object.keys(gradients), ["gradInput", "gradWeight", "gradBias"]);
      for (const [name, gradient] of Object.entries(gradients)) assertClose(gradient, pytorch(`linear.${name}`));
      const turned = copy(x, { out: placed(device, x.shape, dtype, "reversed") });
      const out = { gradWeight: placed(device, weight.shape, "f32", "offset") };
      assert.deepEqual(linearBackward(turned, weight, gradOutput, { only: ["gradWeight"], out }), out);
      assertClose(out.gradWeight, pytorch("linear.gradWeight"));
    }
  });

  test("linearBackward of one row, and of none", () => {
    const weight = t([
      [1, 2],
      [3, 4],
      [5, 6],
    ]);
    const all = (x, gradOutput) => Object.values(linearBackward(x, weight, gradOutput)).map(list);
    assert.deepEqual(all(t([1, -1]), t([1, 0, 2])), [
      [11, 14],
      [1, -1, 0, 0, 2, -2],
      [1, 0, 2],
    ]);
    assert.deepEqual(all(device.zeros({ shape: [0, 2] }), device.zeros({ shape: [0, 3] })), [
      [],
      [0, 0, 0, 0, 0, 0],
      [0, 0, 0],
    ]);
  });

  test("embeddingBackward is autograd's, and sums each row's tokens in any views", () => {
    const options = { tableShape: [8, 3], paddingIndex: -6 };
    assertClose(
      embeddingBackward(upload(device, "embedding.gradOutput"), upload(device, "embedding.ids"), options),
      pytorch("embedding.gradTable"),
    );
    const drawn = {
      seed,
      rows: fc.constantFrom(2, 9, 1500),
      tokens: size(150, 0),
      columns: size(16),
      dtype: realDType,
      gradient: placement,
      out: placement,
    };
    checkProperty(device, 2, drawn, (it) => {
      const gradient = sampler(device, it.seed)([2, it.tokens, it.columns], it.dtype, it.gradient);
      const picks = Dense.from([it.tokens, 2], (_, flat) => (((flat * flat) >> 2) % (it.rows + 2)) - 1);
      const ids = device.tensor(picks.values, { shape: picks.shape, dtype: "i32" }).permute([1, 0]);
      const want = Dense.from([it.rows, it.columns], () => 0);
      gradient.dense.map((value, [batch, token, column]) => {
        const id = picks.values[2 * token + batch];
        if (id >= 0 && id < it.rows) want.values[id * it.columns + column] += value;
        return value;
      });
      assertClose(
        embeddingBackward(gradient.tensor, ids, {
          tableShape: want.shape,
          outOfRange: "zero",
          out: placed(device, want.shape, it.dtype, it.out),
        }),
        want,
      );
    });
  });

  test("cross-entropy and its gradient are PyTorch's", () => {
    const kinds = [
      ["mean", 0, "f32"],
      ["sum", 0.1, "f64"],
      ["none", 0.25, "bf16"],
      ["mean", 0, "f16"],
    ];
    for (const [reduction, labelSmoothing, dtype] of shareOf(device, kinds)) {
      const logits = upload(device, "crossEntropy.logits", dtype);
      const targets = upload(device, "crossEntropy.targets");
      const options = { axis: 1, ignoreIndex: 4, reduction, labelSmoothing };
      const name = `crossEntropy.${reduction}`;
      assertClose(crossEntropy(logits, targets, options), pytorch(`${name}.loss`));
      const gradOutput =
        dtype === "f32" ? pytorch(`${name}.gradOutput`).values[0] : upload(device, `${name}.gradOutput`, dtype);
      const { loss, gradInput } = crossEntropyBackward(logits, targets, { ...options, gradOutput });
      assertClose(loss, pytorch(`${name}.loss`));
      assertClose(gradInput, pytorch(`${name}.gradInput`));
    }
  });

  test("cross-entropy on any view, in place, with logits that would overflow", () => {
    const drawn = {
      seed,
      shape: fc.oneof(fc.tuple(size(12), size(40)), fc.tuple(size(2), size(9000, 8200))),
      dtype: realDType,
      logits: placement,
    };
    checkProperty(device, device.kind === "cpu" ? 3 : 1, drawn, (it) => {
      const [rows, classes] = it.shape;
      const { tensor, dense } = sampler(device, it.seed)(it.shape, it.dtype, it.logits, (u) => 100 + 4 * u);
      const targets = Array.from({ length: rows }, (_, row) => classes - 1 - ((row * 5) % classes));
      const totals = targets.map((_, row) =>
        dense.values.slice(row * classes, (row + 1) * classes).reduce((sum, x) => sum + Math.exp(x - 100), 0),
      );
      const { loss } = crossEntropyBackward(tensor, t(targets, "i32"), {
        reduction: "none",
        out: { gradInput: tensor },
      });
      assertClose(
        loss,
        Dense.from([rows], ([row]) => Math.log(totals[row]) + 100 - dense.at([row, targets[row]])),
      );
      assertClose(
        tensor,
        dense.map((x, [row, column]) => Math.exp(x - 100) / totals[row] - Number(column === targets[row])),
      );
    });
  });

  test("cross-entropy of rows that registers cannot hold, wherever their peak lies", () => {
    const shapes = [
      (u) => 30 * u,
      (u) => -30 * u,
      (u) => u / 2,
      (u) => (u < 0.7 ? -Infinity : 100 + 9 * Math.sin(99 * u)),
    ];
    const kinds = [
      ["f32", 1, 8195, 0],
      ["bf16", 1, 16392, 0],
      ["f64", 0, 600, 0.1],
      ["f64", 1, 8200, 0],
      ["f16", 0, 1100, 0.1],
    ];
    for (const [dtype, axis, classes, labelSmoothing] of shareOf(device, kinds)) {
      // Along the outer axis eight rows lie side by side. Smoothing would give a masked row an infinite loss.
      const [rows, rowShapes] = axis === 0 ? [8, shapes.slice(0, 3)] : [4, shapes];
      const logitAt = (index) => rowShapes[index[1 - axis] % rowShapes.length](index[axis] / classes);
      const shape = [rows].toSpliced(axis, 0, classes);
      const logits = device.tensor(Dense.from(shape, logitAt).values, { shape, dtype });
      const x = new Dense(shape, list(logits));
      const lines = range(rows).map((row) => range(classes).map((column) => x.at([row].toSpliced(axis, 0, column))));
      const logSums = lines.map((line) => Math.log(line.reduce((sum, value) => sum + Math.exp(value), 0)));
      const targets = range(rows).map((row) => classes - 1 - 5 * row);
      const wanted = (row, column) => labelSmoothing / classes + (column === targets[row] ? 1 - labelSmoothing : 0);
      const loss = Dense.from([rows], ([row]) =>
        lines[row].reduce(
          (sum, value, column) => sum - (wanted(row, column) && wanted(row, column) * value),
          logSums[row],
        ),
      );
      const call = [logits, t(targets, "i32"), { axis, reduction: "none", labelSmoothing }];
      assertClose(crossEntropy(...call), loss);
      assertClose(
        crossEntropyBackward(...call).gradInput,
        x.map((value, index) => Math.exp(value - logSums[index[1 - axis]]) - wanted(index[1 - axis], index[axis])),
      );
    }
    const ends = [-Infinity, Number.NaN, Infinity, -3e38];
    const masked = t(ends.map((end) => [...new Array(8192).fill(-Infinity), end]));
    const losses = crossEntropy(masked, t([8192, 8192, 8192, 8192], "i32"), { reduction: "none" });
    assert.deepEqual(list(losses), [Number.NaN, Number.NaN, Number.NaN, 0]);
  });

  test("cross-entropy of masked classes and no targets", () => {
    const logits = t([
      [0, -Infinity],
      [1, 2],
    ]);
    const both = (targets) =>
      Object.values(crossEntropyBackward(logits.slice(0, 0, targets.length), t(targets, "i32"))).map((it) =>
        list(it).map((value) => value + 0),
      );
    assert.deepEqual(both([0, -100]), [[0], [0, 0, 0, 0]]);
    assert.deepEqual(both([1, -100]), [[Infinity], [1, -1, 0, 0]]);
    const lowest = crossEntropy(t([[0, -3e38, -3e38]]), t([0], "i32"), { labelSmoothing: 0.3 });
    assertClose(lowest, new Dense([], [6e37]));
    assert.deepEqual(both([-100, -100]), [[Number.NaN], [0, 0, 0, 0]]);
    assert.deepEqual(both([])[0], [Number.NaN]);
  });

  test("dropout's mask is Philox's, whatever the layout, dtype and device", () => {
    const drawn = {
      seed,
      shape: fc.tuple(size(3), size(9), size(24)),
      dtype: realDType,
      x: placement,
      out: placement,
      onDevice: fc.boolean(),
    };
    checkProperty(device, device.kind === "cpu" ? 4 : 2, drawn, (it) => {
      const x = sampler(device, it.seed)(it.shape, it.dtype, it.x);
      const options = { probability: 0.25, seed: 2 ** 40 + 5, counter: it.onDevice ? t(9, "u32") : 9 };
      const blocks = Array.from({ length: x.dense.values.length / 4 + 1 }, (_, i) => philox([i, 0, 9, 1], [5, 256]));
      const isKept = (i) => blocks[i >> 2][i & 3] >= 2 ** 30;
      const want = new Dense(
        it.shape,
        x.dense.values.map((value, i) => (isKept(i) ? value / 0.75 : 0)),
      );
      assertClose(dropout(x.tensor, { ...options, out: placed(device, it.shape, it.dtype, it.out) }), want);
    });
    const long = dropout(t(new Array(4200).fill(1)), { seed: 3 }).slice(0, 4080);
    assert.deepEqual(
      list(long),
      list(long).map((_, i) => 2 * (philox([1020 + (i >> 2), 0, 0, 1], [3, 0])[i & 3] >>> 31)),
    );
    // Rows with gaps between them, more than the CPU takes at a time.
    const spaced = t(new Array(250 * 20).fill(1))
      .reshape([250, 20])
      .slice(1, 0, 17);
    assert.deepEqual(list(dropout(spaced, { seed: 3 })), list(dropout(t(new Array(250 * 17).fill(1)), { seed: 3 })));
    const ones = t(new Array(4000).fill(1));
    const total = (options) => list(dropout(ones, { seed: 1, ...options })).reduce((a, b) => a + b);
    assert.deepEqual([total({ probability: 0 }), total({ probability: 1 })], [4000, 0]);
    assert.ok(Math.abs(total({}) - 4000) < 250 && total({}) !== total({ counter: 1 }));
  });

  test("each optimizer takes PyTorch's steps", () => {
    const kinds = ["f32", "f64"].flatMap((dtype) => Object.keys(OPTIMIZERS).map((name) => [name, dtype]));
    for (const [name, dtype] of shareOf(device, kinds)) {
      const weight = upload(device, "optimizer.start", dtype);
      const gradients = upload(device, "optimizer.gradients", "bf16");
      const optimizer = OPTIMIZERS[name]({ weight });
      for (let step = 0; step < 4; step++) {
        if (step === 2) optimizer.learningRate /= 2;
        optimizer.step({ weight: gradients.slice(0, step, step + 1).reshape(weight.shape) });
      }
      assertClose(weight, pytorch(`optimizer.${name}`), dtype === "f32" ? 3e-7 : 1e-14);
      assert.deepEqual(list(optimizer.state.step), [4]);
      optimizer.dispose();
    }
  });

  test("a captured step counts on, follows the learning rate, and is seen by packed weights", () => {
    const weight = t([[1, 2]], "bf16");
    const wide = t([1], "f64");
    const x = t([[1, 1]], "bf16");
    const counter = t(0, "u32");
    const optimizer = sgd([weight, wide], { learningRate: 0.5, momentum: 0.5, dampening: 0.5 });
    const gradients = [t([[1, 1]]), t([2])];
    assert.deepEqual([optimizer.state["0.velocity"].dtype, list(linear(x, weight))], ["f32", [3]]);
    const graph = device.capture(() => {
      optimizer.step(gradients);
      add(counter, 1, { out: counter });
    });
    graph.replay();
    optimizer.learningRate = 1;
    graph.replay();
    assert.deepEqual([weight, wide, counter, linear(x, weight)].map(list), [[-0.5, 0.5], [-2], [2], [0]]);
    graph.dispose();
  });

  test("an optimizer keeps the options that it was made with", () => {
    const [changed, kept] = [true, false].map((changes) => {
      const parameter = t([1, 2]);
      const options = { betas: [0.5, 0.5], weightDecay: 0.1 };
      const optimizer = adam([parameter], options);
      if (changes) Object.assign(options, { weightDecay: 9 }).betas.fill(0);
      for (const gradient of [1, -3]) optimizer.step([t([gradient, 2])]);
      return list(parameter);
    });
    assert.deepEqual(changed, kept);
  });

  test("clipGradNorm is PyTorch's, and leaves small gradients alone", () => {
    const all = upload(device, "optimizer.gradients", "f32");
    const gradients = new Map([0, 1, 2, 3].map((i) => [`layer${i}`, all.slice(0, i, i + 1)])).set("none", t([]));
    assertClose(clipGradNorm(gradients, { maxNorm: Infinity }), pytorch("clip.norm"));
    assertClose(all, pytorch("optimizer.gradients"), 0);
    assertClose(clipGradNorm(gradients, { maxNorm: 1.5 }), pytorch("clip.norm"));
    assertClose(all, pytorch("clip.clipped"));
    const halves = [t(300, "f16"), t([400], "f16")];
    assert.deepEqual([clipGradNorm(halves, { maxNorm: 5 }), ...halves].flatMap(list), [500, 3, 4]);
    assert.deepEqual([clipGradNorm(halves, { maxNorm: Infinity }), ...halves].flatMap(list), [5, 3, 4]);
  });

  test("GELU's slope stays finite where the square of x does not", () => {
    assert.deepEqual(list(activateBackward(t([1e20, -3e38]), t([2, 2]), "gelu-tanh")), [2, 0]);
  });

  test("bad input is refused by name, before anything changes", () => {
    const z = (...sizes) => device.zeros({ shape: sizes });
    const a = t([1]);
    const b = t([1, 1]);
    const ids = t([0, 1], "i32");
    const optimizer = sgd({ a, b });
    for (const [call, code, message] of [
      [() => activateBackward(z(2), z(1), "relu"), "INVALID_SHAPE", /^activateBackward: gradOutput must be \[2\]/],
      [() => softmaxBackward(z(2, 2), z(2)), "INVALID_SHAPE", /gradOutput must be \[2, 2\]/],
      [() => linearBackward(z(4, 2), z(3, 2), z(4, 2)), "INVALID_SHAPE", /gradOutput must be \[4, 3\]/],
      [() => linearBackward(z(2), z(3, 2), z(3), { only: ["bias"] }), "INVALID_ARGUMENT", /only\[0\] must be one of/],
      [
        () => linearBackward(z(2), z(3, 2), z(3), { only: ["gradBias"], out: { gradInput: b } }),
        "INVALID_ARGUMENT",
        /gradInput/,
      ],
      [() => embeddingBackward(z(2, 3), ids, {}), "INVALID_ARGUMENT", /tableShape is required/],
      [() => embeddingBackward(z(2, 3), ids, { tableShape: [5, 4] }), "INVALID_SHAPE", /gradOutput must be \[2, 4\]/],
      [
        () => embeddingBackward(z(2, 3), ids, { tableShape: [5, 3], paddingIndex: 5 }),
        "INVALID_ARGUMENT",
        /paddingIndex/,
      ],
      [() => crossEntropy(z(3, 2), ids), "INVALID_SHAPE", /targets must be \[3\]/],
      [() => crossEntropy(z(2, 2), b), "INVALID_ARGUMENT", /targets is f32/],
      [
        () => crossEntropy(z(2, 2), ids, { labelSmoothing: 2 }),
        "INVALID_ARGUMENT",
        /labelSmoothing must be a number from 0 to 1/,
      ],
      [() => crossEntropyBackward(z(2, 2), ids, { gradOutput: b }), "INVALID_SHAPE", /gradOutput must be \[\]/],
      [() => dropout(a, {}), "INVALID_ARGUMENT", /seed must be an integer/],
      [() => dropout(a, { seed: 1, probability: -0.1 }), "INVALID_ARGUMENT", /probability/],
      [() => dropout(a, { seed: 1, counter: ids }), "INVALID_SHAPE", /counter must have one element/],
      [
        () => clipGradNorm([], { maxNorm: 1 }),
        "INVALID_ARGUMENT",
        /^clipGradNorm: gradients must be a tensor or hold one/,
      ],
      [() => clipGradNorm({ a, ids }, { maxNorm: 0 }), "UNSUPPORTED", /gradients.ids is i32/],
      [() => clipGradNorm([a, a], { maxNorm: 0 }), "INVALID_ARGUMENT", /overlaps/],
      [() => adam([b, b.slice(0, 1)]), "INVALID_ARGUMENT", /^adam: parameters.1 overlaps parameters.0/],
      [() => adam([a], { betas: [0.9, 1] }), "INVALID_ARGUMENT", /betas\[1\] must be less than 1/],
      [() => adamW([a], { lr: 1 }), "INVALID_ARGUMENT", /unknown key "lr"/],
      [() => sgd([a], { nesterov: true }), "INVALID_ARGUMENT", /nesterov needs a momentum/],
      [() => optimizer.step({ a: z(1) }), "INVALID_ARGUMENT", /^step: gradients.b is missing/],
      [() => optimizer.step({ a: t([1]), b: z(1) }), "INVALID_SHAPE", /gradients.b must be \[2\]/],
      [() => optimizer.step({ a: t([1]), b }), "INVALID_ARGUMENT", /gradients.b overlaps its parameter/],
      [() => optimizer.step({ a: z(1), b: z(2), c: z(1) }), "INVALID_ARGUMENT", /gradients.c has no parameter/],
    ])
      assertThrows(call, code, message);
    assert.deepEqual([a, optimizer.state.step].map(list), [[1], [0]]);
    optimizer.dispose();
    assertThrows(() => optimizer.step({ a: z(1), b: z(2) }), "DISPOSED", /optimizer has been disposed/);
  });
});
