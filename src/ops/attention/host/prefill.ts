// FlashAttention on the CPU, for many queries. An item is a tile of rows, which goes through the keys a block at a
// time.

import {
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  loop,
  unravel,
  VectorVariable,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { clamp } from "../../../core/integers.js";
import { forEachItem, sumLanes } from "../../../engines/host.js";
import { u32 } from "../../../kernel.js";
import { reciprocalOrZero } from "../merge/problem.js";
import { type AttentionSpec, attentionParams, overlap, type Span } from "../problem.js";
import { type ResultSpec, resultParams } from "../results.js";
import { nanUnlessFinite } from "../slow-path.js";
import { BLOCK_KEYS, KeyBlock } from "./key-block.js";
import { Panels, panelWidth } from "./panels.js";
import { elementAt, rowOf } from "./rows.js";
import { Sequence, spanAt } from "./sequence.js";
import { attendSlowly, nanUnlessPositive, whenNaN } from "./slow-path.js";
import { CORRECTION, logSumExpOf, ROW_MAX, ROW_SUM, resetStatistics, scoreUnit, softmaxStep } from "./softmax.js";

const MAX_TILE_PANELS = 32;

/** The most panels in a tile. Their queries and accumulators stay in the L2 cache, beside a block of keys. */
export function tilePanelsOf({ precision, k, v }: AttentionSpec, target: HostTarget): number {
  const bytes = panelWidth(target, precision) * (k.size + v.size) * sizeOf(precision);
  return clamp(Math.floor(target.cacheBytes / 2 / bytes), 1, MAX_TILE_PANELS);
}

export const prefillKernel = memoize((spec: AttentionSpec & ResultSpec, target: HostTarget) => {
  const { precision } = spec;
  const dim = spec.k.size;
  const valueDim = spec.v.size;
  const params = {
    ...attentionParams(spec),
    ...resultParams(spec),
    tileRows: u32,
    tiles: u32,
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "attention_prefill", target, precision, params }, (p, chunk) => {
    const panels = new Panels(target, precision);
    const state = [dim, valueDim, CORRECTION + 1].map((lines) => ({
      lines,
      start: panels.reserve(lines, tilePanelsOf(spec, target)),
    }));
    const scores = panels.reserve(BLOCK_KEYS);

    forEachItem(chunk, p, (item) => {
      const [batch, group, index] = unravel(item, [p.groups, p.tiles]);
      const sequence = new Sequence(p, spec, batch, group);
      const tile = overlap(spanAt(index.mul(p.tileRows), p.tileRows), spanAt(0, p.rows));
      const forEachPanel = (body: (rows: Span<HostInt>, ...state: HostPointer[]) => void): void =>
        panels.forEach(tile, (rows, panel) =>
          body(rows, ...state.map(({ lines, start }) => start.at(panel.mul(panels.sizeOf(lines))))),
        );
      const rowsOf = (of: "q" | "output") => (row: HostInt) => rowOf(p[of], spec[of], sequence.locate(row));

      forEachPanel((rows, queries, accumulator, statistics) => {
        panels.load(queries, rows, dim, rowsOf("q"), p.scale.mul(scoreUnit(spec)));
        panels.fill(accumulator, valueDim, 0);
        resetStatistics(panels, statistics);
      });

      const reach = sequence.keysOf(tile);
      loop({ from: reach.from.sub(reach.from.rem(BLOCK_KEYS)), to: reach.to, step: BLOCK_KEYS }, (start) => {
        const block = new KeyBlock(panels, sequence, start, reach);
        forEachPanel((rows, queries, accumulator, statistics) =>
          block.withVisibleKeys(rows, (keys) => {
            // S = scale · Q Kᵀ, masked
            block.score(scores, queries, [rows, keys]);
            softmaxStep(scoreUnit(spec), panels, scores, keys.to.sub(keys.from), statistics);
            // O = e^(m_old − m) O + P V
            const corrections = panels.vectorsAt(statistics, CORRECTION);
            block.accumulate("v", keys, scores, accumulator, (old, i) => old.mul(corrections[i].load()));
          }),
        );
      });

      // The epilogue stores O / l. The line of corrections now holds the factor for that.
      forEachPanel((rows, _queries, accumulator, statistics) => {
        const [rowMaxes, rowSums, factors] = [ROW_MAX, ROW_SUM, CORRECTION].map((line) =>
          panels.vectorsAt(statistics, line),
        );
        for (const [i, rowSum] of rowSums.entries())
          factors[i].store(reciprocalOrZero<HostVector>(rowSum.load()).mul(p.valueScale));
        panels.store(accumulator, rows, valueDim, rowsOf("output"), factors[0]);
        const { logSumExp } = p;
        if (logSumExp) {
          for (const [i, rowMax] of rowMaxes.entries())
            rowMax.store(logSumExpOf(rowMax.load().div(scoreUnit(spec)), rowSums[i].load()));
          loop(rows, (row) =>
            elementAt(logSumExp, sequence.locate(row)).store(rowMaxes[0].at(row.sub(rows.from)).splat(), { count: 1 }),
          );
        }

        // A row that holds ∞ or NaN, or has no weight, takes the slow path.
        const probes = rowSums.map((rowSum) => new VectorVariable(nanUnlessPositive(rowSum.load())));
        loop(valueDim, (line) => {
          for (const [i, sum] of panels.vectorsAt(accumulator, line).entries())
            probes[i].set(nanUnlessFinite<HostVector>(probes[i], [sum.load()]));
        });
        whenNaN(sumLanes(probes.reduce<HostVector>((a, b) => a.add(b), HostVector.of(0))), () => {
          for (const [i, rowSum] of rowSums.entries()) rowSum.store(probes[i]);
          loop(rows, (row) =>
            whenNaN(rowSums[0].at(row.sub(rows.from)).splat(), () =>
              attendSlowly(p, spec, sequence, { row, lanes: panels.lanes, keys: reach }),
            ),
          );
        });
      });
    });
  });
});
