// One block samples one row, without sorting. Top-k and top-p are both thresholds on the logits, found by radix
// select. Probabilities are integers, so that their sums do not depend on the order of the atomics.

import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { offsetOf } from "../../engines/gpu.js";
import { philox } from "../../engines/random.js";
import { refuse } from "../../engines/range-check.js";
import { type Element, RowReader, threadsFor } from "../../engines/row-reader.js";
import { sortKey } from "../../engines/top-k.js";
import {
  block,
  type Combine,
  type Float,
  f32,
  kernel,
  loop,
  type ParamsOf,
  type Pointer,
  range,
  shared,
  thread,
  type U32,
  u32,
  unravel,
  variable,
  warp,
  when,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { COUNTER, describeSampling, type SampleProblem, type SampleSpec, sampleParams, TOKENS } from "./problem.js";

const DIGIT_BITS = 11;
const BINS = 2 ** DIGIT_BITS;
/** What a probability of one counts as. Rounding cannot carry the sum past 2³². */
const CERTAIN = 2 ** 31;
/** With 1,024 threads each could have only 64 registers, and some would spill. */
const MIN_THREADS = 256;
const MAX_THREADS = 512;

/** How many leading bits of an f32 tell two values of a dtype apart. */
const keyBitsOf = (dtype: DType): number => (dtype === "bf16" ? 16 : dtype === "f16" ? 19 : 32);
const plus = (a: U32, b: U32): U32 => a.add(b);

/** A logit's sort key, or zero for NaN and past the end of the row. */
const keyOf = ({ value, exists }: Element): U32 => exists.select(sortKey(value, "lowest"), 0);

interface Search {
  readonly threads: number;
  readonly keyBits: number;
  readonly histogram: Pointer<U32, "shared">;
  forEach(visit: (element: Element) => void): void;
}

/** Radix select: the highest key such that the weights at and above it reach `targetOf` their total. */
function threshold(search: Search, weightOf: (element: Element) => U32, targetOf: (total: U32) => U32): U32 {
  const { threads, keyBits, histogram } = search;
  // A thread's bins run downwards, so that a scan over the block sums from the top.
  const bins = range(BINS / threads).map((i) => u32.of(BINS - 1 - i).sub(thread.x.mul(BINS / threads)));
  let prefix = u32.of(0);
  let wanted: U32 | undefined;
  for (let done = 0; done < keyBits; done += DIGIT_BITS) {
    const shift = Math.max(32 - done - DIGIT_BITS, 0);
    for (const bin of bins) histogram.store(bin, 0);
    block.sync();
    search.forEach((element) => {
      const digit = keyOf(element).xor(prefix).shr(shift);
      when(digit.lt(2 ** (32 - done - shift)), () => {
        const weight = weightOf(element);
        when(weight.ne(0), () => histogram.atomic("add", digit, weight));
      });
    });
    block.sync();
    const weights = bins.map((bin) => histogram.load(bin));
    const own = weights.reduce(plus);
    const target: U32 = wanted ?? targetOf(block.sum(own)).max(1);
    let above = block.scan(own, plus).sub(own);
    let found = u32.of(0);
    let passed = u32.of(0);
    for (const [i, weight] of weights.entries()) {
      const crosses = above.lt(target).and(above.add(weight).ge(target));
      found = crosses.select(bins[i], found);
      passed = crosses.select(above, passed);
      above = above.add(weight);
    }
    prefix = prefix.or(block.max(found).shl(shift));
    wanted = target.sub(block.max(passed));
  }
  return prefix;
}

/** The element at which the running sum of the weights, in the row's order, passes a random share of their total. */
function choose(reader: RowReader, length: U32, threads: number, weightOf: (it: Element) => U32, random: U32): U32 {
  const stride = WARP_SIZE * reader.width;
  const segment = length
    .add(threads * reader.width - 1)
    .div(threads * reader.width)
    .mul(stride);
  const from = thread.warp.mul(segment);
  const to = from.add(segment).min(length);
  const own = variable(u32.of(0));
  reader.forEach(thread.lane, WARP_SIZE, { from, to }, (element) => own.update((sum) => sum.add(weightOf(element))));
  const ofWarp = warp.sum(own.get());
  const target = block.sum(own.get()).mulHigh(random);
  const before = warp.shuffle(block.scan(own.get(), plus), WARP_SIZE - 1).sub(ofWarp);

  // Only the warp whose segment holds the target reads it again. The differences wrap, so one comparison will do.
  const chosen = variable(u32.of(0));
  const left = variable(target.sub(before));
  when(left.get().lt(ofWarp), () =>
    loop({ from, to, step: stride }, (start) => {
      const elements = reader.read(start.add(thread.lane.mul(reader.width)), to);
      const weights = elements.map(weightOf);
      const through = warp.scan(weights.reduce(plus), plus);
      let rest = left.get().sub(through.sub(weights.reduce(plus)));
      for (const [i, weight] of weights.entries()) {
        chosen.update((known) => rest.lt(weight).select(elements[i].index, known));
        rest = rest.sub(weight);
      }
      left.update((remaining) => remaining.sub(warp.shuffle(through, WARP_SIZE - 1)));
    }),
  );
  return block.max(chosen.get());
}

/** A row's random 32 bits. It advances the row's counter, so only one thread may call it. */
function drawBits(p: ParamsOf<ReturnType<typeof sampleParams>>, row: U32, coordinates: readonly U32[]): U32 {
  const counter = p.counter?.at(offsetOf(coordinates, p.otherStrides[COUNTER]));
  const draw = counter?.load() ?? u32.of(0);
  counter?.store(0, draw.add(1));
  return philox([draw, row, u32.of(0), u32.of(0)], p.seed)[0];
}

const sampleKernel = memoize((spec: SampleSpec, width: number, threads: number) =>
  kernel({ name: "sample", threads, params: sampleParams(spec), minBlocks: 1 }, (p) => {
    const coordinates = unravel(block.x, p.sizes);
    const random = variable(u32.of(0));
    when(thread.x.eq(0), () => random.set(drawBits(p, block.x, coordinates)));
    const reader = new RowReader(p.x.at(offsetOf(coordinates, p.strides)), spec.isContiguous ? 1 : p.step, f32, width);
    const forEach: Search["forEach"] = (visit) => reader.forEach(thread.x, threads, { from: 0, to: p.length }, visit);
    const reduceRow = (identity: number, term: (it: Element) => Float, combine: Combine<Float>): Float => {
      const total = variable<Float>(f32.of(identity));
      forEach((element) => total.update((before) => combine(before, term(element))));
      return block.reduce(total.get(), combine);
    };
    const search = { threads, keyBits: keyBitsOf(spec.dtype), histogram: shared(u32, BINS), forEach };

    const logitOf = ({ value, exists }: Element): Float => exists.select(value, -Infinity);
    const rowMax = reduceRow(-Infinity, logitOf, (a, b) => a.max(b));
    refuse(p.flag, rowMax.eq(-Infinity).and(thread.x.eq(0)), block.x);
    const isCandidate = (element: Element): U32 => keyOf(element).min(1);
    const kth = spec.hasTopK ? threshold(search, isCandidate, (total) => total.min(p.topK)).max(1) : u32.of(1);
    const oddsAbove = (lowest: U32, element: Element): Float => {
      // An infinite maximum would give ∞ − ∞.
      const gap = element.value.eq(rowMax).select<Float>(f32.of(0), element.value.sub(rowMax));
      return keyOf(element).ge(lowest).select(gap.mul(p.inverseTemperature).exp(), 0);
    };
    const oddsOf = (element: Element): Float => oddsAbove(kth, element);
    const rowSum = reduceRow(0, oddsOf, (a, b) => a.add(b));
    const scale = rowSum.constant(CERTAIN).quickDiv(rowSum.max(1));
    const weightsAbove = (lowest: U32) => (element: Element) => oddsAbove(lowest, element).fma(scale, 0.5).to(u32);
    const nucleus = (sum: U32): U32 => sum.to(f32).mul(p.topP).to(u32).min(sum);
    const lowest = spec.hasTopP ? threshold(search, weightsAbove(kth), nucleus).max(kth) : kth;
    const token = choose(reader, p.length, threads, weightsAbove(lowest), block.max(random.get()));
    p.tokens.store(offsetOf(coordinates, p.otherStrides[TOKENS]), token, { mask: thread.x.eq(0) });
  }),
);

export const gpuSample: Algorithm<SampleProblem> = defineAlgorithm("sampling/radix-select", "gpu", {
  name: "radix-select",
  plan(problem, planner) {
    const { spec, args, width } = describeSampling(problem);
    const isShort = threadsFor(args.length / width, MIN_THREADS, MAX_THREADS) === MIN_THREADS;
    planner.launch(sampleKernel(spec, width, isShort ? MIN_THREADS : MAX_THREADS), args.items, args);
  },
});
