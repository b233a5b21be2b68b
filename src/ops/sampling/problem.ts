import { offsetOf } from "../../engines/gpu.js";
import { keyOfSeed, philox } from "../../engines/random.js";
import { FLAG_PARAMS, type FlagArguments } from "../../engines/range-check.js";
import { describeRows, type RowsSpec, rowsParams } from "../../engines/row-reader.js";
import { f32, output, type ParamsOf, type U32, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";

export interface SampleProblem {
  readonly logits: View;
  readonly tokens: View;
  readonly counter?: View;
  /** For the index of a row that has nothing to draw. */
  readonly flag: FlagArguments;
  readonly seed: number;
  readonly temperature: number;
  /** Each is left out where it keeps everything. */
  readonly topK?: number;
  readonly topP?: number;
}

export interface SampleSpec extends RowsSpec {
  readonly hasTopK: boolean;
  readonly hasTopP: boolean;
}

/** The places of the tensors among the rows' others. */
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
  return {
    width,
    spec: { ...spec, hasTopK: topK !== undefined, hasTopP: topP !== undefined },
    args: {
      ...args,
      tokens,
      counter,
      flag,
      seed: keyOfSeed(seed),
      inverseTemperature: Math.max(Math.min(1 / temperature, MAX_INVERSE), 1 / MAX_INVERSE),
      topK: topK ?? 0,
      topP: topP ?? 1,
    },
  };
}

/** A row's random 32 bits. It advances the row's counter, so only one thread may call it. */
export function drawBits(p: ParamsOf<ReturnType<typeof sampleParams>>, row: U32, coordinates: readonly U32[]): U32 {
  const counter = p.counter?.at(offsetOf(coordinates, p.otherStrides[COUNTER]));
  const draw = counter?.load() ?? u32.of(0);
  counter?.store(0, draw.add(1));
  return philox([draw, row, u32.of(0), u32.of(0)], p.seed)[0];
}
