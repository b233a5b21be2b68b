import type { Hardware } from "../../../backends/backend.js";
import {
  HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  rarely,
  scratch,
  unravel,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { lastOf, memoize } from "../../../core/collections.js";
import { precisionOf } from "../../../core/dtypes.js";
import { ceilDiv, product, range } from "../../../core/integers.js";
import { dot } from "../../../engines/axes.js";
import { clip } from "../../../engines/gemm/host/reader.js";
import { forEachRun } from "../../../engines/gemm/host/runs.js";
import { CPU, hostOf, suitedTo, sumLanes } from "../../../engines/host.js";
import { hasNonFinite } from "../../../engines/host-finite.js";
import { u32 } from "../../../kernel.js";
import type { SpatialAxis } from "../geometry.js";
import { marginOf } from "../loops.js";
import type { FilterGradientProblem } from "../problem.js";
import { DEPTHWISE, type DepthwiseSpec, depthwiseParams, describe, hasAdjacentChannels } from "./depthwise.js";
import { addAlongFilters, addAlongPixels } from "./depthwise-rows.js";
import type { PartialSums } from "./partials.js";

/** With three taps, the sums of this many vectors of filters fill AVX2's registers. */
const MAX_VECTORS = 4;
const MAX_GROUP_TAPS = 3;
/** A larger filter takes several chunks. */
const MAX_TAP_GROUPS = 32;
/** Every tap passes over a band of this many elements while it is in the cache. */
const BAND_ELEMENTS = 4096;

interface Mapping {
  /** The axis that vectors run along. Along the pixels, a chunk takes only one filter. */
  readonly along: "filters" | "adjacent pixels" | "spaced pixels";
  readonly filters: number;
  /** The size of a tap group: neighbouring taps of the last axis that are summed in one pass. */
  readonly tapGroup: number;
}

/** A chunk sums one part of the pixels, for a few filters and taps. */
const depthwiseKernel = memoize((spec: DepthwiseSpec, { along, filters, tapGroup }: Mapping, target: HostTarget) => {
  const { precision, rank } = spec;
  const lanes = lanesOf(target, precision);
  const vectors = along === "filters" ? filters / lanes : 2;
  const params = { ...depthwiseParams(spec), tapGroups: u32, rowTaps: u32, hidesPixels: u32 };
  return hostKernel({ name: "depthwise_filter_gradient", target, precision, params }, (p, chunk) => {
    const [part, filterBlock, groupBlock] = unravel(chunk, [
      p.filters.ceilDiv(filters),
      p.tapGroups.ceilDiv(MAX_TAP_GROUPS),
    ]);
    // The last block overlaps the one before, so that its vectors are whole.
    const filter = filterBlock.mul(filters).min(p.filters.sub(filters));
    const firstGroup = groupBlock.mul(MAX_TAP_GROUPS);
    const tapGroups = p.tapGroups.sub(firstGroup).min(MAX_TAP_GROUPS);
    const [xStrides, gradientStrides] = [p.x, p.gradOutput].map(({ strides }) => strides.toSpliced(1, 1));
    const x = p.x.data.at(filter.div(p.multiplier).mul(p.x.strides[1]));
    const gradients = p.gradOutput.data.at(filter.mul(p.gradOutput.strides[1]));
    const last = p.axes[rank - 1];
    const xStep = xStrides[rank].mul(last.stride);

    const groupElements = tapGroup * vectors * lanes;
    const totals = scratch(precision, MAX_TAP_GROUPS * groupElements);
    loop({ to: tapGroups.mul(groupElements), step: lanes }, (index) => totals.at(index).store(HostVector.of(0)));
    /** The taps of one group. The last group of a row may reach past its end, and those sums are never stored. */
    const membersOf = (index: HostInt): { coordinates: HostInt[]; totals: HostPointer[] }[] => {
      const [row, inRow] = unravel(firstGroup.add(index), [p.rowTaps.ceilDiv(tapGroup)]);
      const outer = rank > 1 ? unravel(row, p.tapSizes.slice(0, -1)) : [];
      const first = totals.at(index.mul(groupElements));
      return range(tapGroup).map((member) => ({
        coordinates: [...outer, inRow.mul(tapGroup).add(member)],
        totals: range(vectors).map((i) => first.at((member * vectors + i) * lanes)),
      }));
    };

    const addBand = (index: HostInt, first: HostInt, count: HostInt): void => {
      const members = membersOf(index);
      const shifts = p.axes.map(({ dilation, before }, i) => members[0].coordinates[i].mul(dilation).sub(before));
      const sums = members.map(() => range(vectors).map(() => new VectorVariable(0)));
      forEachRun({ sizes: p.pixelSizes, run: p.pixelSizes[rank - 1] }, first, count, ({ coordinates, length }) => {
        const cells = p.axes.map(({ stride }, i) => coordinates[i + 1].mul(stride).add(shifts[i]));
        const margin = cells
          .slice(0, -1)
          .reduce((least, cell, i) => least.min(marginOf(cell, p.axes[i].input)), length);
        when(HostInt.of(0).le(margin), () => {
          const row = x.at(dot([coordinates[0], ...cells], xStrides));
          const taps = sums.map((own, member) => {
            const from = new IntVariable(0);
            const to = new IntVariable(length);
            const shift = last.dilation.mul(member);
            clip(from, to, cells[rank - 1].add(shift), last.stride, last.input);
            return { x: row.at(shift.mul(xStrides[rank])), from, to, sums: own };
          });
          const gradient = { start: gradients.at(dot(coordinates, gradientStrides)), step: gradientStrides[rank] };
          if (along === "filters") addAlongFilters(taps, xStep, gradient, lanes);
          else addAlongPixels(taps[0], xStep, gradient, lanes, along === "adjacent pixels");
        });
      });
      for (const [member, own] of sums.entries())
        for (const [i, total] of members[member].totals.entries()) total.store(total.load().add(own[i]));
    };
    const start = part.mul(p.partPixels);
    const band = BAND_ELEMENTS / filters;
    const pixels = p.pixels.sub(start).min(p.partPixels);
    loop({ to: pixels, step: band }, (done) =>
      loop(tapGroups, (index) => addBand(index, start.add(done), pixels.sub(done).min(band))),
    );

    // The loops above skip the padding, but its zeros times a NaN or an infinite gradient must give NaN.
    const addPadding = (pixel: HostInt): void => {
      const [image, ...place] = unravel(pixel, p.pixelSizes);
      const own = gradients.at(dot([image, ...place], gradientStrides));
      const zeros = range(vectors).map((i) => (along === "filters" ? own.at(i * lanes).load() : own.splat()).mul(0));
      rarely(hasNonFinite(zeros.reduce((a, b) => a.add(b))).ne(0), () =>
        loop(tapGroups, (index) => {
          for (const { coordinates, totals: ofTap } of membersOf(index)) {
            const margin = p.axes.reduce((least, { input, stride, dilation, before }, i) => {
              const cell = place[i].mul(stride).add(coordinates[i].mul(dilation)).sub(before);
              return least.min(marginOf(cell, input));
            }, HostInt.of(0));
            when(margin.lt(0), () => {
              for (const [i, total] of ofTap.entries()) total.store(total.load().add(zeros[i]));
            });
          }
        }),
      );
    };
    const probe = new VectorVariable(0);
    loop({ to: tapGroups.mul(groupElements), step: lanes }, (index) =>
      probe.set(totals.at(index).load().fma(0, probe)),
    );
    // Such a gradient shows in the totals, unless its pixel meets only padding at all of the chunk's taps.
    when(p.hidesPixels.ne(0), () =>
      forEachRun({ sizes: p.pixelSizes, run: p.pixelSizes[rank - 1] }, start, pixels, ({ coordinates, length }) => {
        const row = gradients.at(dot(coordinates, gradientStrides));
        const step = gradientStrides[rank];
        if (along === "filters") {
          loop(length, (pixel) => {
            const values = range(vectors).map((i) => row.at(pixel.mul(step).add(i * lanes)).load());
            probe.set(probe.add(values.reduce((a, b) => a.add(b))));
          });
        } else {
          const tap = { x: row, from: HostInt.of(0), to: length, sums: [probe, probe] };
          addAlongPixels(tap, step, { start: row, step }, lanes, along === "adjacent pixels");
        }
      }),
    );
    rarely(hasNonFinite(probe).ne(0), () => loop({ from: start, to: start.add(pixels) }, addPadding));

    const store = (coordinates: readonly HostInt[], own: readonly HostPointer[]): void => {
      const into = p.into.data.at(dot([part, ...coordinates, filter], p.into.strides));
      const values = own.map((total) => total.load());
      const stride = p.into.strides[rank + 1];
      if (along !== "filters") into.store(sumLanes(values[0].add(values[1])), { count: 1 });
      else for (const [i, value] of values.entries()) into.at(stride.mul(i * lanes)).store(value, { stride });
    };
    loop(tapGroups, (index) => {
      for (const { coordinates, totals: own } of membersOf(index))
        when(coordinates[rank - 1].lt(p.rowTaps), () => store(coordinates, own));
    });
  });
});

function mappingFor(problem: FilterGradientProblem, lanes: number): Mapping {
  const { geometry, x, gradOutput } = problem;
  const { taps, stride } = geometry.axes[x.rank - 3];
  const vectors = [MAX_VECTORS, 2, 1].find((count) => count * lanes <= gradOutput.shape[1]);
  if (vectors && hasAdjacentChannels(problem))
    return { along: "filters", filters: vectors * lanes, tapGroup: ceilDiv(taps, ceilDiv(taps, MAX_GROUP_TAPS)) };
  const isAdjacent = x.strides[x.rank - 1] * stride === 1 && gradOutput.strides[x.rank - 1] === 1;
  return { along: isAdjacent ? "adjacent pixels" : "spaced pixels", filters: 1, tapGroup: 1 };
}

function workOf(problem: FilterGradientProblem, hardware: Hardware, parts: number) {
  const { target } = hostOf(suitedTo(problem.output.shape[0], hardware));
  const mapping = mappingFor(problem, lanesOf(target, precisionOf(problem.x.dtype)));
  const [filters, , ...taps] = problem.output.shape;
  const rowTaps = lastOf(taps);
  const tapGroups = product(taps.with(-1, ceilDiv(rowTaps, mapping.tapGroup)));
  const chunks = parts * ceilDiv(filters, mapping.filters) * ceilDiv(tapGroups, MAX_TAP_GROUPS);
  return { target, mapping, rowTaps, tapGroups, chunks };
}

/** Whether a window could hold nothing but padding. */
function mayMissInput({ input, taps, output, stride, dilation, before }: SpatialAxis): boolean {
  return before > (taps - 1) * dilation || (output - 1) * stride - before >= input || dilation > input;
}

/** Rough costs in cycles, for one tap: of a pixel by each mapping, and of finding a row. */
const CYCLES = { filters: 4, "adjacent pixels": 0.5, "spaced pixels": 2.5, row: 40 } as const;

export const hostDepthwise: PartialSums = {
  ...DEPTHWISE,
  cost(problem, hardware, into, partPixels) {
    const { mapping, tapGroups, chunks } = workOf(problem, hardware, into.shape[0]);
    const perPixel = CYCLES[mapping.along] + CYCLES.row / problem.gradOutput.shape[problem.gradOutput.rank - 1];
    const cycles = partPixels * perPixel * mapping.tapGroup * Math.min(tapGroups, MAX_TAP_GROUPS);
    return (ceilDiv(chunks, hostOf(hardware).threads) * cycles) / CPU.cyclesPerSecond;
  },
  plan(problem, planner, into, partPixels) {
    const { target, mapping, rowTaps, tapGroups, chunks } = workOf(problem, planner.hardware, into.shape[0]);
    // Set if some pixel may meet only padding at all of a chunk's taps. The kernel then probes the gradient for NaNs.
    const hidesPixels = Number(tapGroups > MAX_TAP_GROUPS || problem.geometry.axes.some(mayMissInput));
    const { spec, args } = describe(problem, into, partPixels);
    planner.launchHost(depthwiseKernel(spec, mapping, target), chunks, { ...args, tapGroups, rowTaps, hidesPixels });
  },
};
