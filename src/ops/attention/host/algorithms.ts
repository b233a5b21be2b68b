import type { Hardware } from "../../../backends/backend.js";
import { lanesOf } from "../../../compiler/host/index.js";
import { precisionOf } from "../../../core/dtypes.js";
import { ceilDiv, clamp, range, roundUp } from "../../../core/integers.js";
import { CPU, hostOf, launchItems, narrowTarget } from "../../../engines/host.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import { planInSplits } from "../merge/plan.js";
import {
  type Attention,
  attentionArguments,
  type ForwardProblem,
  flopsOf,
  headsPerKeyHeadOf,
  hostRows,
  keysInReach,
  specOf,
} from "../problem.js";
import { resultArguments, resultSpecOf } from "../results.js";
import { decodeKernel } from "./decode.js";
import { panelWidth } from "./panels.js";
import { prefillKernel, tilePanelsOf } from "./prefill.js";

/** The decoding kernel is unrolled over its heads and over their elements, so both are bounded. */
const MAX_DECODE_HEADS = 8;
const MAX_DECODE_DIM = 512;
/** Fewer keys than this are not worth a second launch to merge them. */
const MIN_SPLIT_KEYS = 512;
/** With more rows than this, transposing them into panels for the prefill kernel pays. */
const MAX_DECODE_ROWS = 8;

function hostAttentionCost(problem: Attention, hardware: Hardware): number {
  const { target, threads } = hostOf(hardware);
  return flopsOf(problem) / (4 * lanesOf(target, precisionOf(problem.q.dtype)) * CPU.cyclesPerSecond * threads);
}

export const hostPrefill: Algorithm<ForwardProblem> = defineAlgorithm("attention/host-flash", "cpu", {
  name: "host-flash",
  cost: hostAttentionCost,
  plan(problem, planner) {
    const { q, k } = problem;
    const { target, threads } = hostOf(planner.hardware);
    const spec = { ...specOf(problem, hostRows), ...resultSpecOf(problem, hostRows) };
    const args = attentionArguments(problem, headsPerKeyHeadOf(problem));
    const sequences = q.shape[0] * k.shape[1];
    const width = panelWidth(target, spec.precision);
    // Tall tiles pack each key fewer times, but every thread should have a few.
    const wanted = Math.max(
      ceilDiv(args.rows, tilePanelsOf(spec, target) * width),
      threads > 1 ? ceilDiv(4 * threads, sequences) : 1,
    );
    const tileRows = roundUp(ceilDiv(args.rows, wanted), width);
    const tiles = ceilDiv(args.rows, tileRows);
    const items = sequences * tiles;
    const all = { ...args, ...resultArguments(problem), tileRows, tiles, items };
    launchItems(planner, prefillKernel(spec, target), flopsOf(problem) / items / 16, all);
  },
});

/** Decoding is bound by memory, so it keeps to eight lanes. With sixteen it could not take heads of 40 or 72. */
export const hostDecode: Algorithm<ForwardProblem> = defineAlgorithm("attention/host-decode", "cpu", {
  name: "host-decode",
  obstacle(problem, hardware) {
    const lanes = lanesOf(narrowTarget(hardware), precisionOf(problem.q.dtype));
    const fits = ({ shape, strides }: View): boolean =>
      strides[3] === 1 && shape[3] % lanes === 0 && shape[3] <= MAX_DECODE_DIM;
    return fits(problem.k) && fits(problem.v) ? undefined : "its keys and values must be contiguous whole vectors";
  },
  cost: (problem, hardware) =>
    hostAttentionCost(problem, hardware) *
    (headsPerKeyHeadOf(problem) * problem.band.queries <= MAX_DECODE_ROWS ? 0.5 : 2),
  plan(problem, planner) {
    const target = narrowTarget(planner.hardware);
    const { threads } = hostOf(planner.hardware);
    const pack = 1 + range(MAX_DECODE_HEADS).findLastIndex((i) => headsPerKeyHeadOf(problem) % (i + 1) === 0);
    const args = attentionArguments(problem, pack);
    const whole = problem.q.shape[0] * args.groups * problem.band.queries;
    const mostSplits = Math.max(Math.floor(keysInReach(problem, 1) / MIN_SPLIT_KEYS), 1);
    const splits = clamp(whole < threads ? ceilDiv(2 * threads, whole) : 1, 1, mostSplits);
    const items = whole * splits;
    planInSplits(planner, problem, splits, (into) => {
      const spec = { ...specOf(problem, hostRows), ...resultSpecOf(into, hostRows) };
      const all = { ...args, ...resultArguments(into), splits, items };
      launchItems(planner, decodeKernel(spec, pack, target), flopsOf(problem) / items / 8, all);
    });
  },
});
