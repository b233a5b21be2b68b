// Random transformer nodes, each as `[title, operator, inputs, attributes, { outputs, opset }]`.
import { constant, float, tensor } from "./onnx.js";
import { codes, floats } from "./onnx-quantized.js";

const ms = (name) => `com.microsoft.${name}`;
const i32 = (values, dims) => tensor("int32", values, dims);
const _ = undefined;

/** Ones and zeros, with a first row that is all zeros. */
function maskOf(type, dims) {
  const mask = codes(type, dims, [0, 1]);
  mask.data.fill(0, 0, dims.at(-1));
  return mask;
}

function* standard() {
  const of = (title, inputs, attributes, outputs = 1, opset = 24) => [
    title,
    "Attention",
    inputs,
    attributes,
    { outputs, opset },
  ];
  for (const [queries, keys] of [
    [5, 5],
    [3, 7],
    [6, 4],
    [1, 1],
  ]) {
    const heads = (dim = 8, type) =>
      [
        [2, 4, queries, dim],
        [2, 2, keys, dim],
        [2, 2, keys, 6],
      ].map((dims) => floats(dims, -1, 1, type));
    const rows = [floats([2, queries, 32]), floats([2, keys, 16]), floats([2, keys, 12])];
    const past = [floats([2, 2, 3, 8]), floats([2, 2, 3, 6])];
    for (const is_causal of [0, 1]) {
      const title = `${queries} × ${keys}, is_causal ${is_causal}`;
      yield of(title, rows, { is_causal, q_num_heads: 4, kv_num_heads: 2, scale: float(0.3) }, 1, 23);
      yield of(`${title}, f16`, heads(8, "float16"), { is_causal });
      yield of(`${title}, large heads`, heads(300), { is_causal });
      yield of(`${title}, bool mask`, [...heads(), maskOf("bool", [2, 1, queries, keys])], { is_causal });
      yield of(
        `${title}, past`,
        [...heads(), floats([queries, keys + 3]), ...past],
        { is_causal, softcap: float(0.7) },
        3,
      );
      yield of(`${title}, lengths`, [...heads(), _, _, _, tensor("int64", [keys, keys >> 1])], { is_causal });
      for (const mode of [0, 3])
        yield of(
          `${title}, scores ${mode}`,
          [...heads(), floats([queries, keys + 3]), ...past],
          { is_causal, qk_matmul_output_mode: mode },
          4,
        );
    }
  }
}

/** Every form of `mask_index`. Each hides all the keys of the first query. */
const masksOf = (queries, keys) => ({
  "no mask": _,
  lengths: i32([0, keys - 1]),
  spans: i32([keys, keys - 1, keys, 1]),
  "lengths and starts": i32([0, keys - 1, 0, queries, 2 * queries, 0, keys, 2 * keys]),
  "2-D mask": maskOf("int32", [2, keys]),
  "3-D mask": maskOf("int32", [2, queries, keys]),
});

function* multiHead() {
  for (const unidirectional of [0, 1])
    for (const [queries, before] of [
      [5, 0],
      [1, 4],
      [3, 2],
    ]) {
      const keys = queries + before;
      const outputs = before ? 2 : 1;
      for (const [form, mask] of Object.entries(masksOf(queries, keys)))
        for (const filter of mask ? [-50, -3.4028234663852886e38] : [-10000]) {
          const title = `${queries} after ${before}, unidirectional ${unidirectional}, ${form}, filter ${filter}`;
          const attributes = { num_heads: 3, unidirectional, mask_filter_value: float(filter) };
          const bias = filter === -50 ? floats([1, 3, queries, keys]) : _;
          const past = (...dims) => (before ? floats([...dims, 2, 3, before, 4]) : _);
          const layer = [floats([2, queries, 10]), constant(floats([10, 36], -0.4, 0.4)), constant(floats([36]))];
          yield [title, ms("Attention"), [...layer, mask, past(2), before ? _ : bias], attributes, { outputs }];
          const parts = [0, 1, 2].map(() => floats([2, queries, 12]));
          if (form !== "spans")
            yield [
              title,
              ms("MultiHeadAttention"),
              [...parts, floats([36]), mask, bias, past(), past()],
              attributes,
              { outputs: 2 * outputs - 1 },
            ];
        }
    }
  const layer = [floats([2, 5, 10]), floats([10, 30], -0.4, 0.4), floats([30])];
  const num_heads = 3;
  yield ["narrow values", ms("Attention"), layer, { num_heads, qkv_hidden_sizes: [12, 12, 6], scale: float(0.2) }];
  yield ["one column of mask", ms("Attention"), [...layer, i32([1, 1], [2, 1])], { num_heads: 2 }];
  const cross = [floats([2, 3, 12]), floats([2, 7, 12]), floats([2, 7, 6])];
  yield ["across sequences", ms("MultiHeadAttention"), [...cross, floats([30])], { num_heads }, { outputs: 3 }];
  const cached = [cross[0], floats([2, 3, 7, 4]), floats([2, 3, 7, 4])];
  yield ["keys as heads", ms("MultiHeadAttention"), [...cached, floats([36])], { num_heads }];
}

function* groupQuery() {
  const caches = (pairs) => [0, 1].map(() => constant(floats([20, pairs], -1, 1)));
  for (const [step, fresh, slots, lengths] of [
    ["prompt", 5, 0, [5, 5]],
    ["padded prompt in a buffer", 5, 9, [5, 3]],
    ["token", 1, 6, [7, 4]],
    ["token in a buffer", 1, 9, [3, 6]],
    ["second prompt", 3, 4, [7]],
  ]) {
    const batch = lengths.length;
    const total = Math.max(...lengths);
    const apart = [64, 32, 32].map((hidden) => floats([batch, fresh, hidden]));
    const state = [
      ...[0, 1].map(() => floats([batch, 2, slots, 16])),
      i32(lengths.map((length) => length - 1)),
      i32([total], []),
    ];
    const ids = codes("int64", [batch, fresh], [0, 14]);
    for (const [title, attributes, more, parts = apart] of [
      ["plain", {}, []],
      ["packed", { do_rotary: 1, scale: float(0.1) }, caches(8), [floats([batch, fresh, 128]), _, _]],
      ["interleaved", { do_rotary: 1, rotary_interleaved: 1, softcap: float(2) }, caches(8)],
      ["positions", { do_rotary: 1 }, [...caches(8), ids]],
      ["no keys of its own", { do_rotary: 1 }, caches(8), [apart[0], floats([batch, 0, 32]), floats([batch, 0, 32])]],
      ["window", { local_window_size: 3 }, []],
      ["bidirectional", { causal: 0 }, []],
      ["bias", { smooth_softmax: 1 }, [_, _, _, floats([1, 4, fresh, total])]],
      ["sink", {}, [_, _, _, _, floats([4])]],
      // onnxruntime leaves the weights past a shorter sequence's length unwritten.
      ...(lengths.every((length) => length === total) ? [["weights", { qk_output: 2 }, []]] : []),
    ]) {
      if (parts[1]?.dims[1] === 0 && slots < total) continue;
      const all = { num_heads: 4, kv_num_heads: 2, ...attributes };
      yield [
        `${step}, ${title}`,
        ms("GroupQueryAttention"),
        [...parts, ...state, ...more],
        all,
        { outputs: all.qk_output ? 4 : 3 },
      ];
    }
  }
}

function* halves() {
  const half = (...dims) => floats(dims, -1, 1, "float16");
  const parts = [half(2, 1, 32), half(2, 1, 16), half(2, 1, 16)];
  const state = [half(2, 1, 4, 16), half(2, 1, 4, 16), i32([4, 2]), i32([5], [])];
  const inputs = [...parts, ...state, half(9, 8), half(9, 8), _, _, half(2)];
  yield ["f16", ms("GroupQueryAttention"), inputs, { num_heads: 2, kv_num_heads: 1, do_rotary: 1 }, { outputs: 3 }];
  const masked = [half(2, 3, 8), half(2, 3, 8), half(2, 3, 8), half(24), i32([3, 2]), half(1, 2, 3, 3)];
  yield ["f16", ms("MultiHeadAttention"), masked, { num_heads: 2, unidirectional: 1 }];
}

function* rotary() {
  const ids = codes("int64", [2, 5], [0, 19]);
  for (const interleaved of [0, 1])
    for (const dims of [
      [2, 5, 24],
      [2, 3, 5, 8],
    ])
      for (const rotary_embedding_dim of [0, 4]) {
        const title = `[${dims}], interleaved ${interleaved}, rotary_embedding_dim ${rotary_embedding_dim}`;
        const attributes = { interleaved, rotary_embedding_dim, num_heads: 3 };
        const caches = (...rows) => [0, 1].map(() => floats([...rows, rotary_embedding_dim / 2 || 4]));
        const x = floats(dims);
        yield [title, "RotaryEmbedding", [x, ...caches(20), ids], attributes, { opset: 23 }];
        yield [`${title}, no ids`, "RotaryEmbedding", [x, ...caches(2, 5)], attributes, { opset: 23 }];
        yield [title, ms("RotaryEmbedding"), [x, ids, ...caches(20)], attributes];
        yield [`${title}, offset`, ms("RotaryEmbedding"), [x, tensor("int64", [7]), ...caches(20)], attributes];
      }
}

function* norms() {
  const row = (type) => constant(floats([12], -2, 2, type));
  for (const type of ["float32", "float16"])
    for (const skip of [
      [2, 5, 12],
      [1, 5, 12],
      [5, 12],
    ]) {
      const inputs = [floats([2, 5, 12], -2, 2, type), floats(skip, -2, 2, type), row(type)];
      const title = `${type} [${skip}]`;
      const outputs = type === "float32" ? 4 : 1;
      yield [title, ms("SkipLayerNormalization"), inputs];
      yield [
        title,
        ms("SkipLayerNormalization"),
        [...inputs, row(type), row(type)],
        { epsilon: float(0.1) },
        { outputs },
      ];
      yield [
        title,
        ms("SkipSimplifiedLayerNormalization"),
        [...inputs, row(type)],
        { epsilon: float(0.1) },
        { outputs },
      ];
    }
  const ids = (count, batch = 2) => codes("int32", [batch, 5], [0, count - 1]);
  const [words, places, segments] = [30, 9, 2].map((count) => constant(floats([count, 12])));
  for (const [title, inputs] of Object.entries({
    bare: [ids(30), _, words, places, _, row(), row()],
    masked: [ids(30), ids(2), words, places, segments, row(), row(), ids(2)],
    positions: [ids(30), _, words, places, _, row(), row(), _, ids(9, 1)],
  }))
    yield [title, ms("EmbedLayerNormalization"), inputs, {}, { outputs: 3 }];
}

function* fused() {
  const x = floats([2, 5, 12]);
  yield ["plain", ms("Gelu"), [x]];
  yield ["plain", ms("FastGelu"), [x]];
  for (const name of ["BiasGelu", "FastGelu"]) yield ["biased", ms(name), [x, floats([12])]];
  for (const attributes of [{}, { alpha: float(1) }]) yield ["plain", ms("QuickGelu"), [x], attributes];
  for (const [a, b, attributes] of [
    [[3, 4, 5], [5], {}],
    [[5], [3, 6, 5], { transA: 1, transB: 1 }],
    [[3, 5, 4], [6, 5], { transA: 1, transB: 1, alpha: float(0.3) }],
    [[4, 2, 3, 5], [2, 3, 5, 6], { transBatchA: 1 }],
    [[5, 2, 3, 4], [6, 2, 3, 5], { transBatchA: 1, transBatchB: 1, transA: 1, transB: 1 }],
  ])
    yield [`[${a}] × [${b}]`, ms("FusedMatMul"), [floats(a), floats(b)], attributes];
  for (const attributes of [
    { activation: "Relu", beta: float(0.5) },
    { activation: "Tanh", alpha: float(0.1) },
    { activation: "LeakyRelu", activation_alpha: float(0.3) },
    { activation: "HardSigmoid", activation_alpha: float(0.3), activation_beta: float(0.4) },
    { activation: "Selu", activation_alpha: float(0.3), activation_gamma: float(2) },
  ])
    yield [
      attributes.activation,
      ms("FusedGemm"),
      [[4, 5], [6, 5], [6]].map((dims) => floats(dims)),
      { transB: 1, ...attributes },
    ];
  const layer = [[2, 4, 6, 5], [6, 2, 3, 3], [6], [2, 6, 6, 5]].map((dims) => floats(dims, -1, 1));
  for (const [activation, parameters] of Object.entries({
    Relu: _,
    Sigmoid: _,
    LeakyRelu: [0.2],
    Clip: [-1, 0.5],
    HardSigmoid: [0.3, 0.4],
  })) {
    const attributes = {
      group: 2,
      pads: [1, 1, 1, 1],
      activation,
      ...(parameters && { activation_params: float(parameters) }),
    };
    for (const count of [3, 4])
      yield [`${activation}, ${count} inputs`, ms("FusedConv"), layer.slice(0, count), attributes];
  }
}

function* experts() {
  const routed = [floats([2, 5, 8]), floats([10, 4])];
  const stack = (...dims) => constant(floats([4, ...dims], -0.5, 0.5));
  for (const normalize_routing_weights of [0, 1]) {
    const common = { k: 2, normalize_routing_weights };
    for (const activation_type of ["relu", "gelu", "silu", "identity"])
      yield [
        activation_type,
        ms("MoE"),
        [...routed, stack(6, 8), stack(6), stack(8, 6), stack(8)],
        { ...common, activation_type },
      ];
    const gated = {
      activation_type: "swiglu",
      swiglu_fusion: 1,
      activation_alpha: float(1.7),
      activation_beta: float(1),
    };
    const inputs = [...routed, stack(12, 8), stack(12), stack(8, 6)];
    yield ["swiglu", ms("MoE"), inputs, { ...common, ...gated, swiglu_limit: float(1) }];
  }
}

export const TRANSFORMER_NODES = [standard, multiHead, groupQuery, halves, rotary, norms, fused, experts].flatMap(
  (cases) => [...cases()],
);
