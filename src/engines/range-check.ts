// Refuses ids, lengths and other integers that are out of range, where only the device knows them.

import * as host from "../compiler/host/index.js";
import type { Integer } from "../core/arithmetic.js";
import { lastOf, memoize } from "../core/collections.js";
import { sizeOf } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
import { ceilDiv, product, range } from "../core/integers.js";
import { coalesce, jointAxes } from "../core/shapes.js";
import {
  block,
  exit,
  type Int,
  i32,
  input,
  kernel,
  output,
  type ParamsOf,
  type Pred,
  thread,
  u32,
  unravel,
  when,
} from "../kernel.js";
import type { Planner } from "../runtime/plan/planner.js";
import type { View } from "../runtime/plan/view.js";
import { atLeastOneAxis, dot, sizeArguments, sizeParams, strideArguments, strideParams } from "./axes.js";
import { offsetOf } from "./gpu.js";
import { forEachItem, narrowTarget, share } from "./host.js";
import { COPY, planMap } from "./map/index.js";
import { splitLarge } from "./split.js";

/** Only operands that are not negative may be divided. */
export type Whole<I> = Integer<I> & { div(other: I): I };

export interface RangeRule {
  /** Identifies the rule in caches. */
  readonly name: string;
  /** Whether it looks at the coordinates. The axes of other rules are joined where they can be. */
  readonly needsCoordinates?: boolean;
  /** Gives `value` if it is valid, and any other number if not. The arithmetic may have as few as 32 bits. */
  nearest<I extends Whole<I>>(
    value: I,
    beside: Readonly<Record<"scalars" | "others" | "coordinates", readonly I[]>>,
  ): I;
}

export interface Range {
  /** What the error calls the tensor. */
  readonly name: string;
  /** Integers. A u32 of 2³¹ or more counts as negative. */
  readonly values: View;
  /** Ends the sentence "each must be …". */
  readonly expected: string;
  readonly rule: RangeRule;
  readonly scalars: readonly number[];
  /** Tensors of i32 for the rule to look at, which broadcast to `values`. */
  readonly others?: readonly View[];
  /** A value that is valid whatever the rule says. */
  readonly allowed?: number;
}

const BETWEEN: RangeRule = { name: "between", nearest: (value, { scalars: [min, max] }) => value.max(min).min(max) };

/** The integers from `min` to `max`. `meaning` says what they stand for, such as "a row of the table". */
export function between(name: string, values: View, min: number, max: number, meaning: string): Range {
  if (max < min && values.count > 0)
    fail("INVALID_ARGUMENT", `each element of ${name} must be ${meaning}, but there is none`);
  return { name, values, expected: `${meaning}, from ${min} to ${max}`, rule: BETWEEN, scalars: [min, max] };
}

/** What a kernel needs to refuse a value. */
export const FLAG_PARAMS = { words: output(u32), check: u32 };
export type FlagArguments = ReturnType<Planner["flag"]>;

/** For a GPU kernel. Of all the threads and launches that refuse a value, the first is reported. */
export function refuse({ words, check }: ParamsOf<typeof FLAG_PARAMS>, isInvalid: Pred, value: Int): void {
  when(isInvalid, () => when(words.compareAndSwap(0, 0, check).eq(0), () => words.store(1, value.to(u32))));
}

/** The same for a host kernel. Its launch goes in `planner.checking`. */
export function refuseOnHost({ words, check }: host.HostParamsOf<typeof FLAG_PARAMS>, value: host.IntLike): void {
  host.when(words.loadInt().eq(0), () => {
    words.storeInt(check);
    words.at(1).storeInt(value);
  });
}

interface CheckSpec {
  readonly rule: RangeRule;
  readonly tensors: number;
  readonly axes: number;
  readonly scalars: number;
  readonly hasAllowed: boolean;
}

const THREADS = 256;
const HOST_SEGMENT = 4096;

function paramsOf({ tensors, axes, scalars, hasAllowed }: CheckSpec) {
  return {
    tensors: range(tensors).map(() => ({ data: input(i32), strides: strideParams(axes) })),
    sizes: sizeParams(axes),
    scalars: range(scalars).map(() => i32),
    allowed: hasAllowed ? i32 : undefined,
    flag: FLAG_PARAMS,
    items: u32,
  };
}

const gpuKernel = memoize((spec: CheckSpec) =>
  kernel({ name: "checkRange", threads: THREADS, params: paramsOf(spec) }, (p) => {
    const item = block.x.mul(THREADS).add(thread.x);
    exit(item.ge(p.items));
    const place = unravel(item, p.sizes);
    const [value, ...others] = p.tensors.map(({ data, strides }) => data.load(offsetOf(place, strides)));
    const coordinates = place.map((it) => it.to(i32));
    const isOutside = spec.rule.nearest(value, { scalars: p.scalars, others, coordinates }).ne(value);
    refuse(p.flag, p.allowed ? isOutside.and(value.ne(p.allowed)) : isOutside, value);
  }),
);

const hostKernel = memoize((spec: CheckSpec, target: host.HostTarget) => {
  const params = { ...paramsOf(spec), length: u32, perChunk: u32 };
  return host.hostKernel({ name: "checkRange", target, precision: "f32", params }, (p, chunk) =>
    forEachItem(chunk, p, (item) => {
      const place = host.unravel(item, p.sizes);
      const rows = p.tensors.map(({ data, strides }) => data.at(dot(place.with(-1, host.HostInt.of(0)), strides)));
      const from = lastOf(place).mul(HOST_SEGMENT);
      host.loop({ from, to: from.add(p.length.sub(from).min(HOST_SEGMENT)) }, (column) => {
        const [value, ...others] = rows.map((row, i) => row.at(column.mul(lastOf(p.tensors[i].strides))).loadInt());
        const nearest = spec.rule.nearest(value, { scalars: p.scalars, others, coordinates: place.with(-1, column) });
        const report = (): void => refuseOnHost(p.flag, value);
        host.when(nearest.ne(value), () => (p.allowed ? host.when(value.ne(p.allowed), report) : report()));
      });
    }),
  );
});

function flagFor(planner: Planner, { name, values, expected }: Range): FlagArguments {
  const isUnsigned = values.dtype === "u32";
  return planner.flag(
    (value) => `each element of ${name} must be ${expected}, got ${isUnsigned ? value >>> 0 : value}`,
  );
}

function asWords(planner: Planner, values: View): View {
  if (sizeOf(values.dtype) === 4) return values;
  const words = planner.scratch({ shape: values.shape, dtype: "i32" });
  planMap(planner, COPY, words, [values]);
  return words;
}

function launchCheck(planner: Planner, checked: Omit<Range, "name" | "expected">, flag: FlagArguments): void {
  const { rule, scalars, others = [], allowed } = checked;
  if (checked.values.count === 0) return;
  const values = asWords(planner, checked.values);
  const whole = [values, ...others.map((view) => view.broadcast("a bound", values.shape))];
  // A part's coordinates start at zero, so a rule that looks at them is cut only along the first axis.
  for (const views of splitLarge(whole, rule.needsCoordinates ? [0] : range(values.rank))) {
    const logical = jointAxes(views[0].shape, views);
    const inMemoryOrder = logical.filter(({ strides }) => strides.some((stride) => stride !== 0));
    inMemoryOrder.sort((a, b) => b.strides[0] - a.strides[0]);
    const axes = atLeastOneAxis(rule.needsCoordinates ? logical : coalesce(inMemoryOrder), views.length);
    const hasAllowed = allowed !== undefined;
    const spec = { rule, tensors: views.length, axes: axes.length, scalars: scalars.length, hasAllowed };
    const tensors = views.map((data, i) => ({ data, strides: strideArguments(axes, i) }));
    const argumentsFor = (sizes: readonly { size: number }[]) => {
      const items = product(sizes.map(({ size }) => size));
      return { tensors, sizes: sizeArguments(sizes), scalars, allowed, flag, items };
    };
    if (planner.hardware.host) {
      const length = lastOf(axes).size;
      const args = argumentsFor([...axes.slice(0, -1), { size: ceilDiv(length, HOST_SEGMENT) }]);
      const { chunks, perChunk } = share(planner.hardware, args.items, 4 * Math.min(length, HOST_SEGMENT));
      planner.launchHost(hostKernel(spec, narrowTarget(planner.hardware)), chunks, { ...args, length, perChunk });
    } else {
      const args = argumentsFor(axes);
      planner.launch(gpuKernel(spec), ceilDiv(args.items, THREADS), args);
    }
  }
}

/**
 * Checks in a launch of its own. Plan it ahead of the operator's launches: the CPU then throws before anything is
 * written. A GPU runs on, so the operator's kernels must still keep their accesses in bounds.
 */
export function checkRange(planner: Planner, checked: Range): void {
  planner.checking(() => launchCheck(planner, checked, flagFor(planner, checked)));
}

/**
 * The same without a launch on a GPU, where the kernel that writes `result` must call `refuse` with what this gives.
 * An empty result has no such kernel.
 */
export function checkRangeInKernel(planner: Planner, checked: Range, result: View): FlagArguments {
  const flag = flagFor(planner, checked);
  if (planner.hardware.host || result.count === 0) planner.checking(() => launchCheck(planner, checked, flag));
  return flag;
}

/** As `checkRange`, with an error of its own. `marks` has four bytes an element, and must hold only zeros. */
export function refuseMarked(planner: Planner, marks: View, complaint: string): void {
  const flag = planner.flag(() => complaint);
  planner.checking(() => launchCheck(planner, { values: marks, rule: BETWEEN, scalars: [0, 0] }, flag));
}
