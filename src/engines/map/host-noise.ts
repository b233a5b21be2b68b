// The numbers of `drawUniform`, from a block of the generator in each lane of an f32 host vector.

import {
  type HostInt,
  type HostParamsOf,
  HostVector,
  HostWords,
  loop,
  scratch,
  transpose,
} from "../../compiler/host/index.js";
import { range } from "../../core/integers.js";
import type { Spacing } from "../axes.js";
import type { Line } from "../host.js";
import { philoxWith } from "../random.js";
import { type noiseParams, STREAM, WORDS_PER_BLOCK } from "./noise.js";

type Params = HostParamsOf<ReturnType<typeof noiseParams>>;

/** Host kernels count the elements in 32 bits. */
export const MAX_HOST_NOISE = 2 ** 31 - 2 ** 13;

/** An integer for each lane. */
function wordsOf(lanes: number, valueAt: (lane: number) => HostInt): HostWords {
  const cells = scratch("f32", lanes);
  for (const lane of range(lanes)) cells.at(lane).storeInt(valueAt(lane));
  return new HostWords(cells.load());
}

function splat(value: HostInt): HostWords {
  const cell = scratch("f32", 1);
  cell.storeInt(value);
  return new HostWords(cell.splat());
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

/** Does what is the same for a whole launch, and gives a function that draws for one run of elements. */
export function hostNoise(p: Params, lanes: number): (run: Run) => Line["load"] {
  const key = p.key.map(splat);
  const count = splat(p.counter?.loadInt() ?? p.count);
  const [zero, stream] = [0, STREAM].map((bits) => new HostWords(HostVector.bits(bits)));
  const blocksAt = (block: HostWords): HostWords[] =>
    philoxWith((word, factor) => word.mulWide(factor), [block, zero, count, stream], key);

  return ({ start: offset, step, spacing, length, maxLength }) => {
    const start = offset.add(p.first);
    if (spacing !== "contiguous") {
      const firsts = wordsOf(lanes, (lane) => start.add(step.mul(lane)));
      return (index) => {
        const indices = firsts.add(splat(index.mul(step)));
        const which = indices.and(WORDS_PER_BLOCK - 1).toFloat();
        const words = blocksAt(indices.shr(2)).map(({ vector }) => vector);
        return uniformOf(new HostWords(words.reduce((chosen, word, i) => which.eq(i).select(word, chosen))));
      };
    }
    // Neighbours share blocks, so whole blocks are drawn ahead, and a transposition puts their words in order.
    const groups = lanes / WORDS_PER_BLOCK;
    const skipped = start.rem(WORDS_PER_BLOCK);
    const square = lanes * lanes;
    const drawn = scratch("f32", maxLength + 2 * square);
    const firsts = wordsOf(lanes, (lane) => start.div(WORDS_PER_BLOCK).add(lane * groups));
    loop({ to: length.add(skipped), step: square }, (at) => {
      const blocks = firsts.add(splat(at.div(WORDS_PER_BLOCK)));
      const words = range(groups).flatMap((group) => blocksAt(blocks.add(group)));
      for (const [i, vector] of transpose(words.map(uniformOf)).entries())
        drawn
          .at(at)
          .at(i * lanes)
          .store(vector);
    });
    const first = drawn.at(skipped);
    return (index) => first.at(index).load();
  };
}
