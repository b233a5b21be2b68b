// Where the positions of a resized axis lie among its cells.
import { gcd } from "../../core/integers.js";
import type { Windows } from "../../engines/window/index.js";

export interface ResizedAxis {
  readonly size: number;
  readonly positions: number;
  /** Left out, it is positions / size. */
  readonly scale?: number;
}

/** From one position to the next there are (step + drift) / divisor cells. The drift is from 0 to 1. */
interface Spacing {
  readonly step: number;
  readonly divisor: number;
  readonly drift: number;
}

const exactly = (cells: number, positions: number): Spacing => {
  const common = gcd(cells, positions);
  return { step: cells / common, divisor: positions / common, drift: 0 };
};

/** A fraction this close to a scale is what the scale was meant to be. */
const TOLERANCE = 2 ** -50;

/** For a scale, the closest fraction from below whose divisor keeps the windows within 32 bits. */
function spacingOf({ size, positions, scale }: ResizedAxis): Spacing {
  if (scale === undefined) return exactly(size, positions);
  const first = Math.ceil(scale);
  const last = Math.max(first, Math.min(2 ** 27 / size, 2 ** 16));
  let best = { step: 0, divisor: 1, drift: Infinity };
  for (let divisor = first; divisor <= last; divisor++) {
    const step = Math.floor((divisor / scale) * (1 + TOLERANCE));
    const drift = divisor / scale - step;
    if (drift <= step * TOLERANCE) return exactly(step, divisor);
    if (drift / divisor < best.drift / best.divisor) best = { step, divisor, drift };
  }
  return best;
}

const ratioOf = ({ size, positions, scale }: ResizedAxis): number => Math.fround(scale ? 1 / scale : size / positions);

/** Gives the cell that a kernel picks for a position: the one under its start, or with `isCentred` under its centre. */
export function nearestPicker(axis: ResizedAxis, isCentred: boolean): (position: number) => number {
  const ratio = ratioOf(axis);
  const shift = isCentred ? 0.5 : 0;
  return (position) => Math.min(Math.floor(Math.fround((Math.fround(position) + shift) * ratio)), axis.size - 1);
}

export function nearestWindows(axis: ResizedAxis, isCentred: boolean): Windows {
  const { size, positions } = axis;
  const spacing = spacingOf(axis);
  const [step, divisor, drift] = [spacing.step, spacing.divisor, spacing.drift].map((it) => (isCentred ? 2 * it : it));
  const offset = isCentred ? spacing.step : 0;
  const pick = nearestPicker(axis, isCentred);
  let isExact = true;
  for (let o = 0; isExact && o < positions; o++) isExact = pick(o) === Math.floor((o * step + offset) / divisor);
  // Otherwise the windows widen by the drift, and by what four roundings to f32 can be off.
  const slack = isExact ? 0 : Math.ceil(size * divisor * 2 ** -22 + positions * drift);
  return { step, begin: offset - slack, end: offset + divisor + slack, divisor, size, positions, ratio: ratioOf(axis) };
}

/** Position o lies at (o × step + offset + (o + ½) × drift) / divisor among the cells. */
function lineOf(axis: ResizedAxis, alignCorners: boolean, antialias: boolean): Spacing & { offset: number } {
  const { size, positions } = axis;
  const isAligned = alignCorners && size > 1;
  // With antialiasing, PyTorch takes only the spacing from the corners, and still starts half a step in.
  if (isAligned && positions === 1) return { step: 2, divisor: 2, drift: 0, offset: antialias ? -1 : 0 };
  const spacing = isAligned ? exactly(size - 1, positions - 1) : spacingOf(axis);
  if (isAligned && !antialias) return { ...spacing, offset: 0 };
  const { step, divisor, drift } = spacing;
  return { step: 2 * step, divisor: 2 * divisor, drift: 2 * drift, offset: step - divisor };
}

export function blendingWindows(axis: ResizedAxis, radius: number, alignCorners: boolean, antialias: boolean): Windows {
  const { size, positions } = axis;
  const { step, divisor, drift, offset } = lineOf(axis, alignCorners, antialias);
  const reach = Math.ceil(radius * (antialias ? Math.max(step + drift, divisor) : divisor));
  const slack = Math.ceil(positions * drift);
  // A cell at the very end of the filter has no weight, and an antialiased window leaves it out.
  const end = offset + reach + divisor - Number(antialias) + slack;
  return { step, begin: offset - reach + divisor, end, divisor, size, positions, offset, ratio: drift };
}
