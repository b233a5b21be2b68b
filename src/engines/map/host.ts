import {
  deinterleave,
  HostInt,
  type HostPointer,
  type HostTarget,
  type HostVector,
  HostWords,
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
import { dot, sizeArguments, sizeParams } from "../axes.js";
import { forEachItem, hostOf, hostStreamingCost, type LaneType, share, suitedTo } from "../host.js";
import { bytesOf } from "../views.js";
import { forEachRow, vectorsAlong } from "./host-addresses.js";
import { hostNoise } from "./host-noise.js";
import { asVectors, asWords, HOST_MATH } from "./integers.js";
import { noiseArguments, noiseParams } from "./noise.js";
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

interface NoiseSpec {
  readonly counterIsTensor: boolean;
  /** Whether the elements' indices need more than 32 bits. */
  readonly isLong: boolean;
}

function evaluate({ formula }: MapSpec, inputs: readonly HostVector[]): readonly HostVector[] {
  if (formula.integers) return asVectors([formula.integers.apply(asWords(inputs), HOST_MATH)].flat());
  return [formula.apply?.(inputs) ?? inputs].flat();
}

const mapKernel = memoize(
  (spec: MapSpec, { precision, kind }: LaneType, noiseSpec: NoiseSpec | undefined, target: HostTarget) => {
    const { formula, tensors, outputs, kinds, axes } = spec;
    const lanes = lanesOf(target, precision);
    const noise = noiseSpec && noiseParams(noiseSpec.counterIsTensor);
    const params = {
      ...mapParams(spec),
      noise,
      sizes: sizeParams(axes),
      rows: u32,
      rowsPerItem: u32,
      items: u32,
      perChunk: u32,
    };
    const { name, storesCodes } = formula;
    return hostKernel({ name, target, precision, storesCodes, params }, (p, chunk) => {
      const draw = p.noise && hostNoise(p.noise, target, precision, noiseSpec?.isLong);
      const scalars = (p.scalars as readonly (HostInt | HostVector)[]).map((scalar) =>
        scalar instanceof HostInt ? HostWords.fromInt(scalar).vector : scalar,
      );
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
          const values = interleave(kinds, {
            tensor,
            scalar: scalars,
            noise: drawn.map((load) => load(index)),
          });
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
        const starts = [...p.outputs, ...p.inputs].map((pointer, i) =>
          pointer.as(tensors[i].dtype, kind).at(offsets[i]),
        );
        if (axes === 1) return mapRun(starts, lastOf(offsets), length);
        const pitches = p.strides.map((strides) => strides[axes - 2]);
        const rows = p.rows.sub(origin[axes - 2]).min(p.rowsPerItem);
        forEachRow(starts, pitches, rows, (own, row) =>
          mapRun(own, lastOf(offsets).add(row.mul(lastOf(pitches))), length),
        );
      });
    });
  },
);

export const hostMap: Algorithm<MapProblem> = defineAlgorithm("map/host-map", "cpu", {
  name: "host-map",
  cost: ({ views }, hardware) => hostStreamingCost(hardware, bytesOf(views)),
  plan(problem, planner) {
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
    const numbering = lastOf(views);
    const noiseSpec = noise && {
      counterIsTensor: typeof noise.counter === "object",
      isLong: numbering.origin.byteOffset / 4 + spanOf(numbering) > 2 ** 31,
    };
    const chosen = mapKernel(specOf(problem), laneTypeOfMap(problem), noiseSpec, target);
    planner.launchHost(chosen, chunks, {
      ...args,
      noise: noise && noiseArguments(noise, numbering),
      sizes: sizeArguments(itemAxes),
      rows,
      rowsPerItem,
      items,
      perChunk,
    });
  },
});
