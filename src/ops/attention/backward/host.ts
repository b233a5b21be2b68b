// All three gradients in one pass. An item is one head of keys with the heads that share it, so each sum has one owner
// and one order. The sums for a block of keys stay in the cache; those for the queries wait in the workspace.

import {
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  loop,
  rarely,
  scratch,
  unravel,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv } from "../../../core/integers.js";
import { forEachItem, hostOf, share } from "../../../engines/host.js";
import { withStrides } from "../../../engines/views.js";
import { elementType, u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { hostAttentionCost, hostAttentionObstacle } from "../host/algorithms.js";
import { BLOCK_KEYS, KeyBlock } from "../host/key-block.js";
import { logSumExpOf, weightOf } from "../host/math.js";
import { Panels, SHORT_TILE } from "../host/panels.js";
import { FACTOR, PEAK, softmaxStep, TOTAL } from "../host/prefill.js";
import { elementAt, type Grid, piecesOf, rowOf } from "../host/rows.js";
import { overlap, Sequence, spanAt } from "../host/sequence.js";
import { probeTotal, sumLanes, whenNaN, withinCount } from "../host/slow-path.js";
import {
  type AttentionSpec,
  attentionArguments,
  attentionParams,
  flopsOf,
  hostRows,
  type Span,
  sharersOf,
  specOf,
  targetParams,
} from "../problem.js";
import { probe } from "../slow-path.js";
import { chooseStatistics, redoGradients } from "./host-slow-path.js";
import {
  type BackwardProblem,
  GRADIENTS,
  type GradientSpec,
  gradientArguments,
  gradientParams,
  gradientSpecOf,
} from "./problem.js";
import { isCoarse } from "./statistics.js";

/** The lines that the workspace has for each panel of rows. A weight is e^(score − shift − level), and the mean slope is negated. */
const SHIFT = 0;
const LEVEL = 1;
const MEAN = 2;
const SUMS = 3;
/** Of the forward pass's two products, against the five here. */
const PRODUCTS = 2.5;

const backwardKernel = memoize((spec: AttentionSpec & GradientSpec, target: HostTarget) => {
  const { precision } = spec;
  const dim = spec.k.size;
  const valueDim = spec.v.size;
  const params = {
    ...attentionParams(spec),
    ...gradientParams(spec),
    kept: targetParams(precision),
    inverseKeyScale: elementType(precision),
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "attention_backward", target, precision, params }, (p, chunk) => {
    const panels = new Panels(target, precision);
    const { width, lanes } = panels;
    const [queries, gradients, outputs, scores, slopes] = [dim, valueDim, valueDim, BLOCK_KEYS, BLOCK_KEYS].map(
      (lines) => panels.reserve(lines),
    );
    // These have a panel for each `width` columns, with a line for each key.
    const [keySums, valueSums] = [dim, valueDim].map((size) => {
      const slabs = ceilDiv(size, width);
      return { slabs, start: panels.reserve(BLOCK_KEYS, slabs), lines: panels.sizeOf(BLOCK_KEYS) / width };
    });

    forEachItem(chunk, p, (item) => {
      const [batch, group] = unravel(item, [p.groups]);
      const sequence = new Sequence(p, spec, batch, group);
      const forEachPanel = (body: (rows: Span<HostInt>, kept: HostPointer) => void): void =>
        void loop(p.rows.ceilDiv(width), (panel) =>
          body(overlap(spanAt(panel.mul(width), width), spanAt(0, p.rows)), elementAt(p.kept, [batch, group, panel])),
        );
      const rowsOf = (of: "q" | "output" | "gradOutput" | "gradQuery") => (row: HostInt) =>
        rowOf(p[of], spec[of], sequence.locate(row));

      /** Replaces a panel's coarse log-sum-exps by what its scores give. */
      const refine = (rows: Span<HostInt>, kept: HostPointer): void => {
        const found = panels.reserve(FACTOR + 1);
        panels.fill(found, TOTAL + 1, 0);
        panels.fill(found, PEAK + 1, LOWEST[precision]);
        panels.load(queries, rows, dim, rowsOf("q"), p.scale);
        const reach = sequence.keysOf(rows);
        loop({ ...reach, step: BLOCK_KEYS }, (start) => {
          const block = new KeyBlock(panels, sequence, start, reach);
          block.meet(rows, (keys) => {
            block.score(scores, queries, [rows, keys]);
            softmaxStep(1, panels, scores, keys.to.sub(keys.from), found);
          });
        });
        const [peaks, totals] = [PEAK, TOTAL].map((line) => panels.vectorsAt(found, line));
        const levels = panels.vectorsAt(kept, LEVEL);
        for (const [i, shift] of panels.vectorsAt(kept, SHIFT).entries()) {
          const given = shift.load();
          const { peak, total } = chooseStatistics(sequence, given, {
            peak: peaks[i].load(),
            total: totals[i].load(),
            shrink: HostVector.of(1),
          });
          // A total of zero may come of overflow, so it leads to the slow path.
          const doubt = isCoarse<HostVector>(spec, given).select(probeTotal(totals[i].load()), 0);
          shift.store(peak);
          levels[i].store(logSumExpOf(doubt, total));
        }
      };
      const probes = scratch(precision, lanes);
      probes.store(HostVector.of(0));
      const watch = (values: readonly HostVector[]): void =>
        probes.store(probe(HostVector.of(0), values).add(probes.load()));

      forEachPanel((rows, kept) => {
        panels.fill(kept, SUMS + dim + SHORT_TILE, 0);
        // Lanes past the last row repeat its scores, and must get no weight.
        panels.fill(kept, SHIFT + 1, Infinity);
        loop(rows, (row) => {
          const logSumExp = elementAt(p.logSumExp, sequence.locate(row)).splat();
          kept.at(row.sub(rows.from)).store(logSumExp.eq(-Infinity).select(0, logSumExp), { count: 1 });
        });
        const coarse = panels.vectorsAt(kept, SHIFT).map((shift) => isCoarse<HostVector>(spec, shift.load()));
        rarely(coarse.reduce((a, b) => a.bitwise("or", b)).any(), () => refine(rows, kept));
        panels.load(outputs, rows, valueDim, rowsOf("output"));
        panels.load(gradients, rows, valueDim, rowsOf("gradOutput"));
        loop(valueDim, (line) => {
          const [a, b] = [outputs, gradients].map((panel) => panels.vectorsAt(panel, line));
          for (const [i, mean] of panels.vectorsAt(kept, MEAN).entries())
            mean.store(a[i].load().neg().fma(b[i].load(), mean.load()));
        });
      });

      loop({ to: p.capacity, step: BLOCK_KEYS }, (start) => {
        for (const sums of [keySums, valueSums]) panels.fill(sums.start, sums.slabs * sums.lines, 0);
        const block = new KeyBlock(panels, sequence, start, spanAt(0, sequence.length));
        forEachPanel((rows, kept) =>
          block.meet(rows, (keys) => {
            const count = keys.to.sub(keys.from);
            const queryRows = panels.load(queries, rows, dim, rowsOf("q"), p.scale);
            const gradientRows = panels.load(gradients, rows, valueDim, rowsOf("gradOutput"));
            block.score(scores, queries, [rows, keys]);
            block.multiply("v", keys, gradients, slopes);
            const [shifts, levels, means] = [SHIFT, LEVEL, MEAN].map((line) => panels.vectorsAt(kept, line));
            loop(count, (line) => {
              const changes = panels.vectorsAt(slopes, line);
              for (const [i, place] of panels.vectorsAt(scores, line).entries()) {
                const weight = weightOf(1, place.load().sub(shifts[i].load()).sub(levels[i].load()));
                place.store(weight);
                changes[i].store(weight.mul(changes[i].load().fma(p.valueScale, means[i].load())));
              }
            });
            block.accumulate("k", keys, slopes, kept.at(SUMS * width), (old) => old);

            const sumOverRows = (into: typeof keySums, matrix: HostPointer, { start: panel, pitch }: Grid): void => {
              // A product overshoots, here into the sums of other keys.
              panels.fill(matrix.at(count.mul(width)), SHORT_TILE, 0);
              loop(into.slabs, (slab) =>
                panels.multiply({
                  matrix,
                  steps: [width, 1],
                  lines: count,
                  depth: rows.to.sub(rows.from),
                  panel: panel.at(slab.mul(width)),
                  pitch,
                  sums: into.start.at(slab.mul(into.lines).add(keys.from).sub(start).mul(width)),
                  initial: (old) => old,
                }),
              );
            };
            sumOverRows(keySums, slopes, queryRows);
            sumOverRows(valueSums, scores, gradientRows);
          }),
        );

        loop(p.capacity.sub(start).min(BLOCK_KEYS), (line) => {
          for (const of of ["gradKey", "gradValue"] as const) {
            const [sums, factor] = of === "gradKey" ? [keySums, p.inverseKeyScale] : [valueSums, 1];
            const from = sums.start.at(line.mul(width));
            const to = rowOf(p[of], spec[of], [batch, group, start.add(line)]);
            let found = HostVector.of(0);
            for (const piece of piecesOf(spec[of].size, lanes)) {
              const column = piece.at % width;
              const sum = from.at((piece.at - column) * sums.lines + column).load();
              to.store(piece, sum.mul(factor));
              found = probe(found, [piece.count ? withinCount(piece.count).select(sum, 0) : sum]);
            }
            watch([found]);
          }
        });
      });

      forEachPanel((rows, kept) => {
        for (const factor of panels.vectorsAt(kept, SHIFT)) factor.store(p.scale);
        panels.store(kept.at(SUMS * width), rows, dim, rowsOf("gradQuery"), kept);
        loop(dim, (line) => watch(panels.vectorsAt(kept, line.add(SUMS)).map((sum) => sum.load())));
      });
      whenNaN(sumLanes(probes.load()), () =>
        redoGradients(p, spec, sequence, lanes, elementAt(p.kept, [batch, group])),
      );
    });
  });
});

export const hostBackward: Algorithm<BackwardProblem> = defineAlgorithm("attention-backward/host-flash", "cpu", {
  name: "host-flash",
  obstacle: (problem, hardware) =>
    hostAttentionObstacle(
      problem,
      [problem.output, problem.logSumExp, ...GRADIENTS.map((of) => problem[of])],
      hardware,
    ),
  cost: (problem, hardware) => PRODUCTS * hostAttentionCost(problem, hardware),
  plan(problem, planner) {
    const { target } = hostOf(planner.hardware);
    const [batch, heads, , dim] = problem.k.shape;
    const spec = { ...specOf(problem, hostRows), ...gradientSpecOf(problem, hostRows) };
    const args = attentionArguments(problem, sharersOf(problem));
    const panels = new Panels(target, spec.precision);
    const shape = [batch, heads, ceilDiv(args.rows, panels.width), SUMS * panels.width + panels.sizeOf(dim)];
    const kept = withStrides(planner.scratch({ shape, dtype: spec.precision }));
    const items = batch * heads;
    const { chunks, perChunk } = share(planner.hardware, items, flopsOf(problem) / items / 8);
    planner.launchHost(backwardKernel(spec, target), chunks, {
      ...args,
      ...gradientArguments(problem),
      kept,
      inverseKeyScale: 1 / problem.keyScale,
      items,
      perChunk,
    });
  },
});
