// Random nodes of ONNX's layers. Each maker gives `[inputs, attributes, { outputs, opset }]`, where an attribute may be undefined.
import { countOf } from "./arrays.js";
import { constant, float, tensor } from "./onnx.js";

export function drawing(seed) {
  let state = seed;
  const uniform = () => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    return (Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35) >>> 0) / 2 ** 32;
  };
  const int = (min, max) => min + Math.floor(uniform() * (max - min + 1));
  const list = (length, item) => Array.from({ length }, (_, i) => item(i));
  const of = (type, dims, item) => tensor(type, list(countOf(dims), item), dims);
  return {
    int,
    list,
    pick: (...choices) => choices[int(0, choices.length - 1)],
    maybe: (value, share = 0.5) => (uniform() < share ? value : undefined),
    floats: (dims, min = -1, max = 1) => of("float32", dims, () => min + uniform() * (max - min)),
    ints: (type, dims, min, max) => of(type, dims, () => int(min, max)),
  };
}

function windows({ int, list, pick, maybe }, { rank = int(1, 3), dilates = true } = {}) {
  const taps = list(rank, () => int(1, 3));
  const autoPad = maybe(pick("SAME_UPPER", "SAME_LOWER", "VALID"), 0.3);
  const isSame = autoPad?.startsWith("SAME");
  const attributes = {
    kernel_shape: taps,
    // onnxruntime's own "same" padding goes wrong with dilations, and with strides longer than the window.
    strides: taps.map((count) => int(1, isSame ? count : 3)),
    dilations: dilates && !isSame ? maybe(list(rank, () => int(1, 2))) : undefined,
    auto_pad: autoPad,
    pads: autoPad ? undefined : maybe([...taps, ...taps].map((count) => int(0, count - 1))),
  };
  return { taps, sizes: list(rank, () => int(5, 8)), attributes };
}

function convolution(draw, isTransposed) {
  const { int, floats, maybe } = draw;
  const { taps, sizes, attributes } = windows(draw);
  const [group, from, to] = [int(1, 2), int(1, 3), int(1, 3)];
  const weight = constant(floats([...(isTransposed ? [group * from, to] : [group * to, from]), ...taps]));
  return [[floats([int(1, 2), group * from, ...sizes]), weight, maybe(floats([group * to]))], { ...attributes, group }];
}

function resizing(draw) {
  const { int, list, pick, maybe, floats } = draw;
  const opset = pick(10, 11, 13, 19, 19, 19);
  const mode = pick("nearest", "linear", opset > 10 ? "cubic" : "nearest");
  const rank = mode === "cubic" ? pick(2, 4) : mode === "linear" ? int(2, 5) : int(1, 5);
  const dims = list(rank, () => int(1, rank > 4 ? 4 : 9));
  const isLast = rank === 4 && mode === "linear" && maybe(true, 0.3);
  const moves = (axis) => rank < 4 || (isLast ? axis === 1 || axis === 2 : axis > 1);
  const factors = (size) => [0.3, 0.5, 0.7, 1, 1.5, 1.6, 2, 3].filter((it) => it * size >= 1);
  const scales = constant(
    tensor(
      "float32",
      dims.map((size, axis) => (moves(axis) ? pick(...factors(size)) : 1)),
    ),
  );
  if (opset === 10) return [[floats(dims), scales], { mode }, { opset }];
  const sizes = maybe(
    tensor(
      "int64",
      dims.map((size, axis) => (moves(axis) ? int(1, 12) : size)),
    ),
  );
  const others = { 11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"] }[opset] ?? [];
  const transform = pick(
    "half_pixel",
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    ...others,
  );
  const antialias =
    opset > 18 && mode !== "nearest" && !isLast && /^(pytorch_)?half/.test(transform) ? maybe(1) : undefined;
  // onnxruntime crops no axis that keeps its size.
  const crops = (axis) =>
    (sizes ? Number(sizes.data[axis]) : Math.floor(dims[axis] * scales.data[axis])) !== dims[axis];
  const edges = (...choices) => dims.map((_, axis) => (crops(axis) ? pick(...choices) : choices[0]));
  const roi = transform === "tf_crop_and_resize" ? [...edges(0, 0.25, -0.125), ...edges(1, 0.75, 1.25)] : [];
  const attributes = {
    mode,
    antialias,
    coordinate_transformation_mode: transform,
    nearest_mode: pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    cubic_coeff_a: maybe(float(-0.5)),
    exclude_outside: mode === "cubic" || antialias ? maybe(1) : undefined,
    extrapolation_value: float(7),
  };
  const inputs = [floats(dims), constant(tensor("float32", roi)), sizes ? constant(tensor("float32", [])) : scales];
  return [sizes ? [...inputs, sizes] : inputs, attributes, { opset }];
}

const ACTIVATIONS = [
  "Relu",
  "Tanh",
  "Sigmoid",
  "Affine",
  "LeakyRelu",
  "ScaledTanh",
  "HardSigmoid",
  "Elu",
  "Softsign",
  "Softplus",
];

const recurrent = (gates, functions) => (draw) => {
  const { int, list, pick, maybe, floats, ints } = draw;
  const [steps, batch, features, size] = list(4, () => int(1, 4));
  const direction = pick("forward", "reverse", "bidirectional");
  const directions = direction === "bidirectional" ? 2 : 1;
  const states = gates === 4 ? 2 : 1;
  const inputs = [
    floats([steps, batch, features]),
    ...[features, size].map((columns) => constant(floats([directions, gates * size, columns]))),
    maybe(constant(floats([directions, 2 * gates * size]))),
    maybe(ints("int32", [batch], 0, steps)),
    ...list(states, () => maybe(floats([directions, batch, size]))),
    ...(gates === 4 ? [maybe(floats([directions, 3 * size]), 0.2)] : []),
  ];
  const activations = maybe(
    list(directions * functions, () => pick(...ACTIVATIONS)),
    0.2,
  );
  const parameters = () => activations && float(activations.map(() => pick(0.25, 0.5)));
  const attributes = {
    hidden_size: size,
    direction,
    activations,
    activation_alpha: parameters(),
    activation_beta: parameters(),
    clip: maybe(float(0.5), 0.2),
    ...(gates === 3 && { linear_before_reset: int(0, 1) }),
    ...(gates === 4 && { input_forget: maybe(1, 0.2) }),
  };
  return [inputs, attributes, { outputs: 1 + states, opset: pick(7, 14) }];
};

const loss = (outputs) => (draw) => {
  const { int, list, pick, maybe, floats, ints } = draw;
  const dims = list(int(2, 4), () => int(2, 4));
  const inputs = [
    floats(dims, -3, 3),
    ints("int64", dims.toSpliced(1, 1), 0, dims[1] - 1),
    maybe(floats([dims[1]], 0.5, 2)),
  ];
  return [
    inputs.filter(Boolean),
    { reduction: pick("mean", "sum", "none"), ignore_index: maybe(1) },
    { outputs, opset: 13 },
  ];
};

const image = ({ int, list }, rank = int(3, 5)) => list(rank, () => int(2, 4));

const rowNorm = (parameters, outputs, opset) => (draw) => {
  const dims = image(draw, draw.int(1, 4));
  const axis = draw.int(-dims.length, dims.length - 1);
  const parameter = () => draw.floats(draw.pick(dims.slice(axis), dims.slice(-1), dims, [1]));
  return [
    [draw.floats(dims), ...draw.list(parameters, parameter)],
    { axis, epsilon: float(0.125) },
    { outputs, opset },
  ];
};

const globalPool = (attributes) => (draw) => [[draw.floats(image(draw))], attributes];

export const LAYERS = {
  Conv: (draw) => [...convolution(draw), { opset: draw.pick(7, 11, 22) }],
  "com.microsoft.FusedConv"(draw) {
    const [inputs, attributes] = convolution(draw);
    const [activation, ...parameters] = draw.pick(
      ["Relu"],
      ["Tanh"],
      ["LeakyRelu", 0.25],
      ["Clip", -0.5, 1],
      ["HardSigmoid", 0.25, 0.5],
    );
    return [
      inputs,
      { ...attributes, activation, activation_params: parameters.length ? float(parameters) : undefined },
    ];
  },
  ConvTranspose(draw) {
    const [inputs, attributes] = convolution(draw, true);
    const { strides, kernel_shape: taps } = attributes;
    const sizes = inputs[0].dims.slice(2).map((size, axis) => (size - 1) * strides[axis] + taps[axis] - draw.int(0, 3));
    const extras = strides.map((stride) => draw.int(0, stride - 1));
    return [
      inputs,
      { ...attributes, output_padding: draw.maybe(extras), output_shape: draw.maybe(sizes, 0.3) },
      { opset: 11 },
    ];
  },
  Col2Im(draw) {
    const rank = draw.int(1, 3);
    // onnxruntime dilates only blocks of two axes rightly.
    const { taps, sizes, attributes } = windows(draw, { rank, dilates: rank === 2 });
    const { strides, dilations, pads } = attributes;
    const blocks = sizes.map((size, axis) => {
      const padding = pads ? pads[axis] + pads[axis + sizes.length] : 0;
      return Math.floor((size + padding - (taps[axis] - 1) * (dilations?.[axis] ?? 1) - 1) / strides[axis]) + 1;
    });
    const x = draw.floats([2, 2 * countOf(taps), countOf(blocks)]);
    return [[x, tensor("int64", sizes), tensor("int64", taps)], { strides, dilations, pads }];
  },
  MaxPool(draw) {
    const { sizes, attributes } = windows(draw);
    const dims = [2, 2, ...sizes];
    const x = draw.pick(
      draw.floats(dims),
      draw.floats(dims),
      draw.ints("uint8", dims, 1, 255),
      draw.ints("int8", dims, -127, 127),
    );
    return [
      [x],
      { ...attributes, ceil_mode: draw.int(0, 1), storage_order: draw.int(0, 1) },
      { outputs: draw.int(1, 2), opset: 22 },
    ];
  },
  AveragePool(draw) {
    const opset = draw.pick(10, 19);
    const { sizes, attributes } = windows(draw, { dilates: opset > 10 });
    const counts = draw.int(0, 1);
    // Before opset 19, onnxruntime counts the cells that a partial window has beyond the padding.
    const ceils = counts && (attributes.dilations || opset < 19) ? 0 : draw.int(0, 1);
    return [[draw.floats([2, 2, ...sizes])], { ...attributes, ceil_mode: ceils, count_include_pad: counts }, { opset }];
  },
  LpPool(draw) {
    const { sizes, attributes } = windows(draw);
    return [
      [draw.floats([1, 2, ...sizes])],
      { ...attributes, p: draw.int(1, 3), ceil_mode: draw.int(0, 1) },
      { opset: 18 },
    ];
  },
  GlobalMaxPool: globalPool({}),
  GlobalAveragePool: globalPool({}),
  GlobalLpPool: globalPool({ p: 3 }),
  MaxUnpool({ floats, ints }) {
    return [[floats([2, 2, 2, 3]), ints("int64", [2, 2, 2, 3], 0, 95)], { kernel_shape: [2, 2], strides: [2, 2] }];
  },
  RoiAlign({ int, pick, floats, ints }) {
    const boxes = int(1, 3);
    const rois = floats([boxes, 4], -2, 6);
    for (let i = 0; i < 4 * boxes; i++) if (i % 4 > 1) rois.data[i] = rois.data[i - 2] + 2 * Math.abs(rois.data[i]);
    const transform = pick(undefined, "half_pixel", "output_half_pixel");
    const mode = pick("avg", "max");
    const attributes = { mode, output_height: int(1, 3), output_width: int(1, 3), sampling_ratio: int(0, 2) };
    return [
      [floats([2, 3, 6, 7]), rois, ints("int64", [boxes], 0, 1)],
      { ...attributes, spatial_scale: float(pick(1, 0.5)), coordinate_transformation_mode: transform },
      { opset: transform ? 16 : 10 },
    ];
  },
  MaxRoiPool({ int, pick, floats }) {
    const rois = floats([3, 5], -2, 9);
    for (const box of [0, 1, 2]) rois.data[5 * box] = int(0, 1);
    return [[floats([2, 3, 6, 7]), rois], { pooled_shape: [int(1, 3), int(1, 3)], spatial_scale: float(pick(1, 0.5)) }];
  },
  Resize: resizing,
  Upsample({ pick, floats }) {
    const scales = [1, 1, pick(1, 1.5, 2), pick(2, 2.5, 3)];
    const [x, mode] = [floats([1, 2, 3, 4]), pick("nearest", "linear")];
    return pick(
      [[x], { mode, scales: float(scales) }, { opset: 7 }],
      [[x, tensor("float32", scales)], { mode }, { opset: 9 }],
    );
  },
  BatchNormalization(draw) {
    const dims = image(draw, draw.int(2, 5));
    const [attributes, options] = draw.pick(
      [{}, { opset: 9 }],
      [{ spatial: 0 }, { opset: 7 }],
      [
        { training_mode: 1, momentum: float(0.75) },
        { opset: 15, outputs: 3 },
      ],
    );
    const parameters = draw.list(4, () => draw.floats(attributes.spatial === 0 ? dims.slice(1) : [dims[1]], 0.5, 2));
    return [[draw.floats(dims), ...parameters], { ...attributes, epsilon: float(0.125) }, options];
  },
  InstanceNormalization(draw) {
    const dims = image(draw);
    return [[draw.floats(dims), draw.floats([dims[1]]), draw.floats([dims[1]])], { epsilon: float(0.125) }];
  },
  GroupNormalization({ floats }) {
    return [[floats([2, 6, 3, 2]), floats([6]), floats([6])], { num_groups: 3 }];
  },
  LayerNormalization: rowNorm(2, 3, 17),
  RMSNormalization: rowNorm(1, 1, 23),
  SimplifiedLayerNormalization: rowNorm(1, 2, 17),
  LpNormalization: (draw) => [[draw.floats(image(draw))], { axis: draw.int(-3, 2), p: draw.int(1, 2) }],
  MeanVarianceNormalization: (draw) => [[draw.floats(image(draw, 4))], { axes: draw.maybe([1, 2, 3]) }],
  LRN: (draw) => [
    [draw.floats([2, 6, 3, 2])],
    { size: draw.pick(1, 3, 5), alpha: float(0.5), bias: draw.maybe(float(2)) },
  ],
  RNN: recurrent(1, 1),
  GRU: recurrent(3, 2),
  LSTM: recurrent(4, 3),
  NegativeLogLikelihoodLoss: loss(1),
  SoftmaxCrossEntropyLoss: loss(2),
};
