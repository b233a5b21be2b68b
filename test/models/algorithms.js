// The examples reach every algorithm, so `warpsmith doctor` and the tests of the registry run them all.
import assert from "node:assert/strict";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { EXAMPLES, outputsByEachAlgorithm, parseProblem } from "#internal/cli";
import { LOADED_ALGORITHMS } from "#internal/runtime";
import "../support/no-tuning.js";

test("some example launches each algorithm on some device", async () => {
  const missing = new Set(LOADED_ALGORITHMS.keys());
  assert.ok(missing.size > 0);
  const planner = (target) => openDevice("emulator", { target, execute: false });
  // Only in the dtypes that `doctor` uses on each kind of device.
  const passes = [
    [() => openDevice("cpu"), "f32"],
    [() => planner("sm_90a"), "f16"],
    [() => planner("sm_80"), "f16"],
    [() => planner("sm_90a"), "f32"],
    [() => planner("sm_75"), "f16"],
  ];
  const covered = new Set();
  for (const [open, dtype] of passes) {
    if (missing.size === 0) break;
    const device = open();
    for (const call of EXAMPLES) {
      const runAll = () => void [...outputsByEachAlgorithm(device, parseProblem(call.split(" "), dtype), covered)];
      for (const { algorithmIds, ptx } of await device.record(() => device.scope(runAll)))
        if (device.kind !== "cpu" || !ptx) for (const id of algorithmIds) missing.delete(id);
    }
    device.dispose();
  }
  assert.deepEqual([...missing], []);
});
