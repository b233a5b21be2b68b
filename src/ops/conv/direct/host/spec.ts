// The host's direct kernels number the filters by their place in the group first, then by group. Neighbouring
// filters of a depthwise convolution then read neighbouring channels, whatever the depth multiplier.

import {
  firstLanes,
  type HostParamsOf,
  type HostTarget,
  hostKernel,
  lanesOf,
  loop,
  sweep,
  unravel,
  VectorVariable,
} from "../../../../compiler/host/index.js";
import { memoize } from "../../../../core/collections.js";
import { roundUp } from "../../../../core/integers.js";
import { dot } from "../../../../engines/axes.js";
import { hostOf } from "../../../../engines/host.js";
import { hasNonFinite } from "../../../../engines/host-finite.js";
import { elementType, input, output, u32 } from "../../../../kernel.js";
import type { Planner } from "../../../../runtime/plan/planner.js";
import type { View } from "../../../../runtime/plan/view.js";
import { hasContiguousChannels } from "../../epilogue.js";
import { filterCount, lastAxisOf, multiplyAddCount, pixelCount, tapCount } from "../../geometry.js";
import {
  type Filtering,
  type FilteringSpec,
  filteringArguments,
  filteringParams,
  filteringSpec,
  type Slide,
  slideOf,
} from "../problem.js";

export interface HostSpec extends FilteringSpec {
  readonly target: HostTarget;
  /** What vectors run along. */
  readonly along: "channels" | "pixels";
  readonly slide?: Slide;
  /** Whether the rows that are copied are contiguous. */
  readonly hasDenseRows: boolean;
  /** Whether each tensor of the epilogue's channels is contiguous, in the kernels' order. */
  readonly hasDenseChannels: boolean;
}

/** Bounds on a band of pixels, and on how far its windows may reach past it and still share a copy of a row. */
export const BAND = { width: 256, elements: 2048, halo: 64, spread: 4 } as const;

/** The kernels need rows, so a 1-D problem becomes one row high. */
export function withRows<P extends Filtering>(problem: P): P {
  const { geometry, x, weight, epilogue } = problem;
  if (geometry.axes.length > 1) return problem;
  const height = { input: 1, taps: 1, output: 1, stride: 1, dilation: 1, before: 0 };
  return {
    ...problem,
    geometry: { ...geometry, axes: [height, ...geometry.axes] },
    x: x.unsqueeze(2),
    weight: weight.unsqueeze(2),
    epilogue: { ...epilogue, addend: epilogue.addend?.unsqueeze(2) },
  };
}

/** How many elements vectors will run along. */
export function vectorExtent({ geometry, x }: Filtering): number {
  return geometry.inputChannels === 1 && x.strides[1] === 1 ? geometry.groups : lastAxisOf(geometry).output;
}

export function hostSpec(problem: Filtering, target: HostTarget): HostSpec {
  const { geometry, x, epilogue } = problem;
  const spec = filteringSpec(problem);
  const fillsVectors = geometry.groups >= lanesOf(target, spec.precision);
  const along = geometry.inputChannels === 1 && x.strides[1] === 1 && fillsVectors ? "channels" : "pixels";
  return {
    ...spec,
    target,
    along,
    slide: along === "channels" ? slideOf(geometry) : undefined,
    hasDenseRows: x.strides[x.rank - 1] * passOf(problem).copyStride === 1,
    hasDenseChannels: geometry.outputChannels === 1 && hasContiguousChannels(epilogue),
  };
}

/**
 * How the last axis is summed. `passTaps` taps read one copy of a row, which is `halo` longer for it, and takes every
 * `copyStride`-th column. A short stride is applied afterwards instead, by keeping every `spread`-th sum: moving
 * each result alone costs far less than moving each input alone for every tap.
 */
function passOf({ geometry }: Filtering): Record<"passTaps" | "halo" | "copyStride" | "spread", number> {
  const { taps, stride, dilation } = lastAxisOf(geometry);
  const [spread, copyStride] = stride <= BAND.spread && taps > 1 ? [stride, 1] : [1, stride];
  const halo = (taps - 1) * dilation;
  const isShared = copyStride === 1 && halo <= BAND.halo;
  return { spread, copyStride, passTaps: isShared ? taps : 1, halo: isShared ? halo : 0 };
}

/** Rough costs in cycles: per vector multiplied or finished, per row copied, and per element moved alone. */
const CYCLES = { multiply: 1, finish: 4, row: 20, element: 1.5 } as const;

/** The cycles that one core needs, apart from storing the results. */
export function filteringCycles(problem: Filtering, { along, hasDenseRows, target, precision }: HostSpec): number {
  const { geometry } = problem;
  const results = pixelCount(geometry) * filterCount(geometry);
  const multiplyAdds = multiplyAddCount(geometry);
  const lanes = lanesOf(target, precision);
  const arithmetic = (multiplyAdds * CYCLES.multiply + results * CYCLES.finish) / lanes;
  if (along === "channels") return arithmetic;
  const { passTaps, spread } = passOf(problem);
  const perCopied = CYCLES.row / lastAxisOf(geometry).output + spread * (hasDenseRows ? 2 / lanes : CYCLES.element);
  return spread * arithmetic + (multiplyAdds / passTaps) * perCopied + (spread > 1 ? results * CYCLES.element : 0);
}

export const scatterCycles = (count: number): number => 2 * CYCLES.element * count;

export function hostParams(spec: HostSpec) {
  return {
    ...filteringParams(spec),
    /** A row of `pitch` filters for each input channel and tap. */
    packed: input(elementType(spec.precision)),
    pitch: u32,
    packedRows: u32,
    /** For each packed row, one if it holds a NaN or an infinity. */
    nonFinite: input(u32),
    passTaps: u32,
    halo: u32,
    copyStride: u32,
    spread: u32,
  };
}

export type HostParams = HostParamsOf<ReturnType<typeof hostParams>>;

/** A chunk is one row of the packed filters. */
const packKernel = memoize((spec: FilteringSpec, target: HostTarget) => {
  const { precision } = spec;
  const { weight, axes, groups, outputChannels } = filteringParams(spec);
  const packed = output(elementType(precision));
  const params = { weight, axes, groups, outputChannels, packed, pitch: u32, nonFinite: output(u32) };
  return hostKernel({ name: "pack_filters", target, precision, params }, (p, row) => {
    const [filterStride, ...strides] = p.weight.strides;
    const taps = p.axes.map((axis) => axis.taps);
    const source = p.weight.data.at(dot(unravel(row, taps), strides));
    const stride = filterStride.mul(p.outputChannels);
    const probe = new VectorVariable(0);
    loop(p.outputChannels, (member) => {
      const from = source.at(member.mul(filterStride));
      const to = p.packed.at(row.mul(p.pitch).add(member.mul(p.groups)));
      sweep(p.groups, (group, count) => {
        const weights = from.at(group.mul(stride)).load({ count, stride });
        to.at(group).store(weights, { count });
        probe.set((count ? firstLanes(count).select(weights, 0) : weights).fma(0, probe));
      });
    });
    p.nonFinite.at(row).storeInt(hasNonFinite(probe));
  });
});

/** Also plans the packing of the filters, which are kept until they are next written. */
export function hostArguments(problem: Filtering, planner: Planner) {
  const { geometry, weight } = problem;
  const { target } = hostOf(planner.hardware);
  const spec = filteringSpec({ ...problem, epilogue: { channels: {} } });
  const args = filteringArguments(problem);
  const rows = geometry.inputChannels * tapCount(geometry);
  const pitch = roundUp(filterCount(geometry), lanesOf(target, spec.precision));
  // After the rows come their flags, and at least a row's room, so that a ragged run's last vector can be loaded whole.
  const shape = [rows * pitch + Math.max(rows, pitch)];
  const flagsOf = (view: View): View => view.slice(0, rows * pitch, shape[0]);
  const packed = planner.derived(weight, `filters ${geometry.groups}`, { shape, dtype: spec.precision }, (into: View) =>
    planner.launchHost(packKernel(spec, target), rows, { ...args, packed: into, pitch, nonFinite: flagsOf(into) }),
  );
  return { ...args, ...passOf(problem), packed, pitch, packedRows: rows, nonFinite: flagsOf(packed) };
}
