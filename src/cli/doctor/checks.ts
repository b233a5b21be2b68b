// Runs a call on a device, and compares its results with those of the CPU in f64.
import { type DType, isFloat } from "../../core/dtypes.js";
import { type ErrorCode, messageOf, WarpsmithError } from "../../core/errors.js";
import type { Device } from "../../runtime/device.js";
import type { Launch } from "../../runtime/launch/kernels.js";
import type { Tensor } from "../../runtime/tensor.js";
import { parseProblem } from "../problems/index.js";
import { outputsByEachAlgorithm, outputsOf } from "./alternatives.js";

/**
 * The error allowed in a float, by the coarsest dtype or `precision` of its call. Winograd's transforms lose the most.
 */
const TOLERANCES: Readonly<Record<string, number>> = {
  f64: 1e-10,
  f32: 1e-4,
  tf32: 1e-2,
  f16: 1e-2,
  bf16: 8e-2,
  i8: 8e-2,
};

export interface Outcome {
  readonly launches: readonly Launch[];
  /** The worst of all the results. Absent if the call failed. */
  readonly error?: number;
  /** The algorithms whose results were wrong. */
  readonly wrong: readonly string[];
  /** What was thrown, if anything was. */
  readonly failure?: { readonly code?: ErrorCode; readonly message: string };
}

export const hasPassed = ({ wrong, failure }: Outcome): boolean => !failure && wrong.length === 0;

export function verdictOf(isRight: boolean, error: number): string {
  return `${isRight ? "ok" : "WRONG"} (${error === 0 ? "exact" : error.toExponential(0)})`;
}

export type Values = ArrayLike<number | bigint>;

/** The largest error of an element, relative to its size plus the typical size. A NaN on either side makes it NaN. */
export function worstError(got: Values, wanted: Values): number {
  const values = Float64Array.from(wanted, Number);
  const squares = values.reduce((sum, value) => (Number.isFinite(value) ? sum + value * value : sum), 0);
  const typical = Math.sqrt(squares / values.length) || 1;
  const errorAt = (value: number, i: number): number =>
    Number(got[i]) === value ? 0 : Math.abs(Number(got[i]) - value) / (Math.abs(value) + typical);
  return values.reduce((worst, value, i) => Math.max(worst, errorAt(value, i)), 0);
}

/**
 * What a call writes on `reference` in f64, by the usual algorithm, from the values that its inputs have in `dtype`.
 */
export function expectedOf(reference: Device, call: string, dtype: DType): Values[] {
  const unforced = call.split(" ").filter((word) => !/^(algorithm|fused|precision)=/.test(word));
  const outputs = (): Tensor[] => outputsOf(reference, parseProblem(unforced, "f64"), { roundTo: dtype });
  return reference.scope(() => outputs().map((tensor) => tensor.readSync()));
}

/** Checks a call by each algorithm that can do it, apart from those in `covered`. Integers must be exact. */
export async function check(
  device: Device,
  reference: Device,
  call: string,
  dtype: DType,
  covered?: Set<unknown>,
): Promise<Outcome> {
  try {
    const expected = expectedOf(reference, call, dtype);
    const [, precision] = / precision=(\w+)/.exec(call) ?? [];
    const wrong = new Set<string>();
    let worst = 0;
    // One scope holds all the results, so that none can inherit right values from the memory of the one before.
    const runAll = (): void => {
      for (const [label, outputs] of outputsByEachAlgorithm(device, parseProblem(call.split(" "), dtype), covered)) {
        const types = [dtype, precision, ...outputs.map((it) => it.dtype).filter(isFloat)];
        const tolerance = Math.max(...types.map((type) => TOLERANCES[type] ?? 0));
        for (const [i, output] of outputs.entries()) {
          const error = worstError(output.readSync(), expected[i]);
          worst = Math.max(worst, error);
          if (!(error <= (isFloat(output.dtype) ? tolerance : 0))) wrong.add(label);
        }
      }
    };
    const launches = await device.record(() => device.scope(runAll));
    return { launches, error: worst, wrong: [...wrong] };
  } catch (error) {
    const code = error instanceof WarpsmithError ? error.code : undefined;
    return { launches: [], wrong: [], failure: { code, message: messageOf(error) } };
  }
}
