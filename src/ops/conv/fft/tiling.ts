// How a convolution of any size becomes circular ones that are small enough to transform in registers.
//
// Overlap-save: a tile of `points` input cells gives points − taps + 1 outputs that the wrap-around leaves intact.
// A filter too long for one transform is cut into rows, which makes its axis two: the cells of a row, and the rows.
// Stride and dilation fall away once taps and outputs are sorted by phase. With tap = tapStep × j + ψ and output =
// outputStep × i + φ, the input cell depends on i + j alone for each φ and ψ.
// Each φ then counts as another tile, and each ψ as another channel.
import { minBy } from "../../../core/collections.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, gcd, product } from "../../../core/integers.js";
import type { Geometry, SpatialAxis } from "../geometry.js";

/** One axis of the transform. */
export interface Level {
  readonly points: number;
  readonly taps: number;
  readonly outputs: number;
  /** How far one step along this level moves i or j. */
  readonly unit: number;
}

export interface AxisTiling {
  /** Outermost first. */
  readonly levels: readonly Level[];
  readonly tiles: number;
  /** How far i moves from tile to tile. */
  readonly hop: number;
  readonly tapStep: number;
  readonly outputStep: number;
  readonly tapPhases: number;
  readonly outputPhases: number;
}

export interface Tiling {
  readonly axes: readonly AxisTiling[];
  /** How many frequencies each level has. The last has only half, since its input is real. */
  readonly frequencies: readonly number[];
  /** Tiles of one image, counting each phase of the outputs. */
  readonly tiles: number;
  readonly tapPhases: number;
  /** The size of the transformed weights. */
  readonly filterBytes: number;
}

/** A complex line of this many points takes 128 of a GPU thread's registers. */
const MAX_POINTS: Readonly<Record<Precision, number>> = { f32: 64, f64: 32 };
/** The transformed weights are kept as −im, re and im. */
export const FILTER_PLANES = 3;
/** The limit on the transformed weights, which stay in memory beside the weights and grow with the tile. */
export const MAX_FILTER_BYTES = 2 ** 28;

function levelChoices(taps: number, outputs: number, unit: number, fewest: number, most: number): Level[][] {
  const choices: Level[][] = [];
  for (let points = fewest; points <= most; points *= 2) {
    if (points >= taps) choices.push([{ points, taps, outputs: points - taps + 1, unit }]);
    // With one tap a larger tile saves nothing.
    if (taps === 1 || points - taps + 1 >= outputs) return choices;
  }
  const row = most / 2;
  if (taps <= row + 1) return choices;
  const rows = levelChoices(ceilDiv(taps, row), ceilDiv(outputs, row), unit * row, 1, most);
  return [...choices, ...rows.map((outer) => [...outer, { points: most, taps: row, outputs: row, unit }])];
}

function axisChoices({ taps, output, stride, dilation }: SpatialAxis, fewest: number, most: number): AxisTiling[] {
  const common = gcd(stride, dilation);
  const tapStep = stride / common;
  const outputStep = dilation / common;
  const outputs = ceilDiv(output, outputStep);
  return levelChoices(ceilDiv(taps, tapStep), outputs, 1, fewest, most).map((levels) => {
    const hop = levels[0].outputs * levels[0].unit;
    const phases = { tapPhases: Math.min(tapStep, taps), outputPhases: Math.min(outputStep, output) };
    return { levels, tiles: ceilDiv(outputs, hop), hop, tapStep, outputStep, ...phases };
  });
}

function combine(axes: readonly AxisTiling[], geometry: Geometry, precision: Precision): Tiling {
  const points = axes.flatMap(({ levels }) => levels.map((level) => level.points));
  const frequencies = points.map((count, i) => (i === points.length - 1 ? count / 2 + 1 : count));
  const tapPhases = product(axes.map((axis) => axis.tapPhases));
  const pairs = geometry.groups * geometry.inputChannels * geometry.outputChannels * tapPhases;
  return {
    axes,
    frequencies,
    tiles: product(axes.map(({ tiles, outputPhases }) => tiles * outputPhases)),
    tapPhases,
    filterBytes: FILTER_PLANES * product(frequencies) * pairs * sizeOf(precision),
  };
}

/** In multiply-adds: what one pass costs for each number, and the rows that fetching the filters is worth. */
const WORK = { pass: 24, filterRows: 16 } as const;

/** A rough measure that is quick to take for every tiling. The engines' own costs then judge the winner. */
function workOf({ frequencies, tiles, tapPhases }: Tiling, geometry: Geometry): number {
  const rows = geometry.images * tiles;
  const depth = tapPhases * geometry.inputChannels;
  const width = geometry.outputChannels;
  const passes = frequencies.filter((count) => count > 1).length + 1;
  return (
    product(frequencies) * (2 * depth * width * (rows + WORK.filterRows) + rows * (depth + width) * passes * WORK.pass)
  );
}

/** The tiling with the least work among those whose filters fit. If none fits, the one with the smallest filters. */
export function tilingOf(geometry: Geometry, precision: Precision): Tiling {
  const tilings = geometry.axes
    .map((axis, i) => axisChoices(axis, i === geometry.axes.length - 1 ? 2 : 1, MAX_POINTS[precision]))
    .reduce<AxisTiling[][]>((all, choices) => all.flatMap((axes) => choices.map((axis) => [...axes, axis])), [[]])
    .map((axes) => combine(axes, geometry, precision));
  const fitting = tilings.filter(({ filterBytes }) => filterBytes <= MAX_FILTER_BYTES);
  return fitting.length > 0
    ? minBy(fitting, (tiling) => workOf(tiling, geometry))
    : minBy(tilings, ({ filterBytes }) => filterBytes);
}
