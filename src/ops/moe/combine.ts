// Each token gathers its own rows and sums them in order, so there are no atomics and the bits never change.

import {
  HostInt,
  type HostTarget,
  HostVector,
  hostKernel,
  loop as loopOnHost,
  scratch,
  sweep,
  unravel as unravelOnHost,
  when as whenOnHost,
} from "../../compiler/host/index.js";
import { memoize } from "../../core/collections.js";
import { ceilDiv } from "../../core/integers.js";
import { dot, spacingOf, stridedInput, stridedOutput, strideParams } from "../../engines/axes.js";
import { offsetOf } from "../../engines/gpu.js";
import { forEachItem, hostOf, launchItems, lineAt } from "../../engines/host.js";
import { FLAG_PARAMS, type FlagArguments, refuse } from "../../engines/range-check.js";
import { precisionOfAll, withStrides } from "../../engines/views.js";
import {
  block,
  divisor,
  elementType,
  exit,
  input,
  kernel,
  loop,
  range,
  thread,
  u32,
  unravel,
  Vec,
  variable,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm, solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

const THREADS = 128;
/** A host kernel sums this many columns at a time. */
const SEGMENT = 2048;

/** result[t] = Σⱼ weights[t, j] × rows[slots[t, j]], without the slots that name no row. */
interface Combination {
  readonly rows: View;
  readonly result: View;
  readonly topK: number;
  readonly slots?: View;
  /** Refuses slots that are out of range, where they come from the caller. */
  readonly flag?: FlagArguments;
  readonly weights?: View;
  /** The rows are in the order of the assignments, so slots tell only which are dropped. */
  readonly isUnsorted?: boolean;
}

type CombineSpec = ReturnType<typeof describe>["spec"];

function combineParams({ tensors, weights, hasSlots, hasFlag }: CombineSpec) {
  return {
    rows: stridedInput(tensors[0].dtype, 2),
    result: stridedOutput(tensors[1].dtype, 2),
    slots: hasSlots ? { data: input(u32), strides: strideParams(2) } : undefined,
    weights: weights && stridedInput(weights, 2),
    flag: hasFlag ? FLAG_PARAMS : undefined,
    rowCount: u32,
    topK: u32,
    hidden: u32,
    pieces: divisor,
  };
}

function describe({ rows, result, slots, flag, weights, topK, isUnsorted = false }: Combination, pieceWidth: number) {
  const spec = {
    precision: precisionOfAll([rows, result, weights ?? result]),
    tensors: [rows, result].map(({ dtype, strides }) => ({ dtype, spacing: spacingOf(strides[1]) })),
    weights: weights?.dtype,
    hasSlots: slots !== undefined,
    hasFlag: flag !== undefined,
    isUnsorted,
  };
  const hidden = result.shape[1];
  const tensors = {
    rows: withStrides(rows),
    result: withStrides(result),
    slots: slots && withStrides(slots),
    weights: weights && withStrides(weights),
  };
  const pieces = ceilDiv(hidden, pieceWidth);
  return { spec, args: { ...tensors, flag, rowCount: rows.shape[0], topK, hidden, pieces } };
}

/** A block takes one piece of one token's row. */
const combineKernel = memoize((spec: CombineSpec, width: number) =>
  kernel({ name: "unpermuteTokens", threads: THREADS, params: combineParams(spec) }, (p) => {
    const real = elementType(spec.precision);
    const [token, piece] = unravel(block.x, [p.pieces]);
    const column = piece.mul(THREADS).add(thread.x).mul(width);
    exit(column.ge(p.hidden));
    const accumulator = range(width).map(() => variable(real.of(0)));
    loop(p.topK, (choice) => {
      const inOrder = token.mul(p.topK).add(choice);
      const slot = p.slots?.data.load(offsetOf([token, choice], p.slots.strides)) ?? inOrder;
      const mask = slot.lt(p.rowCount);
      if (p.flag) refuse(p.flag, slot.add(1).gt(p.rowCount), slot);
      const weight = p.weights?.data.load(offsetOf([token, choice], p.weights.strides), { mask }).to(real) ?? 1;
      const offset = offsetOf([spec.isUnsorted ? inOrder : slot, column], p.rows.strides);
      const row = p.rows.data.load(offset, { width, mask });
      for (const [lane, value] of row.to(real).lanes.entries())
        accumulator[lane].update((sum) => value.fma(weight, sum));
    });
    const { data, strides } = p.result;
    data.store(offsetOf([token, column], strides), Vec.of(accumulator.map((sum) => sum.get())).to(data.type));
  }),
);

const gpuCombine: Algorithm<Combination> = defineAlgorithm("moe/combine", "gpu", {
  name: "combine",
  plan(problem, planner) {
    const width = Math.min(problem.rows.widthAlong(1), problem.result.widthAlong(1));
    const { spec, args } = describe(problem, THREADS * width);
    planner.launch(combineKernel(spec, width), problem.result.shape[0] * args.pieces, args);
  },
});

const hostCombineKernel = memoize((spec: CombineSpec, target: HostTarget) => {
  const { precision, tensors } = spec;
  const params = { ...combineParams(spec), items: u32, perChunk: u32 };
  return hostKernel({ name: "unpermuteTokens", target, precision, params }, (p, chunk) => {
    const accumulator = scratch(precision, SEGMENT);
    forEachItem(chunk, p, (item) => {
      const [token, piece] = unravelOnHost(item, [p.pieces]);
      const first = piece.mul(SEGMENT);
      const columns = p.hidden.sub(first).min(SEGMENT);
      const lineOf = ({ data, strides }: typeof p.rows, row: typeof token, tensor: number) =>
        lineAt(data.at(dot([row, first], strides)), tensors[tensor].spacing, strides[1]);
      sweep(columns, (index) => accumulator.at(index).store(HostVector.of(0)));
      loopOnHost(p.topK, (choice) => {
        const inOrder = token.mul(p.topK).add(choice);
        const slot = p.slots?.data.at(dot([token, choice], p.slots.strides)).loadInt() ?? inOrder;
        // 0 ≤ slot < rowCount
        whenOnHost(HostInt.of(-1).lt(slot.min(p.rowCount.sub(1).sub(slot))), () => {
          const weight = p.weights?.data.at(dot([token, choice], p.weights.strides)).splat() ?? 1;
          const row = lineOf(p.rows, spec.isUnsorted ? inOrder : slot, 0);
          sweep(columns, (index, count) =>
            accumulator.at(index).store(row.load(index, count).fma(weight, accumulator.at(index).load())),
          );
        });
      });
      const result = lineOf(p.result, token, 1);
      sweep(columns, (index, count) => result.store(index, accumulator.at(index).load(), count));
    });
  });
});

const hostCombine: Algorithm<Combination> = defineAlgorithm("moe/host-combine", "cpu", {
  name: "host-combine",
  plan(problem, planner) {
    const { spec, args } = describe(problem, SEGMENT);
    const items = problem.result.shape[0] * args.pieces;
    const chosen = hostCombineKernel(spec, hostOf(planner.hardware).target);
    launchItems(planner, chosen, args.topK * Math.min(args.hidden, SEGMENT), { ...args, items });
  },
});

export function planCombination(planner: Planner, problem: Combination): void {
  if (problem.result.count > 0) solve([gpuCombine, hostCombine], problem, planner);
}
