// Matrix products and determinants.

import { fail } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { sameShape, showShape } from "../../../core/shapes.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { einsum } from "../../../ops/einsum/einsum.js";
import { add, binary } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { matmul } from "../../../ops/matmul/matmul.js";
import { argmax } from "../../../ops/sampling/tokens.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Output, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { arange } from "../common/arange.js";
import { scalar } from "../common/host.js";
import { allInputs, commonType, inputOf, isFloatType } from "../common/inputs.js";
import { along, expanded, permuted } from "../common/movement.js";
import { combine } from "../common/pairwise.js";
import { moveAxis } from "../common/tensors.js";
import { bitsOf } from "../common/widened.js";
import { ACTIVATION_PARAMETERS, fusedActivationOf, withFusedActivation } from "../layers/named-activations.js";
import { ADD, MUL } from "./arithmetic.js";
import { converted } from "./casts.js";

/** Products of two digits have 32 bits, so f64 sums this many of them exactly. */
const DIGIT_BITS = 16;
const MAX_DEPTH = 2 ** 21;

/** Long multiplication, with a product in f64 for each pair of digits that reaches the result. It wraps exactly. */
function integerProduct(call: Call, a: Operand, b: Operand): Operand {
  const depth = a.shape.at(-1) ?? 0;
  if (depth > MAX_DEPTH) fail("UNSUPPORTED", `a product of integers may sum up to 2^21 terms, got ${depth}`);
  const places = range(Math.ceil(bitsOf(a.type) / DIGIT_BITS));
  const [left, right] = [a, b].map(({ tensor }) => {
    const wide = cast(tensor, "i64");
    return places.map((i) =>
      cast(binary(binary(wide, i * DIGIT_BITS, "shiftRight"), 2 ** DIGIT_BITS - 1, "bitwiseAnd"), "f64"),
    );
  });
  const terms = places.flatMap((place) =>
    range(place + 1).map((i) =>
      binary(cast(matmul(left[i], right[place - i]), "i64"), place * DIGIT_BITS, "shiftLeft"),
    ),
  );
  return converted(call, Operand.of(terms.reduce((sum, term) => add(sum, term))), a.type);
}

function matrixProduct(call: Call): Output {
  const a = inputOf(call, 0, "numbers");
  const b = call.input(1);
  return isFloatType(commonType(a, b)) ? matmul(a.tensor, b.tensor) : integerProduct(call, a, b);
}

function transposed(call: Call, x: Operand, attribute: string): Operand {
  const { rank } = x;
  return call.flag(attribute) && rank > 1 ? permuted(call, x, range(rank - 2).concat(rank - 1, rank - 2)) : x;
}

/** An operand of FusedMatMul. With `transBatch`, its first axis is that of its rows. */
function fusedOperandOf(call: Call, index: number, side: "A" | "B"): Tensor {
  const stored = call.tensor(index);
  const x = call.flag(`transBatch${side}`) && stored.shape.length > 1 ? moveAxis(stored, 0, -2) : stored;
  return transposed(call, Operand.of(x), `trans${side}`).tensor;
}

const GEMM_ATTRIBUTES = ["alpha", "beta", "transA", "transB"];

function gemm(call: Call): Operand {
  const a = transposed(call, inputOf(call, 0, "numbers"), "transA");
  const b = transposed(call, call.input(1), "transB");
  if (b.rank !== 2) fail("INVALID_SHAPE", `B must be a matrix, got ${showShape(b.shape)}`);
  const alpha = call.float("alpha", 1);
  const beta = call.float("beta", 1);
  const c = beta === 0 ? undefined : call.inputs[2];
  const type = commonType(a, b);
  if (c) commonType(a, c);
  if (!isFloatType(type)) {
    if (!Number.isInteger(alpha) || !Number.isInteger(beta))
      fail("UNSUPPORTED", `alpha and beta must be whole for a product of ${type}, got ${alpha} and ${beta}`);
    const times = (x: Operand, factor: number): Operand =>
      combine(call, MUL, x, converted(call, scalar(call, "i64", factor), type));
    const scaled = times(integerProduct(call, a, b), alpha);
    return c ? combine(call, ADD, scaled, expanded(call, times(c, beta), scaled.shape)) : scaled;
  }
  const scale = alpha === 1 ? {} : { alpha };
  if (!c) return Operand.of(matmul(a.tensor, b.tensor, scale));
  const columns = b.shape[1];
  const isBias = beta === 1 && (sameShape(c.shape, [columns]) || (a.rank > 1 && sameShape(c.shape, [1, columns])));
  const added = isBias ? { bias: reshape(c.tensor, [columns]) } : { addend: c.tensor, beta };
  return Operand.of(matmul(a.tensor, b.tensor, { ...scale, ...added }));
}

/** Each row adds a dozen nodes to the graph. */
const MAX_ORDER = 1024;

/** A pivot of zero has only zeros below it, and so leaves the other rows as they are. */
const ELIMINATE = formula((entry, leading, above, pivot) =>
  entry.sub(pivot.eq(0).select(0, leading.div(pivot)).mul(above)),
);
const TIMES_PIVOT = formula((total, pivot, place) => total.mul(place.eq(0).select(pivot, pivot.neg())));

/** Gaussian elimination with partial pivoting, on all the matrices at once. In f64, the running product has room. */
function determinant(call: Call): Tensor {
  const { tensor, shape, rank } = inputOf(call, 0, "floats");
  const order = shape[rank - 1];
  if (rank < 2 || shape[rank - 2] !== order)
    fail("INVALID_SHAPE", `the input must hold square matrices, got ${showShape(shape)}`);
  if (order > MAX_ORDER) fail("UNSUPPORTED", `a matrix may have up to ${MAX_ORDER} rows, got ${order}`);
  const batch = product(shape.slice(0, -2));
  const rowNumbers = along(call, arange(call, "i32", order), 1, 3).tensor;
  let rest = reshape(cast(tensor, "f64"), [batch, order, order]);
  let total = scalar(call, "f64", 1).tensor.expand([batch, 1, 1]);
  for (let size = order; size > 0 && batch > 0; size--) {
    const place = reshape(argmax(unary(rest.slice(2, 0, 1), "abs"), { axis: 1 }), [batch, 1, 1]);
    const row = gather(rest, place.expand([batch, 1, size]), { axis: 1 });
    const pivot = row.slice(2, 0, 1);
    total = map([total, pivot, place], TIMES_PIVOT);
    // The first row takes the place of the pivot's.
    const others = select(compare(rowNumbers.slice(1, 1, size), place, "eq"), rest.slice(1, 0, 1), rest.slice(1, 1));
    rest = map([others.slice(2, 1), others.slice(2, 0, 1), row.slice(2, 1), pivot], ELIMINATE);
  }
  return reshape(cast(total, tensor.dtype), shape.slice(0, -2));
}

export const PRODUCTS: Translations = {
  Einsum: {
    attributes: ["equation"],
    lower(call) {
      const tensors = allInputs(call).map(({ tensor }) => tensor);
      return einsum(tensors, call.string("equation"));
    },
  },
  MatMul: { takesWidened: true, lower: matrixProduct },
  Gemm: { attributes: GEMM_ATTRIBUTES, takesWidened: true, lower: gemm },
  "com.microsoft.GemmFastGelu": {
    lower: (call) => matmul(call.tensor(0), call.tensor(1), { bias: call.optionalTensor(2), activation: "gelu-tanh" }),
  },
  "com.microsoft.FusedMatMul": {
    attributes: ["alpha", "transA", "transB", "transBatchA", "transBatchB"],
    lower: (call) =>
      matmul(fusedOperandOf(call, 0, "A"), fusedOperandOf(call, 1, "B"), { alpha: call.float("alpha", 1) }),
  },
  "com.microsoft.FusedGemm": {
    attributes: [...GEMM_ATTRIBUTES, "activation", ...ACTIVATION_PARAMETERS],
    check: fusedActivationOf,
    lower: (call) => withFusedActivation(call, gemm(call).tensor),
  },
  Det: { lower: determinant },
};
