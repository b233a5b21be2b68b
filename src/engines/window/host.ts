import {
  firstLanes,
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  rarely,
  scratch,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import type { Precision } from "../../core/dtypes.js";
import { product, range } from "../../core/integers.js";
import { u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { dot, sizeParams } from "../axes.js";
import { forEachItem, hostOf, launchItems, withSuitedVectors } from "../host.js";
import { isHuge } from "../rescaling.js";
import { precisionOfAll } from "../views.js";
import { type Conversions, type Footprint, footprintOf, type Pixel, rescaleHugeMeans } from "./formula.js";
import { describe, keepsBits, viewsOf, type WindowProblem, type WindowSpec, windowParams } from "./problem.js";
import { type KernelRule, maxCellsOf, type Rule } from "./rule.js";
import { withStaging } from "./staging.js";

/** This many vectors of channels share one walk over a window. */
const VECTORS = 4;
/** The longest span whose weights are kept in a table. */
const MAX_TABULATED = 64;

type HostFootprint = Footprint<HostInt, HostVector>;
type HostPixel = Pixel<HostInt, HostVector>;

function conversionsFor(precision: Precision, lanes: number): Conversions<HostInt, HostVector> {
  return {
    real: (value) => HostVector.fromInt(value),
    floor: (value) => value.toInt(),
    single(value) {
      if (precision === "f32") return value;
      const narrow = scratch("f32", lanes);
      narrow.store(value);
      return narrow.load();
    },
    asIndex(index) {
      if (precision === "f64") return HostVector.fromInt(index);
      const bits = scratch("f32", 1);
      bits.storeInt(index);
      return bits.splat();
    },
  };
}

function kernelRule(rule: Rule<HostInt>, dilation?: HostInt, known?: number): KernelRule<HostInt> {
  return {
    ...rule,
    dilation,
    divide: (value) => value.div(known ?? rule.divisor),
    undilate: (value) => value.div(dilation ?? 1),
  };
}

function walker(footprints: readonly HostFootprint[]): HostPixel["over"] {
  return (axis, initial, next) => {
    const state = initial.map((lanes) => lanes.map((value) => new VectorVariable(value)));
    loop(footprints[axis], (cell) => {
      for (const [k, lanes] of next(cell, state).entries())
        for (const [lane, value] of lanes.entries()) state[k][lane].set(value);
    });
    return state;
  };
}

/** Works out a span's weights once. They are reused for each cell of the other axes and each vector of channels. */
function tabulate(footprint: HostFootprint, precision: Precision, lanes: number): HostFootprint {
  const { from, weightOf } = footprint;
  if (!weightOf) return footprint;
  const table = scratch(precision, MAX_TABULATED * lanes);
  const placeOf = (cell: HostInt): HostPointer => table.at(cell.sub(from).mul(lanes));
  loop(footprint, (cell) => placeOf(cell).store(weightOf(cell)));
  return { ...footprint, weightOf: (cell) => placeOf(cell).load() };
}

/** An item is a line of pixels along the last axis, and vectors run along their channels. */
const windowKernel = memoize((spec: WindowSpec, hasShortSpans: boolean, target: HostTarget) => {
  const { formula, precision, rank } = spec;
  const lanes = lanesOf(target, precision);
  const convert = conversionsFor(precision, lanes);
  const params = { ...windowParams(spec), sizes: sizeParams(rank - 2), channels: u32, width: u32, perChunk: u32 };
  return hostKernel({ name: formula.name, target, precision, params }, (p, chunk) => {
    const axes = p.axes.map((axis, i) => ({
      ...axis,
      window: kernelRule(axis.window, formula.isBackward ? undefined : axis.dilation, spec.divisors[i]),
      forward: kernelRule(axis.forward, axis.dilation),
    }));
    const footprintAt = (position: HostInt, axis: number): HostFootprint => {
      const footprint = footprintOf(formula, axes[axis], position, convert);
      return hasShortSpans ? tabulate(footprint, precision, lanes) : footprint;
    };
    const tensors = [...p.inputs, ...p.outputs];
    const strideOf = (tensor: number): HostInt | undefined =>
      [...spec.inputs, ...spec.outputs][tensor].channelSpacing === "contiguous"
        ? undefined
        : tensors[tensor].strides[1];

    const gather = (
      starts: HostPointer[],
      footprints: HostFootprint[],
      channel: HostInt,
      vectors: number,
      adjust: (pixel: HostPixel, values: readonly HostVector[]) => readonly HostVector[],
      count?: HostInt,
    ): void => {
      const firsts = starts.map((start, tensor) => start.at(channel.mul(strideOf(tensor) ?? 1)));
      const placesOf = (tensor: number, cells: readonly HostInt[]): HostPointer[] => {
        const at = firsts[tensor].at(dot(cells, tensors[tensor].strides.slice(2)));
        return range(vectors).map((i) => at.at(strideOf(tensor)?.mul(i * lanes) ?? i * lanes));
      };
      const pixel: HostPixel = {
        ...convert,
        axes,
        footprints,
        over: walker(footprints),
        splat: (value) => range(vectors).map(() => (typeof value === "number" ? HostVector.of(value) : value)),
        read: (tensor, cells) => placesOf(tensor, cells).map((at) => at.load({ count, stride: strideOf(tensor) })),
      };
      const results = formula.gather(pixel).map((found) => adjust(pixel, found));
      const positions = footprints.map(({ position }) => position);
      for (const [i, values] of results.entries()) {
        const tensor = p.inputs.length + i;
        for (const [k, at] of placesOf(tensor, positions).entries())
          at.store(values[k], { count, stride: strideOf(tensor) });
      }
    };

    const lastLanes = firstLanes(p.channels.rem(lanes));
    forEachItem(chunk, p, (item) => {
      const [image, ...line] = unravel(item, p.sizes);
      const starts = tensors.map(({ data, strides }) =>
        (keepsBits(spec, data.dtype) ? data.as("f32") : data).at(image.mul(strides[0])),
      );
      const outer = line.map(footprintAt);
      // An overflow anywhere in the line shows in the sum of its means, which spares each pixel a test.
      const total = new VectorVariable(0);
      const tally = (mask?: HostVector) => (_: unknown, values: readonly HostVector[]) => {
        const sum = values.reduce((a, b) => a.add(b));
        if (formula.isMean) total.set(total.add(mask?.bitwise("and", sum) ?? sum));
        return values;
      };
      loop(p.width, (position) => {
        const footprints = [...outer, footprintAt(position, rank - 3)];
        const next = new IntVariable(0);
        for (const vectors of [VECTORS, 1]) {
          const bounds = { from: next, to: p.channels.sub(vectors * lanes - 1), step: vectors * lanes };
          next.set(loop(bounds, (channel) => gather(starts, footprints, channel, vectors, tally())));
        }
        when(next.lt(p.channels), () => gather(starts, footprints, next, 1, tally(lastLanes), p.channels.sub(next)));
      });
      if (!formula.isMean) return;
      const rescale = (pixel: HostPixel, means: readonly HostVector[]) => rescaleHugeMeans(formula, pixel, means);
      rarely((isHuge(total.abs()) as HostVector).any(), () =>
        loop(p.width, (position) => {
          const footprints = [...outer, footprintAt(position, rank - 3)];
          sweep(p.channels, (channel, count) => gather(starts, footprints, channel, 1, rescale, count));
        }),
      );
    });
  });
});

function launch(planner: Planner, problem: WindowProblem): void {
  const [source] = problem.inputs;
  const [result] = problem.outputs;
  const [images, channels, ...spatial] = result.shape;
  const sizes = spatial.slice(0, -1);
  const width = lastOf(spatial);
  const items = images * product(sizes);
  const { spec, args } = describe(problem);
  const hasShortSpans = problem.axes.every(({ window }) => maxCellsOf(window) <= MAX_TABULATED);
  const kernel = windowKernel(spec, hasShortSpans, hostOf(planner.hardware).target);
  launchItems(planner, kernel, (source.count + result.count) / items, { ...args, sizes, channels, width, items });
}

export const hostWindows: Algorithm<WindowProblem> = defineAlgorithm(
  "window/host-window",
  "cpu",
  withSuitedVectors(({ outputs }) => outputs[0].shape[1], {
    name: "host-window",
    plan(problem, planner) {
      const lanes = lanesOf(hostOf(planner.hardware).target, precisionOfAll(viewsOf(problem)));
      withStaging(planner, problem, lanes, (staged) => launch(planner, staged));
    },
  }),
);
