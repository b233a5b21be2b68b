// What the rules share for looking at values and for reshaping them.
import { range } from "../../core/integers.js";
import { ZEROS } from "../../runtime/operator/creation.js";
import { PERMUTE } from "../../runtime/operator/views.js";
import { type Node, type Size, type Type, Value } from "../ir.js";
import { RESHAPE_OR_COPY } from "../movement.js";
import type { Rewriter } from "../rewriter.js";

export type Options = Readonly<Record<string, unknown>>;

export const resultOf = (node: Node): Value => node.outputs[0].value;

/** The options of an operator's call, without those that are undefined. */
export function optionsOf({ args }: Node): Options {
  return Object.fromEntries(Object.entries(args.at(-1) as Options).filter(([, value]) => value !== undefined));
}

export const hasOnly = (options: Options, keys: readonly string[]): boolean =>
  Object.keys(options).every((key) => keys.includes(key));

/** Whether the sizes are equal in every trace. */
export const sameSizes = (a: readonly Size[], b: readonly Size[]): boolean =>
  a.length === b.length && a.every((size, axis) => size === b[axis]);

export const sameType = (a: Type, b: Type): boolean => a.dtype === b.dtype && sameSizes(a.shape, b.shape);

export const isNumber = (value: unknown): value is number => typeof value === "number";

/** The call of that name which makes a value. */
export function callOf(graph: Rewriter, value: unknown, ...names: readonly string[]): Node | undefined {
  const node = graph.producer(value);
  return node && names.includes(node.operation.name) ? node : undefined;
}

/** The first argument of that call. */
export const sourceOf = (graph: Rewriter, value: unknown, ...names: readonly string[]): Value | undefined =>
  callOf(graph, value, ...names)?.args[0] as Value | undefined;

/** Whether one node uses the value, once. Only then does fusing it into that node save the work of making it. */
export function isUsedOnce(graph: Rewriter, value: unknown): value is Value {
  if (!(value instanceof Value) || graph.countUsers(value) !== 1) return false;
  const [{ inputs }] = graph.users(value);
  return inputs.indexOf(value) === inputs.lastIndexOf(value);
}

export const soleCallOf = (graph: Rewriter, value: unknown, ...names: readonly string[]): Node | undefined =>
  isUsedOnce(graph, value) ? callOf(graph, value, ...names) : undefined;

/** An axis counted from the front, unless it differs between traces. */
export const axisOf = (axis: unknown, { shape }: Type): number | undefined =>
  isNumber(axis) ? (axis + shape.length) % shape.length : undefined;

export const isLastAxis = (axis: unknown, type: Type): boolean => axisOf(axis, type) === type.shape.length - 1;

/** The tensor and the one axis, which is kept, that `value` is this reduction of. A variance must divide by the count. */
export function reductionOf(
  graph: Rewriter,
  value: unknown,
  reduction: string,
): { x: Value; axis: number } | undefined {
  const node = callOf(graph, value, "reduce");
  if (node?.args[1] !== reduction) return undefined;
  const x = node.args[0] as Value;
  const { axes, keepAxes, correction } = optionsOf(node);
  const [first, ...others] = [axes].flat();
  const axis = x.shape.length > 0 && others.length === 0 ? axisOf(first, x) : undefined;
  const isPlain = keepAxes === true && correction === (reduction === "variance" ? 0 : undefined);
  return isPlain && axis !== undefined ? { x, axis } : undefined;
}

/** The axes of a `permute`, if they are known. */
export function orderOf(node: Node | undefined): number[] | undefined {
  const axes = node && (node.args[1] as unknown[]).map((axis) => axisOf(axis, resultOf(node)));
  return axes?.every(isNumber) ? axes : undefined;
}

/** Whether `value` holds one number for each index of `axis` of `result`, once broadcast to it. */
export function isPerChannel(value: unknown, result: Type, axis: number): value is Value {
  if (!(value instanceof Value) || value.dtype !== result.dtype) return false;
  const own = axis - result.shape.length + value.shape.length;
  return own >= 0 && own <= axis && value.shape.every((size, i) => size === (i === own ? result.shape[axis] : 1));
}

export function reshape(graph: Rewriter, x: Value, shape: readonly Size[]): Value {
  return sameSizes(x.shape, shape) ? x : graph.add(RESHAPE_OR_COPY, [x, shape], { dtype: x.dtype, shape });
}

export function permute(graph: Rewriter, x: Value, axes: readonly number[]): Value {
  if (axes.every((axis, i) => axis === i)) return x;
  return graph.add(PERMUTE, [x, axes], { dtype: x.dtype, shape: axes.map((axis) => x.shape[axis]) });
}

/** The order of axes that swaps the last two. */
export const transposition = (rank: number): number[] => [...range(rank - 2), rank - 1, rank - 2];

export const transpose = (graph: Rewriter, x: Value): Value => permute(graph, x, transposition(x.shape.length));

export function zeros(graph: Rewriter, { dtype, shape }: Type): Value {
  return graph.add(ZEROS, [graph.device, { shape, dtype, layout: "contiguous" }], { dtype, shape });
}

/** The same call with other arguments. */
export const redo = (graph: Rewriter, node: Node, args: readonly unknown[], type: Type = resultOf(node)): Value =>
  graph.add(node.operation, args, type);

/** The same call with more options. */
export const withOptions = (graph: Rewriter, node: Node, options: Options): Value =>
  redo(graph, node, node.args.with(-1, { ...optionsOf(node), ...options }));
