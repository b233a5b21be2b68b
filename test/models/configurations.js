// Every configuration that the tuner may choose gives the result of the cost model's, which the operators' own tests
// hold to float64.
import assert from "node:assert/strict";
import { test } from "node:test";
import { parseProblem } from "#internal/cli";
import { candidateFor, runPlan } from "#internal/runtime";
import { assertValuesClose, TOLERANCES } from "../support/tensors.js";

// Between them, these have every family of kernels.
process.env.WARPSMITH_TEST_DEVICES ||= "cpu:auto,emulator:sm_90a";
const { onEachDevice } = await import("../support/devices.js");

const LAST = ":channels-last";
const CALLS = [
  ["f32", "matmul 70x200 200x300 bias=@300"],
  ["f16", "linear 130x200 136x200 activation=relu"],
  ["f32", "gemv 40x3000 3000"],
  ["f16", "matmul 5x1024 1024x72"],
  ["f16", "rmsNorm 3x2056 weight=@2056"],
  ["f32", "softmax 5x100x40 axis=1"],
  ["f32", `conv 1x16x24x23${LAST} 16x16x3x3 padding=1`],
  ["f32", `conv 1x16x24x23${LAST} 16x16x3x3 padding=1 algorithm=winograd`],
  ["f16", `conv 2x24x9x11${LAST} 24x1x3x3 groups=24 padding=1 stride=1,2`],
  ["f32", "conv 1x6x9x20 8x3x3x3 groups=2 algorithm=direct"],
  ["f16", `convBackwardData 1x8x5x5${LAST} 8x8x3x3 inputShape=1x8x10x10 stride=2 padding=1`],
  ["f32", `convBackwardFilter 2x8x12x12${LAST} 2x8x12x12${LAST} filterShape=8x8x3x3 padding=1`],
  ["f16", `separableConv 1x32x12x12${LAST} 32x1x3x3 136x32x1x1 padding=1`],
  ["bf16", `separableConv 1x64x9x20${LAST} 64x1x3x3 40x64x1x1 padding=1 stride=2`],
  ["f16", "attention 1x2x70x32 1x1x150x32 1x1x150x32 causal=true"],
];
/** Of each decision of the usual algorithm, and of the others. */
const MOST_CONTENDERS = { usual: 8, others: 2 };

/** The preferences that lead to each contender of each decision. Those within each algorithm count too. */
function* alternatives(call, base = []) {
  for (const { what, contenders, chosen } of candidateFor(call, base).decisions) {
    if (base.some((it) => it.what === what)) continue;
    for (const text of contenders
      .slice(0, MOST_CONTENDERS[base.length === 0 ? "usual" : "others"])
      .filter((it) => it !== chosen)) {
      const preferences = [...base, { what, choice: JSON.parse(text) }];
      yield preferences;
      if (what === "algorithm") yield* alternatives(call, preferences);
    }
  }
}

onEachDevice("tunable configurations", (device) => {
  let tried = 0;
  for (const [dtype, line] of CALLS) {
    test(`${line} in ${dtype}`, async (t) => {
      const { run } = parseProblem(line.split(" "), dtype).prepare(device);
      const want = run().readSync();
      const [capture] = device.divert("test", run);
      const [[call, originals]] = capture.calls;
      const args = originals.map(({ resource }) => resource);
      for (const preferences of alternatives(call)) {
        const { plan, choices } = candidateFor(call, preferences);
        await t.test(JSON.stringify(preferences), () => {
          assert.deepEqual(choices, preferences);
          // Results are not freed, so none can inherit a right answer from the one before.
          assertValuesClose(runPlan(device, plan, args, call.names)[0].readSync(), want, 4 * TOLERANCES[dtype]);
        });
        tried++;
      }
      capture.release();
    });
  }
  test("there were some", () => assert.ok(tried > CALLS.length));
});
