// A sample is what one tap reads for one output pixel and one group of offsets. These kernels take a thread for each.
import { memoize } from "../../../core/collections.js";
import type { DType, Precision } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { strideParams } from "../../../engines/axes.js";
import { offsetOf } from "../../../engines/gpu.js";
import { withStrides } from "../../../engines/views.js";
import {
  allOf,
  block,
  divisor,
  elementType,
  exit,
  type Float,
  i32,
  input,
  kernel,
  output,
  type ParamsOf,
  range,
  thread,
  u32,
  unravel,
  Vec,
} from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { SpatialAxis } from "../geometry.js";
import { type Blend, CORNERS } from "./blend.js";

const THREADS = 128;
/** An offset is cut off here, far outside any image, so that it fits an integer. */
const FARTHEST = 2 ** 30;

export interface Sampling {
  readonly axes: readonly SpatialAxis[];
  readonly offsetGroups: number;
  readonly offsets: View;
  readonly mask?: View;
  readonly precision: Precision;
}

interface Spec {
  readonly precision: Precision;
  readonly offsets: DType;
  readonly mask?: DType;
}

const strided = <Pointer>(data: Pointer) => ({ data, strides: strideParams(4) });
const argumentOf = (data?: View) => data && withStrides(data);

const samplingParams = ({ offsets, mask }: Spec) => ({
  offsets: strided(input(elementType(offsets))),
  mask: mask && strided(input(elementType(mask))),
  /** Samples run through images, output rows and columns, the filter's rows and columns, and groups. */
  sizes: range(5).map(() => divisor),
  samples: u32,
});

function samplingArguments({ axes, offsetGroups, offsets, mask }: Sampling, samples: number) {
  const sizes = [...axes.map(({ output }) => output), ...axes.map(({ taps }) => taps), offsetGroups];
  return { offsets: withStrides(offsets), mask: argumentOf(mask), sizes, samples };
}

const specOf = ({ precision, offsets, mask }: Sampling): Spec => ({
  precision,
  offsets: offsets.dtype,
  mask: mask?.dtype,
});

/** This thread's sample. `places` are those of its two offsets, then of its mask. */
function locate({ precision }: Spec, p: ParamsOf<ReturnType<typeof samplingParams>>) {
  const sample = block.x.mul(THREADS).add(thread.x);
  const real = elementType(precision);
  exit(sample.ge(p.samples));
  const [image, row, column, tapRow, tapColumn, group] = unravel(sample, p.sizes);
  const channel = group.mul(p.sizes[2].value).add(tapRow).mul(p.sizes[3].value).add(tapColumn);
  const places = [channel.mul(2), channel.mul(2).add(1), channel].map((it) => [image, it, row, column]);
  // The whole cells are split off before the tap's position is added, which would round the fraction.
  const shifts = range(2).map((axis) => {
    const offset: Float = p.offsets.data
      .load(offsetOf(places[axis], p.offsets.strides))
      .to(real)
      .atLeast(-FARTHEST)
      .atMost(FARTHEST);
    const whole = offset.floor();
    return { cells: whole.to(i32), shares: [offset.sub(whole).neg().add(1), offset.sub(whole)] };
  });
  const mask: Float | number = p.mask?.data.load(offsetOf(places[2], p.mask.strides)).to(real) ?? 1;
  return { sample, image, group, pixel: [row, column], tap: [tapRow, tapColumn], places, shifts, mask };
}

const tableKernel = memoize((spec: Spec, keepsNeighbours: boolean) => {
  const params = {
    ...samplingParams(spec),
    axes: range(2).map(() => ({ input: u32, stride: u32, dilation: u32, before: u32 })),
    corners: output(u32),
    neighbours: keepsNeighbours ? output(u32) : undefined,
    weights: output(elementType(spec.precision)),
    pixels: u32,
  };
  return kernel({ name: "deformTable", threads: THREADS, params }, (p) => {
    const { sample, image, group, pixel, tap, shifts, mask } = locate(spec, p);
    // A position before the image wraps round to one far behind it.
    const origins = p.axes.map(({ stride, dilation, before }, axis) =>
      pixel[axis].mul(stride).add(tap[axis].mul(dilation)).sub(before).add(shifts[axis].cells.to(u32)),
    );
    const corners = range(CORNERS).map((corner) => {
      const sides = [corner >> 1, corner & 1];
      const [y, x] = origins.map((origin, axis) => origin.add(sides[axis]));
      const row = image.mul(p.axes[0].input).add(y).mul(p.axes[1].input).add(x).mul(p.sizes[4].value).add(group);
      return {
        row: allOf([y.lt(p.axes[0].input), x.lt(p.axes[1].input)]).select(row, p.pixels),
        hasShare: allOf(sides.map((side, axis) => shifts[axis].shares[side].eq(0).not())),
        weight: shifts[0].shares[sides[0]].mul(shifts[1].shares[sides[1]]).mul(mask),
      };
    });
    // A weight of zero would not cancel a NaN or an infinity.
    p.corners.store(sample.mul(CORNERS), Vec.of(corners.map(({ row, hasShare }) => hasShare.select(row, p.pixels))));
    p.neighbours?.store(sample.mul(CORNERS), Vec.of(corners.map(({ row }) => row)));
    p.weights.store(sample.mul(CORNERS), Vec.of(corners.map(({ weight }) => weight)));
  });
});

/** Fills the corners and the weights of `blend`. `neighbours` also gets the corners that have no share in a sample. */
export function planTable(planner: Planner, sampling: Sampling, blend: Blend, neighbours?: View): void {
  const { corners, weights, samples, pixels } = blend;
  const args = { ...samplingArguments(sampling, samples), axes: sampling.axes, corners, neighbours, weights, pixels };
  planner.launch(tableKernel(specOf(sampling), neighbours !== undefined), ceilDiv(samples, THREADS), args);
}

const gradientKernel = memoize((spec: Spec, offsets: DType, mask?: DType) => {
  const params = {
    ...samplingParams(spec),
    gradWeights: input(elementType(spec.precision)),
    gradOffsets: strided(output(elementType(offsets))),
    gradMask: mask && strided(output(elementType(mask))),
  };
  return kernel({ name: "deformOffsetsBackward", threads: THREADS, params }, (p) => {
    const { sample, places, shifts, mask } = locate(spec, p);
    const [a, b, c, d] = p.gradWeights.load(sample.mul(CORNERS), { width: CORNERS }).lanes;
    const mix = (axis: number, first: Float, second: Float): Float => {
      const [near, far] = shifts[axis].shares;
      return far.eq(0).select(first, first.fma(near, second.mul(far)));
    };
    const { data, strides } = p.gradOffsets;
    for (const [axis, slope] of [mix(1, c.sub(a), d.sub(b)), mix(0, b.sub(a), d.sub(c))].entries())
      data.store(offsetOf(places[axis], strides), slope.mul(mask).to(data.type));
    p.gradMask?.data.store(
      offsetOf(places[2], p.gradMask.strides),
      mix(0, mix(1, a, b), mix(1, c, d)).to(p.gradMask.data.type),
    );
  });
});

/** From the gradients of the corners' weights to those of the offsets and the mask. */
export function planOffsetGradients(
  planner: Planner,
  sampling: Sampling,
  gradWeights: View,
  gradOffsets: View,
  gradMask?: View,
): void {
  const [samples] = gradWeights.shape;
  planner.launch(gradientKernel(specOf(sampling), gradOffsets.dtype, gradMask?.dtype), ceilDiv(samples, THREADS), {
    ...samplingArguments(sampling, samples),
    gradWeights,
    gradOffsets: withStrides(gradOffsets),
    gradMask: argumentOf(gradMask),
  });
}
