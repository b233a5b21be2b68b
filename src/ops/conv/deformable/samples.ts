// A sample is what one tap reads for one output pixel and one group of offsets. Samples are numbered through images,
// output rows and columns, the filter's rows and columns, and groups.
import type { Integer, Real } from "../../../core/arithmetic.js";
import { denseStrides } from "../../../core/shapes.js";
import { stridedInput } from "../../../engines/axes.js";
import { type MapFormula, planMap } from "../../../engines/map/index.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, elementType, i32, output, range, u32 } from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { type Blend, CORNERS, type Sampling } from "./blend.js";

/** An offset is clamped to this, far outside any image, so that it fits an integer. */
const FARTHEST = 2 ** 30;

/** The whole cells of an offset, and the shares of the two cells that it falls between. */
function splitOffset<V extends Real<V>>(given: V): { whole: V; shares: V[] } {
  const offset = given.atLeast(-FARTHEST).atMost(FARTHEST);
  const nearest = offset.round();
  const whole = offset.lt(nearest).select(nearest.sub(1), nearest);
  return { whole, shares: [offset.sub(whole).neg().add(1), offset.sub(whole)] };
}

export type TableSpec = ReturnType<typeof describeTable>["spec"];

export function tableParams({ precision, offsets, mask, keepsNeighbours }: TableSpec) {
  return {
    offsets: stridedInput(offsets, 4),
    mask: mask && stridedInput(mask, 4),
    axes: range(2).map(() => ({ input: i32, taps: i32, stride: i32, dilation: i32, before: i32 })),
    sizes: range(5).map(() => divisor),
    groups: i32,
    pixels: i32,
    items: u32,
    corners: output(u32),
    neighbours: keepsNeighbours ? output(u32) : undefined,
    weights: output(elementType(precision)),
  };
}

export function describeTable(sampling: Sampling, blend: Blend, neighbours?: View) {
  const { axes, offsetGroups, offsets, mask, precision } = sampling;
  const sizes = [...axes.map(({ output }) => output), ...axes.map(({ taps }) => taps), offsetGroups];
  const tensors = { offsets: withStrides(offsets), mask: mask && withStrides(mask), neighbours };
  return {
    spec: { precision, offsets: offsets.dtype, mask: mask?.dtype, keepsNeighbours: neighbours !== undefined },
    args: { ...blend, ...tensors, axes, sizes, groups: offsetGroups },
  };
}

interface TableParams<I, Tensor> {
  readonly offsets: Tensor;
  readonly mask?: Tensor;
  readonly axes: readonly Record<"input" | "taps" | "stride" | "dilation" | "before", I>[];
  readonly groups: I;
  readonly pixels: I;
}

/** One sample's entries of the table, on either kind of back end. `toInt` is given only whole numbers. */
export function cornersOf<I extends Integer<I>, V extends Real<V>, Tensor>(
  p: TableParams<I, Tensor>,
  [image, row, column, tapRow, tapColumn, group]: readonly I[],
  load: (tensor: Tensor, coordinates: readonly I[]) => V,
  toInt: (value: V) => I,
): { corner: I; neighbour: I; weight: V }[] {
  const channel = group.mul(p.axes[0].taps).add(tapRow).mul(p.axes[1].taps).add(tapColumn);
  const [ys, xs] = p.axes.map(({ input, stride, dilation, before }, axis) => {
    // The whole cells are split off before the tap's position is added, which would round the fraction.
    const { whole, shares } = splitOffset(load(p.offsets, [image, channel.mul(2).add(axis), row, column]));
    const zero = whole.constant(0);
    const usual = [row, column][axis].mul(stride).add([tapRow, tapColumn][axis].mul(dilation)).sub(before);
    const origin = usual.add(toInt(whole.eq(whole).select(whole, zero)));
    return shares.map((share, side) => {
      const cell = origin.add(side);
      // These flags are zero or one.
      const isInside = cell.add(1).min(input.sub(cell)).max(0).min(1);
      return { cell, share, isInside, isRead: isInside.min(toInt(share.eq(0).select(zero, zero.constant(1)))) };
    });
  });
  const mask = p.mask ? load(p.mask, [image, channel, row, column]) : 1;
  return ys.flatMap((y) =>
    xs.map((x) => {
      const pixel = image.mul(p.axes[0].input).add(y.cell).mul(p.axes[1].input).add(x.cell);
      const fromZeros = pixel.mul(p.groups).add(group).sub(p.pixels);
      return {
        // A corner with no share reads the row of zeros, since a weight of zero would not cancel a NaN or an infinity.
        corner: fromZeros.mul(y.isRead.min(x.isRead)).add(p.pixels),
        neighbour: fromZeros.mul(y.isInside.min(x.isInside)).add(p.pixels),
        weight: y.share.mul(x.share).mul(mask),
      };
    }),
  );
}

/** The inputs are the two offsets, the mask, and the gradients of the four weights. */
const offsetGradients = (hasMask: boolean): MapFormula => ({
  name: "deformOffsetsBackward",
  variant: hasMask,
  apply([down, across, mask, a, b, c, d]) {
    const shares = [down, across].map((offset) => splitOffset(offset).shares);
    const mix = (axis: number, first: typeof a, second: typeof a): typeof a => {
      const [near, far] = shares[axis];
      return far.eq(0).select(first, first.fma(near, second.mul(far)));
    };
    const slopes = [mix(1, c.sub(a), d.sub(b)), mix(0, b.sub(a), d.sub(c))].map((slope) => slope.mul(mask));
    return hasMask ? [...slopes, mix(0, mix(1, a, b), mix(1, c, d))] : slopes;
  },
});

/** From the gradients of the corners' weights to those of the offsets and the mask. */
export function planOffsetGradients(
  planner: Planner,
  { axes, offsetGroups, offsets, mask }: Sampling,
  gradWeights: View,
  gradOffsets: View,
  gradMask?: View,
): void {
  const taps = axes[0].taps * axes[1].taps;
  const shape = [offsets.shape[0], axes[0].output, axes[1].output, taps, offsetGroups];
  /** Each sample has `count` neighbouring channels. This gives a view of each, in the order of the samples. */
  const bySample = (view: View, count: number): View[] => {
    const [image, channel, row, column] = view.strides;
    const strides = [image, row, column, count * channel, taps * count * channel];
    return range(count).map((i) => view.restride(shape, strides, i * channel));
  };
  const entryStrides = denseStrides(shape).map((stride) => stride * CORNERS);
  const entries = range(CORNERS).map((corner) => gradWeights.restride(shape, entryStrides, corner));
  const outputs = [...bySample(gradOffsets, 2), ...(gradMask ? bySample(gradMask, 1) : [])];
  const inputs = [...bySample(offsets, 2), mask ? bySample(mask, 1)[0] : 1, ...entries];
  planMap(planner, offsetGradients(mask !== undefined), outputs, inputs);
}
