// The training example, held to PyTorch by test/fixtures/digits.py.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { temporaryFolder } from "../support/process.js";
import { ROOT } from "../support/tools.js";

const folder = temporaryFolder();
const train = (...args) =>
  spawnSync(process.execPath, [join(ROOT, "build/examples/train.js"), ...args], {
    cwd: folder,
    encoding: "utf8",
    env: { ...process.env, WARPSMITH_DEVICE: "cpu" },
  });

test("its first ten losses are PyTorch's, it learns the held-out digits, and it saves the network", async () => {
  const { status, stdout, stderr } = train("--losses");
  assert.equal(status, 0, stderr);
  const numbers = (pattern) => Array.from(stdout.matchAll(pattern), ([, value]) => Number(value));
  const got = numbers(/^step \d+ +loss (\S+)/gm);
  const { losses } = JSON.parse(readFileSync(join(ROOT, "test/fixtures/digits.json")));
  assert.equal(losses.length, 10);
  for (const [step, loss] of losses.entries())
    assert.ok(Math.abs(got[step] - loss) < 1e-4 * loss, `${got[step]} for ${loss}`);
  assert.ok(numbers(/held out +([\d.]+)%/g).at(-1) >= 97, stdout);

  const device = openDevice("cpu", { threads: 1 });
  const { tensors } = await loadSafetensors(device, join(folder, "digits.safetensors"));
  assert.deepEqual([tensors.size, tensors.get("conv2.weight").shape], [12, [32, 16, 3, 3]]);
  assert.ok(
    tensors
      .get("norm2.running_var")
      .readSync()
      .every((value) => value > 0 && value !== 1),
  );
  device.dispose();
});

test("a bad option or path is refused in one line", () => {
  assert.match(train("--epochs", "1.5").stderr, /^error: .*whole number.*\n$/);
  assert.match(train("--epochs", "0", "--out", "missing/x.safetensors").stderr, /^train: .*missing.*\n$/);
});
