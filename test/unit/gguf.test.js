import assert from "node:assert/strict";
import { appendFileSync, mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, mock, test } from "node:test";
import { openDevice, WarpsmithError } from "warpsmith";
import { loadGguf, saveSafetensors } from "warpsmith/io";
import { ARRAY, F32, header, I64, IQ4_NL, Q8_0, STRING, tensor, text, U32, u32, u64 } from "../support/gguf.js";
import { assertRejects, randomSource } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

const FIXTURE = join(ROOT, "test/fixtures/blocks.gguf");
const device = openDevice("cpu");
const folder = mkdtempSync(join(tmpdir(), "gguf-"));
after(() => rmSync(folder, { recursive: true }));

function write({ name = "x.gguf", dataBytes = 256, ...contents }) {
  const bytes = header(contents);
  const path = join(folder, name);
  writeFileSync(path, bytes);
  truncateSync(path, bytes.length + dataBytes);
  return path;
}

test("reads what gguf-py wrote", async () => {
  const { tensors, metadata } = await loadGguf(device, FIXTURE, { filter: (name) => !name.startsWith("q") });
  assert.deepEqual(metadata, {
    "general.architecture": "fixture",
    "general.alignment": 64,
    u8: 200,
    i16: -300,
    f32: 0.5,
    f64: 0.1,
    bool: true,
    i64: -5,
    u64: 2n ** 63n,
    words: ["\ufeffa", "ñ", ""],
    numbers: Int32Array.of(1, -2, 3),
    nested: [Int32Array.of(1), Int32Array.of(2, 3)],
  });
  assert.deepEqual(
    [...tensors.values()].map(({ dtype }) => dtype),
    ["f16", "f64", "i8", "i32", "bf16"],
  );
  for (const it of tensors.values())
    assert.deepEqual(
      [it.shape, [...it.readSync()]],
      [
        [1, 2, 3],
        [-3, -2, -1, 0, 1, 2],
      ],
    );
});

test("an i64 tensor keeps all its bits", async () => {
  const values = BigInt64Array.of(2n ** 53n + 1n, -5n);
  const path = write({ tensors: [tensor("ids", [2], I64)], dataBytes: 0 });
  appendFileSync(path, values);
  assert.deepEqual(await (await loadGguf(device, path)).tensors.get("ids").read(), values);
});

test("reads a header longer than its first try, and streams a tensor in small pieces", async () => {
  const long = "x".repeat(3e6);
  const keys = [[text("long"), STRING, text(long)]];
  const path = write({ keys, tensors: [tensor("w", [4096, 2048], Q8_0)], dataBytes: 34 * 2 ** 18 });
  const spy = mock.method(device.backend, "write");
  const { metadata, tensors } = await loadGguf(device, path);
  assert.ok(metadata.long === long);
  assert.deepEqual(tensors.get("w").shape, [2048, 4096]);
  assert.deepEqual(
    spy.mock.calls.map(({ arguments: [, , bytes] }) => bytes.length),
    [2 ** 22, 2 ** 22, 2 ** 19],
  );
  spy.mock.restore();
  await assertRejects(saveSafetensors(join(folder, "w.safetensors"), tensors), "UNSUPPORTED", /"w" is q8_0/);
});

test("loads the parts of a split model", async () => {
  const keys = [[text("split.count"), U32, u32(2)]];
  const paths = [1, 2].map((n) =>
    write({ name: `m-0000${n}-of-00002.gguf`, keys, tensors: [tensor(`t${n}`, [2], F32)] }),
  );
  assert.deepEqual([...(await loadGguf(device, paths[0])).tensors.keys()], ["t1", "t2"]);
  await assertRejects(loadGguf(device, paths[1]), "INVALID_FILE", /one of 2 parts.*-00001-of-00002/);
  rmSync(paths[1]);
  await assertRejects(loadGguf(device, paths[0]), "INVALID_FILE", /00002-of-00002.*ENOENT/);
});

test("refuses a bad file before allocating anything", async () => {
  const spy = mock.method(device.backend, "allocate");
  const good = tensor("good", [8], F32);
  const nested = Array.from({ length: 9 }, () => [ARRAY, u64(1)]);
  for (const [file, code, pattern] of [
    [{ version: 1 }, "UNSUPPORTED", /version 1/],
    [{ version: 3 * 2 ** 24 }, "UNSUPPORTED", /big-endian/],
    [{ tensors: [good, tensor("w", [32], IQ4_NL, 32)] }, "UNSUPPORTED", /"w" has the type iq4_nl/],
    [{ tensors: [tensor("w", [32], 99)] }, "UNSUPPORTED", /"w" has the type number 99/],
    [{ counts: [2 ** 40, 0] }, "INVALID_FILE", /tensors, and the limit is 65536/],
    [{ counts: [0, 2 ** 40] }, "INVALID_FILE", /keys, and the limit is 65536/],
    [{ keys: [[text("k"), STRING, u64(2 ** 50)]] }, "INVALID_FILE", /truncated/],
    [{ keys: [[text("k"), STRING, u64(2e8)]], dataBytes: 3e8 }, "INVALID_FILE", /limit is 100000000/],
    [{ keys: [[text("k"), ARRAY, STRING, u64(2 ** 30)]] }, "INVALID_FILE", /"k" brings its arrays/],
    [{ keys: [[text("k"), ARRAY, nested]] }, "INVALID_FILE", /"k" nests/],
    [{ keys: [[text("k"), u32(13)]] }, "INVALID_FILE", /"k" has the unknown type 13/],
    [{ keys: [1, 2].map((n) => [text("k"), U32, u32(n)]) }, "INVALID_FILE", /"k" twice/],
    [{ keys: [[text("general.alignment"), U32, u32(0)]] }, "INVALID_FILE", /power of two/],
    [{ tensors: [tensor("w", [48, 2], Q8_0)] }, "INVALID_FILE", /"w" is q8_0\[2, 48\], whose rows/],
    [{ tensors: [tensor("w", [2 ** 60, 0], F32)] }, "INVALID_FILE", /"w" is f32.*no file could hold/],
    [{ tensors: [good, tensor("w", [64], F32, 32)] }, "INVALID_FILE", /truncated: the f32 tensor "w"/],
    [{ tensors: [good, tensor("w", [16], F32)] }, "INVALID_FILE", /"w" overlaps/],
    [{ tensors: [tensor("w", [8], F32, 4)] }, "INVALID_FILE", /"w" does not start on a multiple of 32/],
    [{ tensors: [good, tensor("good", [8], F32, 32)] }, "INVALID_FILE", /two tensors named "good"/],
  ])
    await assertRejects(loadGguf(device, write(file)), code, pattern);
  await assertRejects(loadGguf(device, join(ROOT, "package.json")), "INVALID_FILE", /not a GGUF file/);
  await assertRejects(loadGguf(device, folder), "INVALID_FILE", /EISDIR/);
  assert.equal(spy.mock.callCount(), 0);
  spy.mock.restore();
  const partly = write({ tensors: [good, tensor("w", [32], IQ4_NL, 32)] });
  assert.equal((await loadGguf(device, partly, { filter: (name) => name === "good" })).tensors.size, 1);
});

test("a damaged header either loads or is refused as a file", async () => {
  const original = readFileSync(FIXTURE);
  const random = randomSource(1);
  const path = join(folder, "damaged.gguf");
  const below = (limit) => Math.floor(Math.abs(random()) * limit);
  for (let round = 0; round < 50; round++) {
    const bytes = Buffer.from(original);
    bytes[below(1300)] = below(256);
    writeFileSync(path, round % 10 === 0 ? bytes.subarray(0, below(1300)) : bytes);
    await loadGguf(device, path, { filter: (name) => name.endsWith("_k") }).catch((error) => {
      assert.ok(error instanceof WarpsmithError && error.cause === undefined, error);
      assert.match(error.code, /INVALID_FILE|UNSUPPORTED/);
    });
  }
});
