// For row kernels that the row engine cannot express: where the rows lie, and how a team of threads reads one.
import type { DType } from "../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp, range } from "../core/integers.js";
import { coalesce, jointAxes } from "../core/shapes.js";
import {
  type ConstPointer,
  elementType,
  type Float,
  type I64,
  i64,
  input,
  loop,
  type Pred,
  type Type,
  type U32,
  u32,
  type Value,
} from "../kernel.js";
import type { View } from "../runtime/plan/view.js";
import { atLeastOneAxis, itemArguments, sizeParams, strideArguments, strideParams } from "./axes.js";
import { offsetOf } from "./gpu.js";

/** Rows along the last axis of `x`, in row-major order, each with a place in some other tensors. */
export interface Rows {
  readonly x: View;
  /** Their leading axes are the axes of `x` without its last. */
  readonly others: readonly View[];
}

/** Moves `axis` to the end, so that the rows run along it. A scalar becomes one row of one element. */
export function rowsAlong(view: View, axis: number): View {
  return view.rank === 0 ? view.unsqueeze(0) : view.permute([...range(view.rank).toSpliced(axis, 1), axis]);
}

/** What a kernel is specialised on. */
export interface RowsSpec {
  readonly dtype: DType;
  readonly axes: number;
  readonly others: number;
  readonly isContiguous: boolean;
}

export function describeRows({ x, others }: Rows) {
  const shape = x.shape.slice(0, -1);
  const length = x.shape[x.rank - 1];
  const step = x.strides[x.rank - 1];
  const views = [x, ...others].map((view) => view.restride(shape, view.strides.slice(0, shape.length)));
  const axes = atLeastOneAxis(coalesce(jointAxes(shape, views)), views.length);
  const spec: RowsSpec = { dtype: x.dtype, axes: axes.length, others: others.length, isContiguous: step === 1 };
  const args = {
    x,
    strides: strideArguments(axes, 0),
    otherStrides: others.map((_, i) => strideArguments(axes, i + 1)),
    ...itemArguments(axes),
    step,
    length,
  };
  return { spec, args, width: x.widthAlong(x.rank - 1) };
}

export function rowsParams({ dtype, axes, others }: RowsSpec) {
  return {
    x: input(elementType(dtype)),
    strides: strideParams(axes),
    otherStrides: range(others).map(() => strideParams(axes)),
    sizes: sizeParams(axes),
    step: i64,
    length: u32,
    items: u32,
  };
}

/** How many accesses a thread has in flight, to hide the memory's latency. */
const IN_FLIGHT = 4;

/** How many threads it takes to read a row of `accesses` in one iteration, clamped to the bounds. */
export function threadsFor(accesses: number, fewest: number, most: number): number {
  return clamp(ceilPowerOfTwo(ceilDiv(accesses, IN_FLIGHT)), fewest, most);
}

export interface Element {
  readonly value: Float;
  readonly index: U32;
  /** False past the end of the row. */
  readonly exists: Pred;
}

/** One row in global memory, as one thread of a team reads it. */
export class RowReader {
  constructor(
    private readonly start: ConstPointer<Value>,
    private readonly step: I64 | number,
    readonly real: Type<Float>,
    readonly width: number,
  ) {}

  /** The elements of one access. */
  read(first: U32, end: U32): Element[] {
    const { start, step, width, real } = this;
    const exists = first.lt(end);
    const { lanes } = start.load(offsetOf([first], [step]), { width, mask: exists }).to(real);
    return lanes.map((value, lane) => ({ value, index: first.add(lane), exists }));
  }

  /** Visits the share of thread `lane` of the team in the elements from `from` up to `to`, in rising order. */
  forEach(lane: U32, team: number, { from, to }: { from: U32 | number; to: U32 }, visit: (it: Element) => void): void {
    const stride = team * this.width;
    loop({ from: lane.mul(this.width).add(from), to, step: IN_FLIGHT * stride }, (first) => {
      for (const element of range(IN_FLIGHT).flatMap((i) => this.read(first.add(i * stride), to))) visit(element);
    });
  }
}
