// For each row of the source, a linked list of the corners that fall on it, so that its gradient can be gathered.
// Atomics on integers link them in any order, and sorting then fixes the order of the sum.
import { lazy } from "../../../core/collections.js";
import { ceilDiv } from "../../../core/integers.js";
import { threadItem } from "../../../engines/gpu.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import {
  input,
  kernel,
  loopWhile,
  output,
  range,
  type U32,
  u32,
  type Variable,
  variable,
  when,
} from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Blend } from "./blend.js";

const THREADS = 128;
/** Ends a list. No entry has this number. */
export const END = 2 ** 31 - 1;

const params = { corners: input(u32), heads: output(u32), next: output(u32), entries: u32, pixels: u32 };

const linkKernel = lazy(() =>
  kernel({ name: "deformLink", threads: THREADS, params }, (p) => {
    const entry = threadItem(THREADS, p.entries);
    const row = p.corners.load(entry);
    when(row.lt(p.pixels), () => p.next.store(entry, p.heads.atomic("exchange", row, entry)));
  }),
);

/** A radix sort, a bit at a time. It takes no memory, and stays linear even if every corner falls on one row. */
const sortKernel = lazy(() =>
  kernel({ name: "deformSort", threads: THREADS, params }, (p) => {
    const row = threadItem(THREADS, p.pixels);
    const head = variable(p.heads.load(row));
    const walk = (visit: (entry: U32) => void): void => {
      const cursor = variable(head.get());
      loopWhile(
        () => cursor.get().ne(END),
        () => {
          const entry = cursor.get();
          cursor.set(p.next.load(entry));
          visit(entry);
        },
      );
    };
    const cell = (): Variable<U32> => variable(u32.of(END));

    // Only bits in which the entries differ need a pass. Such a bit leaves neither side of the partition empty.
    const bits = variable(u32.of(0));
    walk((entry) => bits.update((seen) => seen.or(entry.xor(head.get()))));
    loopWhile(
      () => bits.get().ne(0),
      () => {
        const higher = bits.get().and(bits.get().sub(1));
        const bit = bits.get().xor(higher);
        const sides = range(2).map(() => ({ first: cell(), last: cell() }));
        const append = ({ first, last }: (typeof sides)[number], entry: U32): void => {
          when(
            last.get().eq(END),
            () => first.set(entry),
            () => p.next.store(last.get(), entry),
          );
          last.set(entry);
        };
        walk((entry) =>
          when(
            entry.and(bit).eq(0),
            () => append(sides[0], entry),
            () => append(sides[1], entry),
          ),
        );
        p.next.store(sides[0].last.get(), sides[1].first.get());
        p.next.store(sides[1].last.get(), END);
        head.set(sides[0].first.get());
        bits.set(higher);
      },
    );
    p.heads.store(row, head.get());
  }),
);

/** `heads` has each row's first entry, and `next` each entry's successor. An entry is a place in `corners`. */
export function planLists(planner: Planner, { corners, pixels }: Blend): { heads: View; next: View } {
  const [heads, next] = [pixels, corners.count].map((count) => planner.scratch({ shape: [count], dtype: "u32" }));
  const args = { corners, heads, next, entries: corners.count, pixels };
  planMap(planner, COPY, heads, [END]);
  planner.launch(linkKernel(), ceilDiv(corners.count, THREADS), args);
  planner.launch(sortKernel(), ceilDiv(pixels, THREADS), args);
  return { heads, next };
}
