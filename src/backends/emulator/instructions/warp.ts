// Instructions through which the lanes of a warp exchange values. Word 0 of each mailbox names the lanes.
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { type Decoded, isSigned } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { Fault } from "../memory.js";
import type { Context } from "../sites.js";

/** What a lane reads from one that takes no part: the ISA leaves it undefined, and this is a NaN. */
const UNDEFINED = -1;
const VALUE = 2;
const RESULT = 6;
const SECOND_RESULT = 7;

function forEachLane(
  { stride }: Context,
  box: number,
  lanes: number,
  visit: (own: number, lane: number) => void,
): void {
  for (let lane = 0; lane < WARP_SIZE; lane++) if ((lanes >>> lane) & 1) visit(box + lane * stride, lane);
}

function broadcast(context: Context, box: number, lanes: number, value: number): void {
  forEachLane(context, box, lanes, (own) => {
    context.views.i32[own + RESULT] = value;
  });
}

/** The lanes, among those given, for which `holds` is true. */
function ballot(context: Context, box: number, lanes: number, holds: (own: number) => boolean): number {
  let set = 0;
  forEachLane(context, box, lanes, (own, lane) => {
    if (holds(own)) set |= 1 << lane;
  });
  return set;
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

const shuffle: Handler = (op, emit) => {
  const type = op.type(["b32"]);
  op.need(["sync"]);
  const mode = op.need(["up", "down", "bfly", "idx"]);
  const [, value, selector, bounds, members] = op.operands(5);
  emit.send(0, members, type);
  for (const [i, operand] of [value, selector, bounds].entries()) emit.send(VALUE + i, operand, type);
  emit.meet({
    kind: "masked",
    run({ views: { i32 }, stride, ownKernel }, box, warp, lanes) {
      for (let lane = 0, own = box; lane < WARP_SIZE; lane++, own += stride) {
        if (((lanes >>> lane) & 1) === 0) continue;
        const by = i32[own + VALUE + 1] & 31;
        const segment = (i32[own + VALUE + 2] >> 8) & 31;
        const limit = (lane & segment) | (i32[own + VALUE + 2] & 31 & ~segment);
        const wanted =
          mode === "up"
            ? lane - by
            : mode === "down"
              ? lane + by
              : mode === "bfly"
                ? lane ^ by
                : (lane & segment) | (by & ~segment);
        const inRange = mode === "up" ? wanted >= limit : wanted <= limit;
        const source = inRange ? wanted : lane;
        const takesPart = (lanes >>> source) & 1;
        // Other compilers make such shuffles, and ignore the result.
        if (ownKernel && !takesPart)
          throw new Fault("uninitialized", warp * WARP_SIZE + lane, `a shuffle reads lane ${source}, which has exited`);
        i32[own + RESULT] = takesPart ? i32[box + source * stride + VALUE] : UNDEFINED;
        i32[own + SECOND_RESULT] = inRange ? 1 : 0;
      }
    },
  });
  return results(op, type);
};

const vote: Handler = (op, emit) => {
  op.need(["sync"]);
  const mode = op.need(["all", "any", "uni", "ballot"]);
  const [, condition, members] = op.operands(3);
  emit.send(0, members, "b32");
  emit.send(VALUE, condition, "pred");
  emit.meet({
    kind: "masked",
    run(context, box, _warp, lanes) {
      const ayes = ballot(context, box, lanes, (own) => context.views.i32[own + VALUE] !== 0);
      const outcome = { all: ayes === lanes, any: ayes !== 0, uni: ayes === lanes || ayes === 0, ballot: ayes }[mode];
      broadcast(context, box, lanes, Number(outcome));
    },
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
  op.need(["sync"]);
  const combine = REDUCTIONS[op.need(Object.keys(REDUCTIONS) as (keyof typeof REDUCTIONS)[])];
  const [, value, members] = op.operands(3);
  emit.send(0, members, "b32");
  emit.send(VALUE, value, type);
  emit.meet({
    kind: "masked",
    run(context, box, _warp, lanes) {
      const values: number[] = [];
      const { i32 } = context.views;
      forEachLane(context, box, lanes, (own) =>
        values.push(isSigned(type) ? i32[own + VALUE] : i32[own + VALUE] >>> 0),
      );
      broadcast(
        context,
        box,
        lanes,
        values.reduce((a, b) => combine(a, b)),
      );
    },
  });
  return results(op, type);
};

const match: Handler = (op, emit) => {
  const type = op.type(["b32", "b64"]);
  op.need(["sync"]);
  const needsAll = op.need(["any", "all"]) === "all";
  const [, value, members] = op.operands(3);
  emit.send(0, members, "b32");
  emit.send(VALUE, value, type);
  emit.meet({
    kind: "masked",
    run(context, box, _warp, lanes) {
      const { i32, i64 } = context.views;
      const read = (own: number): number | bigint => (type === "b64" ? i64[(own + VALUE) >> 1] : i32[own + VALUE]);
      forEachLane(context, box, lanes, (own) => {
        const alike = ballot(context, box, lanes, (other) => read(other) === read(own));
        i32[own + RESULT] = needsAll && alike !== lanes ? 0 : alike;
        i32[own + SECOND_RESULT] = Number(alike === lanes);
      });
    },
  });
  return results(op, "b32");
};

const activeMask: Handler = (op, emit) => {
  op.operands(1);
  emit.meet({ kind: "present", run: (context, box, _warp, lanes) => broadcast(context, box, lanes, lanes) });
  return results(op, op.type(["b32"]));
};

/** The lowest lane is chosen. The ISA promises only that it is always the same one. */
const elect: Handler = (op, emit) => {
  op.need(["sync"]);
  emit.send(0, op.operands(2)[1], "b32");
  emit.meet({
    kind: "masked",
    run(context, box, _warp, lanes) {
      const leader = 31 - Math.clz32(lanes & -lanes);
      broadcast(context, box, lanes, leader);
      forEachLane(context, box, lanes, (own, lane) => {
        context.views.i32[own + SECOND_RESULT] = Number(lane === leader);
      });
    },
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
