import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { loadSafetensors, saveSafetensors } from "warpsmith/io";
import { DTYPES } from "#internal/core";
import { temporaryFolder } from "../support/process.js";
import { assertRejects } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

const device = openDevice("cpu");
const root = temporaryFolder();
const FIXTURE = join(ROOT, "test/fixtures/pytorch.safetensors");
const contents = (tensors) =>
  Object.fromEntries(
    [...tensors].map(([name, tensor]) => [name, [tensor.dtype, tensor.shape, [...tensor.readSync()]]]),
  );

function folder(name) {
  mkdirSync(join(root, name));
  return join(root, name);
}

test("a file that PyTorch wrote", async () => {
  const { tensors, metadata } = await loadSafetensors(device, FIXTURE);
  const values = [-1.5, 0, 0.25, 2, 3, 448];
  assert.deepEqual(contents(tensors), {
    ...Object.fromEntries(
      ["f64", "f32", "f16", "bf16", "e4m3", "e5m2"].map((dtype) => [dtype, [dtype, [2, 3], values]]),
    ),
    steps: ["i32", [], [-7]],
    mask: ["bool", [2], [1, 0]],
    nothing: ["f32", [0, 2], []],
  });
  assert.deepEqual(metadata, { format: "pt" });
  assert.deepEqual(
    [...(await loadSafetensors(device, FIXTURE, { filter: (name) => name === "mask" })).tensors.keys()],
    ["mask"],
  );
});

test("every dtype, views and odd names survive a round trip", async () => {
  const tensors = new Map(DTYPES.map((dtype) => [dtype, device.tensor([1, 0, 1], { shape: [3], dtype })]));
  tensors.set(
    "__proto__",
    device
      .tensor([1, 2, 3, 4, 5, 6], { shape: [2, 3] })
      .permute([1, 0])
      .slice(0, 1),
  );
  tensors.set(
    'größe "1"\n',
    device.tensor(
      Float32Array.from({ length: 1_100_000 }, (_, i) => i),
      { shape: [1_100_000] },
    ),
  );
  const path = join(folder("plain"), "weights.safetensors");
  await saveSafetensors(path, tensors, { metadata: { note: "hello" } });
  const loaded = await loadSafetensors(device, join(path, ".."), { keepI64: true });
  assert.deepEqual([contents(loaded.tensors), loaded.metadata.note], [contents(tensors), "hello"]);
});

test("I64 is narrowed unless it is to be kept", async () => {
  const path = join(folder("wide"), "ids.safetensors");
  const ids = (...values) => device.tensor(values, { shape: [2], dtype: "i64" });
  await saveSafetensors(path, { small: ids(-5n, 7n), large: ids(0n, 2n ** 53n + 1n) });
  const load = async (name, options) =>
    (await loadSafetensors(device, path, { filter: (it) => it === name, ...options })).tensors.get(name).read();
  assert.deepEqual(await load("small"), Int32Array.of(-5, 7));
  assert.deepEqual(await load("large", { keepI64: true }), BigInt64Array.of(0n, 2n ** 53n + 1n));
  await assertRejects(load("large"), "UNSUPPORTED", /holds 9007199254740993.*keepI64/);
  await assertRejects(load("small", { keepI64: 1 }), "INVALID_ARGUMENT", /keepI64/);
});

test("shards load by their name, index or folder, and replace an unsharded file", async () => {
  const tensors = new Map(["a", "b", "c"].map((name, i) => [name, device.tensor([i, i], { shape: [2] })]));
  const where = folder("sharded");
  const path = join(where, "model.safetensors");
  const index = join(where, "model.safetensors.index.json");
  await saveSafetensors(path, { old: tensors.get("a") });
  await saveSafetensors(path, tensors, { maxShardBytes: 16 });
  assert.deepEqual(readdirSync(where), [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "model.safetensors.index.json",
  ]);
  writeFileSync(index, `\uFEFF${readFileSync(index, "utf8").replaceAll("\n", "\r\n")}`);
  for (const source of [path, index, where])
    assert.deepEqual(contents((await loadSafetensors(device, source)).tensors), contents(tensors));

  for (const [file, pattern] of [
    ["../plain/weights.safetensors", /beside the index/],
    ["model-00002-of-00002.safetensors", /puts "a" here/],
    ["gone.safetensors", /ENOENT/],
  ]) {
    writeFileSync(index, JSON.stringify({ weight_map: { a: file } }));
    await assertRejects(loadSafetensors(device, where), "INVALID_FILE", pattern);
  }
});

test("a save removes the shards of an earlier one", async () => {
  const where = folder("resaved");
  const x = device.zeros({ shape: [2] });
  const path = join(where, "model.safetensors");
  for (const [maxShardBytes, files] of [
    [8, 4],
    [16, 3],
    [24, 1],
  ]) {
    await saveSafetensors(path, { a: x, b: x, c: x }, { maxShardBytes });
    assert.equal(readdirSync(where).length, files);
  }
});

test("a file cut short anywhere is INVALID_FILE", async () => {
  const whole = readFileSync(FIXTURE);
  const path = join(root, "cut.safetensors");
  for (let length = 0; length < whole.length; length += 13) {
    writeFileSync(path, whole.subarray(0, length));
    await assertRejects(
      loadSafetensors(device, path),
      "INVALID_FILE",
      /^loadSafetensors: .*cut.safetensors: it (is truncated|has \d bytes)/,
    );
  }
});

test("a damaged header is refused with its cause", async () => {
  const path = join(root, "damaged.safetensors");
  const tensor = (dtype, shape, data_offsets) => ({ dtype, shape, data_offsets });
  for (const [header, code, pattern] of [
    ["{", "INVALID_FILE", /not JSON/],
    [[], "INVALID_FILE", /JSON object/],
    [{ a: tensor("F32", [3], [0, 8]) }, "INVALID_FILE", /takes 12 bytes, but has 8/],
    [{ a: tensor("F32", [-2], [0, 8]) }, "INVALID_FILE", /needs a dtype, a shape/],
    [{ a: tensor("F32", [2], [0, 8]), b: tensor("F32", [1], [4, 8]) }, "INVALID_FILE", /overlaps/],
    [{ a: tensor("F32", [1], [0, 4]) }, "INVALID_FILE", /4 bytes after/],
    [{ a: tensor("C64", [1], [0, 8]) }, "UNSUPPORTED", /dtype "C64"/],
    [{ a: tensor("I64", [1], [0, 8]) }, "UNSUPPORTED", /which i32 cannot/],
  ]) {
    const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
    writeFileSync(
      path,
      Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, Buffer.alloc(8, 1)]),
    );
    await assertRejects(loadSafetensors(device, path), code, pattern);
  }
  writeFileSync(path, "version 1 of a pointer file");
  await assertRejects(loadSafetensors(device, path), "INVALID_FILE", /Git LFS pointer/);
});

test("a save that fails leaves the old file whole", async () => {
  const where = folder("kept");
  const path = join(where, "model.safetensors");
  copyFileSync(FIXTURE, path);
  const x = device.zeros({ shape: [1] });
  const saving = saveSafetensors(path, { x });
  x.dispose();
  await assertRejects(saving, "DISPOSED", /^saveSafetensors/);
  assert.deepEqual([readdirSync(where), readFileSync(path)], [["model.safetensors"], readFileSync(FIXTURE)]);
  await assertRejects(saveSafetensors(path, { x: [1] }), "INVALID_ARGUMENT", /"x" must be a tensor/);
  await assertRejects(saveSafetensors(join(where, "no/such/file"), {}), "INVALID_FILE", /ENOENT/);
});
