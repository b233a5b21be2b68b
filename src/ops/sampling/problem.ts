import { clamp } from "../../core/integers.js";
import { keyOfSeed } from "../../engines/random.js";
import { FLAG_PARAMS, type FlagArguments } from "../../engines/range-check.js";
import { describeRows, type RowsSpec, rowsParams } from "../../engines/row-reader.js";
import { f32, output, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";

export interface SampleProblem {
  readonly logits: View;
  readonly tokens: View;
  readonly counter?: View;
  /** Reports the index of a row that has nothing to draw. */
  readonly flag: FlagArguments;
  readonly seed: number;
  readonly temperature: number;
  /** A limit is left out if it would keep every token. */
  readonly topK?: number;
  readonly topP?: number;
}

export type SampleSpec = ReturnType<typeof describeSampling>["spec"];

/** Where the tokens and the counter are in `Rows.others`. */
export const TOKENS = 0;
export const COUNTER = 1;

export function sampleParams(spec: RowsSpec) {
  return {
    ...rowsParams(spec),
    tokens: output(u32),
    counter: spec.others > COUNTER ? output(u32) : undefined,
    flag: FLAG_PARAMS,
    seed: [u32, u32],
    inverseTemperature: f32,
    topK: u32,
    topP: f32,
  };
}

/** Keeps the inverse of the temperature a positive, finite f32, so that its product with 0 or −∞ is a number. */
const MAX_INVERSE = 1e30;

export function describeSampling({ logits, tokens, counter, flag, seed, temperature, topK, topP }: SampleProblem) {
  const { spec, args, width } = describeRows({ x: logits, others: counter ? [tokens, counter] : [tokens] });
  const inverseTemperature = clamp(1 / temperature, 1 / MAX_INVERSE, MAX_INVERSE);
  const settings = { seed: keyOfSeed(seed), inverseTemperature, topK: topK ?? 0, topP: topP ?? 1 };
  return {
    width,
    spec: { ...spec, hasTopK: topK !== undefined, hasTopP: topP !== undefined },
    args: { ...args, tokens, counter, flag, ...settings },
  };
}
