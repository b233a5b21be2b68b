// Random cases of ONNX's arithmetic, shape and reduction nodes.
import { encodeValues } from "#internal/core";
import { float, tensor, typeCode } from "./onnx.js";
import { randomSource } from "./tensors.js";

const FLOATS = ["float32", "float32", "float64", "float16"];
const INTEGERS = ["int32", "int64", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"];
const NUMBERS = [...FLOATS, ...INTEGERS];
const COMMON = ["float32", "float64", "int32", "int64"];
const ALL = [...NUMBERS, "bool"];

const signed = randomSource(Number(process.env.WARPSMITH_TEST_SEED ?? 1));
const random = () => (signed() + 1) / 2;
const integer = (low, high) => low + Math.floor(random() * (high - low + 1));
export const pick = (...choices) => choices[integer(0, choices.length - 1)];
export const list = (length, item) => Array.from({ length }, (_, i) => item(i));
const shuffled = (length) => list(length, (i) => i).reduce((all, i) => all.toSpliced(integer(0, i), 0, i), []);
const shapeOf = (minRank = 0, minSize = 0) =>
  list(integer(minRank, 4), () => (random() < 0.05 ? minSize : pick(1, 2, 3, 4, 7)));
const narrowed = (shape) => shape.slice(integer(0, shape.length)).map((size) => pick(size, size, 1));
const eitherEnd = (axis, size) => pick(axis, axis - size);
const axisOf = ({ length }) => integer(-length, length - 1);
const axesOf = (rank, least = 1) =>
  shuffled(rank)
    .slice(0, integer(least, rank))
    .map((axis) => eitherEnd(axis, rank));
export const longs = (values, dims) => tensor("int64", values, dims);

/** Integers lie in `[low, high]`, or above zero if unsigned. Floats are multiples of 1/8, so that some are equal. */
function data(type, dims, low = -9, high = 9) {
  const count = dims.reduce((a, b) => a * b, 1);
  if (type === "bool")
    return tensor(
      type,
      list(count, () => integer(0, 1)),
      dims,
    );
  if (type.includes("int"))
    return tensor(
      type,
      list(count, () => integer(type[0] === "u" ? Math.max(low, 0) : low, high)),
      dims,
    );
  const values = list(count, () => integer(8 * low, 8 * high) / 8);
  return tensor(type, type === "float16" ? new Uint16Array(encodeValues(values, "f16").buffer) : values, dims);
}

const of = (inputs, attributes = {}, opset = 21, outputs = 1) => ({ inputs, attributes, opset, outputs });

/** A list that is an attribute before the opset `since`, and an input from then on. */
function withList(x, name, values, since, attributes = {}, outputs = 1) {
  const opset = pick(since - 1, since, 21);
  if (!values) return of([x], attributes, opset, outputs);
  if (opset < since) return of([x], { ...attributes, [name]: values }, opset, outputs);
  return of([x, longs(values)], attributes, opset, outputs);
}

const single =
  (types, attributes = () => ({}), low = -9, high = 9) =>
  () =>
    of([data(pick(...types), shapeOf(), low, high)], attributes());

const several =
  (types, count, attributes = () => ({})) =>
  () => {
    const type = pick(...types);
    const shape = shapeOf();
    return of(
      list(count ?? integer(1, 4), () => data(type, narrowed(shape), -100, 100)),
      attributes(type),
    );
  };

/** The second operand is never zero. */
const dividing = (attributes) => () => {
  const type = pick(...NUMBERS);
  const shape = shapeOf();
  const divisor = type[0] === "u" || random() < 0.5 ? [1, 9] : [-9, -1];
  return of([data(type, narrowed(shape), -100, 100), data(type, narrowed(shape), ...divisor)], attributes(type));
};

const reducing =
  (types, since, low = -9, high = 9) =>
  () => {
    const x = data(pick(...types), shapeOf(1, 1), low, high);
    return withList(x, "axes", pick(undefined, axesOf(x.dims.length)), since, { keepdims: integer(0, 1) });
  };

const alongAxis =
  (types, attributes, ...opsets) =>
  () => {
    const x = data(pick(...types), shapeOf(1, 1), -3, 3);
    return of([x], { axis: axisOf(x.dims), ...attributes() }, pick(...opsets));
  };

const each = (names, generate) => Object.fromEntries(names.split(" ").map((name) => [name, generate]));
const some =
  (...names) =>
  () =>
    Object.fromEntries(names.filter(() => random() < 0.7).map((name) => [name, float(integer(1, 12) / 4)]));

export const GENERATORS = {
  ...each("Add Sub Mul Less Greater LessOrEqual GreaterOrEqual", several(NUMBERS, 2)),
  ...each("Max Min", several(NUMBERS)),
  ...each("Sum Mean", several(["float32"])),
  ...each("And Or Xor", several(["bool"], 2)),
  ...each("BitwiseAnd BitwiseOr BitwiseXor", several(INTEGERS, 2)),
  ...each("Neg Abs Sign Relu", single(NUMBERS)),
  ...each("Floor Ceil Round Reciprocal Sqrt Exp Log Sin Cos Tan Atan Sinh Cosh Asinh Acosh Erf", single(FLOATS)),
  ...each("Sigmoid Tanh HardSwish Softplus Softsign Mish IsNaN", single(["float32"])),
  ...each("Asin Acos Atanh", single(FLOATS, undefined, -1, 1)),
  ...each("LeakyRelu Elu Celu ThresholdedRelu", single(["float32"], some("alpha"))),
  ...each("ReduceMax ReduceMin", reducing([...COMMON, "int8", "uint8"], 18)),
  ...each("ReduceMean ReduceL1 ReduceL2 ReduceSumSquare", reducing(COMMON, 18)),
  ...each("ReduceLogSum ReduceLogSumExp", reducing(["float32", "float64"], 18, 1)),
  ...each(
    "Softmax Hardmax",
    alongAxis(["float32"], () => ({}), 11, 13),
  ),
  ...each(
    "ArgMax ArgMin",
    alongAxis(COMMON, () => ({ keepdims: integer(0, 1), select_last_index: integer(0, 1) }), 13),
  ),
  ReduceSum: reducing(COMMON, 13),
  ReduceProd: reducing(COMMON, 18, -1, 1),
  Equal: several(ALL, 2),
  Not: single(["bool"]),
  BitwiseNot: single(INTEGERS),
  Selu: single(["float32"], some("alpha", "gamma")),
  HardSigmoid: single(["float32"], some("alpha", "beta")),
  Shrink: single(COMMON, some("bias", "lambd")),
  Gelu: single(["float32"], () => ({ approximate: pick("none", "tanh") })),
  Div: dividing(() => ({})),
  Mod: dividing((type) => ({ fmod: type.startsWith("float") ? 1 : integer(0, 1) })),
  BitShift() {
    const type = pick("uint8", "uint32", "uint64");
    const shape = shapeOf();
    return of([data(type, shape, 0, 255), data(type, narrowed(shape), 0, 7)], { direction: pick("LEFT", "RIGHT") });
  },
  Pow() {
    const shape = shapeOf();
    return of([data(pick(...COMMON), narrowed(shape), 1, 5), data(pick(...COMMON), narrowed(shape), 0, 4)]);
  },
  PRelu() {
    const x = data("float32", shapeOf());
    return of([x, data("float32", narrowed(x.dims))]);
  },
  Where() {
    const type = pick(...COMMON, "uint8", "float16");
    const shape = shapeOf();
    return of(["bool", type, type].map((it) => data(it, narrowed(shape))));
  },
  Clip() {
    if (random() < 0.3)
      return of([data("float32", shapeOf())], pick({ min: float(-2) }, { min: float(0), max: float(6) }), 7);
    const type = pick(...NUMBERS);
    return of([data(type, shapeOf()), ...list(2, () => pick(undefined, data(type, [])))]);
  },
  Cast() {
    const from = pick(...ALL);
    const to = pick(...ALL);
    // A negative float has no unsigned value.
    const low = from.startsWith("float") && to[0] === "u" ? 0 : -120;
    return of([data(from, shapeOf(), low, 120)], { to: typeCode(to) });
  },
  Shape: single(ALL, () => ({ start: integer(-5, 5), end: integer(-5, 5) })),
  Size: single(COMMON),
  Flatten: alongAxis(ALL, () => ({}), 11, 21),
  Reshape() {
    const x = data(pick(...ALL), shapeOf(1, 1));
    const sizes = shuffled(x.dims.length).map((axis, i) => (axis === i ? pick(0, x.dims[i]) : x.dims[axis]));
    return of([x, longs(sizes.with(axisOf(sizes), -1))], {}, pick(7, 21));
  },
  Squeeze() {
    const x = data(pick(...ALL), shapeOf());
    const axes = x.dims.flatMap((size, axis) => (size === 1 && random() < 0.7 ? [eitherEnd(axis, x.dims.length)] : []));
    return withList(x, "axes", axes.length > 0 ? axes : undefined, 13);
  },
  Unsqueeze() {
    const x = data(pick(...ALL), shapeOf());
    return withList(x, "axes", axesOf(x.dims.length + 2, 2).slice(0, 2), 13);
  },
  Transpose() {
    const x = data(pick(...ALL), shapeOf(1));
    return of([x], pick({}, { perm: shuffled(x.dims.length) }));
  },
  Expand() {
    const shape = shapeOf(0, 1);
    return of([data(pick(...ALL), narrowed(shape)), longs(narrowed(shape))]);
  },
  Tile() {
    const x = data(pick(...ALL), shapeOf(1));
    return of([x, longs(x.dims.map(() => pick(0, 1, 1, 1, 2, 2, 3)))]);
  },
  Concat() {
    const type = pick(...ALL);
    const shape = shapeOf(1);
    const axis = axisOf(shape);
    return of(
      list(integer(1, 4), () => data(type, shape.with(axis, integer(0, 3)))),
      { axis },
    );
  },
  Split() {
    const shape = shapeOf(1);
    const axis = axisOf(shape);
    const sizes = list(integer(1, 3), () => integer(0, 3));
    const x = data(
      pick(...ALL),
      shape.with(
        axis,
        sizes.reduce((a, b) => a + b),
      ),
    );
    if (random() < 0.7) return withList(x, "split", sizes, 13, { axis }, sizes.length);
    return of([data(x.type, shape.with(axis, pick(5, 6, 7)))], { axis, num_outputs: 3 }, 18, 3);
  },
  Slice() {
    const x = data(pick(...ALL), shapeOf(1));
    const axes = axesOf(x.dims.length);
    const [starts, ends] = list(2, () => axes.map(() => integer(-8, 8)));
    if (random() < 0.2)
      return of([x], { starts, ends, axes: axes.map((it) => (it + x.dims.length) % x.dims.length) }, 9);
    const steps = axes.map(() => pick(1, 1, 2, -1, -1, -3));
    const far = steps.map((step, i) => pick(ends[i], step > 0 ? 2n ** 63n - 1n : -(2n ** 63n)));
    return of([x, longs(starts), longs(far), longs(axes), longs(steps)]);
  },
  Gather() {
    const x = data(pick(...ALL), shapeOf(1, 1));
    const axis = axisOf(x.dims);
    return of([x, data(pick("int32", "int64"), shapeOf().slice(0, 2), -x.dims.at(axis), x.dims.at(axis) - 1)], {
      axis,
    });
  },
  Pad() {
    const x = data(
      pick(...COMMON, "uint8"),
      shapeOf(1, 1).map((size) => size + 3),
    );
    const mode = pick("constant", "reflect", "edge", "wrap");
    const padsOf = (axes) => list(2 * axes.length, () => integer(mode === "constant" ? -2 : 0, 3));
    if (x.type === "float32" && mode !== "wrap") return of([x], { mode, pads: padsOf(x.dims), value: float(1.5) }, 10);
    const axes = axesOf(x.dims.length);
    return of([x, longs(padsOf(axes)), pick(undefined, data(x.type, [])), longs(axes)], { mode });
  },
  ReverseSequence() {
    const x = data(pick(...ALL), shapeOf(2, 1));
    const time = integer(0, 1);
    return of([x, data("int64", [x.dims[1 - time]], 1, x.dims[time])], { time_axis: time, batch_axis: 1 - time });
  },
  DepthToSpace: () => of([data("float32", [2, pick(4, 12), 3, 2])], { blocksize: 2, mode: pick("DCR", "CRD") }),
  SpaceToDepth: () => of([data("float32", [2, pick(1, 3), 6, pick(3, 9)])], { blocksize: 3 }),
  Range() {
    const type = pick(...COMMON, "int16");
    return of([data(type, []), data(type, [], -200, 200), data(type, [], ...pick([1, 3], [-3, -1]))]);
  },
  ConstantOfShape: () => of([longs(shapeOf())], pick({}, { value: data(pick(...ALL), [1]) })),
  EyeLike: () =>
    of(
      [
        data(
          "float32",
          list(2, () => integer(1, 12)),
        ),
      ],
      { k: integer(-4, 4), dtype: typeCode(pick(...COMMON)) },
    ),
  Trilu: () => of([data(pick(...COMMON), shapeOf(2)), pick(undefined, data("int64", []))], { upper: integer(0, 1) }),
  OneHot() {
    const indices = data("int64", shapeOf(1, 1), -7, 7);
    const values = data(pick("float32", "int64"), [2]);
    return of([indices, longs([5], []), values], { axis: axisOf([...indices.dims, 1]) });
  },
  CumSum() {
    const x = data(pick(...COMMON), shapeOf(1));
    return of([x, longs([axisOf(x.dims)], [])], { exclusive: integer(0, 1), reverse: integer(0, 1) });
  },
  MatMul() {
    const type = pick(...COMMON, "uint32", "uint64");
    const batch = shapeOf(0, 1).slice(0, 2);
    const [m, k, n] = list(3, () => integer(1, 9));
    return of([data(type, pick([k], [...narrowed(batch), m, k])), data(type, pick([k], [...narrowed(batch), k, n]))]);
  },
  Gemm() {
    const type = pick("float32", "float64");
    const [m, k, n] = [integer(0, 9), integer(1, 9), integer(1, 9)];
    const [transA, transB] = list(2, () => integer(0, 1));
    const inputs = [transA ? [k, m] : [m, k], transB ? [n, k] : [k, n], ...pick([], [[n]], [narrowed([m, n])])];
    return of(
      inputs.map((dims) => data(type, dims)),
      { transA, transB, ...some("alpha", "beta")() },
    );
  },
  Det: () => of([data("float32", [...shapeOf(0, 1).slice(0, 1), ...pick([1, 1], [2, 2], [4, 4])], -1, 1)]),
};
