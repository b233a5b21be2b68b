// Every exported fixture can be inspected with no arguments.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { feedsFrom, modelPage, modelText, parseTarget } from "#internal/cli";
import { inspectModel } from "#internal/inspect";
import { ROOT } from "../support/tools.js";

process.env.WARPSMITH_DEVICE = "cpu";
const FOLDER = join(ROOT, "test/fixtures/onnx");

for (const name of readdirSync(FOLDER).filter((it) => it.endsWith(".onnx")))
  test(`inspect guesses inputs that ${name} takes`, async () => {
    for (const target of [undefined, parseTarget("sm_90a")]) {
      const report = await inspectModel(join(FOLDER, name), (inputs) => feedsFrom(inputs, []), target);
      assert.deepEqual(report.missing, []);
      for (const { steps } of report.execution.segments)
        for (const { milliseconds } of steps) assert.ok(milliseconds >= 0 && Number.isFinite(milliseconds));
      for (const shown of [modelText(report), modelPage(report)]) assert.doesNotMatch(shown, /NaN|undefined/);
    }
  });
