import { sizeOf } from "../../../core/dtypes.js";
import {
  divisor,
  elementType,
  type I32,
  i32,
  im2colMap,
  input,
  type Mbarrier,
  type ParamsOf,
  type Pointer,
  range,
  SharedTile,
  tensorMap,
  type U32,
  u32,
  unravel,
  type Value,
} from "../../../kernel.js";
import { sizeArguments, sizeParams } from "../../axes.js";
import { sizeOfAxes } from "../operand.js";
import type { Patches, Tiles, Walk } from "./operands.js";

/** One stage's share of an operand. */
export interface Strip {
  /** Rows of A, or columns of B. */
  readonly extent: number;
  readonly depth: number;
  /** How many blocks load the same strip. */
  readonly multicast: number;
}

/** What a kernel is specialised on. */
export function loaderSpec({ kind, tensor, major, batch, taps }: Tiles | Patches) {
  return { kind, dtype: tensor.dtype, major, batchAxes: batch.length, tapAxes: taps.length };
}

export type LoaderSpec = ReturnType<typeof loaderSpec>;
type LoaderParams = ParamsOf<ReturnType<typeof loaderParams>>;

const walkParams = (axes: number) => ({
  sizes: sizeParams(Math.max(axes, 1)),
  moves: range(axes).map(() => ({ start: i32, step: i32 })),
});

const walkArguments = (walks: readonly Walk[]) => ({ sizes: sizeArguments(walks), moves: walks });

function coordinatesOf({ sizes, moves }: ParamsOf<ReturnType<typeof walkParams>>, index: U32): I32[] {
  const steps = unravel(index, sizes);
  return moves.map(({ start, step }, axis) => steps[axis].to(i32).mul(step).add(start));
}

/** A stage holds an operand as it lies in global memory. */
const shapeOf = ({ major }: LoaderSpec, { extent, depth }: Strip) =>
  major === "k" ? { rows: extent, columns: depth } : { rows: depth, columns: extent };

export function loaderParams(spec: LoaderSpec, strip: Strip) {
  const { kind, batchAxes, tapAxes } = spec;
  const isTransposed = kind === "patches" && spec.major === "mn";
  const pointer = input(elementType(spec.dtype));
  const shape = shapeOf(spec, strip);
  const columns = isTransposed ? SharedTile.LINE_BYTES / sizeOf(spec.dtype) : shape.columns;
  return {
    map:
      kind === "patches"
        ? im2colMap(pointer, { rank: tapAxes + 2, ...shape, columns })
        : tensorMap(pointer, { rank: batchAxes + tapAxes + 2, ...shape, multicast: strip.multicast }),
    batch: walkParams(batchAxes),
    taps: walkParams(tapAxes),
    pixels: kind === "patches" ? walkParams(tapAxes + 1) : undefined,
    transposed: isTransposed ? { channels: divisor, extent: u32 } : undefined,
  };
}

export function loaderArguments(operand: Tiles | Patches) {
  const { tensor, batch, taps } = operand;
  const walks = { batch: walkArguments(batch), taps: walkArguments(taps) };
  if (operand.kind === "tiles") return { ...walks, map: tensor, pixels: undefined, transposed: undefined };
  const images = { size: tensor.shape[0], start: 0, step: 1 };
  const transposed = { channels: operand.channels, extent: operand.channels * sizeOfAxes(taps) };
  return { ...walks, map: { tensor, ...operand.walk }, pixels: walkArguments([images, ...operand.pixels]), transposed };
}

export function stageTile(spec: LoaderSpec, strip: Strip, memory: Pointer<Value, "shared">): SharedTile<Value> {
  const { rows, columns } = shapeOf(spec, strip);
  return new SharedTile(memory.as(elementType(spec.dtype)), rows, columns);
}

/** Starts to fill a tile with one tap's depths from `depth` on. Past the operand's edges TMA writes zeros. */
export type Load = (tile: SharedTile<Value>, barrier: Mbarrier, tap: U32, depth: U32) => void;

/** The loader of the strip that starts at row or column `first`. */
export function tmaLoader(spec: LoaderSpec, p: LoaderParams, batch: U32, first: U32): Load {
  const inBatch = coordinatesOf(p.batch, batch);
  const { pixels, transposed } = p;
  if (!pixels) {
    return (tile, barrier, tap, depth) => {
      const origin = spec.major === "k" ? [first, depth] : [depth, first];
      p.map.load(tile, [...inBatch, ...coordinatesOf(p.taps, tap), ...origin], barrier);
    };
  }
  const loadPatches = (tile: SharedTile<Value>, barrier: Mbarrier, pixel: I32[], tap: U32, channel: U32): void => {
    const offsets = coordinatesOf(p.taps, tap).map((offset) => offset.to(u32));
    p.map.load(tile, [...pixel, inBatch[0].add(channel.to(i32))], barrier, offsets);
  };
  if (!transposed) {
    const pixel = coordinatesOf(pixels, first);
    return (tile, barrier, tap, depth) => loadPatches(tile, barrier, pixel, tap, depth);
  }
  return (tile, barrier, _, depth) => {
    for (const panel of range(tile.columns / tile.panelColumns)) {
      // Panels past the edge repeat the last one. Their results are never stored.
      const column = first.add(panel * tile.panelColumns).min(transposed.extent.sub(tile.panelColumns));
      const [tap, channel] = unravel(column, [transposed.channels]);
      loadPatches(tile.panel(panel), barrier, coordinatesOf(pixels, depth), tap, channel);
    }
  };
}
