// Gathers, scatters and top-k.

import { checkAxis, checkInteger } from "../../../core/check.js";
import { isReal } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { type Shape, sameShape, showShape } from "../../../core/shapes.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add, binary, div } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { embedding } from "../../../ops/embedding/embedding.js";
import { gather } from "../../../ops/shaping/gather.js";
import { resolveIndices } from "../../../ops/shaping/resolve-indices.js";
import { scatter } from "../../../ops/shaping/scatter.js";
import { topK } from "../../../ops/sort/sort.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translation, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { arange } from "../common/arange.js";
import { isOnHost, scalar } from "../common/host.js";
import { commonType, inputOf, integerOf, isFloatType } from "../common/inputs.js";
import { along, reshaped, sliced, taken } from "../common/movement.js";
import { inSignedOrder, wrap } from "../common/widened.js";

/** The option for indices that `resolveIndices` has checked, which saves the launch of a second check. */
const RESOLVED = { outOfRange: "zero" } as const;

/** Adds an axis to a flat index. */
const FLATTEN = formula((outer, index, size) => outer.mul(size).add(index));

const reductionOf = (node: Attributes) =>
  node.choice("reduction", ["none", "add", "mul", "min", "max", "mean"], "none");
const modeOf = (node: Attributes) => node.choice("mode", ["linear", "circular"], "linear");

function lowerGather(call: Call): Operand {
  const x = call.input(0);
  const indices = inputOf(call, 1, "integers");
  const axis = checkAxis("axis", call.int("axis", 0), x.rank);
  const size = x.shape[axis];
  const shape = x.shape.toSpliced(axis, 1, ...indices.shape);
  if (isOnHost(indices)) {
    const { length } = indices.values;
    const placeOf = (i: number): number =>
      (checkInteger("an index", Number(indices.values[i]), -size, size - 1) + size) % size;
    const picked = length === 1 ? sliced(call, x, axis, placeOf(0), 1) : taken(call, x, axis, length, placeOf);
    return reshaped(call, picked, shape);
  }
  const places = resolveIndices(indices.tensor, { size });
  if (x.rank === 2 && axis === 0 && isReal(x.tensor.dtype)) return Operand.of(embedding(x.tensor, places, RESOLVED));
  const picked = gather(x.tensor, reshape(places, [indices.count]), { axis, ...RESOLVED });
  return Operand.of(reshape(picked, shape), x.type);
}

/** The places of GatherElements and ScatterElements. */
function elementsOf(call: Call): { places: Tensor; axis: number } {
  const { rank, shape } = call.input(0);
  const indices = inputOf(call, 1, "integers");
  const axis = checkAxis("axis", call.int("axis", 0), rank);
  if (indices.rank !== rank) fail("INVALID_SHAPE", `indices must have ${rank} axes, got ${showShape(indices.shape)}`);
  return { places: resolveIndices(indices.tensor, { size: shape[axis] }), axis };
}

/** The data of GatherND and ScatterND as a matrix, and the rows that the indices name. `shape` is that of those slices. */
function slicesOf(call: Call, batchAxes: number): { matrix: Tensor; rows: Tensor; shape: Shape } {
  const x = call.input(0);
  const indices = inputOf(call, 1, "integers");
  const depth = indices.shape[indices.rank - 1];
  const batch = x.shape.slice(0, batchAxes);
  const fits = batchAxes >= 0 && batchAxes < indices.rank && batchAxes + depth <= x.rank;
  if (!fits || !sameShape(indices.shape.slice(0, batchAxes), batch)) {
    const shapes = `${showShape(indices.shape)} name no slices of ${showShape(x.shape)}`;
    fail("INVALID_SHAPE", `indices of ${shapes}, with ${batchAxes} batch axes`);
  }
  const outer = indices.shape.slice(0, -1);
  const inner = x.shape.slice(batchAxes + depth);
  const matrix = reshape(x.tensor, [product(x.shape.slice(0, batchAxes + depth)), product(inner)]);
  const batches = arange(call, "f64", product(batch)).tensor;
  const first = reshape(batches, [...batch, ...range(indices.rank - batchAxes).map(() => 1)]);
  const sizes = x.shape.slice(batchAxes, batchAxes + depth);
  const coordinates = sizes.map((size, i) => resolveIndices(indices.tensor.slice(-1, i, i + 1), { size }));
  const flatten = (flat: Tensor, index: Tensor, i: number): Tensor => map([flat, index, sizes[i]], FLATTEN);
  const places =
    depth === 1 && batchAxes === 0
      ? coordinates[0]
      : cast(coordinates.reduce(flatten, first), "i32").expand([...outer, 1]);
  return { matrix, rows: reshape(places, [product(outer)]), shape: [...outer, ...inner] };
}

/** The mean of each element and its updates. Integers are summed in halves, which cannot overflow, and round down. */
function scatterMean(call: Call, x: Tensor, places: Tensor, updates: Tensor, axis: number): Tensor {
  const sumOf = (part: (values: Tensor) => Tensor): Tensor =>
    scatter(part(x), places, part(updates), { axis, reduction: "add" });
  const counts = sumOf(({ shape }) => scalar(call, "i64", 1).tensor.expand(shape));
  const { type } = inputOf(call, 0, "numbers");
  if (isFloatType(type)) {
    const sums = sumOf((values) => cast(values, "f64"));
    return cast(div(sums, counts), x.dtype);
  }
  const high = sumOf((values) => binary(cast(values, "i64"), 32, "shiftRight"));
  const low = sumOf((values) => binary(cast(values, "i64"), 2 ** 32 - 1, "bitwiseAnd"));
  const [quotient, carried] = (["floorDiv", "remainder"] as const).map((operation) =>
    binary(binary(high, counts, operation), 32, "shiftLeft"),
  );
  return cast(add(quotient, binary(add(carried, low), counts, "floorDiv")), x.dtype);
}

function scattered(call: Call, x: Tensor, places: Tensor, updates: Tensor, axis: number): Tensor {
  const type = commonType(call.input(0), call.input(2));
  const reduction = reductionOf(call);
  if (reduction === "none") return scatter(x, places, updates, { axis });
  if (reduction === "add" || reduction === "mul") return wrap(scatter(x, places, updates, { axis, reduction }), type);
  const [into, from] = [x, updates].map((it) => inSignedOrder(it, type));
  if (reduction === "mean") return inSignedOrder(scatterMean(call, into, places, from, axis), type);
  return inSignedOrder(scatter(into, places, from, { axis, reduction }), type);
}

/** A translation that only moves elements, so that its result has the type of its first input, even a widened one. */
function moving(attributes: readonly string[], lower: (call: Call) => Tensor): Translation {
  return { attributes, takesWidened: true, lower: (call) => Operand.of(lower(call), call.input(0).type) };
}

function scatterElements(call: Call): Tensor {
  const { places, axis } = elementsOf(call);
  return scattered(call, call.tensor(0), places, call.tensor(2), axis);
}

function scatterSlices(call: Call): Tensor {
  const { matrix, rows, shape } = slicesOf(call, 0);
  checkSizes("updates", call.input(2), shape);
  const updates = reshape(call.tensor(2), [rows.shape[0], matrix.shape[1]]);
  return reshape(scattered(call, matrix, rows, updates, 0), call.input(0).shape);
}

function updateCache(call: Call): Tensor {
  const cache = call.input(0);
  const update = call.input(1);
  commonType(cache, update);
  const axis = checkAxis("axis", call.int("axis", -2), cache.rank);
  if (axis === 0) fail("INVALID_ARGUMENT", "axis must not be the first, which is the batch");
  const capacity = cache.shape[axis];
  checkSizes("update", update, cache.shape.with(axis, Math.min(update.shape[axis] ?? 0, capacity)));
  const steps = arange(call, "i64", update.shape[axis]);
  if (!call.inputs[2] || update.count === 0) return scatter(cache.tensor, steps.tensor, update.tensor, { axis });
  const starts = inputOf(call, 2, "integers");
  checkSizes("write_indices", starts, [cache.shape[0]]);
  const places = add(along(call, starts, 0, cache.rank).tensor, along(call, steps, axis, cache.rank).tensor);
  const wrapped = modeOf(call) === "circular" ? binary(places, capacity, "remainder") : places;
  return scatter(cache.tensor, wrapped.expand(update.shape), update.tensor, { axis });
}

export const INDEXING: Translations = {
  Gather: { attributes: ["axis"], takesWidened: true, lower: lowerGather },
  GatherElements: moving(["axis"], (call) => {
    const { places, axis } = elementsOf(call);
    return gather(call.tensor(0), places, { axis, ...RESOLVED });
  }),
  GatherND: moving(["batch_dims"], (call) => {
    const { matrix, rows, shape } = slicesOf(call, call.int("batch_dims", 0));
    return reshape(gather(matrix, rows, RESOLVED), shape);
  }),
  Scatter: moving(["axis"], scatterElements),
  ScatterElements: { ...moving(["axis", "reduction"], scatterElements), check: reductionOf },
  ScatterND: { ...moving(["reduction"], scatterSlices), check: reductionOf },
  TensorScatter: { ...moving(["axis", "mode"], updateCache), check: modeOf },
  TopK: {
    // Where `sorted` is 0 any order is allowed, so the result is always sorted.
    attributes: ["axis", "k", "largest", "sorted"],
    takesWidened: true,
    lower(call) {
      const { tensor, type } = inputOf(call, 0, "numbers");
      const k = call.opset < 10 ? call.int("k") : integerOf(call, 1);
      const options = { k, axis: call.int("axis", -1), largest: call.flag("largest", true) };
      const { values, indices } = topK(inSignedOrder(tensor, type), options);
      return [Operand.of(inSignedOrder(values, type), type), cast(indices, "i64")];
    },
  },
};
