// How a function of two elements is translated, on the host or on the device.
import type { Shape } from "../../../core/shapes.js";
import type { Scalar } from "../../../ops/numeric.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation } from "../../call.js";
import { type ElementType, isWidened } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { broadcastReader, fitsHost, isOnHost, tabulate } from "./host.js";
import { commonShape, commonType, inputOf, isFloatType, type Kind } from "./inputs.js";

export interface Pairwise {
  /** On the host. Without one, that kind of type goes to the device. Bool counts among the integers. */
  floats?(a: number, b: number): Scalar;
  integers?(a: bigint, b: bigint): Scalar;
  tensors(a: Tensor, b: Tensor | Scalar, type: ElementType): Tensor;
  /** For a number on the left. Without it, or where it gives nothing, the number becomes a tensor. */
  fromLeft?(a: Scalar, b: Tensor, type: ElementType): Tensor | undefined;
  /** Default: the type of the operands. */
  readonly result?: ElementType;
}

/**
 * The only element of `x`, if the host knows it and if it can stand for `x` beside a tensor of shape `other`. The graph
 * can fuse a number, and reads no memory for it. Bool stays a tensor, since a number would promote it.
 */
export function asNumber({ type, rank, values }: Operand, other: Shape): Scalar | undefined {
  return values?.length === 1 && rank <= other.length && type !== "bool" ? values[0] : undefined;
}

/** The rule's function for elements of `type` that the host knows, if it has one. */
export function onHost(
  { floats, integers }: Pairwise,
  type: ElementType,
): ((a: Scalar, b: Scalar) => Scalar) | undefined {
  if (isWidened(type)) return undefined;
  if (isFloatType(type)) return floats && ((a, b) => floats(a as number, b as number));
  return integers && ((a, b) => integers(BigInt(a), BigInt(b)));
}

/** Applies a rule with broadcasting: on the host if it knows both operands, and else on the device. */
export function combine(call: Call, rule: Pairwise, a: Operand, b: Operand): Operand {
  const type = commonType(a, b);
  const result = rule.result ?? type;
  if (isOnHost(a) && isOnHost(b)) {
    const shape = commonShape(a.shape, b.shape);
    const apply = onHost(rule, type);
    if (apply && fitsHost(shape)) {
      const left = broadcastReader(a, shape);
      const right = broadcastReader(b, shape);
      return tabulate(call, result, shape, (i) => apply(left(i), right(i)));
    }
  }
  const right = asNumber(b, a.shape);
  const left = right === undefined ? asNumber(a, b.shape) : undefined;
  const swapped = left === undefined ? undefined : rule.fromLeft?.(left, b.tensor, type);
  return Operand.of(swapped ?? rule.tensors(a.tensor, right ?? b.tensor, type), result);
}

export function commutative(rule: Pairwise): Pairwise {
  return { ...rule, fromLeft: (a, b, type) => rule.tensors(b, a, type) };
}

/** For the rare forms that take no number. */
export function asTensor(value: Tensor | Scalar, like: Tensor): Tensor {
  return typeof value === "object" ? value : like.device.tensor([value], { shape: [], dtype: like.dtype });
}

/** A node that applies a rule to its two inputs. */
export function pairwise(kind: Kind, rule: Pairwise): Translation {
  return { takesWidened: true, lower: (call) => combine(call, rule, inputOf(call, 0, kind), call.input(1)) };
}
