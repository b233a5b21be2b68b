import { isIntegral } from "../decoder.js";
import type { Handler } from "../emitter.js";
import { probe } from "../observer.js";
import { BARRIER } from "./barrier.js";
import { BITWISE } from "./bitwise.js";
import { COMPARE } from "./compare.js";
import { CONVERT } from "./convert.js";
import { FLOAT } from "./float.js";
import { INTEGER } from "./integer.js";
import { MATRIX } from "./matrix.js";
import { MATRIX_MOVES } from "./matrix-moves.js";
import { mbarrier } from "./mbarrier.js";
import { MEMORY } from "./memory.js";
import { MOVE } from "./move.js";
import { WARP } from "./warp.js";
import { WARPGROUP } from "./wgmma.js";

const meetings = { ...WARP, ...MATRIX, ...MATRIX_MOVES, ...BARRIER, ...WARPGROUP };

/** Opcodes such as `add` have an integer and a float handler, chosen by their type. */
const byType = Object.entries(INTEGER).map(([name, integer]): [string, Handler] => [
  name,
  (op, emit) => (isIntegral(op.types[0] ?? "") ? integer : (FLOAT[name] ?? integer))(op, emit),
]);

/** The instructions at which a thread waits for others. */
export const MEETINGS: ReadonlySet<string> = new Set(Object.keys(meetings));

export const HANDLERS: ReadonlyMap<string, Handler> = new Map([
  ...Object.entries({ ...FLOAT, ...BITWISE, ...COMPARE, ...CONVERT, ...MOVE, ...MEMORY, mbarrier, ...meetings }),
  ...byType,
  ["probe", probe],
]);
