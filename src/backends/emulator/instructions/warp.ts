// Instructions through which the lanes of a warp exchange values. Word 0 of each mailbox names the lanes.
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { lastOf } from "../../../core/collections.js";
import { type Decoded, isSigned } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { MAILBOX } from "../frame.js";
import { Fault } from "../memory.js";
import type { Context, WarpAction } from "../sites.js";

/** What a lane reads from one that takes no part: the ISA leaves it undefined, and this is a NaN. */
const UNDEFINED = -1;
const VALUE = 2;
const RESULT = 6;
const SECOND_RESULT = 7;

/** Calls `visit` with the mailbox and the number of each of some lanes. */
function forEachLane(context: Context, box: number, lanes: number, visit: (own: number, lane: number) => void): void {
  for (let lane = 0; lane < WARP_SIZE; lane++) if ((lanes >>> lane) & 1) visit(box + lane * context.stride, lane);
}

function broadcast({ threads }: Context, warp: number, lanes: number, value: number): void {
  threads.setAll(warp, lanes, MAILBOX + RESULT, value);
}

/** The lanes, among those given, for which `holds` is true. */
function ballot(context: Context, box: number, lanes: number, holds: (own: number) => boolean): number {
  let set = 0;
  forEachLane(context, box, lanes, (own, lane) => {
    if (holds(own)) set |= 1 << lane;
  });
  return set;
}

/** Makes the lanes in the member mask, which is the last operand, meet. Each brings `count` sources of one type. */
function exchange(op: Decoded, emit: Emitter, count: number, type: string, run: WarpAction): void {
  op.need(["sync"]);
  const operands = op.operands(count + 2);
  emit.send(0, lastOf(operands), "b32");
  emit.sendAll(VALUE, operands.slice(1, -1), type);
  emit.meet({ kind: "masked", run });
}

/** Picks up a result, and the predicate that may follow it after a `|`. */
function results(op: Decoded, type: string): (after: Emitter) => void {
  const [result] = op.instruction.operands;
  const [value, flag] = result.kind === "pair" ? result.items : [result];
  return (after) => {
    after.receive(RESULT, value, type);
    if (flag) after.receive(SECOND_RESULT, flag, "pred");
  };
}

/** The lane that each mode of `shfl` reads from. `segment` has the bits that number the groups of lanes. */
const SHUFFLES: Readonly<Record<string, (lane: number, by: number, segment: number) => number>> = {
  up: (lane, by) => lane - by,
  down: (lane, by) => lane + by,
  bfly: (lane, by) => lane ^ by,
  idx: (lane, by, segment) => (lane & segment) | (by & ~segment),
};

const shuffle: Handler = (op, emit) => {
  const type = op.type(["b32"]);
  const mode = op.need(["up", "down", "bfly", "idx"]);
  const sourceOf = SHUFFLES[mode];
  exchange(op, emit, 3, type, ({ views: { i32 }, stride, ownKernel }, box, warp, lanes) => {
    for (let lane = 0, own = box; lane < WARP_SIZE; lane++, own += stride) {
      if (((lanes >>> lane) & 1) === 0) continue;
      const by = i32[own + VALUE + 1] & 31;
      const segment = (i32[own + VALUE + 2] >> 8) & 31;
      const limit = (lane & segment) | (i32[own + VALUE + 2] & 31 & ~segment);
      const wanted = sourceOf(lane, by, segment);
      const inRange = mode === "up" ? wanted >= limit : wanted <= limit;
      const source = inRange ? wanted : lane;
      const takesPart = (lanes >>> source) & 1;
      // Other compilers make such shuffles, and ignore the result.
      if (ownKernel && !takesPart)
        throw new Fault("uninitialized", warp * WARP_SIZE + lane, `a shuffle reads lane ${source}, which has exited`);
      i32[own + RESULT] = takesPart ? i32[box + source * stride + VALUE] : UNDEFINED;
      i32[own + SECOND_RESULT] = inRange ? 1 : 0;
    }
  });
  return results(op, type);
};

const vote: Handler = (op, emit) => {
  const mode = op.need(["all", "any", "uni", "ballot"]);
  exchange(op, emit, 1, "pred", (context, box, warp, lanes) => {
    const ayes = ballot(context, box, lanes, (own) => context.views.i32[own + VALUE] !== 0);
    const outcome = { all: ayes === lanes, any: ayes !== 0, uni: ayes === lanes || ayes === 0, ballot: ayes }[mode];
    broadcast(context, warp, lanes, Number(outcome));
  });
  return results(op, op.type([mode === "ballot" ? "b32" : "pred"]));
};

const REDUCTIONS = {
  add: (a: number, b: number) => a + b,
  min: Math.min,
  max: Math.max,
  and: (a: number, b: number) => a & b,
  or: (a: number, b: number) => a | b,
  xor: (a: number, b: number) => a ^ b,
};

const reduce: Handler = (op, emit) => {
  const type = op.type(["u32", "s32", "b32"]);
  const combine = op.lookUp(REDUCTIONS);
  exchange(op, emit, 1, type, (context, box, warp, lanes) => {
    const values: number[] = [];
    const { i32 } = context.views;
    forEachLane(context, box, lanes, (own) => values.push(isSigned(type) ? i32[own + VALUE] : i32[own + VALUE] >>> 0));
    const total = values.reduce((a, b) => combine(a, b));
    broadcast(context, warp, lanes, total);
  });
  return results(op, type);
};

const match: Handler = (op, emit) => {
  const type = op.type(["b32", "b64"]);
  const needsAll = op.need(["any", "all"]) === "all";
  exchange(op, emit, 1, type, (context, box, _warp, lanes) => {
    const { i32, i64 } = context.views;
    const read = (own: number): number | bigint => (type === "b64" ? i64[(own + VALUE) >> 1] : i32[own + VALUE]);
    forEachLane(context, box, lanes, (own) => {
      const alike = ballot(context, box, lanes, (other) => read(other) === read(own));
      i32[own + RESULT] = needsAll && alike !== lanes ? 0 : alike;
      i32[own + SECOND_RESULT] = Number(alike === lanes);
    });
  });
  return results(op, "b32");
};

const activeMask: Handler = (op, emit) => {
  op.operands(1);
  emit.meet({ kind: "present", run: (context, _box, warp, lanes) => broadcast(context, warp, lanes, lanes) });
  return results(op, op.type(["b32"]));
};

/** The lowest lane is chosen. The ISA promises only that it is always the same one. */
const elect: Handler = (op, emit) => {
  exchange(op, emit, 0, "b32", (context, _box, warp, lanes) => {
    const leader = lanes & -lanes;
    broadcast(context, warp, lanes, 31 - Math.clz32(leader));
    context.threads.setAll(warp, lanes, MAILBOX + SECOND_RESULT, 0);
    context.threads.setAll(warp, leader, MAILBOX + SECOND_RESULT, 1);
  });
  return results(op, "b32");
};

export const WARP: Readonly<Record<string, Handler>> = {
  shfl: shuffle,
  vote,
  elect,
  redux: reduce,
  match,
  activemask: activeMask,
};
