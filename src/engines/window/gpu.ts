import { memoize } from "../../core/collections.js";
import { ceilDiv, product } from "../../core/integers.js";
import { axisOrder, type Layout, layoutOf } from "../../core/shapes.js";
import {
  type Divisor,
  elementType,
  type Float,
  f32,
  type I32,
  i32,
  i64,
  kernel,
  loop,
  type Pred,
  range,
  type U32,
  u32,
  unravel,
  type Value,
  Vec,
  variable,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { sizeParams } from "../axes.js";
import { offsetOf, threadItem } from "../gpu.js";
import { isHuge } from "../rescaling.js";
import { type Conversions, footprintOf, type Pixel, rescaleHugeMeans } from "./formula.js";
import { describe, keepsBits, viewsOf, type WindowProblem, type WindowSpec, windowParams } from "./problem.js";
import { type KernelRule, maxCellsOf, type Rule } from "./rule.js";

const THREADS = 128;
/** A window of up to this many cells is unrolled, so that all its loads are in flight at once. */
const MAX_UNROLLED = 9;
/** Where channels lie apart, a thread still takes a few, which share the arithmetic on positions. */
const PLANES = [4, 3, 2, 1];

interface Mapping {
  /** Threads follow it, so that neighbours coalesce. */
  readonly layout: Layout;
  /** Channels for each thread. */
  readonly lanes: number;
  /** Channels in each access to the inputs, then the outputs. */
  readonly widths: readonly number[];
  /** Cells along each axis, if the windows are unrolled. */
  readonly unrolled?: readonly number[];
}

function kernelRule(
  rule: Omit<Rule<I32>, "divisor"> & { divisor: Divisor },
  dilation?: Divisor,
  known?: number,
): KernelRule<I32> {
  const dividing = (by: Divisor | number) => (value: I32) => value.to(u32).div(by).to(i32);
  return {
    ...rule,
    divisor: rule.divisor.value.to(i32),
    dilation: dilation?.value.to(i32),
    divide: dividing(known ?? rule.divisor),
    undilate: dividing(dilation ?? 1),
  };
}

function walker(
  pixel: Pick<Pixel<I32, Float>, "axes" | "footprints">,
  unrolled?: readonly number[],
): Pixel<I32, Float>["over"] {
  return (axis, initial, next) => {
    const { from, to, step } = pixel.footprints[axis];
    if (unrolled) {
      return range(unrolled[axis]).reduce((state, i) => {
        const cell = from.add(step?.mul(i) ?? i);
        const last = pixel.axes[axis].window.size.sub(1);
        return next(cell.min(last), state).map((lanes, k) =>
          lanes.map((value, lane) => cell.lt(to).select(value, state[k][lane])),
        );
      }, initial);
    }
    const cells = initial.map((lanes) => lanes.map((value) => variable(value)));
    const held = () => cells.map((lanes) => lanes.map((cell) => cell.get()));
    loop({ from, to, step }, (cell) => {
      for (const [k, lanes] of next(cell, held()).entries())
        for (const [lane, value] of lanes.entries()) cells[k][lane].set(value);
    });
    return held();
  };
}

const windowKernel = memoize((spec: WindowSpec, { layout, lanes, widths, unrolled }: Mapping) => {
  const { formula, rank } = spec;
  const real = elementType(spec.precision);
  const widen = (value: Value): Float => (keepsBits(spec, value.type.name) ? value.bitcast(real) : value.to(real));
  const convert: Conversions<I32, Float> = {
    real: (value) => value.to(real),
    floor: (value) => value.to(i32),
    single: (value) => value.to(f32).to(real),
    asIndex: widen,
  };
  const params = { ...windowParams(spec), sizes: sizeParams(rank) };
  // Left to itself ptxas would rather spill a mean over three axes than give up a block.
  const minBlocks = formula.isMean && rank > 4 ? 1 : undefined;
  return kernel({ name: formula.name, threads: THREADS, minBlocks, params }, (p) => {
    const item = threadItem(THREADS, p.items);
    const order = axisOrder(rank, layout);
    const coordinatesOf = (index: U32): U32[] => {
      const ordered = unravel(index, p.sizes);
      return range(rank).map((axis) => ordered[order.indexOf(axis)].mul(axis === 1 ? lanes : 1));
    };
    const axes = p.axes.map((axis, i) => ({
      ...axis,
      window: kernelRule(axis.window, formula.isBackward ? undefined : axis.dilation, spec.divisors[i]),
      forward: kernelRule(axis.forward, axis.dilation),
    }));
    const piecesOf = (tensor: number) => {
      const { strides } = [...p.inputs, ...p.outputs][tensor];
      const { channelSpacing } = [...spec.inputs, ...spec.outputs][tensor];
      const width = widths[tensor];
      const step = channelSpacing === "contiguous" ? i64.of(1) : strides[1];
      return range(lanes / width).map((piece) => ({ first: piece * width, width, offset: step.mul(piece * width) }));
    };

    const pixelAt = (coordinates: readonly U32[]): Pixel<I32, Float> => {
      const footprints = axes.map((axis, i) =>
        footprintOf<I32, Float>(formula, axis, coordinates[i + 2].to(i32), convert),
      );
      return {
        ...convert,
        axes,
        footprints,
        over: walker({ axes, footprints }, unrolled),
        splat: (value) => range(lanes).map(() => (typeof value === "number" ? real.of(value) : value)),
        read(tensor, cells) {
          const { data, strides } = p.inputs[tensor];
          const plane = data.at(offsetOf(coordinates.slice(0, 2), strides));
          const at = plane.at(offsetOf(cells, strides.slice(2)));
          return piecesOf(tensor).flatMap(({ offset, width }) => at.load(offset, { width }).lanes.map(widen));
        },
      };
    };

    const coordinates = coordinatesOf(item);
    const results = formula.gather(pixelAt(coordinates)).map((values) => {
      if (!formula.isMean) return values;
      // An overflow in any channel shows in the sum of them all.
      const total = values.reduce((a, b) => a.add(b));
      const isRare = isHuge(total.abs()) as Pred;
      // The `select` hides that this is the same item, so the slow path works its addresses out again. Otherwise the
      // usual path would have to keep them in registers.
      return total.slowPath(isRare, values, () =>
        rescaleHugeMeans(formula, pixelAt(coordinatesOf(isRare.select(item, 0))), values),
      );
    });
    for (const [i, { data, strides }] of p.outputs.entries()) {
      const wide = Vec.of(results[i]);
      const values = keepsBits(spec, data.type.name) ? wide.map((lane) => lane.bitcast(data.type)) : wide.to(data.type);
      for (const { first, width, offset } of piecesOf(p.inputs.length + i))
        data.at(offsetOf(coordinates, strides)).store(offset, values.slice(first, first + width));
    }
  });
});

function mappingFor(problem: WindowProblem): Mapping {
  const [result] = problem.outputs;
  const layout = layoutOf(result);
  const widest = viewsOf(problem).map((view) => view.widthAlong(1));
  const lanes =
    layout === "contiguous" ? (PLANES.find((count) => result.shape[1] % count === 0) ?? 1) : Math.max(...widest);
  const cells = problem.axes.map(({ window }) => maxCellsOf(window));
  return {
    layout,
    lanes,
    widths: widest.map((most) => Math.min(most, lanes & -lanes)),
    unrolled: product(cells) <= MAX_UNROLLED ? cells : undefined,
  };
}

export const gpuWindows: Algorithm<WindowProblem> = defineAlgorithm("window/window", "gpu", {
  name: "window",
  plan(problem, planner) {
    const { shape, rank } = problem.outputs[0];
    const mapping = mappingFor(problem);
    const sizes = axisOrder(rank, mapping.layout).map((axis) => shape[axis] / (axis === 1 ? mapping.lanes : 1));
    const items = product(sizes);
    const { spec, args } = describe(problem);
    planner.launch(windowKernel(spec, mapping), ceilDiv(items, THREADS), { ...args, sizes: sizes.slice(1), items });
  },
});
