// Which operands TMA can address, and as what tensors.

import { lastOf } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { IM2COL_BITS, type Im2col, TMA_ALIGNMENT } from "../../../core/tensor-map.js";
import { type Major, SharedTile } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { type Axis, joinAxes, type Operand, sizeOfAxes } from "../operand.js";
import type { GemmProblem } from "../problem.js";

/** How an index moves a coordinate. A map has no negative strides, so a reversed axis counts down from its end. */
export interface Walk {
  readonly size: number;
  readonly start: number;
  readonly step: number;
}

/** An operand whose K runs through filter taps, and within each through channels. A dense matrix has one tap. */
interface Mapped {
  readonly tensor: View;
  readonly batch: readonly Walk[];
  readonly taps: readonly Walk[];
}

/** Its tensor is `[...batch, ...taps, rows, columns]`, and the columns are the major index. */
export interface Tiles extends Mapped {
  readonly kind: "tiles";
  readonly major: Major;
}

/**
 * A convolution's input, `[images, ...spatial, channels]`. The batch moves along the channels. With the major "mn",
 * as in a filter gradient, the pixels are the depth, and the taps and channels the outer index.
 */
export interface Patches extends Mapped {
  readonly kind: "patches";
  readonly major: Major;
  readonly channels: number;
  readonly pixels: readonly Walk[];
  readonly walk: Im2col;
}

export interface MappedOperands {
  readonly a: Tiles | Patches;
  readonly b: Tiles | Patches;
  readonly taps: number;
  /** The depth of one tap. */
  readonly run: number;
}

const MAX_RANK = 5;
const MAX_STRIDE_BYTES = 2 ** 40;
const MAX_FILTER_STRIDE = 8;

export function isAddressable(tensor: View): boolean {
  const { rank, dtype, shape } = tensor;
  const strides = tensor.strides.slice(0, -1).filter((_, axis) => shape[axis] > 1);
  return (
    rank <= MAX_RANK &&
    tensor.strides[rank - 1] === 1 &&
    strides.every((stride) => stride > 0 && stride * sizeOf(dtype) < MAX_STRIDE_BYTES) &&
    tensor.accessWidth(strides) * sizeOf(dtype) === TMA_ALIGNMENT
  );
}

function asTiles({ view, offset = 0, ...axes }: Operand, taps: readonly Axis[], run: Axis): Tiles | undefined {
  const batch = joinAxes(axes.batch, false);
  const outer = joinAxes(axes.outer, false);
  if (outer.length > 1 || axes.windows?.length) return undefined;
  const major = run.stride === 1 ? "k" : "mn";
  const leading = [...batch, ...taps];
  const all = [...leading, ...(major === "k" ? [outer[0], run] : [run, outer[0]])];
  const tensor = view.restride(
    all.map(({ size, stride }, i) => (i < leading.length && stride === 0 ? 1 : size)),
    all.map(({ stride }, i) => (i < leading.length ? Math.abs(stride) : stride)),
    leading.reduce((lowest, { size, stride }) => lowest + Math.min(stride, 0) * (size - 1), offset),
  );
  const walk = ({ size, stride }: Axis): Walk => ({ size, start: stride < 0 ? size - 1 : 0, step: Math.sign(stride) });
  return isAddressable(tensor)
    ? { kind: "tiles", major, tensor, batch: batch.map(walk), taps: taps.map(walk) }
    : undefined;
}

function asPatches({ view, offset = 0, batch, outer, depth, windows = [] }: Operand): Patches | undefined {
  const [images, ...pixels] = outer;
  const taps = depth.slice(0, -1);
  const channels = lastOf(depth);
  const movesEachWindow = (axes: readonly Axis[]): boolean =>
    axes.length === windows.length && axes.every(({ window, step = 0 }, i) => window === i && step > 0);
  if (!(windows.length in IM2COL_BITS) || batch.length !== 1 || !movesEachWindow(pixels) || !movesEachWindow(taps))
    return undefined;
  const walk = ({ size, step = 1 }: Axis, start: number): Walk => ({ size, start, step });
  const patches = {
    pixels: pixels.map((axis, i) => walk(axis, windows[i].start)),
    taps: taps.map((axis) => walk(axis, 0)),
    batch: [{ size: batch[0].size, start: 0, step: batch[0].size > 1 ? batch[0].stride : 0 }],
  };
  const last = ({ size, start, step }: Walk): number => start + step * (size - 1);
  const strides = pixels.map(({ stride, step = 1 }) => stride / step);
  const tensor = view.restride(
    [images.size, ...windows.map(({ size }) => size), last(patches.batch[0]) + channels.size],
    [images.stride, ...strides, channels.stride],
    windows.reduce((origin, { start }, i) => origin - start * strides[i], offset),
  );
  const im2col = {
    lower: windows.map(({ start }) => start),
    upper: patches.pixels.map((axis, i) => last(axis) - (windows[i].size - 1)),
    strides: patches.pixels.map(({ step }) => step),
  };
  const reach = 2 ** (IM2COL_BITS[windows.length] - 1);
  const fits =
    [...im2col.lower, ...im2col.upper].every((corner) => corner >= -reach && corner < reach) &&
    im2col.strides.every((step) => step <= MAX_FILTER_STRIDE) &&
    patches.taps.every((axis) => last(axis) < 2 * reach) &&
    windows.every(({ size }) => size > 0) &&
    // Past a group's channels lie the next group's, not zeros, so no stage may reach beyond them.
    (batch[0].size === 1 || (batch[0].stride === channels.size && (channels.size * sizeOf(view.dtype)) % 32 === 0));
  return fits && isAddressable(tensor)
    ? { kind: "patches", major: "k", channels: channels.size, tensor, walk: im2col, ...patches }
    : undefined;
}

/** Each panel of a tile is loaded from one tap, so the channels must fill whole panels. */
function asTransposedPatches(operand: Operand): Patches | undefined {
  const patches = asPatches({ ...operand, outer: operand.depth, depth: operand.outer });
  return patches && (patches.channels * sizeOf(patches.tensor.dtype)) % SharedTile.LINE_BYTES === 0
    ? { ...patches, major: "mn" }
    : undefined;
}

/** Whether the depth runs through taps, each of which is padded to whole stages. */
export const hasTaps = ({ a }: MappedOperands): boolean => a.kind === "patches" && a.major === "k";

export function mapOperands({ a, b, given, k }: GemmProblem): MappedOperands | undefined {
  if (k === 0) return undefined;
  const whole = (simplified: Operand, original: Operand): Tiles | Patches | undefined =>
    (simplified.depth.length === 1 && asTiles(simplified, [], simplified.depth[0])) || asTransposedPatches(original);
  const left = whole(a, given.a);
  const right = whole(b, given.b);
  if (left && right) return { a: left, b: right, taps: 1, run: k };

  const patches = asPatches(given.a);
  const run = lastOf(given.b.depth);
  const taps = sizeOfAxes(patches?.taps ?? []);
  const filters = patches && asTiles(given.b, joinAxes(given.b.depth.slice(0, -1), false), run);
  return patches && filters && taps * run.size === k ? { a: patches, b: filters, taps, run: run.size } : undefined;
}
