// Whether a candidate's output equals the output of the cost model's plan, up to rounding.
import { type ArrayOf, type DType, isBlock, isReal, type NumericArray } from "../../core/dtypes.js";

/**
 * Tolerances are relative to an element's size plus the root mean square of all. A missing or misplaced term is far
 * larger.
 */
const TOLERANCES = { f64: 1e-9, f32: 1e-4, tf32: 5e-3, f16: 5e-3, bf16: 3e-2, blocks: 3e-2 } as const;

/** Against quantized weights, activations may be rounded to 8 bits. Integers and 8-bit floats widen exactly. */
function toleranceOf(dtype: DType): number {
  return isReal(dtype) ? TOLERANCES[dtype] : isBlock(dtype) ? TOLERANCES.blocks : 0;
}

/** The narrowest type in a call sets how far two right answers can differ. */
export function toleranceFor(dtypes: readonly DType[], allowsTf32: boolean): number {
  return Math.max(...dtypes.map(toleranceOf), allowsTf32 ? TOLERANCES.tf32 : 0);
}

/** Only finite elements count. */
export function rootMeanSquare(values: NumericArray): number {
  let squares = 0;
  let count = 0;
  for (let i = 0; i < values.length; i++) {
    if (!Number.isFinite(values[i])) continue;
    squares += values[i] * values[i];
    count++;
  }
  return Math.sqrt(squares / Math.max(count, 1));
}

export function agrees(got: ArrayOf<DType>, want: ArrayOf<DType>, tolerance: number): boolean {
  if (got instanceof BigInt64Array || want instanceof BigInt64Array) return want.every((value, i) => value === got[i]);
  const typical = rootMeanSquare(want);
  for (let i = 0; i < want.length; i++) {
    const isClose = Number.isFinite(want[i])
      ? Math.abs(got[i] - want[i]) <= tolerance * (Math.abs(want[i]) + typical)
      : Object.is(got[i], want[i]);
    if (!isClose) return false;
  }
  return true;
}
