// Forms that the passes must recognise, and near misses. Each turns tensors of [batch, length, 8] into another.
// `b` is a builder from ./passes.js, and `w` has the operators.
import { formula, quantize } from "warpsmith";

export const WIDTH = 8;
const LOWEST = -3.4028234663852886e38;
const HARD_SIGMOID = formula((x) =>
  x
    .mul(1 / 6)
    .add(0.5)
    .maximum(0)
    .minimum(1),
);
const IGNORING = formula((x, _) => x.tanh());
const SQUARE = formula((x) => x.square());
const LERP = formula((x, y, t) => y.sub(x).mul(t).add(x));
const GATING = formula((sum, other) => sum.mul(other));

const matrix = (b) => b.weight([WIDTH, WIDTH]);
const vector = (b) => b.weight([WIDTH]);
const mean = (w, x, axes = -1) => w.reduce(x, "mean", { axes, keepAxes: true });
const inverseRoot = (w, x, axes) => w.unary(w.add(mean(w, w.binary(x, 2, "pow"), axes), 0.1), "rsqrt");
const swapped = (x) => x.permute(x.shape.length === 3 ? [0, 2, 1] : [0, 1, 3, 2]);
/** A reshape that works for any strides. */
const shaped = (w, x, shape) => w.copy(x, { layout: "contiguous" }).reshape(shape);
const split = (w, x, count = 2) => shaped(w, x, [...x.shape.slice(0, 2), count, WIDTH / count]).permute([0, 2, 1, 3]);
const joined = (w, x) => shaped(w, x.permute([0, 2, 1, 3]), [x.shape[0], x.shape[2], WIDTH]);
const square = (b, x, dtype) => b.input([x.shape[1], x.shape[1]], dtype);
const halves = (x) => [x.slice(-1, 0, x.shape.at(-1) / 2), x.slice(-1, x.shape.at(-1) / 2)];
const table = (b, x, width = x.shape.at(-1), dtype = undefined) => b.input([x.shape[1], width], dtype);

/** A condition under which every query keeps its first key. */
function visible(w, b, x) {
  const length = x.shape[1];
  const first = x.device.tensor(
    Array.from({ length }, (_, i) => Number(i === 0)),
    { shape: [length], dtype: "bool" },
  );
  return w.binary(square(b, x, "bool"), first, "logicalOr");
}

const capped = (w, scores) => w.mul(w.unary(w.div(scores, 0.4), "tanh"), 0.5);

/** The parts of a softmax that is written out. */
function softmaxParts(w, x, sumAxis = -1) {
  const shifted = w.sub(x, w.reduce(x, "max", { axes: [2], keepAxes: true }));
  const powers = w.unary(shifted, "exp");
  return { shifted, powers, total: w.reduce(powers, "sum", { axes: sumAxis, keepAxes: true }) };
}

const dividing = (sumAxis) => (w, _, x) => {
  const { powers, total } = softmaxParts(w, x, sumAxis);
  return w.div(powers, total);
};

const guarding = (fill) => (w, b, x) => {
  const mask = w.select(b.input([x.shape[1], 1], "bool"), table(b, x), -Infinity);
  const isEmpty = w.compare(w.reduce(mask, "max", { axes: -1, keepAxes: true }), -Infinity, "eq");
  return w.select(isEmpty, fill, w.softmax(w.add(x, mask)));
};

const choosing = (truths) => (w, _, x, y) =>
  w.select(x.device.tensor(truths, { shape: [WIDTH], dtype: "bool" }), x, w.unary(y, "neg"));

/** Attention written out, with `weigh` from the products to the weights. */
const attending = (weigh) => (w, b, x, y) =>
  joined(w, w.matmul(weigh(w, w.matmul(split(w, x), swapped(split(w, y))), b, x), split(w, y)));

/** Convolutions along the length, which may be zero and so is padded. */
const convolving = (layers) => (w, b, x, y) => {
  const [first, second] = [x, y].map((it) => swapped(w.concat([it, b.input([it.shape[0], 1, WIDTH])], { axis: 1 })));
  return swapped(layers(w, b, first, second)).slice(1, 0, x.shape[1]);
};
const pointwise = (w, b, x, options) => w.conv(x, b.weight([WIDTH, WIDTH, 1]), options);
const depthwise = (w, b, x) => w.conv(x, b.weight([WIDTH, 1, 3]), { groups: WIDTH, padding: 1 });
const statistics = (w, b) => ({ mean: vector(b), variance: w.add(w.unary(vector(b), "abs"), 0.5), bias: vector(b) });

function rotated(w, b, x, { sign = "neg", dtype } = {}) {
  const [low, high] = halves(x);
  const turned = w.concat([w.unary(high, sign), low], { axis: -1 });
  return w.add(w.mul(x, table(b, x, undefined, dtype)), w.mul(turned, table(b, x)));
}

function repeatingHeads(arrange) {
  return (w, _, x, y) => {
    const [batch, length] = x.shape;
    const grouped = arrange(w, split(w, y, 4).slice(1, 0, 2), batch, length).expand([batch, 2, 2, length, 2]);
    const repeated = shaped(w, grouped, [batch, 4, length, 2]);
    return joined(w, w.attention(split(w, x, 4), repeated, repeated));
  };
}

/** By a rule's name, the forms that it must rewrite. Each comes with the calls that are left in f32, views aside. */
export const FORMS = {
  "a view of the whole": [["unary", (w, _, x) => w.unary(x.slice(1, 0).expand(x.shape), "neg")]],
  "a select whose condition is the same everywhere": [["unary", choosing([0, 0, 0, 0, 0, 0, 0, 0])]],
  "powers over their sum": [["softmax", dividing(-1)]],
  "less the logarithm of the sum of powers": [
    [
      "logSoftmax",
      (w, _, x) => {
        const { shifted, total } = softmaxParts(w, x);
        return w.sub(shifted, w.unary(total, "log"));
      },
    ],
  ],
  "zeros for a row of nothing but −∞": [["select add softmax", guarding(0)]],
  "times one": [["unary", (w, _, x) => w.unary(w.div(w.mul(x, 1), 1), "neg")]],
  "a copy that converts nothing": [["unary", (w, _, x) => w.unary(w.copy(x), "neg")]],
  "widened and narrowed again": [["", (w, _, x) => w.copy(w.copy(x, { dtype: "f64" }), { dtype: x.dtype })]],
  "reshape of a reshape": [
    ["unary", (w, _, x) => w.unary(shaped(w, x, [x.shape[0] * x.shape[1], 2, 4]).reshape(x.shape), "neg")],
  ],
  "permute of a permute": [
    ["unary", (w, _, x) => w.unary(x.permute([1, 2, 0]).permute([0, 2, 1]).permute([1, 0, 2]), "neg")],
  ],
  "reshape of the batch axes of a transpose": [
    [
      "unary",
      (w, _, x) =>
        w.unary(shaped(w, swapped(shaped(w, swapped(x), [1, x.shape[0], WIDTH, x.shape[1]])), x.shape), "neg"),
    ],
  ],
  "reshape after a function of one tensor": [
    [
      "linear",
      (w, b, x) =>
        w.activate(w.linear(shaped(w, x, [x.shape[0] * x.shape[1], WIDTH]), matrix(b)).reshape(x.shape), "relu"),
    ],
  ],
  "x times a gate": [
    ["activate", (w, _, x) => w.mul(w.mul(x, w.add(w.unary(w.div(x, Math.SQRT2), "erf"), 1)), 0.5)],
    [
      "activate",
      (w, _, x) => {
        const cubic = w.add(x, w.mul(w.binary(x, 3, "pow"), 0.044715));
        return w.mul(w.mul(x, 0.5), w.add(w.unary(w.mul(cubic, Math.sqrt(2 / Math.PI)), "tanh"), 1));
      },
    ],
    ["activate", (w, _, x) => w.mul(w.unary(x, "sigmoid"), x)],
    ["activate", (w, _, x) => w.div(w.mul(x, w.clamp(w.add(x, 3), { min: 0, max: 6 })), 6)],
    ["activate", (w, _, x) => w.mul(x, w.map([x], HARD_SIGMOID))],
  ],
  "x over its root mean square": [
    ["rmsNorm", (w, _, x) => w.mul(x, inverseRoot(w, x))],
    [
      "layerNorm",
      (w, _, x) => {
        const centred = w.sub(x, mean(w, x));
        return w.div(centred, w.unary(w.add(mean(w, w.mul(centred, centred)), 0.1), "sqrt"));
      },
    ],
    [
      "layerNorm",
      (w, _, x) => {
        const variance = w.reduce(x, "variance", { axes: [2], keepAxes: true, correction: 0 });
        return w.mul(w.unary(w.unary(w.add(variance, 0.1), "sqrt"), "reciprocal"), w.sub(x, mean(w, x)));
      },
    ],
  ],
  "a norm's weight and bias": [
    ["layerNorm", (w, b, x) => w.add(w.mul(w.layerNorm(x, { eps: 0.1 }), vector(b)), b.weight([1, 1, WIDTH]))],
    ["rmsNorm", (w, b, x) => w.mul(w.add(vector(b), 1), w.rmsNorm(x, { eps: 0.1 }))],
  ],
  "a norm between two conversions": [
    [
      "copy rmsNorm copy",
      (w, b, x) => {
        const wide = w.copy(w.copy(x, { dtype: "f16" }), { dtype: "f32" });
        const normed = w.copy(w.mul(wide, inverseRoot(w, wide)), { dtype: "f16" });
        return w.copy(w.mul(b.weight([WIDTH], "f16"), normed), { dtype: x.dtype });
      },
    ],
  ],
  "a residual add before a norm": [
    ["addLayerNorm", (w, b, x, y) => w.layerNorm(w.add(x, y), { weight: vector(b), eps: 0.1 })],
    [
      "addRmsNorm sub",
      (w, _, x, y) => {
        const sum = w.add(x, y);
        return w.sub(sum, w.rmsNorm(sum, { eps: 0.1 }));
      },
    ],
  ],
  "x·cos + turned(x)·sin": [
    ["applyRotary", (w, b, x) => rotated(w, b, x)],
    [
      "applyRotary",
      (w, b, x) => {
        const pairs = [w.unary(x.slice(2, 1, WIDTH, 2), "neg"), x.slice(2, 0, WIDTH, 2)];
        const stacked = w.concat(
          pairs.map((it) => it.reshape([...it.shape, 1])),
          { axis: -1 },
        );
        return w.add(w.mul(table(b, x), shaped(w, stacked, x.shape)), w.mul(x, table(b, x)));
      },
    ],
  ],
  "[a·cos − b·sin, b·cos + a·sin]": [
    [
      "applyRotary",
      (w, b, x) => {
        const [low, high] = halves(x);
        const [cos, sin] = [table(b, low), table(b, low)];
        return w.concat([w.sub(w.mul(low, cos), w.mul(high, sin)), w.add(w.mul(sin, low), w.mul(high, cos))], {
          axis: 2,
        });
      },
    ],
  ],
  "a rotated part beside the rest": [
    ["applyRotary", (w, b, x) => w.concat([rotated(w, b, x.slice(2, 0, 6)), x.slice(2, 6)], { axis: 2 })],
  ],
  "softmax between two products": [
    ["attention", attending((w, scores, b, x) => w.softmax(w.add(capped(w, scores), square(b, x))))],
    ["attention", attending((w, scores, b, x) => w.softmax(w.add(w.div(scores, 2), square(b, x))))],
    [
      "tensor binary attention",
      attending((w, scores, b, x) => w.softmax(w.select(visible(w, b, x), scores, -Infinity))),
    ],
    [
      "select attention",
      attending((w, scores, b, x) => w.softmax(w.select(square(b, x, "bool").expand(scores.shape), LOWEST, scores))),
    ],
    [
      "add attention",
      attending((w, scores, b, x) => w.softmax(w.add(w.add(scores, square(b, x)), b.weight([2, 1, 1])))),
    ],
    [
      "attention",
      attending((w, scores) => {
        const weights = w.softmax(scores);
        return w.select(w.unary(weights, "isNaN"), 0, weights);
      }),
    ],
    ["attention", (w, _, x, y) => w.matmul(w.softmax(w.matmul(w.mul(x, 0.5), swapped(w.mul(y, -0.7)))), y)],
  ],
  "keys and values that are repeated for each query head": [
    ["attention", repeatingHeads((w, heads, batch, length) => shaped(w, heads, [batch, 2, 1, length, 2]))],
  ],
  "attention that stores token by token": [
    ["attention", (w, _, x, y) => joined(w, w.attention(split(w, x), split(w, y), split(w, y), { causal: true }))],
  ],
  "a product with a constant matrix": [
    ["linear", (w, b, x) => w.matmul(x, matrix(b))],
    ["linear", (w, b, x, y) => w.matmul(x, matrix(b), { addend: y, bias: vector(b), activation: GATING })],
  ],
  bias: [
    ["linear", (w, b, x) => w.add(w.add(w.linear(x, matrix(b)), vector(b)), vector(b))],
    ["concat conv", convolving((w, b, x) => w.add(pointwise(w, b, x), b.weight([WIDTH, 1])))],
  ],
  "a scale for each channel": [
    ["linear", (w, b, x) => w.add(w.mul(w.linear(x, matrix(b), { bias: vector(b) }), vector(b)), vector(b))],
  ],
  alpha: [["matmul", (w, b, x) => w.div(w.matmul(x, b.input([WIDTH, WIDTH])), 3)]],
  "batch norm": [
    [
      "concat conv",
      convolving((w, b, x) => w.add(w.batchNorm(pointwise(w, b, x), statistics(w, b)), b.weight([WIDTH, 1]))),
    ],
    [
      "linear",
      (w, b, x) => {
        const rows = w.linear(shaped(w, x, [x.shape[0] * x.shape[1], WIDTH]), matrix(b));
        return w.batchNorm(rows, { ...statistics(w, b), activation: "relu" }).reshape(x.shape);
      },
    ],
  ],
  activation: [
    ["linear", (w, b, x) => w.clamp(w.linear(x, matrix(b)), { min: 0 })],
    ["layerNorm", (w, _, x) => w.activate(w.layerNorm(x, { eps: 0.1 }), "silu")],
  ],
  residual: [
    ["linear", (w, b, x, y) => w.activate(w.add(y, w.linear(x, matrix(b))), "relu")],
    ["matmul", (w, b, x) => w.add(w.matmul(x, b.input([WIDTH, WIDTH])), b.input([x.shape[1], 1]))],
    ["concat concat conv", convolving((w, b, x, y) => w.add(pointwise(w, b, x), y))],
    ["concat conv", convolving((w, b, x) => w.add(pointwise(w, b, x), b.input([x.shape[2]])))],
  ],
  formula: [
    ["linear", (w, b, x, y) => w.mul(w.linear(x, matrix(b), { activation: "tanh" }), y)],
    [
      "linear",
      (w, b, x) => {
        const hidden = w.linear(x, matrix(b));
        return w.mul(hidden, w.unary(w.mul(hidden, 1.702), "sigmoid"));
      },
    ],
  ],
  "depthwise, then pointwise": [
    [
      "concat separableConv",
      convolving((w, b, x) => pointwise(w, b, w.activate(depthwise(w, b, x), "relu6"), { bias: vector(b) })),
    ],
  ],
  "a gated pair": [
    ["gatedLinear", (w, b, x) => w.swiglu(w.linear(x, matrix(b)), w.linear(x, matrix(b)))],
    ["gatedLinear", (w, b, x) => w.mul(w.linear(x, matrix(b)), w.activate(w.linear(x, matrix(b)), "gelu"))],
  ],
  "layers that share an input": [
    [
      "linear concat",
      (w, b, x) =>
        w.concat([w.linear(x, b.weight([3, WIDTH])), w.linear(x, b.weight([5, WIDTH]), { bias: b.weight([5]) })], {
          axis: 2,
        }),
    ],
  ],
  "elementwise chain": [
    ["map", (w, b, x, y) => w.map([w.unary(x, "abs"), w.sub(y, vector(b)), 1 / (1 + x.shape[1])], LERP)],
    ["map", (w, b, x) => w.select(w.unary(w.compare(b.input(x.shape), 0.1, "gt"), "logicalNot"), x, w.mul(x, 0.2))],
    ["map", (w, b, x) => w.add(w.mul(w.copy(b.input(x.shape, "i8"), { dtype: x.dtype }), x), b.input([]))],
  ],
};

/** By a rule's name, forms that it must leave alone once it has seen that the sizes change. */
export const NEAR_MISSES = {
  "a select whose condition is the same everywhere": [choosing([0, 0, 0, 0, 0, 0, 0, 1])],
  "powers over their sum": [dividing(0)],
  "zeros for a row of nothing but −∞": [guarding(1)],
  "times one": [(w, b, x) => w.add(x, w.div(b.input(x.shape, "i32"), 1)), (w, _, x) => w.mul(x, x.shape[1] - 2)],
  "widened and narrowed again": [(w, _, x) => w.copy(w.copy(x, { dtype: "bf16" }), { dtype: x.dtype })],
  "x times a gate": [
    (w, _, x) => w.mul(x, w.unary(w.mul(x, 1.702), "sigmoid")),
    (w, _, x, y) => w.mul(x, w.unary(y, "sigmoid")),
    (w, _, x) => w.mul(w.mul(x, w.add(w.unary(w.div(x, 1.5), "erf"), 1)), 0.5),
  ],
  "x over its root mean square": [
    (w, _, x) => w.mul(x, inverseRoot(w, x, 0)),
    (w, _, x, y) => w.mul(x, inverseRoot(w, y)),
    (w, b, x) => {
      const whole = b.input(x.shape, "i8");
      return w.mul(whole, w.unary(w.add(mean(w, w.map([whole], SQUARE)), 0.1), "rsqrt"));
    },
  ],
  "a norm's weight and bias": [
    (w, b, x) => w.add(w.rmsNorm(x, { eps: 0.1 }), vector(b)),
    (w, b, x) => w.mul(w.layerNorm(x, { eps: 0.1, bias: vector(b) }), vector(b)),
    (w, b, x) => w.mul(w.layerNorm(x, { eps: 0.1 }), b.input([x.shape[1], 1])),
  ],
  "a residual add before a norm": [(w, b, x) => w.layerNorm(w.add(x, vector(b)), { eps: 0.1 })],
  "x·cos + turned(x)·sin": [
    (w, b, x) => rotated(w, b, x, { sign: "abs" }),
    (w, b, x) => rotated(w, b, x, { dtype: "i8" }),
  ],
  "a rotated part beside the rest": [
    (w, b, x) => w.concat([rotated(w, b, x.slice(2, 0, 4)), x.slice(2, 2, 6)], { axis: 2 }),
  ],
  "softmax between two products": [
    attending((w, scores) => w.softmax(scores, { axis: 2 })),
    attending((w, scores) => w.softmax(w.mul(capped(w, scores), 2))),
    attending((w, scores, b, x) => w.softmax(capped(w, w.add(scores, square(b, x))))),
    attending((w, scores, b, x) => w.softmax(w.select(square(b, x, "bool"), scores, -2))),
    attending((w, scores, b, x) => w.softmax(w.mul(w.add(scores, square(b, x)), 2))),
    attending((w, scores, b, x) => w.softmax(w.select(square(b, x, "bool"), w.add(scores, square(b, x)), -1e30))),
  ],
  "keys and values that are repeated for each query head": [
    repeatingHeads((w, heads, batch, length) => shaped(w, heads, [batch, 1, 2, length, 2])),
  ],
  "a product with a constant matrix": [(w, b, x, y) => w.matmul(x, matrix(b), { addend: y, beta: 0.5 })],
  bias: [
    (w, b, x) => w.add(w.linear(x, matrix(b), { activation: "relu" }), vector(b)),
    (w, b, x) => w.add(w.linear(x, b.weight([1, WIDTH])), vector(b)),
  ],
  "a scale for each channel": [(w, b, x, y) => w.mul(w.linear(x, matrix(b), { residual: y }), vector(b))],
  alpha: [(w, b, x) => w.mul(w.matmul(x, b.input([WIDTH, WIDTH]), { bias: vector(b) }), 3)],
  "batch norm": [convolving((w, b, x) => w.batchNorm(pointwise(w, b, x, { activation: "relu" }), statistics(w, b)))],
  activation: [
    (w, b, x) => w.unary(w.linear(x, matrix(b), { activation: "relu" }), "tanh"),
    (w, b, x, y) => w.map([w.linear(x, b.weight([1, WIDTH])), y], IGNORING),
  ],
  residual: [
    (w, b, x, y) => w.add(w.linear(x, b.weight([1, WIDTH])), y),
    (w, b, x, y) => w.add(w.matmul(x, matrix(b), { addend: x, beta: 0 }), y),
    convolving((w, b, x, y) => w.add(pointwise(w, b, x, { maxWorkspaceBytes: 0 }), y)),
  ],
  formula: [(w, b, x, y) => w.sub(w.linear(x, matrix(b), { residual: y, activation: GATING }), 1)],
  "depthwise, then pointwise": [convolving((w, b, x) => depthwise(w, b, pointwise(w, b, x)))],
  "a gated pair": [
    (w, b, x, y) => w.swiglu(w.linear(x, matrix(b)), w.linear(y, matrix(b))),
    (w, b, x) => w.swiglu(w.linear(x, matrix(b), { bias: vector(b) }), w.linear(x, matrix(b))),
    (w, b, x) => w.swiglu(w.linear(x, quantize(matrix(b), { format: "int8" })), w.linear(x, matrix(b))),
  ],
  "layers that share an input": [
    (w, b, x) => w.concat([w.linear(x, b.weight([4, WIDTH])), w.linear(x, b.input([4, WIDTH]))], { axis: 2 }),
  ],
  "elementwise chain": [(w, b, x) => w.add(x, w.unary(b.input([WIDTH]), "exp"))],
};

/** The same motif with the length as its last axis, which may be 0 or 1 and is soon unknown. */
const across = (motif) => (w, b, x, y) => swapped(motif(w, b, swapped(x), swapped(y)));
const ofLength = (b, x) => b.input([x.shape[2]]);

/** Forms at the edges of the rules, which need only give the right results. */
export const ODD_FORMS = [
  ...FORMS["x over its root mean square"].map(([, motif]) => across(motif)),
  across(dividing(-1)),
  across((w, b, x, y) => w.add(w.mul(w.layerNorm(w.add(x, y), { eps: 0.1 }), ofLength(b, x)), b.input([1]))),
  across((w, _, x, y) => w.matmul(w.softmax(w.matmul(x, swapped(y))), y)),
  across((w, b, x, y) => w.mul(w.add(w.matmul(x, b.input([x.shape[2], x.shape[2]])), ofLength(b, x)), y)),
  // Products with a vector, and of two vectors.
  (w, b, x) => w.add(x, w.add(w.matmul(vector(b), matrix(b)), vector(b))),
  (w, b, x) => w.add(x, w.unary(w.add(w.matmul(b.input([WIDTH]), matrix(b)), vector(b)), "tanh")),
  (w, b, x) => w.add(x, w.add(w.matmul(b.input([WIDTH, WIDTH]), vector(b)), vector(b))),
  (w, b, x) => w.add(x, w.mul(w.add(w.matmul(b.input([WIDTH]), vector(b)), b.weight([])), b.input([]))),
  (w, b, x) => w.add(x, w.matmul(w.softmax(w.matmul(b.input([WIDTH]), matrix(b))), matrix(b))),
  // Keys that all of a batch shares, and attention over constants.
  (w, b, x) => w.matmul(w.softmax(w.matmul(x, matrix(b))), matrix(b)),
  (w, b, x) => w.add(x, w.matmul(w.softmax(w.matmul(matrix(b), matrix(b))), matrix(b)).slice(0, 0, 1)),
  // Heads that are part of the batch, apart from where the mask is added.
  (w, b, x, y) => {
    const [batch, length] = x.shape;
    const [q, k] = [x, y].map((it) => shaped(w, split(w, it), [2 * batch, length, 4]));
    const scores = shaped(w, w.matmul(q, swapped(k)), [batch, 2, length, length]);
    const masked = shaped(w, w.add(scores, b.input([batch, 1, 1, length])), [2 * batch, length, length]);
    return joined(w, shaped(w, w.matmul(w.softmax(masked), k), [batch, 2, length, 4]));
  },
  (w, b, x) =>
    w.mul(
      x,
      w.copy(w.binary(b.input(x.shape, "bool"), b.input([x.shape[1], 1], "bool"), "logicalAnd"), { dtype: x.dtype }),
    ),
  (w, b, x) => w.clamp(w.add(w.binary(b.input(x.shape, "i32"), 2, "floorDiv"), x), { min: b.input([]), max: 0.5 }),
];
