// Inputs that repeat a random sequence of prime length. The device makes the repeats, and the host knows every element
// without holding it.
import { BLOCK_FORMATS, isBlock, randomBlocks, sizeOf } from "#internal/core";
import { repeated } from "../../build/bench/workload.js";
import { countOf } from "../support/arrays.js";
import { randomSource } from "../support/tensors.js";

const PERIOD = 100_003;
const BLOCK_PERIOD = 1009;

function blockOperand(device, { shape, dtype }, random) {
  const count = BLOCK_PERIOD * BLOCK_FORMATS[dtype].blockSize;
  const [bytes] = randomBlocks(BLOCK_FORMATS[dtype], count, () => (random() + 1) / 2);
  return {
    period: device.tensorFromBytes(bytes, { shape: [count], dtype }),
    tensor: device.tensorFromBytes(Buffer.alloc(countOf(shape) * sizeOf(dtype), bytes), { shape, dtype }),
  };
}

function plainOperand(device, { shape, dtype, layout, magnitude = 1 }, random) {
  const draw = dtype === "i8" ? () => Math.round(127 * random()) : () => magnitude * random();
  const length = Math.min(countOf(shape), PERIOD);
  const period = device.tensor(Array.from({ length }, draw), { shape: [length], dtype });
  return { period, tensor: repeated(period, shape, layout) };
}

/** Element `i` of `tensor`, in row-major order, is `values[i % values.length]`. */
export function operand(device, spec, seed) {
  const { period, tensor } = (isBlock(spec.dtype) ? blockOperand : plainOperand)(device, spec, randomSource(seed));
  return { tensor, values: Float64Array.from(period.readSync()) };
}

/** A sum in float64. `squares` adds up the squares of its terms, whose root is the size that rounding errors have. */
export class Sum {
  value = 0;
  squares = 0;

  add(term) {
    this.value += term;
    this.squares += term * term;
    return this;
  }

  /** Adds `count` products of elements of two operands. Each has a first index and a step. */
  addProducts(count, a, firstA, stepA, b, firstB, stepB) {
    const strideA = stepA % a.length;
    const strideB = stepB % b.length;
    let value = 0;
    let squares = 0;
    for (let n = 0, i = firstA % a.length, j = firstB % b.length; n < count; n++) {
      const term = a[i] * b[j];
      value += term;
      squares += term * term;
      i += strideA;
      j += strideB;
      if (i >= a.length) i -= a.length;
      if (j >= b.length) j -= b.length;
    }
    this.value += value;
    this.squares += squares;
    return this;
  }
}
