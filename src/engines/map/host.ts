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
import { ceilDiv, clamp, product } from "../../core/integers.js";
import { spanOf } from "../../core/shapes.js";
import { u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import type { View } from "../../runtime/plan/view.js";
import { dot, sizeArguments, sizeParams } from "../axes.js";
import { forEachItem, hostObstacle, hostOf, hostStreamingCost, share, suitedTo } from "../host.js";
import { bytesOf } from "../views.js";
import { forEachRow, vectorsAlong } from "./host-addresses.js";
import { hostNoise, MAX_HOST_NOISE } from "./host-noise.js";
import { noiseArguments, noiseParams } from "./noise.js";
import {
  asHostDTypes,
  interleave,
  isCopy,
  type MapProblem,
  type MapSpec,
  mapArguments,
  mapParams,
  precisionOfMap,
  specOf,
} from "./problem.js";

/** The most elements in an item of work: a segment of a long last axis, or several rows of a short one. */
const SEGMENT = 4096;

/** How far an item reaches along an axis. */
function extentOf<T>(axis: number, axes: number, rowsPerItem: T): T | number {
  return axis === axes - 1 ? SEGMENT : axis === axes - 2 ? rowsPerItem : 1;
}

const mapKernel = memoize((spec: MapSpec, counterIsTensor: boolean, target: HostTarget) => {
  const { formula, precision, tensors, outputs, kinds, axes } = spec;
  const lanes = lanesOf(target, precision);
  const noise = kinds.includes("noise") ? noiseParams(counterIsTensor) : undefined;
  const params = {
    ...mapParams(spec),
    noise,
    sizes: sizeParams(axes),
    rows: u32,
    rowsPerItem: u32,
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: formula.name, target, precision, params }, (p, chunk) => {
    const draw = p.noise && hostNoise(p.noise, lanes);
    const steps = p.strides.map(lastOf);
    /** `numbered` is the number of the run's first element, for noise. */
    const mapRun = (starts: readonly HostPointer[], numbered: HostInt, length: HostInt): void => {
      const vectorsAt = vectorsAlong(
        starts.map((start, i) => ({ start, spacing: tensors[i].spacing, step: steps[i] })),
      );
      const drawn = draw
        ? [draw({ ...lastOf(tensors), start: numbered, step: lastOf(steps), length, maxLength: SEGMENT })]
        : [];
      sweep(length, (index, count) => {
        const pairs = count || precision === "f64" ? [] : spec.pairs;
        const halves = (i: number): HostPointer[] => [0, lanes].map((lane) => starts[i].at(index.mul(2)).at(lane));
        const vectors = vectorsAt(index, count);
        const tensor = starts.flatMap((_, i) => {
          if (i < outputs || pairs.includes(i - 1)) return [];
          return pairs.includes(i) ? deinterleave(halves(i).map((at) => at.load())) : [vectors.load(i)];
        });
        const values = interleave(kinds, {
          tensor,
          scalar: p.scalars as readonly unknown[] as HostVector[],
          noise: drawn.map((load) => load(index)),
        });
        const results = [formula.apply?.(values) ?? values].flat();
        for (const [i, value] of results.entries()) {
          if (pairs.includes(i)) {
            const both = interleaveLanes([value, results[i + 1]]);
            for (const [half, at] of halves(i).entries()) at.store(both[half]);
          } else if (!pairs.includes(i - 1)) vectors.store(i, value);
        }
      });
    };
    forEachItem(chunk, p, (item) => {
      const corner = unravel(item, p.sizes).map((at, axis) => at.mul(extentOf(axis, axes, p.rowsPerItem)));
      const length = p.length.sub(lastOf(corner)).min(SEGMENT);
      const offsets = p.strides.map((strides) => dot(corner, strides));
      const starts = [...p.outputs, ...p.inputs].map((pointer, i) => pointer.as(tensors[i].dtype).at(offsets[i]));
      if (axes === 1) return mapRun(starts, lastOf(offsets), length);
      const pitches = p.strides.map((strides) => strides[axes - 2]);
      const rows = p.rows.sub(corner[axes - 2]).min(p.rowsPerItem);
      forEachRow(starts, pitches, rows, (own, row) =>
        mapRun(own, lastOf(offsets).add(row.mul(lastOf(pitches))), length),
      );
    });
  });
});

const isByteInteger = ({ dtype }: View): boolean => dtype === "i8" || dtype === "u8";

/** Vectors read any one-byte dtype exactly, but store an integer rightly only if it is whole and small. */
function storesInRange({ formula, views, outputs }: MapProblem): boolean {
  if (isCopy(formula) && views.length > 1 && isByteInteger(views[1])) return true;
  return !views.slice(0, outputs).some(isByteInteger);
}

export const hostMap: Algorithm<MapProblem> = defineAlgorithm("map/host-map", "cpu", {
  name: "host-map",
  obstacle(problem, hardware) {
    if (problem.formula.integers) return "host kernels have no integer arithmetic";
    const { views } = asHostDTypes(problem);
    const precision = precisionOfMap(problem);
    const numbering = problem.noise && lastOf(views);
    if (numbering && (precision === "f64" || numbering.origin.byteOffset / 4 + spanOf(numbering) > MAX_HOST_NOISE))
      return "host kernels draw random numbers in 32-bit lanes";
    return hostObstacle(
      hardware,
      precision,
      views.filter((view) => view !== numbering).map(({ dtype }) => dtype),
      problem.formula.hasCodes || storesInRange(problem),
    );
  },
  cost: ({ views }, hardware) => hostStreamingCost(hardware, bytesOf(views)),
  plan(given, planner) {
    const problem = asHostDTypes(given);
    const { noise, views } = problem;
    const args = mapArguments(problem);
    const rows = problem.axes.at(-2)?.size ?? 1;
    const rowsPerItem = clamp(Math.floor(SEGMENT / args.length), 1, rows);
    const itemAxes = problem.axes.map(({ size }, axis, all) => ({
      size: ceilDiv(size, extentOf(axis, all.length, rowsPerItem)),
    }));
    const items = product(itemAxes.map(({ size }) => size));
    const { chunks, perChunk } = share(planner.hardware, items, rowsPerItem * Math.min(args.length, SEGMENT));
    const { target } = hostOf(suitedTo(args.length, planner.hardware));
    const chosen = mapKernel(specOf(problem), typeof noise?.counter === "object", target);
    planner.launchHost(chosen, chunks, {
      ...args,
      noise: noise && noiseArguments(noise, lastOf(views)),
      sizes: sizeArguments(itemAxes),
      rows,
      rowsPerItem,
      items,
      perChunk,
    });
  },
});
