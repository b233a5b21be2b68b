// How a problem is dealt out to blocks.

import type { RealDType } from "../../../core/dtypes.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { bytesOf } from "../../../engines/views.js";
import type { View } from "../../../runtime/plan/view.js";
import { type Attention, attentionArguments, gpuRows, headsPerKeyHeadOf, isAdditive, specOf } from "../problem.js";
import { type GpuSpec, masksEveryScore } from "./sequence.js";
import { usesTensorCores } from "./tilings.js";

/** About half the L2 cache of an A100 or an H100. */
const SECTION_BYTES = 24 * 2 ** 20;
const MAX_SECTION = 64;
const LARGE_BLOCK = 128;

/**
 * How many query heads share a tile. Heads with block masks of their own could not skip a tile together, so their
 * prefill is not packed.
 */
export function packOf(problem: Attention): number {
  return problem.blocks?.mask.strides[1] && problem.band.queries > 1 ? 1 : headsPerKeyHeadOf(problem);
}

/** The extra registers that a score takes for its entries in the masks. Blocks as large as a tile need fewest. */
export function maskRegistersOf({ mask, blocks }: Attention): number {
  if (blocks && (blocks.queries % LARGE_BLOCK !== 0 || blocks.keys % LARGE_BLOCK !== 0)) return 2.5;
  return (mask ? 2 : 0) + (blocks ? 0.5 : 0);
}

/** The spec of a kernel whose tiles of scores are `rows` × `keys`, and whose products are done in `dtype`. */
export function gpuSpecOf(problem: Attention, dtype: RealDType, pack: number, [rows, keys]: number[]): GpuSpec {
  const spec = specOf(problem, gpuRows);
  const { blocks } = problem;
  const tilesFitBlocks =
    blocks !== undefined &&
    blocks.keys % keys === 0 &&
    (blocks.queries * pack) % rows === 0 &&
    (pack === 1 || blocks.mask.strides[1] === 0);
  // In the exponent, a factor over one could take a whole row to −∞. Under a mask that would pass for a hidden row.
  const largest = masksEveryScore({ ...spec, tilesFitBlocks }) ? Math.LN2 : Infinity;
  const fitsExponent = Math.fround(problem.scale) > 0 && problem.scale < largest;
  const scalesFirst = isAdditive(spec) || spec.isCapped || !fitsExponent || !usesTensorCores(dtype);
  return { ...spec, tilesFitBlocks, scalesFirst };
}

/** How many groups make a section: the most that divides `groups` and whose part of `streamed` fits the L2 cache. */
export function sectionOf(groups: number, streamed: readonly View[]): number {
  const cached = (SECTION_BYTES * groups) / bytesOf(streamed);
  return 1 + range(MAX_SECTION).findLastIndex((i) => i === 0 || (i + 1 <= cached && groups % (i + 1) === 0));
}

/** The arguments of a kernel whose blocks each own `height` rows, and the number of its blocks. */
export function rowGridOf(problem: Attention, pack: number, height: number, splits = 1) {
  const args = attentionArguments(problem, pack);
  const groups = problem.q.shape[0] * args.groups;
  const tiles = ceilDiv(args.rows, height);
  const section = sectionOf(groups, [problem.k, problem.v]);
  return { blocks: groups * tiles * splits, args: { ...args, tiles, section, splits } };
}
