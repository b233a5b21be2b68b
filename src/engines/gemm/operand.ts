// An operand of the GEMM engine is a matrix that exists only as a rule for finding its elements.

import { lastOf } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { commonAlignment, product } from "../../core/integers.js";
import { elementType, i32, i64, input, type Major, range, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { sizeArguments, sizeParams, strideParams } from "../axes.js";

/** A coordinate that two axes add to, such as a pixel and a filter tap. Outside [0, size) the operand is zero. */
export interface Window {
  /** The position where every coordinate is zero. Negative in the padding. */
  readonly start: number;
  readonly size: number;
}

export interface Axis {
  readonly size: number;
  readonly stride: number;
  /** The index of the window that this axis moves along, and its step there. */
  readonly window?: number;
  readonly step?: number;
}

/**
 * Each of the three indices runs through several axes, outermost first. A dense matrix has one axis for each. A
 * convolution's input has the output pixels as its `outer` axes, the filter's taps and channels as its `depth`,
 * and a window for each spatial axis.
 */
export interface Operand {
  /** Gives the dtype and the address. */
  readonly view: View;
  /** Elements from that address to where every coordinate is zero. */
  readonly offset?: number;
  readonly batch: readonly Axis[];
  /** The rows of A, or the columns of B. */
  readonly outer: readonly Axis[];
  /** The index K, which is summed over. */
  readonly depth: readonly Axis[];
  readonly windows?: readonly Window[];
  /** Whether it is an argument that rarely changes, so a repacked copy is worth keeping. */
  readonly isWeight?: boolean;
}

export type Side = "outer" | "depth";
export const sizeOfAxes = (axes: readonly { readonly size: number }[]): number => product(axes.map(({ size }) => size));

/** A view as an operand: its first axes are the batch, and its last the depth. */
export function denseOperand(view: View, batchAxes: number, depthAxes = 1): Operand {
  const axes = view.shape.map((size, axis) => ({ size, stride: view.strides[axis] }));
  return {
    view,
    batch: axes.slice(0, batchAxes),
    outer: axes.slice(batchAxes, -depthAxes),
    depth: axes.slice(-depthAxes),
  };
}

/**
 * Merges neighbouring axes where their strides allow it. A leading axis of size one stays, so that a batch of one needs
 * no kernel of its own.
 */
export function joinAxes(axes: readonly Axis[], keepFirst: boolean): Axis[] {
  if (sizeOfAxes(axes) === 0) return [{ size: 0, stride: 1 }];
  const joined: Axis[] = [];
  for (const axis of axes.filter(({ size }, i) => size > 1 || (i === 0 && keepFirst))) {
    const outer = joined.at(-1);
    const isPlain = outer?.window === undefined && axis.window === undefined;
    if (outer && isPlain && outer.stride === axis.stride * axis.size)
      joined[joined.length - 1] = { size: outer.size * axis.size, stride: axis.stride };
    else joined.push(axis);
  }
  return joined.length > 0 ? joined : [{ size: 1, stride: 0 }];
}

function dropIdleWindows(operand: Operand): Required<Pick<Operand, Side | "windows">> {
  const { outer, depth, windows = [] } = operand;
  const needed = windows.filter(({ start, size }, index) => {
    const moves = [...outer, ...depth].map(({ window, step = 0, size: count }) =>
      window === index ? step * (count - 1) : 0,
    );
    const reach = (pick: (a: number, b: number) => number): number =>
      moves.reduce((sum, move) => sum + pick(move, 0), start);
    return reach(Math.min) < 0 || reach(Math.max) >= size;
  });
  const renumber = ({ size, stride, window, step }: Axis): Axis => {
    const index = window === undefined ? -1 : needed.indexOf(windows[window]);
    return index < 0 ? { size, stride } : { size, stride, window: index, step };
  };
  return { outer: outer.map(renumber), depth: depth.map(renumber), windows: needed };
}

/** In channels-last memory a row of taps and their channels is contiguous. This merges the two axes. */
function absorbChannels(operand: Required<Operand>, side: Side): Required<Operand> {
  const [taps, channels] = operand[side].slice(-2);
  const isOneRun =
    channels && channels.window === undefined && taps.step === 1 && taps.stride === channels.stride * channels.size;
  if (!isOneRun || taps.window === undefined) return operand;
  const { window } = taps;
  const { start, size } = operand.windows[window];
  if ((Math.abs(start) + size) * channels.size >= 2 ** 30) return operand;
  const rescale = (axis: Axis): Axis =>
    axis.window === window ? { ...axis, step: (axis.step ?? 0) * channels.size } : axis;
  const rescaled = { outer: operand.outer.map(rescale), depth: operand.depth.map(rescale) };
  const run = { size: taps.size * channels.size, stride: channels.stride, window, step: 1 };
  const windows = operand.windows.with(window, { start: start * channels.size, size: size * channels.size });
  return { ...operand, ...rescaled, [side]: [...rescaled[side].slice(0, -2), run], windows };
}

/** The same operand in as few axes and windows as will do. */
export function simplifyOperand(operand: Operand): Required<Operand> {
  const { view, batch, offset = 0, isWeight = false } = operand;
  const { outer, depth, windows } = dropIdleWindows(operand);
  const joined = { batch: joinAxes(batch, false), outer: joinAxes(outer, true), depth: joinAxes(depth, false) };
  return absorbChannels(absorbChannels({ view, offset, isWeight, windows, ...joined }, "depth"), "outer");
}

interface SideSpec {
  /** For each axis, the window that it moves, or −1. */
  readonly windows: readonly number[];
  /** Whether the last axis has a stride of one. */
  readonly isContiguous: boolean;
}

/** What a kernel is specialised on. */
export interface OperandSpec extends Record<Side, SideSpec> {
  readonly dtype: DType;
  /** The index along which memory is closest together. */
  readonly major: Major;
  readonly batchAxes: number;
  readonly windows: number;
}

export function operandSpec({ view, batch, outer, depth, windows }: Required<Operand>): OperandSpec {
  const side = (axes: readonly Axis[]): SideSpec => ({
    windows: axes.map(({ window = -1 }) => window),
    isContiguous: lastOf(axes).stride === 1,
  });
  const spread = (axes: readonly Axis[]): number => Math.abs(lastOf(axes).stride) || Infinity;
  const major = spread(depth) <= spread(outer) ? "k" : "mn";
  const sides = { outer: side(outer), depth: side(depth) };
  return { dtype: view.dtype, major, batchAxes: batch.length, windows: windows.length, ...sides };
}

/** The most elements that one aligned access can take along the major index without straddling a window's edge. */
export function accessWidth({ view, offset, batch, outer, depth, windows }: Required<Operand>, major: Major): number {
  const along = lastOf(major === "k" ? depth : outer);
  if (along.stride !== 1 || (along.step ?? 1) !== 1) return 1;
  const others = [...batch, ...outer, ...depth].filter((axis) => axis !== along && axis.size > 1);
  const width = view.accessWidth([offset, along.size, ...others.map(({ stride }) => stride)]);
  if (along.window === undefined) return width;
  const { start, size } = windows[along.window];
  const steps = others.map(({ window, step = 0 }) => (window === along.window ? step : 0));
  return commonAlignment(width, [start, size, ...steps]);
}

export function operandParams(spec: OperandSpec) {
  const side = ({ windows }: SideSpec) => ({
    sizes: sizeParams(windows.length),
    strides: strideParams(windows.length),
    steps: windows.map((window) => (window < 0 ? undefined : i32)),
    /** The size of the last axis. */
    run: u32,
  });
  return {
    data: input(elementType(spec.dtype)),
    offset: i64,
    batch: { sizes: sizeParams(spec.batchAxes), strides: strideParams(spec.batchAxes) },
    outer: side(spec.outer),
    depth: side(spec.depth),
    windows: range(spec.windows).map(() => ({ start: i32, size: u32 })),
  };
}

export type OperandParams = ReturnType<typeof operandParams>;

export function operandArguments({ view, offset, batch, outer, depth, windows }: Required<Operand>) {
  const side = (axes: readonly Axis[]) => ({
    sizes: sizeArguments(axes),
    strides: axes.map(({ stride }) => stride),
    steps: axes.map(({ step }) => step),
    run: Math.max(lastOf(axes).size, 1),
  });
  return { data: view, offset, batch: side(batch), outer: side(outer), depth: side(depth), windows };
}
