// `warpsmith demo` on an emulated GPU. test/unit/project.test.js runs it on the CPU.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import "../support/no-tuning.js";
import { ROOT } from "../support/tools.js";

test("warpsmith demo checks every row on the emulator", () => {
  const args = [join(ROOT, "dist/cli/main.js"), "demo", "--small", "--device", "emulator:sm_89"];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
  assert.match(stdout, /\nmatmul .* ok \(/);
});
