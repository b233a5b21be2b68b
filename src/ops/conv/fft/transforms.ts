// The passes that take the input and the filters to their spectra, and the products back to the output.
// A spectrum is `[frequencies, planes, rows, channels]`, where the planes are the real and the imaginary parts.

import { lastOf } from "../../../core/collections.js";
import { product } from "../../../core/integers.js";
import { denseStrides } from "../../../core/shapes.js";
import type { View } from "../../../runtime/plan/view.js";
import type { ConvProblem } from "../problem.js";
import type { Loop, Pass } from "./pass.js";
import type { AxisTiling, Level, Tiling } from "./tiling.js";

/** A loop over the signal, before it is given its place in the spectrum. */
type Walk = Omit<Loop, "spectrum">;

/** Makes the walks over a tensor `[outer, channels, ...spatial]`, and over an addend of the same shape. */
function walker(signal: View, addend?: View) {
  return {
    whole: (axis: number): Walk => ({
      size: signal.shape[axis],
      signal: signal.strides[axis],
      addend: addend?.strides[axis],
    }),
    spatial: (window: number, size: number, step: number, limit = size): Walk => ({
      size,
      limit,
      window,
      step: size > 1 ? step : 0,
      signal: step * signal.strides[window + 2],
      addend: addend && step * addend.strides[window + 2],
    }),
  };
}

/**
 * The line and the loops of a pass between signal and spectrum. `inPlane` are the walks that lie within one plane of
 * the spectrum, outermost first. The image and channel loops stay even if their size is one, so that a batch of one
 * needs no kernel of its own.
 */
function arrange(
  { axes, frequencies }: Tiling,
  spectrum: View,
  walkLevel: (level: Level, axis: AxisTiling, window: number) => Walk,
  inPlane: readonly Walk[],
): Pick<Pass, "spectrum" | "imaginary" | "line" | "loops"> {
  const levelStrides = denseStrides(frequencies);
  const strides = denseStrides(inPlane.map(({ size }) => size));
  const levels = axes
    .flatMap((axis, window) => axis.levels.map((level) => walkLevel(level, axis, window)))
    .map((walk, i) => ({ ...walk, spectrum: levelStrides[i] * spectrum.strides[0] }));
  const loops = [...levels.slice(0, -1), ...inPlane.map((walk, i) => ({ ...walk, spectrum: strides[i] }))];
  return {
    spectrum,
    imaginary: spectrum.strides[1],
    line: lastOf(levels),
    loops: loops.filter(({ size, window }) => size > 1 || window === undefined),
  };
}

/** The passes along every level but the last. */
function complexPasses({ frequencies }: Tiling, spectrum: View, direction: "forward" | "inverse"): Pass[] {
  const [, , rows, channels] = spectrum.shape;
  const [pitch, plane] = spectrum.strides;
  const parts =
    direction === "forward" ? { spectrum, imaginary: plane } : { spectrum: spectrum.slice(1, 1, 2), imaginary: -plane };
  return frequencies.slice(0, -1).flatMap((points, level): Pass[] => {
    if (points === 1) return [];
    const inner = product(frequencies.slice(level + 1));
    const loops = [
      { size: product(frequencies.slice(0, level)), spectrum: points * inner * pitch },
      { size: inner, spectrum: pitch },
      { size: rows * channels, spectrum: 1 },
    ];
    return [{ kind: "complex", ...parts, line: { size: points, spectrum: inner * pitch }, loops }];
  });
}

/** The spectrum's rows are the images' tiles. Its channels are the input's, once for each phase of the taps. */
export function inputPasses({ x, geometry: { axes } }: ConvProblem, tiling: Tiling, spectrum: View): Pass[] {
  const { whole, spatial } = walker(x);
  const cell = (i: number): number => axes[i].stride * tiling.axes[i].outputStep;
  const first: Pass = {
    kind: "real",
    signal: x,
    windows: axes.map(({ before, input }) => ({ start: -before, size: input })),
    ...arrange(tiling, spectrum, ({ points, unit }, _, i) => spatial(i, points, unit * cell(i)), [
      whole(0),
      ...tiling.axes.flatMap(({ tiles, hop, outputPhases }, i) => [
        spatial(i, tiles, hop * cell(i)),
        spatial(i, outputPhases, axes[i].stride),
      ]),
      ...tiling.axes.map(({ tapPhases }, i) => spatial(i, tapPhases, axes[i].dilation)),
      whole(1),
    ]),
  };
  return [first, ...complexPasses(tiling, spectrum, "forward")];
}

/** The spectrum's rows are a group's channels, once per phase of the taps. It carries the inverse FFT's divisor. */
export function filterPasses({ weight, geometry: { axes } }: ConvProblem, tiling: Tiling, spectrum: View): Pass[] {
  const { whole, spatial } = walker(weight);
  const first: Pass = {
    kind: "real",
    signal: weight,
    windows: axes.map(({ taps }) => ({ start: 0, size: taps })),
    gain: 1 / product(tiling.axes.flatMap(({ levels }) => levels.map(({ points }) => points))),
    ...arrange(tiling, spectrum, ({ points, taps, unit }, { tapStep }, i) => spatial(i, points, unit * tapStep, taps), [
      ...tiling.axes.map(({ tapPhases }, i) => spatial(i, tapPhases, 1)),
      whole(1),
      whole(0),
    ]),
  };
  return [first, ...complexPasses(tiling, spectrum, "forward")];
}

export function outputPasses({ output, epilogue, geometry }: ConvProblem, tiling: Tiling, spectrum: View): Pass[] {
  const { whole, spatial } = walker(output, epilogue.addend);
  const { loops, ...rest } = arrange(
    tiling,
    spectrum,
    ({ points, outputs, unit }, { outputStep }, i) => spatial(i, points, unit * outputStep, outputs),
    [
      whole(0),
      ...tiling.axes.flatMap(({ tiles, hop, outputStep, outputPhases }, i) => [
        spatial(i, tiles, hop * outputStep),
        spatial(i, outputPhases, 1),
      ]),
      whole(1),
    ],
  );
  const last: Pass = {
    kind: "inverse",
    signal: output,
    windows: geometry.axes.map((axis) => ({ start: 0, size: axis.output })),
    epilogue,
    ...rest,
    // Lines that the wrap-around has spoilt are not transformed at all.
    loops: loops.map((loop) => ({ ...loop, size: loop.limit ?? loop.size })),
  };
  return [...complexPasses(tiling, spectrum, "inverse"), last];
}
