// Random inputs. Element i takes word i mod 4 of the generator's block i div 4, whichever thread computes it.
import { f32, type I64, i64, input, type ParamsOf, range, type U32, u32, type Value, Vec } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { keyOfSeed, philox } from "../random.js";

/** A random input, uniform in [0, 1). It depends only on the seed, the counter and the element's row-major index. */
export interface Noise {
  readonly seed: number;
  /** A number, or a u32 tensor of one element. */
  readonly counter: number | View;
}

export const WORDS_PER_BLOCK = 4;
/** Keeps these draws apart from those that other operators make with the same seed. */
export const STREAM = 1;

export function noiseParams(counterIsTensor: boolean) {
  return { key: [u32, u32], first: i64, count: u32, counter: counterIsTensor ? input(u32) : undefined };
}

/** `numbering` is the view whose offsets are the elements' indices. */
export function noiseArguments({ seed, counter }: Noise, numbering: View) {
  const [count, tensor] = typeof counter === "number" ? [counter, undefined] : [0, counter];
  return { key: keyOfSeed(seed), first: numbering.origin.byteOffset / 4, count, counter: tensor };
}

/** Draws for `width` elements that are `step` apart. `isAligned` says that they fill whole blocks. */
export function drawUniform(
  p: ParamsOf<ReturnType<typeof noiseParams>>,
  start: I64,
  step: I64,
  width: number,
  isAligned: boolean,
): Vec<Value> {
  const count = p.counter?.load() ?? p.count;
  const indexOf = (lane: number): I64 => p.first.add(start).add(step.mul(lane));
  const blockAt = (index: I64): U32[] =>
    philox([index.shr(2).to(u32), index.shr(34).to(u32), count, u32.of(STREAM)], p.key);
  const wordAt = (index: I64): U32 =>
    blockAt(index).reduce((chosen, word, i) => index.to(u32).and(3).eq(i).select(word, chosen));
  const words = isAligned
    ? range(width / WORDS_PER_BLOCK).flatMap((i) => blockAt(indexOf(WORDS_PER_BLOCK * i)))
    : range(width).map((lane) => wordAt(indexOf(lane)));
  return Vec.of(words.map((word) => word.shr(8)))
    .to(f32)
    .mul(2 ** -24);
}
