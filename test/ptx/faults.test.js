// What the emulator catches, and what it must let pass.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { add, openDevice } from "warpsmith";
import {
  asyncCopy,
  block,
  exit,
  f16,
  f32,
  fence,
  grid,
  i32,
  kernel,
  local,
  loopWhile,
  output,
  pred,
  shared,
  thread,
  u8,
  u32,
  variable,
  warp,
  when,
} from "warpsmith/kernel";
import { entry } from "../support/ptx.js";

const device = openDevice("emulator", { stepLimit: 1e6 });

function run(body, { blocks = 1, threads = 64, type = u32, written = true } = {}) {
  const x = device[written ? "zeros" : "empty"]({ shape: [256], dtype: type.name });
  device.launch(
    kernel({ name: "planted", threads, params: { x: output(type) } }, (p) => body(p.x)),
    { grid: blocks },
    { x },
  );
  return [...x.readSync()];
}

const faults = (kind, pattern, body, options) =>
  assert.throws(() => run(body, options), { code: "KERNEL_FAULT", kind, message: pattern });

test("a fault names the kernel, block, thread, PTX line and source line", () => {
  const overrun = (x) => x.store(block.x.mul(200).add(thread.x), 1);
  const file = fileURLToPath(import.meta.url);
  const line =
    readFileSync(file, "utf8")
      .split("\n")
      .findIndex((text) => text.includes("const overrun")) + 1;
  assert.throws(
    () => run(overrun, { blocks: 2 }),
    ({ message }) => {
      assert.match(
        message,
        /out-of-bounds in kernel planted, block \[1, 0, 0\], thread \[56, 0, 0\]: a 4-byte write at byte 1024 /,
      );
      assert.match(message, /at PTX line \d+: st\.global\.b32/);
      return message.includes(`emitted at ${file}:${line}`);
    },
  );
});

test("a fault in a built-in kernel names its TypeScript line", () => {
  const x = device.empty({ shape: [4] });
  assert.throws(() => add(x, x), { kind: "uninitialized", message: /emitted at .*src.engines.map.gpu\.ts:\d+/ });
});

test("out of bounds, in every space and on both sides", () => {
  faults("out-of-bounds", /at byte -4 of a global buffer/, (x) => x.store(thread.x.to(i32).sub(1), 1));
  faults("out-of-bounds", /shared array shared0/, () => {
    const first = shared(u32, 60);
    const second = shared(u32, 64);
    second.store(thread.x, 1);
    first.store(thread.x, 1);
  });
  faults("out-of-bounds", /local memory/, () => local(u32, 4).store(thread.x, 1));
  for (const body of [
    "cvta.shared.u64 %rd2, tile; st.shared.u32 [%rd2], 1;",
    "mov.u64 %rd2, tile; st.u32 [%rd2], 1;",
    "cvt.u32.u64 %r1, %rd1; st.global.u32 [%r1], 1;",
  ]) {
    assert.throws(
      () =>
        device
          .loadPtx(entry(body))
          .kernel("test")
          .launch({ grid: 1, block: 1 }, [device.alloc(4)]),
      { kind: "out-of-bounds" },
    );
  }
});

test("a wide access must be aligned", () => {
  faults("misaligned", /not aligned to 16/, (x) => x.store(0, x.load(2, { width: 4 }).sum()), { threads: 1 });
});

test("unwritten memory faults in a kernel, and reads as NaN on the host", () => {
  faults("uninitialized", /global buffer/, (x) => x.store(thread.x, x.load(thread.x)), { written: false });
  faults("uninitialized", /local memory/, (x) => x.store(thread.x, local(u32, 4).load(1)));
  // What one block wrote to shared memory is gone for the next.
  const stale = (x) => {
    const tile = shared(u32, 1);
    tile.store(0, 1, { mask: block.x.eq(0) });
    x.store(block.x, tile.load());
  };
  faults("uninitialized", /block \[1, 0, 0\]/, stale, { blocks: 2, threads: 1 });
  assert.deepEqual(run((x) => x.store(1, 5), { type: f16, written: false, threads: 1 }).slice(0, 3), [
    Number.NaN,
    5,
    Number.NaN,
  ]);
});

test("a shuffle from a lane that has left faults", () => {
  faults("uninitialized", /reads lane 20/, (x) => when(thread.x.lt(20), () => x.store(thread.x, warp.sum(thread.x))));
});

test("races are found whichever way the schedule runs", () => {
  const exchange = (distance, synchronise) => (x) => {
    const tile = shared(u32, 64);
    tile.store(thread.x, 0);
    block.sync();
    tile.store(thread.x, thread.x.add(1));
    synchronise();
    x.store(thread.x, tile.load(thread.x.xor(distance)));
  };
  faults(
    "race",
    /the other access, by thread \[0, 0, 0\]/,
    exchange(1, () => {}),
  );
  faults("race", /races with a read/, exchange(32, warp.sync));
  assert.equal(run(exchange(1, warp.sync))[0], 2);
  assert.equal(run(exchange(32, block.sync))[0], 33);
  // The last to read is also the one to write.
  faults("race", /races with a read/, (x) => x.store(0, x.load(0).add(1), { mask: thread.x.eq(63) }));
});

test("blocks race in global memory, unless they use atomics or fences", () => {
  faults("race", /a write by another block/, (x) => x.store(0, block.x), { blocks: 2, threads: 1 });
  faults("race", /a read by another block/, (x) => x.store(block.x, x.load(1)), { blocks: 2, threads: 1 });
  assert.equal(run((x) => x.atomic("add", 0, 1), { blocks: 3 })[0], 192);
  const lastBlockSums = (publish) => (x) => {
    x.store(block.x.add(2), block.x.add(10));
    publish();
    when(x.atomic("add", 0, 1).eq(grid.x.sub(1)), () => x.store(1, x.load(2).add(x.load(3))));
  };
  assert.equal(
    run(
      lastBlockSums(() => fence("grid")),
      { blocks: 2, threads: 1 },
    )[1],
    21,
  );
  faults(
    "race",
    /another block/,
    lastBlockSums(() => {}),
    { blocks: 2, threads: 1 },
  );
});

test("neighbouring bytes, and stores of one value, are no race", () => {
  const bytes = (x) => {
    x.store(thread.x, thread.x.to(u8));
    x.store(thread.x, x.load(thread.x).add(1));
  };
  assert.deepEqual(run(bytes, { type: u8 }).slice(0, 3), [1, 2, 3]);
  assert.equal(run((x) => x.store(0, 7), { blocks: 2 })[0], 7);
});

test("an asynchronous copy counts only after its own wait", () => {
  const twoGroups = (readAt) => (x) => {
    const tile = shared(f32, 8);
    for (const at of [0, 4]) {
      asyncCopy.start(tile.at(at), x.at(at), { width: 4 });
      asyncCopy.commit();
    }
    asyncCopy.wait(1);
    x.store(100, tile.load(readAt).add(1));
  };
  assert.equal(run(twoGroups(0), { type: f32, threads: 1 })[100], 1);
  faults("race", /cp.async that has not been waited for/, twoGroups(4), { type: f32, threads: 1 });
});

test("deadlocks: a barrier that part of a warp skips, and a loop that never ends", () => {
  faults("deadlock", /other threads of its warp[\s\S]*bar.sync/, () => {
    when(thread.x.lt(16), block.sync);
    block.sync();
  });
  faults("deadlock", /more than 1000000 instructions/, () =>
    loopWhile(
      () => pred.of(1),
      () => {},
    ),
  );
  const text = entry("mov.u32 %r1, %tid.x; shr.u32 %r1, %r1, 5; bar.sync %r1, 64;");
  assert.throws(() => device.loadPtx(text).kernel("test").launch({ grid: 1, block: 64 }, [0]), {
    kind: "deadlock",
    message: /arrivals that never come/,
  });
});

test("threads that have exited hold no barrier up, and a spin lock makes progress", () => {
  const leave = (x) => {
    exit(thread.x.ge(40));
    block.sync();
    x.store(thread.x, 1);
  };
  assert.equal(run(leave).indexOf(0), 40);
  const waitForLast = (x) => {
    when(thread.x.eq(1), () => x.atomic("exchange", 0, 1));
    const seen = variable(u32.of(0));
    loopWhile(
      () => seen.get().eq(0),
      () => seen.set(x.atomic("add", 0, 0)),
    );
    x.store(thread.x.add(1), 9);
  };
  assert.deepEqual(run(waitForLast, { threads: 2 }).slice(0, 3), [1, 9, 9]);
});

test("named barriers and mbarriers order what came before them, and nothing else", () => {
  const launch = (arrive, wait) => {
    const body = `.shared .align 8 .b64 ready; mov.u32 %r1, %tid.x; setp.eq.u32 %p1, %r1, 0; setp.lt.u32 %p2, %r1, 32;
      @%p1 mbarrier.init.shared.b64 [ready], 32; bar.sync 0; @!%p2 bra consume;
      @%p1 st.shared.u32 [tile], 7; ${arrive} ret;
      consume: ${wait} ld.shared.u32 %r2, [tile]; st.global.u32 [%rd1], %r2;`;
    const hopper = openDevice("emulator", { target: "sm_90a" });
    const out = hopper.zeros({ shape: [1], dtype: "u32" });
    hopper.loadPtx(entry(body, "sm_90")).kernel("test").launch({ grid: 1, block: 64 }, [out]);
    return out.readSync()[0];
  };
  assert.equal(launch("bar.arrive 1, 64;", "bar.sync 1, 64;"), 7);
  assert.equal(
    launch(
      "mbarrier.arrive.shared.b64 _, [ready];",
      "mbarrier.try_wait.parity.shared.b64 %p3, [ready], 0; @!%p3 bra consume;",
    ),
    7,
  );
  assert.throws(() => launch("bar.sync 1, 32;", "bar.sync 2, 32;"), { kind: "race" });
});

test("the corpus's arithmetic is exact without Wasm's fused multiply-add too", () => {
  const { NODE_TEST_CONTEXT: _, ...inherited } = process.env;
  const env = { ...inherited, WARPSMITH_WASM_FMA: "0", WARPSMITH_TEST_DEVICES: "" };
  const args = [
    "--test-reporter=tap",
    "--test-name-pattern=rounded_arithmetic|axpy_tail",
    fileURLToPath(new URL("corpus.test.js", import.meta.url)),
  ];
  assert.match(execFileSync(process.execPath, args, { env, encoding: "utf8" }), /# pass 4\n/);
});
