// Writes new keys and values to their slots, both in one launch. A contiguous cache is a pool with one long page for
// each sequence, and no table.

import {
  type HostTarget,
  type HostVector,
  hostKernel,
  sweep,
  unravel as unravelOnHost,
  when,
} from "../../../compiler/host/index.js";
import type { Real } from "../../../core/arithmetic.js";
import { checkOptions } from "../../../core/check.js";
import { memoize } from "../../../core/collections.js";
import { type DType, precisionOf, REAL_DTYPES, sizeOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { FLOAT_FORMATS, isNarrowFloat, LOWEST } from "../../../core/floats.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { isDense } from "../../../core/shapes.js";
import { dot, spacingOf, stridedInput, strideParams } from "../../../engines/axes.js";
import { checkShaped, checkSizes, checkTyped } from "../../../engines/checks.js";
import { offsetOf, threadItem } from "../../../engines/gpu.js";
import { forEachItem, hostOf, launchItems, lineAt } from "../../../engines/host.js";
import { precisionOfAll, withStrides } from "../../../engines/views.js";
import { divisor, elementType, exit, type Float, i64, input, kernel, output, u32, unravel } from "../../../kernel.js";
import { defineOperator, type Planned, type Tensor, type View } from "../../../runtime/operator/index.js";
import { type Algorithm, defineAlgorithm, solve } from "../../../runtime/plan/algorithm.js";
import { checkStorageScale } from "../options.js";

export const CACHE_DTYPES: readonly DType[] = [...REAL_DTYPES, "e4m3", "e5m2"];
const THREADS = 128;
const MAX_ELEMENTS = 2 ** 31;

interface Destination {
  /** `[pages, heads, pageSize, dim]`, dense. */
  readonly keys: Tensor;
  readonly values: Tensor;
  /** `[batch, tokens]` and `[batch, maxPages]`, dense. */
  readonly positions: Tensor;
  readonly blockTable?: Tensor;
  readonly keyScale?: number;
  readonly valueScale?: number;
}

interface AppendProblem extends Planned<Destination> {
  /** The new keys and values, `[batch, heads, tokens, dim]`. */
  readonly sources: readonly View[];
}

type AppendSpec = ReturnType<typeof describe>["spec"];

function largestOf(dtype: DType): number {
  if (!isNarrowFloat(dtype)) return -LOWEST[precisionOf(dtype)];
  return FLOAT_FORMATS[dtype].values()[FLOAT_FORMATS[dtype].largest];
}

/** Whether a source is stored with a plain conversion, since none of its numbers can be too large for the cache. */
const isPlain = ({ stored, isScaled }: AppendSpec, source: DType): boolean =>
  !isScaled && largestOf(source) <= largestOf(stored);

/** Divides by the scale, and saturates. A NaN is kept. So is ∞, except in fp8, which follows PTX's `satfinite`. */
function scaleAndSaturate<V extends Real<V>>(value: V, stored: DType, scale: V | undefined): V {
  const largest = largestOf(stored);
  const bounded = (scale ? value.div(scale) : value).atLeast(-largest).atMost(largest);
  return sizeOf(stored) === 1 ? bounded : value.abs().eq(Infinity).select(value, bounded);
}

function appendParams({ sources, stored, isPaged, isScaled, precision }: AppendSpec) {
  return {
    sources: sources.map(({ dtype }) => stridedInput(dtype, 4)),
    pools: range(2).map(() => output(elementType(stored))),
    poolStrides: strideParams(3),
    scales: isScaled ? range(2).map(() => elementType(precision)) : undefined,
    positions: input(u32),
    table: isPaged ? { data: input(u32), stride: i64, pageSize: divisor, lastPage: u32 } : undefined,
    capacity: u32,
    tokens: divisor,
    heads: divisor,
    items: u32,
  };
}

function describe({ sources, keys, values, positions, blockTable, keyScale = 1, valueScale = 1 }: AppendProblem) {
  const [batch, heads, tokens, dim] = sources[0].shape;
  const pageSize = keys.shape[2];
  const spec = {
    sources: sources.map(({ dtype, strides }) => ({ dtype, spacing: spacingOf(strides[3]) })),
    stored: keys.dtype,
    isPaged: blockTable !== undefined,
    isScaled: keyScale !== 1 || valueScale !== 1,
    precision: precisionOfAll([...sources, keys]),
  };
  const args = {
    sources: sources.map(withStrides),
    pools: [keys, values],
    poolStrides: keys.strides.slice(0, 3),
    scales: spec.isScaled ? [keyScale, valueScale] : undefined,
    positions,
    table: blockTable && { data: blockTable, stride: blockTable.strides[0], pageSize, lastPage: keys.shape[0] - 1 },
    capacity: pageSize * (blockTable?.shape[1] ?? 1),
    tokens,
    heads,
  };
  return { spec, args, rows: batch * heads * tokens, dim };
}

const appendKernel = memoize((spec: AppendSpec, width: number) =>
  kernel({ name: "appendKv", threads: THREADS, params: { ...appendParams(spec), pieces: divisor } }, (p) => {
    const item = threadItem(THREADS, p.items);
    const [row, head, piece] = unravel(item, [p.heads, p.pieces]);
    const [batch, token] = unravel(row, [p.tokens]);
    const column = piece.mul(width);
    const loaded = p.sources.map(({ data, strides }) =>
      data.load(offsetOf([batch, head, token, column], strides), { width }),
    );
    const position = p.positions.load(row);
    exit(position.ge(p.capacity));
    const { table } = p;
    const page =
      table?.data.load(offsetOf([batch, position.div(table.pageSize)], [table.stride, 1])).min(table.lastPage) ?? batch;
    const slot = table ? position.rem(table.pageSize) : position;
    const offset = offsetOf([page, head, slot, column], [...p.poolStrides, 1]);
    for (const [i, pool] of p.pools.entries()) {
      const fit = (value: Float): Float => scaleAndSaturate<Float>(value, spec.stored, p.scales?.[i]);
      const values = isPlain(spec, spec.sources[i].dtype)
        ? loaded[i]
        : loaded[i].to<Float>(elementType(spec.precision)).map(fit);
      pool.store(offset, values.to(pool.type));
    }
  }),
);

const gpuAppend: Algorithm<AppendProblem> = defineAlgorithm("kv-cache/append", "gpu", {
  name: "kv-cache",
  plan(problem, planner) {
    const { spec, args, rows, dim } = describe(problem);
    const width = Math.min(...[...problem.sources, ...args.pools].map((view) => view.widthAlong(3)));
    const pieces = dim / width;
    const items = (rows * dim) / width;
    planner.launch(appendKernel(spec, width), ceilDiv(items, THREADS), { ...args, pieces, items });
  },
});

const hostAppendKernel = memoize((spec: AppendSpec, target: HostTarget) => {
  const params = { ...appendParams(spec), dim: u32, perChunk: u32 };
  return hostKernel({ name: "appendKv", target, precision: spec.precision, params }, (p, chunk) => {
    forEachItem(chunk, p, (item) => {
      const [row, head] = unravelOnHost(item, [p.heads]);
      const [batch, token] = unravelOnHost(row, [p.tokens]);
      const position = p.positions.at(row).loadInt();
      when(position.max(0).min(p.capacity.sub(1)).eq(position), () => {
        const { table } = p;
        const entry = table?.data.at(batch.mul(table.stride).add(position.div(table.pageSize))).loadInt();
        const page = table && entry ? entry.min(table.lastPage).max(0) : batch;
        const offset = dot([page, head, table ? position.rem(table.pageSize) : position], p.poolStrides);
        for (const [i, { data, strides }] of p.sources.entries()) {
          const source = lineAt(data.at(dot([batch, head, token], strides)), spec.sources[i].spacing, strides[3]);
          const slot = p.pools[i].at(offset);
          const fit = (value: HostVector): HostVector =>
            isPlain(spec, spec.sources[i].dtype)
              ? value
              : scaleAndSaturate<HostVector>(value, spec.stored, p.scales?.[i]);
          sweep(p.dim, (index, count) => slot.at(index).store(fit(source.load(index, count)), { count }));
        }
      });
    });
  });
});

const hostAppend: Algorithm<AppendProblem> = defineAlgorithm("kv-cache/host-append", "cpu", {
  name: "host-kv-cache",
  plan(problem, planner) {
    const { spec, args, rows, dim } = describe(problem);
    const chosen = hostAppendKernel(spec, hostOf(planner.hardware).target);
    launchItems(planner, chosen, 2 * dim, { ...args, dim, items: rows });
  },
});

/** A `KvCache` always passes this check, but the command line can call `append` with anything. */
function checkDestination(cache: Planned<Destination>): void {
  checkOptions("cache", cache, ["keys", "values", "positions", "blockTable", "keyScale", "valueScale"]);
  const check = (key: keyof Destination, dtypes: readonly DType[], sizes: readonly (number | string)[]): View => {
    const name = `cache.${key}`;
    const view = checkSizes(name, checkTyped(name, cache[key], dtypes), sizes);
    return isDense(view, "contiguous") ? view : fail("INVALID_ARGUMENT", `${name} must be contiguous`);
  };
  const [sequences] = check("positions", ["i32"], ["sequences", "tokens"]).shape;
  const isPaged = cache.blockTable !== undefined;
  if (isPaged) check("blockTable", ["i32"], [sequences, "maxPages"]);
  const keys = check("keys", CACHE_DTYPES, [isPaged ? "pages" : sequences, "heads", "pageSize", "dim"]);
  check("values", [keys.dtype], keys.shape);
  for (const key of ["keyScale", "valueScale"] as const) checkStorageScale(`cache.${key}`, cache[key] ?? 1);
}

export const append: (k: Tensor, v: Tensor, cache: Destination) => { keys: Tensor; values: Tensor } = defineOperator({
  name: "append",
  parameters: ["k", "v", "cache"],
  infer(results, k, v, cache) {
    checkDestination(cache);
    const [sequences, tokens] = cache.positions.shape;
    const shape = cache.keys.shape.with(0, sequences).with(2, tokens);
    const sources = Object.entries({ k, v }).map(([name, view]) =>
      checkShaped(name, view, shape, "the step's [sequences, heads, tokens, dim]"),
    );
    if (k.count > MAX_ELEMENTS) fail("UNSUPPORTED", `a step may append up to 2^31 elements, got ${k.count}`);
    const [keys, values] = [cache.keys, cache.values].map((pool) => results.add(pool, pool, { name: "the cache" }));
    return { result: { keys, values }, problem: { ...cache, sources } };
  },
  plan(planner, { problem }) {
    if (problem.sources[0].count > 0 && problem.keys.count > 0) solve([gpuAppend, hostAppend], problem, planner);
  },
  // A sequence gets one token, since two random positions might be the same slot.
  examples: [
    '3x2x1x20 3x2x1x20 {"keys":"@3x2x5x20","values":"@3x2x5x20","positions":"@3x1:i32:0..4"}',
    '1x3x1x9 1x3x1x9 {"keys":"@4x3x2x9:e4m3","values":"@4x3x2x9:e4m3","positions":"@1x1:i32:0..5","blockTable":"@1x3:i32:0..3","keyScale":0.5}',
  ],
});
