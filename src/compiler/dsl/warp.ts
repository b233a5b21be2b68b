// What the 32 threads of a warp do together. All 32 must reach each of these calls.

import { checkChoice } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { integer, named, type Operand } from "../ptx/model.js";
import { WARP_SIZE } from "../ptx/targets.js";
import { thread } from "./geometry.js";
import { type U32, u8, u16, u32 } from "./int.js";
import { Pred, pred } from "./predicate.js";
import { ANY, checkKind, checkMethods, FUNCTION } from "./signature.js";
import { trace } from "./trace.js";
import { ARITHMETIC, CONDITION, coerce, INTEGER, OPERAND, type Type, typeOf, VALUE, type Value } from "./value.js";
import { Vec } from "./vec.js";

export type Combine<V> = (a: V, b: V) => V;

export interface Summable<V> {
  add(other: V): V;
  min(other: V): V;
  max(other: V): V;
}

/** The mask of all lanes. It would be wrong for a block that ends in a partial warp. */
function everyLane(): Operand {
  const threads = product(trace().threads);
  if (threads % WARP_SIZE !== 0) {
    fail("INVALID_ARGUMENT", `warp and block collectives need whole warps, but the block has ${threads} threads`);
  }
  return integer(-1);
}

const checkWidth = (width: number): number => checkChoice("the width of a group of lanes", width, [1, 2, 4, 8, 16, 32]);

function together<V extends Value>(type: Type<V>, opcode: string, sources: readonly Operand[]): V {
  const result = trace().register(type.register);
  trace().emit(opcode, [result, ...sources, everyLane()]);
  return type.wrap(result);
}

export function combined<V extends Value>(combine: Combine<V>, a: V, b: V): V {
  return coerce(typeOf(a), checkKind("what combine returns", combine(a, b), OPERAND));
}

/** The hardware shuffles 32 bits at a time. */
function wordByWord<V extends Value>(value: V, move: (word: U32) => U32): V {
  const type = typeOf(value);
  if (value instanceof Pred) return move(value.to(u32)).to(type);
  if (type.bits >= 32) return Vec.fromWords(type, Vec.of([value]).words().map(move)).lanes[0];
  const bits: Type = type.bits === 8 ? u8 : u16;
  return move(value.bitcast(bits).to(u32)).to(bits).bitcast(type);
}

function shuffler(mode: "idx" | "bfly" | "up" | "down") {
  return <V extends Value>(value: V, lane: U32 | number, width: number = WARP_SIZE): V => {
    checkWidth(width);
    const bounds = integer(((WARP_SIZE - width) << 8) | (mode === "up" ? 0 : WARP_SIZE - 1));
    const selector = coerce(u32, lane).operand;
    return wordByWord(value, (word) => together(u32, `shfl.sync.${mode}.b32`, [word.register, selector, bounds]));
  };
}

/** `width` splits the warp into groups of that many lanes, each of which acts alone. */
export const warp = {
  /** The value that `lane` holds. */
  shuffle: shuffler("idx"),
  /** The value of the lane whose number is this lane's, xor the argument. */
  shuffleXor: shuffler("bfly"),
  /** The value of the lane that many below; the lowest lanes keep their own. */
  shuffleUp: shuffler("up"),
  shuffleDown: shuffler("down"),

  all: (condition: Pred): Pred => together(pred, "vote.sync.all.pred", [coerce(pred, condition).register]),
  any: (condition: Pred): Pred => together(pred, "vote.sync.any.pred", [coerce(pred, condition).register]),
  /** Bit i is set if the condition holds in lane i. */
  ballot: (condition: Pred): U32 => together(u32, "vote.sync.ballot.b32", [coerce(pred, condition).register]),

  /** True in one lane, the same one each time (sm_90 and later). The compiler then knows that one thread acts alone. */
  elect(): Pred {
    const chosen = trace().register("pred");
    trace().emit("elect.sync", [{ kind: "pair", items: [named("_"), chosen] }, everyLane()]);
    return pred.wrap(chosen);
  },

  /** Waits for the warp, and makes each lane's earlier stores visible to the others. */
  sync: (): void => trace().emit("bar.warp.sync", [everyLane()]),

  /**
   * An all-reduce: every lane gets the combination of all lanes' values. `combine` must be associative and commutative.
   */
  reduce<V extends Value>(value: V, combine: Combine<V>, width: number = WARP_SIZE): V {
    let total = value;
    for (let distance = checkWidth(width) / 2; distance >= 1; distance /= 2)
      total = combined(combine, total, warp.shuffleXor(total, distance));
    return total;
  },
  sum: <V extends Value & Summable<V>>(value: V, width?: number): V => warp.reduce(value, (a, b) => a.add(b), width),
  min: <V extends Value & Summable<V>>(value: V, width?: number): V => warp.reduce(value, (a, b) => a.min(b), width),
  max: <V extends Value & Summable<V>>(value: V, width?: number): V => warp.reduce(value, (a, b) => a.max(b), width),

  /** An inclusive scan: each lane gets the combination of the lanes up to and including itself. */
  scan<V extends Value>(value: V, combine: Combine<V>): V {
    let prefix = value;
    for (let distance = 1; distance < WARP_SIZE; distance *= 2) {
      prefix = thread.lane.ge(distance).select(combined(combine, warp.shuffleUp(prefix, distance), prefix), prefix);
    }
    return prefix;
  },
};

const SHUFFLE = { value: VALUE, lane: INTEGER, width: ANY };
const REDUCTION = { value: ARITHMETIC, width: ANY };

checkMethods("warp", warp, {
  shuffle: SHUFFLE,
  shuffleXor: SHUFFLE,
  shuffleUp: SHUFFLE,
  shuffleDown: SHUFFLE,
  all: { condition: CONDITION },
  any: { condition: CONDITION },
  ballot: { condition: CONDITION },
  elect: {},
  sync: {},
  reduce: { value: VALUE, combine: FUNCTION, width: ANY },
  sum: REDUCTION,
  min: REDUCTION,
  max: REDUCTION,
  scan: { value: VALUE, combine: FUNCTION },
});
