// Random programs with all passes, without each, and with each alone. WARPSMITH_TEST_SEED draws others.
import assert from "node:assert/strict";
import { test } from "node:test";
import { jit, matmul, openDevice, softmax } from "warpsmith";
import { ODD_FORMS } from "../support/motifs.js";
import { checkRandomProgram, compare, programOf } from "../support/passes.js";
import { REAL_DTYPES } from "../support/tensors.js";

const FIRST = 10_000 * Number(process.env.WARPSMITH_TEST_SEED ?? 1);
const SCALE = Number(process.env.WARPSMITH_TEST_SCALE ?? 1);

function sweep(device, count, options) {
  const seeds = Array.from({ length: Math.ceil(count * SCALE) }, (_, i) => FIRST + i);
  const checked = seeds.filter((seed) => checkRandomProgram(device, seed, options));
  assert.ok(checked.length > seeds.length / 2, "most programs were refused");
  assert.equal(device.memory().liveBytes, 0);
  device.dispose();
}

test("on the CPU, with each list of passes", () => sweep(openDevice("cpu", { threads: 1 }), 12));

test("on the CPU, with more programs and fewer lists", () =>
  sweep(openDevice("cpu", { threads: 1 }), 100, { stride: 36 }));

for (const target of ["sm_80", "sm_90a"])
  test(`on ${target}`, () => sweep(openDevice("emulator", { target }), 4, { stride: 36 }));

test("attention stays written out where a GPU's kernel could not take its heads", () => {
  const gpu = openDevice("emulator", { target: "sm_75" });
  const attend = jit((x) => matmul(softmax(matmul(x, x.permute([1, 0]))), x));
  assert.match(attend.explain(gpu.empty({ shape: [2, 16] })), /attention/);
  assert.doesNotMatch(attend.explain(gpu.empty({ shape: [2, 2048] })), /attention/);
  attend.dispose();
  gpu.dispose();
});

test("forms at the edges of the rules, in every dtype", () => {
  const device = openDevice("cpu", { threads: 1 });
  const sizes = [
    [1, 1],
    [2, 3],
    [2, 0],
    [0, 4],
  ];
  // The maximum of an empty row is refused in a direct call too.
  for (const dtype of REAL_DTYPES)
    for (const motif of ODD_FORMS)
      assert.ok(compare(device, programOf(motif), { sizes, dtype, mayFail: true }), `${motif}`);
  device.dispose();
});
