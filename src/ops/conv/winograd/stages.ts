// Every Winograd transform is P × tile × Pᵀ for some matrix P, and goes one of two ways: a gather takes tiles of an
// image to points, and a scatter takes points to tiles. A filter is an image of one tile.

import type { DType, Precision } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { stridedInput, stridedOutput } from "../../../engines/axes.js";
import type { Epilogue } from "../../../engines/epilogue.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, i32, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { epilogueArguments, epilogueParams, epilogueSpec } from "../epilogue.js";
import type { Matrix } from "./matrices.js";

/** The axes of an image, and of the points. */
export const CHANNEL = 2;
export const ROW = 3;
export const COLUMN = 4;
export const POINT = 0;
export const TILE = 3;

/** Tiles are numbered through images, then down, then across. */
export interface Tiling {
  /** From one tile to the next, in pixels. */
  readonly step: number;
  readonly down: number;
  readonly across: number;
}

export interface Stage {
  /** The name of the kernel. */
  readonly name: string;
  readonly matrix: Matrix;
  /** `[images, groups, channels, rows, columns]`. */
  readonly image: View;
  /** `[points, groups, channels, tiles]`, in the precision of the arithmetic. */
  readonly points: View;
  readonly tiling: Tiling;
  /** The number of the first tile that `points` holds. */
  readonly firstTile: number;
}

/** Pixels outside the image, and tiles after the last image, count as zero. */
export interface Gather extends Stage {
  /** The row and column where an image's first tile starts. */
  readonly starts: readonly number[];
  /** On the CPU, cuts the points' channels into zero-filled panels that lie `stride` apart. */
  readonly panels?: { readonly width: number; readonly stride: number };
}

export interface Scatter extends Stage {
  /** The epilogue's per-channel tensors are `[groups × channels]`, and its addend is shaped like the image. */
  readonly epilogue: Epilogue;
  /** If given, outputs that come out NaN or infinite are summed again from these, ahead of the epilogue. */
  readonly operands?: Operands;
}

/** What a forward convolution reads. */
export interface Operands {
  readonly input: Pick<Gather, "image" | "starts">;
  /** `[filters, groups, channels, 3, 3]`. */
  readonly filters: View;
}

export function tilingOf(step: number, rows: number, columns: number): Tiling {
  return { step, down: ceilDiv(rows, step), across: ceilDiv(columns, step) };
}

export type StageSpec = ReturnType<typeof stageSpec>;
export type ScatterSpec = ReturnType<typeof scatterSpec>;

/** What a kernel is specialised on. */
export function stageSpec({ name, matrix, image, points }: Stage) {
  return { name, matrix, dtype: image.dtype, precision: points.dtype as Precision };
}

export function scatterSpec(stage: Scatter) {
  const { epilogue, operands } = stage;
  return {
    ...stageSpec(stage),
    ...epilogueSpec(epilogue),
    addend: epilogue.addend?.dtype,
    operands: operands?.filters.dtype,
  };
}

export const EXTENT_PARAMS = {
  images: u32,
  channels: u32,
  rows: u32,
  columns: u32,
  step: u32,
  down: divisor,
  across: divisor,
  firstTile: u32,
  /** How many pieces of work the launch has, and what `unravel` needs to take their numbers apart. */
  items: u32,
  sizes: [divisor, divisor],
};

export function gatherParams({ dtype, precision }: StageSpec) {
  return {
    ...EXTENT_PARAMS,
    image: stridedInput(dtype, 5),
    points: stridedOutput(precision, 4),
    starts: [i32, i32],
  };
}

function operandParams(dtype: DType) {
  const tensor = stridedInput(dtype, 5);
  return { x: tensor, filters: tensor, starts: [i32, i32], channels: u32, rows: u32, columns: u32 };
}

export type OperandParams = ReturnType<typeof operandParams>;

function operandArguments({ input: { image, starts }, filters }: Operands) {
  const [, , channels, rows, columns] = image.shape;
  return { x: withStrides(image), filters: withStrides(filters), starts, channels, rows, columns };
}

export function scatterParams(spec: ScatterSpec) {
  const { dtype, precision, addend, operands } = spec;
  return {
    ...EXTENT_PARAMS,
    image: stridedOutput(dtype, 5),
    points: stridedInput(precision, 4),
    addend: addend && stridedInput(addend, 5),
    epilogue: epilogueParams(spec, precision),
    operands: operands && operandParams(operands),
  };
}

/** `work` counts the pieces of work along each of three axes, outermost first. */
function stageArguments({ image, points, tiling, firstTile }: Stage, work: readonly number[]) {
  const [images, , channels, rows, columns] = image.shape;
  const extents = { ...tiling, images, channels, rows, columns, firstTile };
  const items = work[0] * work[1] * work[2];
  return { ...extents, items, sizes: work.slice(1), image: withStrides(image), points: withStrides(points) };
}

export function gatherArguments(stage: Gather, work: readonly number[]) {
  return { ...stageArguments(stage, work), starts: stage.starts };
}

export function scatterArguments(stage: Scatter, work: readonly number[]) {
  const { addend } = stage.epilogue;
  return {
    ...stageArguments(stage, work),
    addend: addend && withStrides(addend),
    epilogue: epilogueArguments(stage.epilogue),
    operands: stage.operands && operandArguments(stage.operands),
  };
}

/** The tensors that a scatter moves a tile at a time. */
export function imagesOf({ image, epilogue: { addend } }: Scatter): View[] {
  return addend ? [image, addend] : [image];
}
