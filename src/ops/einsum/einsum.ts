// Contracts two operands at a time, from left to right. Each contraction is one batched product.
import { publicFunction } from "../../core/arity.js";
import { checkString } from "../../core/check.js";
import { isReal } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { isDense } from "../../core/shapes.js";
import { checkList, checkTyped } from "../../engines/checks.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkTensor, reshape } from "../composite.js";
import { mul } from "../elementwise/binary.js";
import { copy } from "../elementwise/copy.js";
import { matmul } from "../matmul/matmul.js";
import { checkNumeric } from "../numeric.js";
import { reduce } from "../reduce/reduce.js";
import { type Equation, type Label, parseEquation } from "./equation.js";

interface Term {
  readonly tensor: Tensor;
  /** One for each axis. */
  readonly labels: readonly Label[];
}

type Sizes = ReadonlyMap<Label, number>;

/** An axis of size one broadcasts against other operands, but not within its own. */
function sizesOf(tensors: readonly Tensor[], { inputs }: Equation): Sizes {
  const sizes = new Map<Label, number>();
  for (const [i, labels] of inputs.entries())
    for (const [axis, label] of labels.entries()) {
      const { shape } = tensors[i];
      const size = shape[axis];
      const known = sizes.get(label) ?? 1;
      if (size !== shape[labels.indexOf(label)] || (size !== known && size !== 1 && known !== 1)) {
        const name = typeof label === "number" ? "an axis of the ellipsis" : show(label);
        fail("INVALID_SHAPE", `${name} has the size ${size} in tensors[${i}], and ${known} before that`);
      }
      if (known === 1) sizes.set(label, size);
    }
  return sizes;
}

/** Drops the axes of size one, so that the labels which are left have the same size in every term. */
function squeezed({ tensor, labels }: Term): Term {
  const { shape } = tensor;
  const kept = shape.filter((size) => size !== 1);
  return { tensor: reshape(tensor, kept), labels: labels.filter((_, axis) => shape[axis] !== 1) };
}

/** Takes the diagonal of each pair of axes with one label. */
function diagonalized(term: Term): Term {
  const { tensor, labels } = term;
  const second = labels.findIndex((label, axis) => labels.indexOf(label) < axis);
  if (second < 0) return term;
  const first = labels.indexOf(labels[second]);
  const others = [...labels.keys()].filter((axis) => axis !== first && axis !== second);
  const size = tensor.shape[first];
  const flat = reshape(tensor.permute([...others, first, second]), [
    ...others.map((it) => tensor.shape[it]),
    size ** 2,
  ]);
  return diagonalized({
    tensor: flat.slice(-1, 0, size ** 2, size + 1),
    labels: [...others, first].map((axis) => labels[axis]),
  });
}

function summed(term: Term, needed: readonly Label[]): Term {
  const { tensor, labels } = term;
  const axes = [...labels.keys()].filter((axis) => !needed.includes(labels[axis]));
  if (axes.length === 0) return term;
  return { tensor: reduce(tensor, "sum", { axes }), labels: labels.filter((label) => needed.includes(label)) };
}

/** The tensor with one axis for each group of labels. A label that it lacks counts as size one. */
function grouped({ tensor, labels }: Term, groups: readonly (readonly Label[])[]): Tensor {
  const axes = groups.map((group) => group.map((label) => labels.indexOf(label)).filter((axis) => axis >= 0));
  const order = axes.flat();
  const shape = axes.map((group) => product(group.map((axis) => tensor.shape[axis])));
  return reshape(order.every((axis, i) => axis === i) ? tensor : tensor.permute(order), shape);
}

const apart = (labels: readonly Label[]): Label[][] => labels.map((label) => [label]);

/** The product of two terms, summed over the labels that are not `needed`. Both terms have each of those. */
function contracted(a: Term, b: Term, needed: readonly Label[], sizes: Sizes): Term {
  const shared = a.labels.filter((label) => b.labels.includes(label));
  const batch = shared.filter((label) => needed.includes(label));
  const depth = shared.filter((label) => !needed.includes(label));
  const [rows, columns] = [a, b].map(({ labels }) => labels.filter((label) => !shared.includes(label)));
  const left = grouped(a, [...apart(batch), rows, depth]);
  const right = grouped(b, [...apart(batch), depth, columns]);
  const labels = [...batch, ...rows, ...columns];
  const shape = labels.map((label) => sizes.get(label) as number);
  if (depth.length === 0) return { tensor: reshape(mul(left, right), shape), labels };
  if (isReal(left.dtype)) return { tensor: reshape(matmul(left, right), shape), labels };
  const products = mul(left.reshape([...left.shape, 1]), right.reshape(right.shape.toSpliced(-2, 0, 1)));
  return { tensor: reshape(reduce(products, "sum", { axes: -2 }), shape), labels };
}

function evaluate(tensors: readonly Tensor[], equation: Equation): Tensor {
  const { inputs, output } = equation;
  const sizes = sizesOf(tensors, equation);
  const terms = tensors.map((tensor, i) => diagonalized(squeezed({ tensor, labels: inputs[i] })));
  const neededAfter = (i: number): Label[] => [...output, ...terms.slice(i + 1).flatMap(({ labels }) => labels)];
  const last = terms.reduce((a, b, i) => {
    const needed = neededAfter(i);
    return contracted(summed(a, [...needed, ...b.labels]), summed(b, [...needed, ...a.labels]), needed, sizes);
  });
  const result = grouped(summed(last, output), apart(output));
  const [{ dtype, storage }] = tensors;
  const isReady = isDense(result) && result.dtype === dtype && result.storage !== storage;
  return isReady ? result : copy(result, { dtype, layout: "contiguous" });
}

/**
 * Sums products of the tensors' elements, as `equation` says in Einstein's notation. The tensors have one dtype.
 *
 * @example
 * const scores = einsum([queries, keys], "bhqd,bhkd->bhqk");
 */
export const einsum: (tensors: readonly Tensor[], equation: string) => Tensor = publicFunction(
  "einsum",
  2,
  (tensors: readonly Tensor[], equation: string): Tensor => {
    const [first] = checkList("tensors", tensors, (name, item) => checkTensor(name, item, checkNumeric));
    for (const [i, tensor] of tensors.entries())
      checkTensor(`tensors[${i}]`, tensor, (name, view) => checkTyped(name, view, [first.dtype]), first);
    const shapes = tensors.map(({ shape }) => shape);
    const parsed = parseEquation(checkString("equation", equation), shapes);
    return first.device.scope(() => evaluate(tensors, parsed));
  },
);
