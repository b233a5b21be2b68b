// Updates that name one place are applied by one thread, in their order. So there are no atomics, and every device
// gives the same bits.
import * as host from "../../compiler/host/index.js";
import type { Integer, Real } from "../../core/arithmetic.js";
import { lastOf, memoize } from "../../core/collections.js";
import { type DType, isFloat, sizeOf } from "../../core/dtypes.js";
import { maximum, minimum } from "../../core/functions.js";
import { ceilDiv, range } from "../../core/integers.js";
import { type JointAxis, jointAxes } from "../../core/shapes.js";
import { dot, inMemoryOrder, itemArguments, sizeParams, strideArguments, strideParams } from "../../engines/axes.js";
import { offsetOf, threadItem } from "../../engines/gpu.js";
import { forEachItem, launchItems, narrowTarget } from "../../engines/host.js";
import { rowsAlong } from "../../engines/row-reader.js";
import { planArgsort } from "../../engines/sort/index.js";
import {
  elementType,
  exit,
  type Float,
  type Int,
  i64,
  input,
  kernel,
  loopWhile,
  output,
  type U32,
  u32,
  unravel,
  type Value,
  variable,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import type { View } from "../../runtime/plan/view.js";

type Reduction = "add" | "mul" | "min" | "max";

interface ScatterProblem {
  /** The updates, the indices, and the target as it would be written if every index were zero. */
  readonly views: readonly View[];
  readonly along: number;
  /** The target's size and stride along that axis. */
  readonly limit: number;
  readonly step: number;
  readonly reduction?: Reduction;
}

const THREADS = 256;
/** The columns that a CPU thread takes at a time. */
const HOST_SEGMENT = 1024;

function combineFloats<V extends Real<V>>(reduction: Reduction, a: V, b: V): V {
  if (reduction === "min") return minimum(a, b);
  return reduction === "max" ? maximum(a, b) : a[reduction](b);
}

const combineIntegers = <I extends Integer<I>>(reduction: Reduction, a: I, b: I): I => a[reduction](b);

function paramsOf(dtype: DType, tensors: number, axes: number) {
  return {
    updates: input(elementType(dtype)),
    indices: input(u32),
    target: output(elementType(dtype)),
    strides: range(tensors).map(() => strideParams(axes)),
    /** The strides of the updates and of the indices along the axis, where there are `count` of each. */
    steps: [i64, i64],
    count: u32,
    limit: u32,
    step: i64,
    sizes: sizeParams(axes),
    items: u32,
  };
}

function argumentsOf({ views, along, limit, step }: ScatterProblem, axes: readonly JointAxis[]) {
  const [updates, indices, target] = views;
  const strides = axes[0].strides.map((_, i) => strideArguments(axes, i));
  const steps = [updates, indices].map((view) => view.strides[along]);
  return { updates, indices, target, strides, steps, count: updates.shape[along], limit, step };
}

/** `order` lists each line's updates by index. A thread has one of them, and acts if it is the first with its index. */
const gpuKernel = memoize((dtype: DType, reduction: Reduction | undefined, axes: number, along: number) => {
  const params = { ...paramsOf(dtype, 4, axes), order: input(u32) };
  return kernel({ name: "scatter", threads: THREADS, params }, (p) => {
    const coordinates = unravel(threadItem(THREADS, p.items), p.sizes);
    const own = coordinates[along];
    const [updates, indices, target, order] = p.strides.map((it) => offsetOf(coordinates.with(along, u32.of(0)), it));
    const sorted = (rank: U32): U32 => p.order.at(order).load(rank.min(p.count.sub(1)));
    const indexAt = (rank: U32): U32 => p.indices.at(indices).load(offsetOf([sorted(rank)], [p.steps[1]]));
    const updateAt = (rank: U32): Value => p.updates.at(updates).load(offsetOf([sorted(rank)], [p.steps[0]]));
    const index = indexAt(own);
    // Without a reduction it is the last that acts. Before the first rank, the count wraps round.
    const neighbour = reduction ? own.sub(1) : own.add(1);
    exit(index.ge(p.limit).or(neighbour.lt(p.count).and(indexAt(neighbour).eq(index))));
    const place = p.target.at(target.add(index.to(i64).mul(p.step)));
    if (!reduction) return void place.store(0, updateAt(own));
    const combine = (a: Value, b: Value): Value =>
      isFloat(dtype)
        ? combineFloats(reduction, a as Float, b as Float)
        : combineIntegers(reduction, a as Int, b as Int);
    const total = variable(place.load());
    const rank = variable(own);
    loopWhile(
      () => rank.get().lt(p.count).and(indexAt(rank.get()).eq(index)),
      () => {
        total.update((it) => combine(it, updateAt(rank.get())));
        rank.update((it) => it.add(1));
      },
    );
    place.store(0, total.get());
  });
});

export const gpuScatter: Algorithm<ScatterProblem> = defineAlgorithm("scatter/sorted", "gpu", {
  name: "sorted",
  plan(problem, planner) {
    const { views, along, reduction } = problem;
    const [{ shape, dtype, rank }, indices] = views;
    // Lines that share their indices share one order too.
    const distinct = shape.map((size, axis) => (axis === along || indices.strides[axis] !== 0 ? size : 1));
    const lines = rowsAlong(indices.restride(distinct, indices.strides), along);
    const order = planner.scratch({ shape: lines.shape, dtype: "i32" });
    planArgsort(planner, { x: lines, order, descending: false });

    const joint = jointAxes(shape, [...views, order.permute(range(rank - 1).toSpliced(along, 0, rank - 1))]);
    const others = inMemoryOrder(joint.toSpliced(along, 1), 4);
    // Neighbouring threads take neighbouring updates.
    const position = others.filter(({ strides }) => strides[0] >= joint[along].strides[0]).length;
    const axes = others.toSpliced(position, 0, joint[along]);
    const args = { ...argumentsOf(problem, axes), ...itemArguments(axes), order };
    planner.launch(gpuKernel(dtype, reduction, axes.length, position), ceilDiv(args.items, THREADS), args);
  },
});

/** An item is some neighbouring lines. With `inRuns` they share their indices, and lie side by side. */
const hostKernel = memoize(
  (dtype: DType, reduction: Reduction | undefined, axes: number, inRuns: boolean, target: host.HostTarget) => {
    const params = { ...paramsOf(dtype, 3, axes), lines: u32, segment: u32, perChunk: u32 };
    const precision = sizeOf(dtype) === 8 ? "f64" : "f32";
    const combine = (a: host.HostVector, b: host.HostVector): host.HostVector => {
      if (!reduction) return b;
      if (isFloat(dtype)) return combineFloats(reduction, a, b);
      return combineIntegers(reduction, new host.HostWords(a), new host.HostWords(b)).vector;
    };
    // Vectors of floats move any bytes unchanged.
    const updateVector = (to: host.HostPointer, from: host.HostPointer): void =>
      to.as(precision).store(combine(to.as(precision).load(), from.as(precision).load()));
    const updateElement = (to: host.HostPointer, from: host.HostPointer): void => {
      const staged = reduction && host.scratch(dtype, host.lanesOf(target, precision));
      staged?.as(precision).store(combine(to.as(precision).splat(), from.as(precision).splat()));
      to.copyFrom(staged ?? from);
    };
    return host.hostKernel({ name: "scatter", target, precision, params }, (p, chunk) =>
      forEachItem(chunk, p, (item) => {
        const coordinates = host.unravel(item, p.sizes);
        const first = lastOf(coordinates).mul(p.segment);
        const starts = [p.updates, p.indices, p.target].map((pointer, i) =>
          pointer.at(dot(coordinates.with(-1, first), p.strides[i])),
        );
        const lines = p.lines.sub(first).min(p.segment);
        const perVector = target.vectorBytes / sizeOf(dtype);
        const whole = inRuns ? lines.div(perVector).mul(perVector) : 0;
        host.loop(p.count, (rank) => {
          const [updates, indices] = p.steps.map((step, i) => starts[i].at(rank.mul(step)));
          // A graph runs on after a failed check, so a bad index must still stay in bounds.
          const withTarget = (at: host.HostPointer, body: (slice: host.HostPointer) => void): void => {
            const index = at.loadInt();
            host.when(index.max(0).min(p.limit.sub(1)).eq(index), () => body(starts[2].at(index.mul(p.step))));
          };
          if (inRuns)
            withTarget(indices, (slice) =>
              host.loop({ to: whole, step: perVector }, (line) => updateVector(slice.at(line), updates.at(line))),
            );
          host.loop({ from: whole, to: lines }, (line) => {
            const [from, at, to] = p.strides.map((strides) => line.mul(lastOf(strides)));
            withTarget(indices.at(at), (slice) => updateElement(slice.at(to), updates.at(from)));
          });
        });
      }),
    );
  },
);

export const hostScatter: Algorithm<ScatterProblem> = defineAlgorithm("scatter/host-lines", "cpu", {
  name: "host-lines",
  plan(problem, planner) {
    const { views, along, reduction } = problem;
    const [updates] = views;
    const axes = inMemoryOrder(jointAxes(updates.shape, views).toSpliced(along, 1), views.length);
    const { size: lines, strides } = lastOf(axes);
    const inRuns = strides[0] === 1 && strides[1] === 0 && strides[2] === 1;
    // Where memory runs along the lines, one is finished before the next is begun.
    const segment = strides[0] > updates.strides[along] ? 1 : Math.min(lines, HOST_SEGMENT);
    const items = itemArguments([...axes.slice(0, -1), { size: ceilDiv(lines, segment) }]);
    const args = { ...argumentsOf(problem, axes), ...items, lines, segment };
    const chosen = hostKernel(updates.dtype, reduction, axes.length, inRuns, narrowTarget(planner.hardware));
    launchItems(planner, chosen, 4 * args.count * segment, args);
  },
});
