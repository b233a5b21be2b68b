import { integer } from "../../../compiler/ptx/model.js";
import { RANK_SHIFT } from "../cluster.js";
import type { Decoded } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { HEADER, MAILBOX, STATE } from "../frame.js";
import { Fault, PLAIN, type Space, SYNCHRONISING } from "../memory.js";
import type { Context } from "../sites.js";
import { sendLocation } from "./memory.js";

/** Mailbox words: the barrier's address takes 0 and 1, and then the result does. */
const GIVEN = 2;
const SCRATCH = 4;
const BYTES = 8;

/** Checks the use of a barrier as a read of its memory, and gives its key. */
function touchMbarrier({ memory, views }: Context, space: Space, address: number, thread: number): number {
  memory.load(space, address, BYTES, address + SCRATCH, thread, SYNCHRONISING);
  return views.i32[address];
}

function setUp(op: Decoded, emit: Emitter, action: string): void {
  const [address, count = integer(0)] = op.operands(action === "init" ? 2 : 1);
  const space = sendLocation(op, emit, address);
  emit.send(GIVEN, count, "u32");
  emit.perform(({ memory, mbarriers, views: { i32 } }, box, thread) => {
    memory.store(space, box, BYTES, box + SCRATCH, thread, PLAIN);
    if (action === "init") mbarriers.init(i32[box], i32[box + GIVEN], thread);
    else mbarriers.invalidate(i32[box]);
  });
}

function expect(op: Decoded, emit: Emitter): void {
  const [address, bytes] = op.operands(2);
  const space = sendLocation(op, emit, address);
  emit.send(GIVEN, bytes, "u32");
  emit.perform((context, box, thread) => {
    const { mbarriers, views, memory } = context;
    mbarriers.expectBytes(touchMbarrier(context, space, box, thread), views.i32[box + GIVEN], thread, memory.site);
  });
}

function arrive(op: Decoded, emit: Emitter, action: string): void {
  const expects = op.take("expect_tx");
  op.take("noComplete");
  const [state, address, given = integer(1)] = op.operands(expects ? 3 : 2, 3);
  const space = sendLocation(op, emit, address);
  emit.send(GIVEN, given, "u32");
  emit.perform((context, box, thread) => {
    const { mbarriers, views, memory } = context;
    const key = touchMbarrier(context, space, box, thread);
    const value = views.i32[box + GIVEN];
    if (expects) mbarriers.expectBytes(key, value, thread, memory.site);
    views.i32[box] = mbarriers.arrive(key, expects ? 1 : value, thread, action === "arrive_drop");
  });
  emit.receive(0, state, "b64");
}

function wait(op: Decoded, emit: Emitter, action: string): void {
  const [done, address, phase] = op.operands(3, action === "try_wait" ? 4 : 3);
  const space = sendLocation(op, emit, address);
  const site = emit.unit.sites.length;
  // The state that an arrival returns is its phase, so a wait on a state is a wait on that phase's parity.
  emit.send(GIVEN, phase, op.take("parity") ? "u32" : "b64");
  emit.perform((context, box, thread) => {
    const { i32 } = context.views;
    const frame = box - MAILBOX;
    const key = touchMbarrier(context, space, box, thread);
    if (context.threads.blocks > 1 && key >>> RANK_SHIFT !== i32[frame + HEADER.rank])
      throw new Fault("out-of-bounds", thread, "a thread can wait only on an mbarrier of its own block");
    i32[box] = Number(context.mbarriers.test(key, i32[box + GIVEN], thread));
    if (i32[box]) return;
    i32[frame + HEADER.state] = STATE.polling;
    i32[frame + HEADER.stoppedAt] = site;
  });
  emit.receive(0, done, "pred");
}

const ACTIONS = {
  init: setUp,
  inval: setUp,
  expect_tx: expect,
  arrive,
  arrive_drop: arrive,
  test_wait: wait,
  try_wait: wait,
};

export const mbarrier: Handler = (op, emit) => {
  op.type(["b64"]);
  op.ignore(/^(release|acquire|relaxed|cta|cluster)$/);
  const action = op.need(Object.keys(ACTIONS) as (keyof typeof ACTIONS)[]);
  ACTIONS[action](op, emit, action);
};
