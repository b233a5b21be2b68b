// The cells of a strided input that lie a whole number of strides apart form a phase. All of them meet the same taps,
// so a phase's gradient is a convolution of stride one with those taps alone, in reverse order.
import { ceilDiv, gcd, product, range } from "../../../core/integers.js";
import type { View } from "../../../runtime/plan/view.js";
import type { SpatialAxis } from "../geometry.js";

/** Every `step`th element of an axis from `first` on. The step may be negative. */
interface Progression {
  readonly first: number;
  readonly step: number;
  readonly count: number;
}

export interface AxisPhase {
  readonly cells: Progression;
  readonly taps: Progression;
  /** The convolution that takes the output's gradient to the cells'. */
  readonly axis: SpatialAxis;
}

/** Tap r of output o reads cell o × stride + r × dilation − before. Phases that no tap reads are left out. */
function phasesAlong({ input, taps, output, stride, dilation, before }: SpatialAxis): AxisPhase[] {
  const period = stride / gcd(stride, dilation);
  return range(Math.min(taps, period)).flatMap((firstTap) => {
    const count = ceilDiv(taps - firstTap, period);
    const lastTap = firstTap + (count - 1) * period;
    const reached = lastTap * dilation - before;
    const shift = Math.floor(reached / stride);
    const first = reached - shift * stride;
    const cells = ceilDiv(input - first, stride);
    if (cells <= 0) return [];
    const spacing = count > 1 ? (dilation * period) / stride : 1;
    return {
      cells: { first, step: stride, count: cells },
      taps: { first: lastTap, step: -period, count },
      axis: { input: output, taps: count, output: cells, stride: 1, dilation: spacing, before: shift },
    };
  });
}

/** Each combination of the axes' phases. */
export function phasesOf(axes: readonly SpatialAxis[]): AxisPhase[][] {
  return axes
    .map(phasesAlong)
    .reduce<AxisPhase[][]>((phases, along) => phases.flatMap((phase) => along.map((it) => [...phase, it])), [[]]);
}

export function coversInput(phases: readonly AxisPhase[][], axes: readonly SpatialAxis[]): boolean {
  return phases.length === product(axes.map(({ input, stride }) => Math.min(input, stride)));
}

/** Whether some window of the phase's convolution reaches past the output's gradient. */
export function isPadded(phase: readonly AxisPhase[]): boolean {
  return phase.some(
    ({ axis: { input, taps, output, dilation, before } }) =>
      before > 0 || output + (taps - 1) * dilation - before > input,
  );
}

/** A view of the phase's cells, or of its taps. */
export function select(view: View, phase: readonly AxisPhase[], part: "cells" | "taps"): View {
  const along = phase.map((it) => it[part]);
  const strides = view.strides.slice(2);
  return view.restride(
    [...view.shape.slice(0, 2), ...along.map(({ count }) => count)],
    [...view.strides.slice(0, 2), ...along.map(({ step, count }, i) => (count > 1 ? step : 1) * strides[i])],
    along.reduce((offset, { first }, i) => offset + first * strides[i], 0),
  );
}
