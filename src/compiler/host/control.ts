import { builder } from "./builder.js";
import { HostInt, type IntLike, IntVariable } from "./int.js";
import type { Test } from "./program.js";

export function when(condition: Test & { readonly isRare?: boolean }, then: () => void, otherwise?: () => void): void {
  builder().emit({ op: "if", ...condition });
  then();
  if (otherwise) {
    builder().emit({ op: "else" });
    otherwise();
  }
  builder().emit({ op: "end" });
}

/** A slow path. Its uses of outer values, even in deep loops, do not take registers away from the usual path. */
export function rarely(condition: Test, then: () => void): void {
  when({ ...condition, isRare: true }, then);
}

export function loopWhile(condition: () => Test, body: () => void): void {
  when(condition(), () => {
    builder().emit({ op: "do" });
    body();
    builder().emit({ op: "while", ...condition() });
  });
}

export interface Bounds {
  readonly from?: IntLike;
  readonly to: IntLike;
  readonly step?: IntLike;
}

/** Counts from zero up to a count, or through bounds. Returns the counter, which has then reached the end. */
export function loop(bounds: IntLike | Bounds, body: (index: HostInt) => void): HostInt {
  const {
    from = 0,
    to,
    step = 1,
  }: Bounds = typeof bounds === "number" || bounds instanceof HostInt ? { to: bounds } : bounds;
  const index = new IntVariable(from);
  loopWhile(
    () => index.lt(to),
    () => {
      body(index);
      index.set(index.add(step));
    },
  );
  return index;
}

/** Covers `length` elements a vector at a time. `count` is given only for the last, partial one. */
export function sweep(length: IntLike, body: (index: HostInt, count?: HostInt) => void): void {
  const { lanes } = builder();
  const index = loop({ to: HostInt.of(length).sub(lanes - 1), step: lanes }, (at) => body(at));
  when(index.lt(length), () => body(index, HostInt.of(length).sub(index)));
}
