// The functions of integers. Operands come widened to 32 or 64 signed bits, and a narrow result takes the low bits.
import { type DType, sizeOf } from "../../core/dtypes.js";
import type { IntegerMath, Integral } from "../../engines/map/integers.js";

type Unary = <I extends Integral<I>>(x: I, dtype: DType) => I;
type Binary = <I extends Integral<I>>(a: I, b: I, math: IntegerMath<I>) => I;

/** Rounds toward −∞. A GPU runs on after refusing a divisor of zero, so that must not trap. */
function divide<I extends Integral<I>>(a: I, b: I, math: IntegerMath<I>): { quotient: I; remainder: I } {
  // Dividing the lowest integer by −1 overflows, so that divisor is set apart too.
  const trivial = b.eq(0).or(b.eq(-1));
  const divisor = trivial.select(math.constant(1), b);
  const truncated = a.div(divisor);
  const rest = a.sub(truncated.mul(divisor));
  const over = rest.ne(0).and(rest.xor(b).lt(0));
  return {
    quotient: trivial.select(a.mul(b), over.select(truncated.sub(1), truncated)),
    remainder: over.select(rest.add(b), rest),
  };
}

/** Exponentiation by squaring. A negative power is zero, unless the base is ±1. */
const pow: Binary = (a, b, math) => {
  const [power] = math.iterate(
    [math.constant(1), a, b.lt(0).select(b.and(1), b)],
    ([, , bits]) => bits.ne(0),
    ([result, square, bits]) => [
      bits.and(1).eq(0).select(result, result.mul(square)),
      square.mul(square),
      math.shiftRight(bits, 1),
    ],
  );
  return b.ge(0).or(a.abs().eq(1)).select(power, 0);
};

const same: Unary = (x) => x;

export const INTEGER_UNARY: Readonly<Record<string, Unary | undefined>> = {
  neg: (x) => x.neg(),
  abs: (x) => x.abs(),
  sign: (x) => x.max(-1).min(1),
  square: (x) => x.mul(x),
  floor: same,
  ceil: same,
  round: same,
  trunc: same,
  // A wider `out` must not get the complement of bits that an unsigned dtype does not have.
  bitwiseNot: (x, dtype) => (dtype.startsWith("u") ? x.xor(256 ** sizeOf(dtype) - 1) : x.not()),
};

export const BITWISE = {
  bitwiseAnd: (a, b) => a.and(b),
  bitwiseOr: (a, b) => a.or(b),
  bitwiseXor: (a, b) => a.xor(b),
  shiftLeft: (a, b, math) => math.shiftLeft(a, b),
  shiftRight: (a, b, math) => math.shiftRight(a, b),
} satisfies Record<string, Binary>;

export const INTEGER_BINARY: Readonly<Record<string, Binary | undefined>> = {
  add: (a, b) => a.add(b),
  sub: (a, b) => a.sub(b),
  mul: (a, b) => a.mul(b),
  floorDiv: (a, b, math) => divide(a, b, math).quotient,
  remainder: (a, b, math) => divide(a, b, math).remainder,
  pow,
  maximum: (a, b) => a.max(b),
  minimum: (a, b) => a.min(b),
  ...BITWISE,
};
