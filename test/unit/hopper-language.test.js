// Hopper in the kernel language: what it refuses, and what the emulator says when the real engine is sabotaged.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { matmul, openDevice } from "warpsmith";
import * as k from "warpsmith/kernel";
import { EmulatorBackend } from "#internal/backends";
import { TARGETS } from "#internal/compiler";
import { Device } from "#internal/runtime";
import { assertThrows } from "../support/tensors.js";

describe("a fault planted in the GEMM engine", () => {
  const skip = () => () => {};
  const FAULTS = [
    ["no wait for the products", k.warpgroup, "wait", skip, "race", /wgmma/],
    ["no wait for the loads", k.Mbarrier.prototype, "wait", skip, /race|uninitialized|deadlock/, /./],
    ["no proxy fence", k.tma, "fence", skip, "race", /fence\.proxy/],
    ["no wait for the stores", k.tma, "waitUntilRead", skip, "race", /TMA|bulk/],
    [
      "a stage released while it is being read",
      k.warpgroup,
      "wait",
      (wait) => (pending) => wait(pending && pending + 1),
      "race",
      /wgmma/,
    ],
    [
      "too many bytes expected",
      k.Mbarrier.prototype,
      "expect",
      (expect) =>
        function (bytes) {
          expect.call(this, bytes + 16);
        },
      "deadlock",
      /bytes/,
    ],
    [
      "too few bytes expected",
      k.Mbarrier.prototype,
      "expect",
      (expect) =>
        function (bytes) {
          expect.call(this, bytes - 16);
        },
      /race|deadlock/,
      /bytes/,
    ],
  ];
  for (const [index, [name, owner, method, sabotage, kind, message]] of FAULTS.entries()) {
    test(name, (t) => {
      t.mock.method(owner, method, sabotage(owner[method]));
      // Another limit makes another target, for which the kernel is traced afresh.
      const sharedBytes = TARGETS.sm_90a.sharedBytes - index;
      const device = new Device(new EmulatorBackend({ ...TARGETS.sm_90a, multiprocessors: 2, sharedBytes }));
      const [a, b] = [
        [512, 384],
        [384, 256],
      ].map((shape) => device.zeros({ shape, dtype: "f16" }));
      assert.throws(() => matmul(a, b), { code: "KERNEL_FAULT", kind, message });
    });
  }
});

describe("tensor maps as parameters", () => {
  const rows = 16;
  const columns = 128;
  const options = { rank: 2, rows, columns };
  const params = { from: k.tensorMap(k.input(k.f16), options), to: k.tensorMap(k.output(k.f16), options), row: k.i32 };
  const shift = k.kernel({ name: "shift", threads: 1, params }, (p) => {
    const tile = new k.SharedTile(k.shared(k.f16, rows * columns, { align: 1024 }), rows, columns);
    const arrived = k.Mbarrier.create({ arrivals: 1 });
    k.Mbarrier.publish();
    arrived.expect(p.from.bytes);
    p.from.load(tile, [p.row, 0], arrived);
    arrived.wait(0);
    p.to.store(tile, [0, 0]);
    k.tma.commit();
    k.tma.wait();
  });
  const device = openDevice("emulator", { target: "sm_90a" });
  const values = k.range(3 * 72).map((i) => i + 1);
  const from = device.tensor(values, { shape: [3, 72], dtype: "f16" });
  const to = device.empty({ shape: [4, 72], dtype: "f16" });

  test("a wide tile moves as panels, with zeros from outside the tensor", () => {
    device.launch(shift, { grid: 1 }, { from, to, row: -1 });
    assert.deepEqual([...to.readSync()], [...new Array(72).fill(0), ...values]);
  });

  test("a tensor that TMA cannot address is refused", () => {
    const launch = (tensor) => () => device.launch(shift, { grid: 1 }, { from: tensor, to, row: 0 });
    assertThrows(launch(from.slice(1, 1)), "INVALID_ARGUMENT", /from.*multiple of 16/);
    assertThrows(launch(from.permute([1, 0])), "INVALID_SHAPE", /from must have 2 axes, the last contiguous/);
    assertThrows(launch(device.zeros({ shape: [3, 7], dtype: "f16" })), "INVALID_ARGUMENT", /multiples of 16/);
    assertThrows(launch(device.zeros({ shape: [3, 8] })), "INVALID_ARGUMENT", /points to f16/);
    assertThrows(launch(5), "INVALID_ARGUMENT", /from must be a tensor/);
    assertThrows(() => shift.ptx("sm_89"), "UNSUPPORTED", /sm_90/);
    assertThrows(() => k.tensorMap(k.input(k.f16), { ...options, columns: 24 }), "INVALID_ARGUMENT", /32, 64 or/);
  });
});

test("named barriers hand data from one warp to another, on any target", () => {
  const relay = k.kernel({ name: "relay", threads: 96, params: { y: k.output(k.u32) } }, ({ y }) => {
    const cells = k.shared(k.u32, 32);
    const handed = new k.NamedBarrier(64);
    k.when(k.thread.warp.eq(2), () => {
      cells.store(k.thread.lane, k.thread.x);
      handed.arrive();
    });
    k.when(k.thread.warp.eq(0), () => {
      handed.sync();
      y.store(k.thread.x, cells.load(k.thread.x));
    });
  });
  const device = openDevice("emulator", { target: "sm_75" });
  const y = device.empty({ shape: [32], dtype: "u32" });
  device.launch(relay, { grid: 1 }, { y });
  assert.deepEqual([...y.readSync()], k.range(96).slice(64));
});

test("clusters need sm_90 and a grid of whole clusters, and wgmma needs sm_90a", () => {
  const ranks = k.kernel({ name: "ranks", threads: 32, params: { y: k.output(k.u32) }, cluster: 2 }, ({ y }) => {
    k.cluster.sync();
    y.store(k.block.x, k.cluster.rank);
  });
  const device = openDevice("emulator", { target: "sm_100" });
  const y = device.empty({ shape: [4], dtype: "u32" });
  device.launch(ranks, { grid: 4 }, { y });
  assert.deepEqual([...y.readSync()], [0, 1, 0, 1]);
  assertThrows(() => device.launch(ranks, { grid: 3 }, { y }), "INVALID_ARGUMENT", /multiple of the cluster/);
  assertThrows(() => ranks.ptx("sm_89"), "UNSUPPORTED", /clusters need sm_90/);
  const waits = k.kernel({ name: "waits", threads: 128, params: {} }, () => k.warpgroup.wait());
  assertThrows(() => waits.ptx("sm_100"), "UNSUPPORTED", /needs sm_90a/);
});
