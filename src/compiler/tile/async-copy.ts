import { checkChoice, checkInteger } from "../../core/check.js";
import { u32 } from "../dsl/int.js";
import { type ConstPointer, MASK, type Pointer, pointerKind } from "../dsl/pointer.js";
import { ALWAYS, type Pred, pred } from "../dsl/predicate.js";
import { ANY, COUNT, checkMethods, record } from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import { coerce, type Value } from "../dsl/value.js";
import { integer } from "../ptx/model.js";

/** Copies from global to shared memory that bypass the registers (`cp.async`, sm_80 and later). */
export const asyncCopy = {
  /** Starts to copy `width` elements: 4, 8 or 16 bytes. Where `mask` is false it reads nothing and writes zeros. */
  start<V extends Value>(
    to: Pointer<V, "shared">,
    from: ConstPointer<V, "global">,
    { width, mask = ALWAYS }: { readonly width: number; readonly mask?: Pred },
  ): void {
    coerce(to.type, from.type.of(0));
    const bytes = checkChoice("the bytes of an asynchronous copy", (width * to.type.bits) / 8, [4, 8, 16]);
    const reads = coerce(pred, mask);
    const bytesRead = reads.known ? [] : [reads.select(u32.of(bytes), 0).operand];
    // Only the 16-byte form can bypass L1, which suits data that is read once.
    const opcode = `cp.async.${bytes === 16 ? "cg" : "ca"}.shared.global`;
    trace().emit(opcode, [to.address, from.address, integer(bytes), ...bytesRead]);
  },

  /** Closes the group of the copies that this thread has started since the last commit. */
  commit: (): void => trace().emit("cp.async.commit_group", []),

  /** Waits until at most `pending` of this thread's groups are in flight. Other threads need a barrier after it. */
  wait: (pending = 0): void => trace().emit("cp.async.wait_group", [integer(checkInteger("pending", pending, 0))]),
};

checkMethods("asyncCopy", asyncCopy, {
  start: { to: pointerKind("shared"), from: pointerKind("global"), options: record({ width: COUNT, mask: MASK }) },
  commit: {},
  wait: { pending: ANY },
});
