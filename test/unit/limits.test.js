// The limits of docs/devices.md, and input that is built to be slow or large. A test that hangs here has failed.
import assert from "node:assert/strict";
import { readdirSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { concat, formula, map, matmul, openDevice, softmax } from "warpsmith";
import { loadSafetensors, saveSafetensors } from "warpsmith/io";
import { f32, kernel, output } from "warpsmith/kernel";
import { parsePtx } from "#internal/compiler";
import { assertOwnError, CONTROLS } from "../support/fuzz.js";
import { ARRAY, header, STRING, text, U32, u64 } from "../support/gguf.js";
import { runModule, temporaryFolder } from "../support/process.js";
import { entry } from "../support/ptx.js";
import { assertRejects, assertThrows } from "../support/tensors.js";

const folder = temporaryFolder();
const cpu = openDevice("cpu", { threads: 1 });
const emulator = openDevice("emulator");
const LONG = 500_000;

test("PTX that is too large, or that a careless scanner takes quadratic time over", () => {
  for (const [ptx, pattern] of [
    [" ".repeat(2 ** 26 + 1), /limit is 67108864/],
    [`${"\0".repeat(LONG)};`, /unexpected character/],
    [`${entry("")} .section ${"/* ".repeat(LONG)}`, /line 9: a comment is never closed/],
    [entry(`mov.b32 %r1, ${"1".repeat(LONG)};`), /"1{60}…" is not a number/],
    [entry(`add${".a".repeat(LONG)};`), /line 7/],
  ])
    assertThrows(() => emulator.loadPtx(ptx), "INVALID_PTX", pattern);
});

test("PTX that declares more memory than there is", () => {
  for (const device of [cpu, emulator])
    for (const space of ["local", "global", "shared"])
      for (const size of [`[${2 ** 40}]`, "[0xffffffffffffffff]".repeat(20)]) {
        const ptx = entry(`.${space} .b32 big${size}; st.${space}.b32 [big], 1;`);
        const run = () => device.loadPtx(ptx).kernel("test").launch({ grid: 1, block: 1 }, [0]);
        assert.throws(run, { name: "WarpsmithError" }, ptx);
      }
});

test("a declaration with more names than a call takes arguments", () => {
  assert.equal(parsePtx(`${entry("")} .global .b8 v${",v".repeat(130_000)};`).variables.length, 130_001);
});

test("ranks, sizes and lists are refused before they are walked or allocated", () => {
  const x = cpu.zeros({ shape: [1] });
  const endless = new Array(2 ** 32 - 1);
  assertThrows(() => cpu.empty({ shape: endless }), "INVALID_SHAPE", /4294967295 axes; the limit is 8/);
  assertThrows(() => x.reshape(endless), "INVALID_SHAPE", /limit is 8/);
  assertThrows(() => cpu.empty({ shape: [2 ** 25, 2 ** 24] }), "OUT_OF_MEMORY", /2\^48 elements/);
  assertThrows(() => softmax(x, { axis: endless }), "INVALID_ARGUMENT", /limit is 65536/);
  assertThrows(() => concat(new Array(65_537).fill(x)), "INVALID_ARGUMENT", /limit is 65536/);
});

test("a safetensors header's shapes are checked before any tensor is made", async () => {
  for (const [shape, pattern] of [
    [new Array(9).fill(0), /"w" has 9 axes, and the limit is 8/],
    [[0, 2 ** 50], /no file could hold/],
  ]) {
    const json = Buffer.from(JSON.stringify({ w: { dtype: "F32", shape, data_offsets: [0, 0] } }));
    const path = join(folder, "shape.safetensors");
    writeFileSync(path, Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json]));
    await assertRejects(loadSafetensors(cpu, path), "INVALID_FILE", pattern);
  }
});

const safetensors = (json) => Buffer.concat([u64(Buffer.byteLength(json)), Buffer.from(json)]);
const members = (count, value) => Array.from({ length: count }, (_, i) => `"${i.toString(36)}_":${value}`).join();
const EMPTY = '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}';

test("headers and indexes that would exhaust a small heap are refused", () => {
  const MILLION = 1e6;
  const array = (type, length, itemBytes) =>
    header({ keys: [[text("k"), ARRAY, type, u64(length), Buffer.alloc(length * itemBytes)]] });
  const cases = [
    ["deep.safetensors", safetensors(`{"a":${"[".repeat(MILLION)}${"]".repeat(MILLION)}}`), /16 levels of nesting/],
    ["wide.safetensors", safetensors(`{"a":[${"{},".repeat(MILLION)}0]}`), /524288 values in one entry/],
    ["list.safetensors", safetensors(`[${"[],".repeat(MILLION)}0]`), /524288 values in one entry/],
    ["many.safetensors", safetensors(`{${members(2 ** 18 + 1, "{}")}}`), /262144 entries/],
    ["total.safetensors", safetensors(`{${members(9, `[${"0,".repeat(5e5)}0]`)}}`), /4194304 values/],
    ["junk.safetensors", safetensors(`{${members(8e4, `[${"{},".repeat(20)}0]`)}}`), /"0_" is not described/],
    ["under.safetensors", safetensors(`{"a":[${"[],".repeat(25e4)}0]}`), /raise --max-old-space-size/],
    ["long.safetensors", safetensors(`{"a":"${"x".repeat(20 * MILLION)}"}`), /raise --max-old-space-size/],
    ["tensors.safetensors", safetensors(`{${members(20_000, EMPTY)}}`), /20000 tensors may need more than/],
    ["name.safetensors", safetensors(`{"${"x".repeat(2 ** 14)}" :${EMPTY}}`), /16383 bytes in a name/],
    ["name.gguf", header({ keys: [[text("x".repeat(2 ** 14)), STRING, text("")]] }), /16383 bytes in a name/],
    ["deep.index.json", `{"metadata":${'{"a":'.repeat(MILLION)}`, /16 levels of nesting/],
    ["wide.index.json", `{"weight_map":{${members(2 ** 19 + 1, '"a"')}}}`, /524288 values in one entry/],
    ["arrays.gguf", array(ARRAY, MILLION, 12), /65536 arrays inside arrays/],
    ["strings.gguf", array(STRING, 2 * MILLION, 8), /raise --max-old-space-size/],
    ["counted.gguf", header({ keys: [[text("k"), ARRAY, U32, u64(2 ** 40)]] }), /truncated/],
  ];
  for (const [name, bytes] of cases) writeFileSync(join(folder, name), bytes);
  const source = `import { openDevice } from "warpsmith"; import { loadGguf, loadSafetensors } from "warpsmith/io";
    for (const path of ${JSON.stringify(cases.map(([name]) => join(folder, name)))})
      await (path.endsWith(".gguf") ? loadGguf : loadSafetensors)(openDevice("cpu"), path).catch((error) => console.log(error.code, error.message));`;
  const lines = runModule(source, { NODE_OPTIONS: "--max-old-space-size=40" }).split("\n");
  for (const [i, [, , pattern]] of cases.entries())
    assert.match(lines[i], new RegExp(`^INVALID_FILE .*${pattern.source}`));
});

test("a long header is parsed in pieces, and is JSON just where the whole is", async () => {
  const path = join(folder, "pieces.safetensors");
  const load = (json) => {
    writeFileSync(path, safetensors(json));
    return loadSafetensors(cpu, path, { filter: (name) => name.length < 3 });
  };
  const notes = `"__metadata__":${JSON.stringify({ notes: '[{,"\\'.repeat(20_000) })}`;
  const { tensors, metadata } = await load(`{${members(5000, EMPTY)},${notes},"z":${EMPTY}}`);
  assert.deepEqual([tensors.size, metadata.notes], [37, '[{,"\\'.repeat(20_000)]);
  const gap = " ".repeat(2 ** 16);
  for (const json of [
    `{${notes},}`,
    `{${gap},${notes}}`,
    `{${notes},,"z":${EMPTY}}`,
    `{${notes},"z":${EMPTY}`,
    `{${notes}}{"a":1,"b":1}`,
  ])
    await assertRejects(load(json), "INVALID_FILE", /is not JSON/);
});

test("saveSafetensors refuses what could not be loaded again, and leaves no file", async () => {
  const x = cpu.zeros({ shape: [1] });
  const empty = temporaryFolder();
  const save = (name, ...rest) => saveSafetensors(join(empty, name), ...rest);
  const metadata = { notes: "\0".repeat(17e6) };
  await assertRejects(save("a.safetensors", { x }, { metadata }), "INVALID_ARGUMENT", /limit of 100000000 bytes/);
  await assertRejects(save("a.json", { x }), "INVALID_ARGUMENT", /would be loaded as an index/);
  const many = new Map(Array.from({ length: 100_000 }, (_, i) => [`${i}`, x]));
  await assertRejects(save("a.safetensors", many, { maxShardBytes: 1 }), "INVALID_ARGUMENT", /limit is 99999/);
  assert.deepEqual(readdirSync(empty), []);
});

test("a tuning file that is too large is not read", (t) => {
  const tuning = join(folder, "tuning.json");
  const { mock } = t.mock.method(process, "emitWarning", () => {});
  writeFileSync(tuning, "");
  truncateSync(tuning, 2 ** 26 + 1);
  const x = openDevice("cpu", { threads: 1, tuning }).tensor([3], { shape: [1, 1] });
  assert.equal(matmul(x, x).readSync()[0], 9);
  assert.match(mock.calls[0].arguments[0], /limit is 67108864/);
});

test("a name never becomes PTX, and a path never drives the terminal", async () => {
  const hostile = "x) { trap; } //\n";
  const define = (name, param) => kernel({ name, threads: 1, params: { [param]: output(f32) } }, () => {}).ptx("sm_80");
  assertThrows(() => define(hostile, "x"), "INVALID_ARGUMENT", /identifier/);
  const [{ params, body }] = parsePtx(define("k", hostile)).entries;
  assert.deepEqual([params.length, body.map(({ opcode }) => opcode)], [1, ["ret"]]);
  assertOwnError(await loadSafetensors(cpu, join(folder, CONTROLS)).catch((error) => error), "a path");
});

test("a string that only looks like a formula is refused", () => {
  const x = cpu.tensor([2], { shape: [1] });
  const real = formula((x) => x.gt(-0).select(x.exp(), Number.NaN));
  assert.equal(map([x], real).dtype, "f32");
  const edits = {
    exp: "constructor",
    "gt(0,1)": "gt(0,9)",
    "select(2": "select(0",
    x0: "x1",
    NaN: "nan",
    "-> 5": "-> 2",
  };
  for (const [from, to] of Object.entries(edits))
    assertThrows(() => map([x], real.replace(from, to)), "INVALID_ARGUMENT", /made by formula/);
});
