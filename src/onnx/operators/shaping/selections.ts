// Operators whose results' shapes depend on data. The host reads what decides, and the device moves the elements.
// Results go back as tensors, since values on the host would make each new content trace the next segment again.

import { checkAxis, MAX_INT32 } from "../../../core/check.js";
import type { NumericArray } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { denseStrides, type Shape, sameShape, showShape } from "../../../core/shapes.js";
import { checkFraction } from "../../../engines/checks.js";
import { reshape } from "../../../ops/composite.js";
import { gather } from "../../../ops/shaping/gather.js";
import { suppress } from "../../../ops/vision/suppression.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { type HostValues, Operand } from "../../operand.js";
import { inputOf, readNumber, readValues } from "../common/inputs.js";

/** Unique keeps an object for each slice, and more would not fit the JavaScript heap. */
const MAX_UNIQUE_SLICES = 2 ** 24;

const checkCount = (count: number, most: number): number =>
  count <= most ? count : fail("UNSUPPORTED", `up to ${most} elements can be searched, got ${count}`);

async function optionalNumber({ inputs }: Call, index: number): Promise<number | undefined> {
  return inputs[index] && readNumber(`input ${index}`, inputs[index]);
}

/** An i64 tensor of numbers below 2³¹, written as words because a bigint for each is slow. */
function indexTensor({ device }: Call, values: ArrayLike<number>, shape: Shape = [values.length]): Tensor {
  const words = new Int32Array(2 * values.length);
  for (let i = 0; i < values.length; i++) words[2 * i] = values[i];
  return device.tensorFromBytes(new Uint8Array(words.buffer), { shape, dtype: "i64" });
}

function placesOfNonZero(values: HostValues): Int32Array {
  const places = new Int32Array(checkCount(values.length, MAX_INT32));
  let count = 0;
  for (let i = 0; i < values.length; i++) if (Number(values[i]) !== 0) places[count++] = i;
  return places.subarray(0, count);
}

/** Without the attribute, the input counts as flattened. */
function axisOf(call: Call): { shape: Shape; axis: number } {
  const { shape, rank, count } = call.input(0);
  return call.has("axis") ? { shape, axis: checkAxis("axis", call.int("axis"), rank) } : { shape: [count], axis: 0 };
}

/** The slices of the first input at `places`. */
function selected(call: Call, places: ArrayLike<number>): Operand {
  const { shape, axis } = axisOf(call);
  const { tensor, type } = call.input(0);
  const slices = call.device.scope(() => gather(reshape(tensor, shape), indexTensor(call, places), { axis }));
  return Operand.of(slices, type);
}

async function nonZero(call: Call): Promise<Tensor> {
  const x = call.input(0);
  const places = placesOfNonZero(await readValues(x));
  const shape = x.rank > 0 ? x.shape : [1];
  const coordinates = new Int32Array(shape.length * places.length);
  for (const [axis, stride] of denseStrides(shape).entries())
    for (let i = 0; i < places.length; i++)
      coordinates[axis * places.length + i] = Math.floor(places[i] / stride) % shape[axis];
  return indexTensor(call, coordinates, [shape.length, places.length]);
}

async function compress(call: Call): Promise<Operand> {
  const { shape, axis } = axisOf(call);
  const condition = await readValues(inputOf(call, 1, "bool"));
  return selected(call, placesOfNonZero(condition.subarray(0, shape[axis])));
}

/** NaN comes last, and equals itself. */
const compareElements = (a: number | bigint, b: number | bigint): number =>
  a < b ? -1 : a > b ? 1 : Number(Number.isNaN(a)) - Number(Number.isNaN(b));

async function unique(call: Call): Promise<Outputs> {
  const { shape, axis } = axisOf(call);
  const stored = await readValues(call.input(0));
  const values = call.input(0).type === "u64" ? BigUint64Array.from(stored as BigInt64Array) : stored;
  const inner = product(shape.slice(axis + 1));
  const stride = shape[axis] * inner;
  const compareSlices = (a: number, b: number): number => {
    for (let start = 0; start < values.length; start += stride)
      for (let i = start; i < start + inner; i++) {
        const order = compareElements(values[i + a * inner], values[i + b * inner]);
        if (order !== 0) return order;
      }
    return 0;
  };
  // The sort is stable, so each group starts with its first occurrence.
  const groups: number[][] = [];
  for (const place of range(checkCount(shape[axis], MAX_UNIQUE_SLICES)).sort(compareSlices)) {
    const group = groups.at(-1);
    if (group && compareSlices(group[0], place) === 0) group.push(place);
    else groups.push([place]);
  }
  if (!call.flag("sorted", true)) groups.sort(([a], [b]) => a - b);
  const inverse = new Int32Array(shape[axis]);
  for (const [number, group] of groups.entries()) for (const place of group) inverse[place] = number;
  const firsts = groups.map(([place]) => place);
  const lists = [firsts, inverse, groups.map(({ length }) => length)];
  return [
    call.wants(0) ? selected(call, firsts) : undefined,
    ...lists.map((list, i) => (call.wants(i + 1) ? indexTensor(call, list) : undefined)),
  ];
}

/** From a centre and a size along each axis. */
const toCorners = (boxes: NumericArray): NumericArray =>
  boxes.map((value, i) => (i % 4 < 2 ? value - boxes[i + 2] / 2 : boxes[i - 2] + value / 2));

async function nonMaxSuppression(call: Call): Promise<Tensor> {
  const [boxes, scores] = [0, 1].map((index) => inputOf(call, index, "floats"));
  const [images, classes, count] = scores.shape;
  if (scores.rank !== 3 || !sameShape(boxes.shape, [images, count, 4])) {
    const got = `${showShape(boxes.shape)} and ${showShape(scores.shape)}`;
    fail("INVALID_SHAPE", `boxes must be [batch, count, 4] and scores [batch, classes, count], got ${got}`);
  }
  const options = {
    limit: (await optionalNumber(call, 2)) ?? 0,
    iouThreshold: checkFraction("iou_threshold", (await optionalNumber(call, 3)) ?? 0),
    scoreThreshold: await optionalNumber(call, 4),
  };
  const [given, allScores] = (await Promise.all([boxes, scores].map(readValues))) as NumericArray[];
  const corners = call.flag("center_point_box") ? toCorners(given) : given;
  const triples: number[] = [];
  for (let row = 0; row * count < allScores.length; row++) {
    const image = Math.floor(row / classes);
    const ofRow = allScores.subarray(row * count, (row + 1) * count);
    for (const box of suppress(corners.subarray(image * count * 4), ofRow, options))
      triples.push(image, row % classes, box);
  }
  return indexTensor(call, triples, [triples.length / 3, 3]);
}

export const SELECTIONS: Translations = {
  NonZero: { takesWidened: true, run: nonZero },
  Compress: { attributes: ["axis"], takesWidened: true, run: compress },
  Unique: { attributes: ["axis", "sorted"], takesWidened: true, run: unique },
  NonMaxSuppression: { attributes: ["center_point_box"], run: nonMaxSuppression },
};
