// Angles need f64, whatever the dtype of the heads. So one kernel tabulates the angles, and a second rotates the heads.

import {
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  HostWords,
  hostKernel,
  sweep,
  unravel,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import type { DType, Precision } from "../../../core/dtypes.js";
import { roundUp } from "../../../core/integers.js";
import { dot, type Spacing, spacingOf } from "../../../engines/axes.js";
import { forEachItem, hostOf, launchItems, lineAt, share } from "../../../engines/host.js";
import { precisionOfAll } from "../../../engines/views.js";
import { elementType, input, output, u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import {
  angleArguments,
  angleParams,
  cosineAndSine,
  type FrequencySource,
  frequencySource,
  headArguments,
  headParams,
  type RopeProblem,
  type RopeStyle,
} from "./problem.js";

/** Elements around a staged row, which the vectors at its ends may touch. */
const MARGIN = 16;
/** A cosine and a sine cost about as much as streaming this many elements. */
const ANGLE_WEIGHT = 16;

/** The frequencies of the pairs from `first` on: the product of `factors` over the bits of each pair's index. */
function powersFrom(first: HostInt, factors: readonly HostVector[]): HostVector {
  const pair = HostWords.fromInt(first).add(HostWords.of((lane) => lane));
  const isClear = (bit: number): HostVector => pair.and(2 ** bit).eq(0).vector;
  return factors.reduceRight((product, factor, bit) => product.mul(isClear(bit).select(1, factor)), HostVector.of(1));
}

/**
 * For each token a row of cosines and a row of sines, laid out like a head. The sine is negative for the first of a
 * pair, so that every element becomes itself × cosine + its partner × sine.
 */
const tableKernel = memoize((target: HostTarget, source: FrequencySource, style: RopeStyle, dtype: Precision) => {
  const params = { ...angleParams(source), table: output(elementType(dtype)), length: u32, items: u32, perChunk: u32 };
  return hostKernel({ name: "ropeAngles", target, precision: "f64", params }, (p, chunk) => {
    const dim = p.pairs.mul(2);
    forEachItem(chunk, p, (item) => {
      const position = p.positions.at(dot(unravel(item, [p.length]), p.positionStrides)).splat();
      const scale = position.mul(p.revolutionsPerRadian);
      const cosines = p.table.at(item.mul(dim).mul(2));
      sweep(p.pairs, (pair, count) => {
        const given = p.frequencies?.at(pair.mul(p.frequencyStride)).load({ count, stride: p.frequencyStride });
        const revolutions = (given ?? powersFrom(pair, p.factors)).mul(scale);
        const [cosine, sine] = cosineAndSine(revolutions.sub(revolutions.round()));
        const [first, partner, stride] = style === "half" ? [pair, p.pairs, undefined] : [pair.mul(2), 1, 2];
        const store = (start: HostPointer, ofFirst: HostVector, ofPartner: HostVector): void => {
          start.at(first).store(ofFirst, { count, stride });
          start.at(first.add(partner)).store(ofPartner, { count, stride });
        };
        store(cosines, cosine, cosine);
        store(cosines.at(dim), sine.neg(), sine);
      });
    });
  });
});

interface RotateSpec {
  readonly precision: Precision;
  readonly style: RopeStyle;
  readonly tensors: readonly { readonly dtype: DType; readonly spacing: Spacing }[];
}

const rotateKernel = memoize((target: HostTarget, { precision, style, tensors: [from, to] }: RotateSpec) => {
  const params = {
    ...headParams(from.dtype, to.dtype),
    table: input(elementType(precision)),
    /** Each chunk copies a head here before it rotates it, since `y` may be `x`. */
    staging: output(elementType(precision)),
    stagingStride: u32,
    length: u32,
    heads: u32,
    dim: u32,
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "rope", target, precision, params }, (p, chunk) => {
    const staged = p.staging.at(chunk.mul(p.stagingStride)).at(MARGIN);
    forEachItem(chunk, p, (item) => {
      const [batch, token, head] = unravel(item, [p.length, p.heads]);
      const x = lineAt(p.x.at(dot([batch, head, token], p.xStrides)), from.spacing, p.xStrides[3]);
      const y = lineAt(p.y.at(dot([batch, head, token], p.yStrides)), to.spacing, p.yStrides[3]);
      const cosines = p.table.at(batch.mul(p.length).add(token).mul(p.dim).mul(2));
      const sines = cosines.at(p.dim);
      const half = p.dim.div(2);
      // With the first half staged again after the row, every partner is half a row on.
      const stage = (start: HostPointer, length: HostInt): void =>
        sweep(length, (index, count) => start.at(index).store(x.load(index, count)));
      stage(staged, p.dim);
      if (style === "half") stage(staged.at(p.dim), half);
      sweep(p.dim, (index, count) => {
        const own = staged.at(index);
        const isFirst = HostVector.of((lane) => lane % 2).eq(0);
        const partner = style === "half" ? own.at(half).load() : isFirst.select(own.at(1).load(), own.at(-1).load());
        const [cosine, sine] = [cosines, sines].map((row) => row.at(index).load({ count }));
        y.store(index, own.load().fma(cosine, partner.mul(sine)), count);
      });
    });
  });
});

export const hostRope: Algorithm<RopeProblem> = defineAlgorithm("rope/host-rope", "cpu", {
  name: "host-rope",
  plan(problem, planner) {
    const { x, output: y, style } = problem;
    const [batch, heads, length, dim] = x.shape;
    const { target } = hostOf(planner.hardware);
    const precision = precisionOfAll([x, y]);
    const tokens = batch * length;
    const table = planner.scratch({ shape: [batch, length, 2, dim], dtype: precision });
    const tabulate = tableKernel(target, frequencySource(problem), style, precision);
    launchItems(planner, tabulate, dim * ANGLE_WEIGHT, { ...angleArguments(problem), table, length, items: tokens });
    const { chunks, perChunk } = share(planner.hardware, tokens * heads, dim);
    const tensors = [x, y].map(({ dtype, strides }) => ({ dtype, spacing: spacingOf(strides[3]) }));
    const staging = planner.scratch({ shape: [chunks, roundUp(2 * (dim + MARGIN), MARGIN)], dtype: precision });
    planner.launchHost(rotateKernel(target, { precision, style, tensors }), chunks, {
      ...headArguments(problem),
      table,
      staging,
      stagingStride: staging.strides[0],
      length,
      heads,
      dim,
      items: tokens * heads,
      perChunk,
    });
  },
});
