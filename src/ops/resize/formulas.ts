// A mode says which cells an output position reads along one axis. Both directions follow from that.
import type { Integer, Real } from "../../core/arithmetic.js";
import { memoize } from "../../core/collections.js";
import { polynomial } from "../../core/functions.js";
import { type Axis, type Conversions, type WindowFormula, weightedSum } from "../../engines/window/index.js";

export type ResizeMode = "nearest" | "bilinear" | "bicubic";

/** How many cells a position reads on each side. */
export const RADII = { bilinear: 1, bicubic: 2 } as const;

/** Keys' cubic with PyTorch's parameter, for distances up to one and from one to two. */
const A = -0.75;
const NEAR = [A + 2, -(A + 3), 0, 1];
const FAR = [A, -5 * A, 8 * A, -4 * A];

function tapsOf<I extends Integer<I>, V extends Real<V>>(
  mode: ResizeMode,
  { forward, ratio }: Axis<I, V>,
  position: I,
  { real, floor, single }: Conversions<I, V>,
): { cell: I; weight?: V }[] {
  const last = forward.size.sub(1);
  // PyTorch rounds this product to f32, which now and then picks another cell than the exact one would.
  if (mode === "nearest") return [{ cell: floor(single(single(real(position)).mul(ratio))).min(last) }];
  // In integers the fraction stays exact however far along the axis it is.
  const end = position.mul(forward.step).add(forward.end);
  const to = forward.divide(end);
  const before = real(end.sub(to.mul(forward.divisor))).quickDiv(real(forward.divisor));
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

export const resizeFormula = memoize(
  (mode: ResizeMode): WindowFormula => ({
    name: `resize_${mode}`,
    isMean: mode !== "nearest",
    footprint: (axis, position, convert) => ({ taps: tapsOf(mode, axis, position, convert) }),
    gather: (pixel) => [weightedSum(pixel)],
  }),
);

export const resizeBackwardFormula = memoize(
  (mode: ResizeMode): WindowFormula => ({
    name: `resizeBackward_${mode}`,
    isBackward: true,
    footprint: (axis, own, convert) => ({
      // At an edge, several taps of one position fall on the same cell.
      weightOf(position) {
        const zero = axis.ratio.constant(0);
        const one = axis.ratio.constant(1);
        return tapsOf(mode, axis, position, convert)
          .map(({ cell, weight = one }) => convert.real(cell.sub(own)).eq(0).select(weight, zero))
          .reduce((a, b) => a.add(b));
      },
    }),
    gather: (pixel) => [weightedSum(pixel, { skipsZeros: mode === "nearest" })],
  }),
);
