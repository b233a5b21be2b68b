// A mode says which cells an output position reads along one axis. Both directions follow from that.
import type { Integer, Real } from "../../core/arithmetic.js";
import { memoize } from "../../core/collections.js";
import { polynomial } from "../../core/functions.js";
import { type Axis, type Conversions, spanOf, type WindowFormula, weightedSum } from "../../engines/window/index.js";

export type ResizeMode = "nearest" | "nearest-exact" | "bilinear" | "bicubic";

export interface Sampling {
  readonly mode: ResizeMode;
  /** Whether the filter widens as the axis shrinks. */
  readonly antialias: boolean;
  /** Whether the windows' step falls short of the scale, by each axis's `ratio`. */
  readonly drifts: boolean;
}

/** How many cells a position reads on each side. */
export const RADII = { bilinear: 1, bicubic: 2 } as const;

export const isNearest = (mode: ResizeMode): mode is "nearest" | "nearest-exact" => !(mode in RADII);

/** Keys' cubic, for distances up to one and from one to two. */
export const cubicOf = (a: number) => ({ near: [a + 2, -(a + 3), 0, 1], far: [a, -5 * a, 8 * a, -4 * a] });

/** PyTorch's parameters, without antialiasing and with it. */
export const CUBIC_PARAMETERS = { plain: -0.75, antialiased: -0.5 } as const;
const { near: NEAR, far: FAR } = cubicOf(CUBIC_PARAMETERS.plain);

/** How far a position lies past where the windows put it, in units of one over their divisor. */
const driftOf = <I, V extends Real<V>>({ ratio }: Axis<I, V>, position: I, { real }: Conversions<I, V>): V =>
  real(position).add(0.5).mul(ratio);

function tapsOf<I extends Integer<I>, V extends Real<V>>(
  { mode, drifts }: Sampling,
  axis: Axis<I, V>,
  position: I,
  convert: Conversions<I, V>,
): { cell: I; weight?: V }[] {
  const { forward, offset, ratio } = axis;
  const { real, floor, single } = convert;
  const last = forward.size.sub(1);
  if (isNearest(mode)) {
    const own = single(real(position));
    // PyTorch rounds this product to f32, which now and then picks another cell than the exact one would.
    return [{ cell: floor(single((mode === "nearest" ? own : own.add(0.5)).mul(ratio))).min(last) }];
  }
  // In integers the fraction stays exact however far along the axis it is.
  const end = position
    .mul(forward.step)
    .add(offset)
    .add(forward.divisor.mul(RADII[mode] + 1));
  let to = forward.divide(end);
  const rest = real(end.sub(to.mul(forward.divisor)));
  let before = (drifts ? rest.add(driftOf(axis, position, convert)) : rest).quickDiv(real(forward.divisor));
  if (drifts) {
    const passed = floor(before);
    to = to.add(passed);
    before = before.sub(real(passed));
  }
  const after = before.neg().add(1);
  const weights =
    mode === "bilinear"
      ? [after, before]
      : [
          polynomial(before.add(1), FAR),
          polynomial(before, NEAR),
          polynomial(after, NEAR),
          polynomial(after.add(1), FAR),
        ];
  return weights.map((weight, i) => ({
    cell: to
      .sub(weights.length - i)
      .max(0)
      .min(last),
    weight,
  }));
}

/** The filter at a distance that is not negative, in units of its width. */
function filterAt<V extends Real<V>>(mode: ResizeMode, distance: V): V {
  if (mode === "bilinear") return distance.neg().add(1).atLeast(0);
  const { near, far } = cubicOf(CUBIC_PARAMETERS.antialiased);
  const outer = distance.lt(2).select(polynomial(distance, far), distance.constant(0));
  return distance.lt(1).select(polynomial(distance, near), outer);
}

/** The weight of a cell in an antialiased position. The edges cut the filter off, so what is left is scaled to sum to one. */
function filterOf<I extends Integer<I>, V extends Real<V>>(
  { mode }: Sampling,
  axis: Axis<I, V>,
  position: I,
  convert: Conversions<I, V>,
): (cell: I) => V {
  const { forward, offset, ratio } = axis;
  const { real } = convert;
  const { from, to } = spanOf(forward, position);
  const spacing = real(forward.divisor);
  const width = real(forward.step).add(ratio).atLeast(spacing);
  const centre = position.mul(forward.step).add(offset);
  const first = real(from.mul(forward.divisor).sub(centre)).sub(driftOf(axis, position, convert));
  const weightAt = (index: V): V => filterAt(mode, index.fma(spacing, first).abs().quickDiv(width));
  const count = real(to.sub(from));
  const zero = first.constant(0);
  const [, total] = first.iterate(
    [zero, zero],
    ([index]) => index.lt(count),
    ([index, sum]) => [index.add(1), sum.add(weightAt(index))],
  );
  return (cell) => weightAt(real(cell.sub(from))).quickDiv(total);
}

const nameOf = ({ mode, antialias, drifts }: Sampling): string =>
  `${mode.replace("-", "_")}${antialias ? "_antialiased" : ""}${drifts ? "_drifting" : ""}`;

/** Such windows may hold cells that they do not read. */
const hasSlack = ({ mode, drifts }: Sampling): boolean => drifts || isNearest(mode);

export const resizeFormula = memoize(
  (sampling: Sampling): WindowFormula => ({
    name: `resize_${nameOf(sampling)}`,
    isMean: !isNearest(sampling.mode),
    footprint: (axis, position, convert) =>
      sampling.antialias
        ? { weightOf: filterOf(sampling, axis, position, convert) }
        : { taps: tapsOf(sampling, axis, position, convert) },
    gather: (pixel) => [weightedSum(pixel, { skipsZeros: sampling.antialias && hasSlack(sampling) })],
  }),
);

export const resizeBackwardFormula = memoize(
  (sampling: Sampling): WindowFormula => ({
    name: `resizeBackward_${nameOf(sampling)}`,
    isBackward: true,
    footprint: (axis, own, convert) => ({
      weightOf(position) {
        if (sampling.antialias) return filterOf(sampling, axis, position, convert)(own);
        const zero = axis.ratio.constant(0);
        const one = axis.ratio.constant(1);
        // At an edge, several taps of one position fall on the same cell.
        return tapsOf(sampling, axis, position, convert)
          .map(({ cell, weight = one }) => convert.real(cell.sub(own)).eq(0).select(weight, zero))
          .reduce((a, b) => a.add(b));
      },
    }),
    gather: (pixel) => [weightedSum(pixel, { skipsZeros: hasSlack(sampling) })],
  }),
);
