// Attention and onnxruntime's fused nodes, against plain JavaScript or against the standard nodes that they stand for.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { countOf, Dense } from "../support/arrays.js";
import { referenceAttention } from "../support/attention.js";
import { float, node, runGraph, runNode, tensor } from "../support/onnx.js";
import { randomSource } from "../support/tensors.js";

const device = openDevice("cpu");
after(() => device.dispose());

const random = randomSource(1);
const floats = (...dims) => tensor("float32", Array.from({ length: countOf(dims) }, random), dims);
const denseOf = ({ dims, data }) => new Dense(dims, Float64Array.from(data));
const feedOf = ({ shape, values }) => tensor("float32", values, shape);
const identity = (size) => feedOf(Dense.from([size, size], ([i, j]) => Number(i === j)));
const ms = (name, inputs, attributes, outputs) =>
  runNode(device, `com.microsoft.${name}`, inputs, attributes, { outputs });
const _ = undefined;

function assertNear(got, want) {
  assert.deepEqual(got.dims, want.shape);
  for (const [i, value] of want.values.entries())
    assert.ok(Math.abs(got.data[i] - value) < 2e-5, `element ${i} is ${got.data[i]} in place of ${value}`);
}

/** `count` heads of four from the rows of `x`, which start at head `first`. */
function headsOf(x, count, first = 0) {
  const [batch, length] = x.dims;
  const rows = denseOf(x);
  return Dense.from([batch, count, length, 4], ([b, h, i, d]) => rows.at([b, i, (first + h) * 4 + d]));
}

function merged(heads) {
  const [batch, count, length] = heads.shape;
  return Dense.from([batch, length, count * 4], ([b, i, c]) => heads.at([b, c >> 2, i, c % 4]));
}

/** Rotates halves, with an angle for each batch, token and pair. */
function rotated(x, angleOf) {
  return x.map((value, [b, h, i, d]) => {
    const angle = angleOf(b, i, d % 2);
    return value * Math.cos(angle) + (d < 2 ? -1 : 1) * x.at([b, h, i, d ^ 2]) * Math.sin(angle);
  });
}

test("Attention gives the same output in one launch and in steps, with any window", async () => {
  const heads = [floats(2, 2, 3, 4), floats(2, 1, 5, 4), floats(2, 1, 5, 4)];
  const mask = Dense.from([1, 1, 3, 5], ([, , i, j]) => (Math.abs(j - i) <= 1 ? 0 : -Infinity));
  const want = referenceAttention(...heads.map(denseOf), { mask, softcap: 0.5 }).output;
  const attributes = { left_window_size: 1, right_window_size: 1, softcap: float(0.5) };
  for (const outputs of [1, 4])
    assertNear((await runNode(device, "Attention", heads, attributes, { outputs, opset: 25 }))[0], want);
});

test("packed forms of MultiHeadAttention, where a sequence of padding alone attends to it", async () => {
  const [q, k, v] = [0, 1, 2].map(() => headsOf(floats(2, 3, 8), 2));
  const pack = (...parts) =>
    feedOf(Dense.from([2, 3, 2, parts.length, 4], ([b, i, h, part, d]) => parts[part].at([b, h, i, d])));
  const mask = Dense.from([2, 1, 1, 3], ([b, , , j]) => (b === 1 && j === 2 ? -30 : 0));
  const want = merged(referenceAttention(q, k, v, { mask }).output);
  for (const inputs of [
    [pack(q, k, v), _],
    [feedOf(merged(q)), pack(k, v)],
  ]) {
    const all = [...inputs, _, _, tensor("int32", [0, 2])];
    assertNear((await ms("MultiHeadAttention", all, { num_heads: 2, mask_filter_value: float(-30) }))[0], want);
  }
});

test("Attention rotates after its past, and fills a buffer of fixed size", async () => {
  const x = floats(1, 2, 12);
  const past = floats(2, 1, 1, 6, 4);
  const turn = (heads) => rotated(heads, (_b, i, pair) => (3 + i) / 100 ** pair);
  const fresh = [turn(headsOf(x, 1, 1)), headsOf(x, 1, 2)];
  const present = denseOf(past).map((old, [side, , , j, d]) =>
    j === 3 || j === 4 ? fresh[side].at([0, 0, j - 3, d]) : old,
  );
  const [k, v] = [0, 1].map((side) => Dense.from([1, 1, 5, 4], (index) => present.at([side, ...index])));
  const causal = tensor("int32", Dense.from([6, 6], ([i, j]) => Number(j <= i)).values, [1, 1, 6, 6]);
  const attributes = { num_heads: 1, do_rotary: 1, past_present_share_buffer: 1 };
  const got = await ms("Attention", [x, identity(12), _, causal, past, _, tensor("int32", [3])], attributes, 2);
  assertNear(got[0], merged(referenceAttention(turn(headsOf(x, 1)), k, v, { causal: true }).output));
  assertNear(got[1], present);
});

test("GroupQueryAttention puts each sequence's token at its own length", async () => {
  const lengths = [5, 2];
  const packed = floats(2, 1, 16);
  const pasts = [floats(2, 1, 4, 4), floats(2, 1, 4, 4)];
  const angles = denseOf(floats(5, 2));
  const caches = [Math.cos, Math.sin].map((wave) => feedOf(angles.map((angle) => wave(angle))));
  const unit = (x) =>
    x.map((value, [b, h, i]) => (2 * value) / Math.hypot(...[0, 1, 2, 3].map((d) => x.at([b, h, i, d]))));
  const turn = (heads) => rotated(unit(heads), (b, _i, pair) => angles.at([lengths[b] - 1, pair]));
  const presents = [turn(headsOf(packed, 1, 2)), headsOf(packed, 1, 3)].map((fresh, side) =>
    Dense.from([2, 1, 5, 4], ([b, , j, d]) => {
      if (j >= lengths[b]) return 0;
      return j === lengths[b] - 1 ? fresh.at([b, 0, 0, d]) : denseOf(pasts[side]).at([b, 0, j, d]);
    }),
  );
  const ones = tensor("float32", [1, 1, 1, 1]);
  const state = [...pasts, tensor("int32", [4, 1]), tensor("int32", [5], [])];
  const inputs = [packed, _, _, ...state, ...caches, _, _, _, _, _, ones, ones];
  const attributes = {
    num_heads: 2,
    kv_num_heads: 1,
    do_rotary: 1,
    local_window_size: 3,
    qk_norm_epsilon: float(1e-12),
  };
  const got = await ms("GroupQueryAttention", inputs, attributes, 3);
  const { output } = referenceAttention(turn(headsOf(packed, 2)), ...presents, { lengths, window: [2, 0] });
  for (const [i, want] of [merged(output), ...presents].entries()) assertNear(got[i], want);
  const tooLong = inputs.with(5, tensor("int32", [5, 1]));
  await assert.rejects(ms("GroupQueryAttention", tooLong, attributes), { code: "INVALID_ARGUMENT" });
});

test("layers of GroupQueryAttention share their positions only where their inputs are the same", async () => {
  const attributes = { num_heads: 2, kv_num_heads: 1, do_rotary: 1 };
  const feeds = { x: floats(1, 1, 16), past: floats(1, 1, 4, 4), total: tensor("int32", [5], []) };
  Object.assign(feeds, { long: tensor("int32", [4]), short: tensor("int32", [2]), a: floats(5, 2), b: floats(5, 2) });
  const layers = [
    ["long", "a"],
    ["long", "a"],
    ["short", "a"],
    ["long", "b"],
  ].map(([lengths, cache]) => ["x", "", "", "past", "past", lengths, "total", cache, cache]);
  const nodes = layers.map((inputs, i) => node("com.microsoft.GroupQueryAttention", inputs, [`y${i}`], attributes));
  const together = await runGraph(device, { nodes, outputs: layers.map((_inputs, i) => `y${i}`) }, feeds);
  for (const [i, names] of layers.entries()) {
    const [alone] = await ms(
      "GroupQueryAttention",
      names.map((name) => feeds[name]),
      attributes,
    );
    assertNear(together[`y${i}`], denseOf(alone));
  }
});

test("the nodes of diffusion models, which onnxruntime runs only on a GPU", async () => {
  const standard = async (...args) => denseOf((await runNode(device, ...args))[0]);
  const toFirst = (x) =>
    Dense.from([x.shape[0], x.shape[3], x.shape[1], x.shape[2]], ([n, c, h, w]) => x.at([n, h, w, c]));
  const toLast = (x) => toFirst(toFirst(x));
  const [x, gamma, beta, skip, bias] = [floats(2, 3, 5, 4), floats(4), floats(4), floats(2, 4), floats(4)];
  const sum = denseOf(x).map((value, [n, , , c]) => value + skip.data[4 * n + c] + bias.data[c]);
  const normed = await standard("GroupNormalization", [feedOf(toFirst(sum)), gamma, beta], { num_groups: 2 });
  const skipped = await ms("SkipGroupNorm", [x, gamma, beta, skip, bias], { groups: 2, activation: 1 }, 2);
  assertNear(
    skipped[0],
    toLast(normed).map((value) => value / (1 + Math.exp(-value))),
  );
  assertNear(skipped[1], sum);
  const plain = { groups: 2, activation: 0, channels_last: 0 };
  assertNear((await ms("GroupNorm", [feedOf(toFirst(sum)), gamma, beta], plain))[0], normed);

  const weight = floats(4, 2, 3, 4);
  const geometry = { pads: [1, 0, 0, 1], strides: [1, 2] };
  const convolved = await standard("Conv", [...[x, weight].map((it) => feedOf(toFirst(denseOf(it)))), bias], geometry);
  assertNear((await ms("NhwcConv", [x, weight, bias], geometry))[0], toLast(convolved));

  const rows = floats(2, 3, 4);
  const biased = denseOf(rows).map((value, [, , c]) => value + bias.data[c]);
  assertNear(
    (await ms("BiasAdd", [rows, bias, rows]))[0],
    biased.map((value, index) => value + denseOf(rows).at(index)),
  );
  const gates = await standard("Gelu", [feedOf(biased)]);
  const gated = Dense.from([2, 3, 2], ([n, i, c]) => biased.at([n, i, c]) * gates.at([n, i, c + 2]));
  assertNear((await ms("BiasSplitGelu", [rows, bias]))[0], gated);
  const quick = await standard("Gelu", [feedOf(biased)], { approximate: "tanh" });
  assertNear((await ms("GemmFastGelu", [rows, identity(4), bias]))[0], quick);
});

test("what cannot be run is refused by name", async () => {
  const x = floats(1, 2, 8);
  const two = { num_heads: 2 };
  for (const [name, inputs, attributes, code, message] of [
    ["MultiHeadAttention", [x, x, x], { num_heads: 3 }, "INVALID_SHAPE", /does not split into 3 heads/],
    ["MultiHeadAttention", [x, x, x, _, tensor("int32", [1, 1, 1])], two, "INVALID_SHAPE", /a mask of \[3\]/],
    ["MultiHeadAttention", [x, x, x, _, _, _, _, _, _, x], two, "UNSUPPORTED", /cache_indirection/],
    ["GroupQueryAttention", [x], { k_quant_type: "PER_TENSOR" }, "UNSUPPORTED", /k_quant_type/],
    ["FusedGemm", [x, x], { activation: "ParametricSoftplus" }, "UNSUPPORTED", /ParametricSoftplus/],
  ])
    await assert.rejects(ms(name, inputs, attributes), { code, message });
});
