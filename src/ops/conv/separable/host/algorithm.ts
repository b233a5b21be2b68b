import type { Hardware } from "../../../../backends/backend.js";
import { precisionOf, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, clamp, range, roundUp } from "../../../../core/integers.js";
import { NO_EPILOGUE } from "../../../../engines/epilogue.js";
import { blockingFor, MAX_BLOCK, panelWidth } from "../../../../engines/gemm/host/blocking.js";
import { packKernel } from "../../../../engines/gemm/host/pack.js";
import { operandArguments, operandSpec, simplifyOperand } from "../../../../engines/gemm/operand.js";
import type { GemmProblem } from "../../../../engines/gemm/problem.js";
import { describeResult, resultArguments, resultSpec } from "../../../../engines/gemm/result.js";
import { CPU, hostOf, WAKE_CYCLES, withSuitedVectors } from "../../../../engines/host.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { filteringCycles, hostArguments, hostSpec, scatterCycles, withRows } from "../../direct/host/spec.js";
import { sizeObstacle } from "../../direct/problem.js";
import { filterCount, pixelCount } from "../../geometry.js";
import { asProduct } from "../../implicit-gemm.js";
import { type SeparableProblem, stagesOf } from "../problem.js";
import { fusedKernel, TILE_ROWS } from "./kernel.js";

/** The pointwise product with a row per pixel, and its depth in the order of the depthwise stage's packed filters. */
function productOf(problem: SeparableProblem): GemmProblem {
  const [{ geometry, x }, pointwise] = stagesOf(problem);
  const { a, b, output, epilogue = NO_EPILOGUE } = asProduct(pointwise);
  const { groups, outputChannels } = geometry;
  const stride = pointwise.weight.strides[1];
  const depth = [
    { size: outputChannels, stride },
    { size: groups, stride: outputChannels * stride },
  ];
  return {
    a: simplifyOperand(a),
    b: simplifyOperand({ ...b, depth }),
    given: { a, b },
    result: describeResult(output, epilogue, a.batch.length, a.outer.length),
    batches: 1,
    m: pixelCount(geometry),
    n: filterCount(pointwise.geometry),
    k: filterCount(geometry),
    parts: 1,
    partDepth: filterCount(geometry),
    dtype: x.dtype,
    precision: precisionOf(x.dtype),
    allowTf32: false,
  };
}

/** Rough costs in cycles: per weight that a chunk fetches, and per chunk. */
const CYCLES = { fetch: 0.25, chunk: 2000 } as const;
/** The share of the first-level cache that a batch of the intermediate may take. */
const BATCH_BYTES = 12288;

/**
 * Threads get different pixels. Where those are few they get different filters, and each repeats the depthwise stage.
 */
function schedulesFor(problem: SeparableProblem, hardware: Hardware) {
  const { target, threads } = hostOf(hardware);
  const product = productOf(problem);
  const spec = hostSpec(problem.depthwise, target);
  const { m, n, k, precision, result } = product;
  const alone = blockingFor(product, { ...hardware, host: { ...target, threads: 1 } });
  const { blockColumns, blockDepth } = alone;
  const strip = target.tile.rows;
  const depthBlocks = ceilDiv(k, blockDepth);
  const depthwiseCycles =
    filteringCycles(problem.depthwise, spec) + (spec.along === "pixels" ? scatterCycles(m * k) : 0);
  const storeCycles = resultSpec(result).output.spacing === "strided" ? scatterCycles(m * n) : 0;
  const pointwiseCycles = alone.seconds * CPU.cyclesPerSecond + storeCycles;
  const keepable = Math.floor(TILE_ROWS / depthBlocks / strip) * strip;
  const cachedPixels = clamp(roundUp(BATCH_BYTES / (blockDepth * sizeOf(precision)), 4 * strip), 4 * strip, TILE_ROWS);

  const tries = range(threads === 1 ? 1 : 4 * threads);
  const schedules = tries.slice(0, 32).flatMap((moreAcross) => {
    const spanColumns = roundUp(ceilDiv(n, moreAcross + 1), panelWidth(target, precision));
    const keepsTile = spanColumns > blockColumns && keepable > 0;
    const mostPixels = keepsTile ? keepable : depthBlocks > 1 ? TILE_ROWS : m;
    const repeats = keepsTile ? 1 : ceilDiv(spanColumns, blockColumns);
    return tries.map((moreDown) => {
      const blockPixels = roundUp(ceilDiv(m, ceilDiv(m, mostPixels) + moreDown), strip);
      const chunks = ceilDiv(m, blockPixels) * ceilDiv(n, spanColumns);
      const work =
        (depthwiseCycles * repeats + pointwiseCycles * Math.min(spanColumns / n, 1)) * Math.min(blockPixels / m, 1);
      const isShared = chunks > 1 && threads > 1;
      // Threads never finish quite together, so a part of one more round is lost.
      const rounds = ceilDiv(chunks, threads) + (isShared ? 0.1 : 0);
      // The product's own cost covers fetching the weights once.
      const refetch = k * spanColumns * CYCLES.fetch * Math.max(1 - blockPixels / m, 0);
      const cycles = rounds * (work + refetch + CYCLES.chunk) + (isShared ? WAKE_CYCLES : 0);
      return { blockPixels, spanColumns, keepsTile: Number(keepsTile), chunks, cycles };
    });
  });
  const shared = {
    blockColumns,
    blockDepth,
    batchPixels: spec.along === "pixels" ? TILE_ROWS : cachedPixels,
    keepsAccumulators: Number(depthBlocks > 1),
  };
  return schedules.map((schedule) => ({ ...schedule, ...shared }));
}

export const hostFused: Algorithm<SeparableProblem> = defineAlgorithm(
  "separable/host-fused",
  "cpu",
  withSuitedVectors(({ depthwise }) => depthwise.geometry.groups, {
    name: "fused",
    obstacle: ({ pointwise }) => sizeObstacle(pointwise.geometry),
    cost: (problem, hardware) =>
      Math.min(...schedulesFor(problem, hardware).map(({ cycles }) => cycles)) / CPU.cyclesPerSecond,
    plan(problem, planner) {
      const { target } = hostOf(planner.hardware);
      const { b, result, m, n, k, precision } = productOf(problem);
      const schedule = planner.pick(
        "separable blocking",
        schedulesFor(problem, planner.hardware),
        ({ cycles }) => cycles,
        ({ blockPixels, spanColumns }) => ({ blockPixels, spanColumns }),
      );
      const paddedColumns = roundUp(n, panelWidth(target, precision));
      const { blockDepth } = schedule;
      const key = `separable panels ${blockDepth} ${problem.depthwise.geometry.groups}`;
      const panels = planner.derived(b.view, key, { shape: [k, paddedColumns], dtype: precision }, (packed) => {
        const args = { b: operandArguments(b), packed, n, k, paddedColumns, blockDepth };
        const kernel = packKernel({ spec: operandSpec(b), target, precision });
        planner.launchHost(kernel, ceilDiv(n, MAX_BLOCK.columns), args);
      });
      const depthwise = withRows(problem.depthwise);
      planner.launchHost(fusedKernel(hostSpec(depthwise, target), resultSpec(result)), schedule.chunks, {
        ...schedule,
        depthwise: hostArguments(depthwise, planner),
        panels,
        result: resultArguments(result),
        pixels: m,
        columns: n,
        paddedColumns,
      });
    },
  }),
);
