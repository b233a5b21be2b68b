import { checkChoice, checkInteger } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { isPowerOfTwo } from "../../core/integers.js";
import { named } from "../ptx/model.js";
import { u32, u64 } from "./int.js";
import { Pointer } from "./pointer.js";
import { ANY, COUNT, checkCall, optional, record } from "./signature.js";
import { trace } from "./trace.js";
import { checkStorable, compute, TYPE, type Type, type Value } from "./value.js";

const MAX_LOCAL_BYTES = 512 * 1024;

function bytesOf(type: Type, count: number): number {
  return (checkInteger("the count of elements", count, 1) * checkStorable(type).bits) / 8;
}

/** An array that the threads of a block share. It starts unwritten. */
export function shared<V extends Value>(
  type: Type<V>,
  count: number,
  options: { readonly align?: number } = {},
): Pointer<V, "shared"> {
  checkCall("shared", arguments, { type: TYPE, count: ANY, options: optional(record({ align: optional(COUNT) })) });
  const { align = 16 } = options;
  if (!isPowerOfTwo(align) || align < bytesOf(type, 1)) {
    fail("INVALID_ARGUMENT", `align must be a power of two, and at least the size of a ${type.name}, got ${align}`);
  }
  const { name, offset } = trace().reserveShared(bytesOf(type, count), align);
  return new Pointer(type, "shared", compute(u32, "mov.u32", named(name)), offset, align);
}

/** An array private to each thread, for indices that are known only at run time. It starts unwritten. */
export function local<V extends Value>(type: Type<V>, count: number): Pointer<V, "local"> {
  checkCall("local", arguments, { type: TYPE, count: ANY });
  if (bytesOf(type, count) > MAX_LOCAL_BYTES)
    fail("UNSUPPORTED", `local: a thread has 512 KiB, too little for ${count} of ${type.name}`);
  const name = trace().uniqueName("local");
  trace().variables.push({ name, space: "local", type: "b8", align: 16, count: bytesOf(type, count) });
  return new Pointer(type, "local", compute(u64, "mov.u64", named(name)));
}

/** Orders this thread's memory accesses, as other threads of the block or of the whole grid see them. */
export function fence(scope: "block" | "grid"): void {
  checkCall("fence", arguments, { scope: ANY });
  checkChoice("the scope of a fence", scope, ["block", "grid"]);
  trace().emit(scope === "block" ? "membar.cta" : "membar.gl", []);
}
