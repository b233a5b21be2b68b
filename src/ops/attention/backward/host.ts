// dQ, dK and dV in one pass. An item is one head of keys with the query heads that share it, so each sum has one owner
// and one order. The accumulators of a block of keys stay in the cache, and the queries' wait in the workspace.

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
import { ceilDiv } from "../../../core/integers.js";
import { stridedOutput } from "../../../engines/axes.js";
import { forEachItem, hostOf, launchItems, sumLanes } from "../../../engines/host.js";
import { withStrides } from "../../../engines/views.js";
import { elementType, u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { BLOCK_KEYS, KeyBlock } from "../host/key-block.js";
import { Panels, SHORT_TILE } from "../host/panels.js";
import { elementAt, piecesOf, rowOf, type ScratchMatrix } from "../host/rows.js";
import { Sequence, spanAt } from "../host/sequence.js";
import { nanUnlessPositive, whenNaN, withinCount } from "../host/slow-path.js";
import { CORRECTION, logSumExpOf, ROW_MAX, ROW_SUM, resetStatistics, softmaxStep, weightOf } from "../host/softmax.js";
import {
  type AttentionSpec,
  attentionArguments,
  attentionParams,
  flopsOf,
  headsPerKeyHeadOf,
  hostRows,
  type Span,
  specOf,
} from "../problem.js";
import { nanUnlessFinite } from "../slow-path.js";
import { chooseStatistics, redoGradients } from "./host-slow-path.js";
import {
  type BackwardProblem,
  type GradientSpec,
  gradientArguments,
  gradientParams,
  gradientSpecOf,
} from "./problem.js";
import { isCoarse } from "./statistics.js";

/** A panel's lines in the workspace: the two terms of P = e^(S − shift − logSum), −D, and dQ's accumulator. */
const SHIFT = 0;
const LOG_SUM = 1;
const DELTA = 2;
const GRAD_QUERY = 3;

const backwardKernel = memoize((spec: AttentionSpec & GradientSpec, target: HostTarget) => {
  const { precision } = spec;
  const dim = spec.k.size;
  const valueDim = spec.v.size;
  const params = {
    ...attentionParams(spec),
    ...gradientParams(spec),
    state: stridedOutput(precision, 4),
    inverseKeyScale: elementType(precision),
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "attention_backward", target, precision, params }, (p, chunk) => {
    const panels = new Panels(target, precision);
    const { width, lanes } = panels;
    const [queries, gradients, outputs, scores, gradWeights] = [dim, valueDim, valueDim, BLOCK_KEYS, BLOCK_KEYS].map(
      (lines) => panels.reserve(lines),
    );
    const slopes = spec.isCapped ? panels.reserve(BLOCK_KEYS) : undefined;
    // The accumulators of dK and dV have a panel for each `width` columns, with a line for each key.
    const [gradKeys, gradValues] = [dim, valueDim].map((size) => {
      const slabs = ceilDiv(size, width);
      return { slabs, start: panels.reserve(BLOCK_KEYS, slabs), lines: panels.sizeOf(BLOCK_KEYS) / width };
    });

    forEachItem(chunk, p, (item) => {
      const [batch, group] = unravel(item, [p.groups]);
      const sequence = new Sequence(p, spec, batch, group);
      const forEachPanel = (body: (rows: Span<HostInt>, state: HostPointer) => void): void =>
        panels.forEach(spanAt(0, p.rows), (rows, panel) => body(rows, elementAt(p.state, [batch, group, panel])));
      const rowsOf = (of: "q" | "output" | "gradOutput" | "gradQuery") => (row: HostInt) =>
        rowOf(p[of], spec[of], sequence.locate(row));

      /** Replaces a panel's coarse log-sum-exps by the m and log l that its scores give. */
      const refine = (rows: Span<HostInt>, state: HostPointer): void => {
        const found = panels.reserve(CORRECTION + 1);
        resetStatistics(panels, found);
        panels.load(queries, rows, dim, rowsOf("q"), p.scale);
        const reach = sequence.keysOf(rows);
        loop({ ...reach, step: BLOCK_KEYS }, (start) => {
          const block = new KeyBlock(panels, sequence, start, reach);
          block.withVisibleKeys(rows, (keys) => {
            block.score(scores, queries, [rows, keys]);
            softmaxStep(1, panels, scores, keys.to.sub(keys.from), found);
          });
        });
        const [rowMaxes, rowSums] = [ROW_MAX, ROW_SUM].map((line) => panels.vectorsAt(found, line));
        const logSums = panels.vectorsAt(state, LOG_SUM);
        for (const [i, shift] of panels.vectorsAt(state, SHIFT).entries()) {
          const given = shift.load();
          const own = { rowMax: rowMaxes[i].load(), rowSum: rowSums[i].load(), downscale: HostVector.of(1) };
          const { rowMax, rowSum } = chooseStatistics(sequence, given, own);
          // A row sum of zero may come from overflow, so it leads to the slow path.
          const nanIfEmpty = isCoarse<HostVector>(spec, given).select(nanUnlessPositive(rowSums[i].load()), 0);
          shift.store(rowMax);
          logSums[i].store(logSumExpOf(nanIfEmpty, rowSum));
        }
      };
      const probes = scratch(precision, lanes);
      probes.store(HostVector.of(0));
      const noteNonFinite = (values: readonly HostVector[]): void =>
        probes.store(nanUnlessFinite(HostVector.of(0), values).add(probes.load()));

      forEachPanel((rows, state) => {
        panels.fill(state, GRAD_QUERY + dim + SHORT_TILE, 0);
        // Lanes past the last row repeat its scores, and must get no weight.
        panels.fill(state, SHIFT + 1, Infinity);
        loop(rows, (row) => {
          const logSumExp = elementAt(p.logSumExp, sequence.locate(row)).splat();
          state.at(row.sub(rows.from)).store(logSumExp.eq(-Infinity).select(0, logSumExp), { count: 1 });
        });
        const coarse = panels.vectorsAt(state, SHIFT).map((shift) => isCoarse<HostVector>(spec, shift.load()));
        rarely(coarse.reduce((a, b) => a.bitwise("or", b)).any(), () => refine(rows, state));
        // D = dO · O
        panels.load(outputs, rows, valueDim, rowsOf("output"));
        panels.load(gradients, rows, valueDim, rowsOf("gradOutput"));
        loop(valueDim, (line) => {
          const [a, b] = [outputs, gradients].map((panel) => panels.vectorsAt(panel, line));
          for (const [i, delta] of panels.vectorsAt(state, DELTA).entries())
            delta.store(a[i].load().neg().fma(b[i].load(), delta.load()));
        });
      });

      loop({ to: p.capacity, step: BLOCK_KEYS }, (start) => {
        for (const accumulator of [gradKeys, gradValues])
          panels.fill(accumulator.start, accumulator.slabs * accumulator.lines, 0);
        const block = new KeyBlock(panels, sequence, start, spanAt(0, sequence.length));
        forEachPanel((rows, state) =>
          block.withVisibleKeys(rows, (keys) => {
            const count = keys.to.sub(keys.from);
            const queryRows = panels.load(queries, rows, dim, rowsOf("q"), p.scale);
            const gradientRows = panels.load(gradients, rows, valueDim, rowsOf("gradOutput"));
            // S = scale · Q Kᵀ, dP = dO Vᵀ, and then in their places P and dS = P ∘ (dP − D)
            block.score(scores, queries, [rows, keys], slopes);
            block.multiply("v", keys, gradients, gradWeights);
            const [shifts, logSums, deltas] = [SHIFT, LOG_SUM, DELTA].map((line) => panels.vectorsAt(state, line));
            loop(count, (line) => {
              const gradScores = panels.vectorsAt(gradWeights, line);
              for (const [i, place] of panels.vectorsAt(scores, line).entries()) {
                const weight = weightOf(1, place.load().sub(shifts[i].load()).sub(logSums[i].load()));
                place.store(weight);
                const factor = slopes ? weight.mul(panels.vectorsAt(slopes, line)[i].load()) : weight;
                gradScores[i].store(factor.mul(gradScores[i].load().fma(p.valueScale, deltas[i].load())));
              }
            });
            // dQ += dS K
            block.accumulate("k", keys, gradWeights, state.at(GRAD_QUERY * width), (old) => old);

            const sumOverRows = (
              into: typeof gradKeys,
              matrix: HostPointer,
              { start: panel, pitch }: ScratchMatrix,
            ) => {
              // A product writes a few lines too many, here to the accumulators of other keys, so those lines must add
              // zeros.
              panels.fill(matrix.at(count.mul(width)), SHORT_TILE, 0);
              loop(into.slabs, (slab) =>
                panels.multiply({
                  matrix,
                  steps: [width, 1],
                  lines: count,
                  depth: rows.to.sub(rows.from),
                  panel: panel.at(slab.mul(width)),
                  pitch,
                  result: into.start.at(slab.mul(into.lines).add(keys.from).sub(start).mul(width)),
                  initial: (old) => old,
                }),
              );
            };
            // dK += dSᵀ Q, and dV += Pᵀ dO
            sumOverRows(gradKeys, gradWeights, queryRows);
            sumOverRows(gradValues, scores, gradientRows);
          }),
        );

        loop(p.capacity.sub(start).min(BLOCK_KEYS), (line) => {
          for (const of of ["gradKey", "gradValue"] as const) {
            const [accumulator, factor] = of === "gradKey" ? [gradKeys, p.inverseKeyScale] : [gradValues, 1];
            const from = accumulator.start.at(line.mul(width));
            const to = rowOf(p[of], spec[of], [batch, group, start.add(line)]);
            let found = HostVector.of(0);
            for (const piece of piecesOf(spec[of].size, lanes)) {
              const column = piece.at % width;
              const sum = from.at((piece.at - column) * accumulator.lines + column).load();
              to.store(piece, sum.mul(factor));
              found = nanUnlessFinite(found, [piece.count ? withinCount(piece.count).select(sum, 0) : sum]);
            }
            noteNonFinite([found]);
          }
        });
      });

      forEachPanel((rows, state) => {
        for (const factor of panels.vectorsAt(state, SHIFT)) factor.store(p.scale);
        panels.store(state.at(GRAD_QUERY * width), rows, dim, rowsOf("gradQuery"), state);
        loop(dim, (line) => noteNonFinite(panels.vectorsAt(state, line.add(GRAD_QUERY)).map((sum) => sum.load())));
      });
      whenNaN(sumLanes(probes.load()), () =>
        redoGradients(p, spec, sequence, lanes, elementAt(p.state, [batch, group])),
      );
    });
  });
});

export const hostBackward: Algorithm<BackwardProblem> = defineAlgorithm("attention-backward/host-flash", "cpu", {
  name: "host-flash",
  plan(problem, planner) {
    const { target } = hostOf(planner.hardware);
    const [batch, heads, , dim] = problem.k.shape;
    const spec = { ...specOf(problem, hostRows), ...gradientSpecOf(problem, hostRows) };
    const args = attentionArguments(problem, headsPerKeyHeadOf(problem));
    const panels = new Panels(target, spec.precision);
    const shape = [batch, heads, ceilDiv(args.rows, panels.width), GRAD_QUERY * panels.width + panels.sizeOf(dim)];
    const state = withStrides(planner.scratch({ shape, dtype: spec.precision }));
    const items = batch * heads;
    const all = { ...args, ...gradientArguments(problem), state, inverseKeyScale: 1 / problem.keyScale, items };
    launchItems(planner, backwardKernel(spec, target), flopsOf(problem) / items / 8, all);
  },
});
