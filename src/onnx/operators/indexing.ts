// Reads and writes at places that a tensor names, and top-k.

import { checkAxis } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { type Shape, sameShape, showShape } from "../../core/shapes.js";
import { checkSizes } from "../../engines/checks.js";
import { formula } from "../../engines/formula/trace.js";
import { cast, reshape } from "../../ops/composite.js";
import { add, binary, div } from "../../ops/elementwise/binary.js";
import { map } from "../../ops/elementwise/map.js";
import { gather } from "../../ops/shaping/gather.js";
import { resolveIndices } from "../../ops/shaping/resolve-indices.js";
import { scatter } from "../../ops/shaping/scatter.js";
import { topK } from "../../ops/sort/sort.js";
import type { Tensor } from "../../runtime/tensor.js";
import type { Attributes } from "../attributes.js";
import type { Call, Translation, Translations } from "../call.js";
import { Operand } from "../operand.js";
import { scalar } from "./host.js";
import { commonType, inputOf, integerOf, isFloatType } from "./inputs.js";
import { along } from "./movement.js";
import { progression } from "./progression.js";
import { RESOLVED } from "./tensors.js";
import { ordered, wrap } from "./widened.js";

/** Adds an axis to a flat index. */
const FLATTEN = formula((outer, index, size) => outer.mul(size).add(index));

const reductionOf = (node: Attributes) =>
  node.choice("reduction", ["none", "add", "mul", "min", "max", "mean"], "none");
const modeOf = (node: Attributes) => node.choice("mode", ["linear", "circular"], "linear");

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
  const batches = progression(call, "f64", product(batch)).tensor;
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
  const [into, from] = [x, updates].map((it) => ordered(it, type));
  if (reduction === "mean") return ordered(scatterMean(call, into, places, from, axis), type);
  return ordered(scatter(into, places, from, { axis, reduction }), type);
}

/** A translation whose result has the type and holds the elements of its first input, whatever those are. */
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
  const steps = progression(call, "i64", update.shape[axis]);
  if (!call.inputs[2] || update.count === 0) return scatter(cache.tensor, steps.tensor, update.tensor, { axis });
  const starts = inputOf(call, 2, "integers");
  checkSizes("write_indices", starts, [cache.shape[0]]);
  const places = add(along(call, starts, 0, cache.rank).tensor, along(call, steps, axis, cache.rank).tensor);
  const wrapped = modeOf(call) === "circular" ? binary(places, capacity, "remainder") : places;
  return scatter(cache.tensor, wrapped.expand(update.shape), update.tensor, { axis });
}

export const INDEXING: Translations = {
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
    // Without `sorted` any order will do, and so the sorted one.
    attributes: ["axis", "k", "largest", "sorted"],
    takesWidened: true,
    lower(call) {
      const { tensor, type } = inputOf(call, 0, "numbers");
      const k = call.opset < 10 ? call.int("k") : integerOf(call, 1);
      const options = { k, axis: call.int("axis", -1), largest: call.flag("largest", true) };
      const { values, indices } = topK(ordered(tensor, type), options);
      return [Operand.of(ordered(values, type), type), cast(indices, "i64")];
    },
  },
};
