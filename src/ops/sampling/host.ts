// On the CPU a row is staged once in f32, and stays in the cache while the thresholds are found a bit at a time.

import {
  firstLanes,
  HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  HostWords,
  hostKernel,
  lanesOf,
  loop,
  reduceLanes,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../compiler/host/index.js";
import { memoize } from "../../core/collections.js";
import { range, roundUp } from "../../core/integers.js";
import { dot } from "../../engines/axes.js";
import { forEachItem, hostOf, lineAt, share } from "../../engines/host.js";
import { philoxOnHost } from "../../engines/random.js";
import { refuseOnHost } from "../../engines/range-check.js";
import { f32, output, u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { COUNTER, describeSampling, type SampleProblem, type SampleSpec, sampleParams, TOKENS } from "./problem.js";

/** A staged row is padded to whole groups of this many elements. Each vector of a group has its own accumulator. */
const GROUP = 32;
const SIGN_BIT = 0x80000000;
/** A logit costs about as much as streaming this many elements. */
const LOGIT_WEIGHT = 16;

/** Draws the same bits as the GPU kernel does for this row, as a number in [0, 1). It advances the row's counter. */
function drawUniform(row: HostInt, seed: readonly HostInt[], counter: HostPointer | undefined): HostVector {
  const draw = counter?.loadInt() ?? HostInt.of(0);
  counter?.storeInt(draw.add(1));
  const input = [HostWords.fromInt(draw), HostWords.fromInt(row), HostWords.of(0), HostWords.of(0)];
  const [bits] = philoxOnHost(input, seed.map(HostWords.fromInt));
  const top = bits.shr(8).toFloat();
  return top.mul(2 ** -24);
}

const plus = (a: HostVector, b: HostVector): HostVector => a.add(b);

/** The float that has this sort key. A sort key is an unsigned integer that is ordered as the floats are. */
function fromSortKey(key: HostVector): HostVector {
  const flipIfNegative = key.shift("shr", 31).bitwise("addBits", 0xffffffff);
  return key.bitwise("xor", flipIfNegative.bitwise("or", SIGN_BIT));
}

class StagedRow {
  constructor(
    readonly start: HostPointer,
    private readonly padded: HostInt,
    private readonly lanes: number,
  ) {}

  update(formula: (value: HostVector) => HostVector): void {
    loop({ to: this.padded, step: this.lanes }, (index) =>
      this.start.at(index).store(formula(this.start.at(index).load())),
    );
  }

  sum(term: (value: HostVector) => HostVector): HostVector {
    const accumulators = range(GROUP / this.lanes).map(() => new VectorVariable(0));
    loop({ to: this.padded, step: GROUP }, (index) => {
      for (const [i, values] of this.group(index).entries()) accumulators[i].set(accumulators[i].add(term(values)));
    });
    return reduceLanes((accumulators as HostVector[]).reduce(plus), plus);
  }

  /** The highest bound such that the weights of the values above it reach the target. */
  boundBelow(target: HostVector, weightOf: (value: HostVector) => HostVector): HostVector {
    const key = new VectorVariable(0);
    const bit = new VectorVariable(HostVector.bits(SIGN_BIT));
    loop(32, () => {
      const tried = key.bitwise("or", bit);
      const bound = fromSortKey(tried);
      const reached = this.sum((value) => bound.lt(value).bitwise("and", weightOf(value)));
      key.set(reached.lt(target).select(key, tried));
      bit.set(bit.shift("shr", 1));
    });
    return fromSortKey(key);
  }

  /** The index at which the running sum of the values passes `share` of their total. */
  choose(share: HostVector): HostInt {
    const totalOfGroup = (index: HostInt): HostVector => reduceLanes(this.group(index).reduce(plus), plus);
    const group = lastToStartBy(this.sum((value) => value).mul(share), this.padded, GROUP, totalOfGroup);
    const start = this.start.at(group.index);
    return group.index.add(lastToStartBy(group.left, GROUP, 1, (index) => start.at(index).splat()).index);
  }

  private group(index: HostInt): HostVector[] {
    const first = this.start.at(index);
    return range(GROUP / this.lanes).map((i) => first.at(i * this.lanes).load());
  }
}

/**
 * Finds the last positive weight whose running sum starts at or before `target`, and what is left of `target` there.
 * Skipping the zeros keeps rounding from picking a token of no probability.
 */
function lastToStartBy(
  target: HostVector,
  to: HostInt | number,
  step: number,
  weightAt: (index: HostInt) => HostVector,
): { index: HostInt; left: HostVector } {
  // Indices are held in f32, which is exact up to the largest vocabulary.
  const [here, before, chosen, left] = range(4).map(() => new VectorVariable(0));
  loop({ to, step }, (index) => {
    const weight = weightAt(index);
    const takes = target.lt(before).select(0, HostVector.of(0).lt(weight));
    chosen.set(takes.select(here, chosen));
    left.set(takes.select(target.sub(before), left));
    before.set(before.add(weight));
    here.set(here.add(step));
  });
  return { index: chosen.toInt(), left };
}

const sampleKernel = memoize((spec: SampleSpec, target: HostTarget) => {
  const params = { ...sampleParams(spec), topK: f32, staged: output(f32), padded: u32, perChunk: u32 };
  return hostKernel({ name: "sample", target, precision: "f32", params }, (p, chunk) => {
    const lanes = lanesOf(target, "f32");
    const row = new StagedRow(p.staged.at(chunk.mul(p.padded)), p.padded, lanes);
    forEachItem(chunk, p, (item) => {
      const coordinates = unravel(item, p.sizes);
      const line = lineAt(p.x.at(dot(coordinates, p.strides)), spec.isContiguous ? "contiguous" : "strided", p.step);
      // The padding is NaN, which fails every comparison and so is never drawn.
      const nan = HostVector.of(Number.NaN);
      loop({ from: p.padded.sub(GROUP), to: p.padded, step: lanes }, (index) => row.start.at(index).store(nan));
      const laneMax = new VectorVariable(-Infinity);
      sweep(p.length, (index, count) => {
        const value = count ? firstLanes(count).select(line.load(index, count), nan) : line.load(index);
        row.start.at(index).store(value);
        laneMax.set(laneMax.lt(value).select(value, laneMax));
      });
      const rowMax = reduceLanes(laneMax, (a, b) => a.atLeast(b));
      when(rowMax.eq(-Infinity).any(), () => refuseOnHost(p.flag, item));

      // With fewer than k above −∞ the bound is NaN, and nothing is cut.
      const bound = spec.hasTopK ? row.boundBelow(p.topK, () => HostVector.of(1)) : nan;
      row.update((value) => {
        const odds = value.eq(rowMax).select(0, value.sub(rowMax)).mul(p.inverseTemperature).exp();
        return bound.eq(bound).select(bound.lt(value), value.eq(value)).bitwise("and", odds);
      });
      if (spec.hasTopP) {
        // The likeliest token has odds of one, and always stays.
        const wanted = row
          .sum((odds) => odds)
          .mul(p.topP)
          .atLeast(0.5);
        const least = row.boundBelow(wanted, (odds) => odds);
        row.update((odds) => least.lt(odds).bitwise("and", odds));
      }
      const uniform = drawUniform(item, p.seed, p.counter?.at(dot(coordinates, p.otherStrides[COUNTER])));
      p.tokens.at(dot(coordinates, p.otherStrides[TOKENS])).storeInt(row.choose(uniform));
    });
  });
});

export const hostSample: Algorithm<SampleProblem> = defineAlgorithm("sampling/host-bisection", "cpu", {
  name: "host-bisection",
  plan(problem, planner) {
    const { spec, args } = describeSampling(problem);
    const { chunks, perChunk } = share(planner.hardware, args.items, args.length * LOGIT_WEIGHT);
    const padded = roundUp(args.length, GROUP);
    const staged = planner.scratch({ shape: [chunks, padded] });
    const chosen = sampleKernel(spec, hostOf(planner.hardware).target);
    planner.launchHost(chosen, chunks, { ...args, staged, padded, perChunk });
  },
});
