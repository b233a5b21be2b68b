// Choosing, listing, capping and keeping algorithms. Most of it only plans, so the problems can be of full size.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { conv, convAlgorithms, openDevice, planConv } from "warpsmith";
import { prefer } from "../support/choices.js";
import { referenceConv, squareAxes } from "../support/convolution.js";
import { onEachDevice } from "../support/devices.js";
import { assertClose, assertThrows, placed, sampler } from "../support/tensors.js";

const layout = "channels-last";

/** The arguments of a convolution that keeps its input's size at stride one. */
function layer(device, { images = 1, inputs, outputs = inputs, groups = 1, taps, sides, stride, dtype }) {
  return [
    device.empty({ shape: [images, inputs, ...sides], dtype, layout }),
    device.empty({ shape: [outputs, inputs / groups, ...sides.map(() => taps)], dtype, layout }),
    { padding: taps >> 1, groups, stride },
  ];
}

const LAYERS = {
  stem: { inputs: 3, outputs: 64, taps: 7, stride: 2, sides: [224, 224] },
  pointwise: { inputs: 256, outputs: 64, taps: 1, sides: [56, 56] },
  square: { inputs: 128, taps: 3, sides: [28, 28] },
  strided: { inputs: 256, taps: 3, stride: 2, sides: [28, 28] },
  depthwise: { inputs: 96, groups: 96, taps: 3, sides: [56, 56] },
  wide: { inputs: 32, taps: 15, sides: [96, 96] },
  long: { inputs: 8, taps: 2049, sides: [65536] },
};
const GEMM = ["direct", "implicit-gemm"];
const SENSIBLE = { stem: GEMM, pointwise: GEMM, strided: GEMM, depthwise: ["direct"], wide: GEMM, long: GEMM };

describe("the automatic choice", () => {
  const gpu = (target) => ["emulator", { target, execute: false }];
  const MACHINES = [
    [["cpu", { threads: 1 }], { dtype: "f32" }, { ...SENSIBLE, square: ["winograd"] }],
    [["cpu", { threads: 8 }], { dtype: "f32" }, { ...SENSIBLE, square: ["winograd"] }],
    [gpu("sm_80"), { dtype: "f32", images: 32 }, { ...SENSIBLE, square: ["winograd"] }],
    ...["sm_75", "sm_80", "sm_90a"].map((target) => [
      gpu(target),
      { dtype: "f16", images: 32 },
      { ...SENSIBLE, square: GEMM },
    ]),
  ];
  for (const [machine, batch, expected] of MACHINES) {
    test(`is sensible for ${batch.dtype} on ${JSON.stringify(machine)}`, () => {
      const device = openDevice(...machine);
      for (const [name, sensible] of Object.entries(expected)) {
        const [{ algorithm }] = device.scope(() => convAlgorithms(...layer(device, { ...LAYERS[name], ...batch })));
        assert.ok(sensible.includes(algorithm), `${name} got ${algorithm}`);
      }
      device.dispose();
    });
  }
});

describe("workspace", () => {
  const device = openDevice("emulator", { execute: false });
  const [x, weight, options] = layer(device, { ...LAYERS.square, images: 128 });
  const listed = convAlgorithms(x, weight, options);
  const bytesOf = (name) => listed.find(({ algorithm }) => algorithm === name).workspaceBytes;
  const launchesOf = (more) => device.record(() => conv(x, weight, { ...options, ...more }));
  const chosen = async (more) => [...new Set((await launchesOf(more)).map(({ algorithm }) => algorithm))].join();
  const needs = (bytes) => ({ code: "WORKSPACE_REQUIRED", bytes });

  test("the list has each name once, begins with what conv takes, and ends with FFT", async () => {
    assert.equal(new Set(listed.map(({ algorithm }) => algorithm)).size, listed.length);
    assert.equal(listed[0].algorithm, await chosen({}));
    assert.equal(listed.at(-1).algorithm, "fft");
    assert.equal(bytesOf("implicit-gemm"), 0);
    assert.ok(bytesOf("im2col") >= 4 * 28 ** 2 * 128 * 3 ** 2, "it holds the patches of an image");
  });

  test("a cap leaves the cheapest that fits, and refuses a forced one that does not", async () => {
    const bytes = bytesOf("winograd");
    assert.equal(await chosen({ maxWorkspaceBytes: bytes }), "winograd");
    const fitting = convAlgorithms(x, weight, { ...options, maxWorkspaceBytes: bytes - 1 });
    assert.deepEqual(
      fitting,
      listed.filter(({ workspaceBytes }) => workspaceBytes < bytes),
    );
    assert.equal(await chosen({ maxWorkspaceBytes: bytes - 1 }), fitting[0].algorithm);
    await assert.rejects(chosen({ algorithm: "fft", maxWorkspaceBytes: 0 }), {
      ...needs(bytesOf("fft")),
      message: /"fft" needs \d+ bytes of workspace, and maxWorkspaceBytes is 0/,
    });
    for (const maxWorkspaceBytes of [-1, 0.5, "1"])
      await assert.rejects(chosen({ maxWorkspaceBytes }), { code: "INVALID_ARGUMENT" });
  });

  test("a buffer that is too small is refused with the size that would do", async () => {
    const bytes = bytesOf("winograd");
    assert.equal(await chosen({ workspace: device.alloc(bytes) }), "winograd");
    await assert.rejects(chosen({ workspace: device.alloc(bytes - 1) }), needs(bytes));
    await assert.rejects(chosen({ algorithm: "winograd", workspace: device.alloc(bytes - 1) }), needs(bytes));
  });

  test("Winograd's entry has room for its tile by name and for its automatic one, and a cap picks the tile", () => {
    const [input, filters, rest] = layer(device, { inputs: 64, taps: 3, sides: [28, 28], images: 8, dtype: "f64" });
    const plans = ["auto", "winograd"].map((algorithm) => {
      prefer(device, { algorithm: "conv/winograd-f2", "winograd tile": algorithm === "auto" ? 4 : 2 });
      return planConv(input, filters, { ...rest, algorithm });
    });
    // A record can name the small tile, but not the large one under "auto".
    assert.equal(plans[0].workspaceBytes, plans[1].workspaceBytes);
    const maxWorkspaceBytes = plans[0].workspaceBytes - 1;
    assert.ok(planConv(input, filters, { ...rest, algorithm: "winograd", maxWorkspaceBytes }).workspaceBytes > 0);
    prefer(device, {});
    const entry = convAlgorithms(input, filters, rest).find(({ algorithm }) => algorithm === "winograd");
    assert.equal(entry.workspaceBytes, plans[0].workspaceBytes);
  });

  for (const algorithm of ["im2col", "fft"]) {
    test(`${algorithm} takes 2^32 elements in parts that share a workspace`, async () => {
      const [many, filters, rest] = layer(device, {
        images: 2 ** 17,
        inputs: 32,
        taps: 3,
        sides: [32, 32],
        dtype: "f16",
      });
      const plan = planConv(many, filters, { ...rest, algorithm });
      assert.ok(plan.workspaceBytes < 1.01 * 2 ** 28);
      const launches = await device.record(() => plan.run({ out: device.empty(plan.output) }));
      assert.ok(launches.every(({ grid }) => grid[1] === 1 && grid[2] === 1));
    });
  }

  test("what an algorithm cannot do is refused with the reason", () => {
    const refused = (algorithm, sizes, reason) => {
      const [input, filters, rest] = layer(device, sizes);
      assertThrows(() => conv(input, filters, { ...rest, algorithm }), "UNSUPPORTED", reason);
      assert.ok(convAlgorithms(input, filters, rest).every((entry) => entry.algorithm !== algorithm));
    };
    refused("fft", { inputs: 2048, taps: 7, sides: [8, 8] }, /"fft" cannot.*filters' spectra would take/);
    refused("im2col", { inputs: 64, taps: 7, sides: [1024, 1024] }, /"im2col" cannot.*patches of one image/);
    assertThrows(
      () => convAlgorithms(x, weight, { algorithm: "fft" }),
      "INVALID_ARGUMENT",
      /^convAlgorithms: .*"algorithm"/,
    );
  });
});

onEachDevice("planConv", (device) => {
  const sample = sampler(device, 11);
  const [first, second, weight, residual] = [
    [1, 4, 6, 6],
    [1, 4, 6, 6],
    [4, 4, 3, 3],
    [1, 4, 6, 6],
  ].map((shape) => sample(shape, "f32", layout));
  const expected = (x) => referenceConv(x.dense, weight.dense, squareAxes(6, 3));

  test("runs on other tensors without allocating", (t) => {
    const plan = planConv(first.tensor, weight.tensor, { padding: 1, algorithm: "fft" });
    assert.deepEqual([plan.algorithm, plan.output], ["fft", { shape: [1, 4, 6, 6], dtype: "f32", layout }]);
    const out = device.empty(plan.output);
    assertClose(plan.run({ out }), expected(first));
    const allocate = t.mock.method(device.backend, "allocate");
    assert.equal(plan.run({ x: second.tensor, out }), out);
    assert.equal(allocate.mock.callCount(), 0);
    assertClose(out, expected(second));
    plan.dispose();
    plan[Symbol.dispose]();
    assertThrows(() => plan.run({ out }), "DISPOSED", /plan has been disposed/);
  });

  test("keeps the out and the residual that it was made with", () => {
    const out = placed(device, [1, 4, 6, 6], "f32", "offset");
    const plan = planConv(first.tensor, weight.tensor, {
      padding: 1,
      algorithm: "im2col",
      residual: second.tensor,
      out,
    });
    for (const [tensors, addend] of [
      [{ residual: residual.tensor }, residual],
      [undefined, second],
    ])
      assertClose(
        plan.run(tensors),
        expected(first).map((sum, at) => sum + addend.dense.at(at)),
      );
    plan.dispose();
  });

  test("refuses tensors that it was not made for", () => {
    const plan = planConv(first.tensor, weight.tensor, { padding: 1 });
    const out = device.empty(plan.output);
    const gone = device.empty(plan.output);
    gone.dispose();
    assertThrows(() => plan.run(), "INVALID_ARGUMENT", /out must be a tensor/);
    assertThrows(() => plan.run({ out: device.empty({ shape: out.shape }) }), "INVALID_SHAPE", /out is .* plan is for/);
    assertThrows(() => plan.run({ out, residual: out }), "INVALID_ARGUMENT", /unknown key "residual"/);
    assertThrows(() => plan.run({ x: out, out }), "INVALID_ARGUMENT", /out overlaps x/);
    assertThrows(() => plan.run({ x: gone, out }), "DISPOSED", /x .* disposed/);
    const workspace = device.alloc(16);
    assertThrows(
      () => planConv(first.tensor, weight.tensor, { workspace }),
      "INVALID_ARGUMENT",
      /unknown key "workspace"/,
    );
    plan.dispose();
  });
});
