// The numbers of `drawUniform` on the CPU. Each 32-bit lane computes one block of the generator.

import {
  type HostInt,
  type HostParamsOf,
  type HostTarget,
  type HostVector,
  HostWords,
  inPrecision,
  lanesOf,
  loop,
  scratch,
  transpose,
} from "../../compiler/host/index.js";
import type { Precision } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import type { Spacing } from "../axes.js";
import type { Line } from "../host.js";
import { philoxOnHost } from "../random.js";
import { type noiseParams, STREAM, WORDS_PER_BLOCK } from "./noise.js";

type Params = HostParamsOf<ReturnType<typeof noiseParams>>;

/** An index of 64 bits in each 32-bit lane. */
interface Indices {
  readonly low: HostWords;
  readonly high: HostWords;
}

/** Divides twice, since a constant has only 32 bits. */
const highWordOf = (value: HostInt): HostInt => value.div(2 ** 16).div(2 ** 16);

function indicesOf(lanes: number, valueAt: (lane: number) => HostInt): Indices {
  const cells = scratch("i32", 2 * lanes);
  for (const lane of range(lanes)) {
    const value = valueAt(lane);
    cells.at(lane).storeInt(value);
    cells.at(lanes + lane).storeInt(highWordOf(value));
  }
  return { low: cells.loadWords(), high: cells.at(lanes).loadWords() };
}

function advance({ low, high }: Indices, distance: HostInt): Indices {
  const sum = low.add(HostWords.fromInt(distance));
  // A mask is −1 where it holds, so subtracting it adds the carry.
  return { low: sum, high: high.add(HostWords.fromInt(highWordOf(distance))).sub(sum.below(low)) };
}

const uniformOf = (word: HostWords): HostVector =>
  word
    .shr(8)
    .toFloat()
    .mul(2 ** -24);

export interface Run {
  /** The index of the first element, and the distance to the next. */
  readonly start: HostInt;
  readonly step: HostInt;
  readonly spacing: Spacing;
  readonly length: HostInt;
  readonly maxLength: number;
}

/** Does the work that a whole launch shares, and gives a function that draws for one run of elements. */
export function hostNoise(
  p: Params,
  target: HostTarget,
  precision: Precision,
  isLong: boolean,
): (run: Run) => Line["load"] {
  const lanes = lanesOf(target, "f32");
  const [count, ...key] = inPrecision("f32", () => [p.counter?.loadInt() ?? p.count, ...p.key].map(HostWords.fromInt));
  const blocksAt = ({ low, high }: Indices): HostWords[] => philoxOnHost([low, high, count, HostWords.of(STREAM)], key);

  // Where the high words are known to be zero, the code that computes them is dropped.
  const indicesAt = (firsts: Indices, distance: HostInt): Indices => {
    const { low, high } = advance(firsts, distance);
    return { low, high: isLong ? high : HostWords.of(0) };
  };

  const drawStrided = (start: HostInt, step: HostInt): Line["load"] => {
    const firsts = inPrecision("f32", () => indicesOf(lanes, (lane) => start.add(step.mul(lane))));
    return (index) => {
      const values = inPrecision("f32", () => {
        const { low, high } = indicesAt(firsts, index.mul(step));
        const which = low.and(WORDS_PER_BLOCK - 1);
        const words = blocksAt(
          isLong ? { low: low.shr(2).or(high.shl(30)), high: high.shr(2) } : { low: low.shr(2), high },
        );
        return uniformOf(words.reduce((chosen, word, i) => which.eq(i).select(word, chosen)));
      });
      if (precision === "f32") return values;
      const singles = scratch("f32", lanes);
      singles.as(precision).store(values);
      return singles.load();
    };
  };

  // Neighbours share blocks, so whole blocks are drawn ahead, and a transposition puts their words in order.
  const drawContiguous = (start: HostInt, length: HostInt, maxLength: number): Line["load"] => {
    const groups = lanes / WORDS_PER_BLOCK;
    const skipped = start.rem(WORDS_PER_BLOCK);
    const square = lanes * lanes;
    const drawn = scratch("f32", maxLength + 2 * square);
    inPrecision("f32", () => {
      const firsts = indicesOf(lanes, (lane) => start.div(WORDS_PER_BLOCK).add(lane * groups));
      loop({ to: length.add(skipped), step: square }, (at) => {
        const words = range(groups).flatMap((group) => blocksAt(indicesAt(firsts, at.div(WORDS_PER_BLOCK).add(group))));
        for (const [i, vector] of transpose(words.map(uniformOf)).entries())
          drawn
            .at(at)
            .at(i * lanes)
            .store(vector);
      });
    });
    const first = drawn.at(skipped);
    return (index) => first.at(index).load();
  };

  return ({ start, step, spacing, length, maxLength }) =>
    spacing === "contiguous"
      ? drawContiguous(start.add(p.first), length, maxLength)
      : drawStrided(start.add(p.first), step);
}
