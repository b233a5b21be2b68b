// Describes a GEMM's output and its epilogue.

import { lastOf } from "../../core/collections.js";
import type { DType, Precision } from "../../core/dtypes.js";
import { coalesce, type JointAxis, jointAxes } from "../../core/shapes.js";
import { elementType, input, output, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import type { Activation } from "../activation.js";
import {
  atLeastOneAxis,
  type Spacing,
  sizeArguments,
  sizeParams,
  spacingOf,
  strideArguments,
  strideParams,
} from "../axes.js";
import { type Channels, type Epilogue, mapChannels } from "../epilogue.js";

export type Direction = "rows" | "columns";

/** Each axis has one stride for each tensor: the output, the addend, the channels' parameters and `crossScale`. */
export interface Result extends Record<"batch" | Direction, readonly JointAxis[]> {
  readonly output: View;
  readonly epilogue: Epilogue;
  /** The direction in which the channels' parameters change. */
  readonly channelsAlong: Direction;
  /** Scales the accumulator before the epilogue. It varies in the direction that the channels do not. */
  readonly crossScale?: View;
}

/**
 * The output's axes are the batch, then the rows, then the columns. The epilogue's tensors must broadcast to it,
 * and its channels must not change from row to row.
 */
export function describeResult(
  output: View,
  epilogue: Epilogue,
  batchAxes: number,
  rowAxes: number,
  crossScale?: View,
): Result {
  const views = [output, epilogue.addend, ...Object.values(epilogue.channels), crossScale].filter((it) => !!it);
  const axes = jointAxes(output.shape, views);
  const group = (from: number, to: number, stride: number): readonly JointAxis[] =>
    atLeastOneAxis(coalesce(axes.slice(from, to)), views.length, stride);
  const columnsStart = batchAxes + rowAxes;
  return {
    output,
    epilogue,
    crossScale,
    channelsAlong: "columns",
    batch: group(0, batchAxes, 0),
    rows: group(batchAxes, columnsStart, 0),
    columns: group(columnsStart, output.rank, 1),
  };
}

export function transposeResult(result: Result): Result {
  const { rows, columns, channelsAlong } = result;
  return { ...result, rows: columns, columns: rows, channelsAlong: channelsAlong === "rows" ? "columns" : "rows" };
}

export interface TensorSpec {
  readonly dtype: DType;
  /** How the elements are spaced along the columns' last axis. */
  readonly spacing: Spacing;
}

/** What a kernel is specialised on. */
export interface ResultSpec {
  readonly axes: Record<"batch" | Direction, number>;
  readonly output: TensorSpec;
  readonly addend?: TensorSpec;
  readonly channels: Channels<TensorSpec>;
  readonly crossScale?: TensorSpec;
  readonly channelsAlong: Direction;
  readonly hasAlpha: boolean;
  readonly hasBeta: boolean;
  readonly activation?: Activation;
}

/** Calls `describe` for each tensor, with its index among each axis's strides. */
function mapTensors<T>(
  { output, epilogue: { addend, channels }, crossScale }: Result,
  describe: (view: View, index: number) => T,
): { output: T; addend?: T; channels: Channels<T>; crossScale?: T } {
  let index = 0;
  const next = (view: View): T => describe(view, index++);
  return {
    output: next(output),
    addend: addend && next(addend),
    channels: mapChannels(channels, next),
    crossScale: crossScale && next(crossScale),
  };
}

export function resultSpec(result: Result): ResultSpec {
  const { batch, rows, columns, channelsAlong } = result;
  const { alpha = 1, beta = 1, activation } = result.epilogue;
  const { strides } = lastOf(columns);
  return {
    ...mapTensors(result, ({ dtype }, index) => ({ dtype, spacing: spacingOf(strides[index]) })),
    axes: { batch: batch.length, rows: rows.length, columns: columns.length },
    channelsAlong,
    hasAlpha: alpha !== 1,
    hasBeta: beta !== 1,
    activation,
  };
}

/** The most columns that one access to the output, and to the addend, can take. */
export function resultWidth(result: Result): number {
  const along = lastOf(result.columns);
  const others = [...result.batch, ...result.rows, ...result.columns.slice(0, -1)];
  const { output: widest, addend = widest } = mapTensors(result, (view, index) =>
    along.strides[index] === 1 ? view.accessWidth([along.size, ...others.map(({ strides }) => strides[index])]) : 1,
  );
  return Math.min(widest, addend);
}

export function resultParams(spec: ResultSpec, precision: Precision) {
  const { batch, rows, columns } = spec.axes;
  const strides = { batch: strideParams(batch), rows: strideParams(rows), columns: strideParams(columns) };
  const source = ({ dtype }: TensorSpec) => ({ data: input(elementType(dtype)), ...strides });
  const scalar = (isUsed: boolean) => (isUsed ? elementType(precision) : undefined);
  return {
    sizes: { batch: sizeParams(batch), rows: sizeParams(rows), columns: sizeParams(columns) },
    /** The size of the columns' last axis. */
    run: u32,
    output: { data: output(elementType(spec.output.dtype)), ...strides },
    addend: spec.addend && source(spec.addend),
    channels: mapChannels(spec.channels, source),
    crossScale: spec.crossScale && source(spec.crossScale),
    alpha: scalar(spec.hasAlpha),
    beta: scalar(spec.hasBeta),
    eps: scalar(spec.channels.variance !== undefined),
  };
}

export type ResultParams = ReturnType<typeof resultParams>;

export function resultArguments(result: Result) {
  const { batch, rows, columns } = result;
  const { alpha, beta, eps } = result.epilogue;
  const { addend, crossScale, ...tensors } = mapTensors(result, (data, index) => ({
    data,
    batch: strideArguments(batch, index),
    rows: strideArguments(rows, index),
    columns: strideArguments(columns, index),
  }));
  const sizes = { batch: sizeArguments(batch), rows: sizeArguments(rows), columns: sizeArguments(columns) };
  return { ...tensors, addend, crossScale, sizes, run: lastOf(columns).size, alpha, beta, eps };
}
