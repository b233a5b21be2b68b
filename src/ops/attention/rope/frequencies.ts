import { publicFunction } from "../../../core/arity.js";
import { checkInteger, checkNumber, checkOptions } from "../../../core/check.js";
import { fail, show } from "../../../core/errors.js";
import { clamp } from "../../../core/integers.js";

export const DEFAULT_THETA = 10000;

export interface RopeFrequenciesOptions {
  readonly rotaryDim: number;
  /** Default 10000. */
  readonly theta?: number;
  /** Llama 3's `rope_scaling`. */
  readonly llama3?: {
    /** How many times slower the slow pairs rotate. */
    readonly factor: number;
    /** Pairs that make fewer revolutions than this in the original context are slow. */
    readonly lowFrequencyFactor: number;
    /** Pairs that make more revolutions than this are left alone. Pairs between the two are blended. */
    readonly highFrequencyFactor: number;
    /** The length of the context before it was extended. */
    readonly originalLength: number;
  };
}

export function checkPositive(name: string, value: unknown): number {
  const number = checkNumber(name, value);
  return number > 0 ? number : fail("INVALID_ARGUMENT", `${name} must be positive, got ${show(value)}`);
}

export function checkRotaryDim(value: unknown, most?: number): number {
  const rotaryDim = checkInteger("rotaryDim", value, 0, most);
  return rotaryDim % 2 === 0 ? rotaryDim : fail("INVALID_ARGUMENT", `rotaryDim must be even, got ${rotaryDim}`);
}

function llama3Scaling(scaling: NonNullable<RopeFrequenciesOptions["llama3"]>): (frequency: number) => number {
  const names = ["factor", "lowFrequencyFactor", "highFrequencyFactor", "originalLength"] as const;
  checkOptions("llama3", scaling, names);
  const [factor, low, high, length] = names.map((name) => checkPositive(`llama3.${name}`, scaling[name]));
  if (high < low)
    fail("INVALID_ARGUMENT", `llama3.highFrequencyFactor must be at least lowFrequencyFactor (${low}), got ${high}`);
  return (frequency) => {
    const revolutions = (length * frequency) / (2 * Math.PI);
    const kept = revolutions >= high ? 1 : clamp((revolutions - low) / (high - low), 0, 1);
    return frequency * (kept + (1 - kept) / factor);
  };
}

/**
 * The frequency of each pair, in radians per position, for `rope`'s option `frequencies`.
 *
 * @example
 * const llama3 = { factor: 8, lowFrequencyFactor: 1, highFrequencyFactor: 4, originalLength: 8192 };
 * const values = ropeFrequencies({ rotaryDim: 128, theta: 500000, llama3 });
 * const frequencies = device.tensor(values, { shape: [64], dtype: "f64" });
 */
export const ropeFrequencies = publicFunction("ropeFrequencies", 1, (options: RopeFrequenciesOptions): Float64Array => {
  const { theta = DEFAULT_THETA, llama3 } = checkOptions("the options", options, ["rotaryDim", "theta", "llama3"]);
  const pairs = checkRotaryDim(options.rotaryDim, 2 ** 20) / 2;
  const base = checkPositive("theta", theta);
  const plain = Float64Array.from({ length: pairs }, (_, pair) => base ** (-pair / pairs));
  return llama3 === undefined ? plain : plain.map(llama3Scaling(llama3));
});
