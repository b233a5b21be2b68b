import { checkInteger } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { integer } from "../ptx/model.js";
import { WARP_SIZE } from "../ptx/targets.js";
import { type U32, u32 } from "./int.js";
import { ANY, checkCall, checkMethods, optional } from "./signature.js";
import { trace } from "./trace.js";
import { coerce, INTEGER } from "./value.js";

/** `block.sync` uses barrier 0. */
const HARDWARE_BARRIERS = 16;

/**
 * A named barrier (`bar.sync` with a thread count) for some of a block's warps. It opens when `threads` threads have
 * called `sync` or `arrive`.
 */
export class NamedBarrier {
  private readonly first: number;

  /** With `count`, the object stands for that many barriers, and each call names one by its index. */
  constructor(
    private readonly threads: number,
    private readonly count = 1,
  ) {
    checkCall("NamedBarrier", arguments, { threads: ANY, count: ANY });
    if (checkInteger("the threads of a barrier", threads, WARP_SIZE, product(trace().threads)) % WARP_SIZE !== 0)
      fail("INVALID_ARGUMENT", `a barrier counts whole warps, got ${threads} threads`);
    this.first = trace().namedBarriers + 1;
    trace().namedBarriers += checkInteger("the count of barriers", count, 1);
    if (trace().namedBarriers >= HARDWARE_BARRIERS)
      fail("UNSUPPORTED", `a block has only ${HARDWARE_BARRIERS - 1} named barriers`);
  }

  /** Arrives, and waits until the barrier opens. */
  sync(index: U32 | number = 0): void {
    this.emit("bar.sync", index);
  }

  /** Arrives without waiting. */
  arrive(index: U32 | number = 0): void {
    this.emit("bar.arrive", index);
  }

  private emit(opcode: string, index: U32 | number): void {
    const { known } = coerce(u32, index);
    if (known !== undefined) checkInteger("the index of a barrier", Number(known), 0, this.count - 1);
    trace().emit(opcode, [coerce(u32, index).add(this.first).operand, integer(this.threads)]);
  }
}

checkMethods("", NamedBarrier.prototype, { sync: { index: optional(INTEGER) }, arrive: { index: optional(INTEGER) } });
