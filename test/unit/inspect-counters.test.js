// The inspector's counters and warnings, on kernels whose answers can be worked out by hand.
import assert from "node:assert/strict";
import { test } from "node:test";
import {
  asyncCopy,
  block,
  exit,
  f16,
  f32,
  input,
  kernel,
  loadMatrices,
  local,
  loop,
  output,
  shared,
  thread,
  u32,
  Vec,
  variable,
  when,
} from "warpsmith/kernel";
import { callSubject, parseProblem } from "#internal/cli";
import { GPUS, TARGETS } from "#internal/compiler";
import { inspect, occupancyOf, readMachineCode, rooflineOf, sample, sumOf, totalsOf } from "#internal/inspect";

// None of this needs the assembler.
process.env.WARPSMITH_CUDA_TOOLS = import.meta.dirname;

/** Inspects a kernel on two buffers of 4 MiB. */
async function reportOn(body, { threads = 32, grid = 1, sampling = "all" } = {}) {
  const subject = kernel({ name: "subject", threads, params: { x: input(f32), y: output(f32), n: u32 } }, body);
  const run = (device) => {
    const x = device.alloc(2 ** 22);
    const y = device.alloc(2 ** 22);
    device.launch(subject, { grid }, { x, y, n: 3 });
    return new Map(Object.entries({ x, y }));
  };
  return (await inspect({ title: "", run }, { target: TARGETS.sm_80, sampling })).kernels[0];
}

const totalOf = ({ counters }, kind, field) => sumOf(counters.lines, (line) => (line.kind === kind ? line[field] : 0));
const loadsOf = (report) => ["requests", "usedBytes", "movedBytes"].map((it) => totalOf(report, "global load", it));
const rulesOf = ({ warnings }) => warnings.map(({ rule }) => rule);

test("a request moves the sectors that its lanes touch", async () => {
  for (const [name, load, expected] of [
    ["side by side", (x) => x.load(thread.x), [1, 128, 128]],
    ["one element off", (x) => x.load(thread.x.add(1)), [1, 128, 160]],
    ["every other", (x) => x.load(thread.x.mul(2)), [1, 128, 256]],
    ["far apart", (x) => x.load(thread.x.mul(100)), [1, 128, 1024]],
    ["shuffled", (x) => x.load(thread.x.mul(13).rem(32)), [1, 128, 128]],
    ["all the same", (x) => x.load(0), [1, 4, 32]],
    ["16 bytes each", (x) => x.load(thread.x.mul(4), { width: 4 }).sum(), [1, 512, 512]],
    ["masked", (x) => x.load(thread.x, { mask: thread.x.lt(9) }), [1, 36, 64]],
  ])
    assert.deepEqual(loadsOf(await reportOn(({ x, y }) => y.store(thread.x, load(x)))), expected, name);
});

test("a cp.async counts what it reads, and not its fill of zeros", async () => {
  const report = await reportOn(({ x }) => {
    const at = thread.x.mul(4);
    asyncCopy.start(shared(f32, 128).at(at), x.at(at), { width: 4, mask: thread.x.lt(5) });
    asyncCopy.commit();
    asyncCopy.wait(0);
  });
  assert.deepEqual([...loadsOf(report), totalOf(report, "shared store", "requests")], [1, 80, 96, 1]);
});

test("bank conflicts are the passes beyond those that the width needs", async () => {
  for (const [stride, width, conflicts] of [
    [1, 1, 0],
    [0, 1, 0],
    [2, 1, 1],
    [32, 1, 31],
    [33, 1, 0],
    [2, 2, 0],
    [4, 2, 2],
    [4, 4, 0],
    [8, 4, 4],
    [32, 4, 28],
    [36, 4, 0],
  ]) {
    const zeros = () => Vec.of(new Array(width).fill(f32.of(0)));
    const report = await reportOn(() => shared(f32, 2048).store(thread.x.mul(stride), zeros()));
    assert.equal(totalOf(report, "shared store", "bankConflicts"), conflicts, `stride ${stride}, width ${width}`);
    assert.equal(rulesOf(report).includes("bank-conflicts"), conflicts > 0);
  }
  for (const [pitch, conflicts] of [
    [64, 28],
    [72, 0],
  ]) {
    const report = await reportOn(({ y }) => {
      const tile = shared(f16, 32 * pitch);
      loop({ from: thread.x, to: 32 * pitch, step: 32 }, (i) => tile.store(i, 0));
      block.sync();
      y.store(thread.x, loadMatrices(tile.at(thread.x.mul(pitch)))[3].bitcast(f32));
    });
    // Two lanes that store the halves of one word share it.
    const found = ["shared store", "shared load"].map((kind) => totalOf(report, kind, "bankConflicts"));
    assert.deepEqual(found, [0, conflicts]);
  }
});

test("lanes that part run one way after the other, and meet again", async () => {
  const branching = (condition) => (p) => {
    when(
      condition(),
      () => p.y.store(thread.x, p.x.load(thread.x)),
      () => p.y.store(thread.x, 1),
    );
    p.y.store(thread.x.add(64), 2);
  };
  const counts = (report) => [totalOf(report, "branch", "divergent"), totalOf(report, "global store", "requests")];
  const byLane = await reportOn(
    branching(() => thread.x.and(1).eq(0)),
    { threads: 64 },
  );
  const byWarp = await reportOn(
    branching(() => thread.x.lt(32)),
    { threads: 64 },
  );
  assert.deepEqual(
    [counts(byLane), loadsOf(byLane), counts(byWarp)],
    [
      [2, 6],
      [2, 128, 256],
      [0, 4],
    ],
  );
  assert.equal(byWarp.counters.activeLanes, 1);

  // Lane i turns i times, so turn t has 31 − t lanes, and each but the last turn leaves one behind.
  const ragged = await reportOn(({ x, y }) => {
    loop(thread.x, (turn) => y.store(thread.x, x.load(turn.mul(32).add(thread.x))));
    y.store(thread.x.add(32), 2);
  });
  assert.deepEqual(
    [counts(ragged), loadsOf(ragged).slice(0, 2)],
    [
      [31, 32],
      [31, 4 * 496],
    ],
  );
  assert.ok(rulesOf(ragged).includes("divergence"));
});

test("a line is the one that made the access, and reuse is told apart by where it could be caught", async () => {
  const report = await reportOn(
    ({ x, y }) => {
      const twice = x.load(thread.x).add(x.load(thread.x.xor(1)));
      y.store(block.x.mul(32).add(thread.x), twice);
    },
    { grid: 5 },
  );
  const [{ source, code, requests }] = report.counters.lines;
  assert.match(source, /inspect-counters\.test\.js:\d+$/);
  assert.deepEqual([code, requests], ["const twice = x.load(thread.x).add(x.load(thread.x.xor(1)));", 10]);
  const [x, y] = report.counters.operands;
  assert.deepEqual(x.read, { usedBytes: 1280, movedBytes: 1280, pastL1Bytes: 640, distinctBytes: 128 });
  assert.deepEqual([y.name, y.written.distinctBytes, report.counters.flops], ["y", 640, { f32: 160 }]);
  assert.deepEqual(totalsOf(report.counters), { fewestBytes: 768, movedBytes: 1920, pastL1Bytes: 1280, sectorUse: 1 });
});

test("a sample is scaled to the grid, even where the work grows along it", async () => {
  const triangle = ({ x, y }) => loop(block.x, (i) => y.store(block.x.mul(32).add(thread.x), x.load(i)));
  const report = await reportOn(triangle, { grid: 100, sampling: 4 });
  assert.deepEqual([report.counters.blocksRun, totalOf(report, "global load", "requests")], [4, 4950]);
  for (const count of [1, 2, 3, 8, 9, 132]) {
    const all = [...sample(count, "auto", () => 0)].sort((a, b) => a - b);
    assert.deepEqual(all, [...all.keys()]);
    assert.equal(all.length, count);
  }
});

test("a product's arithmetic and its TMA traffic follow from its shape", async () => {
  for (const target of [TARGETS.sm_80, TARGETS.sm_90a]) {
    const subject = callSubject(parseProblem(["linear", "256x128", "256x128"]));
    const [{ counters }] = (await inspect(subject, { target, sampling: "all" })).kernels;
    const { pipe, flops, intensity, bound } = rooflineOf(counters, GPUS[target.name]);
    assert.deepEqual([pipe, flops, intensity, bound], ["tensor f16", 2 * 256 * 256 * 128, 64, "memory"]);
    const bytes = counters.operands.map(({ name, read, written }) => [name, read.distinctBytes, written.movedBytes]);
    assert.deepEqual(bytes, [
      ["x", 65536, 0],
      ["weight", 65536, 0],
      ["result", 0, 131072],
    ]);
    if (target.arch === 90) assert.equal(totalOf({ counters }, "TMA store", "usedBytes"), 131072);
  }
});

test("a long Hopper block that skips its arithmetic is counted like one that does not", async () => {
  const countersOf = async (sampling) => {
    const subject = callSubject(parseProblem(["linear", "64x9216", "64x9216"]));
    const target = { ...TARGETS.sm_90a, multiprocessors: 1 };
    return (await inspect(subject, { target, sampling })).kernels.map(({ counters }) => counters);
  };
  const quick = await countersOf("auto");
  const full = await countersOf("all");
  assert.ok(quick[0].lines.some(({ kind, requests }) => kind === "TMA load" && requests > 2 * 128));
  assert.deepEqual(quick, full);
});

test("a barrier is warned of only if its condition can differ among a block's threads", async () => {
  const reset = (cell, value) => {
    cell.set(value);
    return cell.get();
  };
  for (const [name, body, warns] of [
    ["under a thread's condition", () => when(thread.x.lt(16), block.sync), true],
    ["after an early exit", ({ n }) => [exit(thread.x.ge(n)), block.sync()], true],
    ["in a ragged loop", ({ n }) => loop({ from: thread.x, to: n }, () => block.sync()), true],
    ["under a loaded condition", ({ x }) => when(x.load(thread.x).gt(0), block.sync), true],
    ["once a variable is the same again", ({ n }) => when(reset(variable(thread.x), n).gt(0), block.sync), false],
    ["under a block's condition", ({ x }) => when(x.load(block.x).gt(0), block.sync), false],
    ["in a loop that all share", ({ n }) => loop(n, () => block.sync()), false],
    ["after a branch has closed", ({ y }) => [when(thread.x.eq(0), () => y.store(0, 1)), block.sync()], false],
  ])
    assert.equal(rulesOf(await reportOn(body, { sampling: 0 })).includes("barrier"), warns, name);
});

test("local memory, division, narrow accesses and faults are warned of", async () => {
  const slow = ({ x, y, n }) => {
    const table = local(f32, 8);
    loop(8, (i) => table.store(i, x.load(thread.x.add(i).div(n))));
    y.store(thread.x, table.load(n));
  };
  for (const sampling of [0, "all"]) {
    const report = await reportOn(slow, { sampling });
    for (const rule of ["local-memory", "division", "narrow-access", "few-blocks"])
      assert.ok(rulesOf(report).includes(rule), rule);
    assert.deepEqual([report.resources.source, report.resources.stackBytes], ["estimate", 32]);
  }
  const clean = ({ x, y }) => {
    const at = block.x.mul(32).add(thread.x).mul(4);
    y.store(at, x.load(at, { width: 4 }));
  };
  assert.deepEqual((await reportOn(clean, { grid: 108 })).warnings, []);
  const stray = await reportOn(({ y }) => y.store(2 ** 20, 1));
  assert.match(stray.warnings[0].message, /^out-of-bounds/);
  assert.equal(stray.counters, undefined);
});

test("occupancy is limited by whatever runs out first", () => {
  for (const [target, threads, registers, sharedBytes, blocks, limitedBy] of [
    ["sm_80", 256, 32, 0, 8, "warps"],
    ["sm_80", 256, 33, 0, 6, "registers"],
    ["sm_80", 32, 16, 0, 32, "blocks"],
    ["sm_80", 128, 32, 40 * 1024, 4, "shared memory"],
    ["sm_80", 128, 32, 40 * 1024 + 1, 3, "shared memory"],
    ["sm_86", 1024, 32, 0, 1, "warps"],
    ["sm_75", 128, 32, 32 * 1024, 2, "shared memory"],
    ["sm_90a", 1024, 65, 0, 0, "registers"],
  ]) {
    const found = occupancyOf(TARGETS[target], threads, registers, sharedBytes);
    assert.deepEqual([found.blocks, found.limitedBy], [blocks, limitedBy]);
  }
});

test("the machine code's main loop is the one that multiplies", () => {
  const lines = [".L_x_0:", "LDG.E.128 R4, [R2]", "IADD3 R2", "STS [R1], R4", "@P0 BRA `(.L_x_0)", ".L_x_1:"];
  lines.push("HMMA.16816.F32 R8", "@!P1 BRA `(.L_x_1)", "EXIT", ".L_x_2:", "BRA `(.L_x_2)", "NOP");
  const sass = lines.map((line) => (line.startsWith(".") ? line : `        /*00a0*/   ${line} ;`)).join("\n");
  const { instructions, mix, mainLoop } = readMachineCode(sass);
  assert.deepEqual([instructions, mix["LDG.128"], mainLoop], [8, 1, { instructions: 2, mix: { HMMA: 1, BRA: 1 } }]);
});
