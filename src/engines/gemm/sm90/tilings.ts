// The legal ways to tile a product on Hopper, and what each is likely to cost.

import type { Target } from "../../../compiler/ptx/targets.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { tileCount } from "../groups.js";
import type { GemmProblem } from "../problem.js";
import { hasTaps, type MappedOperands } from "./operands.js";
import { stagingBytes } from "./store.js";

export interface Tiling {
  /** 64 for each consumer warpgroup. */
  readonly rows: number;
  readonly columns: number;
  /** How many bytes along K one stage holds. */
  readonly depthBytes: number;
  readonly stages: number;
  /** How many blocks, neighbours along M, share their loads of B by multicast. */
  readonly cluster: number;
}

/**
 * `efficiency` is the share of the peak that a tile can reach. Small tiles need more bytes per FLOP, so wait for L2.
 */
const SHAPES = [
  { rows: 128, columns: 256, efficiency: 0.78 },
  { rows: 128, columns: 128, efficiency: 0.66 },
  { rows: 64, columns: 256, efficiency: 0.52 },
  { rows: 128, columns: 64, efficiency: 0.45 },
  { rows: 64, columns: 128, efficiency: 0.45 },
  { rows: 64, columns: 64, efficiency: 0.33 },
] as const;
const MULTICAST_GAIN = 1.05;
const MAX_STAGES = 8;
/** The barriers, and the padding that aligns the tiles after them. */
const RESERVED_BYTES = 1024;

/** The tensor cores keep only about 14 bits of an fp8 accumulator, so each stage's result is promoted to f32. */
export const needsPromotion = (dtype: string): boolean => dtype === "e4m3" || dtype === "e5m2";

export function legalTilings(problem: GemmProblem, operands: MappedOperands, usesTma: boolean, target: Target) {
  const size = sizeOf(problem.dtype);
  const runBytes = operands.run * size;
  const partBytes = problem.parts > 1 ? problem.partDepth * size : 0;
  const mustDivide = hasTaps(operands) && problem.batches * problem.parts > 1 ? runBytes : 0;
  // A shallower stage is for a convolution with few channels, whose taps would otherwise be padded with zeros.
  const depths = [128, 64, 32].filter((bytes) => partBytes % bytes === 0 && mustDivide % bytes === 0);
  return SHAPES.filter(({ columns }) => columns <= 128 || !needsPromotion(problem.dtype)).flatMap(({ rows, columns }) =>
    (hasTaps(operands) ? depths : depths.slice(0, 1)).flatMap((depthBytes) => {
      const room = target.sharedBytes - RESERVED_BYTES - (rows / 16) * stagingBytes(usesTma);
      const stages = Math.min(Math.floor(room / ((rows + columns) * depthBytes)), MAX_STAGES);
      const canPair =
        operands.b.kind === "tiles" &&
        !problem.groups &&
        rows === 128 &&
        ceilDiv(problem.m, rows) % 2 === 0 &&
        target.multiprocessors >= 2;
      return (canPair ? [1, 2] : [1]).map((cluster) => ({ rows, columns, depthBytes, stages, cluster }));
    }),
  );
}

/** The cost of storing a tile, and of each stage's barriers, as a number of bytes along K. */
const OVERHEAD_BYTES = { tile: 256, stage: 16 } as const;

export function tilingSeconds(problem: GemmProblem, { taps, run }: MappedOperands, it: Tiling, target: Target): number {
  const { parts, partDepth } = problem;
  const tiles = tileCount(problem, it);
  const waves = ceilDiv(tiles, target.multiprocessors);
  const stepsOver = (depth: number): number => ceilDiv(depth * sizeOf(problem.dtype), it.depthBytes);
  const steps = parts > 1 ? stepsOver(partDepth) : taps * stepsOver(run);
  const bytes = steps * (it.depthBytes + OVERHEAD_BYTES.stage) + OVERHEAD_BYTES.tile;
  const { efficiency } = SHAPES.find(({ rows, columns }) => rows === it.rows && columns === it.columns) ?? SHAPES[0];
  // Multicast pays once L2 is busy. Before that, a pair only waits for its slower block.
  const gain = it.cluster === 1 ? 1 : 2 * tiles > target.multiprocessors ? MULTICAST_GAIN : 1 / MULTICAST_GAIN;
  return (waves * it.rows * it.columns * bytes) / (target.rates.wgmma * efficiency * gain);
}
