// Both kernels give an expert ceil(count × rate) slots, clamped. They differ in where the rate comes from.
import { lazy, memoize } from "../../../core/collections.js";
import { offsetOf } from "../../../engines/gpu.js";
import {
  block,
  exit,
  i32,
  i64,
  input,
  kernel,
  loop,
  loopWhile,
  output,
  type ParamsOf,
  thread,
  type U32,
  type U64,
  u32,
  u64,
  variable,
  when,
} from "../../../kernel.js";

export const SCALE_THREADS = 128;
/** A count or a capacity has this many bits, and so has the whole part of any rate that matters. */
const COUNT_BITS = 31;
/** Two different ratios of such numbers are more than 2⁻⁶² apart, so this many binary places tell them apart. */
const FRACTION_BITS = 64;
const LOW_HALF = 2 ** 32 - 1;

const COMMON = {
  counts: input(i32),
  countStride: i64,
  capacities: output(i32),
  capacityStride: i64,
  experts: u32,
  min: u64,
  max: u64,
};
type Common = ParamsOf<typeof COMMON>;

/** A negative count is taken as none, and so is that of an expert past the last. */
function countOf(p: Common, expert: U32): U64 {
  return p.counts
    .load(offsetOf([expert], [p.countStride]), { mask: expert.lt(p.experts) })
    .max(0)
    .to(u64);
}

function storeCapacity(p: Common, expert: U32, capacity: U64): void {
  p.capacities.store(offsetOf([expert], [p.capacityStride]), capacity.to(i32), { mask: expert.lt(p.experts) });
}

/** ceil(count × numerator / denominator) for a proper fraction, by long division: the product may pass 64 bits. */
function ceilOfProduct(count: U64, numerator: U64, denominator: U64): U64 {
  const quotient = variable(u64.of(0));
  const remainder = variable(u64.of(0));
  const carry = (value: U64): U64 => {
    const over = value.ge(denominator);
    quotient.update((sofar) => sofar.add(over.to(u64)));
    return over.select(value.sub(denominator), value);
  };
  loop(COUNT_BITS, (step) => {
    const digit = count.shr(u32.of(COUNT_BITS - 1).sub(step)).and(1);
    quotient.update((sofar) => sofar.shl(1));
    remainder.update((sofar) => carry(carry(sofar.shl(1)).add(digit.mul(numerator))));
  });
  return quotient.get().add(remainder.get().ne(0).to(u64));
}

/** The rate is given, as whole + numerator / denominator. */
export const scaleKernel = lazy(() => {
  const params = { ...COMMON, whole: u64, numerator: u64, denominator: u64 };
  return kernel({ name: "scaleCapacities", threads: SCALE_THREADS, params }, (p) => {
    const expert = block.x.mul(SCALE_THREADS).add(thread.x);
    exit(expert.ge(p.experts));
    const count = countOf(p, expert);
    const slots = count.mul(p.whole).add(ceilOfProduct(count, p.numerator, p.denominator));
    storeCapacity(p, expert, slots.max(p.min).min(p.max));
  });
});

/** whole + fraction / 2⁶⁴. */
interface Rate {
  readonly whole: U64;
  readonly fraction: U64;
}

/** ceil(count × rate), with the fraction taken in two halves so that each product fits 64 bits. */
function ceilAtRate(count: U64, { whole, fraction }: Rate): U64 {
  const ceilOfShift = (value: U64): U64 => value.add(LOW_HALF).shr(32);
  const low = ceilOfShift(count.mul(fraction.and(LOW_HALF)));
  return count.mul(whole).add(ceilOfShift(count.mul(fraction.shr(32)).add(low)));
}

/** One block finds, bit by bit, the largest rate at which the capacities add up to no more than `total`. */
export const conserveKernel = memoize((threads: number) =>
  kernel({ name: "conserveCapacities", threads, params: { ...COMMON, total: u64 } }, (p) => {
    const isAlone = threads === 1;
    const sumOverExperts = (term: (expert: U32) => U64): U64 => {
      const sum = variable(u64.of(0));
      loop({ from: thread.x, to: p.experts, step: threads }, (expert) => sum.update((s) => s.add(term(expert))));
      return isAlone ? sum.get() : block.sum(sum.get());
    };
    // If the busy experts cannot take all that the idle ones could give up, the idle ones share the rest evenly.
    const saturated = sumOverExperts((expert) => countOf(p, expert).eq(0).select(p.min, p.max)).lt(p.total);
    const capacityAt = (expert: U32, rate: Rate): U64 => {
      const count = countOf(p, expert);
      const slots = ceilAtRate(saturated.select(u64.of(1), count), rate);
      return saturated.and(count.ne(0)).select(p.max, slots.max(p.min).min(p.max));
    };

    const whole = variable(u64.of(0));
    const fraction = variable(u64.of(0));
    const current = (): Rate => ({ whole: whole.get(), fraction: fraction.get() });
    const spare = variable(p.total.sub(sumOverExperts((expert) => capacityAt(expert, current()))));
    const bitsLeft = variable(u32.of(COUNT_BITS + FRACTION_BITS));
    loopWhile(
      () => bitsLeft.get().gt(0).and(spare.get().gt(0)),
      () => {
        bitsLeft.update((bits) => bits.sub(1));
        const inWhole = bitsLeft.get().ge(FRACTION_BITS);
        const bit = u64.of(1).shl(bitsLeft.get().rem(FRACTION_BITS));
        const trial = {
          whole: whole.get().or(inWhole.select(bit, 0)),
          fraction: fraction.get().or(inWhole.not().select(bit, 0)),
        };
        const sum = sumOverExperts((expert) => capacityAt(expert, trial));
        when(sum.le(p.total), () => {
          whole.set(trial.whole);
          fraction.set(trial.fraction);
          spare.set(p.total.sub(sum));
        });
      },
    );

    // The experts that the next rate would raise are tied. What is spare goes to the first of them.
    const rate = current();
    const next = { whole: rate.whole.add(rate.fraction.not().eq(0).to(u64)), fraction: rate.fraction.add(1) };
    const tiedBefore = variable(u32.of(0));
    loop({ to: p.experts, step: threads }, (first) => {
      const expert = first.add(thread.x);
      const capacity = capacityAt(expert, rate);
      const tied = expert.lt(p.experts).and(capacityAt(expert, next).gt(capacity));
      const turn = tiedBefore.get().add(isAlone ? tied.to(u32) : block.scan(tied.to(u32), (a, b) => a.add(b)));
      storeCapacity(p, expert, capacity.add(tied.and(turn.to(u64).le(spare.get())).to(u64)));
      tiedBefore.set(isAlone ? turn : block.max(turn));
    });
  }),
);
