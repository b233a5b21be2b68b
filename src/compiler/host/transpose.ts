// Moves between vectors and lanes, in registers.
import { chunked } from "../../core/collections.js";
import { range } from "../../core/integers.js";
import { builder } from "./builder.js";
import type { Unzip } from "./program.js";
import type { HostVector } from "./vector.js";

const LANES = ["evens", "odds"] as const;
const BLOCKS = ["evenBlocks", "oddBlocks"] as const;

/** How many bits number the 128-bit blocks of a vector. */
const blockBits = (): number => Math.log2(builder().target.vectorBytes / 16);

/** Each round of unzips swaps one bit of an element's lane number with one bit of its vector number. */
function rounds(): (readonly Unzip[])[] {
  const count = Math.log2(builder().lanes);
  return range(count).map((i) => (i < count - blockBits() ? LANES : BLOCKS));
}

/** Lane j of result i is lane i of vector j. There are as many vectors as lanes. */
export function transpose(vectors: readonly HostVector[]): readonly HostVector[] {
  return rounds().reduce((held, parts) => {
    const pairs = chunked(held, 2).map(([a, b]) => parts.map((part) => a.unzip(part, b)));
    return range(2).flatMap((half) => pairs.map((pair) => pair[half]));
  }, vectors);
}

/** Lane i is the sum of the lanes of vector i. It is far cheaper than reducing each on its own. */
export function sumEach(vectors: readonly HostVector[]): HostVector {
  return rounds().reduce(
    (held, [first, second]) => chunked(held, 2).map(([a, b]) => a.unzip(first, b).add(a.unzip(second, b))),
    vectors,
  )[0];
}

/** Combines all lanes, and gives the result in every lane. With a `count` it combines each four neighbours of f32. */
export function reduceLanes(
  value: HostVector,
  combine: (a: HostVector, b: HostVector) => HostVector,
  count?: 4,
): HostVector {
  return rounds()
    .slice(0, count && Math.log2(count))
    .reduce((held, [first, second]) => combine(held.unzip(first, held), held.unzip(second, held)), value);
}

function unzipBoth(pair: readonly HostVector[], parts: readonly Unzip[], times: number): readonly HostVector[] {
  return range(times).reduce(([a, b]) => parts.map((part) => a.unzip(part, b)), pair);
}

/** The even lanes and the odd lanes of two f32 vectors laid end to end. */
export const deinterleave = (pair: readonly HostVector[]): readonly HostVector[] =>
  unzipBoth(unzipBoth(pair, BLOCKS, Math.min(blockBits(), 1)), LANES, 1);

/** The reverse of `deinterleave`. Unzipping 2ⁿ items n times restores their order, so n − 1 times undoes one unzip. */
export const interleaveLanes = (pair: readonly HostVector[]): readonly HostVector[] =>
  unzipBoth(unzipBoth(pair, LANES, 2), BLOCKS, blockBits());
