// How a GPU's threads share a direct convolution. Each takes a run of pixels in one row, for a few filters.

import { sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, commonAlignment, product } from "../../../../core/integers.js";
import { sizeParams } from "../../../../engines/axes.js";
import { divisor, u32 } from "../../../../kernel.js";
import { type Geometry, lastAxisOf, tapCount } from "../../geometry.js";
import {
  type Filtering,
  type FilteringSpec,
  filteringArguments,
  filteringParams,
  filteringSpec,
  type Slide,
  slideOf,
} from "../problem.js";

export interface Assignment {
  /** A thread's filters and pixels: powers of two. */
  readonly width: number;
  readonly run: number;
  /** How many threads of a block take different filters. */
  readonly lanes: number;
}

interface RowSlide extends Slide {
  /** Present where rows are contiguous and aligned, so that `width` columns come in one access. */
  readonly aligned?: { readonly width: number; readonly before: number };
}

export interface WindowSpec extends FilteringSpec, Assignment {
  readonly isDepthwise: boolean;
  /** How many neighbouring filters read the same input channels. */
  readonly repeat: number;
  /** Input channels in one access. */
  readonly access: number;
  /** Input channels in one access that a single filter sums over. At most one of `access` and `depth` is over 1. */
  readonly depth: number;
  readonly slide?: RowSlide;
  /** The taps of each axis, where the block keeps its filters in shared memory. */
  readonly stagedTaps?: readonly number[];
}

const MAX_STAGED_BYTES = 16384;
/** A whole row of the window is held at this depth, so more would not fit in the registers. */
const MAX_DEPTH = 4;
/** Heights for a band of rows, best first. */
const BAND_ROWS = [8, 7, 6, 5, 4, 3, 2];

function rowSlideOf({ geometry, x }: Filtering, run: number): RowSlide | undefined {
  const slide = slideOf(geometry);
  const { taps, before } = lastAxisOf(geometry);
  const width = Math.min(x.widthAlong(x.rank - 1), run);
  return slide && { ...slide, aligned: width > 1 && before >= 0 && before < taps ? { width, before } : undefined };
}

export function windowSpec(problem: Filtering, assignment: Assignment): WindowSpec {
  const { geometry, x } = problem;
  const { width, run, lanes } = assignment;
  const spec = filteringSpec(problem);
  const isDepthwise = geometry.inputChannels === 1;
  const repeat = commonAlignment(width, [geometry.outputChannels]);
  const slide = rowSlideOf(problem, run);
  const readsNeighbours = isDepthwise && repeat === geometry.outputChannels && !slide?.aligned;
  const isStaged = isDepthwise && tapCount(geometry) * lanes * width * sizeOf(spec.precision) <= MAX_STAGED_BYTES;
  return {
    ...spec,
    ...assignment,
    isDepthwise,
    repeat,
    access: readsNeighbours ? Math.min(x.widthAlong(1), width / repeat) : 1,
    depth: commonAlignment(Math.min(x.widthAlong(1), MAX_DEPTH), [geometry.inputChannels]),
    slide,
    stagedTaps: isStaged ? geometry.axes.map(({ taps }) => taps) : undefined,
  };
}

/** The output's spatial sizes, with the last counted in runs. */
function runSizes({ axes }: Geometry, run: number): number[] {
  return axes.map(({ output }, axis) => (axis === axes.length - 1 ? ceilDiv(output, run) : output));
}

export const runCount = (geometry: Geometry, run: number): number => geometry.images * product(runSizes(geometry, run));

export function windowParams(spec: WindowSpec) {
  return { ...filteringParams(spec), runs: u32, runSizes: sizeParams(spec.spatialRank + 1), bandRows: divisor };
}

export type WindowParams = ReturnType<typeof windowParams>;

/**
 * Runs are numbered down a band of rows, and then across it. A block's pixels are then near a square, which has the
 * fewest neighbours to load. Where pixels are contiguous, a warp must follow one row instead.
 */
function bandRowsOf({ geometry, x }: Filtering, run: number): number {
  if (geometry.axes.length < 2 || x.strides[1] >= x.strides[x.rank - 1]) return 1;
  const rows = geometry.images * product(runSizes(geometry, run).slice(0, -1));
  return BAND_ROWS.find((it) => rows % it === 0) ?? 1;
}

export function windowArguments(problem: Filtering, { run }: Assignment) {
  const { geometry } = problem;
  return {
    ...filteringArguments(problem),
    runs: runCount(geometry, run),
    runSizes: runSizes(geometry, run),
    bandRows: bandRowsOf(problem, run),
  };
}
