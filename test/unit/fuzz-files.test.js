// Damaged PTX, weight files and tuning files either load or are refused with a WarpsmithError.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { matmul, openDevice } from "warpsmith";
import { loadGguf, loadSafetensors } from "warpsmith/io";
import { byteSize, parsePtx } from "#internal/compiler";
import { CASES } from "../support/corpus.js";
import { assertOwnError, CONTROLS, Dice, ODD_JSON, scaled } from "../support/fuzz.js";
import { temporaryFolder } from "../support/process.js";
import { ROOT } from "../support/tools.js";
import { countingLaunches, doubler } from "../support/tunable.js";

const folder = temporaryFolder();
const fixture = (name) => readFileSync(join(ROOT, "test/fixtures", name));
const ODD_BYTES = [0, 1, 8, 9, 0x1b, 0x22, 0x7f, 0x80, 0xff];
const ODD_TOKENS = [
  ..."{}[]();,@!|-<",
  ..."0 -1 3 1.5 0f7FC00000 4294967296 0xffffffffffffffff %r1 %rd1 %p1 %tid.w _ constructor {} {%r1} [0] /*".split(" "),
  ...".reg .shared .global .param .align .pred .b8 .b128 .f64 .v4 .func .entry call bra ret".split(" "),
  `"${CONTROLS}"`,
];

/** Runs `attempt` often, and checks that damage was really done. It notes its input, for the report of a failure. */
async function fuzz(topic, count, attempt) {
  const dice = new Dice(topic);
  let refused = 0;
  for (let run = 0; run < scaled(count); run++) {
    let input;
    try {
      await attempt(dice, (text) => (input = text));
    } catch (error) {
      assertOwnError(error, `case ${run}: ${input}`);
      refused++;
    }
  }
  assert.ok(refused > scaled(count) / 8, `only ${refused} were refused`);
}

test("PTX", async () => {
  const device = openDevice("emulator", { target: "sm_90a", stepLimit: 20_000 });
  const buffer = device.zeros({ shape: [4096] });
  const argumentFor = (param) => (byteSize(param) === 8 ? buffer : new Uint8Array(byteSize(param)).fill(1, 0, 1));
  const short = CASES.filter(({ ptx }) => ptx.length < 6000 * Math.min(scaled(1), 2)).map(({ ptx }) => ptx.split("\n"));
  await fuzz("ptx", 400, (dice, note) => {
    const lines = dice.pick(short);
    const at = dice.pick([...lines.keys()].filter((i) => /^\s*[^\s/]/.test(lines[i])));
    const tokens = lines[at].match(/\s*(\.?[\w%$]+|\S)/g);
    const damaged = dice.damage(tokens, ODD_TOKENS).join("");
    note(`${lines[at]} became ${damaged}`);
    const text = lines.with(at, damaged).join("\n");
    const module = device.loadPtx(text);
    for (const { name, params, directives } of parsePtx(text, { bodies: false }).entries)
      module.kernel(name).launch({ grid: 1, block: directives.reqntid ?? 32 }, params.map(argumentFor));
  });
});

async function loadDamaged(load, bytes) {
  const device = openDevice("cpu", { threads: 1 });
  const path = join(folder, "weights");
  writeFileSync(path, bytes);
  await load(device, path).finally(() => device.dispose());
}

test("safetensors", async () => {
  const file = fixture("pytorch.safetensors");
  const end = 8 + file.readUInt32LE();
  const header = JSON.parse(file.subarray(8, end));
  await fuzz("safetensors", 150, (dice, note) => {
    const json = Buffer.from(JSON.stringify(dice.replaceWithin(header, () => dice.pick(ODD_JSON))));
    const length = Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer);
    const bytes =
      dice.below(3) === 0
        ? Buffer.from(dice.damage(file, ODD_BYTES))
        : Buffer.concat([length, json, file.subarray(end)]);
    note(bytes.toString("latin1", 0, end));
    return loadDamaged(loadSafetensors, bytes);
  });
});

test("the index of a sharded model", async () => {
  const device = openDevice("cpu", { threads: 1 });
  const path = join(folder, "model.safetensors.index.json");
  const file = fixture("pytorch.safetensors");
  writeFileSync(join(folder, "shard"), file);
  const index = {
    metadata: {},
    weight_map: { [Object.keys(JSON.parse(file.subarray(8, 8 + file.readUInt32LE())))[1]]: "shard" },
  };
  await fuzz("index", 40, (dice, note) => {
    writeFileSync(path, note(JSON.stringify(dice.replaceWithin(index, () => dice.pick([...ODD_JSON, "\0", ".."])))));
    return loadSafetensors(device, path);
  });
});

test("GGUF", async () => {
  const file = fixture("blocks.gguf");
  await fuzz("gguf", 150, (dice, note) => {
    const bytes = Buffer.from(file);
    const at = dice.below(1024);
    const value = dice.pick(ODD_BYTES);
    bytes.fill(value, at, at + dice.pick([1, 1, 4, 8]));
    note(`${value} from byte ${at}`);
    return loadDamaged(loadGguf, bytes);
  });
});

test("no tuning file changes a result, or makes a call fail", async (t) => {
  t.mock.method(process, "emitWarning", () => {});
  const tuning = join(folder, "tuning.json");
  const double = doubler();
  const dice = new Dice("tuning");
  const work = (device) => {
    const x = device.tensor([1, 2, 3, 4], { shape: [2, 2] });
    return [double(x), matmul(x, x)];
  };
  const tuner = countingLaunches(openDevice("cpu", { threads: 1, tuning }));
  await tuner.tune(() => work(tuner));
  const good = readFileSync(tuning);
  assert.ok(JSON.parse(good).records.some(({ choices }) => choices.length > 0));
  for (let run = 0; run < scaled(150); run++) {
    const odd = (part) => (dice.below(2) === 0 ? dice.pick(ODD_JSON) : dice.replaceWithin(part, odd));
    const damaged =
      run % 4 === 0
        ? Buffer.from(dice.damage(good, ODD_BYTES))
        : JSON.stringify(dice.replaceWithin(JSON.parse(good), odd));
    writeFileSync(tuning, damaged);
    const device = openDevice("cpu", { threads: 1, tuning });
    const results = work(device).flatMap((result) => [...result.readSync()]);
    assert.deepEqual(results, [2, 4, 6, 8, 7, 10, 15, 22], String(damaged));
    device.dispose();
  }
  for (const {
    arguments: [message],
  } of process.emitWarning.mock.calls)
    assert.doesNotMatch(message, /[\p{Cc}\p{Bidi_Control}]/u);
});
