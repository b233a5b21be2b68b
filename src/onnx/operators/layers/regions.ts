// Pooling over regions of interest. How many samples a bin takes depends on the boxes, so the host reads them, and
// each round gathers one sample for all bins.

import { checkInteger } from "../../../core/check.js";
import { precisionOf } from "../../../core/dtypes.js";
import { fail, show } from "../../../core/errors.js";
import { clamp, range } from "../../../core/integers.js";
import { showShape } from "../../../core/shapes.js";
import { cast, reshape } from "../../../ops/composite.js";
import { binary, mul } from "../../../ops/elementwise/binary.js";
import { copy } from "../../../ops/elementwise/copy.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translations } from "../../call.js";
import { checkTableSize } from "../common/host.js";
import { inputOf, readValues } from "../common/inputs.js";
import { moveAxis, widen } from "../common/tensors.js";
import { listOf } from "./windows.js";

/** A cell and its weight. A cell of −1 reads as zero. */
type Tap = readonly [cell: number, weight: number];
const NOTHING: Tap = [-1, 0];

/** The taps of one bin, along an axis of `size` cells on which the box runs from `low` to `high`. */
type Sampler = (low: number, high: number, size: number, bin: number, bins: number) => Tap[];

interface Pooling {
  /** Each is an image's number, and then left, top, right and bottom. */
  readonly boxes: readonly (readonly number[])[];
  readonly bins: readonly number[];
  readonly sample: Sampler;
  readonly combine: "add" | "maximum";
}

/** It bounds the rounds that a box far larger than the image would take. */
const MAX_SAMPLES = 256;
const { fround } = Math;

/** Neighbouring samples share cells, and a sum need take each only once. */
function merged(taps: readonly Tap[]): Tap[] {
  const weights = new Map<number, number>();
  for (const [cell, weight] of taps) weights.set(cell, (weights.get(cell) ?? 0) + weight);
  return [...weights];
}

function aligningSampler(node: Attributes): Sampler {
  const isMean = node.choice("mode", ["avg", "max"], "avg") === "avg";
  const transforms = ["half_pixel", "output_half_pixel"] as const;
  const isShifted =
    node.choice("coordinate_transformation_mode", transforms, transforms[Number(node.opset < 16)]) === "half_pixel";
  const scale = node.float("spatial_scale", 1);
  const ratio = checkInteger("sampling_ratio", node.int("sampling_ratio", 0), 0);
  return (low, high, size, bin, bins) => {
    const [start, end] = [low, high].map((edge) => fround(fround(edge * scale) - (isShifted ? 0.5 : 0)));
    const width = fround(Math.max(fround(end - start), isShifted ? -Infinity : 1) / bins);
    const samples = ratio || Math.max(Math.ceil(width), 0);
    if (samples > MAX_SAMPLES)
      fail("UNSUPPORTED", `a bin may take ${MAX_SAMPLES} samples along an axis, and one takes ${samples}`);
    const share = isMean ? 1 / samples : 1;
    const taps = range(samples).flatMap((sample): Tap[] => {
      const place = start + (bin + (sample + 0.5) / samples) * width;
      if (place < -1 || place > size) return [NOTHING];
      const inside = clamp(place, 0, size - 1);
      const cell = Math.floor(inside);
      return [
        [cell, (cell + 1 - inside) * share],
        [Math.min(cell + 1, size - 1), (inside - cell) * share],
      ];
    });
    return isMean ? merged(taps) : taps;
  };
}

function cellSampler(scale: number): Sampler {
  return (low, high, size, bin, bins) => {
    const [first, last] = [low, high].map((edge) => Math.sign(edge) * Math.round(Math.abs(fround(edge * scale))));
    const width = fround(Math.max(last - first + 1, 1) / bins);
    const from = clamp(first + Math.floor(fround(bin * width)), 0, size);
    const to = clamp(first + Math.ceil(fround((bin + 1) * width)), from, size);
    return range(to - from).map((i) => [from + i, 1]);
  };
}

const longest = (bins: readonly Tap[][]): number => bins.reduce((most, { length }) => Math.max(most, length), 0);

function poolRegions(call: Call, { boxes, bins, sample, combine }: Pooling): Tensor {
  const { device } = call;
  const x = inputOf(call, 0, "floats").tensor;
  if (x.shape.length !== 4 || x.shape.slice(2).includes(0))
    fail("INVALID_SHAPE", `the input must be [N, C, H, W] with cells along H and W, got ${showShape(x.shape)}`);
  const [images, channels, height, width] = x.shape;
  const [rows, columns] = bins;
  const count = checkTableSize(boxes.length * rows * columns);
  const regions = boxes.map(([image, left, top, right, bottom]) => {
    const edges = [left, top, right, bottom];
    if (!edges.every(Number.isFinite)) fail("INVALID_ARGUMENT", `a box must be finite, got ${show(edges)}`);
    return {
      origin: checkInteger("a box's image", image, 0, images - 1) * height * width,
      down: range(rows).map((bin) => sample(top, bottom, height, bin, rows)),
      across: range(columns).map((bin) => sample(left, right, width, bin, columns)),
    };
  });
  const rounds = regions.reduce((most, { down, across }) => Math.max(most, longest(down) * longest(across)), 1);
  // A view would do for one image, but then each channel of a pixel would be a cache miss in every round.
  const channelsLast = copy(moveAxis(x, 1, 3), { layout: "contiguous" });
  const pixels = reshape(widen(channelsLast), [images * height * width, channels]);
  const termOf = (round: number): Tensor => {
    const cells: number[] = [];
    const weights: number[] = [];
    for (const { origin, down, across } of regions)
      for (const ys of down)
        for (const xs of across) {
          // A bin that has run out of taps adds nothing, or repeats one where that changes no maximum.
          const tap = combine === "add" ? round : round % (ys.length * xs.length);
          const [row, rowWeight] = ys[Math.floor(tap / xs.length)] ?? NOTHING;
          const [column, columnWeight] = xs[tap % xs.length] ?? NOTHING;
          cells.push(row < 0 || column < 0 ? -1 : origin + row * width + column);
          weights.push(rowWeight * columnWeight);
        }
    const picked = gather(pixels, device.tensor(cells, { shape: [count], dtype: "i32" }), { outOfRange: "zero" });
    return mul(picked, device.tensor(weights, { shape: [count, 1], dtype: precisionOf(x.dtype) }), { out: picked });
  };
  const pooled = termOf(0);
  for (let round = 1; round < rounds; round++)
    device.scope(() => void binary(pooled, termOf(round), combine, { out: pooled }));
  return cast(moveAxis(reshape(pooled, [boxes.length, rows, columns, channels]), 3, 1), x.dtype);
}

async function readRows(call: Call, index: number, columns: number): Promise<number[][]> {
  const { shape, count } = call.input(index);
  if (count !== shape[0] * columns || count !== call.input(1).shape[0] * columns)
    fail("INVALID_SHAPE", `input ${index} must hold ${columns} number(s) for each box, got ${showShape(shape)}`);
  const all = Array.from<number | bigint, number>(await readValues(call.input(index)), Number);
  return range(shape[0]).map((row) => all.slice(row * columns, (row + 1) * columns));
}

export const REGIONS: Translations = {
  RoiAlign: {
    attributes: [
      "coordinate_transformation_mode",
      "mode",
      "output_height",
      "output_width",
      "sampling_ratio",
      "spatial_scale",
    ],
    check: aligningSampler,
    async run(call) {
      const edges = await readRows(call, 1, 4);
      const boxes = (await readRows(call, 2, 1)).map(([image], i) => [image, ...edges[i]]);
      const bins = ["output_height", "output_width"].map((name) => checkInteger(name, call.int(name, 1), 1));
      const combine = call.string("mode", "avg") === "avg" ? "add" : "maximum";
      return call.device.scope(() => poolRegions(call, { boxes, bins, sample: aligningSampler(call), combine }));
    },
  },
  MaxRoiPool: {
    attributes: ["pooled_shape", "spatial_scale"],
    check: (node) => node.ints("pooled_shape"),
    async run(call) {
      const boxes = await readRows(call, 1, 5);
      const bins = listOf(call, "pooled_shape", 2, 1);
      const sample = cellSampler(call.float("spatial_scale", 1));
      return call.device.scope(() => poolRegions(call, { boxes, bins, sample, combine: "maximum" }));
    },
  },
};
