// Which cells each position of a resized axis reads, and with what weights.

import { clamp } from "../../../core/integers.js";
import { cubicOf } from "../../../ops/resize/formulas.js";
import { checkTableSize } from "../common/host.js";
import type { Axis, Settings } from "./settings.js";

/** Where a position lies among the cells. `round` is applied after each step. */
function placeOf({ transform }: Settings, axis: Axis, position: number, round = (value: number) => value): number {
  const { size, positions, scale, start, end } = axis;
  const centre = round((position + 0.5) / scale);
  switch (transform) {
    case "half_pixel":
      return round(centre - 0.5);
    case "half_pixel_symmetric":
      return round((size / 2) * round(1 - round(positions / round(scale * size))) + (position + 0.5) / scale - 0.5);
    case "pytorch_half_pixel":
      return positions > 1 ? round(centre - 0.5) : 0;
    case "tf_half_pixel_for_nn":
      return centre;
    case "asymmetric":
      return round(position / scale);
    case "align_corners":
      return positions > 1 ? round(round(position * (size - 1)) / (positions - 1)) : 0;
    case "tf_crop_and_resize": {
      if (positions === 1) return round(0.5 * round(start + end) * (size - 1));
      const advance = round(round(position * round(end - start)) * (size - 1));
      return round(round(start * (size - 1)) + round(advance / (positions - 1)));
    }
  }
}

/** onnxruntime places the positions in f32, which decides the ties. */
const placeInF32 = (settings: Settings, axis: Axis, position: number): number =>
  placeOf(settings, axis, position, Math.fround);

const ROUNDINGS: Record<Settings["rounding"], (place: number, scale: number) => number> = {
  round_prefer_floor: (place) => Math.ceil(place - 0.5),
  round_prefer_ceil: (place) => Math.floor(place + 0.5),
  floor: Math.floor,
  ceil: Math.ceil,
  by_direction: (place, scale) => (scale < 1 ? Math.ceil(place) : Math.floor(place)),
};

export function nearestCells(settings: Settings, axis: Axis): Int32Array {
  const round = ROUNDINGS[settings.rounding];
  return new Int32Array(checkTableSize(axis.positions)).map((_, position) =>
    clamp(round(placeInF32(settings, axis, position), axis.scale), 0, axis.size - 1),
  );
}

/** Marks the positions that lie outside the axis. */
export function outsideMask(settings: Settings, axis: Axis): Uint8Array {
  return new Uint8Array(axis.positions).map((_, position) => {
    const place = placeInF32(settings, axis, position);
    return Number(place < 0 || place > axis.size - 1);
  });
}

function filterOf({ mode, cubicParameter }: Settings): (distance: number) => number {
  if (mode === "linear") return (distance) => Math.max(1 - distance, 0);
  const { near, far } = cubicOf(cubicParameter);
  return (distance) => (distance < 2 ? (distance < 1 ? near : far).reduce((sum, term) => sum * distance + term) : 0);
}

/** Both tables are `[taps, positions]`. A tap of no weight has the cell −1, so that it reads nothing. */
export function blendingTaps(
  settings: Settings,
  axis: Axis,
): { taps: number; cells: Int32Array; weights: Float64Array } {
  const { size, positions, scale } = axis;
  const width = settings.antialias ? Math.max(1 / scale, 1) : 1;
  const reach = (settings.mode === "linear" ? 1 : 2) * width;
  const taps = Math.ceil(2 * reach);
  const cells = new Int32Array(checkTableSize(taps * positions));
  const weights = new Float64Array(cells.length);
  const filter = filterOf(settings);
  for (let position = 0; position < positions; position++) {
    const place = placeOf(settings, axis, position);
    const first = Math.floor(place - reach) + 1;
    let total = 0;
    for (let tap = 0, entry = position; tap < taps; tap++, entry += positions) {
      const cell = clamp(first + tap, 0, size - 1);
      const isExcluded = settings.excludesOutside && cell !== first + tap;
      weights[entry] = isExcluded ? 0 : filter(Math.abs(first + tap - place) / width);
      cells[entry] = weights[entry] === 0 ? -1 : cell;
      total += weights[entry];
    }
    for (let entry = position; entry < cells.length; entry += positions) weights[entry] /= total || 1;
  }
  return { taps, cells, weights };
}
