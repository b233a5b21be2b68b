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
  reduceLanes,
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
import { CPU, hostOf, suitedTo } from "../../../engines/host.js";
import { hasNonFinite } from "../../../engines/host-finite.js";
import { u32 } from "../../../kernel.js";
import type { SpatialAxis } from "../geometry.js";
import { marginOf } from "../loops.js";
import type { FilterGradientProblem } from "../problem.js";
import {
  type DepthwiseSpec,
  depthwiseArguments,
  depthwiseObstacle,
  depthwiseParams,
  depthwiseSpec,
  depthwiseTarget,
  hasAdjacentChannels,
} from "./depthwise.js";
import { addAlongFilters, addAlongPixels } from "./depthwise-rows.js";
import type { PartialSums } from "./partials.js";

/** With three taps, the sums of this many vectors of filters fill AVX2's registers. */
const MAX_VECTORS = 4;
const MAX_TEAM = 3;
/** A larger filter takes several chunks. */
const MAX_TEAMS = 32;
/** Every tap passes over a band of this many elements while it is in the cache. */
const BAND_ELEMENTS = 4096;

interface Mapping {
  /** What vectors run along. If it is the pixels, a chunk has one filter. */
  readonly along: "filters" | "adjacent pixels" | "spaced pixels";
  readonly filters: number;
  /** Neighbouring taps of the last axis that are summed in one pass. */
  readonly team: number;
}

/** A chunk sums one part of the pixels, for a few filters and taps. */
const depthwiseKernel = memoize((spec: DepthwiseSpec, { along, filters, team }: Mapping, target: HostTarget) => {
  const { precision, rank } = spec;
  const lanes = lanesOf(target, precision);
  const vectors = along === "filters" ? filters / lanes : 2;
  const params = { ...depthwiseParams(spec), teams: u32, rowTaps: u32, hidesPixels: u32 };
  return hostKernel({ name: "depthwise_filter_gradient", target, precision, params }, (p, chunk) => {
    const [part, filterBlock, teamBlock] = unravel(chunk, [p.filters.ceilDiv(filters), p.teams.ceilDiv(MAX_TEAMS)]);
    // The last block overlaps the one before, so that its vectors are whole.
    const filter = filterBlock.mul(filters).min(p.filters.sub(filters));
    const firstTeam = teamBlock.mul(MAX_TEAMS);
    const teams = p.teams.sub(firstTeam).min(MAX_TEAMS);
    const [xStrides, gradientStrides] = [p.x, p.gradOutput].map(({ strides }) => strides.toSpliced(1, 1));
    const x = p.x.data.at(filter.div(p.multiplier).mul(p.x.strides[1]));
    const gradients = p.gradOutput.data.at(filter.mul(p.gradOutput.strides[1]));
    const last = p.axes[rank - 1];
    const xStep = xStrides[rank].mul(last.stride);

    const teamElements = team * vectors * lanes;
    const totals = scratch(precision, MAX_TEAMS * teamElements);
    loop({ to: teams.mul(teamElements), step: lanes }, (index) => totals.at(index).store(HostVector.of(0)));
    /** A team's taps. Those of a row's last team may lie past its end: their sums are never stored. */
    const membersOf = (index: HostInt): { coordinates: HostInt[]; totals: HostPointer[] }[] => {
      const [row, inRow] = unravel(firstTeam.add(index), [p.rowTaps.ceilDiv(team)]);
      const outer = rank > 1 ? unravel(row, p.tapSizes.slice(0, -1)) : [];
      const first = totals.at(index.mul(teamElements));
      return range(team).map((member) => ({
        coordinates: [...outer, inRow.mul(team).add(member)],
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
      loop(teams, (index) => addBand(index, start.add(done), pixels.sub(done).min(band))),
    );

    // The padding was skipped, but a gradient that is NaN or infinite makes NaNs of it.
    const addPadding = (pixel: HostInt): void => {
      const [image, ...place] = unravel(pixel, p.pixelSizes);
      const own = gradients.at(dot([image, ...place], gradientStrides));
      const zeros = range(vectors).map((i) => (along === "filters" ? own.at(i * lanes).load() : own.splat()).mul(0));
      rarely(hasNonFinite(zeros.reduce((a, b) => a.add(b))).ne(0), () =>
        loop(teams, (index) => {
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
    loop({ to: teams.mul(teamElements), step: lanes }, (index) => probe.set(totals.at(index).load().fma(0, probe)));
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

    const store = (into: HostPointer, values: readonly HostVector[]): void => {
      const stride = p.into.strides[rank + 1];
      if (along === "filters")
        for (const [i, value] of values.entries()) into.at(stride.mul(i * lanes)).store(value, { stride });
      else
        into.store(
          reduceLanes(values[0].add(values[1]), (a, b) => a.add(b)),
          { count: 1 },
        );
    };
    loop(teams, (index) => {
      for (const { coordinates, totals: own } of membersOf(index)) {
        when(coordinates[rank - 1].lt(p.rowTaps), () =>
          store(
            p.into.data.at(dot([part, ...coordinates, filter], p.into.strides)),
            own.map((total) => total.load()),
          ),
        );
      }
    });
  });
});

function mappingFor(problem: FilterGradientProblem, lanes: number): Mapping {
  const { geometry, x, gradOutput } = problem;
  const { taps, stride } = geometry.axes[x.rank - 3];
  const vectors = [MAX_VECTORS, 2, 1].find((count) => count * lanes <= gradOutput.shape[1]);
  if (vectors && hasAdjacentChannels(problem))
    return { along: "filters", filters: vectors * lanes, team: ceilDiv(taps, ceilDiv(taps, MAX_TEAM)) };
  const isAdjacent = x.strides[x.rank - 1] * stride === 1 && gradOutput.strides[x.rank - 1] === 1;
  return { along: isAdjacent ? "adjacent pixels" : "spaced pixels", filters: 1, team: 1 };
}

function workOf(problem: FilterGradientProblem, hardware: Hardware, parts: number) {
  const { target } = hostOf(suitedTo(problem.output.shape[0], hardware));
  const mapping = mappingFor(problem, lanesOf(target, precisionOf(problem.x.dtype)));
  const [filters, , ...taps] = problem.output.shape;
  const rowTaps = lastOf(taps);
  const teams = product(taps.with(-1, ceilDiv(rowTaps, mapping.team)));
  return {
    target,
    mapping,
    rowTaps,
    teams,
    chunks: parts * ceilDiv(filters, mapping.filters) * ceilDiv(teams, MAX_TEAMS),
  };
}

/** Whether a window could hold nothing but padding. */
function mayMissInput({ input, taps, output, stride, dilation, before }: SpatialAxis): boolean {
  return before > (taps - 1) * dilation || (output - 1) * stride - before >= input || dilation > input;
}

/** Rough costs in cycles, for one tap: of a pixel by each mapping, and of finding a row. */
const CYCLES = { filters: 4, "adjacent pixels": 0.5, "spaced pixels": 2.5, row: 40 } as const;

export const hostDepthwise: PartialSums = {
  name: "direct",
  obstacle: depthwiseObstacle,
  target: depthwiseTarget,
  cost(problem, hardware, into, partPixels) {
    const { mapping, teams, chunks } = workOf(problem, hardware, into.shape[0]);
    const perPixel = CYCLES[mapping.along] + CYCLES.row / problem.gradOutput.shape[problem.gradOutput.rank - 1];
    const cycles = partPixels * perPixel * mapping.team * Math.min(teams, MAX_TEAMS);
    return (ceilDiv(chunks, hostOf(hardware).threads) * cycles) / CPU.cyclesPerSecond;
  },
  plan(problem, planner, into, partPixels) {
    const { target, mapping, rowTaps, teams, chunks } = workOf(problem, planner.hardware, into.shape[0]);
    const chosen = depthwiseKernel(depthwiseSpec(problem, into), mapping, target);
    const hidesPixels = Number(teams > MAX_TEAMS || problem.geometry.axes.some(mayMissInput));
    planner.launchHost(chosen, chunks, {
      ...depthwiseArguments(problem, into, partPixels),
      teams,
      rowTaps,
      hidesPixels,
    });
  },
};
