// What attention's kernels share on every back end: the problem, its parameters, and which keys a query sees.
// The comments in this folder use FlashAttention's symbols: the scores S = scale · Q Kᵀ, the weights P = softmax(S),
// the output O = P V, the row max m, the row sum l = Σ e^(S − m), and the log-sum-exp L = m + log l.

import type { Integer } from "../../core/arithmetic.js";
import { type DType, type Precision, precisionOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import { stridedInput } from "../../engines/axes.js";
import { FLAG_PARAMS, type FlagArguments } from "../../engines/range-check.js";
import { withStrides } from "../../engines/views.js";
import { divisor, elementType, i32, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import type { AttentionResult } from "./results.js";

/** A query sees the keys from `left` before its diagonal to `right` after it. */
export interface Band<I> {
  readonly left: I;
  readonly right: I;
  /** One if the diagonal ends at the last key, zero if it starts at the first. */
  readonly alignsEnds: I;
  readonly queries: I;
}

export interface Attention {
  readonly q: View;
  readonly k: View;
  readonly v: View;
  /** Multiplies the products of `q` and `k` as they are stored, so it includes `keyScale`. */
  readonly scale: number;
  readonly keyScale: number;
  readonly valueScale: number;
  readonly softcap?: number;
  readonly band: Band<number>;
  /** The most keys that a sequence can have. */
  readonly capacity: number;
  /** Broadcast to `[batch, heads, queries, capacity]`. */
  readonly mask?: View;
  readonly lengths?: View;
  readonly table?: View;
  /** The flags that a GPU kernel raises to refuse a length or a page number. */
  readonly flags?: { readonly lengths?: FlagArguments; readonly pages?: FlagArguments };
  /** Its `mask` is broadcast to `[batch, heads, query blocks, key blocks]`. */
  readonly blocks?: { readonly mask: View; readonly queries: number; readonly keys: number };
}

export interface ForwardProblem extends Attention, AttentionResult {}

/** How the rows of a tensor lie along its last axis. */
export interface RowsSpec {
  readonly dtype: DType;
  readonly size: number;
  /** How many elements one GPU access can take. On the host it is two for a contiguous row, and otherwise one. */
  readonly width: number;
}

/** What every attention kernel is specialised on. Batch sizes and lengths are arguments, so they are not here. */
export interface AttentionSpec {
  readonly precision: Precision;
  readonly q: RowsSpec;
  readonly k: RowsSpec;
  readonly v: RowsSpec;
  readonly mask?: { readonly dtype: DType; readonly isContiguous: boolean };
  readonly hasLengths: boolean;
  readonly isPaged: boolean;
  readonly isSparse: boolean;
  readonly isCapped: boolean;
}

export type DescribeRows = (view: View) => RowsSpec;

export const gpuRows: DescribeRows = (view) => ({ dtype: view.dtype, size: view.shape[3], width: view.widthAlong(3) });
export const hostRows: DescribeRows = ({ dtype, shape, strides }) => ({
  dtype,
  size: shape[3],
  width: strides[3] === 1 ? 2 : 1,
});

export function specOf(problem: Attention, rows: DescribeRows): AttentionSpec {
  const { q, k, v, mask, lengths, table, blocks, softcap } = problem;
  return {
    precision: precisionOf(q.dtype),
    q: rows(q),
    k: rows(k),
    v: rows(v),
    mask: mask && { dtype: mask.dtype, isContiguous: mask.strides[3] === 1 },
    hasLengths: lengths !== undefined,
    isPaged: table !== undefined,
    isSparse: blocks !== undefined,
    isCapped: softcap !== undefined,
  };
}

export const isAdditive = ({ mask }: AttentionSpec): boolean => mask !== undefined && mask.dtype !== "bool";

/**
 * Kernels pack grouped-query heads ("PackGQA"). A group is `pack` query heads that share their keys, and its rows are
 * the queries of all those heads, with the head counting fastest. One load of a key then serves the whole group.
 */
export function attentionParams({ precision, q, k, v, mask, hasLengths, isPaged, isSparse, isCapped }: AttentionSpec) {
  return {
    q: stridedInput(q.dtype, 4),
    k: stridedInput(k.dtype, 4),
    v: stridedInput(v.dtype, 4),
    mask: mask && stridedInput(mask.dtype, 4),
    lengths: hasLengths ? { ...stridedInput("i32", 1), flag: FLAG_PARAMS } : undefined,
    pages: isPaged ? { ...stridedInput("i32", 2), size: divisor, last: i32, flag: FLAG_PARAMS } : undefined,
    blocks: isSparse ? { ...stridedInput("bool", 4), queries: divisor, keys: divisor } : undefined,
    band: { left: i32, right: i32, alignsEnds: i32, queries: i32 },
    capacity: i32,
    scale: elementType(precision),
    valueScale: elementType(precision),
    softcap: isCapped ? { cap: elementType(precision), inverse: elementType(precision) } : undefined,
    pack: divisor,
    rows: u32,
    groups: divisor,
    groupsPerKeyHead: divisor,
  };
}

export function attentionArguments(problem: Attention, pack: number) {
  const { q, k, v, mask, lengths, table, blocks, band, capacity, scale, valueScale, softcap, flags } = problem;
  return {
    q: withStrides(q),
    k: withStrides(k),
    v: withStrides(v),
    mask: mask && withStrides(mask),
    lengths: lengths && flags?.lengths && { ...withStrides(lengths), flag: flags.lengths },
    pages: table &&
      flags?.pages && { ...withStrides(table), size: Math.max(k.shape[2], 1), last: k.shape[0] - 1, flag: flags.pages },
    blocks: blocks && { ...withStrides(blocks.mask), queries: blocks.queries, keys: blocks.keys },
    band,
    capacity,
    scale,
    valueScale,
    softcap: softcap === undefined ? undefined : { cap: softcap, inverse: 1 / softcap },
    pack,
    rows: pack * band.queries,
    groups: q.shape[1] / pack,
    groupsPerKeyHead: headsPerKeyHeadOf(problem) / pack,
  };
}

/** How many query heads share one head of keys. */
export const headsPerKeyHeadOf = ({ q, k }: Attention): number => q.shape[1] / k.shape[1];

export interface Span<I> {
  readonly from: I;
  readonly to: I;
}

export const overlap = <I extends Integer<I>>(a: Span<I>, b: Span<I>): Span<I> => ({
  from: a.from.max(b.from),
  to: a.to.min(b.to),
});

/** The keys that a query sees, masks aside: 0 ≤ from ≤ to ≤ length. Neither bound falls as the query rises. */
export function visibleKeys<I extends Integer<I>>(band: Band<I>, length: I, query: I): Span<I> {
  const diagonal = query.add(length.sub(band.queries).mul(band.alignsEnds));
  const to = diagonal.add(band.right).add(1).min(length).max(0);
  return { from: diagonal.sub(band.left).max(0).min(to), to };
}

/** The most keys that `queries` neighbouring queries can see between them. */
export function keysInReach({ band, capacity }: Attention, queries: number): number {
  return Math.min(capacity, band.left + band.right + queries);
}

/** The floating-point operations of the forward pass, for ranking algorithms. */
export function flopsOf(problem: Attention): number {
  const { q, v } = problem;
  return 2 * product(q.shape.slice(0, 3)) * keysInReach(problem, 1) * (q.shape[3] + v.shape[3]);
}
