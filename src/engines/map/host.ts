import {
  deinterleave,
  type HostInt,
  type HostPointer,
  type HostTarget,
  type HostVector,
  hostKernel,
  interleaveLanes,
  lanesOf,
  sweep,
  unravel,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { clamp } from "../../core/integers.js";
import { spanOf } from "../../core/shapes.js";
import { u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { dot } from "../axes.js";
import { forEachItem, hostOf, hostStreamingCost, type LaneType, launchItems, suitedTo } from "../host.js";
import { bytesOf } from "../views.js";
import { forEachRow, vectorsAlong } from "./host-addresses.js";
import { hostNoise } from "./host-noise.js";
import { asVector, asVectors, asWords, HOST_MATH } from "./integers.js";
import {
  interleave,
  laneTypeOfMap,
  type MapProblem,
  type MapSpec,
  mapArguments,
  mapParams,
  specOf,
} from "./problem.js";

/** The most elements in an item of work: a segment of a long last axis, or several rows of a short one. */
const SEGMENT = 4096;

/** How far an item reaches along an axis. */
function extentOf<T>(axis: number, axes: number, rowsPerItem: T): T | number {
  return axis === axes - 1 ? SEGMENT : axis === axes - 2 ? rowsPerItem : 1;
}

function evaluate({ formula }: MapSpec, inputs: readonly HostVector[]): readonly HostVector[] {
  if (formula.integers) return asVectors([formula.integers.apply(asWords(inputs), HOST_MATH)].flat());
  return [formula.apply?.(inputs) ?? inputs].flat();
}

/** `isLong` says that the indices which noise depends on need more than 32 bits. */
const mapKernel = memoize((spec: MapSpec, { precision, kind }: LaneType, isLong: boolean, target: HostTarget) => {
  const { formula, tensors, outputs, kinds, axes } = spec;
  const lanes = lanesOf(target, precision);
  const params = { ...mapParams(spec), rows: u32, rowsPerItem: u32, perChunk: u32 };
  const { name, storesCodes } = formula;
  return hostKernel({ name, target, precision, storesCodes, params }, (p, chunk) => {
    const draw = p.noise && hostNoise(p.noise, target, precision, isLong);
    const scalars = p.scalars.map(asVector);
    const steps = p.strides.map(lastOf);
    /** `firstIndex` is the row-major index of the run's first element, which noise depends on. */
    const mapRun = (starts: readonly HostPointer[], firstIndex: HostInt, length: HostInt): void => {
      const vectorsAt = vectorsAlong(
        starts.map((start, i) => ({ start, spacing: tensors[i].spacing, step: steps[i] })),
      );
      const drawn = draw
        ? [draw({ ...lastOf(tensors), start: firstIndex, step: lastOf(steps), length, maxLength: SEGMENT })]
        : [];
      sweep(length, (index, count) => {
        const pairs = count || precision === "f64" ? [] : spec.pairs;
        const halves = (i: number): HostPointer[] => [0, lanes].map((lane) => starts[i].at(index.mul(2)).at(lane));
        const vectors = vectorsAt(index, count);
        const tensor = starts.flatMap((_, i) => {
          if (i < outputs || pairs.includes(i - 1)) return [];
          return pairs.includes(i) ? deinterleave(halves(i).map((at) => at.load())) : [vectors.load(i)];
        });
        const values = interleave(kinds, { tensor, scalar: scalars, noise: drawn.map((load) => load(index)) });
        const results = evaluate(spec, values);
        for (const [i, value] of results.entries()) {
          if (pairs.includes(i)) {
            const both = interleaveLanes([value, results[i + 1]]);
            for (const [half, at] of halves(i).entries()) at.store(both[half]);
          } else if (!pairs.includes(i - 1)) vectors.store(i, value);
        }
      });
    };
    forEachItem(chunk, p, (item) => {
      const origin = unravel(item, p.sizes).map((at, axis) => at.mul(extentOf(axis, axes, p.rowsPerItem)));
      const length = p.length.sub(lastOf(origin)).min(SEGMENT);
      const offsets = p.strides.map((strides) => dot(origin, strides));
      const starts = [...p.outputs, ...p.inputs].map((pointer, i) => pointer.as(tensors[i].dtype, kind).at(offsets[i]));
      if (axes === 1) return mapRun(starts, lastOf(offsets), length);
      const pitches = p.strides.map((strides) => strides[axes - 2]);
      const rows = p.rows.sub(origin[axes - 2]).min(p.rowsPerItem);
      forEachRow(starts, pitches, rows, (own, row) =>
        mapRun(own, lastOf(offsets).add(row.mul(lastOf(pitches))), length),
      );
    });
  });
});

export const hostMap: Algorithm<MapProblem> = defineAlgorithm("map/host-map", "cpu", {
  name: "host-map",
  cost: ({ views }, hardware) => hostStreamingCost(hardware, bytesOf(views)),
  plan(problem, planner) {
    const { noise, views, axes } = problem;
    const length = lastOf(axes).size;
    const rows = axes.at(-2)?.size ?? 1;
    const rowsPerItem = clamp(Math.floor(SEGMENT / length), 1, rows);
    const args = mapArguments(problem, (axis) => extentOf(axis, axes.length, rowsPerItem));
    const { target } = hostOf(suitedTo(length, planner.hardware));
    const numbering = lastOf(views);
    const isLong = noise !== undefined && numbering.origin.byteOffset / 4 + spanOf(numbering) > 2 ** 31;
    const chosen = mapKernel(specOf(problem), laneTypeOfMap(problem), isLong, target);
    launchItems(planner, chosen, rowsPerItem * Math.min(length, SEGMENT), { ...args, rows, rowsPerItem });
  },
});
