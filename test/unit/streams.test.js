// Copies and waits as steps of a plan: on the CPU, on the emulator, and on the CUDA device over the test driver.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { copy, gru, lstm, openDevice } from "warpsmith";
import { installTestDriver } from "../driver/index.js";
import { forked, runEdited, withoutJoin } from "../support/forks.js";
import { runModule } from "../support/process.js";

const driver = installTestDriver({ arch: 80 });
const VALUES = Array.from({ length: 37 }, (_, i) => i - 5);
const vector = (device, values = VALUES) => device.tensor(values, { shape: [values.length] });
const times = (factor) => Float32Array.from(VALUES, (value) => factor * value);

for (const [name, options] of [["cpu"], ["cpu", { emitter: "wasm" }], ["emulator"], ["cuda"]]) {
  describe(`${name} ${options?.emitter ?? ""}`, { skip: name === "cuda" && driver.skip }, () => {
    const withDevice = (title, body) =>
      test(title, async () => {
        const device = openDevice(name, options);
        await body(device).finally(() => device.dispose());
        if (name === "cuda") assert.deepEqual([driver.misuse(), driver.liveObjects()], ["", 0]);
      });

    withDevice("a forked plan is right when it is called, replayed and profiled", async (device) => {
      for (const [byKernel, factor] of [
        [false, 6],
        [true, 8],
      ]) {
        const x = vector(device);
        // The capture comes first, so the side stream does not exist yet.
        const graph = device.capture(() => forked(forked(x, { byKernel }), { byKernel }));
        assert.deepEqual(await graph.replay().read(), times(factor ** 2));
        assert.deepEqual(await forked(x, { byKernel }).read(), times(factor));
        x.write(times(2));
        let eager;
        await device.profile(() => {
          graph.replay();
          eager = forked(x, { byKernel });
        });
        assert.deepEqual([await graph.result.read(), await eager.read()], [times(2 * factor ** 2), times(2 * factor)]);
        graph.dispose();
      }
    });

    withDevice("a run that fails after its fork leaves the device usable", async (device) => {
      const x = vector(device);
      const broken = { launcher: () => assert.fail("no such kernel") };
      const failLate = (steps) => withoutJoin(steps).with(-1, { ...steps.at(-1), kernel: broken });
      assert.throws(() => runEdited(x, {}, failLate), /no such kernel/);
      assert.deepEqual(await forked(x).read(), times(6));
    });

    withDevice("dense block-format rows are copied without a launch, also onto themselves", async (device) => {
      const bytes = Uint8Array.from({ length: 5 * 34 }, (_, i) => (7 * i) % 31);
      const weight = device.tensorFromBytes(bytes, { shape: [5, 32], dtype: "q8_0" });
      const joined = device.zeros({ shape: [4, 32], dtype: "q8_0" });
      const out = joined.slice(0, 1, 4);
      assert.deepEqual(await device.record(() => copy(copy(weight.slice(0, 2, 5), { out }), { out })), []);
      assert.deepEqual([...(await joined.read())], [...new Array(32).fill(0), ...(await weight.read()).subarray(64)]);
    });
  });
}

describe("on the emulator a missing wait is a race", () => {
  const device = openDevice("emulator");
  const x = vector(device);
  const isFork = ({ kind, stream }) => kind === "wait" && stream === 1;
  const withoutFork = (steps) => steps.filter((step) => !isFork(step));
  const forkTooEarly = (steps) => [steps.find(isFork), ...withoutFork(steps)];
  const neverJoined = (steps) => withoutJoin(steps).slice(0, -1);
  // The side stream's last step is a copy. Its source is now overwritten from the main stream.
  const overwritten = (steps) => {
    const [left, right] = [0, 1].map((on) => steps.findLast(({ kind, stream }) => kind === "copy" && stream === on));
    return [...neverJoined(steps), { ...left, to: right.from }];
  };
  for (const [edit, message] of [
    [withoutJoin, /race in kernel .* read .* with a write on another stream/],
    [withoutFork, /stream 1 got work before it had waited/],
    [forkTooEarly, /race in (a copy|kernel).* read .* with a write on another stream/],
    [neverJoined, /a free came before the main stream had waited/],
    [overwritten, /race in a copy.* write .* on another stream/],
  ])
    test(edit.name, async () => {
      for (const byKernel of [false, true])
        assert.throws(() => runEdited(x, { byKernel }, edit), { code: "KERNEL_FAULT", kind: "race", message });
      assert.deepEqual(await forked(x).read(), times(6));
    });
});

test("the emulator checks a copy's bounds, its overlap, and that its source was written", () => {
  const { backend } = openDevice("emulator");
  const [written, unwritten] = [64, 64].map((bytes) => backend.allocate(bytes));
  backend.zero(written);
  assert.throws(() => backend.copy(written.address, unwritten.address, 64, 0), { kind: "uninitialized" });
  assert.throws(() => backend.copy(unwritten.address + 1, written.address, 64, 0), { kind: "out-of-bounds" });
  assert.throws(() => backend.copy(written.address + 8, written.address, 16, 0), { kind: "race" });
});

test("the CUDA device really uses a second stream: without the join it races, and no graph is made", {
  skip: driver.skip,
}, () => {
  const source = `
    import { openDevice } from "warpsmith";
    import { installTestDriver } from "./test/driver/index.js";
    import { runEdited, withoutJoin } from "./test/support/forks.js";
    installTestDriver({ arch: 80 });
    console.error = console.log;
    const device = openDevice("cuda");
    const x = device.zeros({ shape: [8] });
    const { backend } = device;
    const fork = backend.prepareWait(1, 0);
    const spare = backend.allocate(32);
    try {
      backend.bundle(() => { fork(); backend.copy(spare.address, x.address, 32, 1); });
    } catch (error) { console.log(error.message); }
    await runEdited(x, { byKernel: true }, withoutJoin).read().catch((error) => console.log(error.code));`;
  assert.match(runModule(source), /STREAM_CAPTURE_UNJOINED[\s\S]*on another stream[\s\S]*KERNEL_FAULT/);
});

test("the directions of a recurrent layer take two streams only where a step leaves the GPU idle", () => {
  const device = openDevice("emulator", { execute: false });
  const streamsOf = (operator, gates, batch, suffixes) => {
    const t = (...shape) => device.empty({ shape, dtype: "f16" });
    const names = suffixes.flatMap((suffix) => [`weight_ih_l0${suffix}`, `weight_hh_l0${suffix}`]);
    const weights = Object.fromEntries(names.map((name) => [name, t(gates * 256, 256)]));
    const used = new Set();
    device.backend.load = () => () => (_shape, _params, stream) => used.add(stream);
    device.kernels = new device.kernels.constructor(device.backend);
    device.plans.clear();
    operator(t(4, batch, 256), weights);
    return [...used];
  };
  assert.deepEqual(streamsOf(lstm, 4, 8, ["", "_reverse"]), [0, 1]);
  assert.deepEqual(streamsOf(gru, 3, 8, [""]), [0]);
  assert.deepEqual(streamsOf(lstm, 4, 2048, ["", "_reverse"]), [0]);
});
