import { lazy, memoize } from "../../../core/collections.js";
import { offsetOf, threadItem } from "../../../engines/gpu.js";
import {
  block,
  i32,
  kernel,
  loop,
  loopWhile,
  type ParamsOf,
  thread,
  type U32,
  type U64,
  u32,
  u64,
  variable,
} from "../../../kernel.js";
import { type ADJUST_PARAMS, apportion, CONSERVE_PARAMS, capacityAt, SCALE_PARAMS } from "./rate.js";

export const SCALE_THREADS = 128;

type Params = ParamsOf<typeof ADJUST_PARAMS>;

/** A negative count is taken as zero. An expert past the last has none. */
function countOf(p: Params, expert: U32): U64 {
  const count = p.counts.load(offsetOf([expert], [p.countStride]), { mask: expert.lt(p.experts) });
  return count.max(0).to(u64);
}

function storeCapacity(p: Params, expert: U32, capacity: U64): void {
  p.capacities.store(offsetOf([expert], [p.capacityStride]), capacity.to(i32), { mask: expert.lt(p.experts) });
}

export const scaleKernel = lazy(() =>
  kernel({ name: "scaleCapacities", threads: SCALE_THREADS, params: SCALE_PARAMS }, (p) => {
    const expert = threadItem(SCALE_THREADS, p.experts);
    storeCapacity(p, expert, capacityAt<U64>(p.rate, countOf(p, expert), p));
  }),
);

/** It runs as a single block. */
export const conserveKernel = memoize((threads: number) =>
  kernel({ name: "conserveCapacities", threads, params: CONSERVE_PARAMS }, (p) => {
    const { spare, shareOf } = apportion<U64>(
      {
        constant: (value) => u64.of(value),
        sum(term) {
          const sum = variable(u64.of(0));
          loop({ from: thread.x, to: p.experts, step: threads }, (expert) =>
            sum.update((before) => before.add(term(countOf(p, expert)))),
          );
          return block.sum(sum.get());
        },
        iterate(start, remaining, step) {
          const cells = start.map((value) => variable(value));
          const state = (): U64[] => cells.map((cell) => cell.get());
          loopWhile(
            () => remaining(state()).ne(0),
            () => {
              for (const [i, value] of step(state()).entries()) cells[i].set(value);
            },
          );
          return state();
        },
      },
      p,
    );

    const tiesBefore = variable(u32.of(0));
    loop({ to: p.experts, step: threads }, (first) => {
      const expert = first.add(thread.x);
      const { capacity, tie } = shareOf(countOf(p, expert));
      const tiesSoFar = tiesBefore.get().add(block.scan(tie.to(u32), (a, b) => a.add(b)));
      storeCapacity(p, expert, capacity.add(tiesSoFar.to(u64).le(spare).select(tie, 0)));
      tiesBefore.set(block.max(tiesSoFar));
    });
  }),
);
