import { publicFunction } from "../../../core/arity.js";
import { checkInteger, checkNumber, checkOptions } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { clamp } from "../../../core/integers.js";
import { type BoundsOptions, checkBounds } from "./bounds.js";

export interface ExpertCapacityOptions extends BoundsOptions {
  readonly tokens: number;
  readonly experts: number;
  /** How many experts each token goes to. Default 1. */
  readonly topK?: number;
  /** The room over an even share, at least 1. It counts as the decimal that it prints as. Default 1.25. */
  readonly factor?: number;
}

/** The decimal that a positive number prints as, exactly. */
function decimalFraction(value: number): [numerator: bigint, denominator: bigint] {
  const [mantissa, exponent] = value.toExponential().split("e");
  const digits = mantissa.replace(".", "");
  const power = BigInt(Number(exponent) - (digits.length - 1));
  return power < 0n ? [BigInt(digits), 10n ** -power] : [BigInt(digits) * 10n ** power, 1n];
}

/**
 * How many assignments one expert may take: ceil(tokens × topK / experts × factor), exactly, then clamped.
 *
 * @example
 * expertCapacity({ tokens: 400, experts: 8, factor: 1.1 }); // 55, where floats would give 56
 */
export const expertCapacity = publicFunction("expertCapacity", 1, (options: ExpertCapacityOptions): number => {
  checkOptions("the options", options, ["tokens", "experts", "topK", "factor", "min", "max"]);
  const { tokens, experts, topK = 1, factor = 1.25 } = options;
  const count = (name: string, value: number) => BigInt(checkInteger(name, value, 1, Number.MAX_SAFE_INTEGER));
  const [numerator, denominator] = decimalFraction(checkNumber("factor", factor, 1));
  const dividend = count("tokens", tokens) * count("topK", topK) * numerator;
  const divisor = count("experts", experts) * denominator;
  const { min, max } = checkBounds(options, Number.MAX_SAFE_INTEGER);
  const capacity = Number((dividend + divisor - 1n) / divisor);
  if (capacity > max && options.max === undefined) {
    fail("INVALID_ARGUMENT", `the capacity would be ${capacity}, too large for an exact number; pass max`);
  }
  return clamp(capacity, min, max);
});
