// A block's filters and their folded batch norm, kept in shared memory in the order that its threads read them.

import { sizeOf } from "../../../../core/dtypes.js";
import { product } from "../../../../core/integers.js";
import { dot } from "../../../../engines/axes.js";
import type { Affine } from "../../../../engines/epilogue.js";
import { offsetOf } from "../../../../engines/gpu.js";
import {
  block,
  elementType,
  type Float,
  loop,
  type ParamsOf,
  type Pointer,
  range,
  thread,
  type U32,
  unravel,
  when,
} from "../../../../kernel.js";
import { foldOnGpu } from "../../epilogue.js";
import type { filteringParams } from "../problem.js";
import type { WindowSpec } from "./spec.js";

/** A thread's filters. Indices past the last filter repeat the last one. */
export interface Filters {
  /** The index of the first filter. */
  readonly first: U32;
  /** Each filter's weight at an input channel and a tap. */
  weights(place: readonly U32[]): readonly Float[];
  affines(): readonly Affine<Float>[];
}

const AFFINE_PARTS = ["scale", "shift"] as const;

/** Eight rows of 16 bytes fill the banks. */
const TAPS_TOGETHER = 8;

const pieceOf = ({ width, precision }: WindowSpec): number => Math.min(width, 16 / sizeOf(precision));

/** An odd number of pieces, so that one piece of each of eight rows can be written without bank conflicts. */
function pitchOf(spec: WindowSpec): number {
  return pieceOf(spec) * (((spec.lanes * spec.width) / pieceOf(spec)) | 1);
}

/** How many elements of shared memory `stageFilters` takes: a row for each part of the affine, and each tap. */
export function stagingElements(spec: WindowSpec): number {
  return (AFFINE_PARTS.length + (spec.stagedTaps ? product(spec.stagedTaps) : 0)) * pitchOf(spec);
}

interface Staging {
  readonly memory: Pointer<Float, "shared">;
  readonly threads: number;
  /** The block's first filter. */
  readonly first: U32;
  /** Which `width` filters from there on are this thread's. */
  readonly lane: U32;
}

/** All the block's threads must call this: it ends in a barrier. */
export function stageFilters(
  spec: WindowSpec,
  p: ParamsOf<ReturnType<typeof filteringParams>>,
  { memory, threads, first, lane }: Staging,
): Filters {
  const { lanes, width, stagedTaps } = spec;
  const real = elementType(spec.precision);
  const count = lanes * width;
  const filterAt = (index: U32): U32 => first.add(index).min(p.filters.sub(1));
  const weightAt = (index: U32, place: readonly U32[], strides = p.weight.strides): Float =>
    p.weight.data.load(offsetOf([filterAt(index), ...place], strides)).to(real);

  // The lanes' first 16 bytes lie side by side, then their second, so that reading them has no bank conflicts.
  const piece = pieceOf(spec);
  const pitch = pitchOf(spec);
  const filterIn = (slot: U32): U32 => dot(unravel(slot, [lanes, piece]), [piece, width, 1]);
  const readRow = (row: Pointer<Float, "shared">): Float[] =>
    range(width / piece).flatMap((part) => row.at(lane.mul(piece)).load(part * lanes * piece, { width: piece }).lanes);

  const taps = memory.at(AFFINE_PARTS.length * pitch);
  if (stagedTaps) {
    const stageTaps = (firstTap: number, tapCount: number, together: number): void => {
      if (tapCount === 0) return;
      loop({ from: thread.x, to: count * tapCount, step: threads }, (item) => {
        const [group, slot, within] = unravel(item, [count, together]);
        const tap = group.mul(together).add(within).add(firstTap);
        const weight = weightAt(filterIn(slot), unravel(tap, stagedTaps.slice(1)), p.weight.strides.toSpliced(1, 1));
        taps.store(tap.mul(pitch).add(slot), weight);
      });
    };
    // A filter's taps are neighbours in global memory, so a warp takes as many of them as it can place at once.
    const rest = product(stagedTaps) % TAPS_TOGETHER;
    stageTaps(0, product(stagedTaps) - rest, TAPS_TOGETHER);
    stageTaps(product(stagedTaps) - rest, rest, 1);
  }
  let folded: Affine<Float> = {};
  when(thread.x.lt(count), () => {
    folded = foldOnGpu(p.epilogue, filterAt(filterIn(thread.x)), real);
    AFFINE_PARTS.forEach((part, row) => {
      if (folded[part]) memory.at(row * pitch).store(thread.x, folded[part]);
    });
  });
  block.sync();

  return {
    first: first.add(lane.mul(width)),
    weights(place) {
      if (!stagedTaps) return range(width).map((i) => weightAt(lane.mul(width).add(i), place));
      const pitches = stagedTaps.map((_, axis) => pitch * product(stagedTaps.slice(axis + 1)));
      return readRow(taps.at(dot(place.slice(1), pitches)));
    },
    affines() {
      const [scales, shifts] = AFFINE_PARTS.map((part, row) => folded[part] && readRow(memory.at(row * pitch)));
      return range(width).map((i) => ({ scale: scales?.[i], shift: shifts?.[i] }));
    },
  };
}
