import {
  type Operand,
  type OperandSpec,
  operandArguments,
  operandParams,
  type Side,
} from "../../../engines/gemm/operand.js";
import { elementType, i64, output, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";

/** Materialises an implicit operand as a dense matrix. */
export interface UnfoldProblem {
  readonly operand: Required<Operand>;
  /** `[batch, lines, length]`. Lines run along the operand's major side, and each starts on a 16-byte boundary. */
  readonly matrix: View;
}

/** The side that the lines run along, and the side that counts them. */
export function sidesOf({ major }: OperandSpec): [along: Side, across: Side] {
  return major === "k" ? ["depth", "outer"] : ["outer", "depth"];
}

export function unfoldParams(spec: OperandSpec) {
  return { operand: operandParams(spec), matrix: output(elementType(spec.dtype)), pitch: i64, length: u32, items: u32 };
}

export function unfoldArguments({ operand, matrix }: UnfoldProblem) {
  return { operand: operandArguments(operand), matrix, pitch: matrix.strides[1], length: matrix.shape[2] };
}
