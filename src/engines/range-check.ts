// Refuses ids, lengths and other integers that are out of range, where only the device knows them.

import * as host from "../compiler/host/index.js";
import type { Integer } from "../core/arithmetic.js";
import { lastOf, memoize } from "../core/collections.js";
import { sizeOf } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
import { ceilDiv, range } from "../core/integers.js";
import { jointAxes } from "../core/shapes.js";
import { type Int, i32, input, kernel, output, type ParamsOf, type Pred, u32, unravel, when } from "../kernel.js";
import type { Planner } from "../runtime/plan/planner.js";
import { View } from "../runtime/plan/view.js";
import {
  atLeastOneAxis,
  dot,
  inMemoryOrder,
  itemArguments,
  sizeParams,
  strideArguments,
  strideParams,
} from "./axes.js";
import { offsetOf, threadItem } from "./gpu.js";
import { forEachItem, launchItems, narrowTarget } from "./host.js";
import { scratchCopy } from "./map/index.js";
import { splitLarge } from "./split.js";

/** What an i64 that does not fit 32 bits counts as. No range holds it. */
export const MISFIT = -(2 ** 31);

/** The integers of GPU and host kernels alike. Only operands that are not negative may be divided. */
type Whole<I> = Integer<I> & { div(other: I): I };

export interface RangeRule {
  /** Identifies the rule in caches. */
  readonly name: string;
  /** Whether it looks at the coordinates. If not, the axes are coalesced. */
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
  /** Integers. A u32 of 2³¹ or more counts as negative, and an i64 that does not fit 32 bits as `MISFIT`. */
  readonly values: View;
  /** Ends the sentence "each must be …". */
  readonly expected: string;
  readonly rule: RangeRule;
  readonly scalars: readonly number[];
  /** Tensors of i32 or i64 for the rule to look at, which broadcast to `values`. */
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

/**
 * Raises the flag from a GPU kernel. Of all the threads and launches that refuse a value, the first is reported. An i64
 * `value` comes as its low and its high word.
 */
export function refuse({ words, check }: ParamsOf<typeof FLAG_PARAMS>, isInvalid: Pred, ...value: Int[]): void {
  when(isInvalid, () =>
    when(words.compareAndSwap(0, 0, check).eq(0), () => {
      for (const [i, word] of value.entries()) words.store(1 + i, word.to(u32));
    }),
  );
}

/** The same for a host kernel. Its launch goes in `planner.checking`. */
export function refuseOnHost({ words, check }: host.HostParamsOf<typeof FLAG_PARAMS>, ...value: host.IntLike[]): void {
  host.when(words.loadInt().eq(0), () => {
    words.storeInt(check);
    for (const [i, word] of value.entries()) words.at(1 + i).storeInt(word);
  });
}

interface CheckSpec {
  readonly rule: RangeRule;
  /** For each tensor, how many 32-bit words an element has. */
  readonly words: readonly number[];
  readonly axes: number;
  readonly scalars: number;
  readonly hasAllowed: boolean;
}

const THREADS = 256;
const HOST_SEGMENT = 4096;

function paramsOf({ words, axes, scalars, hasAllowed }: CheckSpec) {
  return {
    tensors: words.map(() => ({ data: input(i32), strides: strideParams(axes) })),
    sizes: sizeParams(axes),
    scalars: range(scalars).map(() => i32),
    allowed: hasAllowed ? range(words[0]).map(() => i32) : undefined,
    flag: FLAG_PARAMS,
    items: u32,
  };
}

/** 0 if `a` equals `b`, and else 1. */
function differs<I extends Whole<I>>(a: I, b: I): I {
  const sign = a.sub(b).max(-1).min(1);
  return sign.mul(sign);
}

/** An element as the rules see it, from its one or two words. */
function fromWords<I extends Whole<I>>([low, high]: readonly I[]): I {
  if (!high) return low;
  const isMisfit = differs(high, low.max(-1).min(0));
  return low.sub(low.mul(isMisfit)).add(isMisfit.mul(MISFIT));
}

/** How many of an element's words differ from those of the value that is always allowed. */
const distance = <I extends Whole<I>>(words: readonly I[], allowed: readonly I[]): I =>
  words.map((word, i) => differs(word, allowed[i])).reduce((a, b) => a.add(b));

const gpuKernel = memoize((spec: CheckSpec) =>
  kernel({ name: "checkRange", threads: THREADS, params: paramsOf(spec) }, (p) => {
    const place = unravel(threadItem(THREADS, p.items), p.sizes);
    const elements = p.tensors.map(({ data, strides }, i) =>
      range(spec.words[i]).map((word) => data.at(offsetOf(place, strides)).load(word)),
    );
    const [value, ...others] = elements.map(fromWords);
    const coordinates = place.map((it) => it.to(i32));
    const isOutside = spec.rule.nearest(value, { scalars: p.scalars, others, coordinates }).ne(value);
    refuse(p.flag, p.allowed ? isOutside.and(distance(elements[0], p.allowed).ne(0)) : isOutside, ...elements[0]);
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
        const elements = rows.map((row, i) => {
          const element = row.at(column.mul(lastOf(p.tensors[i].strides)));
          return range(spec.words[i]).map((word) => element.at(word).loadInt());
        });
        const [value, ...others] = elements.map(fromWords);
        const nearest = spec.rule.nearest(value, { scalars: p.scalars, others, coordinates: place.with(-1, column) });
        const report = (): void => refuseOnHost(p.flag, ...elements[0]);
        host.when(nearest.ne(value), () =>
          p.allowed ? host.when(distance(elements[0], p.allowed).ne(0), report) : report(),
        );
      });
    }),
  );
});

function flagFor(planner: Planner, { name, values, expected }: Range): FlagArguments {
  const { dtype } = values;
  return planner.flag((low, high) => {
    const value = dtype === "i64" ? (BigInt(high) << 32n) + BigInt(low >>> 0) : dtype === "u32" ? low >>> 0 : low;
    return `each element of ${name} must be ${expected}, got ${value}`;
  });
}

/** The tensor with its strides counted in 32-bit words. Narrower integers are widened first. */
function asWords(planner: Planner, values: View): View {
  const { dtype, shape, strides, origin } = values;
  if (sizeOf(dtype) === 4) return values;
  if (dtype !== "i64") return scratchCopy(planner, values, "i32");
  const inWords = strides.map((stride) => 2 * stride);
  return new View("i32", shape, inWords, origin);
}

function launchCheck(planner: Planner, checked: Omit<Range, "name" | "expected">, flag: FlagArguments): void {
  const { values, rule, scalars, others = [] } = checked;
  if (values.count === 0) return;
  const words = [values, ...others].map(({ dtype }) => (dtype === "i64" ? 2 : 1));
  const whole = [values, ...others].map((view) => asWords(planner, view).broadcast("a bound", values.shape));
  const allowed =
    checked.allowed === undefined
      ? undefined
      : [checked.allowed | 0, Math.floor(checked.allowed / 2 ** 32)].slice(0, words[0]);
  // A part's coordinates start at zero, so a rule that looks at them is cut only along the first axis.
  for (const views of splitLarge(whole, rule.needsCoordinates ? [0] : range(values.rank))) {
    const logical = jointAxes(views[0].shape, views);
    const moving = logical.filter(({ strides }) => strides.some((stride) => stride !== 0));
    const axes = rule.needsCoordinates ? atLeastOneAxis(logical, views.length) : inMemoryOrder(moving, views.length);
    const spec = { rule, words, axes: axes.length, scalars: scalars.length, hasAllowed: allowed !== undefined };
    const tensors = views.map((data, i) => ({ data, strides: strideArguments(axes, i) }));
    const args = { tensors, scalars, allowed, flag, ...itemArguments(axes) };
    if (planner.hardware.host) {
      const length = lastOf(axes).size;
      const segments = itemArguments([...axes.slice(0, -1), { size: ceilDiv(length, HOST_SEGMENT) }]);
      const chosen = hostKernel(spec, narrowTarget(planner.hardware));
      launchItems(planner, chosen, 4 * Math.min(length, HOST_SEGMENT), { ...args, ...segments, length });
    } else planner.launch(gpuKernel(spec), ceilDiv(args.items, THREADS), args);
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
 * Like `checkRange`, but on a GPU the kernel that writes `result` must do the check, by calling `refuse` with the flag
 * that this returns. A launch is still needed if the result is empty, or if that kernel sees only a 32-bit copy.
 */
export function checkRangeInKernel(planner: Planner, checked: Range, result: View): FlagArguments {
  const flag = flagFor(planner, checked);
  if (planner.hardware.host || result.count === 0 || checked.values.dtype === "i64")
    planner.checking(() => launchCheck(planner, checked, flag));
  return flag;
}

/** Fails with `complaint` unless `marks`, a tensor of any 32-bit dtype, holds only zeros. */
export function refuseMarked(planner: Planner, marks: View, complaint: string): void {
  const flag = planner.flag(() => complaint);
  planner.checking(() => launchCheck(planner, { values: marks, rule: BETWEEN, scalars: [0, 0] }, flag));
}
